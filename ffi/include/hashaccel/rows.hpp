// Groups, partitions, joins and slot reservation. Include <hashaccel.hpp> for them.
#ifndef HASHACCEL_ROWS_HPP
#define HASHACCEL_ROWS_HPP

#include <hashaccel/keys.hpp>
#include <initializer_list>

namespace hashaccel {

namespace detail {

// The type that some outputs share.
inline uint32_t shared_dtype(std::initializer_list<Ids> outputs) {
  uint32_t dtype = 0;
  for (const Ids& ids : outputs) {
    if (dtype && ids.dtype && ids.dtype != dtype)
      throw Error(HASHACCEL_INVALID_ARGUMENT, "the outputs mix int32_t and int64_t");
    if (ids.dtype) dtype = ids.dtype;
  }
  return dtype;
}

inline hashaccel_group_outputs group_outputs(Ids offsets, Ids rows, Ids ids) {
  return {sizeof(hashaccel_group_outputs),
          offsets.array,
          rows.array,
          ids.array,
          shared_dtype({offsets, rows, ids}),
          0};
}

}  // namespace detail

// The rows of group g are rows[offsets[g]] up to rows[offsets[g + 1]].
struct Groups {
  std::vector<int64_t> offsets, rows;
};

// Gives the number of groups. `offsets` has room for one more than the rows.
inline uint64_t group(const StreamRef& on, const Rows& keys, Ids offsets, Ids rows, Ids ids = {}) {
  const auto out = detail::group_outputs(offsets, rows, ids);
  uint64_t groups = 0;
  check(hashaccel_group(on.stream(), &keys.raw, &out, &groups));
  return groups;
}

inline Groups group(const StreamRef& on, const Rows& keys) {
  Groups groups{std::vector<int64_t>(keys.size() + 1), std::vector<int64_t>(keys.size())};
  groups.offsets.resize(group(on, keys, groups.offsets, groups.rows) + 1);
  groups.rows.resize(std::size_t(groups.offsets.back()));
  return groups;
}

inline void partition(const StreamRef& on, const Rows& keys, uint32_t shards, Ids offsets, Ids rows,
                      Ids ids = {}) {
  const auto out = detail::group_outputs(offsets, rows, ids);
  check(hashaccel_partition(on.stream(), &keys.raw, shards, &out));
}

inline Groups partition(const StreamRef& on, const Rows& keys, uint32_t shards) {
  Groups groups{std::vector<int64_t>(std::size_t(shards) + 1), std::vector<int64_t>(keys.size())};
  partition(on, keys, shards, groups.offsets, groups.rows);
  groups.rows.resize(std::size_t(groups.offsets.back()));
  return groups;
}

enum class JoinKind : uint32_t {
  inner = HASHACCEL_JOIN_INNER,
  left = HASHACCEL_JOIN_LEFT,
  semi = HASHACCEL_JOIN_SEMI,
  anti = HASHACCEL_JOIN_ANTI,
};

// A join that is counted, and whose pairs can be taken whole or in pieces.
class Matches {
 public:
  // Takes a C handle over.
  Matches(const StreamRef& on, hashaccel_matches* matches) : on_(on), matches_(matches) {}

  uint64_t size() const {
    uint64_t pairs = 0;
    check(hashaccel_matches_get_count(get(), &pairs));
    return pairs;
  }
  // Fills the outputs with the pairs from `first` on.
  void write(uint64_t first, Ids left, Ids right = {}) const { write(on_, first, left, right); }
  void write(const StreamRef& on, uint64_t first, Ids left, Ids right = {}) const {
    const hashaccel_pair_outputs out{sizeof out, left.array, right.array,
                                     detail::shared_dtype({left, right}), 0};
    check(hashaccel_matches_write(on.stream(), get(), first, &out));
  }
  // Every pair's left row and right row.
  std::pair<std::vector<int64_t>, std::vector<int64_t>> pairs() const {
    std::pair<std::vector<int64_t>, std::vector<int64_t>> all(size(), size());
    write(0, all.first, all.second);
    return all;
  }
  const hashaccel_matches* get() const noexcept { return matches_.get(); }

 private:
  StreamRef on_;
  detail::Owner<hashaccel_matches, hashaccel_matches_destroy> matches_;
};

// The right side of a join, for any number of left sides.
class JoinTable {
 public:
  // `flags` is HASHACCEL_JOIN_NULLS_EQUAL, or 0.
  JoinTable(const StreamRef& on, const Rows& right, uint32_t flags = 0) : on_(on) {
    const hashaccel_join_options options{sizeof options, flags, 0};
    table_.reset(detail::make<hashaccel_join_table>(hashaccel_join_table_create, on.stream(),
                                                    &right.raw, &options));
  }
  Matches probe(const Rows& left, JoinKind kind = JoinKind::inner) const {
    return probe(on_, left, kind);
  }
  Matches probe(const StreamRef& on, const Rows& left, JoinKind kind = JoinKind::inner) const {
    return {on, detail::make<hashaccel_matches>(hashaccel_join_table_probe, on.stream(), get(),
                                                &left.raw, uint32_t(kind))};
  }
  const hashaccel_join_table* get() const noexcept { return table_.get(); }

 private:
  StreamRef on_;
  detail::Owner<hashaccel_join_table, hashaccel_join_table_destroy> table_;
};

inline Matches join(const StreamRef& on, const Rows& left, const Rows& right,
                    JoinKind kind = JoinKind::inner) {
  return JoinTable(on, right).probe(left, kind);
}

// A reservation of slots in the caller's own buckets, which `run` updates in place.
class SlotReservation {
 public:
  using Input = Span<const uint32_t>;
  using Output = Span<uint32_t>;

  SlotReservation(uint32_t bucket_size, Output fill, Input start, Input step) {
    buckets_.bucket_size = bucket_size, buckets_.fill = fill.array();
    requests_.start = start.array(), requests_.step = step.array();
  }
  SlotReservation& occupancy(Output words) { return buckets_.occupancy = words.array(), *this; }
  SlotReservation& active(Input flags) {
    return requests_.active = flags.array(), requests_.flags = 0, *this;
  }
  // The forms for bytes are templates only so that `{}` is not ambiguous.
  template <class = void>
  SlotReservation& active(Span<const uint8_t> flags) {
    return requests_.active = flags.array(), requests_.flags = HASHACCEL_SLOTS_BYTE_FLAGS, *this;
  }
  SlotReservation& max_probes(uint64_t buckets) { return requests_.max_probes = buckets, *this; }
  void run(const StreamRef& on, Output bucket, Output slot, Output placed) const {
    reserve(on, bucket, slot, placed.array(), 0);
  }
  template <class = void>
  void run(const StreamRef& on, Output bucket, Output slot, Span<uint8_t> placed) const {
    reserve(on, bucket, slot, placed.array(), HASHACCEL_SLOTS_BYTE_FLAGS);
  }

 private:
  void reserve(const StreamRef& on, Output bucket, Output slot, hashaccel_array placed,
               uint32_t flags) const {
    const hashaccel_slot_outputs out{sizeof out, bucket.array(), slot.array(), placed, flags, 0};
    check(hashaccel_reserve_slots(on.stream(), &buckets_, &requests_, &out));
  }

  hashaccel_buckets buckets_ = detail::sized<hashaccel_buckets>();
  hashaccel_slot_requests requests_ = detail::sized<hashaccel_slot_requests>();
};

}  // namespace hashaccel

#endif  // HASHACCEL_ROWS_HPP
