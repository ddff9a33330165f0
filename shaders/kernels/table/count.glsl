SHARED u32 winners[THREADS / 32u];

KERNEL {
  if (thread_index < THREADS / 32u) winners[thread_index] = 0u;
  barrier();
  u32 row = group_index * THREADS + thread_index;
  u32 winner = elected(args.summary, args.election, u32(args.rows), row);
  if (winner != SETTLED) {
    store_u32(fate_at(args.summary, row), winner);
    if (winner == row) shared_or(winners[thread_index / 32u], 1u << (thread_index % 32u));
  }
  barrier();
  if (thread_index < THREADS / 32u) {
    u32 word = winners[thread_index];
    store_u32(block_at(args.summary, group_index) + (BLOCK_WINNERS + 4u * thread_index), word);
    if (word != 0u) atomic_add(args.totals + 4u * (group_index / THREADS), count_ones(word));
  }
}
