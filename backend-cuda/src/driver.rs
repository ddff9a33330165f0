//! Loading the driver. cudarc panics on a missing library or function, so all are checked first.

use std::fmt;
use std::sync::OnceLock;

use cudarc::driver::sys;
use hashaccel_core::{Error, ErrorKind, Result, ensure};

use crate::error::During;

/// What to do about a missing or old driver.
pub const INSTALL: &str = "install NVIDIA's driver, release 525 or later (in a container, also \
    pass the GPU in: `docker run --gpus all`)";

/// The crate takes the driver's functions only from here, so none escapes the check.
macro_rules! functions {
    ($($name:ident)+) => {
        pub use sys::{$($name),+};
        const FUNCTIONS: &[&str] = &[$(stringify!($name)),+];
    };
}

functions! {
    cuInit cuDriverGetVersion cuGetErrorName
    cuDeviceGet cuDeviceGetCount cuDeviceGetName cuDeviceGetAttribute cuDeviceTotalMem_v2
    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxPushCurrent_v2 cuCtxPopCurrent_v2
    cuStreamCreate cuStreamDestroy_v2 cuStreamSynchronize cuStreamWaitEvent
    cuStreamGetCtx cuStreamIsCapturing cuThreadExchangeStreamCaptureMode
    cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventQuery cuEventSynchronize
    cuMemPoolCreate cuMemPoolDestroy cuMemPoolSetAttribute cuMemPoolTrimTo
    cuMemAllocFromPoolAsync cuMemFreeAsync cuMemAlloc_v2 cuMemFree_v2 cuMemHostAlloc cuMemFreeHost
    cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemsetD32Async
    cuModuleLoadData cuModuleUnload cuModuleGetFunction cuFuncSetAttribute cuLaunchKernel
    cuTensorMapEncodeTiled
}

/// A release of CUDA: major, then minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Proof that the driver has started, and has every function above.
#[derive(Clone, Copy)]
pub struct Driver {
    /// The newest CUDA that it runs.
    pub version: Version,
}

impl Driver {
    /// The process's driver.
    pub fn shared() -> Result<Self> {
        static SHARED: OnceLock<Result<Driver>> = OnceLock::new();
        let unavailable = |error: Error| Error::new(ErrorKind::Unavailable, error.message());
        SHARED.get_or_init(|| Self::load().map_err(unavailable)).clone()
    }

    fn load() -> Result<Self> {
        let mut number = 0;
        // SAFETY: the system's driver is trusted, and no function is called until it is found.
        unsafe {
            ensure!(sys::is_culib_present(), Unavailable, "libcuda.so.1 was not found; {INSTALL}");
            for name in FUNCTIONS {
                let found = sys::culib().get::<unsafe extern "C" fn()>(name.as_bytes()).is_ok();
                ensure!(found, Unavailable, "the CUDA driver lacks {name}; {INSTALL}");
            }
            cuInit(0).during("start")?;
            cuDriverGetVersion(&mut number).during("report its version")?;
        }
        let version = Version(number as u32 / 1000, number as u32 % 1000 / 10);
        ensure!(
            version.0 >= 12,
            Unavailable,
            "the driver is for CUDA {version}, not 12; {INSTALL}"
        );
        Ok(Self { version })
    }
}
