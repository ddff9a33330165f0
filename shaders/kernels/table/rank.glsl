// A prefix sum in which no workgroup waits for another: the last pass left each one's total.

SHARED u32 counts[THREADS];
SHARED u32 earlier;

KERNEL {
  u32 block = group_index * THREADS + thread_index, blocks = u32(args.blocks);
  u32 count = block < blocks ? count_winners(block_at(args.summary, block), THREADS) : 0u;
  counts[thread_index] = count;
  if (thread_index == 0u) earlier = 0u;
  barrier();
  for (u32 group = thread_index; group < group_index; group += THREADS) {
    shared_add(earlier, load_u32(args.totals + 4u * group));
  }
  barrier();
  if (block >= blocks) return;
  u32 rank = earlier;
  for (u32 other = 0u; other < thread_index; ++other) rank += counts[other];
  store_u32(block_at(args.summary, block) + BLOCK_RANK, rank);

  if (block + 1u == blocks) {
    u64 before = load_u64(args.len), wanted = u64(rank + count);
    u64 taken = min(wanted, args.limit - before);
    if (taken < wanted) atomic_or(args.faults, TABLE_FULL);
    store_u64(args.summary + SUMMARY_BEFORE, before);
    store_u64(args.summary + SUMMARY_TAKEN, taken);
    store_u32(args.summary + SUMMARY_DEFERS, 0u);
  }
}
