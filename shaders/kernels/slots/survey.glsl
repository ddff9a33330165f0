// A bucket with a free slot marks its cycles, from the shortest to the longest. Where one is marked
// already, the thread that did that goes on to the rest.

FN void mark_cycles(Buckets buckets, u32 bucket) {
  for (u32 modulus = buckets.count / 2u; modulus != 0u; modulus /= 2u) {
    u32 bit = modulus + (bucket & (modulus - 1u));
    u64 word = buckets.open_cycles + 4u * (bit / 32u);
    if (((load_fresh(word) >> (bit % 32u)) & 1u) != 0u) return;
    atomic_or(word, 1u << (bit % 32u));
  }
}

KERNEL {
  if (list_length(args.list) == u64(0)) return;
  u32 first = group_index * THREADS * SURVEY_BUCKETS;
  u32 end = min(first + THREADS * SURVEY_BUCKETS, args.buckets.count);
  for (u32 bucket = first + thread_index; bucket < end; bucket += THREADS) {
    if (fill_of(args.buckets, bucket) < args.buckets.size) mark_cycles(args.buckets, bucket);
  }
}
