//! The tags of a wide table's keys, as [`Hasher::tag`] gives them.

use hashaccel_core::op::MAX_WIDTH;
use hashaccel_core::table::Hasher;

use super::prefetch;
use crate::table::rows::Column;

/// The keys that are hashed together.
const GROUP: usize = 16;

/// How many bytes ahead a batch's keys are prefetched.
const AHEAD: usize = 2048;

/// The first of the hasher's [secrets](Hasher::secrets).
pub type Secrets = [u64; MAX_WIDTH as usize / 8];

/// Writes the tags of the first `len` keys.
///
/// # Safety
/// Both arrays have those rows.
#[inline(always)]
pub unsafe fn tags(hasher: &Hasher, secrets: &Secrets, keys: Column, len: usize, tags: Column) {
    let (hasher, secrets, tags) = (&{ *hasher }, &{ *secrets }, tags.with_width(4));
    // SAFETY: the caller's promise.
    unsafe {
        let done = match keys.width {
            16 => in_groups::<2>(hasher, secrets, keys, len, tags),
            32 => in_groups::<4>(hasher, secrets, keys, len, tags),
            _ => 0,
        };
        for row in done..len {
            prefetch_keys(keys, row, 1);
            tags.write(row, hasher.tag_of_sum(sum(secrets, keys, row)).into());
        }
    }
}

/// Takes whole groups of keys that have `PAIRS` pairs of words, in loops that become vector code, and
/// counts their rows.
#[inline(always)]
unsafe fn in_groups<const PAIRS: usize>(
    hasher: &Hasher,
    secrets: &Secrets,
    keys: Column,
    len: usize,
    tags: Column,
) -> usize {
    let keys = keys.with_width(8 * PAIRS);
    for first in (0..len / GROUP).map(|group| group * GROUP) {
        prefetch_keys(keys, first, GROUP);
        // SAFETY: the caller's promise.
        let group = unsafe { keys.at(first).cast::<[[u64; PAIRS]; GROUP]>().read_unaligned() };
        let mut words = [0; GROUP];
        for (word, key) in words.iter_mut().zip(&group) {
            let mut sum = 0u64;
            for pair in 0..PAIRS {
                sum = sum.wrapping_add(Hasher::term(key[pair], secrets[pair]));
            }
            *word = hasher.tag_of_sum(sum);
        }
        // SAFETY: the caller's promise.
        unsafe { tags.at(first).cast::<[u32; GROUP]>().write_unaligned(words) };
    }
    len / GROUP * GROUP
}

/// For keys that are taken in order, prefetches as many as these rows, some way after them.
#[inline(always)]
pub fn prefetch_keys(keys: Column, first: usize, rows: usize) {
    for line in 0..(rows * keys.width).div_ceil(64) {
        prefetch(keys.at(first).wrapping_add(AHEAD + 64 * line));
    }
}

/// The sum of a key's terms.
///
/// # Safety
/// The array has that row.
#[inline(always)]
pub unsafe fn sum(secrets: &Secrets, keys: Column, row: usize) -> u64 {
    let (key, pairs) = (Column::at_pointer(keys.at(row), 8), keys.width / 8);
    let mut sum = 0u64;
    // SAFETY: the caller's promise.
    unsafe {
        for (pair, &secret) in secrets[..pairs].iter().enumerate() {
            sum = sum.wrapping_add(Hasher::term(key.read(pair), secret));
        }
        if !keys.width.is_multiple_of(8) {
            let last = key.at(pairs).cast::<u32>().read_unaligned();
            sum = sum.wrapping_add(Hasher::term(last.into(), secrets[pairs]));
        }
    }
    sum
}
