// One swap both claims a slot and publishes a whole key. Rows of one key try the same slots in the
// same order, so all but one of them meet that key on their way.

// Says whether the key was new.
FN bool insert_key(Table table, Key key, u64 payload) {
  // A key from before this launch may lie beyond a hole.
  if (has_flag(table, HAS_HOLES) && find_key(table, key) != NONE) return false;
  Probe probe = start_probe(table, key.digest);
  do {
    u64 bucket = bucket_at(table, probe.bucket);
    Slots slots = read_bucket(table, bucket, probe.stored, true);
    if (slots.equal != 0u) return false;
    for (u32 left = slots.empty; left != 0u; left &= left - 1u) {
      u64 site = bucket + lowest_one(left);
      u32 held = compare_swap(slot_key_at(table, site), 0u, u32(probe.stored));
      if (held == 0u) store_words(payload_at(table, site), payload_words(table), payload);
      if (held == 0u || held == u32(probe.stored)) return held == 0u;
    }
  } while (pass_bucket(table, marks_at(table), probe));
  return false;
}

KERNEL {
  Table table = args.table;
  u32 row = own_row;
  bool added = false;
  if (row < args.chunk.rows && keeps_row(args.mask, u64(row))) {
    u64 value = load_words(row_value_at(table, args.values, row), payload_words(table));
    added = insert_key(table, load_key(table, args.chunk.keys, row), value);
  }
  change_length(table, added, 1);
  report(args.chunk.rows, group_index, args.added, added);
  report(args.chunk.rows, group_index, args.refused, false);
}
