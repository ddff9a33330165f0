//! The scratch of the stream that an operation is submitted to.
//!
//! A backend without these operations has no cap, and its other operations work as they are.
//!
//! Those that size scratch queue nothing, and can also reserve it. What is reserved stays until a cap has
//! no room for it, and may serve any operation. Under a cap, reserving takes what fits.

use bytemuck::{Pod, Zeroable};

use super::{Attend, AttendBackward, BuildPlan, CreateTable, GroupRows, ReserveSlots, TableKind};
use crate::{Result, sized};

/// Limits the stream's scratch, frees what is idle if it holds more, and starts its peak afresh.
///
/// An operation that is short of scratch takes a slower path that gives the same bits. If none fits,
/// it fails as `OutOfMemory`, names the cap and the bytes needed, and changes nothing. If the message
/// has the words "the call needs at least", the runtime tries again with fewer rows at a time.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CapScratch {
    /// The size of this struct.
    pub size: u64,
    /// The most bytes, or `u64::MAX` for no cap, as a new stream has.
    pub cap: u64,
}

/// Reports the stream's scratch, without waiting.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ScratchStatus {
    /// The size of this struct.
    pub size: u64,
    /// *Out*: as in [`CapScratch`].
    pub cap: u64,
    /// *Out*: the bytes that it holds.
    pub held: u64,
    /// *Out*: the most that it has held.
    pub peak: u64,
}

/// Counts scratch that the runtime allocates itself, so that one cap covers both. The backend frees
/// its own to make room, and otherwise fails as any operation does that is past the cap.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CountScratch {
    /// The size of this struct.
    pub size: u64,
    /// The bytes that the runtime is about to allocate.
    pub taken: u64,
    /// The bytes that it has freed, of those it took before.
    pub returned: u64,
}

/// Sizes the scratch of a group, a partition or a join, whatever its keys, and can reserve it.
///
/// A partition is a [`Pack`](super::Pack), an [`AssignShards`](super::AssignShards) and a [`GroupRows`],
/// whose kernels reserving also loads. The others insert their rows in a new index, whose ids they
/// group by. A join then finds its `probes` there, and counts their pairs.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct GroupScratch {
    /// The size of this struct.
    pub size: u64,
    /// The most rows that are grouped, under 2⁵⁶.
    pub rows: u64,
    /// The most left rows of a join, under 2⁵⁶. Otherwise zero.
    pub probes: u64,
    /// As in [`CreateTable`].
    pub key_bytes: u32,
    /// Those of a partition. Otherwise zero.
    pub shards: u32,
    /// 1 to reserve the scratch, or 0 only to size it as without a cap.
    pub reserve: u64,
    /// *Out*: its bytes.
    pub bytes: u64,
}

impl GroupScratch {
    /// The index as a join makes it, unless this is a partition.
    pub fn index(&self) -> Option<CreateTable> {
        let (key_bytes, capacity) = (self.key_bytes, self.rows.min(1 << 31));
        let index =
            CreateTable { kind: TableKind::INDEX, key_bytes, capacity, ..Default::default() };
        (self.shards == 0).then_some(index)
    }

    /// The sizes of the sort that has the most groups.
    pub fn sort(&self) -> GroupRows {
        let groups = if self.shards == 0 { self.rows } else { self.shards.into() };
        GroupRows { rows: self.rows, groups, ..Default::default() }
    }
}

/// Sizes the scratch of a [`ReserveSlots`], and can reserve it and load its kernels.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SlotsScratch {
    /// The size of this struct.
    pub size: u64,
    /// The most rows, from 1 to 2³² - 1.
    pub rows: u64,
    /// As in [`ReserveSlots`].
    pub buckets: u32,
    /// Likewise.
    pub bucket_size: u32,
    /// 1 to reserve the scratch, or 0 only to size it as without a cap.
    pub reserve: u64,
    /// *Out*: its bytes.
    pub bytes: u64,
}

impl SlotsScratch {
    /// The sizes of the largest such operation.
    pub fn reservation(&self) -> ReserveSlots {
        let Self { rows, buckets, bucket_size, .. } = *self;
        ReserveSlots { rows, buckets, bucket_size, max_probes: buckets, ..Default::default() }
    }
}

/// Sizes the scratch of an [`Attend`] or an [`AttendBackward`], and can reserve it and load its kernels.
///
/// The size holds whatever the arrays and the plan's tiles contain. The addresses of arrays only show
/// their alignment, and are never followed. The output has under 2⁵⁶ elements.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct AttentionScratch {
    /// The size of this struct.
    pub size: u64,
    /// The host address of the forward operation. It has no outputs and no word for faults.
    pub forward: u64,
    /// To ask about backward, the host address of that operation, which names no forward. Otherwise zero.
    pub backward: u64,
    /// If forward has no plan, the host address of the [`BuildPlan`] that would make it, which has
    /// neither a plan nor a word for faults. Otherwise zero.
    pub build: u64,
    /// If the keys are packed, the positions of K in all.
    pub kv_rows: u64,
    /// 1 to reserve the scratch, or 0 only to size it as without a cap.
    pub reserve: u64,
    /// *Out*: its bytes.
    pub bytes: u64,
}

impl AttentionScratch {
    /// The operations that it names.
    ///
    /// # Safety
    /// This operation is being submitted.
    pub unsafe fn named(&self) -> Result<(Attend, Option<AttendBackward>, Option<BuildPlan>)> {
        // SAFETY: the addresses are valid for as long as `submit` runs.
        unsafe {
            let backward = || sized::read(self.backward as _, "AttentionScratch.backward");
            let build = || sized::read(self.build as _, "AttentionScratch.build");
            Ok((
                sized::read(self.forward as _, "AttentionScratch.forward")?,
                (self.backward != 0).then(backward).transpose()?,
                (self.build != 0).then(build).transpose()?,
            ))
        }
    }
}
