// Core's `count`: the next digit of the values of THREADS words, for each query of a row of tiles.

SHARED u64 lows[TILE];
SHARED bool is_open[TILE];
// Each query's own counts, and then those that all share.
SHARED u32 counts[(TILE + 1u) * DIGITS];

FN void tally(Selection selection, Band band, u32 query, u32 word, u32 keys, u64 low, u32 whose) {
  for (; keys != 0u; keys &= keys - 1u) {
    u64 value = value_of(selection, band, query, 32u * word + lowest_one(keys));
    u64 digit = (value ^ low) >> selection.shift;
    if (value >= LEAST_VALUE && digit < u64(DIGITS))
      shared_add(counts[whose * DIGITS + u32(digit)], 1u);
  }
}

KERNEL {
  Selection selection = args.selection;
  u32 row = group_index / args.stretches, first_word = group_index % args.stretches * THREADS;
  Band band = find_band(selection.plan, selection.first_row + row);
  if (!reaches(band, 32u * first_word, 32u * THREADS)) return;
  u32 queries = band.end - band.first, word = first_word + thread_index;
  if (thread_index < queries) {
    u64 search = search_at(selection, row, thread_index);
    lows[thread_index] = load_u64(search);
    is_open[thread_index] = load_u32(search + SEARCH_SETTLED) == 0u;
  }
  barrier();
  u64 least = ~u64(0), greatest = u64(0);
  for (u32 query = 0u; query < queries; ++query) {
    if (is_open[query]) least = min(least, lows[query]);
    if (is_open[query]) greatest = max(greatest, lows[query]);
  }
  if (least > greatest) return;
  for (u32 at = thread_index; at < (TILE + 1u) * DIGITS; at += THREADS) counts[at] = 0u;
  barrier();

  // With a bias per key, few keys lie near any threshold once the first digits are known.
  bool is_per_key = selection.is_per_key != 0u;
  u32 near = run_of_bits(band.any_first, band.any_end, word);
  u64 last = greatest | ((u64(DIGITS) << selection.shift) - u64(1));
  for (u32 left = is_per_key ? near : 0u; left != 0u; left &= left - 1u) {
    u64 value = value_of(selection, band, 0u, 32u * word + lowest_one(left));
    if (value < least || value > last) near ^= 1u << lowest_one(left);
  }
  Cover cover = find_cover(selection.plan, band, word, near);
  u32 by_all = cover.by_all, by_some = mixed(cover);
  if (is_per_key && least == greatest) {
    tally(selection, band, 0u, word, by_all, least, TILE);
    by_all = 0u;
  }
  for (u32 own = 0u; own < queries && (by_all | by_some) != 0u; ++own) {
    if (!is_open[own]) continue;
    u32 query = band.first + own;
    u32 kept = kept_among(selection.plan, band.bounds, band.entry, band.head, query, word, by_some);
    tally(selection, band, query, word, by_all | kept, lows[own], own);
  }
  barrier();

  for (u32 at = thread_index; at < queries * DIGITS; at += THREADS) {
    u32 own = at / DIGITS, digit = at % DIGITS, count = counts[at] + counts[TILE * DIGITS + digit];
    if (count != 0u && is_open[own]) {
      atomic_add(search_at(selection, row, own) + SEARCH_COUNTS + 4u * digit, count);
    }
  }
}
