//! A Bloom filter beside a large table, which settles most misses without a bucket.
//!
//! It is a 32nd or a 16th of the buckets' size, so it stays in cache where they do not. A few
//! buckets share a word, in which each key that has its home there sets three bits. A word therefore
//! belongs to the thread that owns its region. Bits of keys that are gone only cost time, until upkeep.

use std::mem::MaybeUninit;
use std::ops::Range;

use hashaccel_core::table::{BUCKET_BYTES, Layout};

use super::pipeline::{BLOCK, Block, Idle, prefetch_rows, write_block};
use super::{Lookup, Vector, View, prefetch};
use crate::table::rows::{Bits, Column, low_bits};

/// A table of fewer buckets (8 MiB) is mostly in cache itself, and has no filter.
const LEAST_BUCKETS: u32 = if cfg!(test) { 1 << 12 } else { 1 << 17 };

/// With more slots in a bucket, nearly every bit of a word would be set.
const MOST_SLOTS: u32 = 8;

/// The bytes of the buckets that share a word, as a power of two. A wide table's buckets hold many
/// keys and are a small part of its memory, so fewer share.
pub fn shift(layout: &Layout) -> u32 {
    (BUCKET_BYTES * if layout.is_wide() { 2 } else { 4 }).ilog2()
}

/// The bytes of the filter of a table with this layout.
pub fn bytes(layout: &Layout) -> u64 {
    match layout.buckets() {
        ..LEAST_BUCKETS => 0,
        _ if layout.slots > MOST_SLOTS => 0,
        buckets => 8 * (((u64::from(buckets) * BUCKET_BYTES as u64) >> shift(layout)) + 1),
    }
}

/// The word of the bucket at this address. For any other address it is fit only to be prefetched.
#[inline(always)]
pub fn word(view: &View, bucket: usize) -> *mut u64 {
    let index = bucket.wrapping_sub(view.address) >> view.filter_shift;
    (view.filter as *mut u64).wrapping_add(index)
}

/// Forgets the keys whose homes are in a region, if the table has a filter.
pub unsafe fn clear(view: &View, region: Range<u32>) {
    if view.filter != 0 {
        // SAFETY: the caller owns the region, which has whole words.
        unsafe {
            word(view, view.bucket(region.start))
                .write_bytes(0, (region.len() * BUCKET_BYTES) >> view.filter_shift)
        }
    }
}

/// A key's bits, from parts of its hash that choose neither its bucket nor its mark.
#[inline(always)]
pub fn bits(hash: u64) -> u64 {
    1 << (hash >> 9 & 63) | 1 << (hash >> 15 & 63) | 1 << (hash >> 27 & 63)
}

/// Whether a key with this home and hash may be there.
pub unsafe fn admits(view: &View, home: u32, hash: u64) -> bool {
    // SAFETY: the table has a filter, which nothing is writing.
    unsafe { *word(view, view.bucket(home)) & bits(hash) == bits(hash) }
}

/// The rows that a filter could not settle.
pub struct Candidates {
    pub len: usize,
    pub keys: [MaybeUninit<u64>; Self::MOST],
    pub rows: [MaybeUninit<usize>; Self::MOST],
}

impl Candidates {
    pub const MOST: usize = 768;

    /// An empty list. Unlike a constant, it is not filled with zeros first.
    #[inline(always)]
    pub fn new(room: &mut MaybeUninit<Self>) -> &mut Self {
        // SAFETY: the other fields need no value.
        unsafe {
            (&raw mut (*room.as_mut_ptr()).len).write(0);
            room.assume_init_mut()
        }
    }

    /// Whether it has room for a block more, without passing `most`.
    #[inline(always)]
    pub fn has_room(&self, most: usize) -> bool {
        self.len + BLOCK <= most.min(Self::MOST)
    }

    /// Lists those of up to a block of a job's rows that have `passed`, unless they are masked. Then
    /// reports each row that is not masked by its `answer`: whether it is found, and its value.
    ///
    /// # Safety
    /// The job has these rows, with keys of `K` bytes, and the list has room.
    #[inline(always)]
    pub unsafe fn add<const K: usize>(
        &mut self,
        job: &Lookup,
        (start, len): (usize, usize),
        passed: u64,
        answer: impl Fn(usize) -> (bool, u64),
    ) {
        let (keys, listed) =
            (job.rows.keys.with_width(K), Column::new(self.keys.as_mut_ptr() as u64, K));
        // SAFETY: the caller's promise.
        unsafe {
            let (kept, mut count) = (job.rows.kept(start, len), self.len);
            for i in Bits(passed & kept) {
                listed.write(count, keys.read(start + i));
                self.rows[count].write(start + i);
                count += 1;
            }
            self.len = count;
            if job.found.is_some() {
                write_block(job.found.with_width(1), start, len, |i| answer(i).0.into());
            }
            match job.values.width {
                _ if !job.values.is_some() => {}
                4 => write_block(job.values.with_width(4), start, len, |i| answer(i).1),
                _ => write_block(job.values.with_width(8), start, len, |i| answer(i).1),
            }
            for i in Bits(!kept & low_bits(len)) {
                job.found.report(start + i, 0);
                job.values.report(start + i, job.masked);
            }
        }
    }
}

/// Reports a job's first rows as missing, and lists those of them that may be there, with their keys
/// packed. It stops before the list could pass `most`, and says how many rows it has covered.
#[inline(always)]
pub unsafe fn sieve<V: Vector, const K: usize>(
    view: &View,
    job: &Lookup,
    most: usize,
    list: &mut Candidates,
) -> usize {
    let (view, job) = (&{ *view }, &{ *job });
    let [mut block, mut next] = [&mut { Block::EMPTY }, &mut { Block::EMPTY }];
    let idle = Idle { bucket: view.address, key: 0 };
    let (keys, mut start) = (job.rows.keys.with_width(K), 0);
    let (mut held, mut admitted) = ([0; BLOCK], [0; BLOCK]);
    // SAFETY: the caller's promise, and the table has a filter. The list has room for a block more.
    unsafe {
        // Every home is a bucket, past a block's last row too.
        (block.homes, next.homes) = ([view.address; BLOCK], [view.address; BLOCK]);
        block.load::<K>(view, &job.rows, 0, idle);
        let mut words: [_; BLOCK] = std::array::from_fn(|i| word(view, block.homes[i]));
        while start < job.rows.len && list.has_room(most) {
            next.load::<K>(view, &job.rows, start + BLOCK, idle);
            prefetch_rows(keys, start + 4 * BLOCK);
            if job.values.is_some() {
                prefetch_rows(job.values, start + 2 * BLOCK);
            }
            // Only the loads are left to a loop that takes one row at a time.
            let next_words: [_; BLOCK] = std::array::from_fn(|i| word(view, next.homes[i]));
            for i in 0..BLOCK {
                prefetch(next_words[i].cast());
                // A gather, which the compiler would otherwise make, is slower on many processors.
                held[i] = words[i].read_volatile();
            }
            words = next_words;
            for i in 0..BLOCK {
                let wanted = bits(block.hashes[i]);
                admitted[i] = u8::from(held[i] & wanted == wanted);
            }
            let passed = V::equal_bytes(&admitted, 1);
            list.add::<K>(job, (start, block.len), passed, |_| (false, job.missing));
            start += block.len;
            (block, next) = (next, block);
        }
    }
    start
}
