// What C++ programs rely on that no signature shows: conversions, deduction and moves.
#include <hashaccel.hpp>

using namespace hashaccel;

template <class To, class... From>
constexpr bool converts = (std::is_convertible_v<From, To> && ...);
template <class... T>
constexpr bool moves = ((std::is_move_constructible_v<T> && std::is_move_assignable_v<T>)&&...);

using Words = std::vector<int32_t>;
using Bytes = std::vector<uint8_t>;

static_assert(converts<Span<const int32_t>, Words, const Buffer<int32_t>&, Span<int32_t>>);
static_assert(converts<Span<int32_t>, Words&, int32_t (&)[2], Buffer<int32_t>&>);
static_assert(converts<Ids, Words&, std::vector<int64_t>&, Buffer<int64_t>&, Span<int32_t>>);
static_assert(converts<RowMask, Bytes, const Buffer<uint8_t>&>);
static_assert(converts<Rows, Words, const Buffer<int32_t>&, Columns>);
static_assert(converts<RowsOf<int32_t>, Words, const Buffer<int32_t>&, Columns>);
static_assert(converts<Tensor, Words, const Buffer<float>&, TensorMut>);
static_assert(converts<TensorMut, Words&, Buffer<float>&> && converts<Attended, TensorMut>);
static_assert(std::is_same_v<decltype(Span(std::declval<Words&>())), Span<int32_t>>);
static_assert(moves<Device, Stream, Buffer<float>, Set<int>, Map<int, int>, Index<int>, JoinTable,
                    Matches, Plan>);
static_assert(std::is_constructible_v<Set<int>, Device> &&
              std::is_constructible_v<Map<int, int>, Stream, TableOptions> &&
              std::is_constructible_v<Index<int>, Device, hashaccel_table*>);
