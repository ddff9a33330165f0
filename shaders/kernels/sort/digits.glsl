// What the two kernels of a pass agree on. Each workgroup has one span of the pairs.

FN u32 digit_of(Pass pass, u32 key) { return (key >> pass.shift) & (pass.digits - 1u); }

FN u32 span_pairs(Pass pass, u32 span) { return min(pass.count - span * SORT_SPAN, SORT_SPAN); }

FN u64 pair_at(Pass pass, u32 span, u32 pair) {
  return pass.pairs + 8u * u64(span * SORT_SPAN + pair);
}

// The counts lie by digit and then by span, which is the order of the sorted pairs.
FN u64 count_at(Pass pass, u32 digit, u32 span) {
  return pass.counts + 4u * u64(digit * pass.spans + span);
}
