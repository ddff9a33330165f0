//! Looks rows up.

use std::hint::select_unpredictable;

use hashaccel_core::table::mark;

use super::bucket::{Bucket, NO_SLOT};
use super::pipeline::{
    Ahead, BLOCK, Block, GROUP, Idle, Queue, Waiting, prefetch_if, prefetch_rows,
};
use super::{Vector, View, is_cached, prefetch};
use crate::table::rows::{Bits, Column, Rows, low_bits};

/// What a lookup gives for a key that it finds.
#[derive(Clone, Copy, PartialEq)]
pub enum Want {
    /// Its value or id, perhaps widened.
    Payload,
    /// The address of its value.
    Value,
    /// Its slot's [place](Bucket::place). Only in a wide table is that not the address of its value.
    Slot,
}

/// Rows to look up, and their optional outputs. Unless the table is wide, a row's key is not read once
/// its value is written, so values of the keys' width may take their place.
#[derive(Clone, Copy)]
pub struct Lookup {
    pub rows: Rows,
    pub want: Want,
    pub values: Column,
    /// The value of a row that is not found, or its address if it has over 8 bytes.
    pub missing: u64,
    /// The value of a masked row.
    pub masked: u64,
    pub found: Column,
}

impl Lookup {
    /// A job in which masked rows and misses give the same.
    pub fn new(rows: Rows, want: Want, values: Column, missing: u64, found: Column) -> Self {
        Self { rows, want, values, missing, masked: missing, found }
    }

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
    let cached = is_cached(&view.layout);
    let mut mostly_missed = false;
    // Marks only end a search early. Out of cache they are not worth their lines while every key
    // seems to be there, and a search then goes on from any full bucket. That needs there to be no holes.
    let mut use_marks = true;
    // SAFETY: the caller's promise. Every bucket is the table's, and every row the job's.
    unsafe {
        block.load::<K>(view, &job.rows, 0, miss);
        block.prefetch();
        for start in (0..job.rows.len).step_by(BLOCK) {
            next.load::<K>(view, &job.rows, start + BLOCK, miss);
            let mut ahead = Ahead::of(next, !cached);
            match (cached, mostly_missed, use_marks) {
                (false, _, true) => seen.look_far::<V, K, P>(view, block, &mut ahead),
                (false, _, false) => seen.look_for_hits::<V, K, P>(block, || ahead.step()),
                (true, false, _) => seen.look_in_cache::<V, K, P>(block, job.want == Want::Payload),
                (true, true, _) => seen.look_for_misses::<V, K, P>(view, block),
            }
            prefetch_rows(job.rows.keys.with_width(K), start + 3 * BLOCK);
            seen.report::<K, P>(job, start, block);
            retry::<V, K, P>(view, job, &mut queue, &mut ahead, use_marks);

            let missed = V::equal_bytes(&seen.slots, NO_SLOT) & low_bits(block.len);
            mostly_missed = missed.count_ones() as usize > BLOCK / 2;
            let unsettled = missed & !V::equal_bytes(&seen.passed, 0);
            let mut going_on = 0;
            for i in Bits(unsettled) {
                let passed = match use_marks {
                    true => *view.marks_of(block.homes[i]) & mark(block.hashes[i]) != 0,
                    false => Bucket::<K, P>(block.homes[i]).is_full(),
                };
                going_on |= u64::from(passed) << i;
            }
            for i in Bits(going_on) {
                ahead.step();
                pass(view, block.waiting(view, start, i), &mut queue, use_marks);
            }
            while !queue.may_rest(next) {
                retry::<V, K, P>(view, job, &mut queue, &mut ahead, use_marks);
            }
            ahead.finish();
            use_marks = cached || view.has_holes || going_on != missed;
            (block, next) = (next, block);
        }
    }
}

/// The ways to look give the same answers. Its methods need what [`find`] does.
impl Seen {
    /// For misses in a table out of cache. Marks cost a line of their own, so only a miss in a bucket
    /// that may have any asks for them.
    #[inline(always)]
    unsafe fn look_far<V: Vector, const K: usize, const P: usize>(
        &mut self,
        view: &View,
        block: &Block,
        ahead: &mut Ahead<'_>,
    ) {
        for group in block.groups() {
            for i in group..group + GROUP {
                if i % 2 == 0 {
                    ahead.step();
                }
                let home = Bucket::<K, P>(block.homes[i]);
                // SAFETY: the caller's promise.
                let (entry, full) = unsafe { (home.get::<V>(block.stored[i]), home.is_full()) };
                let passed = full | view.has_holes;
                ((self.slots[i], self.payloads[i]), self.passed[i]) = (entry, passed.into());
                prefetch_if(passed & (entry.0 == NO_SLOT), view.marks_of(home.0), home.0);
            }
        }
    }

    /// For when most rows are found: all else is left to the few that are not.
    #[inline(always)]
    unsafe fn look_for_hits<V: Vector, const K: usize, const P: usize>(
        &mut self,
        block: &Block,
        mut prefetch_one: impl FnMut(),
    ) {
        self.passed = [1; BLOCK];
        for group in block.groups() {
            for i in group..group + GROUP {
                if i % 2 == 0 {
                    prefetch_one();
                }
                let home = Bucket::<K, P>(block.homes[i]);
                // SAFETY: the caller's promise.
                (self.slots[i], self.payloads[i]) = unsafe { home.get::<V>(block.stored[i]) };
            }
        }
    }

    /// The same in cache, where it is worth skipping `payloads` that are not wanted.
    #[inline(always)]
    unsafe fn look_in_cache<V: Vector, const K: usize, const P: usize>(
        &mut self,
        block: &Block,
        payloads: bool,
    ) {
        self.passed = [1; BLOCK];
        // SAFETY: the caller's promise.
        unsafe {
            if !payloads || P == 0 {
                return self.look_for_slots::<V, K, P>(block);
            }
            #[cfg(target_arch = "x86_64")]
            if V::TAKES_PAIRS && (K, P) == (8, 8) {
                return super::pairs::look(block, &mut self.slots, Some(&mut self.payloads));
            }
            self.look_for_hits::<V, K, P>(block, || ())
        }
    }

    #[inline(always)]
    unsafe fn look_for_slots<V: Vector, const K: usize, const P: usize>(&mut self, block: &Block) {
        // SAFETY: the caller's promise.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if V::TAKES_PAIRS && (K, P) == (8, 8) {
                return super::pairs::look(block, &mut self.slots, None);
            }
            for group in block.groups() {
                for i in group..group + GROUP {
                    let slot = Bucket::<K, P>(block.homes[i]).get::<V>(block.stored[i]).0;
                    // Packing a group's bytes into a vector, as the compiler otherwise does, is slower.
                    (&raw mut self.slots[i]).write_volatile(slot);
                }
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
            // In one loop the loads of buckets and marks overlap, which gains more than pairs do.
            for group in block.groups() {
                for i in group..group + GROUP {
                    let home = Bucket::<K, P>(block.homes[i]);
                    let (slot, marks) = (home.get::<V>(block.stored[i]).0, *view.marks_of(home.0));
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
    unsafe fn report<const K: usize, const P: usize>(
        &self,
        job: &Lookup,
        start: usize,
        block: &Block,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if job.found.is_some() {
                let found = |i: usize| (self.slots[i] != NO_SLOT).into();
                block.write(job.found.with_width(1), start, found);
            }
            if job.want != Want::Payload {
                let place = |i: usize| Bucket::<K, P>(block.homes[i]).place(self.slots[i]);
                let value = |i: usize| or_missing((self.slots[i], place(i)), job);
                return block.write(job.values.with_width(8), start, value);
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
    ahead: &mut Ahead<'_>,
    use_marks: bool,
) {
    let count = queue.start_round();
    for first in (0..count).step_by(BLOCK) {
        // Only afterwards are rows queued again. A store whose address depends on a bucket would hold
        // up every later load on processors that are kept from speculating past stores.
        let mut going_on = 0;
        for i in 0..BLOCK.min(count - first) {
            ahead.step();
            // SAFETY: as for `find`.
            unsafe {
                let waiting = queue.take(first + i);
                let number = waiting.probe.bucket();
                let bucket = Bucket::<K, P>(view.bucket(number));
                let entry @ (slot, _) = bucket.get::<V>(waiting.stored);
                job.found.with_width(1).report(waiting.row, (slot != NO_SLOT).into());
                match job.values.width {
                    _ if job.want != Want::Payload => {
                        let place = or_missing((slot, bucket.place(slot)), job);
                        job.values.with_width(8).write(waiting.row, place)
                    }
                    _ if P == 0 => {}
                    4 if P == 4 => {
                        job.values.with_width(4).report(waiting.row, or_missing(entry, job))
                    }
                    _ => job.values.with_width(8).report(waiting.row, or_missing(entry, job)),
                }
                let marked = match use_marks {
                    true => *view.marks(number) & waiting.probe.mark() != 0,
                    false => bucket.is_full(),
                };
                going_on |= u64::from((slot == NO_SLOT) & marked) << i;
            }
        }
        for i in Bits(going_on) {
            // SAFETY: no more rows have been queued again than came before this one.
            pass(view, unsafe { queue.take(first + i) }, queue, use_marks);
        }
    }
}

/// Queues the row for its next bucket, if there is one.
#[inline(always)]
fn pass(view: &View, mut waiting: Waiting, queue: &mut Queue, use_marks: bool) {
    if waiting.probe.advance(&view.layout) {
        prefetch(view.bucket(waiting.probe.bucket()) as *const u8);
        if use_marks {
            prefetch(view.marks(waiting.probe.bucket()));
        }
        queue.push_if(true, waiting);
    }
}
