// Floating-point elements in memory. A quad is four adjacent features of one position.
//
// A Vulkan compiler may assume that there is no NaN or infinity, so both are told by their bits.

#define SIGN_BIT 0x80000000u
#define INFINITY_BITS 0x7f800000u
#define NAN_BITS 0x7fc00000u

#define EACH_OF_FOUR(j) UNROLLED(j, 4u)

FN bool is_zero(f32 x) { return (bits_of(x) & ~SIGN_BIT) == 0u; }
FN bool is_finite(f32 x) { return (bits_of(x) & INFINITY_BITS) != INFINITY_BITS; }
FN bool is_minus_infinity(f32 x) { return bits_of(x) == (SIGN_BIT | INFINITY_BITS); }

FN f32x4 scaled(f32x4 quad, f32 factor) {
  EACH_OF_FOUR(j) quad[j] *= factor;
  return quad;
}

// `factor * quad + sum`.
FN f32x4 add_scaled(f32x4 quad, f32 factor, f32x4 sum) {
  EACH_OF_FOUR(j) sum[j] = fma(quad[j], factor, sum[j]);
  return sum;
}

FN u32 bytes_of(u32 dtype) { return dtype == F32 ? 4u : 2u; }

// Unsigned arithmetic wraps, as a negative stride needs.
FN u64 feature_step(Tensor tensor) { return u64(tensor.strides[3]) * bytes_of(tensor.dtype); }

// The address of element [a, b, c, 0].
FN u64 row_of(Tensor tensor, u32 a, u32 b, u32 c) {
  return address_of(tensor, bytes_of(tensor.dtype), a, b, c);
}

FN f32 widen(u32 bits, u32 dtype) {
  return dtype == F16 ? f32_from_f16(bits) : f32_from_bits(dtype == F32 ? bits : bits << 16);
}

FN u32 shift_to_nearest_even(u32 bits, u32 by) {
  return (bits + (1u << (by - 1u)) - 1u + ((bits >> by) & 1u)) >> by;
}

// To 16 bits. In integers, because Vulkan leaves the rounding of its own conversions open.
FN u32 narrow(f32 x, u32 dtype) {
  u32 sign_bit = (bits_of(x) & SIGN_BIT) >> 16, magnitude = bits_of(x) & ~SIGN_BIT;
  if (magnitude > INFINITY_BITS) return 0x7fffu;
  if (dtype != F16) return sign_bit | shift_to_nearest_even(magnitude, 16u);
  // The exponent's bias falls from 127 to 15. What is left under 1 is subnormal.
  u32 exponent = magnitude >> 23;
  if (exponent > 112u) {
    return sign_bit | min(shift_to_nearest_even(magnitude - (112u << 23), 13u), 0x7c00u);
  }
  u32 significand = (magnitude & 0x7fffffu) | 0x800000u;
  return sign_bit | shift_to_nearest_even(significand, min(126u - exponent, 25u));
}

FN f32 load_f32(u64 at) { return f32_from_bits(load_u32(at)); }
FN void store_f32(u64 at, f32 value) { store_u32(at, bits_of(value)); }

FN f32x4 load_f32x4(u64 at) {
  u32x4 words = load_u32x4(at);
  f32x4 quad;
  EACH_OF_FOUR(j) quad[j] = f32_from_bits(words[j]);
  return quad;
}

FN void store_f32x4(u64 at, f32x4 quad) {
  u32x4 words;
  EACH_OF_FOUR(j) words[j] = bits_of(quad[j]);
  store_u32x4(at, words);
}

// An element, or zero if it is not wanted. Only the load is conditional, so that a GPU can have
// several in flight.
FN f32 load_element(u64 at, u32 dtype, bool is_wanted) {
  u32 bits = 0u;
  if (is_wanted) bits = load_half_or_word(at, dtype == F32);
  return widen(bits, dtype);
}

// A quad whose features lie `step` bytes apart. Only the first `count` are read; the rest are zero.
FN f32x4 load_strided(u64 at, u64 step, u32 dtype, u32 count) {
  f32x4 quad;
  EACH_OF_FOUR(j) quad[j] = load_element(at + j * step, dtype, j < count);
  return quad;
}

// A quad that is dense and aligned as a whole, or zeros if it is not wanted.
FN f32x4 load_aligned(u64 at, u32 dtype, bool is_wanted) {
  f32x4 quad = f32x4(0.0f);
  if (dtype == F32) {
    if (is_wanted) quad = load_f32x4(at);
  } else {
    u32x2 words = u32x2(0u);
    if (is_wanted) words = load_u32x2(at);
    EACH_OF_FOUR(j) quad[j] = widen((words[j / 2u] >> (16u * (j % 2u))) & 0xffffu, dtype);
  }
  return quad;
}

// The quad from `feature` on, of a tensor's row of `size` features.
FN f32x4 load_quad(Tensor tensor, u64 row, u32 feature, u32 size) {
  u64 step = feature_step(tensor);
  return load_strided(row + feature * step, step, tensor.dtype, size - min(feature, size));
}

// Likewise. `feature` is under `size`.
FN void store_quad(Tensor tensor, u64 row, u32 feature, u32 size, f32x4 quad) {
  u64 step = feature_step(tensor), at = row + feature * step, halves = u64(0);
  EACH_OF_FOUR(j) halves |= u64(narrow(quad[j], tensor.dtype)) << (16u * j);
  bool is_aligned = tensor.strides[3] == i64(1) && feature + 4u <= size &&
                    (u32(at) & (4u * bytes_of(tensor.dtype) - 1u)) == 0u;
  if (is_aligned) {
    if (tensor.dtype == F32) store_f32x4(at, quad);
    if (tensor.dtype != F32) store_u64(at, halves);
    return;
  }
  EACH_OF_FOUR(j) {
    if (feature + j < size) {
      if (tensor.dtype == F32) store_f32(at + j * step, quad[j]);
      if (tensor.dtype != F32) store_u16(at + j * step, u32(halves >> (16u * j)) & 0xffffu);
    }
  }
}
