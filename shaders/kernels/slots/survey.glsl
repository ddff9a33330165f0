// A bucket with a free slot marks its cycles, from the shortest to the longest. Where one is marked
// already, the thread that did that goes on to the rest.

KERNEL {
  if (own_index >= u64(args.buckets.count) || list_length(args.list) == u64(0)) return;
  u32 bucket = u32(own_index);
  if (fill_of(args.buckets, bucket) >= args.buckets.size) return;
  for (u32 modulus = args.buckets.count / 2u; modulus != 0u; modulus /= 2u) {
    u32 bit = modulus + (bucket & (modulus - 1u));
    u64 word = args.buckets.open_cycles + 4u * (bit / 32u);
    if (((load_fresh(word) >> (bit % 32u)) & 1u) != 0u) return;
    atomic_or(word, 1u << (bit % 32u));
  }
}
