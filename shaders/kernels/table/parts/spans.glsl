// What the two kernels of a split agree on. Each workgroup has one span of the rows.

FN u32 digit_of(Split split, u64 key) {
  return (home_of(split.table, key) >> split.shift) & (split.digits - 1u);
}

FN u32 span_rows(Split split, u32 span) { return min(split.rows - span * SPLIT_SPAN, SPLIT_SPAN); }

// The counts lie by digit and then by span, which is the order of the moved rows.
FN u64 count_at(Split split, u32 digit, u32 span) {
  return split.counts + 4u * (digit * split.spans + span);
}
