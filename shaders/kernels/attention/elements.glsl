// Floating-point elements in memory. A quad is four features of one position.
//
// A Vulkan compiler may assume that there is no NaN or infinity, so both are told by their bits.

#define SIGN_BIT 0x80000000u
#define INFINITY_BITS 0x7f800000u
#define NAN_BITS 0x7fc00000u

FN bool is_finite(f32 x) { return (bits_of(x) & INFINITY_BITS) != INFINITY_BITS; }
FN bool is_minus_infinity(f32 x) { return bits_of(x) == (SIGN_BIT | INFINITY_BITS); }

// Every tensor is in F32 or in DTYPE.
FN bool is_wide(u32 dtype) { return DTYPE == F32 || dtype == F32; }
FN u32 bytes_of(u32 dtype) { return is_wide(dtype) ? 4u : 2u; }

FN f32 widen(u32 bits) { return DTYPE == F16 ? f32_from_f16(bits) : f32_from_bits(bits << 16); }

FN u32 shift_to_nearest_even(u32 bits, u32 by) {
  return (bits + (1u << (by - 1u)) - 1u + ((bits >> by) & 1u)) >> by;
}

// In integers, because Vulkan leaves the rounding of its own conversions open.
FN u32 narrow(f32 x) {
  u32 sign_bit = (bits_of(x) & SIGN_BIT) >> 16, magnitude = bits_of(x) & ~SIGN_BIT;
  if (magnitude > INFINITY_BITS) return 0x7fffu;
  if (DTYPE != F16) return sign_bit | shift_to_nearest_even(magnitude, 16u);
  // The exponent's bias falls from 127 to 15. What is left under 1 is subnormal.
  u32 exponent = magnitude >> 23;
  if (exponent > 112u) {
    return sign_bit | min(shift_to_nearest_even(magnitude - (112u << 23), 13u), 0x7c00u);
  }
  u32 significand = (magnitude & 0x7fffffu) | 0x800000u;
  return sign_bit | shift_to_nearest_even(significand, min(126u - exponent, 25u));
}

FN f32 load_element(u64 at, u32 dtype) {
  return is_wide(dtype) ? f32_from_bits(load_u32(at)) : widen(load_u16(at));
}

FN f32x4 load_f32x4(u64 at) {
  u32x4 words = load_u32x4(at);
  f32x4 quad;
  UNROLLED(i, 4u) quad[i] = f32_from_bits(words[i]);
  return quad;
}

FN void store_f32x4(u64 at, f32x4 quad) {
  u32x4 words;
  UNROLLED(i, 4u) words[i] = bits_of(quad[i]);
  store_u32x4(at, words);
}

// The quad from `feature` on, of the position at `at` in Q, K or V. Features from `size` on are
// zero.
FN f32x4 load_quad(u64 at, i64 stride, u32 feature, u32 size) {
  f32x4 quad = f32x4(0.0f);
  if (PACKED == 0u) {
    UNROLLED(i, 4u) {
      u64 element = at + (feature + i) * bytes_of(DTYPE) * u64(stride);
      if (feature + i < size) quad[i] = load_element(element, DTYPE);
    }
  } else if (feature < size && DTYPE == F32) {
    quad = load_f32x4(at + 4u * feature);
  } else if (feature < size) {
    u32x2 words = load_u32x2(at + 2u * feature);
    UNROLLED(i, 4u) quad[i] = widen((words[i / 2u] >> (16u * (i % 2u))) & 0xffffu);
  }
  return quad;
}

// Stores the first `count` features of a quad, `stride` bytes apart. A packed quad is whole.
FN void store_quad(u64 at, u64 stride, u32 dtype, bool is_packed, u32 count, f32x4 quad) {
  if (is_packed && is_wide(dtype)) {
    store_f32x4(at, quad);
    return;
  }
  u64 halves = u64(0);
  UNROLLED(i, 4u) halves |= u64(narrow(quad[i])) << (16u * i);
  if (is_packed) {
    store_u64(at, halves);
    return;
  }
  UNROLLED(i, 4u) {
    if (i < count && is_wide(dtype)) store_u32(at + i * stride, bits_of(quad[i]));
    if (i < count && !is_wide(dtype))
      store_u16(at + i * stride, u32(halves >> (16u * i)) & 0xffffu);
  }
}
