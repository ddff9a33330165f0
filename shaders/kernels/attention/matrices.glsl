// The two kinds of matrix product over a tile, on matrix units. It stands in for products.glsl,
// where all operands are of `TYPE`, which has 16 bits. Sums are in `f32`.
//
// mma.cuh and cooperative.glsl each supply the units. Every function with a barrier is called by
// the whole workgroup.

// The bits of the largest weight that is to be staged.
SHARED u32 largest_weight;

// Each pair's dot product.
FN Pairs multiply(Operand by_row, Operand by_key, u32 rows) {
  Products products;
  clear_products(products);
  u32 first = 0u;
  do {
    Fetched of_rows = fetch(by_row, first, EVERY_LINE), of_keys = fetch(by_key, first, EVERY_LINE);
    barrier();
    UNROLLED(i, 4u) {
      put_octet(FIRST_PANEL + PITCH * row_line(own_line(i)), own_octet, of_rows.octets[i]);
      put_octet(SECOND_PANEL + PITCH * key_line(own_line(i)), own_octet, of_keys.octets[i]);
    }
    if (thread_index == 0u) largest_weight = 0u;
    barrier();
    add_products(products, FIRST_PANEL, rows, false, by_row.size - first);
    first += TILE;
  } while (first < by_row.size);
  return pairs_of(products);
}

// Makes zeros of an octet that holds NaN or infinity, and marks its key.
FN u32x4 guard_octet(u32x4 words, u32 key) {
  // One more in an exponent of all ones carries into the sign.
  u32 exponents = TYPE == F16 ? 0x7c007c00u : 0x7f807f80u, carries = 0u;
  EACH_OF_FOUR(j) carries |= (words[j] & exponents) + (0x80008000u - exponents);
  if ((carries & 0x80008000u) == 0u) return words;
  shared_or(tainted_words[key / 32u], 1u << (key % 32u));
  return u32x4(0u);
}

FN void note_largest_weight(Pairs weights) {
  u32 largest = 0u;
  UNROLLED(i, 8u)
    EACH_OF_FOUR(j) {
      f32 weight = weights.quads[i][j];
      largest = max(largest, is_finite(weight) ? bits_of(weight) & ~SIGN_BIT : 0u);
    }
  if (largest != 0u) shared_max(largest_weight, largest);
}

// The power of two, as a biased exponent, that is staged as 1. That puts the largest weight just
// under 2^15, since a gradient's terms may lie far outside the range of f16.
FN u32 unit_exponent(u32 largest) { return TYPE == F16 ? max(largest >> 23, 15u) - 14u : 127u; }

FN u32x2 narrow_quad(f32x4 quad) {
  u32x2 words;
  EACH_HALF(i) words[i] = narrow_two(quad[2u * i], quad[2u * i + 1u]);
  return words;
}

// Stages a line for each row of the result, with its weight for every term.
FN void stage_weights(Pairs weights, f32 factor, bool is_transposed) {
  EACH_HALF(i)
    EACH_OF_FOUR(j) {
      f32x4 quad = weights.quads[4u * i + j];
      u32 at = PITCH * row_line(4u * team + j) + lane + LANES * i;
      if (is_transposed) {
        EACH_ROW(r) quad[r] = weights.quads[4u * i + r][j];
        at = PITCH * row_line(key_of(i, j)) + team;
      }
      panels[WEIGHT_PANEL + at] = narrow_quad(scaled(quad, factor));
    }
}

// Adds `weights` times `operand` to the sums, or with `is_transposed`, sums for the keys over the
// rows. It follows a `multiply`.
//
// With `is_guarded`, the weights are a softmax's, so none is over 1. A weight of zero would not
// cancel NaN or infinity, so those are staged as zero, and their keys are marked in
// `tainted_words`.
FN void accumulate(Sweep sweep, Opened opened, Pairs weights, Operand operand, bool is_transposed,
                   bool is_guarded, INOUT(Sums) sums) {
  u32 terms = is_transposed ? opened.rows : opened.keys;
  u32 rows = is_transposed ? opened.keys : opened.rows;
  Fetched fetched = fetch(operand, sweep.first_feature, EVERY_LINE);
  if (TYPE == F16 && !is_guarded) note_largest_weight(weights);
  barrier();
  u32 unit = unit_exponent(is_guarded ? bits_of(1.0f) : largest_weight);
  stage_weights(weights, f32_from_bits((254u - unit) << 23), is_transposed);

  UNROLLED(slice, MOST_QUADS / 2u) {
    if (2u * slice < QUADS) {
      if (slice != 0u) barrier();
      UNROLLED(i, 4u) {
        u32x4 words = fetched.octets[i];
        if (is_guarded) words = guard_octet(words, own_line(i));
        put_term_octet(SECOND_PANEL + PITCH * own_line(i), own_octet, words);
      }
      barrier();
      // The next slice arrives while this one is multiplied.
      if (2u * slice + 2u < QUADS) fetched = fetch(operand, sweep.first_feature + TILE, EVERY_LINE);
      Products products;
      clear_products(products);
      add_products(products, WEIGHT_PANEL, rows, true, terms);
      Pairs added = pairs_of(products);
      UNROLLED(i, 8u) {
        u32 at = 8u * slice + i;
        sums.quads[at] = add_scaled(added.quads[i], f32_from_bits(unit << 23), sums.quads[at]);
      }
    }
  }
}
