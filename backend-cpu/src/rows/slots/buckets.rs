//! The caller's buckets, and the cycles in which rows visit them.

use hashaccel_core::op::ReserveSlots;

use crate::rows::{output, prefetch};
use crate::table::rows::Column;

/// A search for a free slot looks at up to this many buckets for each that rows try.
pub const SEARCH_PACE: usize = 4;

/// The buckets that equal `first` modulo `modulus`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cycle {
    pub modulus: u32,
    pub first: u32,
}

impl Cycle {
    pub const ALL: Self = Self { modulus: 1, first: 0 };

    /// A step whose lowest set bit is `m` visits all the buckets that equal its start modulo `m`.
    pub fn of(start: u32, step: u32) -> Self {
        let modulus = step & step.wrapping_neg();
        Self { modulus, first: start & modulus.wrapping_sub(1) }
    }
}

/// The caller's buckets, and the outputs that say who has their slots.
pub struct Buckets<'a> {
    fill: &'a mut [u32],
    /// Empty if it is not wanted.
    occupancy: &'a mut [u32],
    size: u32,
    rows: usize,
    outputs: [Column; 3],
}

impl Buckets<'_> {
    pub unsafe fn new(op: &ReserveSlots) -> Self {
        let words = |array| {
            // SAFETY: the caller's promise.
            if array == 0 { &mut [][..] } else { unsafe { output(array, 0..op.buckets as usize) } }
        };
        let placed = Column::new(op.placed, op.placed_bytes.into());
        Self {
            fill: words(op.fill),
            occupancy: words(op.occupancy),
            size: op.bucket_size,
            rows: op.rows as usize,
            outputs: [Column::new(op.bucket, 4), Column::new(op.slot, 4), placed],
        }
    }

    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.fill.len() as u32
    }

    /// Goes on along a cycle from one of its buckets, for as long as `probes` pay for, and stops at a
    /// free slot. `None` if it passes the last. Full buckets stay full, so no search starts over.
    pub fn search(&self, cycle: Cycle, from: u32, probes: usize) -> Option<u32> {
        let buckets = (from..self.count()).step_by(cycle.modulus as usize);
        let stops = |&(seen, bucket): &_| seen == SEARCH_PACE * probes || self.is_open(bucket);
        buckets.enumerate().find(stops).map(|(_, bucket)| bucket)
    }

    #[inline(always)]
    pub fn probe(&self, start: u32, step: u32, round: u32) -> u32 {
        start.wrapping_add(step.wrapping_mul(round)) & (self.count() - 1)
    }

    #[inline(always)]
    pub fn prefetch(&self, bucket: u32) {
        prefetch(self.fill.as_ptr(), bucket as usize);
        if !self.occupancy.is_empty() {
            prefetch(self.occupancy.as_ptr(), bucket as usize);
        }
    }

    #[inline(always)]
    pub fn is_open(&self, bucket: u32) -> bool {
        self.fill[bucket as usize] < self.size
    }

    /// Gives a row the bucket's next slot, if it has one.
    #[inline(always)]
    pub fn take(&mut self, bucket: u32, row: u32) -> bool {
        if !self.is_open(bucket) {
            return false;
        }
        let slot = self.fill[bucket as usize];
        self.fill[bucket as usize] = slot + 1;
        if let Some(word) = self.occupancy.get_mut(bucket as usize) {
            *word |= 1 << slot;
        }
        self.report(row, bucket, slot, true);
        true
    }

    #[inline(always)]
    pub fn report(&mut self, row: u32, bucket: u32, slot: u32, placed: bool) {
        assert!((row as usize) < self.rows);
        for (output, value) in self.outputs.into_iter().zip([bucket, slot, placed.into()]) {
            // SAFETY: each output that is wanted has this row.
            unsafe { output.report(row as usize, value.into()) };
        }
    }
}
