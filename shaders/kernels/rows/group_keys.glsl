// The rows of no group get the key after the last group's, so that they sort to the end.

KERNEL {
  u64 row = own_index;
  if (row >= args.rows) return;
  u64 key = min(load_number(args.ids, args.id_bytes, row), u64(args.groups));
  store_u64(args.pairs + 8u * row, (row << 32) | key);
}
