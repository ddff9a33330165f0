// Attention, its masks and their plans. Include <hashaccel.hpp> for them.
#ifndef HASHACCEL_ATTENTION_HPP
#define HASHACCEL_ATTENTION_HPP

#include <hashaccel/array.hpp>
#include <initializer_list>
#include <optional>
#include <string>

namespace hashaccel {

namespace detail {

template <bool writes>
class Tensor {
 public:
  // A tensor that is not given.
  Tensor() = default;
  // Up to four axes, last fastest; by default, one. `dtype` is for elements such as bf16 in
  // uint16_t.
  template <class A, class T = Value<A>, class = ArrayOf<A, std::conditional_t<writes, T, const T>>>
  Tensor(A&& array, std::initializer_list<uint64_t> shape = {}, uint32_t dtype = dtype_of<T>) {
    raw.array = array_of(array), raw.dtype = dtype;
    raw.rank = 1, raw.shape[0] = raw.array.bytes / sizeof(T);
    if (shape.size()) raw.rank = uint32_t(shape.size());
    fill(raw.shape, shape);
  }
  template <bool other, class = std::enable_if_t<other && !writes>>
  Tensor(const Tensor<other>& output) : raw(output.raw) {}

  // In elements, with the one at which every index is 0.
  Tensor& strided(std::initializer_list<int64_t> strides, uint64_t start = 0) {
    if (strides.size() != raw.rank)
      throw Error(HASHACCEL_INVALID_ARGUMENT, "strides and shape have different ranks");
    fill(raw.strides, strides);
    return raw.flags |= HASHACCEL_TENSOR_STRIDED, raw.start = start, *this;
  }
  hashaccel_tensor raw{};

 private:
  // More than four axes are left for the library to refuse, by their rank.
  template <class T>
  static void fill(T (&axes)[4], std::initializer_list<T> given) {
    for (std::size_t axis = 0; axis < 4 && axis < given.size(); ++axis)
      axes[axis] = given.begin()[axis];
  }
};

}  // namespace detail

using Tensor = detail::Tensor<false>;
using TensorMut = detail::Tensor<true>;

// Keeps a pair of query and key when all of its given parts do.
class Mask {
 public:
  Mask& causal() { return raw.flags |= HASHACCEL_MASK_CAUSAL, *this; }
  Mask& window(std::optional<uint64_t> left, std::optional<uint64_t> right) {
    raw.flags &= ~uint32_t(HASHACCEL_MASK_WINDOW_LEFT | HASHACCEL_MASK_WINDOW_RIGHT);
    raw.flags |=
        (left ? HASHACCEL_MASK_WINDOW_LEFT : 0u) | (right ? HASHACCEL_MASK_WINDOW_RIGHT : 0u);
    return raw.window_left = left.value_or(0), raw.window_right = right.value_or(0), *this;
  }
  Mask& top_left() { return diagonal(HASHACCEL_OFFSET_TOP_LEFT, 0, {}); }
  Mask& bottom_right() { return diagonal(HASHACCEL_OFFSET_BOTTOM_RIGHT, 0, {}); }
  Mask& offset(int64_t keys) { return diagonal(HASHACCEL_OFFSET_NUMBER, keys, {}); }
  Mask& offsets(const Tensor& keys) { return diagonal(HASHACCEL_OFFSET_PER_ENTRY, 0, keys); }
  Mask& q_lengths(const Tensor& lengths) { return raw.q_lengths = lengths.raw, *this; }
  Mask& kv_lengths(const Tensor& lengths) { return raw.kv_lengths = lengths.raw, *this; }
  Mask& packed_queries(const Tensor& starts, uint64_t longest) {
    return raw.q_starts = starts.raw, raw.longest_queries = longest, *this;
  }
  Mask& packed_keys(const Tensor& starts, uint64_t longest) {
    return raw.kv_starts = starts.raw, raw.longest_keys = longest, *this;
  }
  Mask& segments(const Tensor& q_ids, const Tensor& kv_ids) {
    return raw.q_segments = q_ids.raw, raw.kv_segments = kv_ids.raw, *this;
  }
  Mask& spans(const Tensor& starts, const Tensor& ends) {
    return raw.span_starts = starts.raw, raw.span_ends = ends.raw, *this;
  }
  Mask& keep(const Tensor& flags) { return raw.keep = as_flags(flags), *this; }
  Mask& keep_bits(const Tensor& bits) { return raw.keep_bits = bits.raw, *this; }
  Mask& key_starts(const Tensor& starts) { return raw.key_starts = starts.raw, *this; }
  Mask& blocks(const Tensor& flags, uint64_t queries, uint64_t keys) {
    return raw.blocks = as_flags(flags), raw.block_queries = queries, raw.block_keys = keys, *this;
  }
  // By the call's dense bias, unless there is a tensor to choose by. A plan needs one.
  Mask& top_k(uint64_t k, const Tensor& by = {}) {
    return raw.flags |= HASHACCEL_MASK_TOP_K, raw.top_k = k, raw.top_k_bias = by.raw, *this;
  }
  hashaccel_mask raw = detail::sized<hashaccel_mask>();

 private:
  Mask& diagonal(uint32_t kind, int64_t offset, const Tensor& offsets) {
    return raw.offset_kind = kind, raw.offset = offset, raw.offsets = offsets.raw, *this;
  }
  static hashaccel_tensor as_flags(Tensor flags) {
    if (flags.raw.dtype == HASHACCEL_U8) flags.raw.dtype = HASHACCEL_BOOL;
    return flags.raw;
  }
};

// The sizes of the calls that a plan serves.
class PlanOptions {
 public:
  PlanOptions(uint64_t batch, uint64_t heads, uint64_t queries, uint64_t keys) {
    raw.batch = batch, raw.heads = heads, raw.queries = queries, raw.keys = keys;
  }
  PlanOptions& kv_heads(uint64_t heads) { return raw.kv_heads = heads, *this; }
  PlanOptions& max_batch(uint64_t entries) { return raw.max_batch = entries, *this; }
  PlanOptions& max_queries(uint64_t queries) { return raw.max_queries = queries, *this; }
  PlanOptions& max_keys(uint64_t keys) { return raw.max_keys = keys, *this; }
  hashaccel_plan_options raw = detail::sized<hashaccel_plan_options>();
};

// A mask compiled on one device.
class Plan {
 public:
  Plan(const StreamRef& on, const Mask& mask, const PlanOptions& sizes)
      : on_(on),
        plan_(detail::make<hashaccel_plan>(hashaccel_plan_create, on.stream(), &mask.raw,
                                           &sizes.raw)) {}

  void update(const Mask& mask, const PlanOptions& sizes) { update(on_, mask, sizes); }
  void update(const StreamRef& on, const Mask& mask, const PlanOptions& sizes) {
    check(hashaccel_plan_update(on.stream(), get(), &mask.raw, &sizes.raw));
  }
  hashaccel_plan_info info() const {
    auto info = detail::sized<hashaccel_plan_info>();
    check(hashaccel_plan_get_info(on_.stream(), get(), &info));
    return info;
  }
  // Writes a HASHACCEL_TILE_ value for each tile of one entry and head, row by row.
  void tiles(uint64_t entry, uint64_t head, uint8_t* tiles, uint64_t count) const {
    check(hashaccel_plan_get_tiles(on_.stream(), get(), entry, head, tiles, count));
  }
  hashaccel_plan* get() const noexcept { return plan_.get(); }

 private:
  StreamRef on_;
  detail::Owner<hashaccel_plan, hashaccel_plan_destroy> plan_;
};

// What forward and merge write: an output, and each row's statistics.
struct Attended {
  Attended(const TensorMut& out, const TensorMut& stats = {}, const TensorMut& lse = {}) {
    raw.out = out.raw, raw.stats = stats.raw, raw.lse = lse.raw;
  }
  hashaccel_attention_outputs raw = detail::sized<hashaccel_attention_outputs>();
};

// The same, as backward and merge read it.
struct AttendedView {
  AttendedView(const Tensor& out, const Tensor& stats) { raw.out = out.raw, raw.stats = stats.raw; }
  AttendedView(const Attended& written) : raw(written.raw) {}
  hashaccel_attention_outputs raw = detail::sized<hashaccel_attention_outputs>();
};

// The gradient of the output, and those to compute from it.
class Gradients {
 public:
  explicit Gradients(const Tensor& dout) { raw.dout = dout.raw; }
  Gradients& dq(const TensorMut& out) { return raw.dq = out.raw, *this; }
  Gradients& dk(const TensorMut& out) { return raw.dk = out.raw, *this; }
  Gradients& dv(const TensorMut& out) { return raw.dv = out.raw, *this; }
  Gradients& dbias(const TensorMut& out) { return raw.dbias = out.raw, *this; }
  Gradients& dsinks(const TensorMut& out) { return raw.dsinks = out.raw, *this; }
  hashaccel_attention_gradients raw = detail::sized<hashaccel_attention_gradients>();
};

// The kernels that a call runs on, and why: see hashaccel_attention_path.
struct AttentionPath {
  std::string name, reason;
};

// One call of attention. Tensors are [batch, head, position, feature].
class Attention {
 public:
  Attention(const Tensor& q, const Tensor& k, const Tensor& v) {
    inputs_.q = q.raw, inputs_.k = k.raw, inputs_.v = v.raw;
  }

  Attention& mask(const Mask& mask) { return mask_ = mask.raw, *this; }
  Attention& plan(const Plan& plan) { return inputs_.plan = plan.get(), *this; }
  Attention& bias(const Tensor& dense) { return bias_.dense = dense.raw, *this; }
  Attention& alibi(const Tensor& slopes) { return bias_.alibi_slopes = slopes.raw, *this; }
  Attention& sinks(const Tensor& logits) { return inputs_.sinks = logits.raw, *this; }
  Attention& paged(const Tensor& page_table, uint64_t keys = 0) {
    return inputs_.page_table = page_table.raw, inputs_.paged_keys = keys, *this;
  }
  Attention& scale(float scale) {
    return options_.flags |= HASHACCEL_ATTENTION_SCALE, options_.scale = scale, *this;
  }
  Attention& softcap(float cap) { return options_.softcap = cap, *this; }
  Attention& deterministic() { return options_.flags |= HASHACCEL_ATTENTION_DETERMINISTIC, *this; }

  void forward(const StreamRef& on, const Attended& out) const {
    const auto in = inputs();
    check(hashaccel_attention_forward(on.stream(), &in, &options_, &out.raw));
  }
  void backward(const StreamRef& on, const AttendedView& attended,
                const Gradients& gradients) const {
    const auto in = inputs();
    check(hashaccel_attention_backward(on.stream(), &in, &options_, &attended.raw, &gradients.raw));
  }
  AttentionPath path(const StreamRef& on) const { return path_of(on, nullptr); }
  AttentionPath backward_path(const StreamRef& on, const Tensor& dout) const {
    const Gradients gradients(dout);
    return path_of(on, &gradients.raw);
  }
  // Each gives the bytes. `flags` is HASHACCEL_SCRATCH_SIZE_ONLY, or 0.
  uint64_t reserve_scratch(const StreamRef& on, uint32_t flags = 0) const {
    return scratch_of(on, nullptr, flags);
  }
  uint64_t reserve_backward_scratch(const StreamRef& on, const Gradients& gradients,
                                    uint32_t flags = 0) const {
    return scratch_of(on, &gradients.raw, flags);
  }

 private:
  uint64_t scratch_of(const StreamRef& on, const hashaccel_attention_gradients* gradients,
                      uint32_t flags) const {
    const auto in = inputs();
    uint64_t bytes = 0;
    check(
        hashaccel_attention_reserve_scratch(on.stream(), &in, &options_, gradients, flags, &bytes));
    return bytes;
  }
  AttentionPath path_of(const StreamRef& on, const hashaccel_attention_gradients* gradients) const {
    const auto in = inputs();
    auto path = detail::sized<hashaccel_attention_path>();
    check(hashaccel_attention_get_path(on.stream(), &in, &options_, gradients, &path));
    return {path.name, path.reason};
  }
  hashaccel_attention_inputs inputs() const {
    auto in = inputs_;
    in.mask = mask_ ? &*mask_ : nullptr, in.bias = &bias_;
    return in;
  }

  hashaccel_attention_inputs inputs_ = detail::sized<hashaccel_attention_inputs>();
  hashaccel_attention_options options_ = detail::sized<hashaccel_attention_options>();
  hashaccel_bias bias_ = detail::sized<hashaccel_bias>();
  std::optional<hashaccel_mask> mask_;
};

// Joins two results of the same queries over disjoint sets of keys. `out` may be `a` itself.
inline void merge(const StreamRef& on, const AttendedView& a, const AttendedView& b,
                  const Attended& out) {
  check(hashaccel_attention_merge(on.stream(), &a.raw, &b.raw, &out.raw));
}

}  // namespace hashaccel

#endif  // HASHACCEL_ATTENTION_HPP
