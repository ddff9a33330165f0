// The instructions that threads execute together or that finish later. The driver runs them, and
// kernels link to it. The last part takes the place of the kernels' own wrappers around PTX.

#pragma once

#pragma GCC visibility push(default)
namespace simulated {

// warp.cpp
unsigned shuffle(unsigned mask, unsigned value, unsigned lane);
unsigned ballot(unsigned mask, bool vote);
void ldmatrix(unsigned* words, unsigned row, unsigned matrices, bool is_transposed);
void mma(float* d, const unsigned* a, const unsigned* b, bool is_bf16);
unsigned narrow(float value, bool is_bf16);

// An operand is in registers if it has no descriptor.
struct Wgmma {
  float* d;
  unsigned columns;
  bool is_bf16;
  const unsigned* a_words;
  unsigned long long a, b;
  bool b_is_transposed, accumulates;
};

// wgmma.cpp
void wgmma(const Wgmma& product);

}  // namespace simulated

// grid.cpp
char* dynamic_shared();
unsigned shared_address(const void* place);
void named_barrier_sync(unsigned name, unsigned threads);
void named_barrier_arrive(unsigned name, unsigned threads);

// copies.cpp
void cp_async_16(unsigned to, unsigned long long from, bool is_read);
void cp_async_commit();
void cp_async_wait_for(unsigned pending);
void cp_async_hold(unsigned mbarrier);
void mbarrier_init(unsigned at, unsigned arrivals);
void mbarrier_arrive(unsigned at);
void mbarrier_arrive_expecting(unsigned at, unsigned bytes);
void mbarrier_wait(unsigned at, unsigned parity);
void tma_load(unsigned to, const void* map, unsigned x, unsigned y, unsigned z, unsigned w,
              unsigned mbarrier);

// wgmma.cpp
void wgmma_fence();
void wgmma_commit();
void wgmma_wait_for(unsigned pending);
#pragma GCC visibility pop

template <typename T>
T __shfl_sync(unsigned mask, T value, unsigned lane) {
  return __builtin_bit_cast(T, simulated::shuffle(mask, __builtin_bit_cast(unsigned, value), lane));
}
#define __shfl_xor_sync(mask, value, bits) __shfl_sync(mask, value, threadIdx.x ^ (bits))
#define __ballot_sync simulated::ballot
#define __any_sync(mask, vote) (simulated::ballot(mask, vote) != 0u)
#define __all_sync(mask, vote) (simulated::ballot(mask, vote) == ~0u)
#define __syncwarp() void(simulated::ballot(~0u, false))

template <unsigned PENDING>
void cp_async_wait() {
  cp_async_wait_for(PENDING);
}
template <bool TRANSPOSED>
void ldmatrix_x4(unsigned* words, unsigned row) {
  simulated::ldmatrix(words, row, 4, TRANSPOSED);
}
template <bool TRANSPOSED>
void ldmatrix_x2(unsigned* words, unsigned row) {
  simulated::ldmatrix(words, row, 2, TRANSPOSED);
}
template <bool IS_BF16>
void mma_m16n8k16(float* d, const unsigned* a, const unsigned* b) {
  simulated::mma(d, a, b, IS_BF16);
}
template <bool IS_BF16>
unsigned pack_pair(float low, float high) {
  return simulated::narrow(low, IS_BF16) | simulated::narrow(high, IS_BF16) << 16;
}
inline float exp2_approx(float x) { return x < -126.0f ? 0.0f : __builtin_exp2f(x); }

template <unsigned PENDING>
void wgmma_wait() {
  wgmma_wait_for(PENDING);
}
template <bool IS_BF16, unsigned COLUMNS>
void wgmma_from_shared(float* d, unsigned long long a, unsigned long long b, bool adds) {
  simulated::wgmma({d, COLUMNS, IS_BF16, nullptr, a, b, false, adds});
}
template <bool IS_BF16, unsigned COLUMNS>
void wgmma_from_registers(float* d, const unsigned* a, unsigned long long b) {
  simulated::wgmma({d, COLUMNS, IS_BF16, a, 0, b, true, true});
}

// These speak to NVIDIA's compiler or to the memory system, neither of which is simulated.
template <typename T>
void pin_registers(T&) {}
template <unsigned COUNT>
void shrink_registers() {}
template <unsigned COUNT>
void grow_registers() {}
inline void fence_async_proxy() {}
