// Core's `IdRange::of` and `SpanRange::of`, for each tile and group.

FN void store_id_range(u64 range, u64 ids, u32 first, u32 end) {
  i64 least = LARGEST_ID, greatest = i64(-1);
  bool has_negative = false;
  for (u32 position = first; position < end; ++position) {
    i64 id = i64(load_u64(ids + 8u * u64(position)));
    if (id >= i64(0)) least = min(least, id);
    greatest = max(greatest, id);
    has_negative = has_negative || id < i64(0);
  }
  store_u64(range + RANGE_LEAST, u64(least));
  store_u64(range + RANGE_GREATEST, u64(greatest));
  store_u64(range + RANGE_HAS_NEGATIVE, u64(u32(has_negative)));
}

FN void store_span_range(u64 range, u64 spans, u32 first, u32 end) {
  u32x4 extremes = u32x4(0u);
  extremes[FIRST_START] = extremes[FIRST_END] = ~0u;
  for (u32 key = first; key < end; ++key) {
    u32 start = load_u32(span_at(spans, key)), stop = load_u32(span_at(spans, key) + SPANS_ENDS);
    extremes[FIRST_START] = min(extremes[FIRST_START], start);
    extremes[LAST_START] = max(extremes[LAST_START], start);
    extremes[FIRST_END] = min(extremes[FIRST_END], stop);
    extremes[LAST_END] = max(extremes[LAST_END], stop);
  }
  store_u32x4(range, extremes);
}

KERNEL {
  Plan plan = args.plan;
  u32 plane = group_index / args.plane_groups, entry = plane / args.heads,
      head = plane % args.heads;
  u32 index = group_index % args.plane_groups * THREADS + thread_index;
  Bounds bounds = load_bounds(plan, entry);
  bool has_ids = has_part(plan.shape.segments) && head == 0u;
  if (has_ids && index < plan.query_tiles) {
    store_id_range(plan.q_ranges + RANGE_BYTES * (u64(entry) * plan.query_tiles + index),
                   plan.q_ids + 8u * (entry * plan.shape.queries), index * TILE,
                   index * TILE + tile_length(index, bounds.queries));
  }
  if (index >= key_ranges(plan)) return;
  u32 first = range_start(plan, index), end = range_end(plan, index, bounds.keys);
  if (has_ids) {
    store_id_range(plan.kv_ranges + RANGE_BYTES * (u64(entry) * key_ranges(plan) + index),
                   plan.kv_ids + 8u * 32u * u64(plan.key_words) * entry, first, end);
  }
  if (has_part(plan.shape.span_heads)) {
    store_span_range(plan.span_ranges + SPAN_RANGE_BYTES * (u64(plane) * key_ranges(plan) + index),
                     plan.spans + SPANS_BYTES * u64(plan.key_words) * plane, first, end);
  }
}
