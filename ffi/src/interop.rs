//! The caller's own memory, CUDA streams and allocator.

use std::ffi::{c_char, c_void};

use hashaccel_core::ensure;
use runtime::{Allocator, Buffer, Stream};

use crate::array::hashaccel_buffer;
use crate::boundary::{create, hashaccel_status, plain_data, read, required, text};
use crate::device::{backends, hashaccel_device, hashaccel_stream, stream_of};

/// Gives the address of `bytes` of device memory, at a multiple of 64, or 0 if memory is short.
/// No work that is still queued, on any stream, may use them.
pub type hashaccel_allocate_function =
    Option<unsafe extern "C" fn(context: *mut c_void, bytes: u64) -> u64>;

/// Takes an allocation back. All work on it is done.
pub type hashaccel_deallocate_function =
    Option<unsafe extern "C" fn(context: *mut c_void, address: u64, bytes: u64)>;

/// A source of a CUDA device's memory. Its functions are called from within calls on the device,
/// on any thread, with the device's primary context current. They must not call this library.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_allocator {
    /// The size of this struct.
    pub size: u64,
    /// Their first argument. It must be valid until the device and all made on it are destroyed.
    pub context: *mut c_void,
    /// Required.
    pub allocate: hashaccel_allocate_function,
    /// Required.
    pub deallocate: hashaccel_deallocate_function,
}

plain_data!(hashaccel_allocator = 32);

struct Functions(hashaccel_allocator);

// SAFETY: the header says that any thread may call them.
unsafe impl Send for Functions {}
// SAFETY: as for `Send`.
unsafe impl Sync for Functions {}

// SAFETY: the header asks the same of the functions as the trait does.
unsafe impl Allocator for Functions {
    fn allocate(&self, bytes: u64) -> Option<u64> {
        // SAFETY: the context is valid while the device is open.
        Some(unsafe { self.0.allocate?(self.0.context, bytes) }).filter(|&address| address != 0)
    }

    unsafe fn free(&self, address: u64, bytes: u64) {
        if let Some(deallocate) = self.0.deallocate {
            // SAFETY: as above, and the caller's promise.
            unsafe { deallocate(self.0.context, address, bytes) }
        }
    }
}

/// Opens "cuda" or "cuda:N" so that all its device memory comes from `allocator`. The result shares
/// no table, plan or buffer with any other opening of the card.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_device_open_with_allocator(
    name: *const c_char,
    allocator: *const hashaccel_allocator,
    device: *mut *mut hashaccel_device,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(device, || {
            let (name, allocator) = (text(name, "name")?, read(allocator, "allocator")?);
            ensure!(
                allocator.allocate.is_some() && allocator.deallocate.is_some(),
                InvalidArgument,
                "allocator needs both allocate and deallocate"
            );
            backends()
                .open_with_allocator(&name.to_string_lossy(), Functions(allocator))
                .map(Into::into)
        })
    }
}

/// Borrows a CUstream or cudaStream_t of the device's primary context. NULL, 1 and 2 are CUDA's
/// default streams. The result has scratch and faults of its own, so keep it.
///
/// While the stream is captured in a graph, calls on buffers are recorded, and those that would wait
/// are refused. The result and those buffers must outlive every replay: see docs/interop.md.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_stream_wrap_cuda(
    device: *const hashaccel_device,
    cu_stream: *mut c_void,
    stream: *mut *mut hashaccel_stream,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(stream, || {
            Stream::from_cuda(&required(device, "device")?.device, cu_stream).map(Into::into)
        })
    }
}

/// Borrows the caller's memory at a CUDA device pointer, or on the CPU at a host pointer. It must stay
/// allocated until the work on it is done, and destroying the handle does not free it.
///
/// With address 0 and INT64_MAX bytes, an array's offset is its address, so one handle serves all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_buffer_wrap(
    stream: *const hashaccel_stream,
    address: u64,
    bytes: u64,
    buffer: *mut *mut hashaccel_buffer,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(buffer, || {
            Buffer::from_address(stream_of(stream)?, address, bytes as usize).map(hashaccel_buffer)
        })
    }
}

/// Where the caller's own kernels find a buffer: a CUDA device pointer, a VkDeviceAddress, or a host
/// pointer. Their work must be done before the buffer is destroyed. 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_buffer_address(buffer: *const hashaccel_buffer) -> u64 {
    // SAFETY: the conventions.
    unsafe { required(buffer, "buffer") }.map_or(0, |buffer| buffer.0.address())
}
