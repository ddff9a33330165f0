//! The steps that an insert into a wide table adds.
//!
//! Tags go in as an index's keys do. A row whose tag was there compares its key with the one behind
//! that tag, and the few that differ go in afterwards, in order. Only then are records given out.

use std::sync::atomic::Ordering::Relaxed;

use super::{PENDING, Stage};
use crate::table::insert::Batch;
use crate::table::kernel::{NEW, View, prefetch, single};
use crate::table::rows::{Bits, Column};
use crate::table::wide::{Records, prefetch_bytes, same};

/// The key behind a slot's number, among the records or the chunk's `keys`.
#[inline(always)]
fn key_of(records: &Records, keys: Column, number: u32) -> *mut u8 {
    match number.checked_sub(PENDING) {
        Some(row) => keys.at(row as usize),
        None => records.key(number),
    }
}

impl Stage {
    /// A bit for each of up to 64 selected rows from `first`, set if its outcome is `new` or not.
    #[inline(always)]
    unsafe fn where_new_is(&self, new: bool, first: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            let bit = |i: usize| u64::from(self.is_new(first + i) == new) << i;
            (0..(self.len() - first).min(64)).map(bit).fold(0, |bits, bit| bits | bit)
        }
    }

    /// Lists, in `numbers`, the selected rows that were taken for repeats of another of `keys`.
    pub unsafe fn compare_keys(&self, view: &View, keys: Column) {
        let (records, mut collided) = (Records::of(view), 0);
        // SAFETY: the caller's promise. No slot changes during this step.
        unsafe {
            let stored = |index| key_of(&records, keys, *self.place(index));
            for first in (0..if self.added() < self.len() { self.len() } else { 0 }).step_by(64) {
                let repeats = self.where_new_is(false, first);
                let repeats = || Bits(repeats).map(|i| first + i);
                repeats().for_each(|index| prefetch(self.place(index).cast()));
                repeats().for_each(|index| prefetch_bytes(stored(index), keys.width));
                for index in repeats() {
                    if !same(stored(index), keys.at(self.start + self.row(index)), keys.width) {
                        self.numbers.write(collided, index as u64);
                        collided += 1;
                    }
                }
            }
            (*self.header).collided = collided;
        }
    }

    /// Finds or adds the keys of the listed rows, while no other thread touches the table.
    pub unsafe fn insert_collided(&self, view: &View, keys: Column) {
        let records = Records::of(view);
        // SAFETY: the caller's promise. The table has room, and all of it is owned.
        unsafe {
            for index in (0..(*self.header).collided).map(|at| self.numbers.read(at) as usize) {
                let (row, position) = (self.start + self.row(index), self.position(index));
                let tag = self.keys.read(position);
                let holds_key =
                    |number| same(key_of(&records, keys, number), keys.at(row), keys.width);
                let place =
                    single::find(view, tag, holds_key).map(<*mut u32>::cast).or_else(|| {
                        self.outcomes.write(position, NEW);
                        (*self.header).added.fetch_add(1, Relaxed);
                        single::place(view, tag, self.payloads.read(position), &view.all())
                    });
                self.places.write(position, place.expect("a table has a free slot") as u64);
            }
        }
    }

    /// Writes the records of the new rows, whose numbers are in `numbers`.
    pub unsafe fn write_records(&self, view: &View, batch: &Batch) {
        const AHEAD: usize = 16;
        let (records, numbers) = (Records::of(view), self.numbers.with_width(4));
        let (keys, value_bytes) = (batch.rows.keys, view.layout.record_value_bytes as usize);
        // SAFETY: the caller's promise. No other row has these records.
        unsafe {
            let (added, mut next) = (self.added(), 0);
            for first in (0..self.len()).step_by(64) {
                let new = match added == self.len() {
                    true => crate::table::rows::low_bits((added - first).min(64)),
                    false => self.where_new_is(true, first),
                };
                for row in Bits(new).map(|i| self.row(first + i)) {
                    let ahead = numbers.read((next + AHEAD).min(added - 1)) as u32;
                    prefetch_bytes(records.key(ahead), records.all.width);
                    let number = numbers.read(next) as u32;
                    Column::at_pointer(records.key(number), keys.width).copy_in(0, keys.at(row));
                    let value = Column::at_pointer(records.value(number), value_bytes);
                    if batch.values.is_some() {
                        value.copy_in(0, batch.values.at(row));
                    } else if value_bytes > 0 {
                        value.write(0, 1);
                    }
                    next += 1;
                }
            }
        }
    }
}
