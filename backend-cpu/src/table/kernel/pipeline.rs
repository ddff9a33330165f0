//! The rows in flight: blocks on their first probe, and a queue of those that need more.

use std::hint::select_unpredictable;
use std::mem::MaybeUninit;

use hashaccel_core::table::Probe;

use super::{View, prefetch};
use crate::table::rows::{Bits, Column, Rows, low_bits};

/// The rows of a block, so that a set of them is a word.
pub const BLOCK: usize = 64;

/// The rows that one unrolled loop probes. A short block is padded to whole groups.
pub const GROUP: usize = 8;

/// How many rows ahead home buckets are prefetched: enough to cover memory's latency, and few enough
/// for their pages to stay in the first-level TLB.
const AHEAD: usize = 32;

/// A probe that changes nothing and needs no other, for rows that take no part.
#[derive(Clone, Copy)]
pub struct Idle {
    pub bucket: usize,
    pub key: u64,
}

/// Consecutive rows, hashed.
#[repr(C, align(64))]
pub struct Block {
    pub hashes: [u64; BLOCK],
    /// What a slot holds for each key.
    pub stored: [u64; BLOCK],
    /// The address of each home bucket.
    pub homes: [usize; BLOCK],
    pub len: usize,
    /// The rows that are masked.
    pub masked: u64,
}

impl Block {
    pub const EMPTY: Self =
        Self { hashes: [0; BLOCK], stored: [0; BLOCK], homes: [0; BLOCK], len: 0, masked: 0 };

    /// Takes the rows from `start` on, if there are any, and [diverts](Self::divert) the masked ones.
    #[inline(always)]
    pub unsafe fn load<const K: usize>(
        &mut self,
        view: &View,
        rows: &Rows,
        start: usize,
        idle: Idle,
    ) {
        self.len = rows.len.saturating_sub(start).min(BLOCK);
        if self.len == 0 {
            return;
        }
        let (len, keys) = (self.len, rows.keys.with_width(K));
        // SAFETY: the rows are in the batch.
        unsafe {
            // Given a constant length, the compiler turns the loop into unrolled vector code.
            match len {
                BLOCK => self.hash(view, keys, start, BLOCK),
                _ => self.hash(view, keys, start, len),
            }
            self.masked = low_bits(len) & !rows.kept(start, len);
        }
        let padding = low_bits(len.next_multiple_of(GROUP)) & !low_bits(len);
        self.divert(self.masked | padding, idle);
    }

    #[inline(always)]
    unsafe fn hash(&mut self, view: &View, keys: Column, start: usize, len: usize) {
        // In one loop, the multiplications would make a chain too long for a core to overlap.
        for i in 0..len {
            // SAFETY: the caller's promise.
            let key = unsafe { keys.read(start + i) };
            (self.stored[i], self.hashes[i]) = (key, view.hasher.first_round(key));
        }
        for i in 0..len {
            self.hashes[i] = view.hasher.second_round(self.hashes[i]);
        }
        for i in 0..len {
            let (home, stored) = view.layout.locate(self.stored[i], self.hashes[i]);
            (self.stored[i], self.homes[i]) = (stored, view.bucket(home));
        }
    }

    /// Makes these rows idle, so that the loops over a block need no mask.
    #[inline(always)]
    pub fn divert(&mut self, rows: u64, idle: Idle) {
        for i in Bits(rows) {
            (self.stored[i], self.homes[i]) = (idle.key, idle.bucket);
        }
    }

    /// The first row of each group.
    #[inline(always)]
    pub fn groups(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.len.min(BLOCK).div_ceil(GROUP)).map(|group| group * GROUP % BLOCK)
    }

    /// Prefetches the homes that nothing is ahead of, in a job's first block.
    #[inline(always)]
    pub fn prefetch(&self) {
        Ahead::of(self, true).finish();
    }

    /// The homes to prefetch while this group probes.
    #[inline(always)]
    pub fn ahead<'a>(&'a self, next: &'a Self, group: usize) -> &'a [usize] {
        let (block, first) = match group + AHEAD {
            first if first < self.len => (self, first),
            first if first % BLOCK < next.len => (next, first),
            _ => (self, group),
        };
        &block.homes[first / GROUP * GROUP % BLOCK..][..GROUP]
    }

    /// Writes a word for each row of this block, which starts at row `start`.
    #[inline(always)]
    pub unsafe fn write(&self, column: Column, start: usize, word: impl Fn(usize) -> u64) {
        // SAFETY: the caller's promise.
        unsafe { write_block(column, start, self.len, word) }
    }

    /// Row `i` of this block, which starts at row `start`, still at its home.
    #[inline(always)]
    pub fn waiting(&self, view: &View, start: usize, i: usize) -> Waiting {
        let (hash, home) = (self.hashes[i], view.number(self.homes[i]));
        Waiting {
            probe: Probe::new(home, hash),
            passed: home,
            stored: self.stored[i],
            row: start + i,
        }
    }
}

/// Writes a word for each of up to a block of rows. A whole block gets unrolled vector code.
#[inline(always)]
pub unsafe fn write_block(column: Column, start: usize, len: usize, word: impl Fn(usize) -> u64) {
    // SAFETY: the caller's promise.
    let write = |i: usize| unsafe { column.write(start + i, word(i)) };
    match len {
        BLOCK.. => (0..BLOCK).for_each(write),
        len => (0..len).for_each(write),
    }
}

/// The homes of the next block that are still to be prefetched.
///
/// Translating their addresses is what takes the time, and a processor does that for only a few
/// prefetches at once. So they are spread over all of a block's work, to keep it translating.
pub struct Ahead<'a>(std::slice::Iter<'a, usize>);

impl<'a> Ahead<'a> {
    #[inline(always)]
    pub fn of(next: &'a Block, wanted: bool) -> Self {
        Self(next.homes[..if wanted { next.len.min(BLOCK) } else { 0 }].iter())
    }

    /// Prefetches one, if any is left.
    #[inline(always)]
    pub fn step(&mut self) {
        if let Some(&home) = self.0.next() {
            prefetch(home as *const u8);
        }
    }

    #[inline(always)]
    pub fn finish(self) {
        self.0.for_each(|&home| prefetch(home as *const u8));
    }
}

/// A row that its home bucket did not settle.
#[derive(Clone, Copy)]
pub struct Waiting {
    pub probe: Probe,
    /// For an insert, the full bucket before this probe.
    pub passed: u32,
    pub stored: u64,
    pub row: usize,
}

/// Rows that wait, in order, while their next buckets load.
///
/// Each round gives every row one probe, and rows join at the back. Equal keys visit the same
/// buckets, so the earliest row of a key reaches each of them first.
pub struct Queue {
    rows: [MaybeUninit<Waiting>; 3 * BLOCK],
    len: usize,
}

impl Queue {
    #[inline(always)]
    pub fn new() -> Self {
        Self { rows: [const { MaybeUninit::uninit() }; 3 * BLOCK], len: 0 }
    }

    /// Whether the rows can wait until after `next`: there is such a block, and room for all of it.
    #[inline(always)]
    pub fn may_rest(&self, next: &Block) -> bool {
        self.len == 0 || next.len > 0 && self.len + BLOCK <= self.rows.len()
    }

    /// Appends the row if `wanted`, without a branch.
    #[inline(always)]
    pub fn push_if(&mut self, wanted: bool, row: Waiting) {
        self.rows[self.len].write(row);
        self.len += usize::from(wanted);
    }

    /// Empties the queue and says how many rows it had. Each may then be [taken](Self::take) in turn
    /// and pushed again.
    #[inline(always)]
    pub fn start_round(&mut self) -> usize {
        std::mem::take(&mut self.len)
    }

    /// # Safety
    /// `index` is under the count that [`start_round`](Self::start_round) gave.
    #[inline(always)]
    pub unsafe fn take(&self, index: usize) -> Waiting {
        // SAFETY: the row was pushed before the round.
        unsafe { self.rows.get_unchecked(index).assume_init() }
    }
}

/// Prefetches `line` if `wanted`. Otherwise, so as not to branch, it asks for one that is `cached`.
#[inline(always)]
pub fn prefetch_if(wanted: bool, line: *const u8, cached: usize) {
    prefetch(select_unpredictable(wanted, line, cached as *const u8));
}

/// Prefetches a block's worth of an array, which may end before that.
#[inline(always)]
pub fn prefetch_rows(column: Column, start: usize) {
    (0..column.width).for_each(|line| prefetch(column.at(start).wrapping_add(line * BLOCK)));
}
