//! The steps of an insert. A stage *selects* the rows that may add a key, and the owners of their
//! regions insert them.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashaccel_core::op::TableKind;

use super::{PENDING, Stage};
use crate::table::find::Finder;
use crate::table::ids::Ids;
use crate::table::insert::Batch;
use crate::table::kernel::{Insertion, Lookup, NEW, Owners, SPILLED, Want, prefetch};
use crate::table::rows::{Bits, Column, Rows, equal_bytes};
use crate::table::store::has_numbers;
use crate::table::{Table, wide};

/// How many rows ahead the slots of ids are prefetched.
const AHEAD: usize = 24;

impl Stage {
    /// Selects the rows that take part; with `look_first`, only those whose keys are absent. Writes
    /// the outputs of the others.
    pub unsafe fn select(&self, table: &Table, batch: &Batch, look_first: bool) {
        let (rows, selected) = (batch.rows, self.selected.with_width(4));
        // SAFETY: the caller's promise.
        unsafe {
            [batch.new, batch.refused, batch.won].iter().for_each(|flags| flags.fill(rows.len, 0));
            match (look_first, batch.reduction) {
                (true, Some(_)) => self.locate(table, rows, Want::Value),
                (true, None) => {
                    let job = Lookup::new(rows, Want::Payload, batch.ids, !0, self.found);
                    Finder::unfiltered(table).look_up(job);
                }
                (false, Some(_)) => {
                    self.new_sink();
                    if rows.mask.address != 0 {
                        (0..rows.len).for_each(|row| self.untarget(row));
                    }
                }
                (false, None) if rows.mask.address != 0 => batch.ids.fill(rows.len, 0xff),
                (false, None) => {}
            }
            let all = !look_first && rows.mask.address == 0;
            let mut count = if all { rows.len } else { 0 };
            for start in (count..rows.len).step_by(64) {
                let len = (rows.len - start).min(64);
                let absent =
                    if look_first { equal_bytes(self.found.at(start), len, 0) } else { !0 };
                if absent == 0 {
                    continue;
                }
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
            (*self.header).reduces = batch.reduction.is_some();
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
    pub(super) unsafe fn position(&self, index: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.positions.with_width(4).read(index) as usize }
    }

    /// The address of the payload that the selected row with this index found or stored.
    #[inline(always)]
    pub(super) unsafe fn place(&self, index: usize) -> *mut u32 {
        // SAFETY: the caller's promise.
        unsafe { self.places.with_width(8).read(self.position(index)) as *mut u32 }
    }

    /// Copies the selected rows into their owners' cells.
    pub unsafe fn distribute(&self, table: &Table, batch: &Batch, division: Owners) {
        let (view, Batch { rows: Rows { mut keys, .. }, mut values, .. }) =
            (&table.store.view, *batch);
        // SAFETY: the caller's promise. Each byte of `owners` is written before it is borrowed.
        unsafe {
            let len = self.len();
            if len == 0 {
                return (&raw mut (*self.header).ends).cast::<u32>().write_bytes(0, division.count);
            }
            if view.layout.is_wide() {
                match len {
                    _ if 4 * len > self.rows => wide::tags(table, keys, self.rows, self.numbers),
                    _ => (0..len).map(|index| self.row(index)).for_each(|row| {
                        wide::tags(table, keys.skip(row), 1, self.numbers.skip(row))
                    }),
                }
                (keys, values) = (self.numbers, Column::NONE);
            }
            self.owners.fill(len, 0);
            let owners = std::slice::from_raw_parts_mut(self.owners.at(0), len);
            let mut next = [0u32; Owners::MOST];
            if division.count > 1 {
                let mut keys = keys;
                if len < self.rows {
                    (0..len).for_each(|index| self.keys.write(index, keys.read(self.row(index))));
                    keys = self.keys;
                }
                (table.kernels.route)(view, division, keys, owners);
                next = Self::cell_starts(owners);
            }
            let scatter = match (keys.width, values.width) {
                (4, 0) => Self::scatter::<4, 0>,
                (4, 4) => Self::scatter::<4, 4>,
                (4, _) => Self::scatter::<4, 8>,
                (_, 0) => Self::scatter::<8, 0>,
                (_, 4) => Self::scatter::<8, 4>,
                (_, _) => Self::scatter::<8, 8>,
            };
            scatter(*self, keys, values, owners, &mut next);
            (&raw mut (*self.header).ends).write(next);

            if view.layout.is_wide() {
                let first = u64::from(PENDING) + self.start as u64;
                for index in 0..len {
                    let pending = first + self.row(index) as u64;
                    self.payloads.with_width(4).write(self.position(index), pending);
                }
            } else if table.spec.kind == TableKind::MAP && !values.is_some() {
                (0..len).for_each(|position| self.payloads.write(position, 1));
            }
        }
    }

    /// Copies each selected row to the `next` position of its owner.
    unsafe fn scatter<const K: usize, const V: usize>(
        self,
        keys: Column,
        values: Column,
        owners: &[u8],
        next: &mut [u32; Owners::MOST],
    ) {
        let (keys, values) = (keys.with_width(K), values.with_width(V));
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
        unsafe { self.insert(table, self.cell(owner), owned) }
    }

    /// Inserts the rows that spilled, while no other thread touches the table.
    pub unsafe fn insert_spilled(&self, table: &Table) {
        // SAFETY: the caller's promise.
        unsafe {
            self.outcomes.runs_of(self.len(), SPILLED as u8, |run| {
                self.insert(table, run, table.store.view.all());
            });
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
        let layout = &table.store.view.layout;
        // An index's ids are not known yet, so any bytes will do for its payloads.
        let payloads = match table.is_index() && !layout.is_wide() {
            true => Column::new(rows.keys.at(0) as u64, 4),
            false => self.payloads.skip(cells.start),
        };
        // SAFETY: the caller's promise.
        let needs_places = has_numbers(layout) || unsafe { (*self.header).reduces };
        let places = if needs_places { self.places.skip(cells.start) } else { Column::NONE };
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

    pub unsafe fn report_new(&self, flags: Column) {
        if flags.is_some() {
            let new = flags.with_width(1);
            // SAFETY: the caller's promise.
            unsafe { (0..self.len()).for_each(|i| new.write(self.row(i), self.is_new(i).into())) }
        }
    }

    /// Takes a number for each new key, after the stages before it have.
    pub unsafe fn take_numbers(&self, ids: &mut Ids) {
        // SAFETY: the caller's promise.
        unsafe {
            ids.take(self.added(), self.numbers);
            if self.added() < self.len() {
                // Rows after the last new one read this, and drop it.
                self.numbers.write(self.added(), 0);
            }
        }
    }

    /// Puts those numbers in the new keys' slots, and reports them as the ids of the new rows.
    pub unsafe fn assign_numbers(&self, batch: &Batch) {
        let (mut sink, mut next) = (0u32, 0);
        // SAFETY: the caller's promise. Only one row of a key is new, so no other thread has its place.
        unsafe {
            self.for_each_place(|index, place| {
                let (new, number) = (self.is_new(index), self.numbers.with_width(4).read(next));
                *std::hint::select_unpredictable(new, place, &raw mut sink) = number as u32;
                batch.ids.report(self.row(index), number);
                next += usize::from(new);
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
    pub(super) unsafe fn for_each_place(&self, mut visit: impl FnMut(usize, *mut u32)) {
        // SAFETY: the caller's promise.
        unsafe {
            let len = self.len();
            for index in 0..len {
                prefetch(self.place((index + AHEAD).min(len - 1)).cast());
                visit(index, self.place(index));
            }
        }
    }
}
