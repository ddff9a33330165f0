//! The exponential and the hyperbolic tangent. Both require the instructions of their vector.

use std::f32::consts::{LN_2, LOG2_E};
#[cfg(target_arch = "x86_64")]
use std::{arch::x86_64::*, mem::transmute_copy};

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
        #[cfg(target_arch = "x86_64")]
        if V::LANES == 16 {
            // Only AVX-512 has 16 lanes.
            return transmute_copy(&exp_by_scaling(transmute_copy(&x)));
        }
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

/// [`exp`] in fewer instructions: AVX-512 can take `f` from 0 to 1, and scale by `2ⁿ`, in one each.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn exp_by_scaling(x: __m512) -> __m512 {
    const POLYNOMIAL: [f32; 6] =
        [0.001_867_144_5, 0.009_017, 0.055_799_935, 0.240_164_44, 0.693_151_3, 1.0];
    // SAFETY: the caller's promise of the instructions.
    unsafe {
        let power = x.mul(__m512::splat(LOG2_E));
        let counts = _mm512_cmp_ps_mask::<_CMP_NLE_UQ>(power, __m512::splat(-(CUT as f32)));
        let fraction = _mm512_reduce_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(power);
        let mut sum = __m512::splat(POLYNOMIAL[0]);
        for coefficient in &POLYNOMIAL[1..] {
            sum = sum.mul_add(fraction, __m512::splat(*coefficient));
        }
        _mm512_maskz_scalef_ps(counts, sum, power)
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

#[test]
fn every_vector_s_exponential_is_exact_at_its_ends_and_close_between() {
    use crate::isa::Isa;

    fn of<V: Vector>(x: f32) -> f32 {
        let mut lanes = [0.0; super::MOST_LANES];
        // SAFETY: the processor has the instructions, and the array holds any vector.
        unsafe {
            V::enter(
                #[inline(always)]
                || exp(V::splat(x)).store(lanes.as_mut_ptr()),
            )
        };
        lanes[0]
    }
    for isa in Isa::available() {
        let exp = match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 | Isa::Avx512 => of::<__m512>,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => of::<__m256>,
            Isa::Portable => of::<[f32; 4]>,
        };
        assert_eq!([0.0, -0.0].map(exp), [1.0; 2], "{isa}");
        assert_eq!([-56.0, f32::MIN, f32::NEG_INFINITY].map(exp), [0.0; 3], "{isa}");
        assert!(exp(f32::NAN).is_nan(), "{isa}");
        for x in (0..55_000).map(|step| step as f32 * -1e-3).chain([-1e-30, -1e-7]) {
            let error = (f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs();
            // The product with log₂e may be rounded, which costs more the less the weight counts.
            assert!(error < 3e-7 - 1e-7 * f64::from(x), "{isa}: {x} is off by {error:e}");
        }
    }
}
