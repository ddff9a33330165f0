//! A stable sort of a chunk's rows by part of the table, and the way back.
//!
//! Each thread takes a *lane* of consecutive rows, and copies their keys into a *cell* for each part.
//! Hashed keys spread evenly, so the cells are given equal room with some to spare, and the keys are
//! read only once. If a cell overflows, its lane is copied again with the counts then known. A row's
//! position is not kept, since going through the lane's parts again gives it.

use std::ops::Range;

use super::bucket_bytes;
use crate::Cpu;
use crate::memory::Memory;
use crate::table::kernel::{Owners, prefetch};
use crate::table::rows::{Bits, Column, Rows, low_bits};
use crate::table::{Table, parts_for, threads_for};

/// The buckets of a part, in small pages, about fill a second-level TLB.
const PART_BYTES: u64 = 6 << 20;

/// With fewer parts, sorting is no faster.
const LEAST_PARTS: usize = 24;

/// The rows that are hashed, and then copied.
const PIECE: usize = 128;

/// The rows whose parts are read as one word.
const GROUP: usize = 8;

/// How many rows ahead the caller's arrays are prefetched.
const AHEAD: usize = 2 * PIECE;

/// A position in each cell. The one after the last part's is for masked rows.
type Cursors = [u32; Owners::MOST];

#[repr(align(64))]
struct Lane {
    starts: Cursors,
    ends: Cursors,
}

/// Its unsafe methods need arrays with the chunk's rows, which no other thread is writing.
pub struct Cells<'a> {
    cpu: &'a Cpu,
    rows: Rows,
    pub parts: Owners,
    pub lanes: usize,
    headers: Column,
    /// Each row's part.
    part_of: Column,
    /// At each position: a key, room for another word, and a flag.
    pub keys: Column,
    words: u64,
    pub flags: Column,
}

/// The positions of a lane that has this many rows.
fn room(rows: usize) -> usize {
    (rows + rows / 8 + 1).next_multiple_of(64)
}

impl<'a> Cells<'a> {
    /// The memory for a chunk of up to this many rows.
    pub fn bytes(cpu: &Cpu, rows: usize) -> usize {
        let lanes = threads_for(cpu, rows);
        lanes * size_of::<Lane>() + 17 * (room(rows) + 128 * lanes) + rows
    }

    /// Sorts the rows' keys.
    ///
    /// # Safety
    /// The rows are there, and `memory` has the [`bytes`](Self::bytes) for them.
    pub unsafe fn sort(cpu: &'a Cpu, table: &Table, rows: Rows, memory: &'a Memory) -> Self {
        let (layout, lanes) = (&table.store.view.layout, threads_for(cpu, rows.len));
        let parts = ((bucket_bytes(layout) / PART_BYTES) as usize).max(parts_for(cpu, rows.len));
        let headers = Column::at_pointer(memory.as_ptr(), size_of::<Lane>());
        let positions = lanes * room(rows.len.div_ceil(lanes));
        let after =
            |bytes_each: usize| headers.at(lanes).wrapping_add(bytes_each * positions) as u64;
        assert!(after(17) as usize + rows.len <= memory.as_ptr() as usize + memory.len());
        let cells = Self {
            cpu,
            rows,
            parts: Owners::new(layout, parts.clamp(LEAST_PARTS, Owners::MOST - 1)),
            lanes,
            headers,
            keys: Column::new(after(0), rows.keys.width),
            words: after(8),
            flags: Column::new(after(16), 1),
            part_of: Column::new(after(17), 1),
        };
        let sort = if rows.keys.width == 4 { Self::sort_lane::<4> } else { Self::sort_lane::<8> };
        // SAFETY: the caller's promise. Lanes share no row and no position.
        cpu.threads.run(lanes, &|lane| unsafe { sort(&cells, table, lane) });
        cells
    }

    /// A lane's rows.
    fn range(&self, lane: usize) -> Range<usize> {
        let first = |lane: usize| self.rows.len.min(lane * self.rows.len.div_ceil(self.lanes));
        first(lane)..first(lane + 1)
    }

    fn header(&self, lane: usize) -> *mut Lane {
        self.headers.at(lane).cast()
    }

    /// A lane's last position, which all of its masked rows share.
    pub fn masked(&self, lane: usize) -> usize {
        (lane + 1) * room(self.range(0).len()) - 1
    }

    /// The positions of a part's rows, lane by lane, and so in their order.
    pub fn of(&self, part: usize) -> impl Iterator<Item = Range<usize>> {
        let cell = move |lane| {
            // SAFETY: `sort` has written the headers.
            let Lane { starts, ends } = unsafe { &*self.header(lane) };
            starts[part] as usize..ends[part] as usize
        };
        (0..self.lanes).map(cell).filter(|cell| !cell.is_empty())
    }

    /// The room for another word, as an array like `model`, if that is there.
    pub fn words(&self, model: Column) -> Column {
        if model.is_some() { Column::new(self.words, model.width) } else { model }
    }

    unsafe fn sort_lane<const K: usize>(&self, table: &Table, lane: usize) {
        let (range, last, count) = (self.range(lane), self.masked(lane), self.parts.count);
        let first = lane * room(self.range(0).len());
        let mut starts: Cursors =
            std::array::from_fn(|part| (first + (last - first) * part.min(count) / count) as u32);
        let mut ends = starts;
        // SAFETY: the caller's promise.
        unsafe {
            for start in range.clone().step_by(PIECE) {
                let piece = start..range.end.min(start + PIECE);
                self.route(table, piece.clone());
                self.copy::<K, true>(piece, self.rows.keys, self.keys, &mut ends, last);
            }
            if (0..count).any(|part| ends[part] > starts[part + 1]) {
                let mut next = first as u32;
                for part in 0..count {
                    next += ends[part] - std::mem::replace(&mut starts[part], next);
                }
                ends = starts;
                self.copy::<K, true>(range, self.rows.keys, self.keys, &mut ends, last);
            }
            self.header(lane).write(Lane { starts, ends });
        }
    }

    /// Writes the parts of these rows.
    #[inline(always)]
    unsafe fn route(&self, table: &Table, piece: Range<usize>) {
        let rows = self.rows.slice(piece.start, piece.len());
        // SAFETY: the caller's promise. The memory was zeroed, so its bytes may be borrowed.
        unsafe {
            let parts = std::slice::from_raw_parts_mut(self.part_of.at(piece.start), rows.len);
            prefetch(parts.as_ptr().wrapping_add(AHEAD));
            prefetch(parts.as_ptr().wrapping_add(AHEAD + 64));
            (table.kernels.route)(&table.store.view, self.parts, rows.keys, parts);
            for (start, parts) in (0..).step_by(64).zip(parts.chunks_mut(64)) {
                let masked = !rows.kept(start, parts.len()) & low_bits(parts.len());
                Bits(masked).for_each(|i| parts[i] = self.parts.count as u8);
            }
        }
    }

    /// Copies the rows of `from`, if it is there, to their positions in `to`.
    pub unsafe fn scatter(&self, from: Column, to: Column) {
        // SAFETY: the caller's promise.
        unsafe { self.copy_lanes::<true>(from, to) }
    }

    /// Copies the positions of `from` back to their rows in `to`, if that is there.
    pub unsafe fn gather(&self, from: Column, to: Column) {
        // SAFETY: the caller's promise.
        unsafe { self.copy_lanes::<false>(to, from) }
    }

    unsafe fn copy_lanes<const SORTS: bool>(&self, rows: Column, sorted: Column) {
        let copy = match rows.width {
            _ if !rows.is_some() => return,
            8 => Self::copy::<8, SORTS>,
            4 => Self::copy::<4, SORTS>,
            _ => Self::copy::<1, SORTS>,
        };
        // SAFETY: the caller's promise. Lanes share no row and no position.
        self.cpu.threads.run(self.lanes, &|lane| unsafe {
            let mut next = (*self.header(lane)).starts;
            copy(self, self.range(lane), rows, sorted, &mut next, self.masked(lane))
        });
    }

    /// Copies rows to or from the `next` positions of their parts, but to none past `last`.
    #[inline(always)]
    unsafe fn copy<const WIDTH: usize, const SORTS: bool>(
        &self,
        range: Range<usize>,
        rows: Column,
        sorted: Column,
        next: &mut Cursors,
        last: usize,
    ) {
        let rows = rows.at(range.start).cast::<[u8; WIDTH]>();
        let sorted = sorted.at(0).cast::<[u8; WIDTH]>();
        let mut take = |part: u8| {
            let next = &mut next[part as usize];
            last.min(std::mem::replace(next, *next + 1) as usize)
        };
        // SAFETY: the caller's promise, and every position is the lane's.
        unsafe {
            let copy = |row: usize, position: usize| {
                // There are too many cells for a processor to follow by itself.
                prefetch(sorted.wrapping_add(position + 64 / WIDTH).cast());
                match SORTS {
                    true => *sorted.add(position) = *rows.add(row),
                    false => *rows.add(row) = *sorted.add(position),
                }
            };
            let parts = std::slice::from_raw_parts(self.part_of.at(range.start), range.len());
            let (groups, rest) = parts.as_chunks::<GROUP>();
            for (index, &group) in groups.iter().enumerate() {
                prefetch(rows.wrapping_add(index * GROUP + AHEAD).cast());
                // A processor that is kept from speculating past stores would otherwise load each
                // part only once it knew the position before.
                let (word, mut positions) = (u64::from_le_bytes(group), [0; GROUP]);
                for (i, position) in positions.iter_mut().enumerate() {
                    *position = take((word >> (8 * i)) as u8);
                }
                for (i, &position) in positions.iter().enumerate() {
                    copy(index * GROUP + i, position);
                }
            }
            for (row, &part) in (parts.len() - rest.len()..).zip(rest) {
                copy(row, take(part));
            }
        }
    }
}
