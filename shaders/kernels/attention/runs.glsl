// A workgroup's way through its steps.
//
// The splits of one tile of the result take its steps in turn. Each cuts its own into runs, which
// it sums from zero and then adds to what it has saved: that keeps the rounding of very long sums
// small. A launch is one pass over a bounded number of runs, and that number has no effect on the
// result.
//
// Every function here is called by the whole workgroup. Loops around tiles are tested at their end,
// since software drivers run a loop's whole body once more after an early exit.

// The steps of a run that have work, and whether the workgroup has saved sums before.
SHARED u32 busy_steps;
SHARED u32 was_saved;

struct Walk {
  Work work;
  u32 steps;
  // The first step of the present run, and the step at which this pass ends.
  u32 step;
  u32 stop;
  bool has_saved;
};

// `group` counts the workgroups of this grid.
FN Walk begin_walk(Plan plan, Sweep sweep, u32 group, u32 pass, bool along_keys) {
  Walk walk;
  walk.work = work_of(sweep, group / sweep.splits);
  walk.steps = steps_of(plan, sweep, walk.work, along_keys);
  u32 pass_steps = sweep.pass_runs * sweep.run_steps * sweep.splits;
  walk.step = pass * pass_steps + group % sweep.splits;
  walk.stop = min(walk.step + pass_steps, walk.steps);
  if (thread_index == 0u) {
    if (pass == 0u) store_u32(saved_flag(sweep, group), 0u);
    was_saved = load_u32(saved_flag(sweep, group));
  }
  barrier();
  walk.has_saved = was_saved != 0u;
  return walk;
}

// A bit for each step of the run that has work. A thread looks at each.
FN u32 begin_run(Plan plan, Sweep sweep, Walk walk, bool along_keys) {
  barrier();
  if (thread_index == 0u) busy_steps = 0u;
  barrier();
  u32 step = walk.step + thread_index * sweep.splits;
  if (thread_index < sweep.run_steps && step < walk.stop) {
    if (tile_at(plan, sweep, walk.work, step, along_keys).piece.state != EMPTY) {
      shared_or(busy_steps, 1u << thread_index);
    }
  }
  barrier();
  return busy_steps;
}

FN Tile take_tile(Plan plan, Sweep sweep, Walk walk, INOUT(u32) busy, bool along_keys) {
  u32 step = walk.step + lowest_one(busy) * sweep.splits;
  busy &= busy - 1u;
  return tile_at(plan, sweep, walk.work, step, along_keys);
}

// Whether the pass has another run.
FN bool next_run(Sweep sweep, INOUT(Walk) walk) {
  walk.step += sweep.run_steps * sweep.splits;
  return walk.step < walk.stop;
}

FN void note_saving(Sweep sweep, u32 group, INOUT(Walk) walk) {
  if (thread_index == 0u) store_u32(saved_flag(sweep, group), 1u);
  walk.has_saved = true;
}
