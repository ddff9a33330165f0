//! The simulated CUDA driver, whose calls fail at the trap's points.
//!
//! It is there only under `backend-cuda/tests/simulator/with`.

use std::ffi::{CStr, c_void};
use std::sync::LazyLock;

use hashaccel::Result;
use hashaccel_core::ensure;

use crate::trap::Point;

/// The driver's results.
const OUT_OF_MEMORY: i32 = 2;
const ILLEGAL_ADDRESS: i32 = 700;
const UNKNOWN: i32 = 999;

/// The point of each of the simulator's `Step`s.
const POINTS: [Point; 6] =
    [Point::Memory, Point::Staging, Point::Kernel, Point::Handle, Point::Submission, Point::Wait];

#[derive(Clone, Copy)]
pub struct Simulator {
    /// How many allocations the devices have, once all work is done.
    pub allocations: extern "C" fn() -> u32,
    /// `cuMemAlloc`.
    pub allocate: unsafe extern "C" fn(*mut u64, u64) -> i32,
    /// `cuMemFree`.
    pub free: unsafe extern "C" fn(u64) -> i32,
}

pub fn simulator() -> Result<Simulator> {
    static LOADED: LazyLock<Result<Simulator>> = LazyLock::new(load);
    LOADED.clone()
}

fn load() -> Result<Simulator> {
    type SetTrap = extern "C" fn(extern "C" fn(u32) -> i32) -> i32;
    // SAFETY: the library stays loaded, and these are its functions' types.
    unsafe {
        let library = libc::dlopen(c"libcuda.so".as_ptr(), libc::RTLD_NOW);
        function::<SetTrap>(library, c"simulator_set_trap")?(result_of);
        Ok(Simulator {
            allocations: function(library, c"simulator_allocations")?,
            allocate: function(library, c"cuMemAlloc_v2")?,
            free: function(library, c"cuMemFree_v2")?,
        })
    }
}

/// # Safety
/// `library` is loaded or null, and `F` is the function's type.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Result<F> {
    // SAFETY: the caller's promise.
    unsafe {
        let found = if library.is_null() { library } else { libc::dlsym(library, name.as_ptr()) };
        ensure!(!found.is_null(), Unavailable, "it needs backend-cuda/tests/simulator/with");
        Ok(std::mem::transmute_copy(&found))
    }
}

extern "C" fn result_of(step: u32) -> i32 {
    let failures = [
        (Point::Loss, ILLEGAL_ADDRESS),
        (Point::Unknown, UNKNOWN),
        (POINTS[step as usize], OUT_OF_MEMORY),
    ];
    failures.into_iter().find(|(point, _)| point.fails()).map_or(0, |(_, result)| result)
}
