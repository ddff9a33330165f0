// Which pairs a plan keeps, as core's `Pairs` defines it. Entries and heads are the plan's own.

FN Bounds load_bounds(Plan plan, u32 entry) {
  u32x4 words = load_u32x4(plan.bounds + u64(entry) * BOUNDS_BYTES);
  Bounds bounds;
  bounds.queries = words[0];
  bounds.keys = words[1];
  bounds.low = i32(words[2]);
  bounds.high = i32(words[3]);
  words = load_u32x4(plan.bounds + u64(entry) * BOUNDS_BYTES + 16u);
  bounds.q_start = words[0];
  bounds.kv_start = words[1];
  bounds.offset = i64(u64(words[2]) | (u64(words[3]) << 32));
  return bounds;
}

// How many of a tile's positions lie within a length.
FN u32 tile_length(u32 tile, u32 total) { return min(total - min(tile * TILE, total), TILE); }

// The key on a diagonal, moved to within the length.
FN u32 key_on(Bounds bounds, u32 query, i32 diagonal) {
  return u32(clamp(i64(query) + i64(diagonal), i64(0), i64(bounds.keys)));
}

// The bits of one word that stand for keys under `end`.
FN u32 bits_below(u32 end, u32 word) {
  u32 count = end - min(32u * word, end);
  return count >= 32u ? ~0u : (1u << count) - 1u;
}

// Which of the 32 keys from `32 * word` on are kept for a query within the length.
FN u32 kept_word(Plan plan, Bounds bounds, u32 entry, u32 head, u32 query, u32 word) {
  u32 kept = bits_below(key_on(bounds, query + 1u, bounds.high), word) &
             ~bits_below(key_on(bounds, query, bounds.low), word);
  if (kept != 0u && plan.shape.keep_batch != u64(0)) {
    u64 plane = (plan.shape.keep_batch == u64(1) ? 0u : entry) * plan.shape.heads + head;
    u64 row = plane * plan.shape.keep_queries + (plan.shape.keep_queries == u64(1) ? 0u : query);
    kept &= load_u32(plan.bits + 4u * (row * plan.bit_words + word));
  }
  if (kept != 0u && plan.shape.segments != u64(0)) {
    u64 id = load_u64(plan.q_ids + 8u * (entry * plan.shape.queries + query));
    u64 ids = plan.kv_ids + 8u * (entry * plan.shape.keys + 32u * word);
    u32 same = 0u, last = highest_one(kept);
    for (u32 bit = lowest_one(kept); bit <= last; ++bit) {
      same |= u32(load_u64(ids + 8u * bit) == id) << bit;
    }
    kept &= same;
  }
  return kept;
}
