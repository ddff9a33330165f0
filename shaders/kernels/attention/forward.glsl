// Attention forward, with a softmax that is brought up to date tile by tile. Every branch around a
// barrier is taken by the whole workgroup or by none of it.

// A thread's share of a run's softmax, for its four rows.
struct Running {
  f32x4 peak;
  // Of this lane's keys alone.
  f32x4 weight;
  Sums sums;
};

// Lets a team's lanes read each other's quad, with `of_lane`.
FN void share_with_team(f32x4 own) {
  team_barrier();
  staged[LANES * team + lane] = own;
  team_barrier();
}

FN f32x4 of_lane(u32 other) { return staged[LANES * team + other]; }

FN Pairs score_tile(Call call, Tile tile, INOUT(Opened) opened) {
  Pairs scores = multiply(operand_of(call.q, Q_ROWS, call.head_size),
                          operand_of(call.k, K_ROWS, call.head_size), opened.rows);
  UNROLLED(i, 8u) scores.quads[i] = scaled(scores.quads[i], call.scoring.scale);
  bool is_plain = is_zero(call.scoring.softcap) && !has_bias(call.scoring);
  u32 rows = is_plain || opened.kept == 0u ? 0u : 4u;
  for (u32 r = 0u; r < rows; ++r) {
    cap_row(call.scoring, scores);
    bias_row(call, tile, r, scores, opened.kept);
    turn_rows(scores);
  }
  return scores;
}

// Turns scores into weights. What is not kept is selected away, so it may hold anything.
FN void weigh(u32 kept, INOUT(Pairs) pairs, INOUT(Running) running) {
  f32x4 peak = running.peak;
  EACH_ROW(r)
    EACH_HALF(i)
      EACH_OF_FOUR(j) {
        bool is_kept = (kept & pair_bit(r, i, j)) != 0u;
        peak[r] = max(peak[r], is_kept ? pairs.quads[4u * i + r][j] : LOWEST);
      }
  share_with_team(peak);
  for (u32 other = 0u; other < LANES; ++other) {
    f32x4 theirs = of_lane(other);
    EACH_ROW(r) peak[r] = max(peak[r], theirs[r]);
  }

  EACH_ROW(r) {
    f32 factor = weight_of(running.peak[r], peak[r]), sum = 0.0f;
    EACH_QUAD(i) running.sums.quads[4u * i + r] = scaled(running.sums.quads[4u * i + r], factor);
    EACH_HALF(i)
      EACH_OF_FOUR(j) {
        f32 weight = weight_of(pairs.quads[4u * i + r][j], peak[r]);
        pairs.quads[4u * i + r][j] = (kept & pair_bit(r, i, j)) != 0u ? weight : 0.0f;
        sum += pairs.quads[4u * i + r][j];
      }
    running.weight[r] = fma(running.weight[r], factor, sum);
  }
  running.peak = peak;
}

FN void attend_tile(Call call, Tile tile, INOUT(Running) running) {
  Opened opened = open_tile(call, tile, is_present(call.page_table));
  Pairs pairs = score_tile(call, tile, opened);
  weigh(opened.kept, pairs, running);
  accumulate(call.sweep, opened, pairs, operand_of(call.v, V_ROWS, call.value_size), false, true,
             running.sums);

  // A row that keeps NaN or infinity in V must not look sound.
  u32 spoiled = opened.kept & (IN_EVERY_ROW * own_keys(tainted_words[0], tainted_words[1]));
  EACH_ROW(r)
    if (((spoiled >> (8u * r)) & 0xffu) != 0u) running.weight[r] = f32_from_bits(NAN_BITS);
}

// Joins a run with those before it. Only a team's first lane touches their saved peaks and weights.
FN void save_run(Sweep sweep, u32 group, INOUT(Walk) walk, Running running) {
  share_with_team(running.weight);
  if (lane == 0u && 4u * team < sweep.rows) {
    f32x4 own = f32x4(0.0f), earlier, later;
    for (u32 other = 0u; other < LANES; ++other) own = add_scaled(of_lane(other), 1.0f, own);
    f32x4 peak = load_aligned(saved_peak(sweep, group, 4u * team), F32, walk.has_saved);
    f32x4 weight = load_aligned(saved_weight(sweep, group, 4u * team), F32, walk.has_saved);
    EACH_ROW(r) {
      Joined joined = join(part_of(peak[r], weight[r]), part_of(running.peak[r], own[r]));
      peak[r] = joined.whole.peak;
      weight[r] = joined.whole.weight;
      earlier[r] = joined.first;
      later[r] = joined.second;
    }
    store_f32x4(saved_peak(sweep, group, 4u * team), peak);
    store_f32x4(saved_weight(sweep, group, 4u * team), weight);
    staged[LANES * team] = earlier;
    staged[LANES * team + 1u] = later;
  }
  barrier();
  save_sums(sweep, group, walk, of_lane(0u), of_lane(1u), running.sums);
}

FN void start_running(INOUT(Running) running) {
  running.peak = f32x4(LOWEST);
  running.weight = f32x4(0.0f);
  clear(running.sums);
}
