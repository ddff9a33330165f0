SHARED u32 counts[MOST_DIGITS];

KERNEL {
  Pass pass = args.pass;
  for (u32 digit = thread_index; digit < pass.digits; digit += THREADS) counts[digit] = 0u;
  barrier();
  for (u32 pair = thread_index; pair < span_pairs(pass, group_index); pair += THREADS) {
    shared_add(counts[digit_of(pass, load_u32(pair_at(pass, group_index, pair)))], 1u);
  }
  barrier();
  for (u32 digit = thread_index; digit < pass.digits; digit += THREADS) {
    store_u32(count_at(pass, digit, group_index), counts[digit]);
  }
}
