//! Words: a bit for each of 32 keys, lowest first.

use core::ops::Range;

/// The bits of `run` that fall in one word.
#[inline]
pub fn run_of_bits(run: &Range<usize>, word: usize) -> u32 {
    let below = |end: usize| ((1u64 << end.saturating_sub(32 * word).min(32)) - 1) as u32;
    below(run.end) & !below(run.start)
}

/// Whether a bit of a row is set. Those past its end are not.
#[inline]
pub fn is_set(row: &[u32], bit: usize) -> bool {
    row.get(bit / 32).is_some_and(|word| word >> (bit % 32) & 1 == 1)
}

/// The places of a word's set bits, in order.
#[inline]
pub fn ones(mut word: u32) -> impl Iterator<Item = usize> + Clone {
    core::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

/// The word of a test, in a form that compilers turn into vector comparisons.
#[inline(always)]
pub fn bits_where(test: impl Fn(usize) -> bool) -> u32 {
    let mut bytes = [0; 32];
    for (bit, byte) in bytes.iter_mut().enumerate() {
        *byte = if test(bit) { u8::MAX } else { 0 };
    }
    nonzero_bytes(bytes)
}

/// A bit for each byte that is not zero.
#[inline]
pub fn nonzero_bytes(bytes: [u8; 32]) -> u32 {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    // SAFETY: the target has SSE2.
    unsafe {
        use core::arch::x86_64::{__m128i, _mm_cmpeq_epi8, _mm_movemask_epi8, _mm_setzero_si128};
        let zeros = |half| _mm_movemask_epi8(_mm_cmpeq_epi8(half, _mm_setzero_si128())) as u32;
        let [low, high]: [__m128i; 2] = bytemuck::cast(bytes);
        !(zeros(low) | zeros(high) << 16)
    }
    #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
    u32::from_le_bytes(bytemuck::cast::<_, [u64; 4]>(bytes).map(|octet| {
        const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
        let octet = u64::from_le(octet);
        let tops = (((octet & LOW) + LOW) | octet) & !LOW;
        (tops.wrapping_mul(0x0002_0408_1020_4081) >> 56) as u8
    }))
}
