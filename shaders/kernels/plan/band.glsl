// Core's `Band`: what a tile's queries keep, found without testing each of their pairs.

#define GROUP_KEYS (TILE * TILES_PER_WORD)

// The key tiles and then the groups of a matrix, each of which has its range of ids and of spans.
FN u32 key_ranges(Plan plan) { return plan.key_tiles + plan.state_words; }

FN u32 range_start(Plan plan, u32 index) {
  return index < plan.key_tiles ? index * TILE : (index - plan.key_tiles) * GROUP_KEYS;
}

FN u32 range_end(Plan plan, u32 index, u32 keys) {
  return min(range_start(plan, index) + (index < plan.key_tiles ? TILE : GROUP_KEYS), keys);
}

struct IdRange {
  i64 least;
  i64 greatest;
  // Whether all of the positions are in one segment.
  bool is_single;
};

FN IdRange load_id_range(u64 ranges, u64 index) {
  u64 at = ranges + RANGE_BYTES * index;
  IdRange range;
  range.least = i64(load_u64(at + RANGE_LEAST));
  range.greatest = i64(load_u64(at + RANGE_GREATEST));
  range.is_single = range.least == range.greatest && load_u64(at + RANGE_HAS_NEGATIVE) == u64(0);
  return range;
}

struct Band {
  Bounds bounds;
  u32 entry;
  u32 head;
  // Its queries within the length.
  u32 first;
  u32 end;
  // The keys that the bounds keep for any of them, which are none if there is no query.
  u32 any_first;
  u32 any_end;
  // And for all.
  u32 all_first;
  u32 all_end;
};

FN Band find_band(Plan plan, u64 row) {
  u32 plane = u32(row / plan.query_tiles), tile = u32(row - u64(plane) * plan.query_tiles);
  Band band;
  band.entry = plane / u32(plan.shape.heads);
  band.head = plane % u32(plan.shape.heads);
  band.bounds = load_bounds(plan, band.entry);
  band.first = tile * TILE;
  band.end = band.first + tile_length(tile, band.bounds.queries);
  band.any_first = key_on(band.bounds, band.first, band.bounds.low);
  band.any_end = band.first == band.end ? 0u : key_on(band.bounds, band.end, band.bounds.high);
  band.all_first = key_on(band.bounds, band.end - 1u, band.bounds.low);
  band.all_end = key_on(band.bounds, band.first + 1u, band.bounds.high);
  return band;
}

// Whether the bounds keep any of `count` keys.
FN bool reaches(Band band, u32 first, u32 count) {
  return max(band.any_first, first) < min(band.any_end, first + count);
}

FN IdRange ids_of(Plan plan, Band band) {
  return load_id_range(plan.q_ranges, u64(band.entry) * plan.query_tiles + band.first / TILE);
}

// The state of a key tile or group within reach, by its index among the ranges. Here partial means
// unknown.
FN u32 estimate(Plan plan, Band band, u32 range) {
  u32 end = range_end(plan, range, band.bounds.keys);
  bool is_full = band.all_first <= range_start(plan, range) && end <= band.all_end &&
                 !has_part(plan.shape.block_heads) && !has_part(plan.shape.top_k_heads);
  if (has_part(plan.shape.keep_heads)) {
    is_full = is_full && end <= load_u32(plan.key_starts + 4u * u64(band.entry));
  }
  if (has_part(plan.shape.segments)) {
    IdRange own = ids_of(plan, band);
    IdRange theirs = load_id_range(plan.kv_ranges, u64(band.entry) * key_ranges(plan) + range);
    if (own.least > theirs.greatest || theirs.least > own.greatest) return EMPTY;
    is_full = is_full && own.is_single && theirs.is_single;
  }
  if (has_part(plan.shape.span_heads)) {
    u64 plane = part_plane(plan, plan.shape.batch, plan.shape.span_heads, band.entry, band.head);
    u32x4 spans =
        load_u32x4(plan.span_ranges + SPAN_RANGE_BYTES * (plane * key_ranges(plan) + range));
    if (spans[FIRST_START] >= band.end || spans[LAST_END] <= band.first) return EMPTY;
    is_full = is_full && spans[LAST_START] <= band.first && spans[FIRST_END] >= band.end;
  }
  return is_full ? FULL : PARTIAL;
}

// The keys of a word that any query of a band keeps, and those that all keep.
struct Cover {
  u32 by_any;
  u32 by_all;
  // Where two parts each keep a key for only some queries, those may have none in common.
  u32 doubtful;
};

FN u32 mixed(Cover cover) { return cover.by_any & ~cover.by_all; }

FN void join(INOUT(Cover) cover, u32 by_any, u32 by_all) {
  cover.doubtful |= mixed(cover) & by_any & ~by_all;
  cover.by_any &= by_any;
  cover.by_all &= by_all;
}

// Joins the parts that have rows of bits. `parts` are those of the band's first query.
FN void join_rows(Plan plan, Band band, QueryParts parts, u32 word, INOUT(Cover) cover) {
  u32 queries = band.end - band.first;
  UNROLLED(part, 3u) {
    u64 first = part == 0u ? parts.bits : part == 1u ? parts.chosen : parts.blocks;
    if (first == NONE) continue;
    u32 words = part == 0u ? plan.bit_words : part == 1u ? plan.key_words : plan.block_words;
    u32 rows = part == 0u && plan.shape.keep_queries == u64(1) ? 1u : queries;
    if (part == 2u) {
      u32 size = u32(plan.shape.block_queries);
      rows = (band.end - 1u) / size - band.first / size + 1u;
    }
    u32 by_any = 0u, by_all = ~0u;
    for (u32 row = 0u; row < rows; ++row) {
      u64 at = first + 4u * u64(words) * row;
      u32 bits = part == 0u   ? keep_word(plan, at, parts.key_start, word)
                 : part == 1u ? load_u32(at + 4u * word)
                              : block_word(plan, at, word, cover.by_any);
      by_any |= bits;
      by_all &= bits;
    }
    join(cover, by_any, by_all);
  }
}

FN void join_spans(Band band, u64 spans, u32 word, INOUT(Cover) cover) {
  u32 by_any = 0u, by_all = 0u;
  for (u32 bit = 0u; bit < 32u; ++bit) {
    u64 span = span_at(spans, 32u * word + bit);
    u32 start = load_u32(span), end = load_u32(span + SPANS_ENDS);
    by_any |= u32(start < band.end && end > band.first) << bit;
    by_all |= u32(start <= band.first && end >= band.end) << bit;
  }
  join(cover, by_any, by_all);
}

FN void join_ranks(Plan plan, Band band, u64 ranks, u32 word, INOUT(Cover) cover) {
  u64 thresholds =
      plan.thresholds + 8u * (band.entry * plan.shape.heads + band.head) * plan.shape.queries;
  u64 least = ~u64(0), greatest = u64(0);
  for (u32 query = band.first; query < band.end; ++query) {
    u64 threshold = load_u64(thresholds + 8u * u64(query));
    least = min(least, threshold);
    greatest = max(greatest, threshold);
  }
  u32 by_any = 0u, by_all = 0u;
  for (u32 bit = 0u; bit < 32u; ++bit) {
    u32 key = 32u * word + bit;
    u64 value = ranked(load_u32(ranks + 4u * u64(key)), key);
    by_any |= u32(value >= least) << bit;
    by_all |= u32(value >= greatest) << bit;
  }
  join(cover, by_any, by_all);
}

// Those of a word's `keys` whose ids lie in a range.
FN u32 ids_within(u64 ids, u32 word, u32 keys, i64 least, i64 greatest) {
  for (u32 left = keys; left != 0u; left &= left - 1u) {
    i64 id = i64(load_u64(ids + 8u * u64(32u * word + lowest_one(left))));
    if (id < least || id > greatest) keys ^= 1u << lowest_one(left);
  }
  return keys;
}

// A band that has few runs of ids looks for each. Any other leaves the keys in its range doubtful.
#define FEW_RUNS 4u

FN void join_ids(Plan plan, Band band, u64 ids, u32 word, INOUT(Cover) cover) {
  IdRange own = ids_of(plan, band);
  u32 near = ids_within(ids, word, cover.by_any, own.least, own.greatest);
  u32 unseen = own.is_single ? 0u : near, runs = 0u;
  u64 own_ids = plan.q_ids + 8u * (band.entry * plan.shape.queries);
  i64 last = NO_QUERY;
  for (u32 query = band.first; query < band.end && unseen != 0u && runs <= FEW_RUNS; ++query) {
    i64 id = i64(load_u64(own_ids + 8u * u64(query)));
    if (id != last) unseen &= ~ids_within(ids, word, unseen, id, id);
    runs += u32(id != last);
    last = id;
  }
  join(cover, runs <= FEW_RUNS ? near & ~unseen : near, own.is_single ? near : 0u);
  cover.doubtful |= unseen;
}

// The cover of those of a word's `keys` that the caller asks about. It takes up to 7,000 turns of
// loops.
FN Cover find_cover(Plan plan, Band band, u32 word, u32 keys) {
  Cover cover;
  cover.by_any = keys & run_of_bits(band.any_first, band.any_end, word);
  cover.by_all = cover.by_any & run_of_bits(band.all_first, band.all_end, word);
  cover.doubtful = 0u;
  if (cover.by_any == 0u) return cover;
  u32 state = estimate(plan, band, word / (TILE / 32u));
  if (state == EMPTY) cover.by_any = cover.by_all = 0u;
  if (state != PARTIAL) return cover;

  QueryParts parts = find_parts(plan, band.entry, band.head, band.first);
  join_rows(plan, band, parts, word, cover);
  if (parts.spans != NONE) join_spans(band, parts.spans, word, cover);
  if (parts.ranks != NONE) join_ranks(plan, band, parts.ranks, word, cover);
  if (parts.ids != NONE) join_ids(plan, band, parts.ids, word, cover);
  u32 unseen = cover.doubtful & cover.by_any;
  for (u32 query = band.first; query < band.end && unseen != 0u; ++query) {
    unseen &= ~kept_among(plan, band.bounds, band.entry, band.head, query, word, unseen);
  }
  cover.by_any &= ~unseen;
  return cover;
}
