//! One thread's share of a chunk of rows, on its way to the owners of their regions and back.
//!
//! A stage *selects* the rows that may add a key, and copies them into *cells*, one for each owner,
//! in row order. The owners insert from there and leave the outcomes beside the rows, so no two
//! threads write the same part of the caller's arrays.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::insert::Batch;
use super::kernel::{Insertion, Lookup, NEW, Owners, SPILLED, prefetch};
use super::rows::{Bits, Column, Rows, zero_bytes};
use super::{ROWS_PER_THREAD, Table};
use crate::memory::Memory;

/// How many rows ahead the slots of ids are prefetched.
const AHEAD: usize = 24;

/// The memory for a device's stages. One insert uses it at a time, as it keeps every thread busy.
#[derive(Default)]
pub struct Scratch(pub(super) Mutex<Option<Memory>>);

/// The memory for one small stage, which needs no allocation.
#[repr(align(64))]
pub struct Local([MaybeUninit<u8>; Stages::bytes(Local::ROWS)]);

impl Local {
    const ROWS: usize = 1024;
    pub const NEW: Self = Self([const { MaybeUninit::uninit() }; Stages::bytes(Self::ROWS)]);
}

/// Stages side by side in memory that outlives them.
#[derive(Clone, Copy)]
pub struct Stages {
    address: usize,
    pub count: usize,
    /// The rows that each takes.
    pub rows: usize,
}

impl Stages {
    /// A header, then 34 bytes a row.
    const fn bytes(rows: usize) -> usize {
        size_of::<Header>() + 34 * rows
    }

    pub fn local(memory: &mut Local) -> Self {
        Self { address: memory.0.as_mut_ptr() as usize, count: 1, rows: Local::ROWS }
    }

    /// A stage per thread, unless the memory for them cannot be had.
    pub fn shared(scratch: &mut Option<Memory>, threads: usize) -> Option<Self> {
        // A stage stays in its core's cache, unless so many owners would leave its cells too short.
        let count = threads.min(Owners::MOST);
        let rows = (count << 11).clamp(ROWS_PER_THREAD, 1 << 16);
        if scratch.is_none() {
            *scratch = Memory::zeroed((count * Self::bytes(rows)) as u64).ok();
        }
        Some(Self { address: scratch.as_ref()?.as_ptr() as usize, count, rows })
    }

    pub fn get(&self, index: usize, table: &Table) -> Stage {
        let header = self.address + index * Self::bytes(self.rows);
        let mut next = header + size_of::<Header>();
        let mut column = |room: usize, width: u32| {
            next += room * self.rows;
            Column::new((next - room * self.rows) as u64, width as usize)
        };
        Stage {
            header: header as *mut Header,
            selected: column(4, 4),
            positions: column(4, 4),
            owners: column(1, 1),
            keys: column(8, table.spec.key_bytes),
            payloads: column(8, table.spec.payload_bytes),
            outcomes: column(1, 1),
            places: column(8, 8),
        }
    }
}

#[repr(align(64))]
struct Header {
    selected: usize,
    /// Whether that is every row, in which case they are not listed.
    all: bool,
    added: AtomicUsize,
    /// Where each cell ends.
    ends: [u32; Owners::MOST],
}

/// Its methods are the steps of a chunk, in order. They are unsafe because each needs the steps
/// before it to be done, on every thread, with the same `batch`: the stage's own rows.
#[derive(Clone, Copy)]
pub struct Stage {
    header: *mut Header,
    /// The selected rows, in order.
    selected: Column,
    /// Where each selected row lies in the cells.
    positions: Column,
    /// A byte for each row: whether it was found, and then its owner.
    owners: Column,
    // The cells, one after another.
    keys: Column,
    payloads: Column,
    outcomes: Column,
    places: Column,
}

impl Stage {
    /// Selects the rows that take part; with `look_first`, only those whose keys are absent. Writes
    /// the outputs of the others.
    pub unsafe fn select(&self, table: &Table, batch: &Batch, look_first: bool) {
        let (rows, selected) = (batch.rows, self.selected.with_width(4));
        // SAFETY: the caller's promise.
        unsafe {
            batch.new.fill(rows.len, 0);
            batch.refused.fill(rows.len, 0);
            if look_first {
                let (values, found) = (batch.ids, self.owners);
                let job = Lookup { rows, values, missing: !0, masked: !0, found };
                (table.kernels.find)(&table.store.view, &job);
            } else if rows.mask.address != 0 {
                batch.ids.fill(rows.len, 0xff);
            }
            let all = !look_first && rows.mask.address == 0;
            let mut count = if all { rows.len } else { 0 };
            for start in (count..rows.len).step_by(64) {
                let len = (rows.len - start).min(64);
                let absent = if look_first { zero_bytes(self.owners.at(start), len) } else { !0 };
                let bits = rows.kept(start, len) & absent;
                if bits == !0 {
                    (0..64).for_each(|i| selected.write(count + i, (start + i) as u64));
                } else {
                    Bits(bits)
                        .zip(count..)
                        .for_each(|(i, at)| selected.write(at, (start + i) as u64));
                }
                count += bits.count_ones() as usize;
            }
            ((*self.header).selected, (*self.header).all) = (count, all);
            (&raw mut (*self.header).added).write(AtomicUsize::new(0));
        }
    }

    pub unsafe fn len(&self) -> usize {
        // SAFETY: the caller's promise.
        unsafe { (*self.header).selected }
    }

    /// The selected row with this index.
    #[inline(always)]
    pub unsafe fn row(&self, index: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            if (*self.header).all {
                index
            } else {
                self.selected.with_width(4).read(index) as usize
            }
        }
    }

    #[inline(always)]
    unsafe fn position(&self, index: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.positions.with_width(4).read(index) as usize }
    }

    /// Copies the selected rows into their owners' cells.
    pub unsafe fn distribute(&self, table: &Table, batch: &Batch, division: Owners) {
        // SAFETY: the caller's promise. Each byte of `owners` is written before it is borrowed.
        unsafe {
            let len = self.len();
            self.owners.fill(len, 0);
            let owners = std::slice::from_raw_parts_mut(self.owners.at(0), len);
            let mut next = [0u32; Owners::MOST];
            if division.count > 1 {
                let mut keys = batch.rows.keys;
                if len < batch.rows.len {
                    (0..len).for_each(|index| self.keys.write(index, keys.read(self.row(index))));
                    keys = self.keys;
                }
                (table.kernels.route)(&table.store.view, division, keys, owners);
                owners.iter().for_each(|&owner| next[owner as usize] += 1);
                let mut start = 0;
                next.iter_mut().for_each(|next| start += std::mem::replace(next, start));
            }
            let scatter = match (batch.rows.keys.width, batch.values.width) {
                (4, 0) => Self::scatter::<4, 0>,
                (4, 4) => Self::scatter::<4, 4>,
                (4, _) => Self::scatter::<4, 8>,
                (_, 0) => Self::scatter::<8, 0>,
                (_, 4) => Self::scatter::<8, 4>,
                (_, _) => Self::scatter::<8, 8>,
            };
            scatter(*self, *batch, owners, &mut next);
            (&raw mut (*self.header).ends).write(next);
        }
    }

    /// Copies each selected row to the `next` position of its owner.
    unsafe fn scatter<const K: usize, const V: usize>(
        self,
        batch: Batch,
        owners: &[u8],
        next: &mut [u32; Owners::MOST],
    ) {
        let (keys, values) = (batch.rows.keys.with_width(K), batch.values.with_width(V));
        for (index, &owner) in owners.iter().enumerate() {
            let position = next[owner as usize] as usize;
            next[owner as usize] += 1;
            // SAFETY: the caller's promise.
            unsafe {
                let row = self.row(index);
                self.positions.with_width(4).write(index, position as u64);
                self.keys.with_width(K).write(position, keys.read(row));
                if V > 0 {
                    self.payloads.with_width(V).write(position, values.read(row));
                }
            }
        }
    }

    /// Inserts an owner's cell, and counts the rows that spilled out of its buckets.
    pub unsafe fn insert_cell(&self, table: &Table, owner: usize, owned: Range<u32>) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            let ends = &(*self.header).ends;
            let start = owner.checked_sub(1).map_or(0, |before| ends[before]);
            self.insert(table, start as usize..ends[owner] as usize, owned)
        }
    }

    /// Inserts the rows that spilled, while no other thread touches the table.
    pub unsafe fn insert_spilled(&self, table: &Table) {
        // SAFETY: the caller's promise.
        unsafe {
            let spilled = |at: usize| self.outcomes.read(at) == SPILLED;
            let mut start = 0;
            while start < self.len() {
                let end = (start..self.len()).find(|&at| !spilled(at)).unwrap_or(self.len());
                self.insert(table, start..end, table.store.view.all());
                start = end + 1;
            }
        }
    }

    unsafe fn insert(&self, table: &Table, cells: Range<usize>, owned: Range<u32>) -> usize {
        if cells.is_empty() {
            return 0;
        }
        let (rows, outcomes) = (
            Rows::unmasked(cells.len(), self.keys.skip(cells.start)),
            self.outcomes.skip(cells.start),
        );
        // An index's ids are not known yet, so any bytes will do for its payloads.
        let (payloads, places) = match table.is_index() {
            true => (Column::new(rows.keys.at(0) as u64, 4), self.places.skip(cells.start)),
            false => (self.payloads.skip(cells.start), Column::NONE),
        };
        let job = Insertion { rows, payloads, owned, outcomes, places };
        // SAFETY: the caller's promise.
        unsafe {
            let tally = (table.kernels.insert)(&table.store.view, &job);
            (*self.header).added.fetch_add(tally.new, Relaxed);
            tally.spilled
        }
    }

    /// How many of the rows added a key.
    pub unsafe fn added(&self) -> usize {
        // SAFETY: the caller's promise.
        unsafe { (*self.header).added.load(Relaxed) }
    }

    /// Whether the selected row with this index added its key.
    #[inline(always)]
    pub unsafe fn is_new(&self, index: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.outcomes.with_width(1).read(self.position(index)) == NEW }
    }

    pub unsafe fn report_new(&self, batch: &Batch) {
        if batch.new.is_some() {
            let new = batch.new.with_width(1);
            // SAFETY: the caller's promise.
            unsafe { (0..self.len()).for_each(|i| new.write(self.row(i), self.is_new(i).into())) }
        }
    }

    /// Gives the new keys their ids, from `next` on, and reports those of the new rows.
    pub unsafe fn assign_ids(&self, batch: &Batch, mut next: u64) {
        let mut sink = 0u32;
        // SAFETY: the caller's promise. Only one row of a key is new, so no other thread has its place.
        unsafe {
            self.for_each_place(|index, place| {
                let new = self.is_new(index);
                *std::hint::select_unpredictable(new, place, &raw mut sink) = next as u32;
                batch.ids.report(self.row(index), next);
                next += u64::from(new);
            });
        }
    }

    /// Reports the ids of the rows that were not new, once every stage has assigned its own.
    pub unsafe fn report_ids(&self, batch: &Batch) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.added() < self.len() {
                self.for_each_place(|index, place| {
                    batch.ids.write(self.row(index), (*place).into())
                });
            }
        }
    }

    #[inline(always)]
    unsafe fn for_each_place(&self, mut visit: impl FnMut(usize, *mut u32)) {
        // SAFETY: the caller's promise.
        unsafe {
            let place = |index| self.places.with_width(8).read(self.position(index)) as *mut u32;
            let len = self.len();
            for index in 0..len {
                prefetch(place((index + AHEAD).min(len - 1)).cast());
                visit(index, place(index));
            }
        }
    }
}
