// Copies segment ids into the plan, and sums up each tile's.

// One tile of an entry that has `total` positions, of which `within` lie inside its length.
FN void resolve_tile(Tensor segments, u32 entry, u32 tile, u32 total, u32 within, i64 none, u64 ids,
                     u64 ranges) {
  i64 least = LARGEST_ID, greatest = i64(-1);
  bool has_negative = false;
  u32 first = tile * TILE, end = first + tile_length(tile, total);
  for (u32 position = first; position < end; ++position) {
    i64 id = position < within ? load_integer(segments, entry, position) : none;
    if (id >= i64(0)) {
      least = min(least, id);
      greatest = max(greatest, id);
    } else {
      has_negative = has_negative || position < within;
      id = none;
    }
    store_u64(ids + 8u * (entry * u64(total) + position), u64(id));
  }
  u64 range = ranges + RANGE_BYTES * (entry * u64((total + TILE - 1u) / TILE) + tile);
  store_u64(range + RANGE_LEAST, u64(least));
  store_u64(range + RANGE_GREATEST, u64(greatest));
  store_u64(range + RANGE_HAS_NEGATIVE, u64(u32(has_negative)));
}

KERNEL {
  u64 index = u64(group_index) * THREADS + thread_index;
  u64 tiles = u64(args.plan.query_tiles + args.plan.key_tiles);
  if (index >= args.plan.shape.batch * tiles) return;
  u32 entry = u32(index / tiles), tile = u32(index % tiles);
  Bounds bounds = load_bounds(args.plan, entry);
  if (tile < args.plan.query_tiles) {
    resolve_tile(args.q_segments, entry, tile, u32(args.plan.shape.queries), bounds.queries,
                 NO_QUERY, args.plan.q_ids, args.plan.q_ranges);
  } else {
    resolve_tile(args.kv_segments, entry, tile - args.plan.query_tiles, u32(args.plan.shape.keys),
                 bounds.keys, NO_KEY, args.plan.kv_ids, args.plan.kv_ranges);
  }
}
