// The election is a hash table of row numbers, at most half full, that compares keys through the
// input. Its hash is its own, so keys that collide in the table do not collide here.

// Enters a row, and returns its key's seat.
FN u32 stand(Chunk chunk, u64 election, u32 seats, u64 seed, u32 row, u64 key) {
  Hasher hasher;
  hasher.seed = ~seed;
  hasher.multiplier = SECOND_MULTIPLIER;
  hasher.constant = u64(0);
  u64 hash = hash_key(hasher, key);
  u32 mine = candidate(u32(hash), row);
  for (u32 seat = multiply_high(u32(hash >> 32), seats);;
       seat = seat + 1u == seats ? 0u : seat + 1u) {
    u64 at = election + 4u * seat;
    // Reading first spares a frequent key nearly all of its atomics.
    u32 seated = load_fresh(at);
    if (seated == 0u) seated = compare_swap(at, 0u, mine);
    if (seated == 0u) return seat;
    if ((seated ^ mine) <= ROW_BITS && load_key(chunk, row_of(seated)) == key) {
      if (mine > seated) atomic_max(at, mine);
      return seat;
    }
  }
}

KERNEL {
  u32 row = own_row;
  if (row >= args.chunk.rows) return;
  u32 fate = SETTLED;
  u64 id = NO_ID;
  if (takes_part(args.mask, row)) {
    u64 key = load_key(args.chunk, row);
    u64 payload = find_key(args.table, key);
    if (payload == NONE) {
      fate = stand(args.chunk, args.election, u32(args.seats), args.table.hasher.seed, row, key);
    } else if (args.chunk.result_bytes != 0u) {
      id = load_words(payload, PAYLOAD_WORDS);
    }
  }
  store_u32(fate_at(args.summary, row), fate);
  if (fate == SETTLED) store_result(args.chunk, args.results, row, id);
}
