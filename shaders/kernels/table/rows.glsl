// The rows of a chunk, when each thread has one.

#define own_row (group_index * THREADS + thread_index)

FN bool takes_part(RowMask mask, u32 row) {
  if (mask.address == NONE) return true;
  if (mask.is_bitmap == 0u) return load_u8(mask.address + row) != 0u;
  u32 bit = row + mask.first_bit;
  return ((load_u8(mask.address + bit / 8u) >> (bit % 8u)) & 1u) != 0u;
}

FN u64 load_key(Chunk chunk, u32 row) {
  return load_words(chunk.keys + 4u * KEY_WORDS * row, KEY_WORDS);
}

FN u64 load_value(u64 values, u32 row) {
  return load_words(values + 4u * PAYLOAD_WORDS * row, PAYLOAD_WORDS);
}

FN void store_result(Chunk chunk, u64 results, u32 row, u64 result) {
  store_words(results + chunk.result_bytes * row, chunk.result_bytes / 4u, result);
}

// Writes a flag for each row of the workgroup, if they are wanted. All of its threads call this.
FN void report(Chunk chunk, u32 group, u64 flags, bool flag) {
  u32 first = group * THREADS;
  if (flags != NONE) store_flags(flags + first, min(chunk.rows - first, THREADS), flag);
}
