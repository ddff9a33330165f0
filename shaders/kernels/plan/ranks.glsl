// Core's `read_ranks`: a bias as an integer in the same order, or 0 if top-k never keeps it.

FN u32 load_rank(Tensor bias, u32 entry, u32 head, u32 query, u32 key) {
  u32 bytes = bias.dtype == F32 ? 4u : 2u;
  u64 at = address_of(bias, bytes, entry, head, query) + key * u64(bias.strides[3]) * bytes;
  u32 bits = bias.dtype == F32 ? load_u32(at) : load_u16(at) << 16;
  u32 size = bits & 0x7fffffffu, infinity = bias.dtype == F16 ? 0x7c000000u : 0x7f800000u;
  if (size > infinity || bits == (infinity | 0x80000000u)) return 0u;
  return bits == size ? 0x80000000u + size : 0x80000000u - size;
}
