// Reports every row as not placed, and lists those that take part.

KERNEL {
  u64 row = own_index, first = row - thread_index;
  if (args.outputs.placed != NONE && args.outputs.placed_bytes == u64(1)) {
    store_flags(args.outputs.placed + first, u32(min(args.rows - first, u64(THREADS))), false);
  }
  if (row >= args.rows) return;
  if (row == u64(0)) store_u64(args.list, args.rows);
  u32 start = load_u32(args.starts + 4u * row);
  store_number(args.outputs.bucket, 4u, row, u64(start));
  store_number(args.outputs.slot, 4u, row, u64(0));
  if (args.outputs.placed_bytes == u64(4)) store_number(args.outputs.placed, 4u, row, u64(0));

  bool waits = true;
  if (args.flags != NONE) {
    waits =
        (args.flag_bytes == 4u ? load_u32(args.flags + 4u * row) : load_u8(args.flags + row)) != 0u;
  }
  if (waits && start >= args.buckets) {
    atomic_or(args.faults, START_BUCKET);
    waits = false;
  }
  if (args.done == NONE) {
    store_u32(entry_at(args.list, row), waits ? u32(row) : VACANT);
  } else if (!waits) {
    set_bit(args.done, u32(row));
  }
}
