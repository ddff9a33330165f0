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

/// What each row of a block saw in its home bucket.
#[repr(C, align(64))]
struct Seen {
    /// Of no meaning where the row has no slot.
    payloads: [u64; BLOCK],
    slots: [u8; BLOCK],
    /// Zero if no key went on from the bucket. In a cached table it is the bucket's marks.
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
    // SAFETY: the caller's promise. Every bucket is the table's, and every row the job's.
    unsafe {
        block.load::<K>(view, &job.rows, 0, miss);
        block.prefetch();
        for start in (0..job.rows.len).step_by(BLOCK) {
            next.load::<K>(view, &job.rows, start + BLOCK, miss);
            for group in block.groups() {
                if cached {
                    for i in group..group + GROUP {
                        seen.look::<V, K, P>(block, i);
                        seen.passed[i] = *view.marks_of(block.homes[i]);
                    }
                    continue;
                }
                // Marks cost a line of their own, so only a miss in a full bucket asks for them.
                for (i, &ahead) in (group..).zip(block.ahead(next, group)) {
                    prefetch(ahead as *const u8);
                    let home = seen.look::<V, K, P>(block, i);
                    let full = home.is_full();
                    seen.passed[i] = full.into();
                    prefetch_if(full & (seen.slots[i] == NO_SLOT), view.marks_of(home.0), home.0);
                }
            }
            prefetch_rows(job.rows.keys.with_width(K), start + 3 * BLOCK);
            seen.report::<P>(job, start, block);
            retry::<V, K, P>(view, job, &mut queue);

            let missed = V::equal_bytes(&seen.slots, NO_SLOT) & low_bits(block.len);
            let mut marked = 0;
            for i in Bits(missed & !V::equal_bytes(&seen.passed, 0)) {
                let marks = *view.marks_of(block.homes[i]);
                marked |= u64::from(marks & mark(block.hashes[i]) != 0) << i;
            }
            for i in Bits(marked) {
                pass(view, true, block.waiting(view, start, i), &mut queue);
            }
            while !queue.may_rest(next) {
                retry::<V, K, P>(view, job, &mut queue);
            }
            (block, next) = (next, block);
        }
    }
}

/// Its methods need what [`find`] does.
impl Seen {
    #[inline(always)]
    unsafe fn look<V: Vector, const K: usize, const P: usize>(
        &mut self,
        block: &Block,
        i: usize,
    ) -> Bucket<K, P> {
        let home = Bucket(block.homes[i]);
        // SAFETY: the caller's promise.
        (self.slots[i], self.payloads[i]) = unsafe { home.get::<V>(block.stored[i]) };
        home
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
            let marked = *view.marks(number) & waiting.probe.mark() != 0;
            pass(view, (slot == NO_SLOT) & marked, waiting, queue);
        }
    }
}

/// If `wanted`, queues the row for its next bucket.
#[inline(always)]
fn pass(view: &View, wanted: bool, mut waiting: Waiting, queue: &mut Queue) {
    let here = view.bucket(waiting.probe.bucket());
    let wanted = wanted & waiting.probe.advance(&view.layout);
    prefetch_if(wanted, view.bucket(waiting.probe.bucket()) as *const u8, here);
    prefetch_if(wanted, view.marks(waiting.probe.bucket()), here);
    queue.push_if(wanted, waiting);
}
