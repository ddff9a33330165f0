//! Looks rows up.

use std::hint::select_unpredictable;

use hashaccel_core::table::mark;

use super::bucket::{Bucket, NO_SLOT};
use super::pipeline::{BLOCK, Block, GROUP, Idle, Queue, Waiting, prefetch_if, prefetch_rows};
use super::{Vector, View, prefetch};
use crate::table::rows::{Bits, Column, Rows, low_bits};

/// A table of up to this many buckets stays in a core's own cache, where prefetches only cost time.
const CACHED_BUCKETS: u32 = 1 << 14;

/// Rows to look up, and their optional outputs.
#[derive(Clone, Copy)]
pub struct Lookup {
    pub rows: Rows,
    /// Each row's payload, perhaps widened.
    pub values: Column,
    /// The value of a row that is not found.
    pub missing: u64,
    /// The value of a masked row.
    pub masked: u64,
    pub found: Column,
}

impl Lookup {
    /// At most `len` rows, from `start` on.
    pub fn slice(&self, start: usize, len: usize) -> Self {
        let (values, found) = (self.values.skip(start), self.found.skip(start));
        Self { rows: self.rows.slice(start, len), values, found, ..*self }
    }
}

/// What each row of a block saw in its home bucket.
#[repr(C, align(64))]
struct Seen {
    /// Of no meaning where the row has no slot.
    payloads: [u64; BLOCK],
    slots: [u8; BLOCK],
    /// Zero only if the bucket is known to have no marks.
    passed: [u8; BLOCK],
}

#[inline(always)]
pub unsafe fn find<V: Vector, const K: usize, const P: usize>(view: &View, job: &Lookup) {
    let (view, job) = (&{ *view }, &{ *job });
    let [mut block, mut next] = [&mut { Block::EMPTY }, &mut { Block::EMPTY }];
    let mut queue = Queue::new();
    let mut seen = Seen { payloads: [0; BLOCK], slots: [0; BLOCK], passed: [0; BLOCK] };
    // The zero bucket holds nothing but the key 1, and is never full.
    let miss = Idle { bucket: view.bucket(view.layout.buckets()), key: 2 };
    let cached = view.layout.buckets() <= CACHED_BUCKETS;
    let mut mostly_missed = false;
    // Marks only end a search early. Out of cache they are not worth their lines while every key
    // seems to be there, and a search then goes on from any full bucket.
    let mut use_marks = true;
    // SAFETY: the caller's promise. Every bucket is the table's, and every row the job's.
    unsafe {
        block.load::<K>(view, &job.rows, 0, miss);
        block.prefetch();
        for start in (0..job.rows.len).step_by(BLOCK) {
            next.load::<K>(view, &job.rows, start + BLOCK, miss);
            match (cached, mostly_missed) {
                (false, _) => seen.look_far::<V, K, P>(view, block, next, use_marks),
                (true, false) => seen.look_for_hits::<V, K, P>(block),
                (true, true) => seen.look_for_misses::<V, K, P>(view, block),
            }
            prefetch_rows(job.rows.keys.with_width(K), start + 3 * BLOCK);
            seen.report::<P>(job, start, block);
            retry::<V, K, P>(view, job, &mut queue, use_marks);

            let missed = V::equal_bytes(&seen.slots, NO_SLOT) & low_bits(block.len);
            mostly_missed = missed.count_ones() as usize > BLOCK / 2;
            let unsettled = missed & !V::equal_bytes(&seen.passed, 0);
            let (unsure, mut marked) = if use_marks { (unsettled, 0) } else { (0, unsettled) };
            for i in Bits(unsure) {
                let marks = *view.marks_of(block.homes[i]);
                marked |= u64::from(marks & mark(block.hashes[i]) != 0) << i;
            }
            for i in Bits(marked) {
                pass(view, true, block.waiting(view, start, i), &mut queue, use_marks);
            }
            while !queue.may_rest(next) {
                retry::<V, K, P>(view, job, &mut queue, use_marks);
            }
            use_marks = cached || unsettled != missed;
            (block, next) = (next, block);
        }
    }
}

/// The three ways to look give the same answers. Its methods need what [`find`] does.
impl Seen {
    /// For a table out of cache. Marks cost a line of their own, so only a miss in a full bucket asks
    /// for them.
    #[inline(always)]
    unsafe fn look_far<V: Vector, const K: usize, const P: usize>(
        &mut self,
        view: &View,
        block: &Block,
        next: &Block,
        use_marks: bool,
    ) {
        for group in block.groups() {
            for (i, &ahead) in (group..).zip(block.ahead(next, group)) {
                prefetch(ahead as *const u8);
                let home = Bucket::<K, P>(block.homes[i]);
                // SAFETY: the caller's promise.
                let (entry, full) = unsafe { (home.get::<V>(block.stored[i]), home.is_full()) };
                ((self.slots[i], self.payloads[i]), self.passed[i]) = (entry, full.into());
                prefetch_if(use_marks & full & (entry.0 == NO_SLOT), view.marks_of(home.0), home.0);
            }
        }
    }

    /// For a cached table in which most rows are found: marks are left to the few that are not.
    #[inline(always)]
    unsafe fn look_for_hits<V: Vector, const K: usize, const P: usize>(&mut self, block: &Block) {
        self.passed = [1; BLOCK];
        for group in block.groups() {
            for i in group..group + GROUP {
                let home = Bucket::<K, P>(block.homes[i]);
                // SAFETY: the caller's promise.
                (self.slots[i], self.payloads[i]) = unsafe { home.get::<V>(block.stored[i]) };
            }
        }
    }

    /// For a cached table in which most rows miss: payloads are left to the few that do not.
    #[inline(always)]
    unsafe fn look_for_misses<V: Vector, const K: usize, const P: usize>(
        &mut self,
        view: &View,
        block: &Block,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            for group in block.groups() {
                for i in group..group + GROUP {
                    let home = Bucket::<K, P>(block.homes[i]);
                    let (slot, marks) = (home.get::<V>(block.stored[i]).0, *view.marks_of(home.0));
                    // Packing a group's bytes into a vector, as the compiler otherwise does, is slower.
                    (&raw mut self.slots[i]).write_volatile(slot);
                    (&raw mut self.passed[i]).write_volatile(marks);
                }
            }
            for i in Bits(!V::equal_bytes(&self.slots, NO_SLOT) & low_bits(block.len)) {
                self.payloads[i] = Bucket::<K, P>(block.homes[i]).get::<V>(block.stored[i]).1;
            }
        }
    }

    /// Writes the block's outputs. A later probe may overwrite a miss.
    #[inline(always)]
    unsafe fn report<const P: usize>(&self, job: &Lookup, start: usize, block: &Block) {
        // SAFETY: the caller's promise.
        unsafe {
            if job.found.is_some() {
                let found = |i: usize| (self.slots[i] != NO_SLOT).into();
                block.write(job.found.with_width(1), start, found);
            }
            if P == 0 || !job.values.is_some() {
                return;
            }
            let value = |i: usize| or_missing((self.slots[i], self.payloads[i]), job);
            match job.values.width {
                4 if P == 4 => block.write(job.values.with_width(4), start, value),
                _ => block.write(job.values.with_width(8), start, value),
            }
            if job.masked != job.missing {
                Bits(block.masked).for_each(|i| job.values.write(start + i, job.masked));
            }
        }
    }
}

#[inline(always)]
fn or_missing((slot, payload): (u8, u64), job: &Lookup) -> u64 {
    select_unpredictable(slot == NO_SLOT, job.missing, payload)
}

/// Gives each waiting row one probe.
#[inline(always)]
unsafe fn retry<V: Vector, const K: usize, const P: usize>(
    view: &View,
    job: &Lookup,
    queue: &mut Queue,
    use_marks: bool,
) {
    for index in 0..queue.start_round() {
        // SAFETY: as for `find`.
        unsafe {
            let waiting = queue.take(index);
            let number = waiting.probe.bucket();
            let bucket = Bucket::<K, P>(view.bucket(number));
            let entry @ (slot, _) = bucket.get::<V>(waiting.stored);
            job.found.with_width(1).report(waiting.row, (slot != NO_SLOT).into());
            if P > 0 {
                job.values.report(waiting.row, or_missing(entry, job));
            }
            let marked = match use_marks {
                true => *view.marks(number) & waiting.probe.mark() != 0,
                false => bucket.is_full(),
            };
            pass(view, (slot == NO_SLOT) & marked, waiting, queue, use_marks);
        }
    }
}

/// If `wanted`, queues the row for its next bucket.
#[inline(always)]
fn pass(view: &View, wanted: bool, mut waiting: Waiting, queue: &mut Queue, use_marks: bool) {
    let here = view.bucket(waiting.probe.bucket());
    let wanted = wanted & waiting.probe.advance(&view.layout);
    prefetch_if(wanted, view.bucket(waiting.probe.bucket()) as *const u8, here);
    prefetch_if(wanted & use_marks, view.marks(waiting.probe.bucket()), here);
    queue.push_if(wanted, waiting);
}
