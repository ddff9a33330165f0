//! A table's memory.

use std::ops::Range;
use std::sync::Arc;

use hashaccel_core::op::TableKind;
use hashaccel_core::table::{Layout, Spec};
use hashaccel_core::{Address, Result};
use hashaccel_shaders::THREADS;
use hashaccel_shaders::table::{self as kernels, ANY_SHAPE, LIVE_OFFSET};

use crate::device::Memory;
use crate::stream::{Passes, groups_for};

/// The ids whose bits a thread reads at once.
pub const QUAD_IDS: u64 = 128;

/// The bytes that `core` defines; then the *state*, which is the length and a bit for each id; and then
/// room for a second set of marks, so that tidying needs no scratch.
pub struct Storage {
    pub layout: Layout,
    pub memory: Arc<Memory>,
}

/// Whether keys have ids: an index's, or the numbers of their records.
pub fn has_ids(layout: &Layout) -> bool {
    layout.is_wide() || layout.kind == TableKind::INDEX
}

fn mark_bytes(layout: &Layout) -> u64 {
    layout.records_offset() - layout.marks_offset()
}

impl Storage {
    pub fn empty(passes: &Passes<'_>, layout: Layout) -> Result<Self> {
        let ids = if has_ids(&layout) { layout.capacity.next_multiple_of(QUAD_IDS) } else { 0 };
        let bytes = layout.bytes() + LIVE_OFFSET + ids / 8 + mark_bytes(&layout);
        let memory = passes.device.allocate(bytes)?;
        memory.zero(passes)?;
        Ok(Self { layout, memory })
    }

    pub fn view(&self, spec: &Spec, has_holes: bool) -> kernels::Table {
        kernels::Table::new(self.memory.address, spec, &self.layout, has_holes)
    }

    pub fn marks(&self) -> Address {
        self.memory.address + self.layout.marks_offset()
    }

    pub fn records(&self) -> Address {
        self.memory.address + self.layout.records_offset()
    }

    pub fn state(&self) -> Address {
        self.memory.address + self.layout.bytes()
    }

    /// They start where the state ends.
    pub fn spare_marks(&self) -> Range<Address> {
        let end = self.memory.address + self.memory.bytes;
        end - mark_bytes(&self.layout)..end
    }

    /// Placing keys takes a pass for each word by which they may claim a slot.
    pub fn claim_words(&self) -> u32 {
        self.layout.key_bytes / 4
    }

    /// The workgroups of a kernel with a thread per slot.
    pub fn slot_groups(&self) -> u64 {
        self.buckets().div_ceil((THREADS / self.layout.slots).into())
    }

    /// A multiple of 16.
    pub fn occupancy_bytes(&self) -> u64 {
        (4 * self.buckets()).next_multiple_of(16)
    }

    /// # Safety
    /// `occupancy` has room.
    pub unsafe fn note_occupancy(
        &self,
        passes: &mut Passes<'_>,
        spec: &Spec,
        occupancy: Address,
    ) -> Result<()> {
        let note = kernels::Occupancy { table: self.view(spec, true), occupancy };
        // SAFETY: the table's memory, and the caller's promise.
        unsafe { passes.launch(&ANY_SHAPE, groups_for(self.buckets()), &note) }
    }

    /// With the zero bucket.
    fn buckets(&self) -> u64 {
        u64::from(self.layout.buckets()) + 1
    }
}

/// # Safety
/// Both are live memory, at multiples of 16.
pub unsafe fn copy(passes: &mut Passes<'_>, to: Address, from: Range<Address>) -> Result<()> {
    let copy = kernels::CopyBytes { to, from: from.start, bytes: from.end - from.start };
    // SAFETY: the caller's promise.
    unsafe { passes.launch(&[], groups_for(copy.bytes / 16), &copy) }
}
