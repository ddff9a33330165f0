KERNEL {
  u32 row = own_row, rows = args.chunk.rows;
  bool wins = elected(args.summary, args.election, rows, row) == row;
  u64 site = wins ? load_u64(args.sites + 8u * row) : NONE;
  if (row < rows) {
    store_found(args.table, args.chunk, args.results, row, site, blank_result(args.table));
  }
  remove_key(args.table, site);
  report(rows, group_index, args.erased, wins);
}
