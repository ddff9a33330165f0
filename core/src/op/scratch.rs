//! The scratch of the stream that an operation is submitted to.
//!
//! A backend without these operations has no cap, and its other operations work as they are.

use bytemuck::{Pod, Zeroable};

use super::{Attend, AttendBackward, BuildPlan};
use crate::{Result, sized};

/// Limits the stream's scratch, frees what is idle if it holds more, and starts its peak afresh.
///
/// An operation that is short of scratch takes a slower path that gives the same bits. If none fits,
/// it fails as `OutOfMemory`, names the cap and the bytes needed, and changes nothing.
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

/// Sizes the scratch of an [`Attend`] or an [`AttendBackward`], and can reserve it. It queues nothing.
///
/// The size holds whatever the arrays and the plan's tiles contain. The addresses of arrays only show
/// their alignment, and are never followed. The output has under 2⁵⁶ elements.
///
/// What is reserved stays until a cap has no room for it, and may serve any operation. Under a cap,
/// reserving takes what fits, and fails only if the call would. It also loads the call's kernels.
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
