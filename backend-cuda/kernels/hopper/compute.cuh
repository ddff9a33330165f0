// A computing warpgroup: one side's products, and its output.

using Sums = f32[WIDTH / 2u];
// A step's weights, as the left operand of its second product.
using Weights = u32[PAIRS / 2u];

// The shuffle tells the compiler that all lanes have the same.
FN u64 uniform_descriptor(u32 at, u32 panel_bytes = 16u) {
  return descriptor(__shfl_sync(~0u, at, 0u), panel_bytes);
}

FN void start_scores(Scores& scores, u32 step) {
  u64 q = uniform_descriptor(shared_address(&shared().q) + 128u * TILE * own_side);
  u64 k = uniform_descriptor(shared_address(&shared().k[step % 2u]));
  pin_registers(scores);
  wgmma_fence();
  UNROLLED(i, WIDTH / 16u) {
    u32 panel = i / 4u, column = i % 4u * 32u;
    wgmma_from_shared<IS_BF16, STEP_KEYS>(
        scores, advanced(q, panel * Operand<2u * TILE>::PANEL_BYTES + column),
        advanced(k, panel * Operand<STEP_KEYS>::PANEL_BYTES + column), i != 0u);
  }
  wgmma_commit();
}

FN void start_sums(Sums& sums, const Weights& weights, u32 step) {
  constexpr u32 COLUMNS = WIDTH < 128u ? WIDTH : 128u, PANEL = Operand<STEP_KEYS>::PANEL_BYTES;
  u64 v = uniform_descriptor(shared_address(&shared().v[step % 2u]), PANEL);
  pin_registers(sums);
  wgmma_fence();
  UNROLLED(slice, WIDTH / COLUMNS) {
    UNROLLED(i, STEP_KEYS / 16u) {
      u64 rows = advanced(v, slice * COLUMNS / 64u * PANEL + i * 16u * 128u);
      wgmma_from_registers<IS_BF16, COLUMNS>(sums + slice * COLUMNS / 2u, weights + 4u * i, rows);
    }
  }
  wgmma_commit();
}

// Waits for a step's K or V. Rows that were gathered need a fence, which is too slow for the rest.
FN void begin_reading(Ring& ring, u32 step) {
  ring.wait_until_filled(step);
  if (notes_of(step).is_gathered != 0u) fence_async_proxy();
}

// Turns products that are done into weights, and tells whether the step is the last.
FN bool weigh_step(const Scoring& scoring, const Block& block, bool is_careful, u32 step,
                   Scores& scores, Softmax& softmax) {
  pin_registers(scores);
  shared().k_ring.release(step);
  const Notes& notes = notes_of(step);
  bool is_last = notes.is_last != 0u;
  if (!is_plain(scoring)) score(scoring, block, notes, scores);
  if (notes.is_masked[own_side] != 0u) mask(notes, scores);
  if (is_careful) spoil(notes, scores);
  weigh(unit_of(scoring) * LOG2_E, scores, softmax);
  return is_last;
}

FN void narrow_weights(const Scores& scores, Weights& weights) {
  UNROLLED(i, PAIRS / 2u) weights[i] = pack_pair<IS_BF16>(scores[2u * i], scores[2u * i + 1u]);
}

FN void end_sums(Sums& sums, u32 step) {
  wgmma_wait<0>();
  pin_registers(sums);
  shared().v_ring.release(step);
}

// Writes a thread's share of its row `r`.
FN void store_row(const Tensor& out, u64 row, u32 features, const Sums& sums, u32 r, f32 factor) {
  u64 step = feature_step(out), at = row + first_column() * step;
  bool is_packed = out.dtype != F32 && step == u64(2) && at % 4u == 0u;
  UNROLLED(j, WIDTH / 8u) {
    if (8u * j >= features) break;
    f32 low = sums[4u * j + 2u * r] * factor, high = sums[4u * j + 2u * r + 1u] * factor;
    u32 pair = pack_pair<IS_BF16>(low, high);
    if (is_packed) {
      store_u32(at, pair);
    } else if (out.dtype != F32) {
      store_u16(at, pair & 0xffffu);
      store_u16(at + step, pair >> 16);
    } else {
      store_f32(at, low);
      store_f32(at + step, high);
    }
    at += 8u * step;
  }
}

FN void finish(const OwnForward& own, const Block& block, const Sums& sums, Softmax softmax) {
  Side side = block.side(own_side);
  UNROLLED(r, 2u) {
    f32 weight = softmax.weight[r];
    UNROLLED(bit, 2u) weight += __shfl_xor_sync(~0u, weight, 1u << bit);
    u32 query = side.query_tile * TILE + own_row(r), position = block.bounds.q_start + query;
    if (query >= (own.is_packed != 0u ? block.bounds.queries : own.queries)) continue;

    Part keys = part_of(softmax.peak[r] * unit_of(own.call.scoring), weight / BOOST);
    Joined joined = join(keys, load_sink(own.sinks, side.head));
    if (first_column() == 0u)
      store_statistics(own.stats, own.lse, block.entry, side.head, position, joined.whole);
    store_row(own.result, row_of(own.result, block.entry, side.head, position), own.call.value_size,
              sums, r, joined.first * normalizer(joined.whole) / BOOST);
  }

  f32 zero_if_finite = 0.0f;
  UNROLLED(i, WIDTH / 2u) zero_if_finite = fma(sums[i], 0.0f, zero_if_finite);
  if (!is_zero(zero_if_finite)) shared_or(shared().is_spoiled, 1u);
}

// A step's softmax starts while the tensor cores sum the step before. The sides also take turns to
// start their products, so that each one's softmax hides behind the other's products.
FN void compute_sweep(const OwnForward& own, const Block& block, bool is_careful, u32& step) {
  Ring &k_ring = shared().k_ring, &v_ring = shared().v_ring;
  auto take_turn = [] { named_barrier_sync(TURN + own_side, 2u * WARPGROUP); };
  auto pass_turn = [] { named_barrier_arrive(TURN + 1u - own_side, 2u * WARPGROUP); };
  Sums sums = {};
  Scores scores = {};
  Weights weights;
  Softmax softmax = {{LOWEST, LOWEST}, {}, {}};

  // The first step stands apart, since the compiler runs products one at a time if some are
  // conditional, or in flight from one turn of a loop to the next.
  if (own_side == 1u) pass_turn();
  begin_reading(k_ring, step);
  start_scores(scores, step);
  wgmma_wait<0>();
  bool is_last = weigh_step(own.call.scoring, block, is_careful, step, scores, softmax);
  narrow_weights(scores, weights);

  for (++step; !is_last; ++step) {
    begin_reading(k_ring, step);
    take_turn();
    start_scores(scores, step);
    begin_reading(v_ring, step - 1u);
    start_sums(sums, weights, step - 1u);
    pass_turn();
    wgmma_wait<1>();
    is_last = weigh_step(own.call.scoring, block, is_careful, step, scores, softmax);
    end_sums(sums, step - 1u);
    UNROLLED(i, WIDTH / 2u) sums[i] *= softmax.shrink[i / 2u % 2u];
    narrow_weights(scores, weights);
  }

  begin_reading(v_ring, step - 1u);
  start_sums(sums, weights, step - 1u);
  if (own_side == 0u) take_turn();
  end_sums(sums, step - 1u);
  finish(own, block, sums, softmax);
}
