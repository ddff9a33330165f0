// What turns a product into a score, apart from any layout of threads. Forward and backward share
// it, so they differ only by the rounding of a multiply and add that a compiler fuses in one of
// them.

// `cap * tanh(product / cap)`. Vulkan's own tanh is a quotient of exponentials, which overflows,
// and has no relative accuracy near zero.
FN f32 soft_cap(Scoring scoring, f32 product) {
  f32 x = min(f32_from_bits(bits_of(product) & ~SIGN_BIT) * scoring.inverse_softcap, 20.0f);
  // Taylor's series of tanh(x) / x, whose next term is under 4e-8.
  f32 square = x * x, series = 21844.0f / 6081075.0f;
  series = fma(series, square, -1382.0f / 155925.0f);
  series = fma(series, square, 62.0f / 2835.0f);
  series = fma(series, square, -17.0f / 315.0f);
  series = fma(series, square, 2.0f / 15.0f);
  series = fma(series, square, -1.0f / 3.0f);
  f32 small = product * fma(series, square, 1.0f);
  f32 large = scoring.softcap * fma(-2.0f, 1.0f / (exp2(x * (2.0f * LOG2_E)) + 1.0f), 1.0f);
  return x < 0.47f ? small : f32_from_bits(bits_of(large) | (bits_of(product) & SIGN_BIT));
}

// The derivative of the softcap, from its result. It is 1 with no softcap.
FN f32 cap_slope(Scoring scoring, f32 capped) {
  f32 ratio = capped * scoring.inverse_softcap;
  return fma(-ratio, ratio, 1.0f);
}

// One query's bias.
struct QueryBias {
  // Its row of the dense bias.
  u64 dense;
  f32 slope;
  // The key at distance zero.
  i64 diagonal;
};

FN bool has_bias(Scoring scoring) { return is_present(scoring.bias) || is_present(scoring.slopes); }

// Nothing is read for a query that does not exist.
FN QueryBias bias_of(Scoring scoring, Bounds bounds, u32 entry, u32 head, u32 query) {
  QueryBias bias;
  bias.dense = row_of(scoring.bias, entry, head / scoring.heads_per_bias, query);
  bias.slope = load_element(row_of(scoring.slopes, entry, head, 0u), F32,
                            is_present(scoring.slopes) && query < bounds.queries);
  bias.diagonal = i64(query) + bounds.offset;
  return bias;
}

// The dense bias of a pair, which is read only if the pair is kept. Minus infinity masks it.
FN f32 dense_bias(Scoring scoring, QueryBias bias, u32 key, bool is_kept) {
  return load_element(bias.dense + key * feature_step(scoring.bias), scoring.bias.dtype, is_kept);
}

FN f32 add_alibi(QueryBias bias, u32 key, f32 score) {
  i64 apart = bias.diagonal - i64(key);
  return fma(-bias.slope, f32(apart < i64(0) ? -apart : apart), score);
}

// A score with all of its bias, which may mask the pair.
FN f32 add_bias(Scoring scoring, QueryBias bias, u32 key, f32 score, INOUT(bool) is_kept) {
  f32 added = dense_bias(scoring, bias, key, is_kept && is_present(scoring.bias));
  if (is_minus_infinity(added)) is_kept = false;
  return is_present(scoring.slopes) ? add_alibi(bias, key, score + added) : score + added;
}
