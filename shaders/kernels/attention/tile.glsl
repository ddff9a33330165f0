// One tile of 64 queries and 64 keys, for 128 threads and 15 KiB of shared memory.
//
// Threads form 16 teams of 8 lanes. A team owns 4 adjacent queries. For those, lane `l` holds the
// scores of keys `l, l + 8, …, l + 56`, and the sums of quads `l, l + 8, …` of V. The operands of
// both products pass through shared memory in slices, and each quad read from there serves 10 or
// more multiply-adds. Every function here is called by the whole workgroup.

#define LANES 8u
#define TEAMS 16u
#define lane (thread_index % LANES)
#define team (thread_index / LANES)

// The features in a slice of Q and K, and the keys in a slice of the weights and V.
#define SLICE 16u

// Where slices lie in `staged`. Odd pitches spread a team's accesses over the banks.
#define QK_PITCH (SLICE / 4u + 1u)
#define K_START (TILE * QK_PITCH)
#define WEIGHT_PITCH (TEAMS + 1u)
#define V_START (SLICE * WEIGHT_PITCH)
#define V_PITCH (LANES * VALUE_QUADS)
#define MOST_QUADS 4u

SHARED f32x4 staged[V_START + SLICE * LANES * MOST_QUADS];
// A number per query from each thread, for its team to combine.
SHARED f32x4 exchanged[THREADS];
// The kept keys of each query, in two words.
SHARED u32 kept_words[THREADS];
// For each lane, the pairs whose row of V is not finite.
SHARED u32 tainted[LANES];

#define EACH_QUERY(r) UNROLLED(r, 4u)
#define EACH_KEY(c) UNROLLED(c, TILE / LANES)
#define EACH_QUAD(i)      \
  UNROLLED(i, MOST_QUADS) \
    if (i < VALUE_QUADS)

// Stands in for minus infinity. No finite score is under it.
#define LOWEST f32_from_bits(0xff7fffffu)

// What a workgroup is working on.
struct Work {
  Bounds bounds;
  u32 plan_entry;
  u32 plan_head;
  u32 first_query;
  // The tile's queries within the length.
  u32 queries;
  // The first query's rows of Q, the bias and the result, and key 0's rows of K and V.
  u64 q;
  u64 bias;
  u64 result;
  u64 k;
  u64 v;
};

// A thread's share of the softmax so far, for its four queries.
struct Sums {
  // The largest score.
  f32x4 peak;
  // The weights of this lane's keys, relative to the peak.
  f32x4 weight;
  // Quad `i` of query `r` is at `4 * i + r`.
  f32x4 values[4u * MOST_QUADS];
};

// A thread's pairs: a score or weight for each key and query, and a bit if it is kept.
struct Pairs {
  f32x4 scores[TILE / LANES];
  u32 kept;
};

// Where the bits of a thread's key `c` start: an order that takes few steps to gather.
FN u32 bit_of_key(u32 c) { return 8u * (c % 4u) + 4u * (c / 4u); }
FN bool is_kept(u32 kept, u32 c, u32 r) { return ((kept >> (bit_of_key(c) + r)) & 1u) != 0u; }

// e^(score - peak). The bound gives zero, and keeps a difference that overflowed out of exp2.
FN f32 weight_of(f32 score, f32 peak) {
  f32 below = score - peak;
  return exp2((below < -128.0f ? -128.0f : below) * 1.442695041f);
}

FN u64 row_at(u64 first, Tensor tensor, u32 position) {
  return first + position * (u64(tensor.strides[2]) * bytes_of(DTYPE));
}

// Leaves the kept keys in `kept_words`, for `gather_kept` to read after a barrier.
FN void share_kept(Plan plan, Work work, u32 key_tile, u32 state) {
  u32 query = thread_index / 2u, word = 2u * key_tile + thread_index % 2u;
  u32 kept = query < work.queries ? bits_below(work.bounds.keys, word) : 0u;
  if (kept != 0u && state == PARTIAL) {
    kept = kept_word(plan, work.bounds, work.plan_entry, work.plan_head, work.first_query + query,
                     word);
  }
  kept_words[thread_index] = kept;
}

FN u32 gather_kept() {
  u32 kept = 0u;
  EACH_QUERY(r) {
    UNROLLED(word, 2u) {
      u32 own = (kept_words[2u * (4u * team + r) + word] >> lane) & 0x01010101u;
      kept |= own << (bit_of_key(4u * word) + r);
    }
  }
  return kept;
}

// The scaled products of Q and K.
FN void multiply_keys(Forward call, Work work, u32 first_key, u32 keys, INOUT(Pairs) pairs) {
  EACH_KEY(c) pairs.scores[c] = f32x4(0.0f);
  for (u32 slice = 0u; slice < call.head_size; slice += SLICE) {
    f32x4 q_quads[2], k_quads[2];
    u32 feature = slice + 4u * (thread_index % 4u);
    UNROLLED(i, 2u) {
      u32 row = thread_index / 4u + 32u * i;
      q_quads[i] = load_quad(row_at(work.q, call.q, row), call.q.strides[3], feature,
                             row < work.queries ? call.head_size : 0u);
      k_quads[i] = load_quad(row_at(work.k, call.k, first_key + row), call.k.strides[3], feature,
                             row < keys ? call.head_size : 0u);
    }
    barrier();
    UNROLLED(i, 2u) {
      u32 place = (thread_index / 4u + 32u * i) * QK_PITCH + thread_index % 4u;
      staged[place] = q_quads[i];
      staged[K_START + place] = k_quads[i];
    }
    barrier();

    u32 quads = 4u * team < work.queries ? (min(call.head_size - slice, SLICE) + 3u) / 4u : 0u;
    for (u32 quad = 0u; quad < quads; ++quad) {
      f32x4 q[4];
      EACH_QUERY(r) q[r] = staged[(4u * team + r) * QK_PITCH + quad];
      EACH_KEY(c) {
        f32x4 k = staged[K_START + (lane + LANES * c) * QK_PITCH + quad];
        EACH_QUERY(r) {
          UNROLLED(i, 4u) pairs.scores[c][r] = fma(q[r][i], k[i], pairs.scores[c][r]);
        }
      }
    }
  }
  EACH_KEY(c)
    EACH_QUERY(r) pairs.scores[c][r] *= call.scale;
}

// Adds the bias of each kept pair, and drops those where it is minus infinity.
FN void add_bias(Tensor bias, Work work, u32 first_key, INOUT(Pairs) pairs) {
  u64 query_step = u64(bias.strides[2]) * bytes_of(bias.dtype);
  u64 key_step = u64(bias.strides[3]) * bytes_of(bias.dtype);
  u64 at = work.bias + 4u * team * query_step + (first_key + lane) * key_step;
  // The scores go round, so that they stay in registers even if this loop is not unrolled.
  for (u32 c = 0u; c < TILE / LANES; ++c, at += LANES * key_step) {
    f32x4 scores = pairs.scores[0];
    EACH_QUERY(r) {
      f32 added = is_kept(pairs.kept, c, r) ? load_element(at + r * query_step, bias.dtype) : 0.0f;
      pairs.kept &= ~(u32(is_minus_infinity(added)) << (bit_of_key(c) + r));
      scores[r] += added;
    }
    UNROLLED(i, TILE / LANES - 1u) pairs.scores[i] = pairs.scores[i + 1u];
    pairs.scores[TILE / LANES - 1u] = scores;
  }
}

// Makes the sums relative to a peak, if that is higher than their own.
FN void raise_peak(INOUT(Sums) sums, f32x4 peak) {
  EACH_QUERY(r) {
    f32 higher = max(sums.peak[r], peak[r]), factor = weight_of(sums.peak[r], higher);
    sums.peak[r] = higher;
    sums.weight[r] *= factor;
    EACH_QUAD(i)
      UNROLLED(j, 4u) sums.values[4u * i + r][j] *= factor;
  }
}

// Turns scores into weights. What is not kept is selected away, so it may hold anything.
FN void weigh(INOUT(Pairs) pairs, INOUT(Sums) sums) {
  f32x4 peak = f32x4(LOWEST);
  EACH_KEY(c)
    EACH_QUERY(r) peak[r] = max(peak[r], is_kept(pairs.kept, c, r) ? pairs.scores[c][r] : LOWEST);
  exchanged[thread_index] = peak;
  if (team == 0u) tainted[lane] = 0u;
  barrier();
  for (u32 other = 0u; other < LANES; ++other) {
    f32x4 theirs = exchanged[LANES * team + other];
    EACH_QUERY(r) peak[r] = max(peak[r], theirs[r]);
  }
  raise_peak(sums, peak);
  EACH_KEY(c)
    EACH_QUERY(r) {
      f32 weight = is_kept(pairs.kept, c, r) ? weight_of(pairs.scores[c][r], sums.peak[r]) : 0.0f;
      pairs.scores[c][r] = weight;
      sums.weight[r] += weight;
    }
}

// Adds the weighted rows of V. A weight of zero would not cancel NaN or infinity, so those are
// staged as zero, and the queries that keep them are made NaN afterwards.
FN void add_values(Forward call, Work work, u32 first_key, u32 keys, INOUT(Pairs) pairs,
                   INOUT(Sums) sums) {
  for (u32 slice = 0u; slice < keys; slice += SLICE) {
    u32 key = slice + team, size = key < keys ? call.value_size : 0u;
    f32x4 quads[MOST_QUADS];
    bool finite = true;
    EACH_QUAD(i) {
      quads[i] = load_quad(row_at(work.v, call.v, first_key + key), call.v.strides[3],
                           4u * (lane + LANES * i), size);
      UNROLLED(j, 4u) {
        finite = finite && is_finite(quads[i][j]);
        quads[i][j] = is_finite(quads[i][j]) ? quads[i][j] : 0.0f;
      }
    }
    barrier();
    if (!finite) shared_or(tainted[key % LANES], 0xfu << bit_of_key(key / LANES));
    EACH_QUAD(i) staged[V_START + team * V_PITCH + lane + LANES * i] = quads[i];
    staged[lane * WEIGHT_PITCH + team] = pairs.scores[0];
    staged[(lane + LANES) * WEIGHT_PITCH + team] = pairs.scores[1];
    UNROLLED(c, TILE / LANES - 2u) pairs.scores[c] = pairs.scores[c + 2u];
    barrier();

    u32 count = 4u * team < work.queries ? min(keys - slice, SLICE) : 0u;
    for (u32 row = 0u; row < count; ++row) {
      f32x4 weights = staged[row * WEIGHT_PITCH + team];
      EACH_QUAD(i) {
        f32x4 v = staged[V_START + row * V_PITCH + lane + LANES * i];
        EACH_QUERY(r) {
          UNROLLED(j, 4u)
            sums.values[4u * i + r][j] = fma(weights[r], v[j], sums.values[4u * i + r][j]);
        }
      }
    }
  }
  u32 spoiled = pairs.kept & tainted[lane];
  EACH_QUERY(r)
    if ((spoiled & (0x11111111u << r)) != 0u) sums.weight[r] = f32_from_bits(NAN_BITS);
}

// Takes a tile that is not empty into the sums.
FN void attend_tile(Forward call, Work work, u32 key_tile, u32 state, INOUT(Sums) sums) {
  u32 first_key = key_tile * TILE, keys = tile_length(key_tile, work.bounds.keys);
  Pairs pairs;
  share_kept(call.plan, work, key_tile, state);
  multiply_keys(call, work, first_key, keys, pairs);
  pairs.kept = gather_kept();
  if (is_present(call.bias)) add_bias(call.bias, work, first_key, pairs);
  weigh(pairs, sums);
  add_values(call, work, first_key, keys, pairs, sums);
}
