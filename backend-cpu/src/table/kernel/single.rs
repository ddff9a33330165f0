//! One key at a time, at any width, for what is rare: above all, wide keys that share a tag.
//!
//! The unsafe functions need what the kernels do.

use std::ops::Range;

use hashaccel_core::table::Probe;

use super::{View, filter};
use crate::table::rows::Column;

/// A key's probes, and what a slot holds for it.
pub fn start(view: &View, key: u64) -> (Probe, u64) {
    let hash = view.hasher.hash(key);
    let (home, stored) = view.layout.locate(key, hash);
    (Probe::new(home, hash), stored)
}

/// A bucket's keys and payloads.
pub fn columns(view: &View, number: u32) -> (Column, Column) {
    let (at, layout) = (view.bucket(number) as u64, &view.layout);
    let payloads = at + u64::from(layout.payload_offset);
    (
        Column::new(at, layout.key_bytes as usize),
        Column::new(payloads, layout.payload_bytes as usize),
    )
}

/// Moves on, unless the marks end the search here.
pub unsafe fn go_on(view: &View, probe: &mut Probe) -> bool {
    // SAFETY: the caller's promise.
    unsafe { *view.marks(probe.bucket()) & probe.mark() != 0 && probe.advance(&view.layout) }
}

/// The address of the first record number with this tag that is `wanted`.
pub unsafe fn find(view: &View, tag: u64, wanted: impl Fn(u32) -> bool) -> Option<*mut u32> {
    let (mut probe, _) = start(view, tag);
    // SAFETY: the caller's promise, and the table is wide.
    unsafe {
        loop {
            let (tags, numbers) = columns(view, probe.bucket());
            let slots = (0..view.layout.slots as usize).filter(|&slot| tags.read(slot) == tag);
            let found = slots.map(|slot| numbers.at(slot).cast::<u32>()).find(|&at| wanted(*at));
            if found.is_some() || !go_on(view, &mut probe) {
                return found;
            }
        }
    }
}

/// Stores an entry in the first empty slot of its probes, whatever the others hold, and gives the
/// address of its payload. Fails if the probes leave the `owned` buckets first.
pub unsafe fn place(view: &View, key: u64, payload: u64, owned: &Range<u32>) -> Option<*mut u8> {
    let (mut probe, stored) = start(view, key);
    // SAFETY: the caller's promise. The table has a free slot, so the sequence does not run out.
    unsafe {
        if view.filter != 0 && owned.contains(&probe.bucket()) {
            *filter::word(view, view.bucket(probe.bucket())) |= filter::bits(view.hasher.hash(key));
        }
        while owned.contains(&probe.bucket()) {
            if let Some(place) = put(view, probe.bucket(), stored, payload) {
                return Some(place);
            }
            *view.marks(probe.bucket()) |= probe.mark();
            probe.advance(&view.layout);
        }
    }
    None
}

/// Stores an entry in this bucket unless it is full, and gives the address of its payload.
pub unsafe fn put(view: &View, number: u32, stored: u64, payload: u64) -> Option<*mut u8> {
    let (keys, payloads) = columns(view, number);
    // SAFETY: the caller's promise.
    unsafe {
        let slot = (0..view.layout.slots as usize).find(|&slot| keys.read(slot) == 0)?;
        keys.write(slot, stored);
        if payloads.width > 0 {
            payloads.write(slot, payload);
        }
        Some(payloads.at(slot))
    }
}
