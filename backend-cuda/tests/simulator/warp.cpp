// The instructions that a warp executes as one, with the fragments of the PTX specification.

#include <cmath>

#include "block.hpp"

namespace {

struct Exchange {
  unsigned given, source, taken;
};

void exchange(Exchange* const* lanes) {
  for (unsigned lane = 0; lane < WARP; ++lane)
    lanes[lane]->taken = lanes[lanes[lane]->source % WARP]->given;
}

void count_votes(Exchange* const* lanes) {
  unsigned votes = 0;
  for (unsigned lane = 0; lane < WARP; ++lane) votes |= lanes[lane]->given << lane;
  for (unsigned lane = 0; lane < WARP; ++lane) lanes[lane]->taken = votes;
}

struct MatrixLoad {
  unsigned* words;
  unsigned row, matrices;
  bool is_transposed;
};

void load_matrices(MatrixLoad* const* lanes) {
  for (unsigned matrix = 0; matrix < lanes[0]->matrices; ++matrix) {
    uint16_t m[8][8];
    for (unsigned row = 0; row < 8; ++row)
      std::memcpy(m[row], shared_bytes(lanes[8 * matrix + row]->row, 16), 16);
    for (unsigned lane = 0; lane < WARP; ++lane) {
      unsigned g = lane / 4, c = lane % 4 * 2;
      lanes[lane]->words[matrix] = lanes[0]->is_transposed ? m[c][g] | unsigned(m[c + 1][g]) << 16
                                                           : m[g][c] | unsigned(m[g][c + 1]) << 16;
    }
  }
}

struct Mma {
  float* d;
  const unsigned *a, *b;
  bool is_bf16;
};

void multiply_fragments(Mma* const* lanes) {
  float a[16][16], b[16][8], d[16][8] = {};
  bool is_bf16 = lanes[0]->is_bf16;
  for (unsigned lane = 0; lane < WARP; ++lane) {
    place_fragment(a, lane, lanes[lane]->a, is_bf16);
    for (unsigned i = 0; i < 4; ++i)
      b[lane % 4 * 2 + i % 2 + i / 2 * 8][lane / 4] =
          widen(lanes[lane]->b[i / 2] >> i % 2 * 16, is_bf16);
  }
  for (unsigned row = 0; row < 16; ++row)
    for (unsigned k = 0; k < 16; ++k)
      for (unsigned column = 0; column < 8; ++column) d[row][column] += a[row][k] * b[k][column];
  for (unsigned lane = 0; lane < WARP; ++lane)
    for (unsigned i = 0; i < 4; ++i)
      lanes[lane]->d[i] += d[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
}

template <void (*act)(Exchange* const*)>
unsigned among_all_lanes(unsigned mask, Exchange own) {
  require(mask == ~0u, "a shuffle or a vote is among all lanes");
  as_a_warp<Exchange, act>(own);
  return own.taken;
}

}  // namespace

float widen(unsigned half, bool is_bf16) {
  // The compiler's conversion is a call, and slow.
  static const std::vector<float> from_f16 = [] {
    std::vector<float> all(1 << 16);
    for (unsigned i = 0; i < all.size(); ++i) all[i] = __builtin_bit_cast(_Float16, uint16_t(i));
    return all;
  }();
  return is_bf16 ? __builtin_bit_cast(float, half << 16) : from_f16[half & 0xffff];
}

void place_fragment(float (&a)[16][16], unsigned lane, const unsigned* words, bool is_bf16) {
  for (unsigned i = 0; i < 8; ++i)
    a[lane / 4 + i / 2 % 2 * 8][lane % 4 * 2 + i % 2 + i / 4 * 8] =
        widen(words[i / 2] >> i % 2 * 16, is_bf16);
}

unsigned simulated::narrow(float value, bool is_bf16) {
  if (std::isnan(value)) return 0x7fff;
  if (!is_bf16) return __builtin_bit_cast(uint16_t, _Float16(value));
  unsigned bits = __builtin_bit_cast(unsigned, value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

unsigned simulated::shuffle(unsigned mask, unsigned value, unsigned lane) {
  return among_all_lanes<exchange>(mask, {value, lane, 0});
}

unsigned simulated::ballot(unsigned mask, bool vote) {
  return among_all_lanes<count_votes>(mask, {vote, 0, 0});
}

void simulated::ldmatrix(unsigned* words, unsigned row, unsigned matrices, bool is_transposed) {
  MatrixLoad own{words, row, matrices, is_transposed};
  as_a_warp<MatrixLoad, load_matrices>(own);
}

void simulated::mma(float* d, const unsigned* a, const unsigned* b, bool is_bf16) {
  Mma own{d, a, b, is_bf16};
  as_a_warp<Mma, multiply_fragments>(own);
}
