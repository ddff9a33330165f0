//! The sieve for a small table on AVX2, which settles the rows that need only their home buckets.
//!
//! In a table with no holes, a key is absent if its home lacks it and is not full. The key 0 does not lie
//! where its hash points, and so is never settled.

use std::ops::Range;

use super::octets::{self, found_or_full};
use super::pipeline::{BLOCK, prefetch_rows};
use super::{Avx2, Bucket, Candidates, Lookup, Vector, View, Want, prefetch};
use crate::table::rows::{Bits, Column};

/// With more of a block found or in full buckets, it pays to look for hits; and with half as many, for
/// misses.
const MANY: u32 = 16;

/// So few misses are left over without a look at whether their homes are full.
const FEW: u32 = 4;

/// No vector of them crosses a cache line.
#[repr(C, align(64))]
struct Arrays {
    homes: [[usize; BLOCK]; 2],
    payloads: [u64; BLOCK],
}

/// A [`Sieve`](super::Sieve) for a sparse table that has no holes. It needs no sample: it fills the list,
/// or stops, perhaps at once, where it is of no use.
pub unsafe fn sift<const K: usize, const P: usize>(
    view: &View,
    job: &Lookup,
    _most: usize,
    list: &mut Candidates,
) -> usize {
    let (whole, mut start) = (job.rows.len / BLOCK * BLOCK, 0);
    let takes_hits = octets::suits(K, P) && job.want == Want::Payload;
    // SAFETY: the caller's promise, and the list has room.
    unsafe {
        loop {
            start = with_avx2::<K, P, false>(view, job, start..whole, list);
            if !takes_hits || start == whole || !list.has_room(Candidates::MOST) {
                break;
            }
            start = with_avx2::<K, P, true>(view, job, start..whole, list);
        }
        if start == whole && start < job.rows.len && list.has_room(Candidates::MOST) {
            list.add::<K>(job, (start, job.rows.len - start), !0, |_| (false, job.missing));
            start = job.rows.len;
        }
    }
    start
}

/// A closure would take on this function's features, and then not be inlined.
#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
unsafe fn with_avx2<const K: usize, const P: usize, const HITS: bool>(
    view: &View,
    job: &Lookup,
    rows: Range<usize>,
    list: &mut Candidates,
) -> usize {
    // SAFETY: the caller's promise.
    unsafe { take_blocks::<K, P, HITS>(&{ *view }, &{ *job }, rows, list) }
}

/// Takes whole blocks of rows while the list has room, and says where it has stopped. With `HITS` that is
/// after one that has few, and otherwise before one that may have many.
#[inline(always)]
unsafe fn take_blocks<const K: usize, const P: usize, const HITS: bool>(
    view: &View,
    job: &Lookup,
    Range { mut start, end }: Range<usize>,
    list: &mut Candidates,
) -> usize {
    let keys = job.rows.keys.with_width(K);
    let from = |row: usize| Column::at_pointer(keys.at(row), K);
    let Arrays { homes: [homes, next], payloads } =
        &mut Arrays { homes: [[0; BLOCK]; 2], payloads: [0; BLOCK] };
    let (mut homes, mut next) = (homes, next);
    // SAFETY: the caller's promise. The rows are the job's.
    unsafe {
        let has_zero = Bucket::<K, P>(view.bucket(view.layout.buckets())).keys().read(0) != 0;
        if start < end {
            locate(view, from(start), homes, next);
        }
        while start < end && list.has_room(Candidates::MOST) {
            if start + BLOCK < end {
                locate(view, from(start + BLOCK), next, homes);
            }
            prefetch_rows(keys, start + 3 * BLOCK);
            let (block, rows) = (from(start), (start, BLOCK));
            let zeros = if HITS || has_zero { zeros(block) } else { 0 };
            if HITS {
                let missed = octets::look::<K, P>(block, homes, payloads) | zeros;
                let left = match missed.count_ones() {
                    ..=FEW => missed,
                    _ => missed & found_or_full::<K, P>(block, homes) | zeros,
                };
                let mut found = [true; BLOCK];
                Bits(missed).for_each(|i| (found[i], payloads[i]) = (false, job.missing));
                list.add::<K>(job, rows, left, |i| (found[i], payloads[i]));
                if (!missed | left).count_ones() <= MANY / 2 {
                    return start + BLOCK;
                }
            } else {
                let left = found_or_full::<K, P>(block, homes) | zeros;
                if left.count_ones() > MANY {
                    return start;
                }
                list.add::<K>(job, rows, left, |_| (false, job.missing));
            }
            (start, homes, next) = (start + BLOCK, next, homes);
        }
    }
    start
}

/// The rows of a block whose key is 0.
#[inline(always)]
unsafe fn zeros(keys: Column) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        let is_zero = |row: usize| keys.read(row) == 0;
        match (0..BLOCK).fold(false, |any, row| any | is_zero(row)) {
            true => Avx2::equal_bytes(&std::array::from_fn(|row| is_zero(row).into()), 1),
            false => 0,
        }
    }
}

/// Gives a block of keys their homes, while it prefetches those that are `due`.
#[inline(always)]
unsafe fn locate(view: &View, keys: Column, homes: &mut [usize; BLOCK], due: &[usize; BLOCK]) {
    let prefetch_all = |homes: &[usize]| homes.iter().for_each(|&home| prefetch(home as *const u8));
    prefetch_all(&due[..24]);
    for (row, word) in homes.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *word = view.hasher.first_round(unsafe { keys.read(row) }) as usize;
    }
    prefetch_all(&due[24..44]);
    homes.iter_mut().for_each(|word| *word = view.hasher.second_round(*word as u64) as usize);
    prefetch_all(&due[44..]);
    homes.iter_mut().for_each(|word| *word = view.bucket(view.layout.home(*word as u64)));
}
