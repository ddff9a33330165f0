//! Host memory whose allocation can fail.

use std::alloc::{self, Layout};
use std::collections::HashMap;
use std::ptr::NonNull;

use hashaccel_core::{Address, Result, error};
use parking_lot::Mutex;

/// Zeroed bytes that start on a cache line.
pub struct Memory {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: `Memory` owns its bytes, as a `Box` does.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn zeroed(bytes: u64) -> Result<Self> {
        let failed = || error!(OutOfMemory, "could not allocate {bytes} bytes on the host");
        let size = usize::try_from(bytes.max(1)).map_err(|_| failed())?;
        let layout = Layout::from_size_align(size, 64).map_err(|_| failed())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(failed)?;
        Ok(Self { start, layout })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: `zeroed` allocated `start` with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// The memory behind the device's buffers.
#[derive(Default)]
pub struct Allocations(Mutex<HashMap<Address, Memory>>);

impl Allocations {
    pub fn allocate(&self, bytes: u64) -> Result<Address> {
        let memory = Memory::zeroed(bytes)?;
        let address = memory.as_ptr() as Address;
        self.0.lock().insert(address, memory);
        Ok(address)
    }

    pub fn free(&self, address: Address) {
        let memory = self.0.lock().remove(&address);
        drop(memory);
    }
}

/// The bytes of memory in this machine, or 0 if the system does not say.
pub fn installed() -> u64 {
    #[cfg(unix)]
    {
        // SAFETY: `sysconf` has no requirements.
        let sizes =
            unsafe { [libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)] };
        sizes.iter().map(|&size| size.max(0) as u64).product()
    }
    #[cfg(not(unix))]
    0
}
