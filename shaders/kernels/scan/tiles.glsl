// A thread reads and writes only its own elements, so the scan can be in place.

KERNEL {
  u64 first = (u64(group_index) * THREADS + thread_index) * SCAN_ELEMENTS;
  u64 at = args.values + first * args.element_bytes;
  bool is_wide = args.element_bytes == 8u;
  u64 values[SCAN_ELEMENTS];
  u64 total = u64(0);
  UNROLLED(i, SCAN_ELEMENTS) {
    values[i] = u64(0);
    if (first + i < args.count) {
      values[i] = is_wide ? load_u64(at + 8u * i) : u64(load_u32(at + 4u * i));
    }
    total += values[i];
  }
  u64 sum = sum_before(total), tile = args.tiles + 8u * u64(group_index);
  if (args.only_totals != 0u) {
    if (thread_index == THREADS - 1u) store_u64(tile, sum + total);
    return;
  }
  if (args.tiles != NONE) sum += load_u64(tile);
  UNROLLED(i, SCAN_ELEMENTS) {
    if (first + i <= args.count) {
      if (is_wide) {
        store_u64(at + 8u * i, sum);
      } else {
        store_u32(at + 4u * i, u32(sum));
      }
    }
    sum += values[i];
  }
}
