// The caller's keys, of any width.

struct Key {
  u64 at;
  // An inline key itself, or the sum from which a wide key's tag comes.
  u64 digest;
};

FN Key load_key(Table table, u64 keys, u32 row) {
  u32 words = key_words(table);
  Key key;
  key.at = keys + 4u * words * row;
  key.digest = is_wide(table) ? u64(0) : load_words(key.at, words);
  u64 secret = table.seed;
  for (u32 word = 0u; is_wide(table) && word < words; word += 2u) {
    secret = fold((secret + FIRST_MULTIPLIER) * FIRST_MULTIPLIER);
    u64 pair = load_loose(key.at + 4u * word, words - word);
    key.digest += u64(u32(pair) + u32(secret)) * u64(u32(pair >> 32) + u32(secret >> 32));
  }
  return key;
}

// Whether another of the caller's keys, or a record's, is the same.
FN bool is_key_at(Table table, Key key, u64 at) {
  u32 words = key_words(table);
  return is_wide(table) ? same_words(key.at, at, words) : load_words(at, words) == key.digest;
}

// What the buckets know it by.
FN u64 slot_key(Table table, Key key) {
  if (!is_wide(table)) return key.digest;
  u32 tag = u32((fold(key.digest) * SECOND_MULTIPLIER) >> 32);
  return u64(has_flag(table, HAS_CONSTANT_HASH) ? 1u : max(tag, 1u));
}

// The key's site, or NONE if it is absent.
FN u64 find_key(Table table, Key key) {
  Probe probe = start_probe(table, slot_key(table, key));
  for (;;) {
    u64 bucket = bucket_at(table, probe.bucket);
    Slots slots = read_bucket(table, bucket, probe.stored, false);
    if (is_wide(table)) {
      for (u32 left = slots.equal; left != 0u; left &= left - 1u) {
        u64 site = bucket + lowest_one(left);
        if (is_key_at(table, key, record_of(table, site))) return site;
      }
    } else if (slots.equal != 0u) {
      return bucket + lowest_one(slots.equal);
    }
    bool is_unmarked = slots.empty != 0u && !has_flag(table, HAS_HOLES);
    if (is_unmarked || !follow_mark(table, probe)) return NONE;
  }
}
