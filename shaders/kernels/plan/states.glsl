// Core's `Band::classify`, for one stretch of a row of tiles.

#define STRETCH_GROUPS (STRETCH_KEYS / GROUP_KEYS)
#define GROUP_WORDS (GROUP_KEYS / 32u)

// For each group, a bit for each word that keeps a pair, and for each that drops one.
SHARED u32 keeping[STRETCH_GROUPS];
SHARED u32 dropping[STRETCH_GROUPS];
// A bit for each group that its ranges do not settle.
SHARED u32 unsettled;
// The keys that any query keeps, and that all do.
SHARED u32 totals[2];

// Joins the two words of each tile.
FN u32 by_tile(u32 words) { return (words | (words >> 1)) & 0x55555555u; }

// Adds a word of states to its row's summary. `first` is gathered as its complement, for which zero
// is a fit start, and finish.glsl turns it back.
FN void summarize(u64 row, u32 first_tile, u32 word) {
  atomic_max(row + ROW_FIRST, ~(first_tile + lowest_one(word) / 2u));
  atomic_max(row + ROW_END, first_tile + highest_one(word) / 2u + 1u);
  atomic_add(row + ROW_PARTIAL, count_ones(word & (0x55555555u * PARTIAL)));
  atomic_add(row + ROW_FULL, count_ones(word & (0x55555555u * FULL)));
}

KERNEL {
  u32 row = group_index / args.stretches, stretch = group_index % args.stretches;
  Band band = find_band(args.plan, u64(row));
  if (!reaches(band, stretch * STRETCH_KEYS, STRETCH_KEYS)) return;
  if (thread_index == 0u) unsettled = totals[0] = totals[1] = 0u;
  barrier();

  // A thread per group.
  u32 group = stretch * STRETCH_GROUPS + thread_index, by_any = 0u, by_all = 0u;
  if (thread_index < STRETCH_GROUPS) {
    u32 state = EMPTY, range = args.plan.key_tiles + group;
    if (reaches(band, group * GROUP_KEYS, GROUP_KEYS)) state = estimate(args.plan, band, range);
    if (state == PARTIAL) shared_or(unsettled, 1u << thread_index);
    if (state == FULL) by_any = by_all = min(band.bounds.keys - group * GROUP_KEYS, GROUP_KEYS);
    keeping[thread_index] = bits_below((by_any + 31u) / 32u, 0u);
    dropping[thread_index] = 0u;
  }
  barrier();

  // A thread per word, for as many groups at a time as there are threads for.
  for (u32 left = unsettled; left != 0u;) {
    u32 own = STRETCH_GROUPS;
    UNROLLED(turn, THREADS / GROUP_WORDS) {
      if (left != 0u && turn == thread_index / GROUP_WORDS) own = lowest_one(left);
      left &= left - 1u;
    }
    u32 bit = thread_index % GROUP_WORDS,
        word = (stretch * STRETCH_GROUPS + own) * GROUP_WORDS + bit;
    u32 keys = own < STRETCH_GROUPS ? bits_below(band.bounds.keys, word) : 0u;
    Cover cover = find_cover(args.plan, band, word, keys);
    if (cover.by_any != 0u) shared_or(keeping[own], 1u << bit);
    if (cover.by_all != keys) shared_or(dropping[own], 1u << bit);
    by_any += count_ones(cover.by_any);
    by_all += count_ones(cover.by_all);
  }
  if (by_any != 0u && args.counts != NONE) {
    shared_add(totals[0], by_any);
    shared_add(totals[1], by_all);
  }
  barrier();

  u64 summary = args.plan.rows + u64(row) * ROW_BYTES;
  if (thread_index < STRETCH_GROUPS && keeping[thread_index] != 0u) {
    u32 kept = by_tile(keeping[thread_index]), dropped = by_tile(dropping[thread_index]);
    u32 states = (kept & dropped) * PARTIAL | (kept & ~dropped) * FULL;
    store_u32(states_of(args.plan, u64(row)) + 4u * group, states);
    summarize(summary, group * TILES_PER_WORD, states);
  }
  if (thread_index < 2u && args.counts != NONE) {
    store_u32(args.counts + 8u * u64(group_index) + 4u * thread_index, totals[thread_index]);
    atomic_add(summary + (thread_index == 0u ? ROW_LISTED : ROW_COMMON), totals[thread_index]);
  }
}
