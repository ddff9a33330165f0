//! How the operands of the products are held in 32-bit words.

#[cfg(target_arch = "x86_64")]
pub use self::pairs::*;
use super::Vector;

/// A format of operands. Its methods require its own instructions, and the vector's.
pub trait Format<V: Vector> {
    /// The operands in a word.
    const PACKED: usize;
    /// The word whose operands are all one.
    const ONES: f32;

    /// As [`Vector::enter`].
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R;
    /// Words of the same lane of `PACKED` vectors.
    unsafe fn pack(vectors: &[V]) -> V;
    /// `sum`, plus the products of the operands in each lane.
    unsafe fn dot(sum: V, left: V, right: V) -> V;
}

/// One `f32`.
pub struct Single;

impl<V: Vector> Format<V> for Single {
    const PACKED: usize = 1;
    const ONES: f32 = 1.0;

    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        // SAFETY: the caller's promise.
        unsafe { V::enter(work) }
    }

    #[inline(always)]
    unsafe fn pack(vectors: &[V]) -> V {
        vectors[0]
    }

    #[inline(always)]
    unsafe fn dot(sum: V, left: V, right: V) -> V {
        // SAFETY: the caller's promise.
        unsafe { left.mul_add(right, sum) }
    }
}

#[cfg(target_arch = "x86_64")]
mod pairs {
    use std::arch::x86_64::*;
    use std::marker::PhantomData;
    use std::mem::transmute;

    use super::Format;

    /// Two `bf16`, the first in the lower half.
    pub struct Pairs<I>(PhantomData<I>);

    /// The two instructions of AVX-512 BF16 that [`Pairs`] needs, apart so that tests can emulate them.
    pub trait Instructions {
        unsafe fn enter<R>(work: impl FnOnce() -> R) -> R;
        /// `vcvtne2ps2bf16`: the lanes of `low` and then those of `high`, rounded.
        unsafe fn round(high: __m512, low: __m512) -> __m512i;
        /// `vdpbf16ps`.
        unsafe fn dot(sum: __m512, left: __m512, right: __m512) -> __m512;
    }

    impl<I: Instructions> Format<__m512> for Pairs<I> {
        const PACKED: usize = 2;
        const ONES: f32 = f32::from_bits(0x3f80_3f80);

        #[inline(always)]
        unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
            // SAFETY: the caller's promise.
            unsafe { I::enter(work) }
        }

        #[inline(always)]
        unsafe fn pack(vectors: &[__m512]) -> __m512 {
            const BY_TURNS: [u16; 32] = [
                0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9, 25, 10, 26, 11,
                27, 12, 28, 13, 29, 14, 30, 15, 31,
            ];
            // SAFETY: the caller's promise.
            unsafe {
                let order = BY_TURNS.as_ptr().cast::<__m512i>().read_unaligned();
                let halves = I::round(vectors[1], vectors[0]);
                _mm512_castsi512_ps(_mm512_permutexvar_epi16(order, halves))
            }
        }

        #[inline(always)]
        unsafe fn dot(sum: __m512, left: __m512, right: __m512) -> __m512 {
            // SAFETY: the caller's promise.
            unsafe { I::dot(sum, left, right) }
        }
    }

    /// The processor's own.
    pub struct Native;

    impl Instructions for Native {
        #[target_feature(enable = "avx512bf16,avx512f,avx512bw,avx512dq,avx512vl,bmi1,bmi2,popcnt")]
        unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
            work()
        }

        #[inline(always)]
        unsafe fn round(high: __m512, low: __m512) -> __m512i {
            // SAFETY: the caller's promise; both types are any 64 bytes.
            unsafe { transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(high, low)) }
        }

        #[inline(always)]
        unsafe fn dot(sum: __m512, left: __m512, right: __m512) -> __m512 {
            // SAFETY: as for `round`.
            unsafe {
                let [left, right] = transmute::<[__m512; 2], [__m512bh; 2]>([left, right]);
                _mm512_dpbf16_ps(sum, left, right)
            }
        }
    }
}

/// The instructions as Intel's manual defines them: denormals count as zero going in and coming out,
/// and the product of the upper halves is added first, each sum rounded to the nearest.
#[cfg(all(test, target_arch = "x86_64"))]
pub mod emulated {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Instructions, Vector};

    pub struct Emulated;

    #[target_feature(enable = "avx512f,avx512dq")]
    fn flush(x: __m512) -> __m512 {
        const DENORMAL: i32 = 0x20;
        _mm512_mask_and_ps(x, _mm512_fpclass_ps_mask::<DENORMAL>(x), x, _mm512_set1_ps(-0.0))
    }

    impl Instructions for Emulated {
        unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
            // SAFETY: the caller's promise.
            unsafe { __m512::enter(work) }
        }

        #[target_feature(enable = "avx512f,avx512dq")]
        unsafe fn round(high: __m512, low: __m512) -> __m512i {
            // SAFETY: any bytes are valid for all of these types.
            unsafe {
                let lanes: [f32; 32] = transmute([flush(low), flush(high)]);
                transmute(lanes.map(half::bf16::from_f32))
            }
        }

        #[target_feature(enable = "avx512f,avx512dq")]
        unsafe fn dot(sum: __m512, left: __m512, right: __m512) -> __m512 {
            let upper = |x| flush(_mm512_and_ps(x, _mm512_set1_ps(f32::from_bits(0xffff_0000))));
            let lower =
                |x| flush(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_castps_si512(x))));
            let sum = flush(_mm512_fmadd_ps(upper(left), upper(right), flush(sum)));
            flush(_mm512_fmadd_ps(lower(left), lower(right), sum))
        }
    }
}
