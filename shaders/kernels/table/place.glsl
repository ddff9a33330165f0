// Every row works out its winner's rank for itself, so none waits for its winner. There is a pass
// for each word by which keys claim slots, and the first writes the outputs.

// A workgroup's new ids are usually adjacent, so their bits gather here.
#define NEAR_WORDS (THREADS / 32u + 1u)
SHARED u32 near_ids[NEAR_WORDS];

FN u32 rank_of(u64 summary, u32 row) {
  u64 block = block_at(summary, row / THREADS);
  return load_u32(block + BLOCK_RANK) + count_winners(block, row % THREADS);
}

// Any number, for a rank that is refused.
FN u32 id_of(Place place, u32 rank) {
  if (place.free_ids != NONE) return load_u32(place.free_ids + 4u * rank);
  return load_u32(place.summary + SUMMARY_BEFORE) + rank;
}

FN void add_key(Place place, u32 row, Key key, u32 id) {
  Table table = place.table;
  u64 value = row_value_at(table, place.values, row), payload = u64(id);
  if (is_wide(table)) {
    u64 record = record_at(table, id), kept = record + 4u * key_words(table);
    copy_words(record, key.at, key_words(table));
    if (place.values != NONE) {
      copy_words(kept, value, value_words(table));
    } else if (value_words(table) != 0u) {
      store_loose(kept, value_words(table), place.start_value);
    }
  } else if (!has_ids(table)) {
    payload = place.values == NONE ? place.start_value : load_words(value, payload_words(table));
  }
  place_key(table, slot_key(table, key), payload);
}

// The whole workgroup calls this. `first` is the least of its ids.
FN void set_live(Table table, u32 first, bool has_id, u32 id) {
  if (thread_index < NEAR_WORDS) near_ids[thread_index] = 0u;
  barrier();
  u32 word = id / 32u - first / 32u, bit = 1u << (id % 32u);
  if (has_id && word < NEAR_WORDS) shared_or(near_ids[word], bit);
  if (has_id && word >= NEAR_WORDS) atomic_or(live_at(table, id), bit);
  barrier();
  if (thread_index < NEAR_WORDS && near_ids[thread_index] != 0u) {
    atomic_or(live_at(table, first) + 4u * thread_index, near_ids[thread_index]);
  }
}

KERNEL {
  Table table = args.table;
  u64 defers = args.summary + SUMMARY_DEFERS;
  if (pass_index != 0u && load_u32(defers) == 0u) return;
  u32 row = own_row, id = 0u;
  u32 winner = row < args.chunk.rows ? load_u32(fate_at(args.summary, row)) : SETTLED;
  bool refused = false, placed = false;
  if (winner != SETTLED) {
    u32 rank = rank_of(args.summary, winner);
    refused = u64(rank) >= load_u64(args.summary + SUMMARY_TAKEN);
    if (has_ids(table)) id = id_of(args, rank);
    u64 result = refused ? NO_ID : u64(id);
    if (pass_index == 0u) store_result(table, args.chunk, args.results, row, result);
  }
  bool added = winner == row && !refused;
  if (added) {
    Key key = load_key(table, args.chunk.keys, row);
    u32 claim_word = claim_word_of(slot_key(table, key));
    placed = claim_word == pass_index;
    if (placed) add_key(args, row, key, id);
    if (claim_word > pass_index) store_u32(defers, 1u);
  }
  change_length(table, placed, 1);
  if (has_ids(table)) {
    set_live(table, id_of(args, rank_of(args.summary, group_index * THREADS)), placed, id);
  }
  if (pass_index == 0u) {
    report(args.chunk.rows, group_index, args.added, added);
    report(args.chunk.rows, group_index, args.refused, refused);
  }
}
