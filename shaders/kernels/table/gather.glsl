// Each pass either adds to the accumulators or raises one of their words, and reads only words that
// earlier passes settled:
//
//   integer sums   add
//   float sums     raise the scale, then add
//   min and max    raise each word of the bid in turn, among the rows that match it so far
//
// Rows meet in shared memory first, so a frequent key costs few global atomics. A line there
// belongs to the first key that asks for it, and other keys go straight to their accumulators.

#define LINES 512u
#define NO_LINE LINES

// The winner that has each line, plus one.
SHARED u32 owners[LINES];
SHARED u32 lines[3u * LINES];

FN bool adds(Update update, u32 pass) { return sums(update) && pass == update.is_float; }

FN u32 bid_word(u32 words, u64 merit, u32 row, u32 word) {
  return word == words ? ~row : u32(merit >> (32u * (words - 1u - word)));
}

// What a row brings to this pass. Zero changes nothing.
FN Sum offer(Update update, u32 pass, u32 row, u32 winner) {
  u32 words = value_words(update.table);
  u64 accumulator = accumulator_at(update, winner), value = row_value(update, row);
  if (adds(update, pass)) return addend(update, accumulator, value);
  u32 word;
  if (sums(update)) {
    // The table's value is an addend too.
    word = scale_of(words, value);
    if (row == winner) word = max(word, scale_of(words, load_loose(kept_at(update, row), words)));
  } else {
    u64 merit = merit_of(update, value);
    word = bid_word(words, merit, row, pass);
    UNROLLED(earlier, 2u) {
      if (earlier < pass &&
          load_u32(accumulator + 4u * earlier) != bid_word(words, merit, row, earlier)) {
        word = 0u;
      }
    }
  }
  return make_sum(u64(word), 0u);
}

// Returns the carry.
FN u32 add_word(u32 line, u64 accumulator, u32 word, u32 value) {
  if (value == 0u) return 0u;
  if (line == NO_LINE) return u32(atomic_add(accumulator + 4u * word, value) > ~value);
  return u32(shared_add(lines[word * LINES + line], value) > ~value);
}

// Puts an offer into a line, or with NO_LINE into the winner's accumulator.
FN void merge(Update update, u32 pass, u32 line, u32 winner, Sum offered) {
  u64 accumulator = accumulator_at(update, winner);
  if (adds(update, pass)) {
    u32 words = update.is_float != 0u ? 3u : value_words(update.table);
    u64 carried = u64(0);
    UNROLLED(word, 3u) {
      carried += u64(word == 2u ? offered.high : u32(offered.low >> (32u * (word % 2u))));
      if (word < words) carried = (carried >> 32) + add_word(line, accumulator, word, u32(carried));
    }
  } else if (line == NO_LINE) {
    atomic_max(accumulator + 4u * (sums(update) ? SCALE_WORD : pass), u32(offered.low));
  } else {
    shared_max(lines[line], u32(offered.low));
  }
}

KERNEL {
  Update update = args.update;
  u32 pass = u32(args.first_pass) + pass_index;
  for (u32 line = thread_index; line < LINES; line += THREADS) {
    owners[line] = 0u;
    UNROLLED(word, 3u) lines[word * LINES + line] = 0u;
  }
  barrier();
  for (u32 tile = 0u; tile < GATHER_TILES; ++tile) {
    u32 row = (group_index * GATHER_TILES + tile) * THREADS + thread_index;
    u32 winner = elected(update.summary, update.election, update.rows, row);
    if (winner == SETTLED) continue;
    Sum offered = offer(update, pass, row, winner);
    if (offered.low == u64(0) && offered.high == 0u) continue;
    // A winner may be its key's only row, which would waste a line.
    u32 line = NO_LINE;
    if (row != winner) {
      u32 owner = shared_swap(owners[winner % LINES], 0u, winner + 1u);
      if (owner == 0u || owner == winner + 1u) line = winner % LINES;
    }
    merge(update, pass, line, winner, offered);
  }
  barrier();
  for (u32 line = thread_index; line < LINES; line += THREADS) {
    if (owners[line] == 0u) continue;
    u64 low = u64(lines[line]) | (u64(lines[LINES + line]) << 32);
    merge(update, pass, NO_LINE, owners[line] - 1u, make_sum(low, lines[2u * LINES + line]));
  }
}
