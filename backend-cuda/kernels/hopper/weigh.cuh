// From a step's products to its weights, in the registers of a computing warpgroup.
//
// A thread has two rows, 8 apart, and shares them with the three lanes beside it. Its number
// `4j + 2r + c` belongs to row `r` and to column `8j + 2 (lane % 4) + c`.

#define own_side (thread_index / WARPGROUP - 1u)
#define MINUS_INFINITY f32_from_bits(SIGN_BIT | INFINITY_BITS)

constexpr u32 PAIRS = STEP_KEYS / 2u;
using Scores = f32[PAIRS];

// Names the number of each of a thread's pairs in row `r`.
#define EACH_PAIR(i, r) \
  _Pragma("unroll") for (u32 i = 2u * (r); i < PAIRS; i += i % 2u == 0u ? 1u : 3u)

// Within the side.
FN u32 own_row(u32 r) {
  return thread_index % WARPGROUP / 32u * 16u + thread_index % 32u / 4u + 8u * r;
}
FN u32 first_column() { return thread_index % 4u * 2u; }
FN u32 column_of(u32 i) { return i / 4u * 8u + first_column() + i % 2u; }

// A thread's share of some keys, placed so that each pair's bit is a constant.
struct OwnKeys {
  KeyBits bits;

  FN explicit OwnKeys(KeyBits all) {
    UNROLLED(word, 2u * PIECES) bits[word] = all[word] >> first_column();
  }
  FN bool has(u32 i) const { return (bits[i / 16u] >> (i / 4u % 4u * 8u + i % 2u) & 1u) != 0u; }
};

// The largest weight. In f16 it is the top of the range, so that small weights keep their bits.
constexpr u32 BOOST_BITS = IS_BF16 ? 0u : 15u;
constexpr f32 BOOST = 1u << BOOST_BITS;

// A thread's share of its rows' softmax.
struct Softmax {
  f32 peak[2];
  // Of this lane's keys alone.
  f32 weight[2];
  // What the last step asks the earlier sums to be multiplied by.
  f32 shrink[2];
};

// With no cap and no bias, products are ordered as their scores are. They then stand in for them,
// and the scale goes into the exponent. It must be one that cannot overflow or vanish there.
FN bool is_plain(const Scoring& scoring) {
  return !IS_RICH && !is_present(scoring.bias) && scoring.scale > 1e-18f && scoring.scale < 1e18f;
}

// What turns a peak into a score.
FN f32 unit_of(const Scoring& scoring) { return is_plain(scoring) ? scoring.scale : 1.0f; }

// Minus infinity masks a pair, whatever its product.
FN f32 biased(f32 score, f32 bias) { return is_minus_infinity(bias) ? bias : score + bias; }

FN void score(const Scoring& scoring, const Block& block, const Notes& notes, Scores& scores) {
  UNROLLED(i, PAIRS) scores[i] *= scoring.scale;
  if (IS_RICH && !is_zero(scoring.softcap)) {
    UNROLLED(i, PAIRS) scores[i] = soft_cap(scoring, scores[i]);
  }
  if (has_key_bias(scoring)) {
    UNROLLED(i, PAIRS) scores[i] = biased(scores[i], notes.key_bias[own_side][column_of(i)]);
  }
  bool has_pair_bias = is_present(scoring.bias) && !has_key_bias(scoring);
  if (!IS_RICH || (!has_pair_bias && !is_present(scoring.slopes))) return;

  Side side = block.side(own_side);
  UNROLLED(r, 2u) {
    u32 query = side.query_tile * TILE + own_row(r);
    QueryBias bias = bias_of(scoring, block.bounds, block.entry, side.head, query);
    if (has_pair_bias) {
      OwnKeys kept(notes.kept[own_side * TILE + own_row(r)]);
      EACH_PAIR(i, r) {
        u32 key = notes.keys[column_of(i)];
        scores[i] = biased(scores[i], dense_bias(scoring, bias, key, kept.has(i)));
      }
    }
    if (is_present(scoring.slopes)) {
      EACH_PAIR(i, r) scores[i] = add_alibi(bias, notes.keys[column_of(i)], scores[i]);
    }
  }
}

// What is not kept is selected away, so it may hold anything.
FN void mask(const Notes& notes, Scores& scores) {
  UNROLLED(r, 2u) {
    OwnKeys kept(notes.kept[own_side * TILE + own_row(r)]);
    EACH_PAIR(i, r) scores[i] = kept.has(i) ? scores[i] : MINUS_INFINITY;
  }
}

// A row that keeps NaN or infinity in V must not look sound.
FN void spoil(const Notes& notes, Scores& scores) {
  OwnKeys tainted(notes.tainted);
  UNROLLED(i, PAIRS) {
    if (tainted.has(i) && !is_minus_infinity(scores[i])) scores[i] = f32_from_bits(NAN_BITS);
  }
}

// The peak is subtracted before the change of base, so no finite score overflows.
FN void weigh(f32 to_base_two, Scores& scores, Softmax& softmax) {
  UNROLLED(r, 2u) {
    f32 peak = softmax.peak[r], sum = 0.0f;
    EACH_PAIR(i, r) peak = fmaxf(peak, scores[i]);
    UNROLLED(bit, 2u) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1u << bit));
    EACH_PAIR(i, r) {
      scores[i] = exp2_approx(fma(scores[i] - peak, to_base_two, BOOST_BITS));
      sum += scores[i];
    }
    softmax.shrink[r] = exp2_approx((softmax.peak[r] - peak) * to_base_two);
    softmax.weight[r] = fma(softmax.weight[r], softmax.shrink[r], sum);
    softmax.peak[r] = peak;
  }
}
