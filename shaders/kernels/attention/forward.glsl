// Attention forward, with a softmax that is brought up to date tile by tile.
//
// A row's key tiles that are not empty are cut into runs. Each run is summed from zero and then
// added to what the earlier ones left, which keeps the rounding of very long rows small. A launch
// is one pass over a bounded number of runs, and that number has no effect on the result.

// The quads that a thread hands to its next run.
#define SAVED_PEAKS 0u
#define SAVED_WEIGHTS 1u
#define SAVED_TILE 2u
#define SAVED_VALUES 3u

FN u64 saved_at(u64 saved, u32 index) { return saved + 16u * (index * THREADS + thread_index); }

// `four[r]`, without moving `four` out of registers.
FN f32 of_query(f32x4 four, u32 r) {
  return r < 2u ? (r == 0u ? four[0] : four[1]) : (r == 2u ? four[2] : four[3]);
}

FN f32x4 sum_over_team(f32x4 own) {
  exchanged[thread_index] = own;
  barrier();
  f32x4 total = f32x4(0.0f);
  for (u32 other = 0u; other < LANES; ++other) {
    f32x4 theirs = exchanged[LANES * team + other];
    EACH_QUERY(r) total[r] += theirs[r];
  }
  return total;
}

// Joins the sums with those of the earlier runs. The last run then writes every query of the
// tile, those past the length included, and any other saves them.
FN void finish_run(Forward call, Work work, u64 saved, bool is_first, bool is_last,
                   INOUT(Sums) sums) {
  f32x4 own_factor = f32x4(1.0f), saved_factor = f32x4(0.0f), total = f32x4(0.0f);
  if (!is_first) {
    f32x4 peak = load_f32x4(saved_at(saved, SAVED_PEAKS)),
          weight = load_f32x4(saved_at(saved, SAVED_WEIGHTS));
    EACH_QUERY(r) {
      f32 higher = max(sums.peak[r], peak[r]);
      own_factor[r] = weight_of(sums.peak[r], higher);
      saved_factor[r] = weight_of(peak[r], higher);
      sums.peak[r] = higher;
      sums.weight[r] = own_factor[r] * sums.weight[r] + saved_factor[r] * weight[r];
    }
  }
  if (is_last) {
    total = sum_over_team(sums.weight);
  } else {
    store_f32x4(saved_at(saved, SAVED_PEAKS), sums.peak);
    store_f32x4(saved_at(saved, SAVED_WEIGHTS), sums.weight);
  }

  u32 bytes = bytes_of(call.result.dtype);
  u64 query_step = u64(call.result.strides[2]) * bytes,
      feature_step = u64(call.result.strides[3]) * bytes;
  u32 queries = u32(call.plan.shape.queries) - work.first_query;
  u32 steps =
      4u * team < queries ? 4u * ((call.value_size + 4u * (LANES - lane) - 1u) / (4u * LANES)) : 0u;
  for (u32 index = 0u; index < steps; ++index) {
    // The sums move down, so that they stay in registers though this loop is not unrolled.
    f32x4 quad = sums.values[0];
    UNROLLED(i, 4u * MOST_QUADS - 1u) {
      if (i + 1u < 4u * VALUE_QUADS) sums.values[i] = sums.values[i + 1u];
    }
    u32 r = index % 4u, query = 4u * team + r, feature = 4u * (lane + LANES * (index / 4u));
    if (!is_first) {
      f32x4 earlier = load_f32x4(saved_at(saved, SAVED_VALUES + index));
      UNROLLED(j, 4u) {
        quad[j] = of_query(own_factor, r) * quad[j] + of_query(saved_factor, r) * earlier[j];
      }
    }
    if (!is_last) {
      store_f32x4(saved_at(saved, SAVED_VALUES + index), quad);
    } else if (query < queries) {
      // A query that kept nothing has only zeros.
      f32 divisor = bits_of(of_query(total, r)) == 0u ? 1.0f : of_query(total, r);
      UNROLLED(j, 4u) quad[j] /= divisor;
      store_quad(work.result + query * query_step + feature * feature_step, feature_step,
                 call.result.dtype, call.result_packed != 0u, call.value_size - feature, quad);
    }
  }
}

FN Work describe_work(Forward call, u32 entry, u32 head, u32 query_tile) {
  u32 kv_head = head / (call.heads / call.kv_heads),
      bias_head = head / (call.heads / call.bias_heads);
  Work work;
  work.plan_entry = call.plan.shape.batch == u64(1) ? 0u : entry;
  work.plan_head = head / (call.heads / u32(call.plan.shape.heads));
  work.bounds = load_bounds(call.plan, work.plan_entry);
  work.first_query = query_tile * TILE;
  work.queries = tile_length(query_tile, work.bounds.queries);
  work.q = address_of(call.q, bytes_of(DTYPE), entry, head, work.first_query);
  work.bias = address_of(call.bias, bytes_of(call.bias.dtype), entry, bias_head, work.first_query);
  work.result = address_of(call.result, bytes_of(call.result.dtype), entry, head, work.first_query);
  work.k = address_of(call.k, bytes_of(DTYPE), entry, kv_head, 0u);
  work.v = address_of(call.v, bytes_of(DTYPE), entry, kv_head, 0u);
  return work;
}

// Moves to the first tile from `tile` on that has work, and returns its state, or EMPTY at `end`.
FN u32 seek_tile(u64 states, INOUT(u32) tile, u32 end) {
  for (; tile < end; tile = (tile / TILES_PER_WORD + 1u) * TILES_PER_WORD) {
    u32 rest = load_u32(states + 4u * (tile / TILES_PER_WORD)) >> (2u * (tile % TILES_PER_WORD));
    if (rest != 0u) {
      u32 skipped = lowest_one(rest) / 2u;
      tile += skipped;
      return tile < end ? (rest >> (2u * skipped)) & 3u : EMPTY;
    }
  }
  return EMPTY;
}

KERNEL {
  // A head's last queries go first, since under a causal mask they take longest.
  u64 index = args.first_work + group_index, plane = index / args.plan.query_tiles;
  u32 query_tile = args.plan.query_tiles - 1u - u32(index - plane * args.plan.query_tiles);
  u32 entry = u32(plane / args.heads), head = u32(plane) - entry * args.heads;
  Work work = describe_work(args, entry, head, query_tile);

  // Every branch from here on is taken by the whole workgroup or by none of it.
  u64 row = (work.plan_entry * args.plan.shape.heads + work.plan_head) * args.plan.query_tiles +
            query_tile;
  u64 summary = args.plan.rows + row * ROW_BYTES;
  u64 saved = args.state + u64(group_index) * args.state_bytes;
  u32 tiles = load_u32(summary + ROW_PARTIAL) + load_u32(summary + ROW_FULL);
  u32 visited = pass_index * args.pass_tiles, end = load_u32(summary + ROW_END);
  if (visited != 0u && visited >= tiles) return;
  u32 stop = min(visited + args.pass_tiles, tiles);
  u32 tile = load_u32(visited == 0u ? summary + ROW_FIRST : saved_at(saved, SAVED_TILE));
  u64 states = args.plan.states + 4u * row * args.plan.state_words;

  // Both loops are tested at their end, since software drivers run a loop's whole body once more
  // after an early exit.
  do {
    Sums sums;
    sums.peak = f32x4(LOWEST);
    sums.weight = f32x4(0.0f);
    UNROLLED(i, 4u * MOST_QUADS) sums.values[i] = f32x4(0.0f);
    bool is_first = visited == 0u;
    u32 run_end = min(visited + args.run_tiles, stop);
    if (visited < run_end) {
      do {
        u32 state = seek_tile(states, tile, end);
        attend_tile(args, work, tile, state, sums);
        tile += 1u;
        visited += 1u;
      } while (visited < run_end);
    }
    finish_run(args, work, saved, is_first, visited == tiles, sums);
  } while (visited < stop);
  if (visited < tiles) store_u32(saved_at(saved, SAVED_TILE), tile);
}
