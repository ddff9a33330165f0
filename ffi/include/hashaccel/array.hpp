// Borrowed arrays, and buffers. Include <hashaccel.hpp> for them.
#ifndef HASHACCEL_ARRAY_HPP
#define HASHACCEL_ARRAY_HPP

#include <array>
#include <cstddef>
#include <hashaccel/device.hpp>
#include <iterator>
#include <type_traits>
#include <utility>

namespace hashaccel {

// The type of the numbers in T. Specialize it for your own half-precision types, or number
// wrappers.
template <class T>
inline constexpr uint32_t dtype_of =
    std::is_same_v<T, bool>                 ? HASHACCEL_BOOL
    : std::is_same_v<T, float>              ? HASHACCEL_F32
    : std::is_same_v<T, double>             ? HASHACCEL_F64
    : !std::is_integral_v<T>                ? HASHACCEL_U8
    : sizeof(T) == 8                        ? (std::is_signed_v<T> ? HASHACCEL_I64 : HASHACCEL_U64)
    : sizeof(T) == 4                        ? (std::is_signed_v<T> ? HASHACCEL_I32 : HASHACCEL_U32)
    : sizeof(T) == 2                        ? (std::is_signed_v<T> ? HASHACCEL_I16 : HASHACCEL_U16)
    : sizeof(T) == 1 && std::is_signed_v<T> ? HASHACCEL_I8
                                            : HASHACCEL_U8;
template <class T, std::size_t N>
inline constexpr uint32_t dtype_of<std::array<T, N>> = dtype_of<T>;

template <class T>
class Buffer;
template <class T>
class Span;

namespace detail {

// The elements of an array, const if they may only be read.
template <class A>
auto element(A& array, int) -> decltype(std::data(array));
template <class T>
T* element(Buffer<T>&, long);
template <class T>
const T* element(const Buffer<T>&, long);
template <class T>
T* element(const Span<T>&, long);
template <class A>
using Element = std::remove_pointer_t<decltype(element(std::declval<A&>(), 0))>;
template <class A>
using Value = std::remove_const_t<Element<A>>;

// Whether the array A can be used as one of T. An output cannot be a temporary container.
template <class A, class T>
using ArrayOf = std::enable_if_t<std::is_convertible_v<Element<A> (*)[], T (*)[]> &&
                                 (std::is_const_v<T> || std::is_lvalue_reference_v<A> ||
                                  std::is_same_v<std::decay_t<A>, Span<T>>)>;

template <class A>
auto array_of(const A& array) -> decltype(std::data(array), hashaccel_array()) {
  return hashaccel_host_array(std::data(array), std::size(array) * sizeof *std::data(array));
}
template <class A>
auto array_of(const A& array) -> decltype(array.array()) {
  return array.array();
}

}  // namespace detail

// Borrowed elements on the host or on a device: an input if T is const, and else an output.
template <class T>
class Span {
 public:
  static_assert(std::is_trivially_copyable_v<T>, "arrays hold plain data");

  // An array that is not given.
  Span() = default;
  Span(T* host, std::size_t size) : array_(hashaccel_host_array(host, size * sizeof(T))) {}
  explicit Span(hashaccel_array array) : array_(array) {}
  template <class A, class = detail::ArrayOf<A, T>>
  Span(A&& array) : array_(detail::array_of(array)) {}

  std::size_t size() const noexcept { return array_.bytes / sizeof(T); }
  Span subspan(std::size_t start, std::size_t count) const {
    if (start > size() || count > size() - start) {
      throw Error(HASHACCEL_INVALID_ARGUMENT,
                  "the subspan is not within its " + std::to_string(size()) + " elements");
    }
    return Span({array_.buffer, array_.host, array_.offset + start * sizeof(T), count * sizeof(T)},
                0);
  }
  hashaccel_array array() const noexcept { return array_; }

 private:
  Span(hashaccel_array array, int) : array_(array) {}
  hashaccel_array array_{};
};

template <class A>
Span(A&&) -> Span<detail::Element<A>>;

using Flags = Span<uint8_t>;

// An array in a device's memory. Calls that take only buffers queue their work, and do not wait.
template <class T>
class Buffer {
 public:
  // `size` zeros.
  Buffer(const StreamRef& on, std::size_t size)
      : Buffer(on,
               detail::make<hashaccel_buffer>(hashaccel_buffer_create, on.stream(), bytes(size)),
               size) {}
  // A copy of a host container.
  template <class A, class = decltype(std::data(std::declval<const A&>()))>
  Buffer(const StreamRef& on, const A& host) : Buffer(on, std::size(host)) {
    write(0, std::data(host), size());
  }
  // Takes a C handle over.
  Buffer(const StreamRef& on, hashaccel_buffer* buffer, std::size_t size)
      : on_(on), buffer_(buffer), size_(size) {}
  // Borrows the elements at a CUDA device pointer, or on the CPU at a host pointer.
  static Buffer wrap(const StreamRef& on, T* elements, std::size_t size) {
    return {on,
            detail::make<hashaccel_buffer>(hashaccel_buffer_wrap, on.stream(),
                                           reinterpret_cast<uintptr_t>(elements), bytes(size)),
            size};
  }
  // Borrows the elements of a VkBuffer, from the byte at `offset` on.
  static Buffer wrap_vulkan(const StreamRef& on, void* vk_buffer, uint64_t offset,
                            std::size_t size) {
    return {on,
            detail::make<hashaccel_buffer>(hashaccel_buffer_wrap_vulkan, on.stream(), vk_buffer,
                                           offset, bytes(size)),
            size};
  }

  void write(std::size_t start, const T* host, std::size_t count) {
    const auto part = Span<T>(*this).subspan(start, count).array();
    check(hashaccel_buffer_write(on_.stream(), get(), part.offset, host, part.bytes));
  }
  void read(std::size_t start, T* host, std::size_t count) const {
    const auto part = Span<const T>(*this).subspan(start, count).array();
    check(hashaccel_buffer_read(on_.stream(), get(), part.offset, host, part.bytes));
  }
  std::vector<T> to_vector() const {
    std::vector<T> host(size());
    read(0, host.data(), host.size());
    return host;
  }
  std::size_t size() const noexcept { return buffer_ ? size_ : 0; }
  hashaccel_array array() const noexcept {
    return hashaccel_buffer_array(get(), 0, size() * sizeof(T));
  }
  uint64_t address() const noexcept { return hashaccel_buffer_address(get()); }
  hashaccel_buffer* get() const noexcept { return buffer_.get(); }

 private:
  static uint64_t bytes(std::size_t size) {
    return size > SIZE_MAX / sizeof(T) ? UINT64_MAX : size * sizeof(T);
  }

  StreamRef on_;
  detail::Owner<hashaccel_buffer, hashaccel_buffer_destroy> buffer_;
  std::size_t size_;
};

// An output of ids or row numbers, of int64_t or int32_t.
struct Ids {
  Ids() = default;
  template <class A, class I = detail::Value<A>, class = detail::ArrayOf<A, I>>
  Ids(A&& ids) : array(detail::array_of(ids)), dtype(dtype_of<I>) {
    static_assert(dtype_of<I> == HASHACCEL_I64 || dtype_of<I> == HASHACCEL_I32,
                  "ids are int64_t or int32_t");
  }
  hashaccel_array array{};
  uint32_t dtype = 0;
};

}  // namespace hashaccel

#endif  // HASHACCEL_ARRAY_HPP
