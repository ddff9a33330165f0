// Joins what a sweep's workgroups saved, in a fixed order, and writes the result.
//
// A lane takes one quad of one row. `ways` adjacent teams share the parts of that row, so that a
// long decode's hundreds of splits are not read one after another.

struct Share {
  Part part;
  f32x4 quad;
};

SHARED f32x4 shared_quads[THREADS];
SHARED Part shared_parts[TEAMS];

// A gradient's parts are plain sums, so they have no peak and no weight.
FN void take_in(INOUT(Share) total, Share share) {
  Joined joined = join(total.part, share.part);
  total.part = joined.whole;
  total.quad = add_scaled(share.quad, joined.second, scaled(total.quad, joined.first));
}

FN Share load_share(Sweep sweep, u32 group, u32 row, u32 quad) {
  bool is_saved = load_u32(saved_flag(sweep, group)) != 0u;
  bool has_part = is_saved && sweep.target == OUT;
  Share share;
  share.part = part_of(load_element(saved_peak(sweep, group, row), F32, has_part),
                       load_element(saved_weight(sweep, group, row), F32, has_part));
  share.quad = load_aligned(saved_quad(sweep, group, row, quad), F32, is_saved);
  return share;
}

KERNEL {
  Sweep sweep = args.sweep;
  u32 block = group_index % args.work_groups, index = group_index / args.work_groups;
  u32 columns = (sweep.quads + LANES - 1u) / LANES, quad = block % columns * LANES + lane;
  u32 row = (block / columns * TEAMS + team) / args.ways, way = team % args.ways;

  // Where the quad goes.
  Work work = work_of(sweep, index);
  Bounds bounds = bounds_of(args.plan, work.entry);
  bool is_key = rows_are_keys(sweep);
  u32 head = work.head / sweep.summed_heads + row % sweep.tile_heads;
  u32 position = (is_key ? work.key_tile : work.query_tile) * TILE + row / sweep.tile_heads;
  u32 feature = (sweep.target == DBIAS ? work.key_tile * TILE : sweep.first_feature) + 4u * quad;
  bool is_regrouped = regrouped_stretch(sweep, index).is_gathered;
  if (is_regrouped && is_key) position = load_u32(regrouped_keys(sweep, index) + 4u * row);
  u32 positions = args.positions, start = 0u;
  if (args.is_packed != 0u) {
    positions = is_key ? bounds.keys : bounds.queries;
    start = is_key ? bounds.kv_start : bounds.q_start;
  }
  // The bias's gradient has keys for features.
  bool is_scattered = is_regrouped && !is_key;
  bool exists =
      row < sweep.rows && position < positions && (is_scattered || feature < args.features);

  Share total;
  total.part = part_of(0.0f, 0.0f);
  total.quad = f32x4(0.0f);
  u32 parts = exists ? sweep.splits * args.summed_rows : 0u;
  for (u32 part = way; part < parts; part += args.ways) {
    u32 group = index * sweep.splits + part / args.summed_rows;
    take_in(total, load_share(sweep, group, row + part % args.summed_rows, quad));
  }
  shared_quads[thread_index] = total.quad;
  if (lane == 0u) shared_parts[team] = total.part;
  barrier();
  if (!exists || way != 0u) return;
  for (u32 other = 1u; other < args.ways; ++other) {
    Share share;
    share.part = shared_parts[team + other];
    share.quad = shared_quads[thread_index + LANES * other];
    take_in(total, share);
  }

  f32 factor = args.factor;
  if (sweep.target == OUT) {
    Joined joined = join(total.part, load_sink(args.sinks, head));
    factor = joined.first * normalizer(joined.whole);
    if (feature == 0u) {
      store_statistics(args.stats, args.lse, work.entry, head, start + position, joined.whole);
    }
  }
  u64 at = row_of(args.result, work.entry, head, start + position);
  f32x4 values = scaled(total.quad, factor);
  for (u32 piece = 0u; piece < (is_scattered ? 4u : 1u); ++piece) {
    if (is_scattered) feature = load_u32(regrouped_keys(sweep, index) + 4u * (4u * quad + piece));
    u32 end = is_scattered ? feature + 1u : args.features;
    if (feature < args.features) store_quad(args.result, at, feature, end, values);
    UNROLLED(j, 3u) values[j] = values[j + 1u];
  }
}
