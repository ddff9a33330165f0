// One gradient of attention: of Q, K, V or the dense bias.
//
// Each computes the tiles' weights again, and sums in a fixed order into a tile of the result that
// it alone owns. So none needs atomics, and all repeat bit for bit. Every branch around a barrier
// is taken by the whole workgroup or by none of it.

// The gradient of each pair's product; for the bias, that of its score; and for V, its weight.
FN Pairs differentiate(Call call, RowNotes notes, Tile tile, Opened opened) {
  u32 target = call.sweep.target;
  Pairs pairs = multiply(operand_of(call.q, Q_ROWS, call.head_size),
                         operand_of(call.k, K_ROWS, call.head_size), opened.rows);
  Pairs pulls = pairs;
  if (target != DV) {
    pulls = multiply(operand_of(call.dout, DOUT_ROWS, call.value_size),
                     operand_of(call.v, V_ROWS, call.value_size), opened.rows);
  }

  // A thread that keeps nothing has only to zero its pairs.
  u32 kept = opened.kept, rows = kept == 0u ? 0u : 4u;
  for (u32 r = 0u; r < rows; ++r) {
    u32 row = 4u * team + r, query = query_of(call.sweep, tile, row);
    u64 at = notes.quads + 16u * note_index(notes, tile.bounds, tile.entry, tile.head, query);
    f32x4 note = load_aligned(at, F32, row < opened.rows);

    f32x4 factors[2];
    EACH_HALF(i) pairs.quads[4u * i] = scaled(pairs.quads[4u * i], call.scoring.scale);
    cap_row(call.scoring, pairs);
    EACH_HALF(i)
      EACH_OF_FOUR(j) {
        f32 factor = target == DV ? 1.0f : pulls.quads[4u * i][j] - note[NOTE_DELTA];
        if (target == DQ || target == DK) factor *= cap_slope(call.scoring, pairs.quads[4u * i][j]);
        factors[i][j] = factor * note[NOTE_NORMALIZER];
      }
    bias_row(call, tile, r, pairs, kept);
    EACH_HALF(i)
      EACH_OF_FOUR(j) {
        pairs.quads[4u * i][j] = weight_of(pairs.quads[4u * i][j], note[NOTE_PEAK]) * factors[i][j];
      }
    turn_rows(pairs);
    turn_rows(pulls);
  }
  EACH_ROW(r)
    EACH_HALF(i)
      EACH_OF_FOUR(j)
        if ((kept & pair_bit(r, i, j)) == 0u) pairs.quads[4u * i + r][j] = 0.0f;
  return pairs;
}

// What the pairs are multiplied by.
FN Operand operand_for(Call call) {
  if (call.sweep.target == DQ) return operand_of(call.k, K_ROWS, call.head_size);
  if (call.sweep.target == DK) return operand_of(call.q, Q_ROWS, call.head_size);
  return operand_of(call.dout, DOUT_ROWS, call.value_size);
}

FN void add_tile(Call call, RowNotes notes, Tile tile, INOUT(Sums) sums) {
  Opened opened = open_tile(call, tile, false);
  Pairs pairs = differentiate(call, notes, tile, opened);
  if (call.sweep.target == DBIAS) {
    // With keys for features, the pairs already lie as the sums do.
    UNROLLED(i, 8u) sums.quads[i] = add_scaled(pairs.quads[i], 1.0f, sums.quads[i]);
  } else {
    accumulate(call.sweep, opened, pairs, operand_for(call), rows_are_keys(call.sweep), false,
               sums);
  }
}

KERNEL {
  Call call = args.call;
  bool along_keys = goes_along_keys(call.sweep);
  Walk walk = begin_walk(call.plan, call.sweep, group_index, pass_index, along_keys);
  if (walk.step >= walk.stop) return;
  do {
    u32 busy = begin_run(call.plan, call.sweep, walk, along_keys);
    if (busy != 0u) {
      Sums sums;
      clear(sums);
      do {
        add_tile(call, args.notes, take_tile(call.plan, call.sweep, walk, busy, along_keys), sums);
      } while (busy != 0u);
      save_sums(call.sweep, group_index, walk, f32x4(1.0f), f32x4(1.0f), sums);
    }
  } while (next_run(call.sweep, walk));
}
