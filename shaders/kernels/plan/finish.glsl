// Turns each `first` from the form that atomics could gather into a tile's number, and does core's
// `Row::listed_if_it_pays`.

FN void turn_back(u64 first) {
  u32 inverted = load_u32(first);
  if (inverted != 0u) store_u32(first, ~inverted);
}

KERNEL {
  u64 index = u64(group_index) * THREADS + thread_index;
  if (index < args.column_count) turn_back(args.columns + index * COLUMN_BYTES + COLUMN_FIRST);
  if (index >= args.row_count) return;
  u64 row = args.rows + index * ROW_BYTES;
  turn_back(row + ROW_FIRST);
  u32 tiles = load_u32(row + ROW_PARTIAL) + load_u32(row + ROW_FULL);
  u32 listed = load_u32(row + ROW_LISTED), saved = tiles - (listed + TILE - 1u) / TILE;
  if (u64(listed) > args.list_keys || saved < max(LEAST_SAVED, tiles / SAVED_ONE_IN)) {
    store_u32(row + ROW_LISTED, 0u);
    store_u32(row + ROW_COMMON, 0u);
  }
}
