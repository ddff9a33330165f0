// Core's `Search::advance`, for one query. It clears the counts for the next digit.

KERNEL {
  Selection selection = args.selection;
  u32 index = group_index * THREADS + thread_index, row = index / TILE;
  if (row >= selection.rows) return;
  Band band = find_band(selection.plan, selection.first_row + row);
  u32 query = band.first + index % TILE;
  u64 search = search_at(selection, row, query);
  if (query >= band.end || load_u32(search + SEARCH_SETTLED) != 0u) return;

  MaskShape shape = selection.plan.shape;
  u32 top_k = u32(shape.top_k), above = load_u32(search + SEARCH_ABOVE);
  u64 low = top_k == 0u ? ~u64(0) : load_u64(search);
  bool is_found = top_k == 0u, is_settled = true;
  for (u32 digit = DIGITS; digit-- != 0u;) {
    u32 count = load_u32(search + SEARCH_COUNTS + 4u * digit);
    store_u32(search + SEARCH_COUNTS + 4u * digit, 0u);
    if (!is_found && above + count >= top_k) {
      low |= u64(digit) << selection.shift;
      is_found = true;
      is_settled = above + count == top_k;
    }
    if (!is_found) above += count;
  }
  if (is_settled) low = max(low, LEAST_VALUE);
  store_u64(search, low);
  store_u32(search + SEARCH_ABOVE, above);
  store_u32(search + SEARCH_SETTLED, u32(is_settled));
  if (selection.is_per_key != 0u) {
    u64 own_row = (band.entry * shape.heads + band.head) * shape.queries + query;
    store_u64(selection.plan.thresholds + 8u * own_row, low);
  }
}
