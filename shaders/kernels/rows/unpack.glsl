// A thread has one aligned word of the output, which may span rows.

KERNEL {
  u64 word = (args.unpacked & ~u64(3)) + 4u * own_index;
  u64 low = max(word, args.unpacked), high = min(word + 4u, args.unpacked + args.rows * args.bytes);
  if (low >= high) return;
  u32 bytes = u32(args.bytes), padded_bytes = (bytes + 3u) & ~3u, count = u32(high - low);
  u64 row = (low - args.unpacked) / bytes;
  u32 place = u32(low - args.unpacked - row * bytes), value = 0u;
  UNROLLED(i, 4u) {
    if (i < count) {
      u32 byte = load_u8(args.packed_rows + row * padded_bytes + place);
      if (count < 4u) store_u8(low + i, byte);
      value |= byte << (8u * i);
      place = place + 1u == bytes ? 0u : place + 1u;
      if (place == 0u) ++row;
    }
  }
  if (count == 4u) store_u32(word, value);
}
