// Bare random accesses, which bound any table that probes in the card's memory.

#include <cstdint>

#include "exported.cuh"

constexpr uint32_t THREADS = 256, IN_FLIGHT = 4;

// An access's place among `places`. limits.py computes the same.
__device__ uint32_t place(uint32_t access, uint32_t places) {
  uint32_t bits = access + 1;
  bits = (bits ^ bits >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return __umulhi(bits ^ bits >> 16, places);
}

// 2^shift neighbouring threads read one block, 16 bytes each. Every word holds 1.
__global__ void read_blocks(const uint4* memory, uint32_t blocks, uint32_t shift, uint32_t* wrong) {
  uint32_t thread = blockIdx.x * THREADS + threadIdx.x, lane = thread & ((1u << shift) - 1);
  uint32_t total = 0;
#pragma unroll
  for (uint32_t turn = 0; turn < IN_FLIGHT; ++turn) {
    uint64_t block = place((thread >> shift) * IN_FLIGHT + turn, blocks);
    uint4 words = memory[block << shift | lane];
    total += words.x + words.y + words.z + words.w;
  }
  if (total != 4 * IN_FLIGHT) *wrong = 1;
}

// Every word holds 0 at first. An insert waits for its swap's result, so this does too.
__global__ void swap_words(unsigned long long* memory, uint32_t words, uint32_t* wrong) {
  uint32_t thread = blockIdx.x * THREADS + threadIdx.x;
  if (atomicCAS(memory + place(thread, words), 0, 1) > 1) *wrong = 1;
}

// `accesses` is a multiple of THREADS * IN_FLIGHT, and `width` is 16 times a power of two.
EXPORTED random_reads(const uint4* memory, uint64_t bytes, uint64_t width, uint64_t accesses,
                      uint32_t* wrong) {
  return guarded([&] {
    uint32_t shift = __builtin_ctzll(width / 16);
    uint32_t groups = (accesses / IN_FLIGHT / THREADS) << shift;
    read_blocks<<<groups, THREADS>>>(memory, bytes / width, shift, wrong);
  });
}

EXPORTED random_swaps(unsigned long long* memory, uint64_t bytes, uint64_t accesses,
                      uint32_t* wrong) {
  return guarded([&] { swap_words<<<accesses / THREADS, THREADS>>>(memory, bytes / 8, wrong); });
}
