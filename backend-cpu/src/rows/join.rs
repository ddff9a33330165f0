//! Counts and writes a join's pairs.
//!
//! The notes hold the pairs before each block of left rows, and then all of them. Threads share the
//! pairs out, not the rows, so a row with very many matches does not fall to one of them.

use std::ops::Range;

use hashaccel_core::op::{CountPairs, EmitPairs, JoinKind, Matches};

use super::{BLOCK, Number, in_parts, input, kept, output, pieces, prefetch};
use crate::Cpu;
use crate::table::rows::{Bits, low_bits};

/// The matches that are copied without asking how many there are, which would be mispredicted.
const SHORT_RUN: usize = 8;

pub unsafe fn count<N: Number>(cpu: &Cpu, op: &mut CountPairs) {
    let matches = &op.matches;
    let blocks = (matches.rows as usize).div_ceil(BLOCK);
    // SAFETY: the caller's promise; each part has notes of its own.
    unsafe {
        in_parts(cpu, matches.rows as usize, |rows| {
            let counts = output::<u64>(matches.notes, rows.start / BLOCK..rows.end.div_ceil(BLOCK));
            for (count, rows) in counts.iter_mut().zip(pieces(rows, BLOCK)) {
                *count = Block::<N>::new(matches, rows).pairs() as u64;
            }
        });
        let (notes, mut pairs) = (output::<u64>(matches.notes, 0..blocks + 1), 0);
        for note in &mut notes[..blocks] {
            (*note, pairs) = (pairs, pairs + *note);
        }
        (notes[blocks], op.pairs) = (pairs, pairs);
    }
}

pub unsafe fn emit<N: Number, R: Number>(cpu: &Cpu, op: &EmitPairs) {
    let (matches, rows) = (&op.matches, op.matches.rows as usize);
    // SAFETY: the caller's promise; each part has pairs of its own.
    in_parts(cpu, op.pairs as usize, |part| unsafe {
        let notes = input::<u64>(matches.notes, 0..rows.div_ceil(BLOCK) + 1);
        let side = |array| if array == 0 { &mut [][..] } else { output::<R>(array, part.clone()) };
        let mut out =
            Pairs { left: side(op.left), right: side(op.right), done: 0, len: part.len() };
        let mut block = 0;
        while out.done < out.len {
            let pair = op.first + (part.start + out.done) as u64;
            // The next block is nearly always the one, but any number may have no pair.
            if notes[block + 1] <= pair {
                block += notes[block + 1..].partition_point(|&end| end <= pair);
            }
            let rows = block * BLOCK..rows.min((block + 1) * BLOCK);
            Block::<N>::new(matches, rows).write((pair - notes[block]) as usize, &mut out);
            block += 1;
        }
    });
}

/// One thread's share of the outputs. A side that is not wanted is empty.
struct Pairs<'a, R> {
    left: &'a mut [R],
    right: &'a mut [R],
    done: usize,
    len: usize,
}

impl<R: Number> Pairs<'_, R> {
    /// Writes a pair for each of `rights`, from the next on, but does not count them as done.
    #[inline(always)]
    fn put<N: Number>(&mut self, left: usize, rights: &[N]) {
        if let Some(to) = self.left.get_mut(self.done..).and_then(|to| to.get_mut(..rights.len())) {
            to.fill(R::new(left));
        }
        if let Some(to) = self.right.get_mut(self.done..).and_then(|to| to.get_mut(..rights.len()))
        {
            to.iter_mut().zip(rights).for_each(|(to, right)| *to = R::new(right.get()));
        }
    }

    /// The same without a loop. There is room for them.
    #[inline(always)]
    fn put_short<N: Number>(&mut self, left: usize, rights: [N; SHORT_RUN]) {
        if let Some(to) = self.left.get_mut(self.done..).and_then(<[R]>::first_chunk_mut) {
            *to = [R::new(left); SHORT_RUN];
        }
        if let Some(to) = self.right.get_mut(self.done..).and_then(<[R]>::first_chunk_mut) {
            *to = rights.map(|right| R::new(right.get()));
        }
    }
}

/// Up to [`BLOCK`] left rows.
struct Block<'a, N> {
    matches: &'a Matches,
    first: usize,
    ids: &'a [N],
    /// A bit for each row that gives any pair.
    giving: u64,
}

impl<'a, N: Number> Block<'a, N> {
    /// # Safety
    /// The join keeps the rules in its documentation, and has these rows.
    #[inline(always)]
    unsafe fn new(matches: &'a Matches, rows: Range<usize>) -> Self {
        // SAFETY: the caller's promise.
        let (ids, kept) =
            unsafe { (input::<N>(matches.ids, rows.clone()), kept(matches.mask, rows.clone())) };
        let giving = match matches.kind {
            JoinKind::LEFT => kept,
            JoinKind::ANTI => kept & !matched(ids),
            _ => matched(ids),
        };
        Self { matches, first: rows.start, ids, giving }
    }

    /// Whether a row may give more than one pair.
    #[inline(always)]
    fn has_runs(&self) -> bool {
        self.matches.offsets != 0 && matches!(self.matches.kind, JoinKind::INNER | JoinKind::LEFT)
    }

    /// Where a group's rows are among the members.
    #[inline(always)]
    fn run(&self, id: usize) -> Range<usize> {
        if self.matches.offsets == 0 {
            return id..id + 1;
        }
        // SAFETY: each id that is not -1 is a group's.
        let ends = unsafe { input::<N>(self.matches.offsets, id..id + 2) };
        ends[0].get()..ends[1].get()
    }

    /// Starts to load an array's element for each of the next block's groups.
    #[inline(always)]
    fn prefetch_next(&self, array: u64) {
        let next = self.first + self.ids.len();
        // SAFETY: they are rows of the join.
        let ids = unsafe {
            input::<N>(self.matches.ids, next..(next + BLOCK).min(self.matches.rows as usize))
        };
        ids.iter().for_each(|id| prefetch(array as *const N, id.get()));
    }

    fn pairs(&self) -> usize {
        if !self.has_runs() {
            return self.giving.count_ones() as usize;
        }
        self.prefetch_next(self.matches.offsets);
        let pairs = |id: usize| if id == usize::MAX { 1 } else { self.run(id).len() };
        Bits(self.giving).map(|row| pairs(self.ids[row].get())).sum()
    }

    /// Writes its pairs but the first `skip`, as far as there is room.
    #[inline(always)]
    fn write<R: Number>(&self, skip: usize, out: &mut Pairs<'_, R>) {
        if self.matches.offsets != 0 && self.matches.members != 0 {
            return self.write_runs(skip, out);
        }
        // Every group is one row.
        let (members, places) = (self.matches.members, out.done..out.done + BLOCK);
        if members == 0 && self.giving == low_bits(BLOCK) && skip == 0 && places.end <= out.len {
            let lefts = out.left.get_mut(places.clone()).unwrap_or_default();
            lefts.iter_mut().zip(self.first..).for_each(|(to, row)| *to = R::new(row));
            let rights = out.right.get_mut(places).unwrap_or_default();
            rights.iter_mut().zip(self.ids).for_each(|(to, id)| *to = R::new(id.get()));
            out.done += BLOCK;
            return;
        }
        if members != 0 {
            self.prefetch_next(members);
        }
        for row in Bits(self.giving).skip(skip).take(out.len - out.done) {
            let right = match self.ids[row].get() {
                // SAFETY: the group's one place.
                id if members != 0 && id != usize::MAX => unsafe { input(members, id..id + 1)[0] },
                _ => self.ids[row],
            };
            out.put(self.first + row, &[right]);
            out.done += 1;
        }
    }

    #[inline(always)]
    fn write_runs<R: Number>(&self, mut skip: usize, out: &mut Pairs<'_, R>) {
        // All the runs are found first, so that their members load together. No match is an empty run.
        let (mut runs, mut last_end) = ([(0, 0); BLOCK], 0);
        let longest = if self.has_runs() { usize::MAX } else { 1 };
        for row in Bits(self.giving & matched(self.ids)) {
            let run = self.run(self.ids[row].get());
            prefetch(self.matches.members as *const N, run.start);
            prefetch(self.matches.members as *const N, run.start + SHORT_RUN - 1);
            (runs[row], last_end) = ((run.start, run.len().min(longest)), last_end.max(run.end));
        }
        self.prefetch_next(self.matches.offsets);
        // SAFETY: those are groups' rows.
        let members = unsafe { input::<N>(self.matches.members, 0..last_end) };

        for row in Bits(self.giving) {
            let ((start, len), left, room) = (runs[row], self.first + row, out.len - out.done);
            let pairs = len.max(1);
            if skip >= pairs {
                skip -= pairs;
                continue;
            }
            let (rights, pairs) = (&members[start + skip..], (pairs - skip).min(room));
            match (len, rights.first_chunk()) {
                _ if room == 0 => return,
                (0, _) => out.put(left, &[N::NONE]),
                // What is written past the run's end, the next pairs overwrite.
                (..=SHORT_RUN, Some(&rights)) if room >= SHORT_RUN => out.put_short(left, rights),
                _ => out.put(left, &rights[..pairs]),
            }
            (out.done, skip) = (out.done + pairs, 0);
        }
    }
}

/// A bit for each id that is not -1.
#[inline(always)]
fn matched<N: Number>(ids: &[N]) -> u64 {
    // Bytes first, since that is what a compiler vectorizes.
    let mut flags = [0u8; BLOCK];
    flags.iter_mut().zip(ids).for_each(|(flag, id)| *flag = u8::from(id.get() != usize::MAX));
    let gather =
        |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gather(eight))
}
