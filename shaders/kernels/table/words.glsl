// Numbers and runs of 32-bit words in memory.

// None, one, or two words that are aligned together.
FN u64 load_words(u64 at, u32 words) {
  if (words == 2u) return load_u64(at);
  return words == 1u ? u64(load_u32(at)) : u64(0);
}

FN void store_words(u64 at, u32 words, u64 value) {
  if (words == 2u) store_u64(at, value);
  if (words == 1u) store_u32(at, u32(value));
}

// One word or two, which in a record are aligned only to 4.
FN u64 load_loose(u64 at, u32 words) {
  u64 low = u64(load_u32(at));
  return words == 1u ? low : low | (u64(load_u32(at + 4u)) << 32);
}

FN void store_loose(u64 at, u32 words, u64 value) {
  store_u32(at, u32(value));
  if (words != 1u) store_u32(at + 4u, u32(value >> 32));
}

// Copies zeros if `from` is NONE.
FN void copy_words(u64 to, u64 from, u32 words) {
  for (u32 i = 0u; i < words; ++i) {
    store_u32(to + 4u * i, from == NONE ? 0u : load_u32(from + 4u * i));
  }
}

// Four at a time, so that their loads overlap.
FN bool same_words(u64 a, u64 b, u32 words) {
  for (u32 first = 0u; first < words; first += 4u) {
    u32 difference = 0u;
    UNROLLED(i, 4u) {
      u32 offset = 4u * min(first + i, words - 1u);
      difference |= load_u32(a + offset) ^ load_u32(b + offset);
    }
    if (difference != 0u) return false;
  }
  return true;
}

// Each adder passes on its own carry, so the u64 is right once all are done.
FN void add_to_u64(u64 at, u64 value) {
  u32 low = u32(value), high = u32(value >> 32) + u32(atomic_add(at, low) > ~low);
  if (high != 0u) atomic_add(at + 4u, high);
}
