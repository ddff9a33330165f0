//! Moves a table's entries into larger memory.
//!
//! The top of a hash picks the region at every capacity, so a run of old regions fills one run of
//! new ones, and both tables are passed through in order. Each part owns the new regions that only
//! its old ones feed. The few entries that belong elsewhere are inserted afterwards.

use std::ops::Range;

use hashaccel_core::table::Layout;
use hashaccel_core::{Result, error};
use parking_lot::Mutex;

use super::kernel::{Insertion, SPILLED, View};
use super::rows::{Column, Rows};
use super::{Store, Table, parts_for};
use crate::Cpu;

/// The slots that are read out at a time.
const SLOTS: usize = 1024;

/// Entries as keys and payloads, or nothing once memory for them has run out.
type Strays = Mutex<Option<Vec<[u64; 2]>>>;

/// A copy of the table's entries in this layout, which has room for them.
pub fn rehash(cpu: &Cpu, table: &Table, layout: Layout) -> Result<Store> {
    let store = Store::new(&table.spec, layout)?;
    if table.len == 0 {
        return Ok(store);
    }
    let (old, new) = (&table.store.view, &store.view);
    let regions = old.layout.regions as u64;
    let parts = parts_for(cpu, table.len as usize).min(regions as usize);
    // The first old bucket of a part, and its first new one. The last part has the zero buckets.
    let first = |part: usize| {
        let region = part as u64 * regions / parts as u64;
        let new_region = region * layout.regions as u64 / regions;
        let first = |view: &View, region: u64| {
            ((region as u32) << view.layout.region_bits) + u32::from(part == parts)
        };
        (first(old, region), first(new, new_region))
    };
    let strays = Strays::new(Some(Vec::new()));
    cpu.threads.run(parts, &|part| {
        let (start, end) = (first(part), first(part + 1));
        // SAFETY: no two parts own the same bucket.
        unsafe { copy(table, start.0..end.0, new, start.1..end.1, &strays) }
    });

    let strays = strays.into_inner().ok_or_else(|| {
        error!(OutOfMemory, "could not allocate scratch to grow a table to {}", layout.capacity)
    })?;
    // SAFETY: the other threads are done.
    unsafe { insert_strays(table, &strays, new) };
    Ok(store)
}

/// It is out of line so that its arrays are not on the stack beside those of [`copy`].
#[inline(never)]
unsafe fn insert_strays(table: &Table, strays: &[[u64; 2]], new: &View) {
    let mut entries = Entries::new(table);
    for strays in strays.chunks(SLOTS) {
        let (keys, payloads) = entries.columns();
        // SAFETY: the arrays have a row for each stray, and the caller has the table alone.
        unsafe {
            for (row, &[key, payload]) in strays.iter().enumerate() {
                keys.write(row, key);
                payloads.report(row, payload);
            }
            entries.insert(strays.len(), new, new.all());
        }
    }
}

/// Copies the entries of the table's buckets `from` into the `owned` buckets of `new`, or to `strays`.
unsafe fn copy(table: &Table, from: Range<u32>, new: &View, owned: Range<u32>, strays: &Strays) {
    let old = &table.store.view;
    let step = SLOTS as u32 / old.layout.slots;
    let mut entries = Entries::new(table);
    for start in from.clone().step_by(step as usize) {
        let (keys, payloads) = entries.columns();
        let buckets = start..from.end.min(start.saturating_add(step));
        // SAFETY: the arrays have a row for each slot, and the caller owns those buckets.
        unsafe {
            let len = (table.kernels.export)(old, buckets, keys, payloads);
            let spilled = entries.insert(len, new, owned.clone());
            if spilled == 0 {
                continue;
            }
            let mut strays = strays.lock();
            *strays = strays.take().and_then(|mut all| all.try_reserve(spilled).ok().map(|()| all));
            let Some(strays) = &mut *strays else { return };
            let (keys, payloads) = entries.columns();
            for row in (0..len).filter(|&row| entries.outcomes[row] == SPILLED as u8) {
                let payload = if payloads.is_some() { payloads.read(row) } else { 0 };
                strays.push([keys.read(row), payload]);
            }
        }
    }
}

/// Some of a table's entries, packed as a batch.
struct Entries<'a> {
    table: &'a Table,
    keys: [u64; SLOTS],
    payloads: [u64; SLOTS],
    outcomes: [u8; SLOTS],
}

impl<'a> Entries<'a> {
    fn new(table: &'a Table) -> Self {
        Self { table, keys: [0; SLOTS], payloads: [0; SLOTS], outcomes: [0; SLOTS] }
    }

    fn columns(&mut self) -> (Column, Column) {
        let column = |array: &mut [u64], bytes: u32| match bytes {
            0 => Column::NONE,
            _ => Column::new(array.as_mut_ptr() as u64, bytes as usize),
        };
        let spec = &self.table.spec;
        (column(&mut self.keys, spec.key_bytes), column(&mut self.payloads, spec.payload_bytes))
    }

    /// Inserts the first `len`, and counts those that spilled.
    unsafe fn insert(&mut self, len: usize, into: &View, owned: Range<u32>) -> usize {
        let ((keys, payloads), outcomes) = (self.columns(), Column::of(self.outcomes.as_mut_ptr()));
        let rows = Rows::unmasked(len, keys);
        let job = Insertion { rows, payloads, owned, outcomes, places: Column::NONE };
        // SAFETY: the arrays hold those rows, and the caller owns those buckets.
        unsafe { (self.table.kernels.insert)(into, &job).spilled }
    }
}
