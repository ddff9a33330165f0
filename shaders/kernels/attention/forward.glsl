// Attention forward, with a softmax that is brought up to date tile by tile.
//
// A launch visits a bounded run of each row's key tiles. It sums them from zero and then adds what
// the earlier passes left, which also keeps the rounding of very long rows small.

// Quad `index` of a thread's saved sums.
FN u64 saved_at(u64 state, u32 index) { return state + 16u * (index * THREADS + thread_index); }

FN void save(u64 state, Sums sums) {
  store_f32x4(saved_at(state, 0u), sums.peak);
  store_f32x4(saved_at(state, 1u), sums.weight);
  EACH_QUAD(i)
    EACH_QUERY(r) store_f32x4(saved_at(state, 2u + 4u * i + r), sums.values[4u * i + r]);
}

FN void add_saved(u64 state, INOUT(Sums) sums) {
  f32x4 peak = load_f32x4(saved_at(state, 0u)), weight = load_f32x4(saved_at(state, 1u));
  raise_peak(sums, peak);
  EACH_QUERY(r) {
    f32 factor = weight_of(peak[r], sums.peak[r]);
    sums.weight[r] += factor * weight[r];
    EACH_QUAD(i) {
      f32x4 values = load_f32x4(saved_at(state, 2u + 4u * i + r));
      UNROLLED(j, 4u) sums.values[4u * i + r][j] += factor * values[j];
    }
  }
}

// Divides by the whole team's weights. A query that kept nothing has only zeros.
FN void normalize_sums(INOUT(Sums) sums) {
  exchanged[thread_index] = sums.weight;
  barrier();
  f32x4 total = f32x4(0.0f);
  for (u32 other = 0u; other < LANES; ++other) {
    f32x4 theirs = exchanged[LANES * team + other];
    EACH_QUERY(r) total[r] += theirs[r];
  }
  EACH_QUERY(r) {
    f32 divisor = bits_of(total[r]) == 0u ? 1.0f : total[r];
    EACH_QUAD(i)
      UNROLLED(j, 4u) sums.values[4u * i + r][j] /= divisor;
  }
}

// Writes every query of the tile, those past the length included.
FN void write_result(Forward call, u32 entry, u32 head, u32 first_query, INOUT(Sums) sums) {
  u32 bytes = bytes_of(call.result.dtype);
  u64 stride = u64(call.result.strides[3]) * bytes;
  // The sums move down, so that they stay in registers though this loop is not unrolled.
  for (u32 index = 0u; 4u * (lane + LANES * (index / 4u)) < call.value_size; ++index) {
    u32 query = first_query + 4u * team + index % 4u, feature = 4u * (lane + LANES * (index / 4u));
    if (query < u32(call.plan.shape.queries)) {
      u64 at = address_of(call.result, bytes, entry, head, query) + feature * stride;
      store_quad(at, stride, call.result.dtype, call.result_packed != 0u, call.value_size - feature,
                 sums.values[0]);
    }
    UNROLLED(i, 4u * MOST_QUADS - 1u) {
      if (i + 1u < 4u * VALUE_QUADS) sums.values[i] = sums.values[i + 1u];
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
  u32 row_end = load_u32(args.plan.rows + row * ROW_BYTES + ROW_END);
  u32 tile = load_u32(args.plan.rows + row * ROW_BYTES + ROW_FIRST) + args.pass * args.pass_tiles;
  if (args.pass != 0u && tile >= row_end) return;
  u32 end = min(tile + args.pass_tiles, row_end);

  Sums sums;
  sums.peak = f32x4(LOWEST);
  sums.weight = f32x4(0.0f);
  UNROLLED(i, 4u * MOST_QUADS) sums.values[i] = f32x4(0.0f);
  u64 states = args.plan.states + 4u * row * args.plan.state_words;
  for (;; ++tile) {
    u32 state = seek_tile(states, tile, end);
    if (state == EMPTY) break;
    attend_tile(args, work, tile, state, sums);
  }

  u64 saved = args.state + u64(group_index) * (16u * THREADS * (2u + 4u * VALUE_QUADS));
  if (args.pass != 0u) add_saved(saved, sums);
  if (end < row_end) {
    save(saved, sums);
  } else {
    normalize_sums(sums);
    write_result(args, entry, head, work.first_query, sums);
  }
}
