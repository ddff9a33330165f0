// Packs a dense mask or a coarse one, 32 columns to a word.

// A bit for each byte of `bytes` that is not zero.
FN u32 nonzero_bytes(u32 bytes) {
  u32 tops = (((bytes & 0x7f7f7f7fu) + 0x7f7f7f7fu) | bytes) & 0x80808080u;
  return (tops * 0x00204081u) >> 28;
}

FN u32 pack_bytes(u64 first, u64 stride, u32 columns) {
  u32 bits = 0u;
  if (stride == u64(1) && columns == 32u && (u32(first) & 15u) == 0u) {
    UNROLLED(quad, 2u) {
      u32x4 words = load_u32x4(first + 16u * quad);
      UNROLLED(i, 4u) bits |= nonzero_bytes(words[i]) << (16u * quad + 4u * i);
    }
  } else {
    for (u32 bit = 0u; bit < columns; ++bit)
      bits |= u32(load_u8(first + bit * stride) != 0u) << bit;
  }
  return bits;
}

KERNEL {
  u64 index = u64(group_index) * THREADS + thread_index;
  u64 line = index / args.words, plane = line / args.rows, entry = plane / args.heads;
  if (entry >= u64(args.batch)) return;
  u32 column = 32u * u32(index - line * args.words), columns = min(args.columns - column, 32u);
  u32 head = u32(plane - entry * args.heads), row = u32(line - plane * args.rows);

  u32 bits = ~0u >> (32u - columns);
  if (is_present(args.bytes)) {
    u64 stride = u64(args.bytes.strides[3]);
    u64 first = address_of(args.bytes, 1u, u32(entry), head / args.bytes_sharing, row);
    bits = pack_bytes(first + column * stride, stride, columns);
  }
  if (is_present(args.bits)) {
    u64 stride = u64(args.bits.strides[3]);
    u64 first = address_of(args.bits, 1u, u32(entry), head / args.bits_sharing, row);
    u32 given = 0u;
    for (u32 bit = 0u; bit < columns; bit += 8u)
      given |= load_u8(first + (column + bit) / 8u * stride) << bit;
    bits &= given;
  }
  store_u32(args.result + 4u * index, bits);
}
