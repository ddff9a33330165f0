//! Sixteen lanes, in 32 registers.

use std::arch::x86_64::*;

use super::Vector;

impl Vector for __m512 {
    const LANES: usize = 16;
    const ROWS: usize = 8;

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi1,bmi2,popcnt")]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    methods! {
        fn splat(value: f32) -> Self { _mm512_set1_ps(value) }
        fn load(from: *const f32) -> Self { from.cast::<Self>().read_unaligned() }
        fn load_f16(from: *const u16) -> Self {
            _mm512_cvtph_ps(from.cast::<__m256i>().read_unaligned())
        }
        fn load_bf16(from: *const u16) -> Self {
            let wide = _mm512_cvtepu16_epi32(from.cast::<__m256i>().read_unaligned());
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(wide))
        }
        fn store(self, to: *mut f32) { to.cast::<Self>().write_unaligned(self) }
        fn store_f16(self, to: *mut u16) {
            to.cast::<__m256i>().write_unaligned(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self))
        }
        fn store_bf16(self, to: *mut u16) {
            let bits = _mm512_castps_si512(self);
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            let half = _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff));
            let is_number = _mm512_cmp_ps_mask::<_CMP_ORD_Q>(self, self);
            let nan = _mm512_castps_si512(Self::splat(f32::NAN));
            let rounded = _mm512_mask_add_epi32(nan, is_number, bits, half);
            let upper = _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(rounded));
            to.cast::<__m256i>().write_unaligned(upper)
        }

        fn add(self, other: Self) -> Self { _mm512_add_ps(self, other) }
        fn sub(self, other: Self) -> Self { _mm512_sub_ps(self, other) }
        fn mul(self, other: Self) -> Self { _mm512_mul_ps(self, other) }
        fn div(self, other: Self) -> Self { _mm512_div_ps(self, other) }
        fn mul_add(self, factor: Self, term: Self) -> Self { _mm512_fmadd_ps(self, factor, term) }
        fn max(self, other: Self) -> Self { _mm512_max_ps(self, other) }
        fn min(self, other: Self) -> Self { _mm512_min_ps(self, other) }
        fn or(self, other: Self) -> Self { _mm512_or_ps(self, other) }
        fn low_bits_as_exponent(self) -> Self {
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self)))
        }

        fn mask_by_bit(self, words: Self, bit: u32) -> Self {
            let kept = _mm512_test_epi32_mask(_mm512_castps_si512(words), _mm512_set1_epi32(1 << bit));
            _mm512_mask_blend_ps(kept, Self::splat(f32::NEG_INFINITY), self)
        }
        fn mask_by_bias(self, bias: Self) -> Self {
            let masked = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(bias, Self::splat(f32::NEG_INFINITY));
            _mm512_mask_blend_ps(masked, self, bias)
        }

        fn zip(self, other: Self) -> [Self; 2] {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [_mm512_permutex2var_ps(self, low, other), _mm512_permutex2var_ps(self, high, other)]
        }
        fn sums(vectors: [Self; 4]) -> [f32; 4] {
            let [a, b, c, d] = vectors;
            let ab = _mm512_unpacklo_ps(a, b).add(_mm512_unpackhi_ps(a, b));
            let cd = _mm512_unpacklo_ps(c, d).add(_mm512_unpackhi_ps(c, d));
            let all = _mm512_shuffle_ps::<0x44>(ab, cd).add(_mm512_shuffle_ps::<0xee>(ab, cd));
            let half = _mm512_castps512_ps256(all).add(_mm512_extractf32x8_ps::<1>(all));
            bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(half), _mm256_extractf128_ps::<1>(half)))
        }
    }
}
