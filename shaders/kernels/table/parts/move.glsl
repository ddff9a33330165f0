// A span is put in order in shared memory first, so that adjacent threads write adjacent rows.

#define OWN_DIGITS (MOST_DIGITS / THREADS)

// For each place in the span's order, its digit above its row in the span.
SHARED u32 order[SPLIT_SPAN];
// What takes a digit's places in the span to those in the output.
SHARED u32 offsets[MOST_DIGITS];

FN void start_digits(Split split, u32 span) {
  u32 firsts[OWN_DIGITS], counts[OWN_DIGITS], total = 0u;
  UNROLLED(i, OWN_DIGITS) {
    u32 digit = OWN_DIGITS * thread_index + i;
    u64 at = count_at(split, min(digit, split.digits - 1u), span);
    firsts[i] = load_u32(at);
    counts[i] = digit < split.digits ? load_u32(at + 4u) - firsts[i] : 0u;
    total += counts[i];
  }
  u32 place = u32(sum_before(u64(total)));
  UNROLLED(i, OWN_DIGITS) {
    start_digit(OWN_DIGITS * thread_index + i, place);
    offsets[OWN_DIGITS * thread_index + i] = firsts[i] - place;
    place += counts[i];
  }
}

FN void copy_row(u64 to, u32 place, u64 from, u32 row, u32 words) {
  store_words(to + 4u * words * place, words, load_words(from + 4u * words * row, words));
}

KERNEL {
  Split split = args.split;
  Table table = split.table;
  u32 origin = group_index * SPLIT_SPAN, rows = span_rows(split, group_index);
  start_digits(split, group_index);

  // Rank. Each key is loaded a turn ahead, while the workgroup meets at the barriers.
  u64 key = key_of(table, split.keys, origin + min(thread_index, rows - 1u));
  for (u32 first = 0u; first < rows; first += THREADS) {
    u32 own = first + thread_index, digit = digit_of(split, key);
    key = key_of(table, split.keys, origin + min(own + THREADS, rows - 1u));
    u32 place = take_place(own < rows, digit);
    if (own < rows) {
      order[place] = (digit << 16) | own;
      if (args.places != NONE) store_u32(args.places + 4u * (origin + own), offsets[digit] + place);
    }
  }
  barrier();

  // Copy.
  for (u32 own = thread_index; own < rows; own += THREADS) {
    u32 row = origin + (order[own] & 0xffffu), place = offsets[order[own] >> 16] + own;
    copy_row(args.to_keys, place, split.keys, row, key_words(table));
    if (args.values != NONE) copy_row(args.to_values, place, args.values, row, value_words(table));
    if (args.to_numbers != NONE) {
      u32 number = args.numbers == NONE ? row : load_u32(args.numbers + 4u * row);
      store_u32(args.to_numbers + 4u * place, number);
    }
  }
}
