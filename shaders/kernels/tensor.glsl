// Strided arrays. See core's `Tensor`.

FN bool is_present(Tensor tensor) { return tensor.dtype != 0u; }

// The address of element [a, b, c, 0]. Unsigned arithmetic wraps, as a negative stride needs.
FN u64 address_of(Tensor tensor, u32 element_bytes, u32 a, u32 b, u32 c) {
  u64 elements =
      a * u64(tensor.strides[0]) + b * u64(tensor.strides[1]) + c * u64(tensor.strides[2]);
  return tensor.address + elements * element_bytes;
}

FN i64 load_integer(Tensor tensor, u32 a, u32 b) {
  if (tensor.dtype == I32) return i64(i32(load_u32(address_of(tensor, 4u, a, b, 0u))));
  return i64(load_u64(address_of(tensor, 8u, a, b, 0u)));
}
