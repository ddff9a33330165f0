//! Stores rows whose keys are not there yet.

use std::ops::Range;

use hashaccel_core::table::BUCKET_BYTES;

use super::bucket::{Bucket, Line, NO_SLOT};
use super::pipeline::{BLOCK, Block, GROUP, Idle, Queue, Waiting, prefetch_if, prefetch_rows};
use super::{Vector, View, filter, is_cached, prefetch};
use crate::table::rows::{Bits, Column, Rows, low_bits};

/// The outcome of a row that stored its key. That of a repeated key, or a masked row, is 0.
pub const NEW: u64 = 1;

/// The outcome of a row whose probes left the buckets that the job owns. It stored nothing, and
/// every other row of its key in the job has the same outcome.
pub const SPILLED: u64 = 2;

/// Where rows that take no part look, and find their key.
static HOLDS_ONE: Line = {
    let mut bytes = [0; BUCKET_BYTES];
    bytes[0] = 1;
    Line(bytes)
};

/// Rows to insert, and their optional outputs. The table has room for all of them.
#[derive(Clone)]
pub struct Insertion {
    pub rows: Rows,
    pub payloads: Column,
    /// The only buckets that the job may touch.
    pub owned: Range<u32>,
    /// A byte per row: 0, [`NEW`] or [`SPILLED`].
    pub outcomes: Column,
    /// The address of the payload of each row's key, unless the row spilled.
    pub places: Column,
}

/// How many rows had each outcome.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub new: usize,
    pub spilled: usize,
}

#[inline(always)]
pub unsafe fn insert<V: Vector, const K: usize, const P: usize>(
    view: &View,
    job: &Insertion,
) -> Tally {
    let (view, job) = (&{ *view }, &job.clone());
    let [mut block, mut next] = [&mut { Block::EMPTY }, &mut { Block::EMPTY }];
    let mut sink = Line([0; BUCKET_BYTES]);
    let sink = Bucket::<K, P>(&raw mut sink as usize);
    let mut run = Run { view, job, sink, tally: Tally::default() };
    let hit = Idle { bucket: &raw const HOLDS_ONE as usize, key: 1 };
    let (mut queue, cached) = (Queue::new(), is_cached(&view.layout));
    let mut seen = Seen { slots: [0; BLOCK], new: [0; BLOCK] };
    // SAFETY: the caller's promise. Every row is the job's. Every bucket is one that it owns, or
    // `HOLDS_ONE`, where no key is new and so nothing is written.
    unsafe {
        block.load::<K>(view, &job.rows, 0, hit);
        block.prefetch();
        for start in (0..job.rows.len).step_by(BLOCK) {
            next.load::<K>(view, &job.rows, start + BLOCK, hit);
            let foreign = run.foreign::<V>(block);
            block.divert(foreign, hit);

            let len = block.len.min(BLOCK);
            if cached && len == BLOCK {
                // Unrolled, and with nothing to prefetch, this takes a quarter less time.
                for group in (0..BLOCK).step_by(GROUP) {
                    for i in group..group + GROUP {
                        run.put::<V>(block, start, i, &mut seen);
                    }
                }
            } else {
                for group in block.groups() {
                    let ahead = block.ahead(next, group);
                    for i in group..len.min(group + GROUP) {
                        prefetch(ahead[i % GROUP] as *const u8);
                        if view.filter != 0 {
                            prefetch(filter::word(view, block.homes[i]).cast());
                        }
                        run.put::<V>(block, start, i, &mut seen);
                    }
                }
            }
            if view.filter != 0 {
                let unstored = V::equal_bytes(&seen.slots, NO_SLOT);
                run.filter(block, (V::equal_bytes(&seen.new, 1) | unstored) & low_bits(len));
            }
            prefetch_rows(job.rows.keys.with_width(K), start + 3 * BLOCK);
            prefetch_rows(Column::new(job.payloads.at(0) as u64, P), start + 2 * BLOCK);
            run.tally.new += (V::equal_bytes(&seen.new, 1) & low_bits(len)).count_ones() as usize;
            if job.outcomes.is_some() {
                block.write(job.outcomes.with_width(1), start, |i| seen.new[i].into());
            }
            if job.places.is_some() {
                let payloads = |i: usize| Bucket::<K, P>(block.homes[i]).payloads();
                let place = |i: usize| payloads(i).at(seen.slots[i].into()) as u64;
                block.write(job.places.with_width(8), start, place);
            }
            Bits(foreign).for_each(|i| run.spill(start + i));

            run.retry::<V>(&mut queue);
            for i in Bits(V::equal_bytes(&seen.slots, NO_SLOT) & low_bits(len)) {
                run.pass(true, block.waiting(view, start, i), &mut queue);
            }
            while !queue.may_rest(next) {
                run.retry::<V>(&mut queue);
            }
            (block, next) = (next, block);
        }
    }
    run.tally
}

/// What came of each row of a block in its home bucket.
#[repr(C, align(64))]
struct Seen {
    slots: [u8; BLOCK],
    new: [u8; BLOCK],
}

/// A job in progress. Its unsafe methods need what [`insert`] does.
struct Run<'a, const K: usize, const P: usize> {
    view: &'a View,
    job: &'a Insertion,
    sink: Bucket<K, P>,
    tally: Tally,
}

impl<const K: usize, const P: usize> Run<'_, K, P> {
    #[inline(always)]
    unsafe fn payload(&self, row: usize) -> u64 {
        // SAFETY: the caller's promise.
        if P == 0 { 0 } else { unsafe { self.job.payloads.with_width(P).read(row) } }
    }

    /// Gives row `i` of a block, which starts at row `start`, its first probe.
    #[inline(always)]
    unsafe fn put<V: Vector>(&self, block: &Block, start: usize, i: usize, seen: &mut Seen) {
        // SAFETY: the caller's promise.
        unsafe {
            let (home, payload) = (Bucket::<K, P>(block.homes[i]), self.payload(start + i));
            let (slot, new) = home.put::<V>(block.stored[i], payload, self.sink);
            // Packing a group's bytes into a vector, as the compiler otherwise does, is slower.
            (&raw mut seen.slots[i]).write_volatile(slot);
            (&raw mut seen.new[i]).write_volatile(new.into());
        }
    }

    /// Adds these rows of a block to the filter. The job owns their homes.
    #[inline(always)]
    unsafe fn filter(&self, block: &Block, rows: u64) {
        for i in Bits(rows) {
            // SAFETY: the caller's promise.
            unsafe { *filter::word(self.view, block.homes[i]) |= filter::bits(block.hashes[i]) };
        }
    }

    /// The block's rows whose homes the job does not own.
    #[inline(always)]
    unsafe fn foreign<V: Vector>(&self, block: &Block) -> u64 {
        let Range { start, end } = self.job.owned;
        if self.job.owned == self.view.all() {
            return 0;
        }
        let owned = self.view.bucket(start)..self.view.bucket(end);
        let mut inside = [0; BLOCK];
        for (inside, home) in inside.iter_mut().zip(&block.homes) {
            *inside = owned.contains(home).into();
        }
        // SAFETY: the caller's promise.
        unsafe { V::equal_bytes(&inside, 0) & low_bits(block.len) & !block.masked }
    }

    #[inline(always)]
    unsafe fn spill(&mut self, row: usize) {
        self.tally.spilled += 1;
        // SAFETY: the caller's promise.
        unsafe { self.job.outcomes.with_width(1).report(row, SPILLED) }
    }

    /// If its bucket was `full`, queues the row for the next. The mark is left until then too.
    #[inline(always)]
    unsafe fn pass(&mut self, full: bool, mut waiting: Waiting, queue: &mut Queue) {
        let view = self.view;
        waiting.passed = waiting.probe.bucket();
        // The table has a free slot, so the sequence does not run out.
        waiting.probe.advance(&view.layout);
        if self.job.owned.contains(&waiting.probe.bucket()) {
            prefetch_if(full, view.bucket(waiting.probe.bucket()) as *const u8, self.sink.0);
            prefetch_if(full, view.marks(waiting.passed), self.sink.0);
            queue.push_if(full, waiting);
        } else if full {
            // SAFETY: the caller's promise.
            unsafe { self.spill(waiting.row) };
        }
    }

    /// Gives each waiting row one probe.
    #[inline(always)]
    unsafe fn retry<V: Vector>(&mut self, queue: &mut Queue) {
        for index in 0..queue.start_round() {
            // SAFETY: the caller's promise.
            unsafe {
                let waiting @ Waiting { row, .. } = queue.take(index);
                let bucket = Bucket::<K, P>(self.view.bucket(waiting.probe.bucket()));
                let (slot, new) = bucket.put::<V>(waiting.stored, self.payload(row), self.sink);
                *self.view.marks(waiting.passed) |= waiting.probe.mark();
                self.tally.new += usize::from(new);
                self.job.outcomes.with_width(1).report(row, new.into());
                self.job.places.with_width(8).report(row, bucket.payloads().at(slot.into()) as u64);
                self.pass(slot == NO_SLOT, waiting, queue);
            }
        }
    }
}
