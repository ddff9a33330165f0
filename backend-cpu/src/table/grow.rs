//! Moves a table's entries into larger memory.
//!
//! The top of a hash picks the region at every capacity, so a run of old regions fills one run of
//! new ones, and both tables are passed through in order. Each part owns the new regions that only
//! its old ones feed. The few entries that belong elsewhere are inserted afterwards.

use std::ops::Range;

use hashaccel_core::table::Layout;
use hashaccel_core::{Result, error};
use parking_lot::Mutex;

use super::entries::{Entries, RUN};
use super::kernel::View;
use super::store::{Store, copy_bytes};
use super::wide::Records;
use super::{Table, parts_for};
use crate::Cpu;

/// Entries as keys and payloads, or nothing once memory for them has run out.
type Strays = Mutex<Option<Vec<[u64; 2]>>>;

/// A copy of the table's entries in this layout, which has room for them.
pub fn rehash(cpu: &Cpu, table: &Table, layout: Layout) -> Result<Store> {
    let mut store = Store::new(&table.spec, layout)?;
    if table.len == 0 {
        return Ok(store);
    }
    let (old, new) = (&table.store.view, &store.view);
    // SAFETY: the new store is fresh, and has no less capacity.
    unsafe {
        let [from, to] = [old, new].map(|view| Records::of(view).key(0) as usize);
        copy_bytes(cpu, from, to, table.store.ids.end as usize * layout.record_bytes as usize);
        store.ids.copy_from(&table.store.ids);
    }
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
    let mut entries = Entries::<RUN>::new(table);
    for strays in strays.chunks(RUN) {
        let (keys, payloads) = entries.columns();
        // SAFETY: the arrays have a row for each stray, and the caller has the table alone.
        unsafe {
            for (row, &[key, payload]) in strays.iter().enumerate() {
                keys.write(row, key);
                payloads.report(row, payload);
            }
            entries.insert(strays.len(), new, new.all(), |_, _| unreachable!());
        }
    }
}

/// Copies the entries of the table's buckets `from` into the `owned` buckets of `new`, or to `strays`.
unsafe fn copy(table: &Table, from: Range<u32>, new: &View, owned: Range<u32>, strays: &Strays) {
    Entries::<RUN>::new(table).export(from, |entries, len| {
        let mut held = None;
        let stray = |key, payload| {
            let strays = held.get_or_insert_with(|| strays.lock());
            strays.take_if(|strays| strays.try_reserve(1).is_err());
            strays.iter_mut().for_each(|strays| strays.push([key, payload]));
        };
        // SAFETY: the caller owns those buckets.
        unsafe { entries.insert(len, new, owned.clone(), stray) }
    });
}
