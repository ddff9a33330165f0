// Fills one word of `chosen`, from its query's settled search.

KERNEL {
  Selection selection = args.selection;
  u64 index = u64(group_index) * THREADS + thread_index, line = index / selection.plan.key_words;
  u32 row = u32(line) / TILE, word = u32(index - line * selection.plan.key_words);
  if (row >= selection.rows) return;
  Band band = find_band(selection.plan, selection.first_row + row);
  u32 query = band.first + u32(line) % TILE, keys = run_of_bits(band.any_first, band.any_end, word);
  if (query >= band.end || keys == 0u) return;

  u64 threshold = load_u64(search_at(selection, row, query));
  u32 chosen = 0u;
  for (; keys != 0u; keys &= keys - 1u) {
    u32 bit = lowest_one(keys);
    chosen |= u32(value_of(selection, band, query, 32u * word + bit) >= threshold) << bit;
  }
  MaskShape shape = selection.plan.shape;
  u64 own_row = (band.entry * shape.heads + band.head) * shape.queries + query;
  store_u32(selection.plan.chosen + 4u * (own_row * selection.plan.key_words + word), chosen);
}
