//! A table's memory at one capacity.
//!
//! ```text
//! | the bytes that `core` defines | filter | a bit per bucket, for upkeep | free ids |
//! ```

use hashaccel_core::Result;
use hashaccel_core::op::TableKind;
use hashaccel_core::table::{Layout, MAX_REGION_BITS, Spec};

use super::ids::Ids;
use super::kernel::{View, filter};
use crate::Cpu;
use crate::memory::Memory;

/// The bytes that one thread clears or copies at a time.
const PART_BYTES: usize = 4 << 20;

/// A bit for each bucket of the largest region.
pub type RegionBits = [u64; (1 << MAX_REGION_BITS) / 64];
const REGION_BYTES: u64 = size_of::<RegionBits>() as u64;

pub struct Store {
    pub view: View,
    /// Only for a table that [has numbers](has_numbers).
    pub ids: Ids,
    /// The keys erased since the marks were last exact.
    pub erased: u64,
    pub memory: Memory,
}

/// Whether each key has an id or a record.
pub fn has_numbers(layout: &Layout) -> bool {
    layout.is_wide() || layout.kind == TableKind::INDEX
}

impl Store {
    /// Where the filter, the buckets' bits and the free ids start, and where those end.
    pub fn offsets(layout: &Layout) -> [u64; 4] {
        let ids = if has_numbers(layout) { Ids::bytes(layout.capacity) } else { 0 };
        let mut end = 0;
        [layout.bytes(), filter::bytes(layout), REGION_BYTES * u64::from(layout.regions), ids].map(
            |bytes| {
                end += bytes;
                end
            },
        )
    }

    pub fn new(spec: &Spec, layout: Layout) -> Result<Self> {
        let [filter, words, ids, end] = Self::offsets(&layout);
        let memory = Memory::zeroed(end)?;
        let address = memory.as_ptr() as usize;
        let filter = if filter == words { 0 } else { address + filter as usize };
        let view = View {
            address,
            layout,
            hasher: spec.hasher,
            filter,
            filter_shift: filter::shift(&layout),
            has_holes: false,
        };
        Ok(Self { view, ids: Ids::new(address + ids as usize, layout.capacity), erased: 0, memory })
    }

    /// A region's bits, which mean something only during upkeep.
    pub fn region_bits(&self, region: u32) -> *mut RegionBits {
        let words = self.view.address + Self::offsets(&self.view.layout)[1] as usize;
        (words as *mut RegionBits).wrapping_add(region as usize)
    }

    /// Zeroes all but the records, in place: fresh pages would cost faults, and could fail.
    pub fn clear(&mut self, cpu: &Cpu) {
        let View { address, layout, filter, .. } = self.view;
        for (start, bytes) in [(address, layout.records_offset()), (filter, filter::bytes(&layout))]
        {
            // SAFETY: those bytes are this store's, and it is borrowed mutably.
            in_parts(cpu, bytes as usize, |at, len| unsafe {
                ((start + at) as *mut u8).write_bytes(0, len)
            });
        }
        // SAFETY: as above.
        unsafe { self.ids.clear() };
        (self.view.has_holes, self.erased) = (false, 0);
    }
}

/// # Safety
/// Both addresses have that many bytes, which do not overlap and which nothing else writes.
pub unsafe fn copy_bytes(cpu: &Cpu, from: usize, to: usize, bytes: usize) {
    // SAFETY: the caller's promise.
    in_parts(cpu, bytes, |at, len| unsafe {
        ((to + at) as *mut u8).copy_from_nonoverlapping((from + at) as *const u8, len)
    });
}

/// Divides some bytes among the threads, as offsets and lengths.
fn in_parts(cpu: &Cpu, bytes: usize, work: impl Fn(usize, usize) + Sync) {
    cpu.threads.run(bytes.div_ceil(PART_BYTES), &|part| {
        work(part * PART_BYTES, PART_BYTES.min(bytes - part * PART_BYTES))
    });
}
