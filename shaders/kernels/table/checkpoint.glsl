// Inserts only fill a bucket from its first empty slot on, and add marks. Two bytes per bucket are
// therefore enough to undo them.

KERNEL {
  u32 quad = group_index * THREADS + thread_index, last = bucket_count(args.table);
  if (quad > last / 4u) return;
  u32 first = 4u * quad, count = min(4u, last + 1u - first);
  u64 saved = args.saved + 8u * u64(quad), marks = marks_at(args.table, first);
  if (args.restore == u64(0)) {
    u32 fills = 0u;
    for (u32 i = 0u; i < count; ++i) {
      u32 empty = read_bucket(bucket_at(args.table, first + i), u64(0), false).empty;
      fills |= (SLOTS - count_ones(empty)) << (8u * i);
    }
    store_u32(saved, fills);
    store_u32(saved + 4u, load_u32(marks));
  } else {
    u32 fills = load_u32(saved);
    for (u32 i = 0u; i < count; ++i) {
      u64 bucket = bucket_at(args.table, first + i);
      for (u32 slot = (fills >> (8u * i)) & 0xffu; slot < SLOTS; ++slot) {
        store_words(key_at(bucket, slot), KEY_WORDS, u64(0));
        store_words(payload_at(bucket, slot), PAYLOAD_WORDS, u64(0));
      }
    }
    store_u32(marks, load_u32(saved + 4u));
  }
}
