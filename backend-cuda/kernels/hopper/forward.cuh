// Attention forward on sm_90a.
//
// A masked key has a weight of zero, but a tensor core still multiplies its row of V, and zero
// times NaN is NaN. So a block whose sums are not finite sweeps its keys once more, carefully: it
// loads zeros for such rows, and spoils only the queries that keep them. The others get the same
// bits as if V had been finite.

// Together they are all that the block has at its start: 168 for each thread.
constexpr u32 LOADER_REGISTERS = 72u, COMPUTER_REGISTERS = 216u;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    entry(const __grid_constant__ Parameter parameter) {
  const Block block = find_block(parameter);
  if (parameter.own.is_packed != 0u && block.side(0u).rows == 0u) return;
  if (thread_index == 0u) {
    shared().k_ring.init();
    shared().v_ring.init();
    shared().is_spoiled = 0u;
    fence_async_proxy();
  }
  barrier();

  u32 step = 0u;
  bool is_careful = false;
  if (thread_index < WARPGROUP) {
    shrink_registers<LOADER_REGISTERS>();
    load_queries(parameter.own.call, block);
    do {
      load_sweep(parameter, block, is_careful, step);
      is_careful = needs_care(is_careful);
    } while (is_careful);
  } else {
    grow_registers<COMPUTER_REGISTERS>();
    do {
      compute_sweep(parameter.own, block, is_careful, step);
      is_careful = needs_care(is_careful);
    } while (is_careful);
  }
}
