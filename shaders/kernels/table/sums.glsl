// Sums of floats as 96-bit integers, which add in any order to the same bits. No float instruction
// is used, so a driver can neither flush nor reorder anything, and f64 needs no support.
//
// A key's *scale* is the greatest exponent among its addends. A leading bit with that exponent lies
// at bit LEADING_BIT of a term, which leaves room above for a chunk's rows and a sign. The sum is
// rounded once, to the nearest float, with ties to even.

#define LEADING_BIT (94u - CHUNK_BITS)

struct Sum {
  u64 low;
  u32 high;
};

FN Sum make_sum(u64 low, u32 high) {
  Sum sum;
  sum.low = low;
  sum.high = high;
  return sum;
}

FN Sum plus(Sum a, Sum b) { return make_sum(a.low + b.low, a.high + b.high + u32(a.low > ~b.low)); }
FN Sum negated(Sum sum) { return plus(make_sum(~sum.low, ~sum.high), make_sum(u64(1), 0u)); }

// Of a float of one word or two.
FN u64 sign_bit(u32 words) { return u64(1) << (32u * words - 1u); }
FN u32 fraction_bits(u32 words) { return words == 1u ? 23u : 52u; }
FN u64 infinity(u32 words) { return sign_bit(words) - (u64(1) << fraction_bits(words)); }
FN bool is_nan(u32 words, u64 bits) { return (bits & ~sign_bit(words)) > infinity(words); }

// A denormal has the scale of the least normal. Only -0 has 0, which tells a sum of nothing else.
FN u32 scale_of(u32 words, u64 bits) {
  if (bits == sign_bit(words)) return 0u;
  return max(u32((bits & ~sign_bit(words)) >> fraction_bits(words)), 1u);
}

// Shifts right by under 64. The lowest bit is set if any were lost, so that no tie is made.
FN u64 shift_sticky(u64 bits, u32 by) { return (bits >> by) | u64(u32(bits >> by << by != bits)); }

// At infinity's scale, a sum only counts: +infinity in its lowest word, -infinity in the next, and
// NaN in both.
FN Sum term_of(u32 words, u32 scale, u64 bits) {
  u32 fraction = fraction_bits(words), own = scale_of(words, bits);
  bool negative = (bits & sign_bit(words)) != u64(0), nan = is_nan(words, bits);
  if (scale == scale_of(words, infinity(words))) {
    u64 counts = u64(u32(nan || !negative)) | (u64(u32(nan || negative)) << 32);
    return make_sum(own == scale ? counts : u64(0), 0u);
  }
  u64 significand = (bits & ~sign_bit(words)) - (u64(max(own, 1u) - 1u) << fraction);
  u32 up = LEADING_BIT - fraction, down = scale - own;
  Sum size;
  if (down < up) {
    size = make_sum(significand << (up - down), u32(significand >> (64u - (up - down))));
  } else {
    size = make_sum(shift_sticky(significand, min(down - up, 63u)), 0u);
  }
  if (negative) return negated(size);
  return size;
}

// The float nearest to a positive sum.
FN u64 rounded_size(u32 words, u32 scale, Sum size) {
  u32 middle = u32(size.low >> 32), fraction = fraction_bits(words);
  u32 leading = middle != 0u ? 32u + highest_one(middle) : highest_one(u32(size.low));
  if (size.high != 0u) leading = 64u + highest_one(size.high);
  u32 dropped = max(leading, 62u) - 62u;
  u64 kept = shift_sticky(size.low, dropped) | (u64(size.high) << 32 << (32u - dropped));

  u32 exponent = max(scale + leading, LEADING_BIT + 1u) - LEADING_BIT;
  i32 down = i32(LEADING_BIT - fraction + exponent) - i32(scale + dropped);
  u64 significand;
  if (down > 0) {
    u64 under_half = (u64(1) << (down - 1)) - 1u;
    significand = (kept + under_half + ((kept >> down) & u64(1))) >> down;
  } else {
    significand = kept << -down;
  }
  // The leading bit adds one to the exponent, or two if rounding carried.
  return min((u64(exponent - 1u) << fraction) + significand, infinity(words));
}

FN u64 rounded(u32 words, u32 scale, Sum sum) {
  if (scale == scale_of(words, infinity(words))) {
    if (u32(sum.low) == 0u) return sign_bit(words) | infinity(words);
    return u32(sum.low >> 32) == 0u ? infinity(words) : infinity(words) | (infinity(words) >> 1);
  }
  if (sum.low == u64(0) && sum.high == 0u) return scale == 0u ? sign_bit(words) : u64(0);
  bool negative = i32(sum.high) < 0;
  if (negative) sum = negated(sum);
  return (negative ? sign_bit(words) : u64(0)) | rounded_size(words, scale, sum);
}
