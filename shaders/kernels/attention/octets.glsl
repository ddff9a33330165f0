// Reading operands of 16 bits. An octet is eight adjacent features, which one load brings.

// A thread's share of 64 features of a tile's operand: the same octet of four lines.
struct Fetched {
  u32x4 octets[4];
};

#define own_octet (thread_index % 8u)
FN u32 own_line(u32 i) { return thread_index / 8u + 16u * i; }

// The first `count` of eight features that lie `step` bytes apart, and then zeros.
FN u32x4 gather_octet(u64 at, u64 step, u32 count) {
  u32x4 words = u32x4(0u);
  ROLLED for (u32 left = min(count, 8u); left != 0u; --left) {
    UNROLLED(j, 3u) words[3u - j] = (words[3u - j] << 16) | (words[2u - j] >> 16);
    words[0] = (words[0] << 16) | load_u16(at + (left - 1u) * step);
  }
  return words;
}

// The thread's octet of the 64 features from `first` on. What does not exist or is not wanted is
// zero.
FN u32x4 load_octet(Operand operand, u32 line, u32 first, bool is_wanted) {
  u32 feature = first + 8u * own_octet, count = operand.size - min(feature, operand.size);
  u64 at = operand_rows[operand.rows + line];
  u32x4 words = u32x4(0u);
  if (is_wanted && at != u64(0) && count != 0u) {
    if (operand.is_wide) {
      words = load_u32x4(at + 2u * feature);
    } else {
      words = gather_octet(at + feature * operand.step, operand.step, count);
    }
  }
  return words;
}

// `wanted` has a bit for each of the thread's lines.
#define EVERY_LINE 15u
FN Fetched fetch(Operand operand, u32 first, u32 wanted) {
  Fetched fetched;
  UNROLLED(i, 4u) {
    fetched.octets[i] = load_octet(operand, own_line(i), first, (wanted & (1u << i)) != 0u);
  }
  return fetched;
}
