// The order in which rows are partitioned: that of their keys' first buckets.

FN u64 key_of(Table table, u64 keys, u32 row) {
  return load_words(keys + 4u * key_words(table) * row, key_words(table));
}

// The key 0, whose bucket lies apart, goes with the first.
FN u32 home_of(Table table, u64 key) { return key == u64(0) ? 0u : start_probe(table, key).bucket; }
