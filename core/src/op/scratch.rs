//! The scratch of the stream that an operation is submitted to.
//!
//! A backend without these operations has no cap, and its other operations work as they are.

use bytemuck::{Pod, Zeroable};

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
