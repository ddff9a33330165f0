//! Reserves slots in the caller's buckets. Within a round, rows simply take their turns in order.

use hashaccel_core::op::{ReserveSlots, fault};
use hashaccel_core::{Address, Result};

use super::{input, output, prefetch};
use crate::Cpu;
use crate::table::rows::Column;

/// The rounds in which each row moves by itself. At any ordinary load they place every row.
const PLAIN_ROUNDS: u32 = 32;

/// How many rows ahead a bucket starts to load.
const AHEAD: usize = 16;

/// A search for a free slot looks at up to this many buckets for each that rows try.
const SEARCH_PACE: usize = 4;

/// Convoys search once in this many rounds.
const SEARCH_ROUNDS: u32 = 32;

/// A row that has no slot yet.
#[derive(Clone, Copy)]
struct Waiting {
    start: u32,
    step: u32,
    row: u32,
}

/// Adjacent waiting rows with one start and step. They move as one, so that a round costs no more
/// for a key that is in every row.
#[derive(Clone, Copy)]
struct Convoy {
    start: u32,
    step: u32,
    next: u32,
    end: u32,
    /// The buckets of its cycle that lie before this one are full.
    searched: u32,
}

/// A convoy's next row, and its number.
type Head = [u32; 2];

/// The buckets that equal `first` modulo `modulus`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cycle {
    modulus: u32,
    first: u32,
}

impl Cycle {
    const ALL: Self = Self { modulus: 1, first: 0 };

    /// A step whose lowest set bit is `m` visits all the buckets that equal its start modulo `m`.
    fn of(start: u32, step: u32) -> Self {
        let modulus = step & step.wrapping_neg();
        Self { modulus, first: start & modulus.wrapping_sub(1) }
    }
}

/// The scratch of a call that has no cap.
pub fn scratch_bytes(op: &ReserveSlots) -> u64 {
    op.rows * (size_of::<Waiting>() + size_of::<Convoy>() + size_of::<Head>()) as u64
}

pub unsafe fn reserve(cpu: &Cpu, op: &ReserveSlots) -> Result<()> {
    let rows = op.rows as usize;
    // All is allocated before anything changes. Most of it is never touched.
    let memory = cpu.spare.memory(scratch_bytes(op))?;
    let mut next = memory.as_ptr() as Address;
    // SAFETY: it has room for the three, which are made of words of any value.
    let (list, convoys, heads) =
        unsafe { (carve(&mut next, rows), carve(&mut next, rows), carve(&mut next, rows)) };
    // SAFETY: the caller's promise.
    let (mut buckets, starts, steps) = unsafe {
        (Buckets::new(op), input::<u32>(op.start, 0..rows), input::<u32>(op.step, 0..rows))
    };
    let (active, mut faults, mut left) = (Column::new(op.active, op.active_bytes.into()), 0, 0);
    for (row, (&start, &step)) in (0..).zip(starts.iter().zip(steps)) {
        starts.get(row as usize + AHEAD).inspect(|&&ahead| buckets.prefetch(ahead));
        // SAFETY: the caller's promise.
        let is_active = !active.is_some() || unsafe { active.read(row as usize) } != 0;
        let is_valid = start < op.buckets;
        if is_active && is_valid && buckets.take(start, row) {
            continue;
        }
        buckets.report(row, start, 0, false);
        match (is_active, is_valid) {
            (true, true) => {
                list[left] = Waiting { start, step: step & (op.buckets - 1), row };
                left += 1;
            }
            (true, false) => faults = fault::START_BUCKET,
            _ => {}
        }
    }
    // SAFETY: the caller's promise.
    unsafe { crate::raise(op.faults, faults) };

    let mut searched = Cycle::ALL.first;
    for round in 1..op.max_probes.min(PLAIN_ROUNDS) {
        let Some(bucket) = buckets.search(Cycle::ALL, searched, left) else {
            return Ok(());
        };
        searched = bucket;
        left = plain_round(&mut buckets, &mut list[..left], round);
    }
    if op.max_probes > PLAIN_ROUNDS {
        convoy_rounds(&mut buckets, &mut list[..left], convoys, heads, op.max_probes);
    }
    Ok(())
}

/// Takes an array from the front of some scratch.
unsafe fn carve<'a, T>(next: &mut Address, length: usize) -> &'a mut [T] {
    let array = std::mem::replace(next, *next + (length * size_of::<T>()) as u64);
    // SAFETY: the caller's promise.
    unsafe { output(array, 0..length) }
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

/// Runs the rounds after the plain ones. `convoys` and `heads` have room for every row.
fn convoy_rounds(
    buckets: &mut Buckets<'_>,
    waiting: &mut [Waiting],
    convoys: &mut [Convoy],
    heads: &mut [Head],
    max_probes: u32,
) {
    // No step is zero any more, since such a row was back at its start after one round.
    waiting.sort_unstable_by_key(|&Waiting { start, step, row }| {
        (Cycle::of(start, step), start, step, row)
    });
    let (mut next, mut count) = (0, 0);
    for rows in waiting.chunk_by(|a, b| (a.start, a.step) == (b.start, b.step)) {
        let (Waiting { start, step, .. }, end) = (rows[0], next + rows.len() as u32);
        let searched = Cycle::of(start, step).first;
        convoys[count] = Convoy { start, step, next, end, searched };
        (next, count) = (end, count + 1);
    }
    for round in PLAIN_ROUNDS..max_probes {
        if round.is_multiple_of(SEARCH_ROUNDS) {
            stop_on_full_cycles(buckets, &mut convoys[..count]);
        }
        let mut length = 0;
        for number in 0..std::mem::take(&mut count) {
            let Convoy { start, step, next, end, .. } = convoys[number];
            let bucket = buckets.probe(start, step, round);
            if next < end && bucket != start {
                if buckets.is_open(bucket) {
                    heads[length] = [waiting[next as usize].row, count as u32];
                    length += 1;
                }
                convoys[count] = convoys[number];
                count += 1;
            }
        }
        if count == 0 {
            return;
        }
        (0..length / 2).rev().for_each(|at| sink(&mut heads[..length], at));
        while length > 0 {
            let [row, number] = heads[0];
            let convoy = &mut convoys[number as usize];
            let is_placed = buckets.take(buckets.probe(convoy.start, convoy.step, round), row);
            convoy.next += u32::from(is_placed);
            if is_placed && convoy.next < convoy.end {
                heads[0] = [waiting[convoy.next as usize].row, number];
            } else {
                length -= 1;
                heads[0] = heads[length];
            }
            sink(&mut heads[..length], 0);
        }
    }
}

/// Moves a head down a binary heap that has the earliest row on top.
fn sink(heads: &mut [Head], mut at: usize) {
    let row = |heads: &[Head], at: usize| heads.get(at).map_or(u32::MAX, |head| head[0]);
    loop {
        let child = 2 * at + 1 + usize::from(row(heads, 2 * at + 2) < row(heads, 2 * at + 1));
        if row(heads, at) <= row(heads, child) {
            return;
        }
        heads.swap(at, child);
        at = child;
    }
}

/// The convoys of a cycle are adjacent, and share one search of it. So between them they try fewer
/// buckets than it has before they learn that it is full.
fn stop_on_full_cycles(buckets: &Buckets<'_>, convoys: &mut [Convoy]) {
    let cycle = |convoy: &Convoy| Cycle::of(convoy.start, convoy.step);
    for sharers in convoys.chunk_by_mut(|a, b| cycle(a) == cycle(b)) {
        let probes = sharers.len() * SEARCH_ROUNDS as usize;
        match buckets.search(cycle(&sharers[0]), sharers[0].searched, probes) {
            Some(bucket) => sharers.iter_mut().for_each(|convoy| convoy.searched = bucket),
            None => sharers.iter_mut().for_each(|convoy| convoy.next = convoy.end),
        }
    }
}

/// The caller's buckets, and the outputs that say who has their slots.
struct Buckets<'a> {
    fill: &'a mut [u32],
    /// Empty if it is not wanted.
    occupancy: &'a mut [u32],
    size: u32,
    rows: usize,
    outputs: [Column; 3],
}

impl Buckets<'_> {
    unsafe fn new(op: &ReserveSlots) -> Self {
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

    /// Goes on along a cycle from one of its buckets, for as long as `probes` pay for, and stops at a
    /// free slot. `None` if it passes the last. Full buckets stay full, so no search starts over.
    fn search(&self, cycle: Cycle, from: u32, probes: usize) -> Option<u32> {
        let buckets = (from..self.fill.len() as u32).step_by(cycle.modulus as usize);
        let stops = |&(seen, bucket): &_| seen == SEARCH_PACE * probes || self.is_open(bucket);
        buckets.enumerate().find(stops).map(|(_, bucket)| bucket)
    }

    #[inline(always)]
    fn probe(&self, start: u32, step: u32, round: u32) -> u32 {
        start.wrapping_add(step.wrapping_mul(round)) & (self.fill.len() as u32 - 1)
    }

    #[inline(always)]
    fn prefetch(&self, bucket: u32) {
        prefetch(self.fill.as_ptr(), bucket as usize);
        if !self.occupancy.is_empty() {
            prefetch(self.occupancy.as_ptr(), bucket as usize);
        }
    }

    #[inline(always)]
    fn is_open(&self, bucket: u32) -> bool {
        self.fill[bucket as usize] < self.size
    }

    /// Gives a row the bucket's next slot, if it has one.
    #[inline(always)]
    fn take(&mut self, bucket: u32, row: u32) -> bool {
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
    fn report(&mut self, row: u32, bucket: u32, slot: u32, placed: bool) {
        assert!((row as usize) < self.rows);
        for (output, value) in self.outputs.into_iter().zip([bucket, slot, placed.into()]) {
            // SAFETY: each output that is wanted has this row.
            unsafe { output.report(row as usize, value.into()) };
        }
    }
}
