SHARED u32 counts[MOST_DIGITS];

KERNEL {
  Split split = args.split;
  for (u32 digit = thread_index; digit < split.digits; digit += THREADS) counts[digit] = 0u;
  barrier();
  for (u32 own = thread_index; own < span_rows(split, group_index); own += THREADS) {
    u64 key = key_of(split.table, split.keys, group_index * SPLIT_SPAN + own);
    shared_add(counts[digit_of(split, key)], 1u);
  }
  barrier();
  for (u32 digit = thread_index; digit < split.digits; digit += THREADS) {
    store_u32(count_at(split, digit, group_index), counts[digit]);
  }
}
