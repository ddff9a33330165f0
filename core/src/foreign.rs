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
