//! The rounds of a call that has no room to list its rows, and keeps a bit for each.

use std::ops::Range;

use super::Room;
use super::buckets::{Buckets, Cycle, SEARCH_PACE};
use super::convoys::{self, Convoy, Queue};

/// Once in this many rounds, it looks for rows that can never be placed. It looks for convoys ever
/// more rarely, since a search that fails can cost as much as all the rounds so far.
const REVIEW_ROUNDS: u32 = 32;

/// The rows that wait.
pub struct Bitmap<'a> {
    bits: &'a mut [u64],
    /// The bits that are set.
    count: usize,
    starts: &'a [u32],
    steps: &'a [u32],
    /// The bits of a step that matter.
    step_mask: u32,
}

impl<'a> Bitmap<'a> {
    pub fn empty(bits: &'a mut [u64], starts: &'a [u32], steps: &'a [u32], buckets: u32) -> Self {
        bits.fill(0);
        Self { bits, count: 0, starts, steps, step_mask: buckets - 1 }
    }

    pub fn insert(&mut self, row: u32) {
        self.bits[row as usize / 64] |= 1 << (row % 64);
        self.count += 1;
    }

    /// Runs rounds until `room` can list the rows that are left, and returns the next. `None` if the
    /// call ends first.
    pub fn run(
        &mut self,
        buckets: &mut Buckets<'_>,
        room: &mut Room<'_>,
        rounds: Range<u32>,
    ) -> Option<u32> {
        let mut probes = 0;
        for round in rounds.clone() {
            let is_reviewed = round.is_multiple_of(REVIEW_ROUNDS);
            if is_reviewed && SEARCH_PACE.saturating_mul(probes) >= buckets.count() as usize {
                self.stop_on_full_cycles(buckets, room.0);
                probes = 0;
            }
            if is_reviewed && round.is_power_of_two() {
                // Each convoy looks through the rows once, as a round does.
                let most = room.rows().min(SEARCH_PACE.saturating_mul(round as usize));
                let (_, convoys, heads) = room.split();
                if let Some(convoys) = self.gather(&mut convoys[..most]) {
                    convoys::run(buckets, self, convoys, heads, round..rounds.end);
                    return None;
                }
            }
            if self.count <= room.rows() {
                return Some(round);
            }
            probes = probes.saturating_add(self.count + self.bits.len());
            self.retain(|row, start, step| {
                let bucket = buckets.probe(start, step, round);
                bucket != start && !buckets.take(bucket, row)
            });
        }
        None
    }

    /// The rows that wait, from `first` on.
    pub fn rows(&self, first: u32) -> impl Iterator<Item = u32> {
        let words = (first / 64..).zip(&self.bits[first as usize / 64..]);
        words.flat_map(move |(index, &word)| {
            ones(index, word & (!0 << first.saturating_sub(64 * index)))
        })
    }

    /// A row's start and step.
    pub fn route(&self, row: u32) -> (u32, u32) {
        (self.starts[row as usize], self.steps[row as usize] & self.step_mask)
    }

    fn retain(&mut self, mut waits: impl FnMut(u32, u32, u32) -> bool) {
        for index in 0..self.bits.len() {
            for row in ones(index as u32, self.bits[index]) {
                let (start, step) = self.route(row);
                let leaves = !waits(row, start, step);
                self.bits[index] ^= u64::from(leaves) << (row % 64);
                self.count -= usize::from(leaves);
            }
        }
    }

    /// Bit `modulus + first` of `open` is set if that cycle has a free slot. A cycle too short to
    /// have a bit goes by one that contains it, and its rows are soon back at their starts.
    fn stop_on_full_cycles(&mut self, buckets: &Buckets<'_>, open: &mut [u32]) {
        let bits = (1 << (32 * open.len() as u64).ilog2()).min(u64::from(buckets.count())) as u32;
        let place = |modulus: u32, bucket: u32| {
            let bit = modulus + (bucket & (modulus - 1));
            (bit as usize / 32, 1 << (bit % 32))
        };
        open[..bits.div_ceil(32) as usize].fill(0);
        for bucket in (0..buckets.count()).filter(|&bucket| buckets.is_open(bucket)) {
            for (word, bit) in (0..bits.ilog2()).rev().map(|shift| place(1 << shift, bucket)) {
                if open[word] & bit != 0 {
                    break;
                }
                open[word] |= bit;
            }
        }
        self.retain(|_, start, step| {
            let (word, bit) = place(Cycle::of(start, step).modulus.min(bits / 2), start);
            open[word] & bit != 0
        });
    }

    /// Sorts the rows into convoys, unless those are too many.
    fn gather<'c>(&self, convoys: &'c mut [Convoy]) -> Option<&'c mut [Convoy]> {
        let mut count = 0;
        for row in self.rows(0) {
            let (start, step) = self.route(row);
            let order = |convoy: &Convoy| convoys::order(convoy.start, convoy.step);
            match convoys[..count].binary_search_by_key(&convoys::order(start, step), order) {
                Ok(at) => convoys[at].end = row + 1,
                Err(_) if count == convoys.len() => return None,
                Err(at) => {
                    convoys.copy_within(at..count, at + 1);
                    convoys[at] = Convoy::new(start, step, row..row + 1);
                    count += 1;
                }
            }
        }
        Some(&mut convoys[..count])
    }
}

/// A row is its own place. Convoys only go forward, so they need not clear its bit.
impl Queue for Bitmap<'_> {
    fn row(&self, place: u32) -> u32 {
        place
    }

    fn second(&self, &Convoy { start, step, next, end, .. }: &Convoy) -> u32 {
        let mut rows = self.rows(next + 1).take_while(|&row| row < end);
        rows.find(|&row| self.route(row) == (start, step)).unwrap_or(end)
    }
}

/// The rows whose bits are set in the word with this index.
fn ones(index: u32, mut word: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let row = (word != 0).then(|| 64 * index + word.trailing_zeros());
        word &= word.wrapping_sub(1);
        row
    })
}
