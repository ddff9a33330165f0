// cuCollections' tables at one probing setting: SCHEME, with LANES threads to a key and BUCKET
// slots to a bucket. Work is queued on the default stream. All ones mean no key and no value.

#include <thrust/iterator/discard_iterator.h>

#include <cstdint>
#include <cuco/static_map.cuh>
#include <cuco/static_set.cuh>
#include <cuco/utility/reduction_functors.cuh>

#include "exported.cuh"

template <class Key>
using Probing = cuco::SCHEME<LANES, cuco::default_hash_function<Key>>;

struct Table {
  virtual ~Table() = default;
  virtual void clear() = 0;
  virtual uint64_t size() = 0;
  virtual void insert(const void* rows, uint64_t count, void* is_new) = 0;
  virtual void sum(const void*, uint64_t) { throw std::logic_error("a set has no values"); }
  virtual void find(const void*, uint64_t, void*) { throw std::logic_error("a set has no values"); }
};

// Its rows are pairs, which it reads faster than two arrays.
template <class Word>
struct Map final : Table {
  using Pair = cuco::pair<Word, Word>;
  cuco::static_map<Word, Word, cuco::extent<size_t>, cuda::thread_scope_device,
                   cuda::std::equal_to<Word>, Probing<Word>, cuco::cuda_allocator<Pair>,
                   cuco::storage<BUCKET>>
      map;

  // Sums are fastest when an empty slot's value is their identity.
  Map(size_t slots, bool for_sums)
      : map(slots, cuco::empty_key<Word>{~Word{0}},
            cuco::empty_value<Word>{for_sums ? Word{0} : ~Word{0}}) {}

  void clear() override { map.clear(); }
  uint64_t size() override { return map.size(); }
  void insert(const void* rows, uint64_t count, void*) override {
    auto pairs = static_cast<const Pair*>(rows);
    map.insert_async(pairs, pairs + count);
  }
  void sum(const void* rows, uint64_t count) override {
    auto pairs = static_cast<const Pair*>(rows);
    map.insert_or_apply_async(pairs, pairs + count, Word{0}, cuco::reduce::plus{});
  }
  void find(const void* rows, uint64_t count, void* values) override {
    auto keys = static_cast<const Word*>(rows);
    map.find_async(keys, keys + count, static_cast<Word*>(values));
  }
};

struct Set final : Table {
  cuco::static_set<uint64_t, cuco::extent<size_t>, cuda::thread_scope_device,
                   cuda::std::equal_to<uint64_t>, Probing<uint64_t>, cuco::cuda_allocator<uint64_t>,
                   cuco::storage<BUCKET>>
      set;

  explicit Set(size_t slots) : set(slots, cuco::empty_key<uint64_t>{~uint64_t{0}}) {}

  void clear() override { set.clear(); }
  uint64_t size() override { return set.size(); }
  void insert(const void* rows, uint64_t count, void* is_new) override {
    auto keys = static_cast<const uint64_t*>(rows);
    set.insert_and_find_async(keys, keys + count, thrust::make_discard_iterator(),
                              static_cast<bool*>(is_new));
  }
};

EXPORTED create_map(uint64_t word_bytes, uint64_t slots, uint64_t for_sums, Table** table) {
  return guarded([&] {
    if (word_bytes == 4) {
      *table = new Map<uint32_t>(slots, for_sums);
    } else {
      *table = new Map<uint64_t>(slots, for_sums);
    }
  });
}

EXPORTED create_set(uint64_t slots, Table** table) {
  return guarded([&] { *table = new Set(slots); });
}

EXPORTED destroy(Table* table) {
  return guarded([&] { delete table; });
}

EXPORTED clear(Table* table) {
  return guarded([&] { table->clear(); });
}

EXPORTED size(Table* table, uint64_t* keys) {
  return guarded([&] { *keys = table->size(); });
}

EXPORTED insert(Table* table, const void* rows, uint64_t count, void* is_new) {
  return guarded([&] { table->insert(rows, count, is_new); });
}

EXPORTED sum(Table* table, const void* rows, uint64_t count, void*) {
  return guarded([&] { table->sum(rows, count); });
}

EXPORTED find(Table* table, const void* keys, uint64_t count, void* values) {
  return guarded([&] { table->find(keys, count, values); });
}
