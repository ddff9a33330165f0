// A row meets its key's winner in an election that other rows held. Their keys may be gone by now,
// so it compares sites.

FN u32 seat_of(Meet meet, Key key) {
  u64 site = find_key(meet.table, key), hash = seeded_hash(~meet.table.seed, key.digest);
  if (site == NONE) return SETTLED;
  for (u32 seat = first_seat(hash, meet.seats);; seat = next_seat(seat, meet.seats)) {
    u32 seated = load_u32(meet.election + 4u * seat);
    if (seated == 0u) return SETTLED;
    if (load_u64(meet.sites + 8u * row_of(seated)) == site) return seat;
  }
}

KERNEL {
  u32 row = own_row, seat = SETTLED;
  if (row >= args.chunk.rows) return;
  if (keeps_row(args.mask, u64(row)))
    seat = seat_of(args, load_key(args.table, args.chunk.keys, row));
  if (args.strikes == 0u) {
    store_u32(fate_at(args.summary, row), seat);
  } else if (seat != SETTLED) {
    atomic_max(fate_at(args.summary, row_of(load_u32(args.election + 4u * seat))), SETTLED);
  }
}
