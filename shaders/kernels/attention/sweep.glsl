// Which tiles a workgroup visits, and where it leaves their sums. See `Sweep` in Rust.
//
// A sweep along the keys steps through one row of the plan's tiles, or through that row's list of
// keys. Any other goes down a column, or down a tile of regrouped keys, and at each tile of queries
// through the heads and entries that it sums over.

// A tile of the result: the first of all that it is summed over.
struct Work {
  // Its number in this grid.
  u32 index;
  u32 entry;
  u32 head;
  u32 query_tile;
  u32 key_tile;
};

// A tile of the scores.
struct Tile {
  Bounds bounds;
  u32 entry;
  u32 head;
  u32 plan_entry;
  u32 plan_head;
  u32 query_tile;
  Piece piece;
};

FN bool goes_along_keys(Sweep sweep) { return sweep.target == OUT || sweep.target == DQ; }
FN bool rows_are_keys(Sweep sweep) { return sweep.target == DK || sweep.target == DV; }

// A head's last queries and first keys go first, since under a causal mask they take longest.
FN Work work_of(Sweep sweep, u32 index) {
  u64 number = sweep.first_work + index;
  Work work;
  work.index = index;
  work.key_tile = take_digit(number, sweep.key_tiles);
  work.query_tile = sweep.query_tiles - 1u - take_digit(number, sweep.query_tiles);
  work.head = take_digit(number, sweep.heads) * sweep.summed_heads * sweep.tile_heads;
  work.entry = u32(number);
  return work;
}

FN Bounds bounds_of(Plan plan, u32 entry) {
  return load_bounds(plan, plan.shape.batch == u64(1) ? 0u : entry);
}

// Where a tile lies, with no state yet.
FN Tile place_tile(Plan plan, Sweep sweep, Work work) {
  Tile tile;
  tile.bounds = bounds_of(plan, work.entry);
  tile.entry = work.entry;
  tile.head = work.head;
  tile.plan_entry = plan.shape.batch == u64(1) ? 0u : work.entry;
  tile.plan_head = work.head / sweep.heads_per_plan;
  tile.query_tile = work.query_tile;
  tile.piece.key_tile = work.key_tile;
  tile.piece.state = EMPTY;
  tile.piece.keys = 0u;
  tile.piece.list = u64(0);
  tile.piece.sure_keys = 0u;
  return tile;
}

FN u64 plan_row(Plan plan, Tile tile) {
  return row_index(plan, tile.plan_entry, tile.plan_head, tile.query_tile);
}

// What regroup.glsl leaves for a tile of the result: a `Stretch` in a quad, and then 64 keys.
FN u64 regrouping_of(Sweep sweep, u32 index) { return sweep.regrouping + REGROUPING_BYTES * index; }
FN u64 regrouped_keys(Sweep sweep, u32 index) { return regrouping_of(sweep, index) + 16u; }

// The tiles of a row or a column that may have work.
struct Stretch {
  u32 first;
  u32 count;
  bool is_gathered;
};

FN Stretch stretch_of_row(Row row) {
  Stretch stretch;
  stretch.is_gathered = row.listed != 0u;
  stretch.first = row.first;
  stretch.count = stretch.is_gathered ? (row.listed + TILE - 1u) / TILE : row.end - row.first;
  return stretch;
}

// It is not gathered if the keys were left in their places.
FN Stretch regrouped_stretch(Sweep sweep, u32 index) {
  u32x4 words = u32x4(0u);
  if (sweep.regrouping != u64(0)) words = load_u32x4(regrouping_of(sweep, index));
  Stretch stretch;
  stretch.first = words[0];
  stretch.count = words[1];
  stretch.is_gathered = words[2] != 0u;
  return stretch;
}

FN Stretch stretch_of_column(Plan plan, Sweep sweep, Work work, Tile tile) {
  Stretch stretch = regrouped_stretch(sweep, work.index);
  if (stretch.is_gathered) return stretch;
  Column column = load_column(plan, tile.plan_entry, tile.plan_head, tile.piece.key_tile);
  if (sweep.query_tiles > 1u) {
    column.first = max(column.first, tile.query_tile);
    column.end = min(column.end, tile.query_tile + 1u);
  }
  stretch.first = column.first;
  stretch.count = column.end - min(column.first, column.end);
  return stretch;
}

// No step from this one on has work.
FN u32 steps_of(Plan plan, Sweep sweep, Work work, bool along_keys) {
  Tile tile = place_tile(plan, sweep, work);
  if (along_keys) return stretch_of_row(load_row(plan, plan_row(plan, tile))).count;
  Stretch stretch = stretch_of_column(plan, sweep, work, tile);
  bool has_one_stretch = stretch.is_gathered || sweep.plan_heads * sweep.plan_entries == 1u;
  return has_one_stretch ? stretch.count * sweep.summed_heads * sweep.summed_entries : sweep.steps;
}

FN Tile tile_in_row(Plan plan, Sweep sweep, Work work, u32 step) {
  Tile tile = place_tile(plan, sweep, work);
  Row row = load_row(plan, plan_row(plan, tile));
  if (row.listed != 0u) {
    tile.piece.state = GATHERED;
    tile.piece.keys = tile_length(step, row.listed);
    tile.piece.list = list_place(plan, plan_row(plan, tile), step * TILE);
    tile.piece.sure_keys = tile_length(step, row.kept_by_all);
  } else {
    tile.piece.key_tile = row.first + step;
    tile.piece.keys = tile_length(tile.piece.key_tile, tile.bounds.keys);
    tile.piece.state = tile_state(plan, plan_row(plan, tile), tile.piece.key_tile);
  }
  return tile;
}

FN Tile tile_in_column(Plan plan, Sweep sweep, Work work, u32 step) {
  work.head += step % sweep.summed_heads;
  step /= sweep.summed_heads;
  work.entry += step % sweep.summed_entries;
  step /= sweep.summed_entries;
  Tile tile = place_tile(plan, sweep, work);
  Stretch stretch = stretch_of_column(plan, sweep, work, tile);
  if (step >= stretch.count) return tile;
  tile.query_tile = stretch.first + step;
  if (stretch.is_gathered) {
    // Its keys come from the tiles of one word of states.
    u64 states =
        states_of(plan, plan_row(plan, tile)) + 4u * (tile.piece.key_tile / TILES_PER_WORD);
    tile.piece.state = load_u32(states) == 0u ? EMPTY : GATHERED;
    tile.piece.keys = TILE;
    tile.piece.list = regrouped_keys(sweep, work.index);
  } else {
    tile.piece.state = tile_state(plan, plan_row(plan, tile), tile.piece.key_tile);
    tile.piece.keys = tile_length(tile.piece.key_tile, tile.bounds.keys);
  }
  return tile;
}

// The tile at a step, which is under `steps_of`.
FN Tile tile_at(Plan plan, Sweep sweep, Work work, u32 step, bool along_keys) {
  if (along_keys) return tile_in_row(plan, sweep, work, step);
  return tile_in_column(plan, sweep, work, step);
}

// Where a workgroup saves: a word that says whether it has, a quad of peaks and one of weights for
// every four rows, and each row's quads.

FN u64 saved_flag(Sweep sweep, u32 group) { return sweep.flags + 4u * group; }

FN u64 saved_peak(Sweep sweep, u32 group, u32 row) {
  return sweep.parts + 4u * (2u * group * sweep.rows + row);
}

FN u64 saved_weight(Sweep sweep, u32 group, u32 row) {
  return saved_peak(sweep, group, sweep.rows + row);
}

FN u64 saved_quad(Sweep sweep, u32 group, u32 row, u32 quad) {
  return sweep.sums + 16u * ((group * sweep.rows + row) * sweep.quads + quad);
}
