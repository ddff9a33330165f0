//! Undoes what erases cost, in place.
//!
//! An erase leaves its key's marks and filter bits, and a hole that some displaced key had to pass.
//! Here each region forgets its marks and filter, and inserts its displaced keys again, which leaves it
//! as a fresh one. A key that does not fit its own region is *parked* in the one where it was, so that
//! a thread needs no other region and no memory. The parked keys are inserted last.

use std::ops::Range;

use hashaccel_core::table::Layout;

use super::entries::{Entries, REGION};
use super::kernel::{filter, single};
use super::rows::Bits;
use super::store::RegionBits;
use super::{Table, parts_for};
use crate::Cpu;

/// The erases after which upkeep is due: 34% of the capacity at the default load, and 17% at 0.95,
/// where each does more harm. Its cost follows the slots too, so each erase's share is constant.
pub fn erases_allowed(layout: &Layout) -> u64 {
    let slots = u64::from(layout.buckets()) * u64::from(layout.slots);
    slots / 8 + (slots - layout.capacity) * 4 / 5
}

pub fn upkeep(cpu: &Cpu, table: &mut Table) {
    let layout = table.store.view.layout;
    let regions = u64::from(layout.regions);
    let parts =
        (parts_for(cpu, (layout.buckets() as usize) * layout.slots as usize) as u64).min(regions);
    cpu.threads.run(parts as usize, &|part| {
        let first = |part: usize| (part as u64 * regions / parts) as u32;
        // SAFETY: the table is borrowed mutably, and each part has regions of its own.
        unsafe { renew(table, first(part)..first(part + 1)) }
    });
    // SAFETY: the other threads are done.
    table.store.view.has_holes = unsafe { insert_parked(table) };
    table.store.erased = 0;
}

fn buckets_of(layout: &Layout, region: u32) -> Range<u32> {
    region << layout.region_bits..(region + 1) << layout.region_bits
}

#[inline(never)]
unsafe fn renew(table: &Table, regions: Range<u32>) {
    let (view, mut entries) = (&table.store.view, Entries::<REGION>::new(table));
    for region in regions {
        let (buckets, (keys, payloads)) = (buckets_of(&view.layout, region), entries.columns());
        // SAFETY: the caller's promise. The region held all of these entries, so it can park any.
        unsafe {
            view.marks(buckets.start).write_bytes(0, buckets.len());
            filter::clear(view, buckets.clone());
            let len = (table.kernels.evict)(view, buckets.clone(), keys, payloads);
            let left = (table.kernels.resettle)(view, buckets.clone(), keys, payloads, len);
            let (mut lot, mut parked) = (0, RegionBits::default());
            for row in 0..left {
                while single::put(
                    view,
                    buckets.start + lot,
                    keys.read(row),
                    payloads.read_or(row, 0),
                )
                .is_none()
                {
                    lot += 1;
                }
                parked[lot as usize / 64] |= 1 << (lot % 64);
            }
            *table.store.region_bits(region) = parked;
        }
    }
}

/// Says whether there were any. Taking them out may leave holes.
#[inline(never)]
unsafe fn insert_parked(table: &Table) -> bool {
    // Enough for their probes to overlap.
    const BATCH: usize = 1024;
    let (view, mut entries, mut any) = (&table.store.view, Entries::<REGION>::new(table), false);
    // SAFETY: the caller's promise. The arrays have room for a batch and a bucket, and no entry spills.
    unsafe {
        let mut buckets = (0..view.layout.regions).flat_map(|region| {
            let words = (*table.store.region_bits(region)).into_iter().enumerate();
            let parked =
                words.flat_map(|(at, word)| Bits(word).map(move |bit| (64 * at + bit) as u32));
            parked.map(move |bucket| buckets_of(&view.layout, region).start + bucket)
        });
        loop {
            let ((keys, payloads), mut len) = (entries.columns(), 0);
            while len < BATCH
                && let Some(bucket) = buckets.next()
            {
                len += (table.kernels.evict)(
                    view,
                    bucket..bucket + 1,
                    keys.skip(len),
                    payloads.skip(len),
                );
            }
            if len == 0 {
                return any;
            }
            entries.insert(len, view, view.all(), |_, _| unreachable!());
            any = true;
        }
    }
}
