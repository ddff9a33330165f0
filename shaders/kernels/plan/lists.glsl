// Core's `Band::list`, for one stretch of a row of tiles: a thread per word, THREADS words at a
// time.

// The keys of earlier stretches that any query keeps, and that all do.
SHARED u32 earlier[2];
// Each thread's keys that all queries keep, and in the upper half those that only some do.
SHARED u32 counts[THREADS];
// The sums of those, for runs of threads.
#define RUN 16u
SHARED u32 run_counts[THREADS / RUN];

FN void append(Plan plan, u64 row, u32 place, u32 word, u32 keys) {
  for (; keys != 0u; keys &= keys - 1u)
    store_u32(list_place(plan, row, place++), 32u * word + lowest_one(keys));
}

KERNEL {
  Plan plan = args.plan;
  u32 row = group_index / args.stretches, stretch = group_index % args.stretches;
  Row summary = load_row(plan, u64(row));
  if (summary.listed == 0u || load_u32(args.counts + 8u * u64(group_index)) == 0u) return;
  Band band = find_band(plan, u64(row));

  if (thread_index < 2u) earlier[thread_index] = 0u;
  barrier();
  for (u32 other = thread_index; other < stretch; other += THREADS) {
    u32x2 theirs = load_u32x2(args.counts + 8u * u64(group_index - stretch + other));
    UNROLLED(i, 2u) shared_add(earlier[i], theirs[i]);
  }
  barrier();
  u32 all_place = earlier[1], some_place = summary.kept_by_all + earlier[0] - earlier[1];

  u32 first = max(summary.first * TILE, stretch * args.stretch_keys) / 32u;
  u32 end = min(summary.end * TILE, (stretch + 1u) * args.stretch_keys) / 32u;
  for (; first < end; first += THREADS) {
    u32 word = first + thread_index;
    Cover cover = find_cover(plan, band, word, word < end ? ~0u : 0u);
    counts[thread_index] = count_ones(cover.by_all) | (count_ones(mixed(cover)) << 16);
    barrier();
    u32 before = 0u, total = 0u;
    for (u32 other = thread_index / RUN * RUN; other < thread_index; ++other)
      before += counts[other];
    if (thread_index % RUN == RUN - 1u)
      run_counts[thread_index / RUN] = before + counts[thread_index];
    barrier();
    UNROLLED(run, THREADS / RUN) {
      before += run < thread_index / RUN ? run_counts[run] : 0u;
      total += run_counts[run];
    }
    append(plan, u64(row), all_place + (before & 0xffffu), word, cover.by_all);
    append(plan, u64(row), some_place + (before >> 16), word, mixed(cover));
    all_place += total & 0xffffu;
    some_place += total >> 16;
  }
}
