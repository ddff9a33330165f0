// Core's `Band::classify`, for one stretch of a row of tiles.

#define MOST_GROUPS (LONGEST_STRETCH / GROUP_KEYS)
#define GROUP_WORDS (GROUP_KEYS / 32u)

// For each group, a bit for each word that keeps a pair, and for each that drops one.
SHARED u32 keeping[MOST_GROUPS];
SHARED u32 dropping[MOST_GROUPS];
// The groups that their ranges do not settle, in any order.
SHARED u32 unsettled[MOST_GROUPS];
SHARED u32 unsettled_count;
// The keys that any query keeps, and that all do.
SHARED u32 totals[2];

// Joins the two words of each tile.
FN u32 by_tile(u32 words) { return (words | (words >> 1)) & 0x55555555u; }

// Stores this thread's share of some groups, and adds it to their row's summary. `first` is
// gathered as its complement, for which zero is a fit start, and finish.glsl turns it back.
FN void store_states(u64 states, u64 summary, u32 first_group, u32 groups) {
  u32 first = ~0u, end = 0u, partial = 0u, full = 0u;
  for (u32 own = thread_index; own < groups; own += THREADS) {
    u32 kept = by_tile(keeping[own]), dropped = by_tile(dropping[own]), group = first_group + own;
    if (kept == 0u) continue;
    store_u32(states + 4u * group, (kept & dropped) * PARTIAL | (kept & ~dropped) * FULL);
    first = min(first, group * TILES_PER_WORD + lowest_one(kept) / 2u);
    end = group * TILES_PER_WORD + highest_one(kept) / 2u + 1u;
    partial += count_ones(kept & dropped);
    full += count_ones(kept & ~dropped);
  }
  if (end == 0u) return;
  atomic_max(summary + ROW_FIRST, ~first);
  atomic_max(summary + ROW_END, end);
  atomic_add(summary + ROW_PARTIAL, partial);
  atomic_add(summary + ROW_FULL, full);
}

KERNEL {
  Plan plan = args.plan;
  u32 row = group_index / args.stretches, start = group_index % args.stretches * args.stretch_keys;
  Band band = find_band(plan, u64(row));
  if (!reaches(band, start, args.stretch_keys)) return;
  if (thread_index == 0u) unsettled_count = totals[0] = totals[1] = 0u;
  barrier();

  // A thread per group.
  u32 first_group = max(start, band.any_first) / GROUP_KEYS, by_any = 0u;
  u32 groups = (min(start + args.stretch_keys, band.any_end) - 1u) / GROUP_KEYS + 1u - first_group;
  for (u32 own = thread_index; own < groups; own += THREADS) {
    u32 group = first_group + own, state = estimate(plan, band, plan.key_tiles + group);
    if (state == PARTIAL) unsettled[shared_add(unsettled_count, 1u)] = own;
    u32 keys = state == FULL ? min(band.bounds.keys - group * GROUP_KEYS, GROUP_KEYS) : 0u;
    keeping[own] = bits_below((keys + 31u) / 32u, 0u);
    dropping[own] = 0u;
    by_any += keys;
  }
  barrier();

  // A thread per word.
  u32 by_all = by_any, bit = thread_index % GROUP_WORDS;
  for (u32 at = thread_index / GROUP_WORDS; at < unsettled_count; at += THREADS / GROUP_WORDS) {
    u32 own = unsettled[at], word = (first_group + own) * GROUP_WORDS + bit;
    u32 keys = bits_below(band.bounds.keys, word);
    Cover cover = find_cover(plan, band, word, keys);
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

  u64 summary = plan.rows + u64(row) * ROW_BYTES;
  store_states(states_of(plan, u64(row)), summary, first_group, groups);
  if (thread_index < 2u && args.counts != NONE) {
    store_u32(args.counts + 8u * u64(group_index) + 4u * thread_index, totals[thread_index]);
    atomic_add(summary + (thread_index == 0u ? ROW_LISTED : ROW_COMMON), totals[thread_index]);
  }
}
