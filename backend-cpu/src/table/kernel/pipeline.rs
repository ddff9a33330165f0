//! The rows in flight: blocks on their first probe, and a queue of those that need more.

use std::mem::MaybeUninit;

use hashaccel_core::table::Probe;

use super::bucket::Line;
use super::{View, prefetch};
use crate::table::rows::{Bits, Rows, low_bits};

/// The rows of a block, so that a set of them is a word. It is also how far prefetches run ahead.
pub const BLOCK: usize = 64;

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
        idle: &Line,
    ) {
        self.len = rows.len.saturating_sub(start).min(BLOCK);
        if self.len == 0 {
            return;
        }
        let keys = rows.keys.with_width(K);
        // The compiler turns this loop, with the hash inside it, into vector code.
        for i in 0..self.len {
            // SAFETY: the row is in the batch.
            let key = unsafe { keys.read(start + i) };
            let hash = view.hasher.hash(key);
            let (home, stored) = view.layout.locate(key, hash);
            (self.hashes[i], self.stored[i], self.homes[i]) = (hash, stored, view.bucket(home));
        }
        // SAFETY: the rows are in the batch.
        self.masked = low_bits(self.len) & !unsafe { rows.kept(start, self.len) };
        self.divert(self.masked, idle);
    }

    /// Has these rows look for the key 1 in `idle`, so that the loops over a block need no mask.
    #[inline(always)]
    pub fn divert(&mut self, rows: u64, idle: &Line) {
        for i in Bits(rows) {
            (self.stored[i], self.homes[i]) = (1, idle.0.as_ptr() as usize);
        }
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        self.homes[..self.len].iter().for_each(|&home| prefetch(home as *const u8));
    }

    /// Row `i` of this block, which starts at row `start`, still at its home.
    #[inline(always)]
    pub fn waiting(&self, view: &View, start: usize, i: usize) -> Waiting {
        let (hash, home) = (self.hashes[i], view.number(self.homes[i]));
        Waiting { probe: Probe::new(home, hash), stored: self.stored[i], row: start + i }
    }
}

/// A row that its home bucket did not settle.
#[derive(Clone, Copy)]
pub struct Waiting {
    pub probe: Probe,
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

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = &Waiting> {
        // SAFETY: the first `len` rows were pushed.
        self.rows[..self.len].iter().map(|row| unsafe { row.assume_init_ref() })
    }
}
