// Sums each line of an array in pieces of `TOTAL_TERMS`, in a fixed order: a workgroup per piece.

SHARED f32 subtotals[THREADS];

KERNEL {
  u32 line = group_index / args.pieces, piece = group_index % args.pieces;
  u64 first = u64(piece) * TOTAL_TERMS, at = args.terms + 4u * (line * args.count + first);
  u32 count = u32(min(args.count - first, u64(TOTAL_TERMS)));
  f32 sum = 0.0f;
  for (u32 term = thread_index; term < count; term += THREADS) sum += load_f32(at + 4u * term);
  for (u32 apart = THREADS / 2u; apart != 0u; apart /= 2u) {
    if (thread_index / apart == 1u) subtotals[thread_index] = sum;
    barrier();
    if (thread_index < apart) sum += subtotals[thread_index + apart];
  }
  if (thread_index == 0u) store_f32(row_of(args.totals, line, piece, 0u), sum);
}
