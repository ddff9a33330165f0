//! Host memory whose allocation can fail.

use std::alloc::{self, Layout};
use std::collections::HashMap;
use std::ptr::NonNull;

use hashaccel_core::meter::Charge;
use hashaccel_core::{Address, Result, error};
use parking_lot::Mutex;

/// Zeroed bytes that start on a cache line.
pub struct Memory {
    start: NonNull<u8>,
    layout: Layout,
    /// Present if it is scratch.
    charge: Option<Charge>,
}

// SAFETY: `Memory` owns its bytes, as a `Box` does.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn zeroed(bytes: u64) -> Result<Self> {
        let failed = || error!(OutOfMemory, "could not allocate {bytes} bytes on the host");
        #[cfg(test)]
        if bytes > LARGEST.get() {
            return Err(failed());
        }
        let size = usize::try_from(bytes.max(1)).map_err(|_| failed())?;
        let layout = Layout::from_size_align(size, 64).map_err(|_| failed())?;
        let start = match size {
            #[cfg(target_os = "linux")]
            pages::HUGE.. => pages::map(size),
            // SAFETY: the size is not zero.
            _ => unsafe { alloc::alloc_zeroed(layout) },
        };
        Ok(Self { start: NonNull::new(start).ok_or_else(failed)?, layout, charge: None })
    }

    pub fn charged(mut self, charge: Charge) -> Self {
        self.charge = Some(charge);
        self
    }

    /// Replaces its bytes with so many zeros. A failure leaves it as it was. For scratch, `release`
    /// is as in [`Charge::resize`].
    pub fn resize(&mut self, bytes: u64, release: impl FnOnce()) -> Result<()> {
        let mut new = match &mut self.charge {
            Some(charge) => charge.resize(bytes, release, || Self::zeroed(bytes))?,
            None => Self::zeroed(bytes)?,
        };
        new.charge = self.charge.take();
        *self = new;
        Ok(())
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Its bytes, which are at least one.
    pub fn len(&self) -> usize {
        self.layout.size()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: `zeroed` made the same choice for this layout.
        unsafe {
            match self.layout.size() {
                #[cfg(target_os = "linux")]
                size @ pages::HUGE.. => pages::unmap(self.as_ptr(), size),
                _ => alloc::dealloc(self.as_ptr(), self.layout),
            }
        }
    }
}

#[cfg(test)]
thread_local! {
    /// The largest allocation that succeeds on this thread.
    pub static LARGEST: std::cell::Cell<u64> = const { std::cell::Cell::new(u64::MAX) };
}

/// Large blocks come straight from the system, which zeroes each page when it is first touched.
/// They ask for huge pages: with small ones, nearly every probe of a large table misses the TLB.
#[cfg(target_os = "linux")]
mod pages {
    use std::ptr::null_mut;

    pub const HUGE: usize = 2 << 20;

    /// Maps `size` bytes, at most `isize::MAX`, that start on a huge page. Null if that fails.
    pub fn map(size: usize) -> *mut u8 {
        let length = size.next_multiple_of(HUGE);
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new private mapping affects nothing else, and the other calls stay inside it.
        unsafe {
            let mapped = libc::mmap(null_mut(), length + HUGE, access, kind, -1, 0);
            if mapped == libc::MAP_FAILED {
                return null_mut();
            }
            let before = mapped.addr().next_multiple_of(HUGE) - mapped.addr();
            let start = mapped.add(before);
            if before > 0 {
                libc::munmap(mapped, before);
            }
            libc::munmap(start.add(length), HUGE - before);
            // A last huge page that is partly used is worth its waste only in a large block.
            let huge = if length - size < size / 16 { length } else { size - size % HUGE };
            libc::madvise(start, huge, libc::MADV_HUGEPAGE);
            start.cast()
        }
    }

    /// # Safety
    /// `map(size)` gave `start`, which is not used again.
    pub unsafe fn unmap(start: *mut u8, size: usize) {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(start.cast(), size.next_multiple_of(HUGE)) };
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

#[cfg(test)]
mod tests {
    use hashaccel_core::ErrorKind;

    use super::*;

    #[test]
    fn blocks_of_any_size_are_aligned_zero_and_writable() {
        for size in [0, 1, 100, (2 << 20) - 1, 2 << 20, (2 << 20) + 1, 33 << 20] {
            let memory = Memory::zeroed(size as u64).unwrap();
            assert_eq!(memory.as_ptr().addr() % 64, 0);
            // SAFETY: the block has this size.
            let bytes = unsafe { std::slice::from_raw_parts_mut(memory.as_ptr(), size) };
            assert!(bytes.iter().all(|&byte| byte == 0));
            bytes.fill(1);
        }
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        for size in [1 << 60, (1 << 63) - 64, u64::MAX] {
            assert_eq!(Memory::zeroed(size).err().unwrap().kind(), ErrorKind::OutOfMemory);
        }
    }
}
