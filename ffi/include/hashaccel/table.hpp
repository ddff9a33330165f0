// Sets, maps and indexes. Include <hashaccel.hpp> for them.
#ifndef HASHACCEL_TABLE_HPP
#define HASHACCEL_TABLE_HPP

#include <hashaccel/keys.hpp>

namespace hashaccel {

enum class OnDuplicate : uint32_t {
  first = HASHACCEL_ON_DUPLICATE_FIRST,
  any = HASHACCEL_ON_DUPLICATE_ANY,
  last = HASHACCEL_ON_DUPLICATE_LAST,
  sum = HASHACCEL_ON_DUPLICATE_SUM,
  min = HASHACCEL_ON_DUPLICATE_MIN,
  max = HASHACCEL_ON_DUPLICATE_MAX,
};

class TableOptions {
 public:
  TableOptions& capacity(uint64_t keys) { return raw.capacity = keys, *this; }
  TableOptions& fixed() { return raw.flags |= HASHACCEL_TABLE_FIXED, *this; }
  TableOptions& load(double load) { return raw.load = load, *this; }
  TableOptions& seed(uint64_t seed) {
    return raw.flags |= HASHACCEL_TABLE_SEEDED, raw.seed = seed, *this;
  }
  hashaccel_table_options raw = detail::sized<hashaccel_table_options>();
};

// The outputs of a call on rows, and the stream to run it on in place of the table's.
template <class V = uint8_t>
class RowOutputs {
 public:
  RowOutputs& is_new(Flags flags) { return raw.is_new = flags.array(), *this; }
  RowOutputs& refused(Flags flags) { return raw.refused = flags.array(), *this; }
  RowOutputs& won(Flags flags) { return raw.won = flags.array(), *this; }
  RowOutputs& found(Flags flags) { return raw.found = flags.array(), *this; }
  RowOutputs& erased(Flags flags) { return raw.erased = flags.array(), *this; }
  RowOutputs& values(Span<V> values) { return raw.values = values.array(), *this; }
  RowOutputs& ids(Ids ids) { return raw.ids = ids.array, raw.id_dtype = ids.dtype, *this; }
  RowOutputs& on(const StreamRef& on) { return stream = on.stream(), *this; }
  hashaccel_row_outputs raw = detail::sized<hashaccel_row_outputs>();
  const hashaccel_stream* stream = nullptr;
};

namespace detail {

// What the three tables share. Keys are compared as bytes, so K should have no padding.
template <class Self, uint32_t kind, class K, class V>
class Table {
 public:
  static_assert(std::is_trivially_copyable_v<K> && sizeof(K) <= 256,
                "a key is plain data of up to 256 bytes");
  static_assert(std::is_trivially_copyable_v<V> && sizeof(V) <= 256,
                "a value is plain data of up to 256 bytes");
  using Outputs = RowOutputs<V>;

  explicit Table(const StreamRef& on, const TableOptions& options = {}) : on_(on) {
    const auto raw = typed(options);
    table_.reset(make<hashaccel_table>(hashaccel_table_create, on.stream(), &raw));
  }
  // Takes a C handle over.
  Table(const StreamRef& on, hashaccel_table* table) : on_(on), table_(table) {}

  // A saved table, with its saved options unless there are others.
  static Self load(const StreamRef& on, const std::string& path,
                   const std::optional<TableOptions>& options = {}) {
    auto raw = typed(options.value_or(TableOptions()));
    if (!options) raw.flags = HASHACCEL_TABLE_AS_SAVED;
    return Self(on, make<hashaccel_table>(hashaccel_table_load, on.stream(), path.c_str(), &raw));
  }
  void save(const std::string& path) const {
    check(hashaccel_table_save(stream(), get(), path.c_str()));
  }

  // Whether each row removed its key.
  std::vector<uint8_t> erase(const RowsOf<K>& rows) {
    std::vector<uint8_t> erased(rows.size());
    erase(rows, Outputs().erased(erased));
    return erased;
  }
  void erase(const RowsOf<K>& rows, const Outputs& out) {
    check(hashaccel_table_erase(stream(out), get(), &rows.raw, &out.raw));
  }
  void clear() { clear(on_); }
  void clear(const StreamRef& on) { check(hashaccel_table_clear(on.stream(), get())); }
  void reserve(uint64_t capacity) { check(hashaccel_table_reserve(stream(), get(), capacity)); }
  // Gives the bytes. `flags` has any of HASHACCEL_SCRATCH_COLUMNS and _SIZE_ONLY.
  uint64_t reserve_scratch(uint64_t rows, uint32_t flags = 0) const {
    return reserve_scratch(on_, rows, flags);
  }
  uint64_t reserve_scratch(const StreamRef& on, uint64_t rows, uint32_t flags = 0) const {
    uint64_t bytes = 0;
    check(hashaccel_table_reserve_scratch(on.stream(), get(), rows, flags, &bytes));
    return bytes;
  }

  uint64_t size() const { return info().length; }
  hashaccel_table_info info() const {
    auto info = sized<hashaccel_table_info>();
    check(hashaccel_table_get_info(stream(), get(), &info));
    return info;
  }
  hashaccel_probe_lengths probe_lengths() const {
    auto lengths = sized<hashaccel_probe_lengths>();
    check(hashaccel_table_get_probe_lengths(stream(), get(), &lengths));
    return lengths;
  }
  // Fills the starts of those arrays that are given, and gives the rows that an export has.
  uint64_t export_to(Span<K> keys = {}, Span<V> values_or_live = {}) const {
    return export_with(keys, values_or_live, 0);
  }
  hashaccel_table* get() const noexcept { return table_.get(); }

 protected:
  void put(const Rows& rows, Span<const V> values, uint32_t on_duplicate, const Outputs& out) {
    auto raw = rows.raw;
    auto options = sized<hashaccel_insert_options>();
    raw.values = values.array(), options.on_duplicate = on_duplicate;
    check(hashaccel_table_insert(stream(out), get(), &raw, &options, &out.raw));
  }
  void look_up(const Rows& rows, const hashaccel_find_options* options, const Outputs& out) const {
    check(hashaccel_table_find(stream(out), get(), &rows.raw, options, &out.raw));
  }
  std::pair<std::vector<K>, std::vector<V>> exported() const {
    std::pair<std::vector<K>, std::vector<V>> all;
    const auto resize = [&all](uint64_t rows) {
      all.first.resize(rows), all.second.resize(kind == HASHACCEL_SET ? 0 : rows);
    };
    // Another thread may insert between the count and the copy. Spare room outgrows one that goes
    // on.
    uint64_t rows = export_to();
    while (rows > all.first.size()) {
      resize(rows + all.first.size() / 4);
      rows = export_with(all.first, all.second, HASHACCEL_EXPORT_IF_ROOM);
    }
    resize(rows);
    return all;
  }

 private:
  uint64_t export_with(Span<K> keys, Span<V> values_or_live, uint32_t flags) const {
    auto out = sized<hashaccel_export_outputs>();
    out.keys = keys.array(), out.flags = flags;
    (kind == HASHACCEL_INDEX ? out.live : out.values) = values_or_live.array();
    uint64_t rows = 0;
    check(hashaccel_table_export(stream(), get(), &out, &rows));
    return rows;
  }
  static hashaccel_table_options typed(const TableOptions& options) {
    auto raw = options.raw;
    raw.kind = kind, raw.key_bytes = sizeof(K), raw.key_dtype = dtype_of<K>;
    if (kind == HASHACCEL_MAP) raw.value_bytes = sizeof(V), raw.value_dtype = dtype_of<V>;
    return raw;
  }
  const hashaccel_stream* stream(const Outputs& out = {}) const {
    return out.stream ? out.stream : on_.stream();
  }

  StreamRef on_;
  Owner<hashaccel_table, hashaccel_table_destroy> table_;
};

}  // namespace detail

template <class K>
class Set : public detail::Table<Set<K>, HASHACCEL_SET, K, uint8_t> {
 public:
  using detail::Table<Set, HASHACCEL_SET, K, uint8_t>::Table;

  // Whether each row added its key.
  std::vector<uint8_t> insert(const RowsOf<K>& rows) {
    std::vector<uint8_t> added(rows.size());
    insert(rows, RowOutputs().is_new(added));
    return added;
  }
  void insert(const RowsOf<K>& rows, const RowOutputs<>& out,
              OnDuplicate rule = OnDuplicate::first) {
    this->put(rows, {}, uint32_t(rule), out);
  }
  std::vector<uint8_t> contains(const RowsOf<K>& rows) const {
    std::vector<uint8_t> found(rows.size());
    contains(rows, RowOutputs().found(found));
    return found;
  }
  void contains(const RowsOf<K>& rows, const RowOutputs<>& out) const {
    this->look_up(rows, nullptr, out);
  }
  std::vector<K> keys() const { return this->exported().first; }
};

template <class K, class V>
class Map : public detail::Table<Map<K, V>, HASHACCEL_MAP, K, V> {
 public:
  using detail::Table<Map, HASHACCEL_MAP, K, V>::Table;

  // Whether each row added its key.
  std::vector<uint8_t> insert(const RowsOf<K>& rows, Span<const V> values,
                              OnDuplicate rule = OnDuplicate::first) {
    std::vector<uint8_t> added(rows.size());
    insert(rows, values, RowOutputs<V>().is_new(added), rule);
    return added;
  }
  void insert(const RowsOf<K>& rows, Span<const V> values, const RowOutputs<V>& out,
              OnDuplicate rule = OnDuplicate::first) {
    this->put(rows, values, uint32_t(rule), out);
  }
  void count(const RowsOf<K>& rows, const RowOutputs<V>& out = {}) {
    this->put(rows, {}, HASHACCEL_ON_DUPLICATE_COUNT, out);
  }
  // Each row's value, or zero, and whether its key is there.
  std::pair<std::vector<V>, std::vector<uint8_t>> find(const RowsOf<K>& rows) const {
    std::pair<std::vector<V>, std::vector<uint8_t>> got(rows.size(), rows.size());
    find(rows, RowOutputs<V>().values(got.first).found(got.second));
    return got;
  }
  void find(const RowsOf<K>& rows, const RowOutputs<V>& out,
            const std::optional<V>& missing = {}) const {
    auto options = detail::sized<hashaccel_find_options>();
    options.missing_value = missing ? &*missing : nullptr;
    this->look_up(rows, &options, out);
  }
  std::pair<std::vector<K>, std::vector<V>> items() const { return this->exported(); }
};

template <class K>
class Index : public detail::Table<Index<K>, HASHACCEL_INDEX, K, uint8_t> {
 public:
  using detail::Table<Index, HASHACCEL_INDEX, K, uint8_t>::Table;

  // Each row's id, and whether it added its key.
  std::pair<std::vector<int64_t>, std::vector<uint8_t>> insert(const RowsOf<K>& rows) {
    std::pair<std::vector<int64_t>, std::vector<uint8_t>> got(rows.size(), rows.size());
    insert(rows, RowOutputs().ids(got.first).is_new(got.second));
    return got;
  }
  void insert(const RowsOf<K>& rows, const RowOutputs<>& out) {
    this->put(rows, {}, HASHACCEL_ON_DUPLICATE_FIRST, out);
  }
  std::vector<int64_t> find(const RowsOf<K>& rows) const {
    std::vector<int64_t> ids(rows.size());
    find(rows, RowOutputs().ids(ids));
    return ids;
  }
  void find(const RowsOf<K>& rows, const RowOutputs<>& out, int64_t missing = -1) const {
    auto options = detail::sized<hashaccel_find_options>();
    options.flags = HASHACCEL_FIND_MISSING_ID, options.missing_id = missing;
    this->look_up(rows, &options, out);
  }
  // Each id's key, and whether it is live.
  std::pair<std::vector<K>, std::vector<uint8_t>> keys() const { return this->exported(); }
};

}  // namespace hashaccel

#endif  // HASHACCEL_TABLE_HPP
