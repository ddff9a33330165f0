// One row of each key changes its value: the winner, or for `min` and `max` the best bidder.

FN void commit_sum(Update update, u32 row) {
  u32 words = value_words(update.table);
  u64 kept = kept_at(update, row), accumulator = accumulator_at(update, row);
  u32x4 gathered = load_u32x4(accumulator);
  Sum sum = make_sum(u64(gathered[0]) | (u64(gathered[1]) << 32), gathered[2]);
  sum = plus(sum, addend(update, accumulator, load_loose(kept, words)));
  store_loose(kept, words,
              update.is_float != 0u ? rounded(words, gathered[SCALE_WORD], sum) : sum.low);
}

// Says whether the value changed.
FN bool commit_best(Update update, u32 row) {
  u32 words = value_words(update.table);
  u64 kept = kept_at(update, row), value = row_value(update, row);
  bool improves = merit_of(update, value) > merit_of(update, load_loose(kept, words));
  if (improves) store_loose(kept, words, value);
  return improves;
}

KERNEL {
  Update update = args.update;
  u32 row = own_row, words = value_words(update.table);
  u32 winner = elected(update.summary, update.election, update.rows, row);
  bool won = false;
  if (winner == SETTLED) {
    // Masked, or refused.
  } else if (update.rule == RULE_LAST) {
    if (row == in_order(winner, update.rows, true)) {
      copy_words(kept_at(update, row), row_value_at(update.table, update.values, row), words);
    }
  } else if (sums(update)) {
    if (row == winner) commit_sum(update, row);
  } else if (load_u32(accumulator_at(update, winner) + 4u * words) == ~row) {
    won = commit_best(update, row) || (args.won != NONE && load_u8(args.added + row) != 0u);
  }
  report(update.rows, group_index, args.won, won);
}
