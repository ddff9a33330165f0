// A plan's tiles and lists, as core's `Plan` gives them. It follows pairs.glsl.

struct Row {
  u32 first;
  u32 end;
  u32 partial;
  u32 full;
  u32 listed;
  // Core's `common`, a word that GLSL reserves.
  u32 kept_by_all;
};

struct Column {
  u32 first;
  u32 end;
};

FN u64 row_index(Plan plan, u32 entry, u32 head, u32 query_tile) {
  return (entry * plan.shape.heads + head) * plan.query_tiles + query_tile;
}

FN Row load_row(Plan plan, u64 index) {
  u64 at = plan.rows + index * ROW_BYTES;
  Row row;
  row.first = load_u32(at + ROW_FIRST);
  row.end = load_u32(at + ROW_END);
  row.partial = load_u32(at + ROW_PARTIAL);
  row.full = load_u32(at + ROW_FULL);
  row.listed = load_u32(at + ROW_LISTED);
  row.kept_by_all = load_u32(at + ROW_COMMON);
  return row;
}

FN Column load_column(Plan plan, u32 entry, u32 head, u32 key_tile) {
  u64 at =
      plan.columns + COLUMN_BYTES * ((entry * plan.shape.heads + head) * plan.key_tiles + key_tile);
  Column column;
  column.first = load_u32(at + COLUMN_FIRST);
  column.end = load_u32(at + COLUMN_END);
  return column;
}

// The address of a row's states.
FN u64 states_of(Plan plan, u64 row) { return plan.states + 4u * row * plan.state_words; }

FN u32 tile_state(Plan plan, u64 row, u32 key_tile) {
  u32 word = load_u32(states_of(plan, row) + 4u * (key_tile / TILES_PER_WORD));
  return (word >> (2u * (key_tile % TILES_PER_WORD))) & 3u;
}

FN u64 list_place(Plan plan, u64 row, u32 place) {
  return plan.lists + 4u * (row * plan.list_keys + place);
}

// The key at a place within a row's list.
FN u32 listed_key(Plan plan, u64 row, u32 place) { return load_u32(list_place(plan, row, place)); }

// The state of a tile whose keys come from a list.
#define GATHERED 4u

// Up to a tile's keys, as a kernel visits them.
struct Piece {
  u32 keys;
  u32 state;
  u32 key_tile;
  // If they are gathered: their numbers, and how many of the first are kept by every query.
  u64 list;
  u32 sure_keys;
};

// One of the two words of the keys that a query keeps, in a piece that is not empty.
FN u32 kept_keys(Plan plan, Bounds bounds, u32 entry, u32 head, u32 query, Piece piece, u32 word) {
  u32 kept = bits_below(piece.keys, word);
  if (piece.state == PARTIAL && kept != 0u) {
    kept = kept_word(plan, bounds, entry, head, query, 2u * piece.key_tile + word);
  }
  u32 unsure = piece.state == GATHERED ? kept & ~bits_below(piece.sure_keys, word) : 0u;
  if (unsure == 0u) return kept;
  QueryParts parts = find_parts(plan, entry, head, query);
  do {
    u32 bit = lowest_one(unsure), key = load_u32(piece.list + 4u * (32u * word + bit));
    if (key >= bounds.keys || !keeps(plan, bounds, parts, key)) kept ^= 1u << bit;
    unsure &= unsure - 1u;
  } while (unsure != 0u);
  return kept;
}
