// Copies into shared memory that finish later (cp.async, and Hopper's TMA), and the mbarriers that
// tell when.
//
// A copy spoils its destination with NaN when it starts, and is made late. So a kernel gets a wrong
// answer if it reads the new bytes too early, or the old ones too late.

#include <map>
#include <utility>

#include "block.hpp"

namespace {

struct Mbarrier {
  // Ends the phase if nothing is missing.
  void count(int arrived, int copied) {
    missing -= arrived, missing_bytes -= copied;
    require(missing >= 0, "an mbarrier gets no more arrivals than it counts");
    if (missing != 0 || missing_bytes != 0) return;
    missing = arrivals, parity ^= 1;
    waiting.wake();
  }

  int arrivals, missing, missing_bytes = 0;
  unsigned parity = 0;
  Sleepers waiting = {};
};

std::map<unsigned, Mbarrier> mbarriers;

Mbarrier& mbarrier_at(unsigned at) {
  auto found = mbarriers.find(at);
  require(found != mbarriers.end(), "an mbarrier is initialized before its use");
  return found->second;
}

// Of 16 bytes, which are zeros if it has no source.
struct Copy {
  char* to;
  const char* from;
};

Copy start_copy(unsigned to, const char* from) {
  require(reinterpret_cast<uintptr_t>(from) % 16 == 0, "a copy's source is aligned");
  return {static_cast<char*>(std::memset(shared_bytes(to, 16), 0xff, 16)), from};
}

void finish(const std::vector<Copy>& all) {
  for (auto [to, from] : all) from ? std::memcpy(to, from, 16) : std::memset(to, 0, 16);
}

struct Copies {
  std::vector<Copy> open;
  std::deque<std::vector<Copy>> committed;
} copies[MOST_THREADS];
bool has_copies;

// What this driver keeps in the 128 opaque bytes of a tensor map: four axes of 16-bit elements.
struct TensorMap {
  static constexpr uint64_t MARK = 0x70616d726f736e65;
  uint64_t mark;
  const char* address;
  uint64_t sizes[4], strides[3];
  unsigned rows;
};

}  // namespace

void mbarrier_init(unsigned at, unsigned arrivals) {
  shared_bytes(at, 8);
  mbarriers.insert_or_assign(at, Mbarrier{int(arrivals), int(arrivals)});
}

void mbarrier_arrive(unsigned at) { mbarrier_at(at).count(1, 0); }
void mbarrier_arrive_expecting(unsigned at, unsigned bytes) { mbarrier_at(at).count(1, -bytes); }

void mbarrier_wait(unsigned at, unsigned parity) {
  for (Mbarrier& mbarrier = mbarrier_at(at); mbarrier.parity == parity;) mbarrier.waiting.join();
}

void cp_async_16(unsigned to, unsigned long long from, bool is_read) {
  has_copies = true;
  const char* source = is_read ? reinterpret_cast<const char*>(from) : nullptr;
  copies[this_thread()].open.push_back(start_copy(to, source));
}

void cp_async_commit() {
  Copies& own = copies[this_thread()];
  has_copies = true;
  own.committed.emplace_back().swap(own.open);
}

void cp_async_wait_for(unsigned pending) {
  auto& groups = copies[this_thread()].committed;
  for (; groups.size() > pending; groups.pop_front()) finish(groups.front());
}

void cp_async_hold(unsigned at) {
  ++mbarrier_at(at).missing;
  later([at, held = std::exchange(copies[this_thread()].open, {})] {
    finish(held);
    mbarrier_arrive(at);
  });
}

void tma_load(unsigned to, const void* opaque, unsigned x, unsigned y, unsigned z, unsigned w,
              unsigned mbarrier) {
  const TensorMap& map = *static_cast<const TensorMap*>(opaque);
  require(reinterpret_cast<uintptr_t>(opaque) % 64 == 0 && map.mark == TensorMap::MARK,
          "a tensor map is aligned, and was made by the driver");
  require(to % 1024 == 0 && x % 8 == 0, "a swizzled box is aligned");
  std::vector<Copy> box;
  for (uint64_t row = 0; row < map.rows; ++row) {
    for (uint64_t column = 0; column < 64; column += 8) {
      bool is_inside = x + column < map.sizes[0] && y + row < map.sizes[1] && z < map.sizes[2] &&
                       w < map.sizes[3];
      uint64_t offset =
          2 * (x + column) + (y + row) * map.strides[0] + z * map.strides[1] + w * map.strides[2];
      box.push_back(start_copy(swizzled(to + 128 * row + 2 * column),
                               is_inside ? map.address + offset : nullptr));
    }
  }
  later([mbarrier, box = std::move(box)] {
    finish(box);
    mbarrier_at(mbarrier).count(0, 16 * box.size());
  });
}

void end_copies() {
  mbarriers.clear();
  if (!std::exchange(has_copies, false)) return;
  for (Copies& own : copies) own = {};
}

API cuTensorMapEncodeTiled(TensorMap* map, int type, unsigned rank, const char* address,
                           const uint64_t* sizes, const uint64_t* strides, const unsigned* box,
                           const unsigned* steps, int interleave, int swizzle, int, int fill) {
  enum { UINT16 = 1, SWIZZLE_128B = 3 };
  Call call;
  require(call.context.architecture >= 90, "the card has tensor maps");
  require(type == UINT16 && rank == 4 && !interleave && swizzle == SWIZZLE_128B && !fill &&
              sizes[0] % 8 == 0 && box[0] == 64 && box[1] <= 256 && box[2] == 1 && box[3] == 1,
          "a tensor map is of the one kind that is simulated");
  require(
      reinterpret_cast<uintptr_t>(map) % 64 == 0 && reinterpret_cast<uintptr_t>(address) % 16 == 0,
      "a tensor map and its elements are aligned");
  *map = {TensorMap::MARK, address, {}, {}, box[1]};
  for (unsigned axis = 0; axis < 4; ++axis) {
    require(sizes[axis] >= 1 && sizes[axis] <= 1ull << 32 && steps[axis] == 1, "sizes are valid");
    map->sizes[axis] = sizes[axis];
    if (axis == 3) break;
    require(strides[axis] % 16 == 0 && strides[axis] < 1ull << 40, "strides are valid");
    map->strides[axis] = strides[axis];
  }
  return SUCCESS;
}
