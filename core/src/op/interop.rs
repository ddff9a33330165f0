//! The caller's own streams and buffers.
//!
//! A stream is *recording* while its work is only noted, for the caller to run later and any number of
//! times. It then refuses what would wait, orders nothing against other streams, and keeps the memory
//! of the scratch, tables and plans that it uses until it is destroyed.

use bytemuck::{Pod, Zeroable};

use crate::foreign::Vulkan;
use crate::{Address, Handle};

/// Whose handle a caller gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Api(pub u64);

impl Api {
    /// A stream is a `CUstream`, which records while it is captured.
    pub const CUDA: Self = Self(1);
    /// A stream is a `VkCommandBuffer`, which always records, and a buffer is a `VkBuffer`.
    pub const VULKAN: Self = Self(2);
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

/// Borrows a part of a caller's buffer, where an address alone does not do for copies.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct WrapBuffer {
    /// The size of this struct.
    pub size: u64,
    /// What `raw` is.
    pub api: Api,
    /// The caller's handle.
    pub raw: u64,
    /// The bytes before the part.
    pub offset: u64,
    /// The bytes of the part.
    pub bytes: u64,
    /// *Out*: the address of the part.
    pub address: Address,
    /// *Out*: the loan, for [`ReleaseBuffer`].
    pub loan: Handle,
}

/// Ends the loan of a buffer. Work that is queued or recorded is not affected.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ReleaseBuffer {
    /// The size of this struct.
    pub size: u64,
    /// What [`WrapBuffer`] gave.
    pub loan: Handle,
}

/// Asks what a caller's `VkDevice` must be made with. It goes to [`Backend::ask`](crate::Backend::ask).
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct VulkanRequirements {
    /// The size of this struct.
    pub size: u64,
    /// The loader, the instance and the physical device.
    pub vulkan: Vulkan,
    /// A host pointer to a `VkPhysicalDeviceFeatures2` in whose chain to set the features, or zero.
    pub enable: u64,
    /// *Out*: a host pointer to the features' names, C strings that live for ever.
    pub features: u64,
    /// *Out*: their number.
    pub feature_count: u64,
    /// *Out*: likewise, the device extensions.
    pub extensions: u64,
    /// *Out*: their number.
    pub extension_count: u64,
    /// *Out*: the least `apiVersion` of the instance.
    pub api_version: u32,
    /// *Out*: the family of queues that suits best.
    pub queue_family: u32,
}
