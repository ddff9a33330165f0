//! Reserves slots in the caller's buckets. Within a round, rows simply take their turns in order.
//!
//! The rows that wait are kept in a list. Where scratch is short they are kept in a [`Bitmap`], until
//! they are few enough.

mod bitmap;
mod buckets;
mod convoys;

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use hashaccel_core::op::{ReserveSlots, fault};
use hashaccel_core::{Address, Result};

use self::bitmap::Bitmap;
use self::buckets::{Buckets, Cycle};
use self::convoys::{Convoy, Head, Queue};
use super::{input, output};
use crate::Cpu;
use crate::table::rows::Column;

/// The rounds in which each row moves by itself. At any ordinary load they place every row.
const PLAIN_ROUNDS: u32 = 32;

/// How many rows ahead a bucket starts to load.
const AHEAD: usize = 16;

/// The scratch of a row that is listed.
const ROW_BYTES: usize = size_of::<Waiting>() + size_of::<Convoy>() + size_of::<Head>();

/// However short scratch is, this many rows can be listed, or as many as fit in a bit for each row. So
/// a round over the bitmap passes few words for each row that waits.
const LEAST_LISTED: u64 = 128;

/// A row that has no slot yet.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Waiting {
    start: u32,
    step: u32,
    row: u32,
}

/// The rows of a convoy are adjacent.
impl Queue for [Waiting] {
    fn row(&self, place: u32) -> u32 {
        self[place as usize].row
    }

    fn second(&self, convoy: &Convoy) -> u32 {
        convoy.next + 1
    }
}

/// The scratch for listing rows, with any contents. Most of it is never touched.
struct Room<'a>(&'a mut [u32]);

impl Room<'_> {
    fn rows(&self) -> usize {
        size_of_val(self.0) / ROW_BYTES
    }

    fn split(&mut self) -> (&mut [Waiting], &mut [Convoy], &mut [Head]) {
        let rows = self.rows();
        let (list, rest) = self.0.split_at_mut(rows * size_of::<Waiting>() / 4);
        let (convoys, heads) = rest.split_at_mut(rows * size_of::<Convoy>() / 4);
        (cast_slice_mut(list), cast_slice_mut(convoys), cast_slice_mut(heads))
    }
}

/// The scratch of a call that has no cap.
pub fn scratch_bytes(op: &ReserveSlots) -> u64 {
    op.rows * ROW_BYTES as u64
}

pub unsafe fn reserve(cpu: &Cpu, op: &ReserveSlots) -> Result<()> {
    // All is allocated before anything changes.
    let (mut listed, mut words, mut memory) =
        (op.rows, 0, cpu.spare.lease().take_any(scratch_bytes(op)));
    let least = LEAST_LISTED.max(op.rows / (8 * ROW_BYTES as u64));
    while memory.is_err() && listed > least {
        (listed, words) = ((listed / 2).max(least), op.rows.div_ceil(64));
        memory = cpu.spare.lease().take_any(8 * words + listed * ROW_BYTES as u64);
    }
    let memory = memory?;
    let at = memory.as_ptr() as Address;
    // SAFETY: that scratch, which outlives them.
    let (bits, room) = unsafe {
        let room = output(at + 8 * words, 0..listed as usize * ROW_BYTES / 4);
        (output(at, 0..words as usize), Room(room))
    };
    // SAFETY: the caller's promise.
    unsafe { run(op, bits, room) };
    cpu.spare.keep_pieces([memory], cpu.threads.count());
    Ok(())
}

/// `bits` is empty if `room` can list every row.
unsafe fn run(op: &ReserveSlots, bits: &mut [u64], mut room: Room<'_>) {
    let rows = op.rows as usize;
    // SAFETY: the caller's promise.
    let (mut buckets, starts, steps) = unsafe {
        (Buckets::new(op), input::<u32>(op.start, 0..rows), input::<u32>(op.step, 0..rows))
    };
    let (mut round, mut left) = (1, 0);
    let mut add = |list: &mut [Waiting], row: u32| {
        let (start, step) = (starts[row as usize], steps[row as usize] & (op.buckets - 1));
        list[left] = Waiting { start, step, row };
        left += 1;
    };
    if bits.is_empty() {
        let list = room.split().0;
        // SAFETY: the caller's promise.
        unsafe { first_round(op, &mut buckets, starts, |row| add(list, row)) };
    } else {
        let mut bitmap = Bitmap::empty(bits, starts, steps, op.buckets);
        // SAFETY: the caller's promise.
        unsafe { first_round(op, &mut buckets, starts, |row| bitmap.insert(row)) };
        let Some(next) = bitmap.run(&mut buckets, &mut room, round..op.max_probes) else {
            return;
        };
        let list = room.split().0;
        bitmap.rows(0).for_each(|row| add(list, row));
        round = next;
    }
    listed_rounds(&mut buckets, room, left, round..op.max_probes);
}

/// Reports every row, and tells `waits` of those that take part and get no slot at their start.
unsafe fn first_round(
    op: &ReserveSlots,
    buckets: &mut Buckets<'_>,
    starts: &[u32],
    mut waits: impl FnMut(u32),
) {
    let (active, mut faults) = (Column::new(op.active, op.active_bytes.into()), 0);
    for (&start, row) in starts.iter().zip(0..) {
        starts.get(row as usize + AHEAD).inspect(|&&ahead| buckets.prefetch(ahead));
        // SAFETY: the caller's promise.
        let is_active = !active.is_some() || unsafe { active.read(row as usize) } != 0;
        let is_valid = start < op.buckets;
        if is_active && is_valid && buckets.take(start, row) {
            continue;
        }
        buckets.report(row, start, 0, false);
        match (is_active, is_valid) {
            (true, true) => waits(row),
            (true, false) => faults = fault::START_BUCKET,
            _ => {}
        }
    }
    // SAFETY: the caller's promise.
    unsafe { crate::raise(op.faults, faults) };
}

/// Runs a call's last rounds, for the first `left` rows of the list.
fn listed_rounds(
    buckets: &mut Buckets<'_>,
    mut room: Room<'_>,
    mut left: usize,
    rounds: Range<u32>,
) {
    let (list, convoys, heads) = room.split();
    let (mut searched, plain_end) = (Cycle::ALL.first, PLAIN_ROUNDS.max(rounds.start));
    for round in rounds.start..rounds.end.min(plain_end) {
        let Some(bucket) = buckets.search(Cycle::ALL, searched, left) else { return };
        searched = bucket;
        left = plain_round(buckets, &mut list[..left], round);
    }
    if rounds.end <= plain_end {
        return;
    }
    // No step is zero any more, since such a row was back at its start after one round.
    let (list, mut next, mut count) = (&mut list[..left], 0, 0);
    list.sort_unstable_by_key(|&Waiting { start, step, row }| (convoys::order(start, step), row));
    for rows in list.chunk_by(|a, b| (a.start, a.step) == (b.start, b.step)) {
        let end = next + rows.len() as u32;
        convoys[count] = Convoy::new(rows[0].start, rows[0].step, next..end);
        (next, count) = (end, count + 1);
    }
    convoys::run(buckets, list, &mut convoys[..count], heads, plain_end..rounds.end);
}

/// Moves the rows that still wait to the front, and counts them.
fn plain_round(buckets: &mut Buckets<'_>, waiting: &mut [Waiting], round: u32) -> usize {
    let mut left = 0;
    for index in 0..waiting.len() {
        if let Some(ahead) = waiting.get(index + AHEAD) {
            buckets.prefetch(buckets.probe(ahead.start, ahead.step, round));
        }
        let Waiting { start, step, row } = waiting[index];
        let bucket = buckets.probe(start, step, round);
        // A row that is back at its start has found every bucket of its cycle full.
        if bucket != start && !buckets.take(bucket, row) {
            waiting[left] = waiting[index];
            left += 1;
        }
    }
    left
}
