// The keys of a batch, and its mask. Include <hashaccel.hpp> for them.
#ifndef HASHACCEL_KEYS_HPP
#define HASHACCEL_KEYS_HPP

#include <hashaccel/array.hpp>
#include <optional>

namespace hashaccel {

// The rows that take part, or are not null: a byte each, or an Arrow validity bitmap.
struct RowMask {
  RowMask() = default;
  template <class A, class = detail::ArrayOf<A, const uint8_t>>
  RowMask(A&& bytes) : array(detail::array_of(bytes)) {}
  static RowMask bitmap(Span<const uint8_t> bits, uint64_t first_bit = 0) {
    RowMask mask(bits);
    mask.first_bit = first_bit;
    return mask;
  }
  hashaccel_array array{};
  std::optional<uint64_t> first_bit;
};

// Keys as columns, which mean their packed form.
class Columns {
 public:
  template <class A, class T = detail::Value<A>>
  Columns& add(A&& fields, const RowMask& validity = {}) {
    const uint32_t flags = validity.first_bit ? 0 : HASHACCEL_COLUMN_VALIDITY_BYTES;
    columns_.push_back({detail::array_of(fields), sizeof(T), validity.array,
                        validity.first_bit.value_or(0), flags, 0});
    return *this;
  }

 private:
  friend class Rows;
  std::vector<hashaccel_column> columns_;
};

// A batch: its keys, as an array or as Columns, and perhaps a mask.
class Rows {
 public:
  template <class A, class T = detail::Value<A>>
  Rows(A&& keys, const RowMask& mask = {}) : Rows(mask) {
    static_assert(std::is_trivially_copyable_v<T>, "keys are plain data");
    raw.keys = detail::array_of(keys), raw.key_bytes = sizeof(T),
    size_ = raw.keys.bytes / sizeof(T);
  }
  Rows(const Columns& keys, const RowMask& mask = {}) : Rows(mask) {
    raw.columns = keys.columns_.data(), raw.column_count = keys.columns_.size();
    if (raw.column_count) size_ = raw.columns->data.bytes / raw.columns->field_bytes;
  }
  std::size_t size() const noexcept { return size_; }
  hashaccel_rows raw = detail::sized<hashaccel_rows>();

 private:
  explicit Rows(const RowMask& mask) {
    raw.mask = mask.array, raw.mask_first_bit = mask.first_bit.value_or(0);
    raw.flags = mask.first_bit ? HASHACCEL_ROWS_BITMAP : 0;
  }
  std::size_t size_ = 0;
};

// Rows for a table of K. Write `keys`, or `{keys, mask}`.
template <class K>
struct RowsOf : Rows {
  template <class A, class = detail::ArrayOf<A, const K>>
  RowsOf(A&& keys, const RowMask& mask = {}) : Rows(keys, mask) {}
  RowsOf(const Columns& keys, const RowMask& mask = {}) : Rows(keys, mask) {}
};

}  // namespace hashaccel

#endif  // HASHACCEL_KEYS_HPP
