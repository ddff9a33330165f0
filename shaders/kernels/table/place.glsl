// Every row works out its winner's rank for itself, so none waits for its winner.

KERNEL {
  u32 row = own_row;
  bool reports = args.claim_word == u64(0), added = false, refused = false;
  u32 winner = row < args.chunk.rows ? load_u32(fate_at(args.summary, row)) : SETTLED;
  u64 key = winner == row ? load_key(args.chunk, row) : u64(0);
  bool claims = winner == row && claim_word_of(key) == u32(args.claim_word);
  if (winner != SETTLED && (reports || claims)) {
    u64 block = block_at(args.summary, winner / THREADS);
    u32 rank = load_u32(block + BLOCK_RANK) + count_winners(block, winner % THREADS);
    u64 id = load_u64(args.summary + SUMMARY_BEFORE) + rank;
    refused = u64(rank) >= load_u64(args.summary + SUMMARY_TAKEN);
    added = winner == row && !refused;
    if (added && claims) {
      place_key(args.table, key, args.values == NONE ? id : load_value(args.values, row));
    }
    if (reports) store_result(args.chunk, args.results, row, refused ? NO_ID : id);
  }
  if (reports) {
    report(args.chunk, group_index, args.added, added);
    report(args.chunk, group_index, args.refused, refused);
  }
}
