// Packs the dense mask, 32 bytes to a word.

// A bit for each byte of `bytes` that is not zero.
FN u32 nonzero_bytes(u32 bytes) {
  u32 tops = (((bytes & 0x7f7f7f7fu) + 0x7f7f7f7fu) | bytes) & 0x80808080u;
  return (tops * 0x00204081u) >> 28;
}

KERNEL {
  MaskShape shape = args.plan.shape;
  u64 index = u64(group_index) * THREADS + thread_index;
  u64 row = index / args.plan.bit_words, plane = row / shape.keep_queries;
  u64 entry = plane / shape.heads;
  if (entry >= shape.keep_batch) return;
  u32 key = 32u * u32(index - row * args.plan.bit_words);
  u32 head = u32(plane - entry * shape.heads), query = u32(row - plane * shape.keep_queries);
  u64 stride = u64(args.keep.strides[3]);
  u64 first = address_of(args.keep, 1u, u32(entry), head, query) + key * stride;

  u32 bits = 0u, columns = min(u32(shape.keys) - key, 32u);
  if (stride == u64(1) && columns == 32u && (u32(first) & 15u) == 0u) {
    UNROLLED(quad, 2u) {
      u32x4 words = load_u32x4(first + 16u * quad);
      UNROLLED(i, 4u) bits |= nonzero_bytes(words[i]) << (16u * quad + 4u * i);
    }
  } else {
    for (u32 bit = 0u; bit < columns; ++bit)
      bits |= u32(load_u8(first + bit * stride) != 0u) << bit;
  }
  store_u32(args.plan.bits + 4u * index, bits);
}
