// Attention forward for a tile of at most `ROWS` rows, whose time goes to reading K and V.
//
// Operands go straight from memory to registers, eight features to a load. A team takes every 16th
// key of each tile, and keeps a softmax of its own over those. The teams are joined when a run
// ends. Every branch around a barrier is taken by the whole workgroup or by none of it.

// Stands for the weight of a pair that is not kept.
#define MASKED (-1.0f)

// Four quads for each thread. A quad of padding after each of the four spreads them over the banks.
SHARED f32x4 exchanged[4u * (THREADS + 1u)];
// What each lane finds for its row: the weights of its team's keys, and a factor on its sums.
SHARED f32x4 row_weights[THREADS];
SHARED f32 row_factors[THREADS];

struct Running {
  // Lane `r` has that of row `r`.
  Part part;
  // The lane's octet of each 64 features: those of row `r` start at `4 * r`.
  f32x4 sums[4u * ROWS];
};

FN f32x4 widen_quad(u32x4 octet, u32 which) {
  f32x4 quad;
  EACH_OF_FOUR(j) quad[j] = widen((octet[2u * which + j / 2u] >> (16u * (j % 2u))) & 0xffffu, TYPE);
  return quad;
}

// A bit for each of the team's four keys that a row keeps.
FN u32 kept_by(u32 row) {
  u32 kept = 0u;
  UNROLLED(i, 4u) {
    u32 key = own_line(i);
    bool is_there = operand_rows[K_ROWS + key] != u64(0);
    kept |= (is_there ? (kept_words[2u * row + i / 2u] >> (key % 32u)) & 1u : 0u) << i;
  }
  return kept;
}

// The products of the lane's row and the team's keys. Only the `wanted` keys are read.
FN f32x4 multiply_row(Operand q, Operand k, u32 wanted) {
  f32x4 shares[ROWS];
  UNROLLED(r, ROWS) shares[r] = f32x4(0.0f);
  Fetched next = fetch(k, 0u, wanted);
  u32 first = 0u;
  do {
    Fetched keys = next;
    next = fetch(k, first + TILE, wanted);
    UNROLLED(r, ROWS) {
      u32x4 query = load_octet(q, r, first, true);
      EACH_HALF(h)
        UNROLLED(i, 4u) {
          f32x4 of_query = widen_quad(query, h), of_key = widen_quad(keys.octets[i], h);
          EACH_OF_FOUR(j) shares[r][i] = fma(of_query[j], of_key[j], shares[r][i]);
        }
    }
    first += TILE;
  } while (first < k.size);

  f32x4 products = f32x4(0.0f);
  UNROLLED(four, ROWS / 4u) {
    barrier();
    EACH_ROW(r) exchanged[(THREADS + 1u) * r + thread_index] = shares[4u * four + r];
    barrier();
    if (lane / 4u == four) {
      u32 at = (THREADS + 1u) * (lane % 4u) + LANES * team;
      UNROLLED(other, LANES) products = add_scaled(exchanged[at + other], 1.0f, products);
    }
  }
  return products;
}

// Turns the lane's products into weights, for its team to read.
FN void weigh_row(Call call, Tile tile, f32x4 products, u32 kept, INOUT(Part) part) {
  Scoring scoring = call.scoring;
  f32x4 scores = scaled(products, scoring.scale);
  if (!is_zero(scoring.softcap)) {
    EACH_OF_FOUR(i) scores[i] = soft_cap(scoring, scores[i]);
  }
  if (has_bias(scoring) && kept != 0u) {
    QueryBias bias = bias_of(scoring, tile.bounds, tile.entry, head_of(call.sweep, tile, lane),
                             query_of(call.sweep, tile, lane));
    EACH_OF_FOUR(i) {
      bool is_kept = (kept & (1u << i)) != 0u;
      scores[i] = add_bias(scoring, bias, key_numbers[own_line(i)], scores[i], is_kept);
      if (!is_kept) kept &= ~(1u << i);
    }
  }

  f32 peak = part.peak;
  EACH_OF_FOUR(i) peak = max(peak, (kept & (1u << i)) != 0u ? scores[i] : LOWEST);
  f32 factor = weight_of(part.peak, peak), sum = 0.0f;
  f32x4 weights = f32x4(MASKED);
  EACH_OF_FOUR(i) {
    if ((kept & (1u << i)) != 0u) {
      weights[i] = weight_of(scores[i], peak);
      sum += weights[i];
    }
  }
  part.peak = peak;
  part.weight = fma(part.weight, factor, sum);
  row_weights[thread_index] = weights;
  row_factors[thread_index] = factor;
}

FN void attend_tile(Call call, Tile tile, INOUT(Running) running) {
  open_tile(call, tile, is_present(call.page_table));
  u32 wanted = 0u;
  UNROLLED(r, ROWS) wanted |= kept_by(r);
  Operand v = operand_of(call.v, V_ROWS, call.value_size);
  Fetched values[2];
  EACH_HALF(slice) values[slice] = fetch(v, call.sweep.first_feature + TILE * slice, wanted);

  f32x4 products = multiply_row(operand_of(call.q, Q_ROWS, call.head_size),
                                operand_of(call.k, K_ROWS, call.head_size), wanted);
  weigh_row(call, tile, products, kept_by(lane), running.part);
  barrier();

  UNROLLED(r, ROWS) {
    f32x4 weights = row_weights[LANES * team + r];
    f32 factor = row_factors[LANES * team + r];
    EACH_OF_FOUR(j) running.sums[4u * r + j] = scaled(running.sums[4u * r + j], factor);
    // What is masked is passed over, so it may hold anything.
    UNROLLED(i, 4u) {
      if (bits_of(weights[i]) != bits_of(MASKED)) {
        EACH_OF_FOUR(j) {
          f32x4 quad = widen_quad(values[j / 2u].octets[i], j % 2u);
          running.sums[4u * r + j] = add_scaled(quad, weights[i], running.sums[4u * r + j]);
        }
      }
    }
  }
}

FN void put_part(u32 at, Part part) {
  f32x4 quad = f32x4(part.peak);
  quad[1] = part.weight;
  exchanged[at] = quad;
}

FN Part take_part(u32 at) { return part_of(exchanged[at][0], exchanged[at][1]); }

// Joins the parts of all teams and of earlier runs, which only the first team touches. It leaves
// the factors on each team's sums in `row_factors`, and those on the saved ones in `row_weights`.
FN void join_teams(Sweep sweep, u32 group, bool has_saved, Part own) {
  bool is_saved = has_saved && thread_index < sweep.rows;
  Part saved = part_of(load_element(saved_peak(sweep, group, lane), F32, is_saved),
                       load_element(saved_weight(sweep, group, lane), F32, is_saved));
  barrier();
  put_part(thread_index, own);
  if (team == 0u) put_part(THREADS + lane, saved);
  barrier();
  Part whole = take_part(THREADS + lane);
  for (u32 at = lane; at < THREADS; at += LANES) whole = join(whole, take_part(at)).whole;
  row_factors[thread_index] = weight_of(own.peak, whole.peak);
  row_weights[thread_index] = f32x4(weight_of(saved.peak, whole.peak));
  if (thread_index < sweep.rows) {
    store_f32(saved_peak(sweep, group, lane), whole.peak);
    store_f32(saved_weight(sweep, group, lane), whole.weight);
  }
}

// Adds up the teams' sums, a row at a time. A saved quad is only ever touched by one thread.
FN void save_run(Sweep sweep, u32 group, INOUT(Walk) walk, Running running) {
  join_teams(sweep, group, walk.has_saved, running.part);
  UNROLLED(r, ROWS) {
    barrier();
    EACH_OF_FOUR(j) {
      u32 quad = 2u * (LANES * (j / 2u) + lane) + j % 2u;
      exchanged[4u * LANES * team + quad] =
          scaled(running.sums[4u * r + j], row_factors[LANES * team + r]);
    }
    barrier();
    if (r < sweep.rows && thread_index < sweep.quads) {
      f32x4 sum = f32x4(0.0f);
      for (u32 at = thread_index; at < 4u * THREADS; at += 4u * LANES) {
        sum = add_scaled(exchanged[at], 1.0f, sum);
      }
      u64 at = saved_quad(sweep, group, r, thread_index);
      store_f32x4(at, add_scaled(load_aligned(at, F32, walk.has_saved), row_weights[r][0], sum));
    }
  }
  note_saving(sweep, group, walk);
}

FN void start_running(INOUT(Running) running) {
  running.part = part_of(0.0f, 0.0f);
  UNROLLED(i, 4u * ROWS) running.sums[i] = f32x4(0.0f);
}
