// Copies what the mask has for each position: segment ids, spans, and top-k's bias per key.

FN u64 load_id(Tensor segments, u32 entry, u32 position, i64 none) {
  i64 id = load_integer(segments, entry, position);
  return u64(id < i64(0) ? none : id);
}

FN u32 load_span_side(Tensor side, u32 entry, u32 head, u32 key, u32 queries) {
  side.address += key * u64(side.strides[2]) * (side.dtype == I32 ? 4u : 8u);
  return u32(clamp(load_integer(side, entry, head), i64(0), i64(queries)));
}

KERNEL {
  MaskShape shape = args.plan.shape;
  u32 plane = group_index / args.plane_groups, entry = plane / args.heads,
      head = plane % args.heads;
  u32 position = group_index % args.plane_groups * THREADS + thread_index;
  Bounds bounds = load_bounds(args.plan, entry);
  u64 words = u64(args.plan.key_words);
  bool has_ids = has_part(shape.segments) && head == 0u;
  if (has_ids && position < bounds.queries) {
    store_u64(args.plan.q_ids + 8u * (entry * shape.queries + position),
              load_id(args.q_segments, entry, position, NO_QUERY));
  }
  if (position >= bounds.keys) return;
  if (has_ids) {
    store_u64(args.plan.kv_ids + 8u * (32u * words * entry + position),
              load_id(args.kv_segments, entry, position, NO_KEY));
  }
  if (head < u32(shape.span_heads)) {
    u32 start = load_span_side(args.span_starts, entry, head, position, bounds.queries);
    u32 end = load_span_side(args.span_ends, entry, head, position, bounds.queries);
    u64 spans = args.plan.spans + SPANS_BYTES * words * (entry * shape.span_heads + head);
    store_u32(span_at(spans, position), start < end ? start : ~0u);
    store_u32(span_at(spans, position) + SPANS_ENDS, start < end ? end : 0u);
  }
  if (has_ranks(args.plan) && head < u32(shape.top_k_heads)) {
    store_u32(args.plan.ranks + 4u * (32u * words * (entry * shape.top_k_heads + head) + position),
              load_rank(args.top_k_bias, entry, head, 0u, position));
  }
}
