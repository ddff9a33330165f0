//! The places where a failure can be injected, and the two of them that are the host's memory.
//!
//! The trap is the whole process's, so that it catches a backend's threads too. Tests run one at a time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// A smaller allocation on the host is not sized by input. It is never refused, since Rust aborts then.
const LARGE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// A large allocation on the host.
    Host,
    /// One so large that the CPU backend maps it.
    Mapping,
    /// An allocation on the device.
    Memory,
    /// A buffer to copy through.
    Staging,
    /// A block from which Vulkan's buffers are cut.
    Block,
    /// The loading of a kernel.
    Kernel,
    /// The making of a CUDA stream, event or pool.
    Handle,
    /// A submission to Vulkan's queue, or anything that goes on a CUDA stream.
    Submission,
    /// A wait for such work, or a look at its progress.
    Wait,
    /// A call that finds the device lost.
    Loss,
    /// A call to CUDA's driver that fails for no known cause, and leaves its context working.
    Unknown,
    /// A call to the wrapped backend, which panics.
    Panic,
}

#[derive(Clone, Copy, Debug)]
pub struct Trap {
    pub points: &'static [Point],
    /// How many times one of them passes first.
    pub skip: u64,
    /// How many times they then fail.
    pub times: u64,
}

static POINTS: AtomicU32 = AtomicU32::new(0);
static SKIP: AtomicU64 = AtomicU64::new(0);
static TIMES: AtomicU64 = AtomicU64::new(0);
static VISITS: AtomicU64 = AtomicU64::new(0);
static HOST_BYTES: AtomicU64 = AtomicU64::new(0);

impl Trap {
    pub fn always(points: &'static [Point]) -> Self {
        Self { points, skip: 0, times: u64::MAX }
    }

    /// One that only counts.
    pub fn never(points: &'static [Point]) -> Self {
        Self { points, skip: 0, times: 0 }
    }

    /// Runs `work`, and counts its visits to the points.
    pub fn around<T>(self, work: impl FnOnce() -> T) -> (T, u64) {
        struct Armed;
        impl Drop for Armed {
            fn drop(&mut self) {
                POINTS.store(0, SeqCst);
            }
        }
        SKIP.store(self.skip, SeqCst);
        TIMES.store(self.times, SeqCst);
        VISITS.store(0, SeqCst);
        POINTS.store(self.points.iter().map(|&point| 1 << point as u32).sum(), SeqCst);
        let _armed = Armed;
        (work(), VISITS.load(SeqCst))
    }
}

impl Point {
    /// Notes a visit, and says whether it is to fail.
    pub fn fails(self) -> bool {
        let past = || VISITS.fetch_add(1, SeqCst).checked_sub(SKIP.load(SeqCst));
        POINTS.load(SeqCst) & 1 << self as u32 != 0
            && past().is_some_and(|past| past < TIMES.load(SeqCst))
    }
}

/// The bytes that Rust has allocated, and not yet freed.
pub fn host_bytes() -> u64 {
    HOST_BYTES.load(SeqCst)
}

struct Trapped;

#[global_allocator]
static ALLOCATOR: Trapped = Trapped;

impl Trapped {
    fn grant(layout: Layout, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        let is_refused = layout.size() >= LARGE && Point::Host.fails();
        let start = if is_refused { std::ptr::null_mut() } else { allocate() };
        HOST_BYTES.fetch_add(if start.is_null() { 0 } else { layout.size() as u64 }, SeqCst);
        start
    }
}

// SAFETY: the system's allocator does the work, and null means failure.
unsafe impl GlobalAlloc for Trapped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        Self::grant(layout, || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        Self::grant(layout, || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        HOST_BYTES.fetch_sub(layout.size() as u64, SeqCst);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

/// Takes the place of the C library's, for this program and the CPU backend that is linked into it.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    at: *mut c_void,
    bytes: usize,
    access: i32,
    kind: i32,
    file: i32,
    offset: i64,
) -> *mut c_void {
    if bytes >= 2 << 20 && Point::Mapping.fails() {
        return libc::MAP_FAILED;
    }
    let [access, kind, file] = [access, kind, file].map(i64::from);
    // SAFETY: the caller's promise.
    unsafe { libc::syscall(libc::SYS_mmap, at, bytes, access, kind, file, offset) as *mut c_void }
}
