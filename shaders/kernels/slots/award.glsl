// The bidding has left each cell that it filled in the list, once. A later window starts from the
// new fill levels, so it never comes back to these cells.

KERNEL {
  if (own_index >= list_length(args.list)) return;
  u32 cell = load_u32(entry_at(args.list, own_index));
  if (cell == VACANT) return;
  u32x4 words = load_u32x4(cell_at(args.cells.address, cell));
  u32 bucket = words[0] - 1u, slot = words[CELL_SLOT / 4u] - 1u;
  u64 row = u64(row_of(words[CELL_BID / 4u], args.cells.row_bits));
  give(args.outputs, args.fill, args.occupancy, row, bucket, slot);
}
