// Turns each row's `first` from the form that atomics could gather into the tile's number.

KERNEL {
  u64 row = u64(group_index) * THREADS + thread_index;
  if (row >= args.count) return;
  u64 first = args.rows + row * ROW_BYTES + ROW_FIRST;
  u32 inverted = load_u32(first);
  if (inverted != 0u) store_u32(first, ~inverted);
}
