// Which pairs a plan keeps, as core's `Pairs` defines it. Entries and heads are the plan's own, and
// queries lie within the length. No loop here has more than 32 turns.

FN Bounds load_bounds(Plan plan, u32 entry) {
  u64 at = plan.bounds + u64(entry) * BOUNDS_BYTES;
  u32x4 words = load_u32x4(at), more = load_u32x4(at + 16u);
  Bounds bounds;
  bounds.queries = words[0];
  bounds.keys = words[1];
  bounds.low = i32(words[2]);
  bounds.high = i32(words[3]);
  bounds.q_start = more[0];
  bounds.kv_start = more[1];
  bounds.offset = i64(u64(more[2]) | (u64(more[3]) << 32));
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

FN u32 run_of_bits(u32 first, u32 end, u32 word) {
  return bits_below(end, word) & ~bits_below(first, word);
}

FN bool is_bit_set(u64 row, u32 bit) {
  return ((load_u32(row + 4u * (bit / 32u)) >> (bit % 32u)) & 1u) != 0u;
}

FN bool has_part(u64 heads) { return heads != u64(0); }

FN bool has_ranks(Plan plan) {
  return has_part(plan.shape.top_k_heads) && plan.shape.top_k_queries == u64(1);
}

// The head that a part with `heads` has for one of the plan's.
FN u32 part_head(Plan plan, u64 heads, u32 head) {
  return head / (u32(plan.shape.heads) / u32(heads));
}

// Which matrix of a part serves this entry and head.
FN u64 part_plane(Plan plan, u64 batch, u64 heads, u32 entry, u32 head) {
  return (batch == u64(1) ? 0u : entry) * heads + part_head(plan, heads, head);
}

// Where the plan holds each part of the mask for one query, or zero for a part not given.
struct QueryParts {
  u32 query;
  u32 key_start;
  // Its rows of bits.
  u64 bits;
  u64 blocks;
  u64 chosen;
  // What its matrix has for each key.
  u64 ids;
  u64 spans;
  u64 ranks;
  // What it compares those with.
  u64 id;
  u64 threshold;
};

FN QueryParts find_parts(Plan plan, u32 entry, u32 head, u32 query) {
  MaskShape shape = plan.shape;
  u64 own_row = (entry * shape.heads + head) * shape.queries + query, words = u64(plan.key_words);
  QueryParts parts;
  parts.query = query;
  parts.key_start = 0u;
  parts.bits = parts.blocks = parts.chosen = parts.ids = parts.spans = parts.ranks = NONE;
  parts.id = parts.threshold = u64(0);
  if (has_part(shape.keep_heads)) {
    u64 plane = part_plane(plan, shape.keep_batch, shape.keep_heads, entry, head);
    u64 row = plane * shape.keep_queries + (shape.keep_queries == u64(1) ? 0u : query);
    parts.bits = plan.bits + 4u * row * plan.bit_words;
    parts.key_start = load_u32(plan.key_starts + 4u * u64(entry));
  }
  if (has_part(shape.block_heads)) {
    u64 plane = part_plane(plan, shape.block_batch, shape.block_heads, entry, head);
    u64 row = plane * plan.block_rows + query / u32(shape.block_queries);
    parts.blocks = plan.blocks + 4u * row * plan.block_words;
  }
  if (has_part(shape.segments)) {
    parts.ids = plan.kv_ids + 8u * 32u * words * entry;
    parts.id = load_u64(plan.q_ids + 8u * (entry * shape.queries + query));
  }
  if (has_part(shape.span_heads)) {
    u64 plane = part_plane(plan, shape.batch, shape.span_heads, entry, head);
    parts.spans = plan.spans + SPANS_BYTES * words * plane;
  }
  if (has_ranks(plan)) {
    u64 plane = part_plane(plan, shape.batch, shape.top_k_heads, entry, head);
    parts.ranks = plan.ranks + 4u * 32u * words * plane;
    parts.threshold = load_u64(plan.thresholds + 8u * own_row);
  } else if (has_part(shape.top_k_heads)) {
    parts.chosen = plan.chosen + 4u * words * own_row;
  }
  return parts;
}

// Where a key's span starts. Its end is SPANS_ENDS bytes on.
FN u64 span_at(u64 spans, u32 key) {
  return spans + SPANS_BYTES * u64(key / 32u) + 4u * (key % 32u);
}

// What top-k orders keys by.
FN u64 ranked(u32 rank, u32 key) { return (u64(rank) << 32) | u64(key); }

FN u32 load_keep_word(Plan plan, u64 row, u32 word) {
  if (word >= plan.bit_words) return 0u;
  return load_u32(row + 4u * word);
}

// A word of keys, from a row of the dense mask.
FN u32 keep_word(Plan plan, u64 row, u32 key_start, u32 word) {
  u32 before = key_start - min(key_start, 32u * word);
  if (before >= 32u) return ~0u;
  u32 column = 32u * word + before - key_start, shift = column % 32u;
  u32 bits = load_keep_word(plan, row, column / 32u) >> shift;
  if (shift != 0u) bits |= load_keep_word(plan, row, column / 32u + 1u) << (32u - shift);
  return (bits << before) | ((1u << before) - 1u);
}

// Those of `keys`, which lie within the length, that a row of blocks keeps.
FN u32 block_word(Plan plan, u64 row, u32 word, u32 keys) {
  u32 size = u32(plan.shape.block_keys), kept = keys;
  while (keys != 0u) {
    u32 block = (32u * word + lowest_one(keys)) / size;
    u32 covered = keys & bits_below((block + 1u) * size, word);
    if (!is_bit_set(row, block)) kept &= ~covered;
    keys &= ~covered;
  }
  return kept;
}

// Whether segments, spans and top-k with a bias per key keep a key.
FN bool passes_key(QueryParts parts, u32 key) {
  bool kept = true;
  if (parts.ids != NONE) kept = load_u64(parts.ids + 8u * u64(key)) == parts.id;
  if (kept && parts.spans != NONE) {
    u64 span = span_at(parts.spans, key);
    kept = load_u32(span) <= parts.query && parts.query < load_u32(span + SPANS_ENDS);
  }
  if (kept && parts.ranks != NONE) {
    kept = ranked(load_u32(parts.ranks + 4u * u64(key)), key) >= parts.threshold;
  }
  return kept;
}

// Those of a word's `keys` that a query keeps.
FN u32 kept_among(Plan plan, Bounds bounds, u32 entry, u32 head, u32 query, u32 word, u32 keys) {
  u32 kept = keys & run_of_bits(key_on(bounds, query, bounds.low),
                                key_on(bounds, query + 1u, bounds.high), word);
  if (kept == 0u) return 0u;
  QueryParts parts = find_parts(plan, entry, head, query);
  if (parts.bits != NONE) kept &= keep_word(plan, parts.bits, parts.key_start, word);
  if (parts.chosen != NONE) kept &= load_u32(parts.chosen + 4u * word);
  if (parts.blocks != NONE) kept = block_word(plan, parts.blocks, word, kept);
  if ((parts.ids | parts.spans | parts.ranks) != NONE) {
    for (u32 left = kept; left != 0u; left &= left - 1u) {
      if (!passes_key(parts, 32u * word + lowest_one(left))) kept ^= 1u << lowest_one(left);
    }
  }
  return kept;
}

// Which of the 32 keys from `32 * word` on a query keeps.
FN u32 kept_word(Plan plan, Bounds bounds, u32 entry, u32 head, u32 query, u32 word) {
  return kept_among(plan, bounds, entry, head, query, word, ~0u);
}

// Whether a query keeps a key within the length.
FN bool keeps(Plan plan, Bounds bounds, QueryParts parts, u32 key) {
  i32 diagonal = i32(key) - i32(parts.query);
  bool kept = bounds.low <= diagonal && diagonal <= bounds.high;
  if (kept && parts.bits != NONE && key >= parts.key_start) {
    u32 column = key - parts.key_start;
    kept = ((load_keep_word(plan, parts.bits, column / 32u) >> (column % 32u)) & 1u) != 0u;
  }
  if (kept && parts.chosen != NONE) kept = is_bit_set(parts.chosen, key);
  if (kept && parts.blocks != NONE)
    kept = is_bit_set(parts.blocks, key / u32(plan.shape.block_keys));
  return kept && passes_key(parts, key);
}
