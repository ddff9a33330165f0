//! Device memory from the caller.

use std::ffi::c_void;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use hashaccel_core::{Result, ensure, foreign};

use super::backends::DEFAULT;
use super::driver::Driver;
use super::{Backends, Device};

/// A source of a CUDA device's memory, for [`Device::open_with_allocator`].
///
/// It is called from within calls on the device, with the device's primary context current, and must
/// not call this library.
///
/// # Safety
/// What it gives is memory of that context, which nothing else uses until it is freed: not even work
/// that is still queued, on any stream.
pub unsafe trait Allocator: Send + Sync + 'static {
    /// The address of `bytes`, at a multiple of 64, or `None` if memory is short.
    fn allocate(&self, bytes: u64) -> Option<u64>;

    /// Takes an allocation back. All work on it is done.
    ///
    /// # Safety
    /// It came from [`allocate`](Self::allocate), with this size, and is not used again.
    unsafe fn free(&self, address: u64, bytes: u64);
}

/// An allocator behind a thin pointer that does not move.
pub struct Lent(Arc<Box<dyn Allocator>>);

impl Lent {
    /// They are valid while `self` is. A panic counts as a lack of memory.
    pub fn functions(&self) -> foreign::Allocator {
        unsafe extern "C" fn allocate(context: *mut c_void, bytes: u64) -> u64 {
            // SAFETY: `context` is the pointer given below.
            let allocator = unsafe { &*context.cast::<Box<dyn Allocator>>() };
            catch_unwind(AssertUnwindSafe(|| allocator.allocate(bytes))).ok().flatten().unwrap_or(0)
        }
        unsafe extern "C" fn free(context: *mut c_void, address: u64, bytes: u64) {
            // SAFETY: as above, and a backend frees each allocation once.
            let free = || unsafe { (*context.cast::<Box<dyn Allocator>>()).free(address, bytes) };
            let _ = catch_unwind(AssertUnwindSafe(free));
        }
        let context = Arc::as_ptr(&self.0).cast_mut().cast();
        foreign::Allocator { context, allocate: Some(allocate), free: Some(free) }
    }
}

impl fmt::Debug for Lent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Allocator")
    }
}

impl Device {
    /// Opens `cuda` or `cuda:N` so that all its device memory comes from `allocator`.
    ///
    /// The result shares no table, plan or buffer with any other opening of the card.
    pub fn open_with_allocator(name: &str, allocator: impl Allocator) -> Result<Self> {
        DEFAULT.open_with_allocator(name, allocator)
    }
}

impl Backends {
    /// As [`Device::open_with_allocator`].
    pub fn open_with_allocator(&self, name: &str, allocator: impl Allocator) -> Result<Device> {
        ensure!(
            name.split([':', '/']).next() == Some("cuda"),
            Unsupported,
            "`{name}` cannot take an allocator; only cuda and cuda:N can"
        );
        let allocator = Lent(Arc::new(Box::new(allocator)));
        Device::on(Arc::new(Driver::open(self.request(name)?, Some(allocator))?))
    }
}
