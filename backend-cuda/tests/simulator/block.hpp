// The block that is running, as its instructions see it.

#pragma once

#include <cstring>

#include "instructions.hpp"
#include "simulator.hpp"

constexpr unsigned WARP = 32, MOST_THREADS = 1024;

unsigned this_thread();

// Threads that wait for the same thing.
struct Sleepers {
  // Stops this thread until `wake`.
  void join();
  void wake();

  std::vector<unsigned> threads;
};

// Runs `work` at some later time, and at the latest when no thread can go on.
void later(std::function<void()> work);

// The host's address of these bytes of shared memory, which must be aligned to their size.
char* shared_bytes(unsigned address, unsigned bytes);

// Where the 128-byte swizzle puts a byte: bits 7 to 9 of its address flip bits 4 to 6.
inline unsigned swizzled(unsigned address) { return address ^ (address >> 3 & 0x70); }

// Waits for all lanes of the warp to bring an `own`, and has one of them `act` on all 32.
void meet_warp(void* own, void (*act)(void* const* lanes));

template <typename T, void (*act)(T* const* lanes)>
void as_a_warp(T& own) {
  meet_warp(&own, [](void* const* lanes) { act(reinterpret_cast<T* const*>(lanes)); });
}

float widen(unsigned half, bool is_bf16);

// The 16 by 16 matrix `a` of a warp's product, from one lane's four words.
void place_fragment(float (&a)[16][16], unsigned lane, const unsigned* words, bool is_bf16);

// Each checks that the block has left nothing unfinished, and forgets it.
void end_copies();
void end_products();
