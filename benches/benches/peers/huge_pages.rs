//! An allocator that can put a peer's table on huge pages, as our own tables ask to be.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static WANTED: AtomicBool = AtomicBool::new(false);

#[global_allocator]
static ALLOCATOR: Advising = Advising;

/// Runs `make` with its large allocations on huge pages, where the system has them.
pub fn with_huge_pages<T>(make: impl FnOnce() -> T) -> T {
    WANTED.store(true, Relaxed);
    let made = make();
    WANTED.store(false, Relaxed);
    made
}

struct Advising;

// SAFETY: it is the system's allocator, with advice that changes no contents.
unsafe impl GlobalAlloc for Advising {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let start = unsafe { System.alloc(layout) };
        #[cfg(target_os = "linux")]
        if layout.size() >= 4 << 20 && WANTED.load(Relaxed) && !start.is_null() {
            let skipped = start.align_offset(2 << 20);
            // SAFETY: the range lies within the allocation.
            unsafe {
                libc::madvise(
                    start.add(skipped).cast(),
                    layout.size() - skipped,
                    libc::MADV_HUGEPAGE,
                )
            };
        }
        start
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}
