// One swap both claims a slot and publishes a whole key. Rows of one key try the same slots in the
// same order, so all but one of them meet that key on their way.

SHARED u32 added_here;

// Says whether the key was new.
FN bool insert_key(Table table, u64 key, u64 payload) {
  Probe probe = start_probe(table, key);
  do {
    u64 bucket = bucket_at(table, probe.bucket);
    Slots slots = read_bucket(bucket, probe.stored, true);
    if (slots.equal != 0u) return false;
    for (u32 left = slots.empty; left != 0u; left &= left - 1u) {
      u32 slot = lowest_one(left);
      u32 held = compare_swap(key_at(bucket, slot), 0u, u32(probe.stored));
      if (held == 0u) store_words(payload_at(bucket, slot), PAYLOAD_WORDS, payload);
      if (held == 0u || held == u32(probe.stored)) return held == 0u;
    }
  } while (pass_bucket(table, probe));
  return false;
}

KERNEL {
  if (thread_index == 0u) added_here = 0u;
  barrier();
  u32 row = own_row;
  bool added = false;
  if (row < args.chunk.rows && takes_part(args.mask, row)) {
    added = insert_key(args.table, load_key(args.chunk, row), load_value(args.values, row));
  }
  if (added) shared_add(added_here, 1u);
  barrier();
  if (thread_index == 0u && added_here != 0u) {
    bool carries = atomic_add(args.len, added_here) > ~added_here;
    if (carries) atomic_add(args.len + 4u, 1u);
  }
  report(args.chunk, group_index, args.added, added);
  report(args.chunk, group_index, args.refused, false);
}
