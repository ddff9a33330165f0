//! Compares keys with their home buckets on AVX2, eight rows at a time.
//!
//! Taking each row's comparison to a scalar register, and from there to memory, costs more than the
//! comparison. Here eight are merged while they are vectors.

use std::arch::x86_64::*;
use std::array::from_fn;

use super::bucket::Bucket;
use super::pipeline::{BLOCK, GROUP};
use crate::table::rows::Column;

/// The rows of a block that are found, or whose home is full.
///
/// # Safety
/// The processor has AVX2, and the keys and their homes may be read.
#[inline(always)]
pub unsafe fn found_or_full<const K: usize, const P: usize>(
    keys: Column,
    homes: &[usize; BLOCK],
) -> u64 {
    let (others, mut rows) = (Bucket::<K, P>::SLOTS - 1, 0);
    for group in (0..BLOCK).step_by(GROUP) {
        // SAFETY: the caller's promise.
        unsafe {
            let mut signs = [_mm256_setzero_si256(); GROUP];
            for i in 0..GROUP {
                let (home, key) = (homes[group + i], keys.read(group + i));
                let last = _mm256_and_si256(half(home, K * others / 32), bytes(K * others % 32, K));
                signs[i] = _mm256_or_si256(matches::<K>(home, key, others), last);
            }
            rows |= u64::from(!lanes(are_zero(signs))) << group;
        }
    }
    rows
}

/// Whether [`look`] takes such buckets: their payloads, if any, lie lane for lane as their keys do.
pub const fn suits(key_bytes: usize, payload_bytes: usize) -> bool {
    payload_bytes == 0 || payload_bytes == key_bytes
}

/// Gives each row of a block its payload, or else zero, and returns the rows that are not found. The key
/// 0 is found in any empty slot.
///
/// # Safety
/// As for [`found_or_full`].
#[inline(always)]
pub unsafe fn look<const K: usize, const P: usize>(
    keys: Column,
    homes: &[usize; BLOCK],
    payloads: &mut [u64; BLOCK],
) -> u64 {
    let mut missed = 0;
    for group in (0..BLOCK).step_by(GROUP) {
        // SAFETY: the caller's promise, and a group lies within the arrays.
        unsafe {
            let [mut equal, mut found] = [[_mm256_setzero_si256(); GROUP]; 2];
            for i in 0..GROUP {
                let home = homes[group + i];
                equal[i] = matches::<K>(home, keys.read(group + i), Bucket::<K, P>::SLOTS);
                found[i] = _mm256_and_si256(equal[i], half(home, 1));
            }
            missed |= u64::from(lanes(are_zero(equal))) << group;
            if P == 0 {
                continue;
            }
            for (first, &four) in [0, 4].into_iter().zip(found.as_chunks().0) {
                let mut words = merge(four);
                if P == 4 {
                    words = _mm256_or_si256(words, _mm256_slli_epi64::<32>(words));
                    words = _mm256_srli_epi64::<32>(words);
                }
                _mm256_storeu_si256(payloads[group + first..].as_mut_ptr().cast(), words);
            }
        }
    }
    missed
}

#[inline(always)]
unsafe fn lanes(words: __m256i) -> u8 {
    // SAFETY: the caller's promise.
    unsafe { _mm256_movemask_ps(_mm256_castsi256_ps(words)) as u8 }
}

#[inline(always)]
unsafe fn half(bucket: usize, which: usize) -> __m256i {
    // SAFETY: a bucket is two aligned vectors.
    unsafe { _mm256_load_si256((bucket + 32 * which) as *const __m256i) }
}

/// Ones in up to `len` bytes from `first`.
#[inline(always)]
unsafe fn bytes(first: usize, len: usize) -> __m256i {
    let words: [i32; 8] = from_fn(|word| -i32::from((first..first + len).contains(&(4 * word))));
    // SAFETY: the array is one vector.
    unsafe { _mm256_loadu_si256(words.as_ptr().cast()) }
}

/// Ones in the lane of whichever of the first `slots` has the key. The halves are laid over each other.
#[inline(always)]
unsafe fn matches<const K: usize>(bucket: usize, key: u64, slots: usize) -> __m256i {
    // SAFETY: the caller's promise.
    unsafe {
        let mut any = _mm256_setzero_si256();
        for which in 0..(K * slots).div_ceil(32) {
            let equal = match K {
                8 => _mm256_cmpeq_epi64(half(bucket, which), _mm256_set1_epi64x(key as i64)),
                _ => _mm256_cmpeq_epi32(half(bucket, which), _mm256_set1_epi32(key as i32)),
            };
            any = _mm256_or_si256(any, _mm256_and_si256(equal, bytes(0, K * slots - 32 * which)));
        }
        any
    }
}

/// A lane for each vector, with ones if that is all zeros. Packing saturates, so it makes no zero.
#[inline(always)]
unsafe fn are_zero([a, b, c, d, e, f, g, h]: [__m256i; GROUP]) -> __m256i {
    // SAFETY: the caller's promise.
    unsafe {
        let low = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        let high = _mm256_packs_epi16(_mm256_packs_epi32(e, f), _mm256_packs_epi32(g, h));
        _mm256_cmpeq_epi32(merge_halves(low, high), _mm256_setzero_si256())
    }
}

/// A lane for each vector, with the OR of its four.
#[inline(always)]
unsafe fn merge([a, b, c, d]: [__m256i; 4]) -> __m256i {
    // SAFETY: the caller's promise.
    unsafe {
        let low = _mm256_or_si256(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
        let high = _mm256_or_si256(_mm256_unpacklo_epi64(c, d), _mm256_unpackhi_epi64(c, d));
        merge_halves(low, high)
    }
}

/// A half for each vector, with the OR of its two.
#[inline(always)]
unsafe fn merge_halves(low: __m256i, high: __m256i) -> __m256i {
    // SAFETY: the caller's promise.
    unsafe {
        let crossed = _mm256_permute2x128_si256::<0x21>(low, high);
        _mm256_or_si256(crossed, _mm256_blend_epi32::<0xf0>(low, high))
    }
}
