// The bidding has left each cell that it filled in the list, once. A later window starts from the
// new fill levels, so it never comes back to these cells.

KERNEL {
  if (own_index >= list_length(args.list)) return;
  u32 cell = load_u32(entry_at(args.list, own_index));
  if (cell == VACANT) return;
  u32x4 words = load_u32x4(cell_at(args.cells.address, cell));
  u32 bucket = words[0] - 1u, slot = words[CELL_SLOT / 4u] - 1u;
  u64 row = u64(row_of(words[CELL_BID / 4u], args.cells.row_bits));
  atomic_max(args.fill + 4u * u64(bucket), slot + 1u);
  if (args.occupancy != NONE) atomic_or(args.occupancy + 4u * u64(bucket), 1u << slot);
  store_number(args.outputs.bucket, 4u, row, u64(bucket));
  store_number(args.outputs.slot, 4u, row, u64(slot));
  if (args.outputs.placed_bytes == u64(4)) {
    store_number(args.outputs.placed, 4u, row, u64(1));
  } else if (args.outputs.placed != NONE) {
    store_u8(args.outputs.placed + row, 1u);
  }
}
