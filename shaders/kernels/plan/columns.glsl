// Core's `find_columns`, for one group of columns over COLUMN_ROWS rows. `first` is gathered as its
// complement, as for a row.

KERNEL {
  u64 index = u64(group_index) * THREADS + thread_index, run = index / args.state_words;
  u32 runs = (args.query_tiles + COLUMN_ROWS - 1u) / COLUMN_ROWS;
  u64 plane = run / runs;
  if (plane >= args.planes) return;
  u32 group = u32(index - run * args.state_words), first = u32(run - plane * runs) * COLUMN_ROWS;
  u32 rows = min(args.query_tiles - first, COLUMN_ROWS);
  u64 states = args.states + 4u * (plane * args.query_tiles * args.state_words + group);
  u64 columns = args.columns + COLUMN_BYTES * (plane * args.key_tiles + group * TILES_PER_WORD);

  // Going up, there are only those columns to find that were found going down.
  u32 sought = 0x55555555u;
  UNROLLED(is_up, 2u) {
    u32 unseen = sought;
    for (u32 turn = 0u; turn < rows && unseen != 0u; ++turn) {
      u32 tile = first + (is_up == 1u ? rows - 1u - turn : turn);
      u32 word = load_u32(states + 4u * u64(args.state_words) * tile);
      u32 found = (word | (word >> 1)) & unseen;
      unseen &= ~found;
      for (; found != 0u; found &= found - 1u) {
        u64 column = columns + COLUMN_BYTES * (lowest_one(found) / 2u);
        atomic_max(column + (is_up == 1u ? COLUMN_END : COLUMN_FIRST),
                   is_up == 1u ? tile + 1u : ~tile);
      }
    }
    sought &= ~unseen;
  }
}
