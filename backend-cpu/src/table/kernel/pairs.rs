//! Probes buckets of four 8-byte keys and payloads with AVX-512, two buckets to a vector.

use std::arch::x86_64::*;

use super::bucket::NO_SLOT;
use super::pipeline::{BLOCK, Block};

/// The rows of a group that share each vector. In this order, their payloads come out in theirs.
const PAIRS: [[usize; 2]; 4] = [[0, 2], [1, 3], [4, 6], [5, 7]];

/// Gives each row's slot in its home bucket, and its payload if those are wanted.
///
/// # Safety
/// The processor has AVX-512, and the homes are such buckets.
#[inline(always)]
pub unsafe fn look(
    block: &Block,
    slots: &mut [u8; BLOCK],
    mut payloads: Option<&mut [u64; BLOCK]>,
) {
    // SAFETY: the caller's promise. Each group lies inside the arrays.
    unsafe {
        // In memory, a load of the whole would wait for the stores of its parts.
        let mut bits = _mm512_setzero_si512();
        for group in block.groups() {
            let wanted = _mm512_load_si512(block.stored[group..].as_ptr().cast());
            // Four bits in each row's byte say which of its bucket's keys is equal.
            let (mut equal, mut found) = (0, [_mm512_setzero_si512(); 4]);
            for pair in 0..PAIRS.len() {
                let [a, b] = PAIRS[pair];
                let halves = [block.homes[group + a], block.homes[group + b]];
                let (i, j) = (a as i64, b as i64);
                let wanted =
                    _mm512_permutexvar_epi64(_mm512_setr_epi64(i, i, i, i, j, j, j, j), wanted);
                let mask = _mm512_cmpeq_epi64_mask(join(halves, 0), wanted);
                equal |= _pdep_u64(mask.into(), 15 << (8 * a) | 15 << (8 * b));
                found[pair] = _mm512_maskz_mov_epi64(mask, join(halves, 32));
            }
            bits = _mm512_mask_set1_epi64(bits, 1 << (group / 8), equal as i64);
            if let Some(payloads) = &mut payloads {
                // At most one lane of each half is not zero, so any way of merging them keeps it.
                let (low, high) = (merge(found[0], found[1]), merge(found[2], found[3]));
                let even = _mm512_shuffle_i64x2::<0b10_00_10_00>(low, high);
                let odd = _mm512_shuffle_i64x2::<0b11_01_11_01>(low, high);
                _mm512_storeu_si512(
                    payloads.as_mut_ptr().add(group).cast(),
                    _mm512_or_si512(even, odd),
                );
            }
        }
        let slot_of_bits =
            _mm_setr_epi8(NO_SLOT as i8, 0, 1, 0, 2, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0);
        let numbers = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(slot_of_bits), bits);
        _mm512_storeu_si512(slots.as_mut_ptr().cast(), numbers);
    }
}

/// The same half of two buckets.
#[inline(always)]
unsafe fn join([a, b]: [usize; 2], offset: usize) -> __m512i {
    // SAFETY: as for `look`.
    unsafe {
        let low = _mm512_castsi256_si512(_mm256_load_si256((a + offset) as *const _));
        _mm512_inserti64x4::<1>(low, _mm256_load_si256((b + offset) as *const _))
    }
}

/// Merges each two neighbouring lanes, of `a` into the even lanes and of `b` into the odd.
#[inline(always)]
unsafe fn merge(a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: as for `look`.
    unsafe { _mm512_or_si512(_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b)) }
}
