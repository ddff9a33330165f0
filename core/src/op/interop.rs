//! The caller's own streams and buffers.
//!
//! A stream is *recording* while its work is only noted, for the caller to run later and any number of
//! times. It then refuses what would wait, orders nothing against other streams, and keeps the memory
//! of the scratch, tables and plans that it uses until it is destroyed.

use bytemuck::{Pod, Zeroable};

use crate::Handle;

/// Whose handle a caller gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Api(pub u64);

impl Api {
    /// A stream is a `CUstream`, which records while it is captured.
    pub const CUDA: Self = Self(1);
}

/// Borrows a caller's stream, which only the operations submitted to it then touch.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct WrapStream {
    /// The size of this struct.
    pub size: u64,
    /// What `raw` is.
    pub api: Api,
    /// The caller's handle.
    pub raw: u64,
    /// *Out*: the new stream, never zero. [`DestroyStream`](super::DestroyStream) ends the loan.
    pub stream: Handle,
}

/// Asks about the stream that it is submitted to, which came from [`WrapStream`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct StreamStatus {
    /// The size of this struct.
    pub size: u64,
    /// *Out*: 1 if it is recording now, or else 0.
    pub is_recording: u64,
}
