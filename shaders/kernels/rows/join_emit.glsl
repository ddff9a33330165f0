// A thread has one pair, and searches the notes for its left row. Neighbours take nearly the same
// path, so the search stays in cache.

KERNEL {
  if (own_index >= args.pairs) return;
  Join join = args.join;
  u64 pair = args.first + own_index;
  // The last row with at most `pair` pairs before it is at least `row`, and under `end`.
  u64 row = u64(0), end = join.rows;
  while (row + 1u < end) {
    u64 middle = (row + end) >> 1;
    if (load_u64(join.notes + 8u * middle) <= pair) {
      row = middle;
    } else {
      end = middle;
    }
  }
  u64 right = load_number(join.ids, join.id_bytes, row);
  if (right != NO_NUMBER && args.members != NONE) {
    u64 start = join.offsets == NONE ? right : load_number(join.offsets, join.id_bytes, right);
    u64 earlier = pair - load_u64(join.notes + 8u * row);
    right = load_number(args.members, join.id_bytes, start + earlier);
  }
  store_number(args.left, u32(args.row_bytes), own_index, row);
  store_number(args.right, u32(args.row_bytes), own_index, right);
}
