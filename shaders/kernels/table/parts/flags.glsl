KERNEL {
  u32 row = own_row, rows = u32(args.rows);
  bool is_set = row < rows && (load_u8(args.flags + row) != 0u || keeps_row(args.more, u64(row)));
  report(rows, group_index, args.flags, is_set);
}
