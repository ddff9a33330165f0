//! What a caller lends to a device as it opens.

use core::ffi::c_void;

use bytemuck::{Pod, Zeroable};

use crate::Address;

/// A caller's source of device memory. Any thread may call it, until the device has closed.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Allocator {
    /// The first argument of both functions.
    pub context: *mut c_void,
    /// Gives memory at a multiple of 64 that no queued work uses, or zero if it has too little.
    pub allocate: Option<unsafe extern "C" fn(context: *mut c_void, bytes: u64) -> Address>,
    /// Takes back memory that no queued work uses.
    pub free: Option<unsafe extern "C" fn(context: *mut c_void, Address, bytes: u64)>,
}

// SAFETY: the fields are a pointer and optional functions, for which zero is none.
unsafe impl Zeroable for Allocator {}
// SAFETY: three pointers have no padding, and to use any of them is unsafe.
unsafe impl Pod for Allocator {}
// SAFETY: its functions may be called from any thread.
unsafe impl Send for Allocator {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocator {}

/// A caller's Vulkan handles and pointers, as numbers.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Vulkan {
    /// Its `vkGetInstanceProcAddr`, or zero for that of the system's loader.
    pub get_instance_proc_addr: u64,
    /// The `VkInstance`, made for Vulkan 1.2 or later.
    pub instance: u64,
    /// The `VkPhysicalDevice`.
    pub physical_device: u64,
    /// The `VkDevice`.
    pub device: u64,
    /// The `VkDeviceCreateInfo` that it was made with, which is read only while opening.
    pub create_info: u64,
    /// The family of the queue to use.
    pub queue_family: u32,
    /// The queue's index in it.
    pub queue_index: u32,
}
