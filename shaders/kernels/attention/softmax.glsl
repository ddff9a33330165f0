// A softmax that is summed in parts. A part is its peak, which is its largest score, and the sum of
// its weights relative to that.

// Stands in for minus infinity. No finite score is under it.
#define LOWEST f32_from_bits(0xff7fffffu)

#define LOG2_E 1.442695041f
#define LN_2 0.6931471806f

// e^(score - peak), and at most 1. The peak is subtracted before the change of base, so no finite
// score overflows. The bound gives zero, and keeps a difference that did out of exp2.
FN f32 weight_of(f32 score, f32 peak) {
  f32 below = score - peak;
  return below >= 0.0f ? 1.0f : exp2((below < -128.0f ? -128.0f : below) * LOG2_E);
}

struct Part {
  f32 peak;
  f32 weight;
};

// A part whose weight is zero is empty, whatever its peak.
FN Part part_of(f32 peak, f32 weight) {
  Part part;
  part.peak = is_zero(weight) ? LOWEST : peak;
  part.weight = weight;
  return part;
}

// Two parts as one, and what each one's sums are multiplied by.
struct Joined {
  Part whole;
  f32 first;
  f32 second;
};

FN Joined join(Part first, Part second) {
  Joined joined;
  joined.whole.peak = max(first.peak, second.peak);
  joined.first = weight_of(first.peak, joined.whole.peak);
  joined.second = weight_of(second.peak, joined.whole.peak);
  joined.whole.weight = fma(first.weight, joined.first, second.weight * joined.second);
  return joined;
}

// What turns a part's weights into shares of 1.
FN f32 normalizer(Part part) { return is_zero(part.weight) ? 0.0f : 1.0f / part.weight; }

// A head's sink, as a part with no values.
FN Part load_sink(Tensor sinks, u32 head) {
  f32 sink = load_element(row_of(sinks, head, 0u, 0u), F32, is_present(sinks));
  return part_of(sink, is_present(sinks) && !is_minus_infinity(sink) ? 1.0f : 0.0f);
}

FN Part load_statistics(Tensor stats, u32 entry, u32 head, u32 position) {
  u64 at = row_of(stats, entry, head, position);
  return part_of(load_f32(at), load_f32(at + feature_step(stats)));
}

// Either tensor may be absent.
FN void store_statistics(Tensor stats, Tensor lse, u32 entry, u32 head, u32 position, Part part) {
  bool is_empty = is_zero(part.weight);
  if (is_present(stats)) {
    u64 at = row_of(stats, entry, head, position);
    store_u32(at, is_empty ? SIGN_BIT | INFINITY_BITS : bits_of(part.peak));
    store_f32(at + feature_step(stats), part.weight);
  }
  if (is_present(lse)) {
    f32 logarithm = fma(log2(is_empty ? 1.0f : part.weight), LN_2, part.peak);
    store_u32(row_of(lse, entry, head, position),
              is_empty ? SIGN_BIT | INFINITY_BITS : bits_of(logarithm));
  }
}
