//! The exponential and the hyperbolic tangent. Both require the instructions of their vector.

use std::f32::consts::{LN_2, LOG2_E};

use super::Vector;

/// Weights under 2 to the minus this are zero. They could not change a sum that holds a weight of one,
/// and their products with values would be denormal, which is slow.
const CUT: u32 = 80;

/// `eˣ` for `x ≤ 0`: exactly one at zero, zero past [`CUT`], and NaN for NaN.
///
/// With `x log₂e = n + f`, this is `2ⁿ` times a minimax polynomial for `2ᶠ` on ±½, good to 1e-7. The
/// power is built with `n + CUT` as its exponent's bits, so that it is zero by itself at the cut, and
/// the polynomial makes up for the smaller offset.
#[inline(always)]
pub unsafe fn exp<V: Vector>(x: V) -> V {
    #[expect(clippy::approx_constant, reason = "fitted along with the others")]
    const POLYNOMIAL: [f32; 6] =
        [0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0];
    const MAKE_UP: f32 = (1u64 << (127 - CUT)) as f32;
    // Adding this rounds to an integer, and leaves that plus `CUT` in the lowest bits.
    const ROUND: f32 = ((3 << 22) + CUT) as f32;
    // SAFETY: the caller's promise of the instructions.
    unsafe {
        let x = V::splat(-(CUT as f32) * LN_2).max(x);
        let rounded = x.mul_add(V::splat(LOG2_E), V::splat(ROUND));
        let fraction = x.mul_add(V::splat(LOG2_E), V::splat(ROUND).sub(rounded));
        let mut sum = V::splat(POLYNOMIAL[0] * MAKE_UP);
        for coefficient in &POLYNOMIAL[1..] {
            sum = sum.mul_add(fraction, V::splat(coefficient * MAKE_UP));
        }
        sum.mul(rounded.low_bits_as_exponent())
    }
}

/// `tanh x`, and NaN for NaN. Its error is relative even near zero, since a softcap multiplies it.
///
/// It is `m / (m + 2)` for `m = e²ˣ - 1`. With `2x = n ln 2 + r`, `m` is `2ⁿ (eʳ - 1) + (2ⁿ - 1)`.
#[inline(always)]
pub unsafe fn tanh<V: Vector>(x: V) -> V {
    /// From here on it rounds to one.
    const FLAT: f32 = 10.0;
    /// Taylor's series for `(eʳ - 1) / r`, good to 2e-8 within half of ln 2.
    const SERIES: [f32; 7] =
        [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0];
    // Adding this rounds to an integer, and leaves its power's exponent in the lowest bits.
    const ROUND: f32 = ((3 << 22) + 127) as f32;
    // SAFETY: the caller's promise of the instructions.
    unsafe {
        let x = V::splat(FLAT).min(V::splat(-FLAT).max(x));
        let rounded = x.mul_add(V::splat(2.0 * LOG2_E), V::splat(ROUND));
        let rest = rounded.sub(V::splat(ROUND)).mul_add(V::splat(-LN_2), x.add(x));
        let mut sum = V::splat(SERIES[0]);
        for coefficient in &SERIES[1..] {
            sum = sum.mul_add(rest, V::splat(*coefficient));
        }
        let power = rounded.low_bits_as_exponent();
        let m = sum.mul(rest).mul_add(power, power.sub(V::splat(1.0)));
        m.div(m.add(V::splat(2.0)))
    }
}
