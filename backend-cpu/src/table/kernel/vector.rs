//! The comparisons that each instruction set does in its own way.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use crate::table::rows::Column;

/// An instruction set. Its functions may be called only where the processor has it.
pub trait Vector {
    /// Whether it has AVX-512, and so can take two buckets at a time.
    #[cfg(target_arch = "x86_64")]
    const TAKES_PAIRS: bool = false;

    /// Whether it has AVX2 and no more, and so does best with eight rows at a time.
    #[cfg(target_arch = "x86_64")]
    const TAKES_OCTETS: bool = false;

    /// A bit for each of the first `slots` keys of the aligned `bucket`, set if it is `key`.
    unsafe fn equal_keys(bucket: *const u8, key: u64, width: usize, slots: usize) -> u32;

    /// A bit for each byte, set if it is `byte`.
    unsafe fn equal_bytes(bytes: &[u8; 64], byte: u8) -> u64;
}

pub struct Portable;

impl Vector for Portable {
    #[inline(always)]
    unsafe fn equal_keys(bucket: *const u8, key: u64, width: usize, slots: usize) -> u32 {
        let keys = Column::new(bucket as u64, width);
        // SAFETY: the keys lie in the bucket.
        (0..slots).fold(0, |bits, slot| bits | u32::from(unsafe { keys.read(slot) } == key) << slot)
    }

    #[inline(always)]
    unsafe fn equal_bytes(bytes: &[u8; 64], byte: u8) -> u64 {
        const LOW: u64 = u64::from_le_bytes([0x7f; 8]);
        // Moves the top bit of byte `i` to bit `56 + i`.
        const GATHER: u64 = 0x0002_0408_1020_4081;
        bytes.as_chunks().0.iter().rev().fold(0, |bits, &word| {
            let difference = u64::from_le_bytes(word) ^ u64::from_le_bytes([byte; 8]);
            let zero = !(((difference & LOW) + LOW) | difference | LOW);
            bits << 8 | zero.wrapping_mul(GATHER) >> 56
        })
    }
}

#[cfg(target_arch = "x86_64")]
pub struct Avx2;

#[cfg(target_arch = "x86_64")]
impl Vector for Avx2 {
    const TAKES_OCTETS: bool = true;

    #[inline(always)]
    unsafe fn equal_keys(bucket: *const u8, key: u64, width: usize, slots: usize) -> u32 {
        let mut bits = 0;
        for half in 0..(width * slots).div_ceil(32) {
            // SAFETY: a bucket is two aligned vectors.
            let equal = unsafe {
                let keys = _mm256_load_si256(bucket.add(32 * half).cast());
                if width == 8 {
                    let equal = _mm256_cmpeq_epi64(keys, _mm256_set1_epi64x(key as i64));
                    _mm256_movemask_pd(_mm256_castsi256_pd(equal))
                } else {
                    let equal = _mm256_cmpeq_epi32(keys, _mm256_set1_epi32(key as i32));
                    _mm256_movemask_ps(_mm256_castsi256_ps(equal))
                }
            };
            bits |= (equal as u32) << (half * 32 / width);
        }
        bits & ((1 << slots) - 1)
    }

    #[inline(always)]
    unsafe fn equal_bytes(bytes: &[u8; 64], byte: u8) -> u64 {
        let mut bits = 0;
        for half in 0..2 {
            // SAFETY: the array is two vectors.
            let equal = unsafe {
                let bytes = _mm256_loadu_si256(bytes[32 * half..].as_ptr().cast());
                _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(byte as i8)))
            };
            bits |= (equal as u32 as u64) << (32 * half);
        }
        bits
    }
}

#[cfg(target_arch = "x86_64")]
pub struct Avx512;

#[cfg(target_arch = "x86_64")]
impl Vector for Avx512 {
    const TAKES_PAIRS: bool = true;

    #[inline(always)]
    unsafe fn equal_keys(bucket: *const u8, key: u64, width: usize, slots: usize) -> u32 {
        // SAFETY: a bucket is one aligned vector, and AVX-512 includes AVX2.
        unsafe {
            if width * slots <= 32 {
                return Avx2::equal_keys(bucket, key, width, slots);
            }
            let keys = _mm512_load_si512(bucket.cast());
            let bits: u32 = match width {
                8 => _mm512_cmpeq_epi64_mask(keys, _mm512_set1_epi64(key as i64)).into(),
                _ => _mm512_cmpeq_epi32_mask(keys, _mm512_set1_epi32(key as i32)).into(),
            };
            bits & ((1 << slots) - 1)
        }
    }

    #[inline(always)]
    unsafe fn equal_bytes(bytes: &[u8; 64], byte: u8) -> u64 {
        // SAFETY: the array is one vector.
        unsafe {
            let bytes = _mm512_loadu_si512(bytes.as_ptr().cast());
            _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8(byte as i8))
        }
    }
}

/// [`Vector::equal_bytes`] with what every processor of this architecture has.
#[inline(always)]
pub fn equal_bytes_anywhere(bytes: &[u8; 64], byte: u8) -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: each quarter is one vector, and SSE2 is part of x86-64.
    let bits = bytes.as_chunks::<16>().0.iter().rev().fold(0, |bits, quarter| unsafe {
        let equal =
            _mm_cmpeq_epi8(_mm_loadu_si128(quarter.as_ptr().cast()), _mm_set1_epi8(byte as i8));
        bits << 16 | _mm_movemask_epi8(equal) as u64
    });
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the portable form runs anywhere.
    let bits = unsafe { Portable::equal_bytes(bytes, byte) };
    bits
}

/// Starts to load a cache line, which need not exist.
#[inline(always)]
pub fn prefetch(line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(line.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
    let _ = line;
}
