// Ids, row numbers and offsets, in arrays of `i32` or `i64`.

#define own_index (u64(group_index) * THREADS + thread_index)

#define NO_NUMBER (~u64(0))

FN u64 load_number(u64 array, u32 bytes, u64 index) {
  if (bytes == 8u) return load_u64(array + 8u * index);
  return u64(i64(i32(load_u32(array + 4u * index))));
}

// Does nothing if the array is not wanted.
FN void store_number(u64 array, u32 bytes, u64 index, u64 number) {
  if (array == NONE) return;
  if (bytes == 8u) {
    store_u64(array + 8u * index, number);
  } else {
    store_u32(array + 4u * index, u32(number));
  }
}
