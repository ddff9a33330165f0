// Core's `Pairs::classify_row`, for THREADS tiles of a row at a time.

#define WORDS (THREADS / TILES_PER_WORD)
SHARED u32 states[WORDS];

// The queries whose ids are compared with each key's id while that is in a register.
#define QUERY_RUN 8u

// A bit for each query of the run from `first` on, if its id is that of any key of the tile.
FN u32 find_shared_ids(Plan plan, Bounds bounds, u32 entry, u32 first, u32 key_tile) {
  u64 ids[QUERY_RUN];
  UNROLLED(i, QUERY_RUN) {
    u32 query = min(first + i, bounds.queries - 1u);
    ids[i] = load_u64(plan.q_ids + 8u * (entry * plan.shape.queries + query));
  }
  u64 key_ids = plan.kv_ids + 8u * (entry * plan.shape.keys + key_tile * TILE);
  u32 found = 0u, keys = tile_length(key_tile, bounds.keys);
  for (u32 key = 0u; key < keys; ++key) {
    u64 id = load_u64(key_ids + 8u * key);
    UNROLLED(i, QUERY_RUN) found |= u32(ids[i] == id) << i;
  }
  return found;
}

FN u32 classify_by_pairs(Plan plan, Bounds bounds, u32 entry, u32 head, u32 query_tile,
                         u32 key_tile) {
  u32 kept = 0u, dropped = 0u, may_keep = ~0u;
  u32 first = query_tile * TILE, end = first + tile_length(query_tile, bounds.queries);
  for (u32 query = first; query < end && (kept == 0u || dropped == 0u); ++query) {
    if (plan.shape.segments != u64(0) && query % QUERY_RUN == 0u) {
      may_keep = find_shared_ids(plan, bounds, entry, query, key_tile);
    }
    UNROLLED(i, TILE / 32u) {
      u32 word = key_tile * (TILE / 32u) + i, bits = 0u;
      if (((may_keep >> (query % QUERY_RUN)) & 1u) != 0u) {
        bits = kept_word(plan, bounds, entry, head, query, word);
      }
      kept |= bits;
      dropped |= bits_below(bounds.keys, word) & ~bits;
    }
  }
  return kept == 0u ? EMPTY : dropped == 0u ? FULL : PARTIAL;
}

// The state of a tile of which the bounds keep at least one pair.
FN u32 classify(Plan plan, Bounds bounds, u32 entry, u32 head, u32 query_tile, u32 key_tile) {
  bool only_bounds = plan.shape.keep_batch == u64(0);
  if (plan.shape.segments != u64(0)) {
    u64 q = plan.q_ranges + RANGE_BYTES * (u64(entry) * plan.query_tiles + query_tile);
    u64 kv = plan.kv_ranges + RANGE_BYTES * (u64(entry) * plan.key_tiles + key_tile);
    i64 q_least = i64(load_u64(q + RANGE_LEAST)), q_greatest = i64(load_u64(q + RANGE_GREATEST));
    i64 kv_least = i64(load_u64(kv + RANGE_LEAST)),
        kv_greatest = i64(load_u64(kv + RANGE_GREATEST));
    if (q_least > kv_greatest || kv_least > q_greatest) return EMPTY;
    u64 negatives = load_u64(q + RANGE_HAS_NEGATIVE) | load_u64(kv + RANGE_HAS_NEGATIVE);
    only_bounds =
        only_bounds && q_least == q_greatest && kv_least == kv_greatest && negatives == u64(0);
  }
  if (!only_bounds) return classify_by_pairs(plan, bounds, entry, head, query_tile, key_tile);
  i32 corner = i32(key_tile * TILE) - i32(query_tile * TILE);
  bool keeps_all = corner - i32(tile_length(query_tile, bounds.queries) - 1u) >= bounds.low &&
                   corner + i32(tile_length(key_tile, bounds.keys) - 1u) <= bounds.high;
  return keeps_all ? FULL : PARTIAL;
}

// Adds a word of states to its row's summary. `first` is gathered as its complement, for which zero
// is a fit start, and rows.glsl turns it back.
FN void summarize(u64 row, u32 first_tile, u32 word) {
  atomic_max(row + ROW_FIRST, ~(first_tile + lowest_one(word) / 2u));
  atomic_max(row + ROW_END, first_tile + highest_one(word) / 2u + 1u);
  atomic_add(row + ROW_PARTIAL, count_ones(word & (0x55555555u * PARTIAL)));
  atomic_add(row + ROW_FULL, count_ones(word & (0x55555555u * FULL)));
}

KERNEL {
  u32 spans = (args.plan.key_tiles + THREADS - 1u) / THREADS;
  u32 row = group_index / spans, first_tile = group_index % spans * THREADS;
  u32 plane = row / args.plan.query_tiles, query_tile = row % args.plan.query_tiles;
  u32 entry = plane / u32(args.plan.shape.heads), head = plane % u32(args.plan.shape.heads);

  // The tiles that the diagonals reach. The whole workgroup leaves if it has none of them.
  Bounds bounds = load_bounds(args.plan, entry);
  u32 queries = tile_length(query_tile, bounds.queries);
  u32 first_key = key_on(bounds, query_tile * TILE, bounds.low);
  u32 end_key = key_on(bounds, query_tile * TILE + queries, bounds.high);
  u32 first = max(first_key / TILE, first_tile);
  u32 end = min((end_key + TILE - 1u) / TILE, first_tile + THREADS);
  if (queries == 0u || first_key >= end_key || first >= end) return;

  if (thread_index < WORDS) states[thread_index] = 0u;
  barrier();
  u32 tile = first_tile + thread_index;
  if (tile >= first && tile < end) {
    u32 state = classify(args.plan, bounds, entry, head, query_tile, tile);
    shared_or(states[thread_index / TILES_PER_WORD], state << (2u * (tile % TILES_PER_WORD)));
  }
  barrier();
  if (thread_index < WORDS && states[thread_index] != 0u) {
    u32 word = first_tile / TILES_PER_WORD + thread_index;
    store_u32(args.plan.states + 4u * (u64(row) * args.plan.state_words + word),
              states[thread_index]);
    summarize(args.plan.rows + u64(row) * ROW_BYTES, word * TILES_PER_WORD, states[thread_index]);
  }
}
