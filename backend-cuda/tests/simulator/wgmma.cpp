// Hopper's products of a warpgroup, m64nNk16, of which each warp makes 16 rows.
//
// A product runs only when it is waited for. So a kernel that reads its result early, or lets an
// operand change meanwhile, gets a wrong answer.

#include <utility>

#include "block.hpp"

namespace {

using simulated::Wgmma;

struct Products {
  bool is_fenced;
  std::vector<Wgmma> open;
  std::deque<std::vector<Wgmma>> committed;
} products[MOST_THREADS];
bool has_products;

// A matrix in shared memory, as a descriptor gives it.
struct Described {
  explicit Described(uint64_t bits)
      : start((bits & 0x3fff) << 4),
        leading((bits >> 16 & 0x3fff) << 4),
        stride((bits >> 32 & 0x3fff) << 4) {
    require((bits & ~0x3fff'3fff'3fffull) == 1ull << 62,
            "a descriptor has the 128-byte swizzle, and no base offset");
  }

  // The eight elements from `column` on, in a row of 128 bytes. Groups of 8 rows lie `stride`
  // apart, and each further 64 columns `leading`.
  void read(float* eight, unsigned row, unsigned column, bool is_bf16) const {
    unsigned at =
        start + row / 8 * stride + row % 8 * 128 + column / 64 * leading + column % 64 * 2;
    uint16_t halves[8];
    std::memcpy(halves, shared_bytes(swizzled(at), 16), 16);
    for (unsigned i = 0; i < 8; ++i) eight[i] = widen(halves[i], is_bf16);
  }

  unsigned start, leading, stride;
};

void multiply_rows(const Wgmma* const* lanes) {
  static float a[16][16], b[16][256], d[16][256];
  const Wgmma& first = *lanes[0];
  const unsigned columns = first.columns, first_row = this_thread() / WARP % 4 * 16;
  for (unsigned lane = 0; lane < WARP; ++lane) {
    require(lanes[lane]->a == first.a && lanes[lane]->b == first.b, "lanes agree on descriptors");
    if (first.a_words) {
      place_fragment(a, lane, lanes[lane]->a_words, first.is_bf16);
    } else {
      unsigned row = lane / 2, k = lane % 2 * 8;
      Described(first.a).read(&a[row][k], first_row + row, k, first.is_bf16);
    }
  }
  const Described described(first.b);
  for (unsigned k = 0; k < 16; k += first.b_is_transposed ? 1 : 8) {
    for (unsigned n = 0; n < columns; n += first.b_is_transposed ? 8 : 1) {
      if (first.b_is_transposed) {
        described.read(&b[k][n], k, n, first.is_bf16);
      } else {
        float eight[8];
        described.read(eight, n, k, first.is_bf16);
        for (unsigned i = 0; i < 8; ++i) b[k + i][n] = eight[i];
      }
    }
  }

  std::memset(d, 0, sizeof d);
  for (unsigned row = 0; row < 16; ++row)
    for (unsigned k = 0; k < 16; ++k)
      for (unsigned n = 0; n < columns; ++n) d[row][n] += a[row][k] * b[k][n];
  for (unsigned lane = 0; lane < WARP; ++lane) {
    float* own = lanes[lane]->d;
    for (unsigned i = 0; i < columns / 2; ++i) {
      float sum = d[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2];
      own[i] = first.accumulates ? own[i] + sum : sum;
    }
  }
}

void run_group(std::vector<Wgmma>* const* lanes) {
  for (size_t i = 0; i < lanes[0]->size(); ++i) {
    const Wgmma* product[WARP];
    for (unsigned lane = 0; lane < WARP; ++lane) {
      require(lanes[lane]->size() == lanes[0]->size(), "all lanes start the same products");
      product[lane] = &(*lanes[lane])[i];
    }
    multiply_rows(product);
  }
}

}  // namespace

void wgmma_fence() { products[this_thread()].is_fenced = has_products = true; }

void simulated::wgmma(const Wgmma& product) {
  require(products[this_thread()].is_fenced, "a fence comes before each group of products");
  require(product.columns % 8 == 0 && product.columns <= 256, "a product's shape exists");
  products[this_thread()].open.push_back(product);
}

void wgmma_commit() {
  Products& own = products[this_thread()];
  own.committed.emplace_back().swap(own.open);
  own.is_fenced = false;
}

void wgmma_wait_for(unsigned pending) {
  auto& groups = products[this_thread()].committed;
  for (; groups.size() > pending; groups.pop_front())
    as_a_warp<std::vector<Wgmma>, run_group>(groups.front());
}

void end_products() {
  if (!std::exchange(has_products, false)) return;
  for (Products& own : products)
    require(own.open.empty() && own.committed.empty(), "a block waits for its products");
}
