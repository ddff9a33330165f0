// Forward's way through its runs, for forward.glsl and decode.glsl.

KERNEL {
  Call call = args.call;
  Walk walk = begin_walk(call.plan, call.sweep, group_index, pass_index, true);
  if (walk.step >= walk.stop) return;
  do {
    u32 busy = begin_run(call.plan, call.sweep, walk, true);
    if (busy != 0u) {
      Running running;
      start_running(running);
      do {
        attend_tile(call, take_tile(call.plan, call.sweep, walk, busy, true), running);
      } while (busy != 0u);
      save_run(call.sweep, group_index, walk, running);
    }
  } while (next_run(call.sweep, walk));
}
