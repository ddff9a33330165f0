// The first pass finds where each run starts: a thread per part, and one for the end. The second
// spills the rows past the first RUN_ROWS of their run: a workgroup per RUN_ROWS rows.

FN void find_start(Runs runs, u32 part) {
  if (part > bucket_count(runs.table) >> part_bits(runs.table)) return;
  u32 low = 0u, high = runs.rows;
  while (low < high) {
    u32 middle = (low + high) / 2u;
    if (part_of(runs, middle) < part) {
      low = middle + 1u;
    } else {
      high = middle;
    }
  }
  store_u32(runs.starts + 4u * part, low);
}

// A run that starts after `first` has no excess within RUN_ROWS of it.
FN void spill_excess(Runs runs, u32 first) {
  if (first >= runs.rows) return;
  u32 part = part_of(runs, first), end = min(first + RUN_ROWS, run_start(runs, part + 1u));
  u32 start = max(first, run_start(runs, part) + RUN_ROWS);
  for (u32 row = start + thread_index; row < end; row += THREADS) {
    if (takes_part(runs, row)) spill(runs, row);
  }
}

KERNEL {
  if (pass_index == 0u) {
    find_start(args.runs, group_index * THREADS + thread_index);
  } else if (group_index <= args.runs.rows / RUN_ROWS) {
    spill_excess(args.runs, group_index * RUN_ROWS);
  }
}
