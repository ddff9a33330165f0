KERNEL {
  Pass pass = args.pass;
  for (u32 digit = thread_index; digit < pass.digits; digit += THREADS) {
    start_digit(digit, load_u32(count_at(pass, digit, group_index)));
  }
  u32 pairs = span_pairs(pass, group_index);
  for (u32 first = 0u; first < pairs; first += THREADS) {
    bool has_pair = first + thread_index < pairs;
    u64 pair = has_pair ? load_u64(pair_at(pass, group_index, first + thread_index)) : u64(0);
    u32 place = take_place(has_pair, digit_of(pass, u32(pair)));
    if (has_pair) store_u64(args.sorted + 8u * u64(place), pair);
  }
}
