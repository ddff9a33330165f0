//! Sorts row numbers by their ids: a counting sort, in two levels where one would leave the cache.
//!
//! The first level sends rows to *bins* of adjacent ids, and the second sorts each bin by itself.
//! Both keep the rows' order, and neither does more for an id that is frequent.

use std::ops::Range;

use hashaccel_core::Address;
use hashaccel_core::op::{GroupRows, GroupStep};

use super::{Number, PART_ROWS, input, output, prefetch};
use crate::Cpu;

/// The most bins: each is written at a cache line of its own, and those lines must stay in cache.
pub const MOST_BINS: usize = 1024;

/// The rows or groups that a counting sort keeps in cache.
const CACHED: usize = 1 << 15;

pub unsafe fn group<N: Number>(cpu: &Cpu, op: &GroupRows) {
    let (rows, groups) = (op.rows as usize, op.groups as usize);
    // SAFETY: the caller's promise.
    unsafe {
        output(op.offsets, 0..1)[0] = N::new(0);
        if op.step != GroupStep::WHOLE {
            return group_piece::<N>(op);
        }
        // Without memory for two levels, one gives the same answer.
        if scratch_bytes(cpu, op) > 0 && sort_by_bins::<N>(cpu, op).is_some() {
            return;
        }
        let ids = input::<N>(op.ids, 0..rows).iter().map(|id| id.get());
        let members = optional(op.members, 0..rows);
        let end = counting_sort::<N>(ids.zip(0..), output(op.offsets, 1..groups + 1), 0, members);
        optional(op.members, end..rows).fill(N::NONE);
    }
}

/// One level of the sort, with a visit to each piece for each of its loops.
unsafe fn group_piece<N: Number>(op: &GroupRows) {
    let rows = op.first_row as usize..(op.first_row + op.rows) as usize;
    // SAFETY: the caller's promise. The places that were counted are among the batch's rows.
    unsafe {
        let ends = output::<N>(op.offsets, 1..op.groups as usize + 1);
        let ids = input::<N>(op.ids, 0..rows.len()).iter().map(|id| id.get());
        if op.step == GroupStep::COUNT {
            if rows.start == 0 {
                ends.fill(N::new(0));
            }
            count(ids, ends);
            return optional(op.members, rows).fill(N::NONE);
        }
        if rows.start == 0 {
            sum(ends, 0);
        }
        place(ids.zip(rows), ends, |at, row| optional(op.members, at..at + 1).fill(row));
    }
}

/// As [`output`], or nothing if the array is not wanted.
unsafe fn optional<'a, N>(array: Address, range: Range<usize>) -> &'a mut [N] {
    // SAFETY: the caller's promise.
    if array == 0 { &mut [] } else { unsafe { output(array, range) } }
}

/// Sorts `(group, row)` pairs into `members`, which starts at the offset `base`, and passes over those
/// of no group. Leaves where each group ends in `ends`, and returns where the last does.
#[inline(always)]
fn counting_sort<N: Number>(
    pairs: impl Iterator<Item = (usize, usize)> + Clone,
    ends: &mut [N],
    base: usize,
    members: &mut [N],
) -> usize {
    ends.fill(N::new(0));
    count(pairs.clone().map(|(group, _)| group), ends);
    let end = sum(ends, base);
    place(pairs, ends, |at, row| members.get_mut(at - base).into_iter().for_each(|to| *to = row));
    end
}

#[inline(always)]
fn count<N: Number>(groups: impl Iterator<Item = usize>, counts: &mut [N]) {
    for group in groups {
        if let Some(count) = counts.get_mut(group) {
            *count = N::new(count.get() + 1);
        }
    }
}

/// Turns counts into where their groups start, and returns where the last ends.
#[inline(always)]
fn sum<N: Number>(counts: &mut [N], mut end: usize) -> usize {
    for next in counts {
        (*next, end) = (N::new(end), end + next.get());
    }
    end
}

/// Has `put` write each row at its group's cursor.
#[inline(always)]
fn place<N: Number>(
    pairs: impl Iterator<Item = (usize, usize)>,
    cursors: &mut [N],
    mut put: impl FnMut(usize, N),
) {
    for (group, row) in pairs {
        if let Some(next) = cursors.get_mut(group) {
            let at = next.get();
            *next = N::new(at + 1);
            put(at, N::new(row));
        }
    }
}

/// How ids go to bins. After the last bin comes one for the rows of no group.
#[derive(Clone, Copy)]
struct Bins {
    /// The low bits, by which the ids of one bin differ.
    shift: u32,
    count: usize,
}

impl Bins {
    fn new(rows: usize, groups: usize) -> Self {
        let most = match groups {
            ..=MOST_BINS => groups,
            _ => rows.max(groups).div_ceil(CACHED).min(MOST_BINS),
        };
        let shift = groups.div_ceil(most).next_power_of_two().ilog2();
        Self { shift, count: groups.div_ceil(1 << shift) }
    }

    #[inline(always)]
    fn of<N: Number>(self, id: N) -> usize {
        (id.get() >> self.shift).min(self.count)
    }

    /// A row and its id's low bits in one word. There are at most 22 of those, which leaves enough.
    #[inline(always)]
    fn join<N: Number>(self, id: N, row: usize) -> u64 {
        (row as u64) << self.shift | (id.get() & ((1 << self.shift) - 1)) as u64
    }

    #[inline(always)]
    fn split(self, pair: u64) -> (usize, usize) {
        (pair as usize & ((1 << self.shift) - 1), (pair >> self.shift) as usize)
    }
}

/// The parts of the rows, and the cursors of each: one for each bin, on cache lines of its own.
fn cursors_for(cpu: &Cpu, rows: usize, bins: Bins) -> (usize, usize) {
    (cpu.threads.count().min(rows / PART_ROWS), (bins.count + 1).next_multiple_of(16))
}

/// It reads only the rows and the groups.
pub fn scratch_bytes(cpu: &Cpu, op: &GroupRows) -> u64 {
    let (rows, groups) = (op.rows as usize, op.groups as usize);
    if groups == 0 || rows <= PART_ROWS {
        return 0;
    }
    let bins = Bins::new(rows, groups);
    let (parts, stride) = cursors_for(cpu, rows, bins);
    op.rows
        .saturating_mul(if bins.shift == 0 { 0 } else { 8 })
        .saturating_add(8 * (parts * stride) as u64)
}

/// Writes nothing unless it gets its scratch.
unsafe fn sort_by_bins<N: Number>(cpu: &Cpu, op: &GroupRows) -> Option<()> {
    let (rows, groups) = (op.rows as usize, op.groups as usize);
    let bins = Bins::new(rows, groups);
    let (parts, stride) = cursors_for(cpu, rows, bins);
    let rows_of = |part: usize| part * rows / parts..(part + 1) * rows / parts;
    let scratch =
        cpu.spare.lease().take_with_zeros(scratch_bytes(cpu, op), 8 * parts * stride).ok()?;
    let cursors = scratch.as_ptr() as Address;
    let pairs = cursors + (8 * parts * stride) as u64;

    // SAFETY: the caller's promise. A part has cursors of its own, which lead it to places of its
    // own; and then each bin has its own groups, pairs and members.
    unsafe {
        let cursors_of = |part: usize| output::<usize>(cursors, part * stride..(part + 1) * stride);
        let ids_of = |part: usize| input::<N>(op.ids, rows_of(part));
        cpu.threads.run(parts, &|part| count_bins(bins, ids_of(part), cursors_of(part)));
        let mut end = 0;
        for (bin, part) in (0..=bins.count).flat_map(|bin| (0..parts).map(move |part| (bin, part)))
        {
            let cursor = &mut cursors_of(part)[bin];
            (*cursor, end) = (end, end + *cursor);
        }
        cpu.threads.run(parts, &|part| {
            let (ids, first, cursors) = (ids_of(part), rows_of(part).start, cursors_of(part));
            match (bins.shift, op.members) {
                (0, 0) => ids.iter().for_each(|&id| cursors[bins.of(id)] += 1),
                (0, members) => scatter(bins, ids, cursors, members, |_, row| N::new(first + row)),
                _ => scatter(bins, ids, cursors, pairs, |id, row| bins.join(id, first + row)),
            }
        });

        // The last part's cursors have stopped where the bins end.
        let bin_ends = &cursors_of(parts - 1)[..bins.count];
        optional(op.members, bin_ends[bins.count - 1]..rows).fill(N::NONE);
        if bins.shift == 0 {
            let ends = output::<N>(op.offsets, 1..groups + 1);
            ends.iter_mut().zip(bin_ends).for_each(|(to, &end)| *to = N::new(end));
            return Some(());
        }
        cpu.threads.run(bins.count, &|bin| {
            let places = bin.checked_sub(1).map_or(0, |before| bin_ends[before])..bin_ends[bin];
            let ends = (bin << bins.shift) + 1..groups.min((bin + 1) << bins.shift) + 1;
            let pairs = input::<u64>(pairs, places.clone()).iter().map(|&pair| bins.split(pair));
            let (base, members) = (places.start, optional(op.members, places));
            counting_sort::<N>(pairs, output(op.offsets, ends), base, members);
        });
    }
    Some(())
}

fn count_bins<N: Number>(bins: Bins, ids: &[N], counts: &mut [usize]) {
    ids.iter().for_each(|&id| counts[bins.of(id)] += 1);
}

/// Writes an element for each row at its bin's cursor.
///
/// # Safety
/// The cursors lead to places in `to` that nothing else uses.
#[inline(always)]
unsafe fn scatter<N: Number, T>(
    bins: Bins,
    ids: &[N],
    cursors: &mut [usize],
    to: Address,
    element: impl Fn(N, usize) -> T,
) {
    for (row, &id) in ids.iter().enumerate() {
        let cursor = &mut cursors[bins.of(id)];
        let place = *cursor;
        *cursor = place + 1;
        // The processor follows a few streams of writes by itself, but not hundreds.
        prefetch(to as *const T, place + 64 / size_of::<T>());
        // SAFETY: the caller's promise.
        unsafe { (to as *mut T).add(place).write(element(id, row)) };
    }
}
