KERNEL {
  u32 row = own_row;
  u64 site = NONE;
  if (row < args.chunk.rows) {
    u64 otherwise = blank_result(args.table);
    if (keeps_row(args.mask, u64(row))) {
      site = find_key(args.table, load_key(args.table, args.chunk.keys, row));
      otherwise = args.missing;
    }
    store_found(args.table, args.chunk, args.results, row, site, otherwise);
  }
  report(args.chunk.rows, group_index, args.found, site != NONE);
}
