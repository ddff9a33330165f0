// A thread has one of the words that the column touches in one row. Words that the column shares
// start as zero, and are only added to.

KERNEL {
  u32 end = args.start + args.bytes, first_word = args.start / 4u;
  u32 words = (end + 3u) / 4u - first_word;
  u64 row = own_index / words;
  if (row >= args.rows) return;
  u32 word = first_word + u32(own_index - row * words);
  u32 low = max(4u * word, args.start), high = min(4u * word + 4u, end);
  u64 from = args.column + row * args.bytes + (low - args.start);
  u64 to = args.packed_rows + row * args.packed_bytes;
  bool is_whole = high - low == 4u;

  u32 value = 0u;
  if (!keeps_row(args.validity, row)) {
    if (word == first_word && args.null_bit != 0u) {
      atomic_or(to + 4u * (args.null_bit / 32u), 1u << (args.null_bit % 32u));
    }
  } else if (is_whole && (u32(from) & 3u) == 0u) {
    value = load_u32(from);
  } else {
    UNROLLED(i, 4u) {
      if (low + i < high) value |= load_u8(from + i) << (8u * ((low + i) % 4u));
    }
  }
  if (is_whole) {
    store_u32(to + 4u * word, value);
  } else if (value != 0u) {
    atomic_or(to + 4u * word, value);
  }
}
