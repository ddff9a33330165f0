// The two kinds of matrix product over a tile, in `f32`.
//
// Their operands pass through 12 KiB of shared memory in slices, and each quad read from there
// serves 10 or more multiply-adds. Every function with a barrier is called by the whole workgroup.

// The features in a slice of `multiply`, and the terms in a slice of `accumulate`.
#define SLICE 16u

// A quad of padding after every fourth line of a slice spreads a team's accesses over the banks.
#define PADDED(line, quads) ((line) * (quads) + (line) / 4u)
#define SECOND_SLICE PADDED(TILE, SLICE / 4u)
SHARED f32x4 staged[SECOND_SLICE + SLICE * LANES * MOST_QUADS];

// What does not exist is zero.
FN f32x4 load_operand(Operand operand, u32 row, u32 feature) {
  u64 at = operand_rows[operand.rows + row];
  u32 count = at == u64(0) ? 0u : operand.size - min(feature, operand.size);
  if (ALIGNED != 0u) return load_aligned(at + feature * bytes_of(ALIGNED), ALIGNED, count != 0u);
  return load_strided(at + feature * operand.step, operand.step, operand.dtype, count);
}

// Each pair's dot product, summed in the order of its features.
FN Pairs multiply(Operand by_row, Operand by_key, u32 rows) {
  Pairs pairs;
  UNROLLED(i, 8u) pairs.quads[i] = f32x4(0.0f);
  u32 slice = 0u;
  do {
    f32x4 of_rows[2], of_keys[2];
    u32 line = thread_index / 4u, own_quad = thread_index % 4u;
    EACH_HALF(i) {
      of_rows[i] = load_operand(by_row, line + 32u * i, slice + 4u * own_quad);
      of_keys[i] = load_operand(by_key, line + 32u * i, slice + 4u * own_quad);
    }
    barrier();
    EACH_HALF(i) {
      staged[PADDED(line + 32u * i, 4u) + own_quad] = of_rows[i];
      staged[SECOND_SLICE + PADDED(line + 32u * i, 4u) + own_quad] = of_keys[i];
    }
    barrier();

    u32 quads = 4u * team < rows ? (min(by_row.size - slice, SLICE) + 3u) / 4u : 0u;
    for (u32 quad = 0u; quad < quads; ++quad) {
      f32x4 row[4];
      EACH_ROW(r) row[r] = staged[PADDED(4u * team, 4u) + 4u * r + quad];
      EACH_HALF(i)
        EACH_OF_FOUR(j) {
          f32x4 key = staged[SECOND_SLICE + PADDED(key_of(i, 0u), 4u) + 4u * j + quad];
          EACH_ROW(r)
            EACH_OF_FOUR(f) {
              pairs.quads[4u * i + r][j] = fma(row[r][f], key[f], pairs.quads[4u * i + r][j]);
            }
        }
    }
    slice += SLICE;
  } while (slice < by_row.size);
  return pairs;
}

// Stages a line for each of the slice's keys, with its weight in every row.
FN void stage_by_key(Pairs weights, u32 slice) {
  if (lane / 4u != slice / SLICE % 2u) return;
  EACH_OF_FOUR(j) {
    f32x4 column;
    EACH_ROW(r) column[r] = slice < 32u ? weights.quads[r][j] : weights.quads[4u + r][j];
    staged[PADDED(4u * (lane % 4u) + j, TEAMS) + team] = column;
  }
}

// Stages a line for each of the slice's rows, with its weight for every key.
FN void stage_by_row(Pairs weights, u32 slice) {
  if (team / 4u != slice / SLICE) return;
  EACH_HALF(i)
    EACH_ROW(r) {
      staged[PADDED(4u * (team % 4u) + r, TEAMS) + lane + LANES * i] = weights.quads[4u * i + r];
    }
}

// Adds `weights` times `operand` to the sums, or with `is_transposed`, sums for the keys over the
// rows.
//
// A weight of zero would not cancel NaN or infinity. With `is_guarded`, those are staged as zero,
// and their keys are marked in `tainted_words`.
FN void accumulate(Sweep sweep, Opened opened, Pairs weights, Operand operand, bool is_transposed,
                   bool is_guarded, INOUT(Sums) sums) {
  u32 terms = is_transposed ? opened.rows : opened.keys;
  bool has_sums = 4u * team < (is_transposed ? opened.keys : opened.rows);
  u32 slice = 0u;
  do {
    f32x4 quads[MOST_QUADS];
    u32 term = slice + team;
    bool is_tainted = false;
    EACH_QUAD(i) {
      quads[i] = load_operand(operand, term, sweep.first_feature + 4u * (lane + LANES * i));
      EACH_OF_FOUR(j) {
        bool is_dropped = is_guarded && !is_finite(quads[i][j]);
        is_tainted = is_tainted || is_dropped;
        quads[i][j] = is_dropped ? 0.0f : quads[i][j];
      }
    }
    barrier();
    if (is_tainted) shared_or(tainted_words[term / 32u], 1u << (term % 32u));
    EACH_QUAD(i) staged[SECOND_SLICE + (team * QUADS + i) * LANES + lane] = quads[i];
    if (is_transposed) {
      stage_by_row(weights, slice);
    } else {
      stage_by_key(weights, slice);
    }
    barrier();

    u32 lines = has_sums ? min(terms - slice, SLICE) : 0u;
    for (u32 line = 0u; line < lines; ++line) {
      f32x4 factors = staged[PADDED(line, TEAMS) + team];
      EACH_QUAD(i) {
        f32x4 quad = staged[SECOND_SLICE + (line * QUADS + i) * LANES + lane];
        EACH_ROW(r) sums.quads[4u * i + r] = add_scaled(quad, factors[r], sums.quads[4u * i + r]);
      }
    }
    slice += SLICE;
  } while (slice < terms);
}
