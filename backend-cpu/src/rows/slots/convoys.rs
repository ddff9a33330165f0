//! Rows with one start and step move as one, so that a round costs no more for a key that is in
//! every row.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::buckets::{Buckets, Cycle};

/// Convoys search once in this many rounds.
const SEARCH_ROUNDS: u32 = 32;

/// The waiting rows with one start and step, which is not zero. `next` is the place of the first in
/// their [`Queue`], and `end` is past the last.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Convoy {
    pub start: u32,
    pub step: u32,
    pub next: u32,
    pub end: u32,
    /// The buckets of its cycle that lie before this one are full.
    searched: u32,
}

impl Convoy {
    pub fn new(start: u32, step: u32, Range { start: next, end }: Range<u32>) -> Self {
        Self { start, step, next, end, searched: Cycle::of(start, step).first }
    }
}

/// A convoy's next row, and its number.
pub type Head = [u32; 2];

/// Where the rows of convoys wait. Those of each convoy are in row order.
pub trait Queue {
    fn row(&self, place: u32) -> u32;

    /// The place of a convoy's second row, or else its end.
    fn second(&self, convoy: &Convoy) -> u32;
}

/// What convoys are sorted by.
pub fn order(start: u32, step: u32) -> (Cycle, u32, u32) {
    (Cycle::of(start, step), start, step)
}

/// Runs a call's last rounds. `heads` has room for one of each convoy.
pub fn run(
    buckets: &mut Buckets<'_>,
    queue: &(impl Queue + ?Sized),
    convoys: &mut [Convoy],
    heads: &mut [Head],
    rounds: Range<u32>,
) {
    let mut count = convoys.len();
    for round in rounds {
        if round.is_multiple_of(SEARCH_ROUNDS) {
            stop_on_full_cycles(buckets, &mut convoys[..count]);
        }
        let mut length = 0;
        for number in 0..std::mem::take(&mut count) {
            let Convoy { start, step, next, end, .. } = convoys[number];
            let bucket = buckets.probe(start, step, round);
            if next < end && bucket != start {
                if buckets.is_open(bucket) {
                    heads[length] = [queue.row(next), count as u32];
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
            if is_placed {
                convoy.next = queue.second(convoy);
            }
            if is_placed && convoy.next < convoy.end {
                heads[0] = [queue.row(convoy.next), number];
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
