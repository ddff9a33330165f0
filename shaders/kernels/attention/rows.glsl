// A tile's rows, apart from any layout of threads: whose they are, and which keys they keep.

FN u32 query_of(Sweep sweep, Tile tile, u32 row) {
  return tile.query_tile * TILE + row / sweep.tile_heads;
}
FN u32 head_of(Sweep sweep, Tile tile, u32 row) { return tile.head + row % sweep.tile_heads; }

// One of the two words of a row that exists.
FN u32 kept_keys(Call call, Tile tile, u32 row, u32 word) {
  u32 query = query_of(call.sweep, tile, row), kept = bits_below(tile.keys, word);
  if (tile.state == PARTIAL && kept != 0u) {
    kept = kept_word(call.plan, tile.bounds, tile.plan_entry, tile.plan_head, query,
                     2u * tile.key_tile + word);
  }
  u32 unsure = tile.state == GATHERED ? kept & ~bits_below(tile.sure_keys, word) : 0u;
  if (unsure == 0u) return kept;
  QueryParts parts = find_parts(call.plan, tile.plan_entry, tile.plan_head, query);
  do {
    u32 bit = lowest_one(unsure), key = load_u32(tile.list + 4u * (32u * word + bit));
    if (key >= tile.bounds.keys || !keeps(call.plan, tile.bounds, parts, key)) kept ^= 1u << bit;
    unsure &= unsure - 1u;
  } while (unsure != 0u);
  return kept;
}
