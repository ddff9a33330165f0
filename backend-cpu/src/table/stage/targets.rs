//! The steps that send rows to the slots or values that they change, for an erase or a reduction.

use hashaccel_core::table::BUCKET_BYTES;

use super::Stage;
use crate::table::Table;
use crate::table::find::Finder;
use crate::table::kernel::{Lookup, View, Want};
use crate::table::rows::{Column, Rows, Targets};
use crate::table::wide::Records;

impl Stage {
    /// The target of a row that has none: a word that anything may be written to.
    pub(super) unsafe fn new_sink(&self) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { (&raw mut (*self.header).sink).write(0) };
        self.sink()
    }

    fn sink(&self) -> u64 {
        (self.header as usize + std::mem::offset_of!(super::Header, sink)) as u64
    }

    /// Looks the rows up, for `found` and their targets.
    pub unsafe fn locate(&self, table: &Table, rows: Rows, want: Want) {
        // SAFETY: the caller's promise.
        unsafe {
            let job = Lookup::new(rows, want, self.targets, self.new_sink(), self.found);
            Finder::unfiltered(table).look_up(job);
        }
    }

    pub unsafe fn untarget(&self, row: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.targets.with_width(8).write(row, self.sink()) }
    }

    /// Gives the selected rows their values as targets, unless they were new and so are stored.
    pub unsafe fn target_repeats(&self, view: &View) {
        let (targets, records) = (self.targets.with_width(8), Records::of(view));
        // SAFETY: the caller's promise.
        unsafe {
            let target = |index: usize, value: u64| {
                let target =
                    std::hint::select_unpredictable(self.is_new(index), self.sink(), value);
                targets.write(self.row(index), target);
            };
            if view.layout.is_wide() {
                self.for_each_place(|index, place| target(index, records.value(*place) as u64));
            } else {
                (0..self.len()).for_each(|index| target(index, self.place(index) as u64));
            }
        }
    }

    /// The targets of all of its rows.
    pub fn targets(&self, words: Column) -> Targets {
        Targets {
            len: self.rows,
            places: self.targets,
            words,
            rows: Column::NONE,
            first_row: self.start,
            sink: self.sink(),
            is_cached: self.is_cached,
        }
    }

    /// Copies the rows that have targets into cells, each with its word, unless there is one owner.
    pub unsafe fn sort_targets(&self, words: Column, owners: usize) {
        // SAFETY: the caller's promise. Each byte of `owners` is written before it is borrowed.
        unsafe {
            (&raw mut (*self.header).words).write(words);
            if owners == 1 {
                return;
            }
            // Rows with no target go to one more cell, or if there can be none, to the last.
            let (targets, nobody) = (self.targets.with_width(8), owners.min(255) as u64);
            for row in 0..self.rows {
                let target = targets.read(row);
                let line = ((target / BUCKET_BYTES as u64) as u32).wrapping_mul(0x9e37_79b1);
                let owner = (u64::from(line) * nobody) >> 32;
                self.owners
                    .with_width(1)
                    .write(row, if target == self.sink() { nobody } else { owner });
            }
            let owners = std::slice::from_raw_parts(self.owners.at(0), self.rows);
            let mut next = Self::cell_starts(owners);
            let sorted = Column::new(self.payloads.at(0) as u64, words.width);
            for (row, &owner) in owners.iter().enumerate() {
                let position = next[owner as usize] as usize;
                next[owner as usize] += 1;
                self.places.with_width(8).write(position, targets.read(row));
                self.positions.with_width(4).write(position, row as u64);
                if words.is_some() {
                    sorted.write(position, words.read(row));
                }
            }
            (&raw mut (*self.header).ends).write(next);
        }
    }

    /// The targets that it has for one of the `owners` among whom they were sorted.
    pub unsafe fn targets_of(&self, owner: usize, owners: usize) -> Targets {
        // SAFETY: the caller's promise.
        let all = self.targets(unsafe { (*self.header).words });
        if owners == 1 {
            return all;
        }
        // SAFETY: the caller's promise.
        let cell = unsafe { self.cell(owner) };
        let words = Column::new(self.payloads.at(0) as u64, all.words.width);
        let [places, rows, words] =
            [self.places, self.positions, words].map(|c| c.skip(cell.start));
        let words = if all.words.is_some() { words } else { Column::NONE };
        Targets { len: cell.len(), places, rows, words, ..all }
    }
}
