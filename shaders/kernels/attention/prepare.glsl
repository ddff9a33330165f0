// Takes backward's notes: a thread per query, and whole workgroups per head of an entry.

KERNEL {
  u32 plane = group_index / args.plane_groups, head = plane % args.heads,
      entry = plane / args.heads;
  u32 query = group_index % args.plane_groups * THREADS + thread_index;
  Bounds bounds = load_bounds(args.plan, args.plan.shape.batch == u64(1) ? 0u : entry);
  if (query >= bounds.queries) return;
  u32 position = bounds.q_start + query;

  // In the order of `multiply`, so that a query with a single key has no gradient at all.
  u64 output_row = row_of(args.result, entry, head, position);
  u64 gradient_row = row_of(args.dout, entry, head, position);
  f32 delta = 0.0f;
  for (u32 feature = 0u; feature < args.value_size; feature += 4u) {
    f32x4 value = load_quad(args.result, output_row, feature, args.value_size);
    f32x4 gradient = load_quad(args.dout, gradient_row, feature, args.value_size);
    EACH_OF_FOUR(j) delta = fma(gradient[j], value[j], delta);
  }

  Part part = load_statistics(args.stats, entry, head, position);
  f32x4 note = f32x4(0.0f);
  note[NOTE_PEAK] = part.peak;
  note[NOTE_NORMALIZER] = normalizer(part);
  note[NOTE_DELTA] = is_zero(part.weight) ? 0.0f : delta;
  u64 index = note_index(args.notes, bounds, entry, head, query);
  store_f32x4(args.notes.quads + 16u * index, note);

  if (args.sink_terms != u64(0)) {
    Part sink = load_sink(args.sinks, head);
    f32 share = sink.weight * weight_of(sink.peak, part.peak) * note[NOTE_NORMALIZER];
    store_f32(args.sink_terms + 4u * index, -share * note[NOTE_DELTA]);
  }
}
