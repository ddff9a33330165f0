//! Comparing the rows of a wide lookup with records, and writing their answers.

use super::{Records, prefetch_bytes, same};
use crate::table::Table;
use crate::table::kernel::{Lookup, Want, single, tags};
use crate::table::rows::{Bits, Column, low_bits};

/// `K` is the bytes of a key, and `V` those of a value that is wanted, if they are tuned widths, or
/// else 0. Its unsafe methods need what the kernels do.
#[derive(Clone, Copy)]
pub struct Job<'a, const K: usize, const V: usize> {
    pub table: &'a Table,
    pub lookup: Lookup,
    records: Records,
    gives_values: bool,
}

/// Whether a job copies values out of records.
pub fn gives_values(table: &Table, job: &Lookup) -> bool {
    job.want == Want::Payload && !table.is_index() && job.values.is_some()
}

impl<'a, const K: usize, const V: usize> Job<'a, K, V> {
    pub fn new(table: &'a Table, lookup: Lookup) -> Self {
        let (records, gives_values) =
            (Records::of(&table.store.view), gives_values(table, &lookup));
        Self { table, lookup, records, gives_values }
    }

    #[inline(always)]
    pub fn keys(&self) -> Column {
        if K == 0 { self.lookup.rows.keys } else { self.lookup.rows.keys.with_width(K) }
    }

    #[inline(always)]
    fn records(&self) -> Records {
        let all = if V == 0 { self.records.all } else { self.records.all.with_width(K + V) };
        Records { all, key_bytes: self.keys().width }
    }

    /// Prefetches what will be read of a record.
    #[inline(always)]
    pub fn prefetch(&self, number: u32) {
        let records = self.records();
        match V != 0 || self.gives_values {
            true => prefetch_bytes(records.key(number), records.all.width),
            false => prefetch_bytes(records.key(number), records.key_bytes),
        }
    }

    /// Answers a row whose tag is in a slot, with the number of a record. Its flag is set already.
    #[inline(always)]
    pub unsafe fn confirm(&self, row: usize, number: u32, slot: u64) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.holds(number, row) {
                true => self.give(row, number, slot),
                // A copy lets the callers' loops keep the fields in registers.
                false => { *self }.search(row),
            }
        }
    }

    /// Answers a row that met another key with its tag.
    #[cold]
    #[inline(never)]
    unsafe fn search(&self, row: usize) {
        let (view, secrets) = (&self.table.store.view, &self.table.secrets);
        // SAFETY: the caller's promise.
        unsafe {
            let tag = view.hasher.tag_of_sum(tags::sum(secrets, self.keys(), row));
            match single::find(view, tag.into(), |number| self.holds(number, row)) {
                Some(slot) => self.give(row, *slot, slot as u64),
                None => self.miss(row, true),
            }
        }
    }

    /// Whether a record has a row's key.
    #[inline(always)]
    unsafe fn holds(&self, number: u32, row: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { same(self.records().key(number), self.keys().at(row), self.keys().width) }
    }

    /// Writes a row's value, from the number of its record or the address of its slot.
    #[inline(always)]
    unsafe fn give(&self, row: usize, number: u32, slot: u64) {
        let (values, value) = (self.lookup.values, self.records().value(number));
        // SAFETY: the caller's promise.
        unsafe {
            match self.lookup.want {
                _ if V != 0 => values.with_width(V).at(row).copy_from_nonoverlapping(value, V),
                _ if self.gives_values => values.copy_in(row, value),
                Want::Payload => values.report(row, number.into()),
                Want::Value => values.with_width(8).write(row, value as u64),
                Want::Slot => values.with_width(8).write(row, slot),
            }
        }
    }

    /// Answers the rows that are masked, and counts them.
    #[inline(never)]
    pub unsafe fn answer_masked(&self) -> usize {
        let (rows, mut count) = (self.lookup.rows, 0);
        for start in (0..rows.len).step_by(64) {
            let len = (rows.len - start).min(64);
            // SAFETY: the caller's promise.
            unsafe {
                let masked = !rows.kept(start, len) & low_bits(len);
                Bits(masked).for_each(|i| self.miss(start + i, false));
                count += masked.count_ones() as usize;
            }
        }
        count
    }

    /// Answers a row that is not found, or unless it `is_kept`, one that is masked.
    #[inline(always)]
    pub unsafe fn miss(&self, row: usize, is_kept: bool) {
        let Lookup { values, missing, masked, .. } = self.lookup;
        let values = if V == 0 { values } else { values.with_width(V) };
        // SAFETY: the caller's promise.
        unsafe {
            self.lookup.found.with_width(1).report(row, 0);
            match (values.width, is_kept) {
                _ if V == 0 && !values.is_some() => {}
                (..=8, _) => values.write(row, if is_kept { missing } else { masked }),
                (_, true) => values.copy_in(row, missing as *const u8),
                (_, false) => values.skip(row).fill(1, 0),
            }
        }
    }
}
