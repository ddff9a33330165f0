// The sums of a run, in the threads' registers and in scratch.

#define EACH_QUAD(i)      \
  UNROLLED(i, MOST_QUADS) \
    if (i < QUADS)

// A thread's share of a tile of the result. A team has 4 adjacent rows, and for those, lane `l` has
// quads `l, l + 8, …`. Its quad `i` of row `r` is at `4 * i + r`.
struct Sums {
  f32x4 quads[4u * MOST_QUADS];
};

FN void clear(INOUT(Sums) sums) {
  UNROLLED(i, 4u * MOST_QUADS) sums.quads[i] = f32x4(0.0f);
}

// Saves `earlier * what was saved + later * sums`, with a factor for each of the team's rows. A
// quad is only ever touched by one thread.
FN void save_sums(Sweep sweep, u32 group, INOUT(Walk) walk, f32x4 earlier, f32x4 later, Sums sums) {
  EACH_QUAD(i) {
    if (4u * team < sweep.rows && lane + LANES * i < sweep.quads) {
      EACH_ROW(r) {
        u64 at = saved_quad(sweep, group, 4u * team + r, lane + LANES * i);
        f32x4 saved = load_aligned(at, F32, walk.has_saved);
        store_f32x4(at, add_scaled(sums.quads[4u * i + r], later[r], scaled(saved, earlier[r])));
      }
    }
  }
  note_saving(sweep, group, walk);
}
