// The election is a hash table of row numbers, at most half full, that compares keys through the
// input. Its hash is its own, so keys that collide in the table do not collide here.

// Enters a row, numbered in the election's order, and returns its key's seat.
FN u32 stand(Elect elect, u32 row, Key key) {
  u64 hash = seeded_hash(~elect.table.seed, key.digest);
  u32 mine = candidate(u32(hash), row), seats = elect.seats;
  for (u32 seat = first_seat(hash, seats);; seat = next_seat(seat, seats)) {
    u64 at = elect.election + 4u * seat;
    // Reading first spares a frequent key nearly all of its atomics.
    u32 seated = load_fresh(at);
    if (seated == 0u) seated = compare_swap(at, 0u, mine);
    if (seated == 0u) return seat;
    if ((seated ^ mine) > ROW_BITS) continue;
    u32 rival = in_order(row_of(seated), elect.chunk.rows, elect.last_wins != 0u);
    if (is_key_at(elect.table, key, elect.chunk.keys + 4u * key_words(elect.table) * rival)) {
      if (mine > seated) atomic_max(at, mine);
      return seat;
    }
  }
}

KERNEL {
  if (own_row >= args.chunk.rows) return;
  u32 row = in_order(own_row, args.chunk.rows, args.last_wins != 0u), fate = SETTLED;
  bool for_stored_keys = args.sites != NONE;
  u64 site = NONE;
  if (keeps_row(args.mask, u64(row))) {
    Key key = load_key(args.table, args.chunk.keys, row);
    site = find_key(args.table, key);
    if ((site != NONE) == for_stored_keys) fate = stand(args, own_row, key);
  }
  store_u32(fate_at(args.summary, row), fate);
  if (for_stored_keys) {
    store_u64(args.sites + 8u * row, site);
  } else if (fate == SETTLED) {
    store_found(args.table, args.chunk, args.results, row, site, NO_ID);
  }
}
