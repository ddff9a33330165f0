//! Looks rows up.

use hashaccel_core::table::{BUCKET_BYTES, mark};

use super::bucket::{Bucket, Line, NO_SLOT};
use super::pipeline::{BLOCK, Block, Queue};
use super::{Vector, View, prefetch};
use crate::table::rows::{Bits, Column, Rows, low_bits};

/// Where masked rows look, and miss.
static EMPTY: Line = Line([0; BUCKET_BYTES]);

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

#[inline(always)]
pub unsafe fn find<V: Vector, const K: usize, const P: usize>(view: &View, job: &Lookup) {
    let (view, job) = (&{ *view }, &{ *job });
    let [mut block, mut next] = [&mut { Block::EMPTY }, &mut { Block::EMPTY }];
    let mut queue = Queue::new();
    let (mut slots, mut full) = ([0; BLOCK], [0; BLOCK]);
    // SAFETY: the caller's promise. Every bucket is the table's or `EMPTY`, and every row the job's.
    unsafe {
        block.load::<K>(view, &job.rows, 0, &EMPTY);
        block.prefetch();
        for start in (0..job.rows.len).step_by(BLOCK) {
            next.load::<K>(view, &job.rows, start + BLOCK, &EMPTY);
            let ahead = if next.len > 0 { &next.homes } else { &block.homes };
            for i in 0..block.len.min(BLOCK) {
                prefetch(ahead[i] as *const u8);
                let home = Bucket::<K, P>(block.homes[i]);
                slots[i] = home.slot_of::<V>(block.stored[i]);
                full[i] = home.is_full().into();
            }
            let missed = V::equal_bytes(&slots, NO_SLOT) & low_bits(block.len);

            // These loads do not depend on each other, so they overlap without a prefetch.
            let mut marked = 0;
            for i in Bits(missed & V::equal_bytes(&full, 1)) {
                let marks = *view.marks(view.number(block.homes[i]));
                marked |= u64::from(marks & mark(block.hashes[i]) != 0) << i;
            }
            report::<K, P>(job, start, block, &slots, missed);

            retry::<V, K, P>(view, job, &mut queue);
            for i in Bits(marked) {
                let mut waiting = block.waiting(view, start, i);
                let more = waiting.probe.advance(&view.layout);
                queue.push_if(more, waiting);
            }
            loop {
                for waiting in queue.iter() {
                    prefetch(view.bucket(waiting.probe.bucket()) as *const u8);
                    prefetch(view.marks(waiting.probe.bucket()));
                }
                if queue.may_rest(next) {
                    break;
                }
                retry::<V, K, P>(view, job, &mut queue);
            }
            (block, next) = (next, block);
        }
    }
}

/// Writes a block's outputs as its first probes left them. A later probe may overwrite a miss.
#[inline(always)]
unsafe fn report<const K: usize, const P: usize>(
    job: &Lookup,
    start: usize,
    block: &Block,
    slots: &[u8; BLOCK],
    missed: u64,
) {
    let slots = &slots[..block.len];
    // SAFETY: as for `find`.
    unsafe {
        if job.found.is_some() {
            for (i, &slot) in slots.iter().enumerate() {
                job.found.with_width(1).write(start + i, (slot != NO_SLOT).into());
            }
        }
        if P == 0 || !job.values.is_some() {
            return;
        }
        let write = |values: Column| {
            if missed == low_bits(slots.len()) {
                return (0..slots.len()).for_each(|i| values.write(start + i, job.missing));
            }
            for (i, (&slot, &home)) in slots.iter().zip(&block.homes).enumerate() {
                values.write(start + i, Bucket::<K, P>(home).payload_or(slot, job.missing));
            }
        };
        match job.values.width {
            4 if P == 4 => write(job.values.with_width(4)),
            _ => write(job.values.with_width(8)),
        }
        if job.masked != job.missing {
            Bits(block.masked).for_each(|i| job.values.write(start + i, job.masked));
        }
    }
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
            let mut waiting = queue.take(index);
            let number = waiting.probe.bucket();
            let bucket = Bucket::<K, P>(view.bucket(number));
            let slot = bucket.slot_of::<V>(waiting.stored);
            job.found.with_width(1).report(waiting.row, (slot != NO_SLOT).into());
            if P > 0 {
                job.values.report(waiting.row, bucket.payload_or(slot, job.missing));
            }
            let marked = *view.marks(number) & waiting.probe.mark() != 0;
            let more = waiting.probe.advance(&view.layout);
            queue.push_if((slot == NO_SLOT) & marked & more, waiting);
        }
    }
}
