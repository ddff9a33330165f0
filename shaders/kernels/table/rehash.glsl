KERNEL {
  if (group_index == 0u && thread_index == 0u) store_u64(args.len, load_u64(args.old_len));
  u32 own = thread_index / SLOTS, slot = thread_index % SLOTS;
  u32 number = group_index * (THREADS / SLOTS) + own;
  if (own >= THREADS / SLOTS || number > bucket_count(args.old)) return;
  u64 bucket = bucket_at(args.old, number);
  u64 stored = load_words(key_at(bucket, slot), KEY_WORDS);
  u64 key = number == bucket_count(args.old) ? u64(0) : stored;
  if (stored != u64(0) && claim_word_of(key) == u32(args.claim_word)) {
    place_key(args.table, key, load_words(payload_at(bucket, slot), PAYLOAD_WORDS));
  }
}
