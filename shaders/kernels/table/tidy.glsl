// Each key walks from its home to its bucket, and takes the first hole on the way.
//
// Buckets take turns, by their number modulo TIDY_TURNS. Keys leave only the buckets whose turn it
// is, and enter only the others, so no thread reads a key that another is storing. Steps are odd,
// so that denies a key none of the three buckets before its own. A turn has a pass for each claim
// word.
//
// The old marks reach every key wherever it stops, and stay in use until the new ones are whole.

KERNEL {
  Table table = args.table;
  u32 turn = pass_index / slot_key_words(table), word = pass_index % slot_key_words(table);
  Slot slot = own_slot_among(table, group_index, turn, TIDY_TURNS);
  if (!is_occupied(table, slot)) return;
  u64 key = key_in(table, slot), payload = load_payload(table, slot.site);
  if (claim_word_of(key) != word) return;
  Probe probe = start_probe(table, key);
  while (probe.bucket != slot.bucket) {
    if (probe.bucket % TIDY_TURNS != turn && claim_slot(table, probe, word, payload)) {
      store_slot(table, slot.site, u64(0), u64(0));
      return;
    }
    if (!pass_bucket(table, args.marks, probe)) return;
  }
}
