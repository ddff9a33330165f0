//! The driver's results as errors.

use std::ffi::CStr;

use cudarc::driver::sys::CUresult;
use hashaccel_core::{Error, ErrorKind, Result};

use crate::driver::{INSTALL, cuGetErrorName};

/// What to do about a device that has failed, for any cause that is not known to outlast it.
pub const LOST: &str =
    "the device and its memory are lost, so open it again, or failing that start a new process";

/// Names what a driver call was for.
pub trait During {
    /// `task` completes "CUDA could not".
    fn during(self, task: &str) -> Result<()>;
}

impl During for CUresult {
    fn during(self, task: &str) -> Result<()> {
        if self == Self::CUDA_SUCCESS { Ok(()) } else { Err(failure(self, task)) }
    }
}

/// Whether the driver says that its context is lost, so that nothing runs in it any more.
pub fn is_fatal(code: CUresult) -> bool {
    use CUresult::*;
    [
        CUDA_ERROR_ILLEGAL_ADDRESS,
        CUDA_ERROR_ILLEGAL_INSTRUCTION,
        CUDA_ERROR_MISALIGNED_ADDRESS,
        CUDA_ERROR_LAUNCH_FAILED,
        CUDA_ERROR_LAUNCH_TIMEOUT,
    ]
    .contains(&code)
}

/// Compares codes one by one, since a newer driver has some that the enum lacks.
#[cold]
fn failure(code: CUresult, task: &str) -> Error {
    use CUresult::*;
    const NO_DRIVER: [CUresult; 4] = [
        CUDA_ERROR_STUB_LIBRARY,
        CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
        CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE,
        CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
    ];
    const UNSUPPORTED: [CUresult; 6] = [
        CUDA_ERROR_NOT_SUPPORTED,
        CUDA_ERROR_NO_BINARY_FOR_GPU,
        CUDA_ERROR_INVALID_IMAGE,
        CUDA_ERROR_INVALID_PTX,
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
    ];
    const MISUSE: [CUresult; 3] =
        [CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_INVALID_HANDLE, CUDA_ERROR_INVALID_CONTEXT];
    let of_captures = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as u32
        ..=CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD as u32;
    let (kind, advice) = if code == CUDA_ERROR_OUT_OF_MEMORY {
        (ErrorKind::OutOfMemory, "")
    } else if NO_DRIVER.contains(&code) {
        (ErrorKind::Unavailable, INSTALL)
    } else if code == CUDA_ERROR_NO_DEVICE {
        (ErrorKind::Unavailable, "check `nvidia-smi` and CUDA_VISIBLE_DEVICES")
    } else if code == CUDA_ERROR_DEVICE_UNAVAILABLE {
        (ErrorKind::Unavailable, "another process may hold the card in exclusive mode")
    } else if code == CUDA_ERROR_NOT_INITIALIZED {
        (ErrorKind::Unavailable, "CUDA cannot be used in a process forked after it started")
    } else if code == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT {
        (
            ErrorKind::Unsupported,
            "the default stream cannot be used while a blocking one is captured",
        )
    } else if of_captures.contains(&(code as u32)) {
        (ErrorKind::InvalidArgument, "the stream's capture is broken; end it")
    } else if UNSUPPORTED.contains(&code) {
        (ErrorKind::Unsupported, "")
    } else if MISUSE.contains(&code) {
        (ErrorKind::Internal, "report it, and open the device again")
    } else if is_fatal(code) {
        (
            ErrorKind::DeviceFailed,
            "the device and its memory are lost, so open it again in a new process",
        )
    } else {
        (ErrorKind::DeviceFailed, LOST)
    };
    let separator = if advice.is_empty() { "" } else { "; " };
    Error::new(kind, format!("CUDA could not {task}: {}{separator}{advice}", name(code)))
}

fn name(code: CUresult) -> String {
    let mut name = std::ptr::null();
    // SAFETY: the driver is loaded, since it gave `code`. It sets `name` to constant text or null.
    unsafe {
        if cuGetErrorName(code, &mut name) != CUresult::CUDA_SUCCESS || name.is_null() {
            return format!("error {}", code as u32);
        }
        CStr::from_ptr(name).to_string_lossy().into_owned()
    }
}
