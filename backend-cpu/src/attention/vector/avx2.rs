//! Eight lanes, in 16 registers.

use std::arch::x86_64::*;

use super::Vector;

impl Vector for __m256 {
    const LANES: usize = 8;
    const ROWS: usize = 4;

    #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,popcnt")]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    methods! {
        fn splat(value: f32) -> Self { _mm256_set1_ps(value) }
        fn load(from: *const f32) -> Self { from.cast::<Self>().read_unaligned() }
        fn load_f16(from: *const u16) -> Self {
            _mm256_cvtph_ps(from.cast::<__m128i>().read_unaligned())
        }
        fn load_bf16(from: *const u16) -> Self {
            let wide = _mm256_cvtepu16_epi32(from.cast::<__m128i>().read_unaligned());
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(wide))
        }
        fn store(self, to: *mut f32) { to.cast::<Self>().write_unaligned(self) }
        fn store_f16(self, to: *mut u16) {
            to.cast::<__m128i>().write_unaligned(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self))
        }
        fn store_bf16(self, to: *mut u16) {
            let is_nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(self, self);
            let bits = _mm256_castps_si256(_mm256_blendv_ps(self, Self::splat(f32::NAN), is_nan));
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let half = _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff));
            let upper = _mm256_srli_epi32::<16>(_mm256_add_epi32(bits, half));
            let (low, high) = (_mm256_castsi256_si128(upper), _mm256_extracti128_si256::<1>(upper));
            to.cast::<__m128i>().write_unaligned(_mm_packus_epi32(low, high))
        }

        fn add(self, other: Self) -> Self { _mm256_add_ps(self, other) }
        fn sub(self, other: Self) -> Self { _mm256_sub_ps(self, other) }
        fn mul(self, other: Self) -> Self { _mm256_mul_ps(self, other) }
        fn div(self, other: Self) -> Self { _mm256_div_ps(self, other) }
        fn mul_add(self, factor: Self, term: Self) -> Self { _mm256_fmadd_ps(self, factor, term) }
        fn max(self, other: Self) -> Self { _mm256_max_ps(self, other) }
        fn min(self, other: Self) -> Self { _mm256_min_ps(self, other) }
        fn or(self, other: Self) -> Self { _mm256_or_ps(self, other) }
        fn low_bits_as_exponent(self) -> Self {
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self)))
        }

        fn mask_by_bit(self, words: Self, bit: u32) -> Self {
            let shift = _mm256_set1_epi32(31 - bit as i32);
            let signs = _mm256_castsi256_ps(_mm256_sllv_epi32(_mm256_castps_si256(words), shift));
            _mm256_blendv_ps(Self::splat(f32::NEG_INFINITY), self, signs)
        }
        fn mask_by_bias(self, bias: Self) -> Self {
            let masked = _mm256_cmp_ps::<_CMP_EQ_OQ>(bias, Self::splat(f32::NEG_INFINITY));
            _mm256_blendv_ps(self, bias, masked)
        }

        fn zip(self, other: Self) -> [Self; 2] {
            let (low, high) = (_mm256_unpacklo_ps(self, other), _mm256_unpackhi_ps(self, other));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        }
        fn sums(vectors: [Self; 4]) -> [f32; 4] {
            let [a, b, c, d] = vectors;
            let all = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
            bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all)))
        }
    }
}
