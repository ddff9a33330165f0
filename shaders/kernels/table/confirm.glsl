// A value only ever improves, so of the rows that won their chunks, one has the final value.

KERNEL {
  Table table = args.table;
  u32 row = own_row;
  bool won = row < args.chunk.rows && load_u8(args.won + row) != 0u;
  if (won) {
    u64 site = find_key(table, load_key(table, args.chunk.keys, row));
    u64 value = row_value_at(table, args.values, row);
    won = site != NONE && same_words(value_at(table, site), value, value_words(table));
  }
  report(args.chunk.rows, group_index, args.won, won);
}
