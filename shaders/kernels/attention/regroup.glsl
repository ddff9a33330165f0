// Makes tiles of keys that are kept for about as long, so that a sweep down the columns skips what
// the plan's lists let forward skip.
//
// Where kept keys are scattered, as under top-k, every column has work for nearly all the queries,
// though few of its keys do. So the 1,024 keys of each word of states are sorted by the last tile
// of queries that keeps them. Keys that are never kept then fill tiles that have no steps at all.
//
// There is a workgroup for each tile of the grid, and the first of each group does the work.

#define GROUP_KEYS (TILES_PER_WORD * TILE)
#define OWN_KEYS (GROUP_KEYS / THREADS)

// For each key, and for all the keys of a tile: the tile of queries from which none keeps it.
SHARED u32 key_ends[GROUP_KEYS];
SHARED u32 tile_ends[TILES_PER_WORD];
// The same for the new tiles.
SHARED u32 sorted_ends[TILES_PER_WORD];
// The group's tiles of queries with work: the complement of the first, and their end.
SHARED u32 not_first_row;
SHARED u32 end_row;
// The plan's tiles with work, and whether any key was found in a list.
SHARED u32 busy_tiles;
SHARED u32 is_listed;

// The tile in one of the plan's matrices that the work is summed over.
FN Tile in_matrix(Plan plan, Sweep sweep, Work work, u32 matrix) {
  work.head += matrix % sweep.plan_heads * sweep.heads_per_plan;
  work.entry += matrix / sweep.plan_heads;
  return place_tile(plan, sweep, work);
}

// The first of some ascending places in a row's list whose key is at least `key`.
FN u32 search(Plan plan, u64 row, u32 place, u32 end, u32 key) {
  while (place < end) {
    u32 middle = (place + end) / 2u;
    bool is_before = listed_key(plan, row, middle) < key;
    place = is_before ? middle + 1u : place;
    end = is_before ? end : middle;
  }
  return place;
}

FN void note_row(Plan plan, Tile tile) {
  u64 index = plan_row(plan, tile);
  u32 states = load_u32(states_of(plan, index) + 4u * (tile.piece.key_tile / TILES_PER_WORD));
  if (states == 0u) return;
  u32 busy = (states | (states >> 1)) & 0x55555555u, first_key = tile.piece.key_tile * TILE;
  shared_add(busy_tiles, count_ones(busy));
  Row row = load_row(plan, index);
  for (busy = row.listed == 0u ? busy : 0u; busy != 0u; busy &= busy - 1u) {
    shared_max(tile_ends[lowest_one(busy) / 2u], tile.query_tile + 1u);
  }
  // A list has two ascending parts.
  for (u32 part = 0u; part < 2u; ++part) {
    u32 end = part == 0u ? min(row.kept_by_all, row.listed) : row.listed;
    u32 place = search(plan, index, part == 0u ? 0u : row.kept_by_all, end, first_key);
    end = search(plan, index, place, end, first_key + GROUP_KEYS);
    if (place < end) shared_or(is_listed, 1u);
    for (; place < end; ++place) {
      shared_max(key_ends[listed_key(plan, index, place) - first_key], tile.query_tile + 1u);
    }
  }
}

// Finds every key's end, for the group that starts at the work's tile and has this many.
FN void survey(Plan plan, Sweep sweep, Work work, u32 tiles) {
  UNROLLED(i, OWN_KEYS) key_ends[thread_index + THREADS * i] = 0u;
  if (thread_index < TILES_PER_WORD) tile_ends[thread_index] = 0u;
  if (thread_index == 0u) not_first_row = end_row = busy_tiles = is_listed = 0u;
  barrier();
  u32 matrices = sweep.plan_heads * sweep.plan_entries;
  for (u32 item = thread_index; item < matrices * tiles; item += THREADS) {
    Tile tile = in_matrix(plan, sweep, work, item / tiles);
    Column column =
        load_column(plan, tile.plan_entry, tile.plan_head, work.key_tile + item % tiles);
    if (column.first < column.end) {
      shared_max(not_first_row, ~column.first);
      shared_max(end_row, column.end);
    }
  }
  barrier();
  u32 first = ~not_first_row, rows = end_row - min(first, end_row);
  for (u32 item = thread_index; item < matrices * rows; item += THREADS) {
    Tile tile = in_matrix(plan, sweep, work, item / rows);
    tile.query_tile = first + item % rows;
    note_row(plan, tile);
  }
  barrier();
  UNROLLED(i, OWN_KEYS) {
    u32 key = thread_index + THREADS * i;
    key_ends[key] = max(key_ends[key], tile_ends[key / TILE]);
  }
  barrier();
}

KERNEL {
  Plan plan = args.plan;
  Sweep sweep = args.sweep;
  Work work = work_of(sweep, group_index);
  // A grid may start or end within a group, and then has only some of its tiles.
  u32 skipped = work.key_tile % TILES_PER_WORD;
  if (skipped != 0u && group_index != 0u) return;
  work.key_tile -= skipped;
  u32 tiles = min(sweep.key_tiles - work.key_tile, TILES_PER_WORD);
  u32 wanted = min(tiles - skipped, u32(args.tiles) - group_index);
  survey(plan, sweep, work, tiles);

  // A key's place is the number of keys that end later, or as late and come before it.
  u32 ends[OWN_KEYS], places[OWN_KEYS], keys = is_listed == 0u ? 0u : tiles * TILE;
  UNROLLED(i, OWN_KEYS) {
    ends[i] = key_ends[thread_index + THREADS * i];
    places[i] = 0u;
  }
  for (u32 other = 0u; other < keys; ++other) {
    u32 end = key_ends[other];
    UNROLLED(i, OWN_KEYS) places[i] += u32(end + u32(other < thread_index + THREADS * i) > ends[i]);
  }
  UNROLLED(i, OWN_KEYS) {
    u32 key = thread_index + THREADS * i, tile = places[i] / TILE;
    if (key < keys && places[i] % TILE == 0u) sorted_ends[tile] = ends[i];
    if (key < keys && tile - skipped < wanted) {
      store_u32(regrouped_keys(sweep, group_index + tile - skipped) + 4u * (places[i] % TILE),
                work.key_tile * TILE + key);
    }
  }
  barrier();

  // Each pair of a gathered tile is tested by itself, so such tiles must be a good deal fewer.
  u32 first = ~not_first_row, steps = 0u;
  for (u32 tile = 0u; tile < keys / TILE; ++tile) steps += max(sorted_ends[tile], first) - first;
  bool pays = keys != 0u && 3u * steps * sweep.plan_heads * sweep.plan_entries <= 2u * busy_tiles;
  if (thread_index < wanted) {
    u32x4 stretch = u32x4(0u);
    if (pays) {
      stretch[0] = first;
      stretch[1] = max(sorted_ends[skipped + thread_index], first) - first;
      stretch[2] = 1u;
    }
    store_u32x4(regrouping_of(sweep, group_index + thread_index), stretch);
  }
}
