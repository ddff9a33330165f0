// Whose a tile's rows are, apart from any layout of threads.

FN u32 query_of(Sweep sweep, Tile tile, u32 row) {
  return tile.query_tile * TILE + row / sweep.tile_heads;
}
FN u32 head_of(Sweep sweep, Tile tile, u32 row) { return tile.head + row % sweep.tile_heads; }
