KERNEL {
  u32 quad = group_index * THREADS + thread_index;
  if (quad >= args.quads) return;
  u32x4 live = load_u32x4(args.live + 16u * quad);
  u64 count_at = args.counts + 4u * quad;
  if (args.list == NONE) {
    u32 count = 0u;
    UNROLLED(word, 4u) count += count_ones(~live[word]);
    store_u32(count_at, count);
    return;
  }
  u32 rank = load_u32(count_at);
  UNROLLED(word, 4u) {
    for (u32 left = ~live[word]; left != 0u && rank < args.wanted; left &= left - 1u) {
      store_u32(args.list + 4u * rank, 128u * quad + 32u * word + lowest_one(left));
      rank += 1u;
    }
  }
}
