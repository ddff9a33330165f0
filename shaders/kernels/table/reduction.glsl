// What GATHER and COMMIT agree on.
//
// A key's rows meet in its winner's *accumulator*: four words, at first zero. For a sum those are a
// `Sum` and its scale. For `min` and `max` they are the greatest *bid*: a row's merit, highest word
// first, and then the complement of its number, so that the first of equal rows wins.

#define SCALE_WORD 3u

FN u64 accumulator_at(Update update, u32 winner) { return update.accumulators + 16u * winner; }
FN bool sums(Update update) { return update.rule == RULE_SUM || update.rule == RULE_COUNT; }

FN u64 row_value(Update update, u32 row) {
  if (update.rule == RULE_COUNT) return u64(1);
  return load_words(row_value_at(update.table, update.values, row), value_words(update.table));
}

// Where the value of a row's key is kept.
FN u64 kept_at(Update update, u32 row) {
  return value_at(update.table, load_u64(update.sites + 8u * row));
}

// A number that is greater for a value that replaces another. NaN has the least.
FN u64 merit_of(Update update, u64 value) {
  u32 words = value_words(update.table);
  u64 top = sign_bit(words), ones = top | (top - 1u);
  if (update.is_float != 0u) {
    if (is_nan(words, value)) return u64(0);
    value ^= (value & top) != u64(0) ? ones : top;
  } else if (update.is_signed != 0u) {
    value ^= top;
  }
  return update.rule == RULE_MIN ? value ^ ones : value;
}

// A value as a term of a sum.
FN Sum addend(Update update, u64 accumulator, u64 value) {
  if (update.is_float == 0u) return make_sum(value, 0u);
  return term_of(value_words(update.table), load_u32(accumulator + 4u * SCALE_WORD), value);
}
