// A thread has the flags of four rows.

KERNEL {
  u64 first = 4u * own_index;
  if (first >= args.rows) return;
  u32 flags = 0u;
  UNROLLED(i, 4u) {
    if (first + i < args.rows && keeps_row(args.mask, first + i)) flags |= 1u << (8u * i);
  }
  if (args.is_first == u64(0)) flags &= load_u32(args.flags + first);
  store_u32(args.flags + first, flags);
}
