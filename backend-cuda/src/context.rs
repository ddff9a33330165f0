//! The device's primary context. Whatever is made in it keeps it alive.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cudarc::driver::sys::{CUctx_st, CUresult, CUstreamCaptureMode};
use hashaccel_core::{Error, ErrorKind, Result, error};
use hashaccel_gpu::refused_work;
use parking_lot::Mutex;

use crate::device::Device;
use crate::driver::{
    cuCtxPopCurrent_v2, cuCtxPushCurrent_v2, cuDevicePrimaryCtxRelease_v2,
    cuDevicePrimaryCtxRetain, cuThreadExchangeStreamCaptureMode,
};
use crate::error::{During, LOST, is_fatal};

/// One of the driver's handles.
pub struct Raw<T>(pub *mut T);

impl<T> Clone for Raw<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Raw<T> {}

// SAFETY: the driver lets any thread use any of its handles, also at once.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Raw<T> {}

/// A hold on the primary context, which is the one that the CUDA runtime and PyTorch use too.
pub struct Context {
    /// The driver's handle.
    pub raw: Raw<CUctx_st>,
    /// The card.
    pub device: Device,
    /// Why the device failed. Not every such cause makes the driver fail its later calls.
    failure: Mutex<Option<Error>>,
    /// Whether the driver itself has said that nothing runs any more.
    is_lost: AtomicBool,
    /// Whether there is work that nothing will wait for.
    has_strays: AtomicBool,
}

impl Context {
    /// Retains the context of `device`.
    pub fn new(device: Device) -> Result<Arc<Self>> {
        let mut raw = null_mut();
        // SAFETY: a `Device` comes from a started driver.
        unsafe { cuDevicePrimaryCtxRetain(&mut raw, device.raw) }.during("open the device")?;
        let (failure, is_lost, has_strays) = Default::default();
        Ok(Arc::new(Self { raw: Raw(raw), device, failure, is_lost, has_strays }))
    }

    /// Makes one driver call in this context. Once the device has failed, so does every call, with
    /// the first cause.
    pub fn call(&self, task: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        self.check()?;
        let code = self.within(call);
        if is_fatal(code) {
            self.is_lost.store(true, SeqCst);
        }
        code.during(task).map_err(|cause| match cause.kind() {
            ErrorKind::DeviceFailed => self.fail(cause),
            _ => cause,
        })
    }

    /// As [`call`](Self::call), to queue work or wait for it, which may stop an operation half way.
    pub fn work(&self, task: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        self.call(task, call).map_err(refused_work)
    }

    /// Waits for work that the driver would not order. If that fails too, no memory is known to be
    /// idle any more, and so the device is given up.
    pub fn or_wait(&self, ordered: Result<()>, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        ordered.or_else(|_| wait()).map_err(|_| {
            self.fail(error!(DeviceFailed, "CUDA could neither order nor finish its work; {LOST}"))
        })
    }

    /// Fails if the device has.
    pub fn check(&self) -> Result<()> {
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Lets a device that is closing ask the driver again. Others may hold the same context, and
    /// whatever is not released would then last as long as the process.
    pub fn forget_failure(&self) {
        self.failure.lock().take();
    }

    /// Notes that some work may outlast the device.
    pub fn lose_track(&self) {
        self.has_strays.store(true, SeqCst);
    }

    /// Whether a device that has closed may still be running work. It then leaks the memory and the
    /// kernels that this could use, which is the lesser harm.
    pub fn may_be_busy(&self) -> bool {
        self.has_strays.load(SeqCst) && !self.is_lost.load(SeqCst)
    }

    fn fail(&self, cause: Error) -> Error {
        self.failure.lock().get_or_insert(cause).clone()
    }

    /// Makes the context current for one call, and leaves the thread's own context as it was.
    ///
    /// By default any capture in the process forbids allocations and waits on every stream, in case
    /// the graph counts on their being replayed. None of ours does, so the call is exempted.
    fn within(&self, call: impl FnOnce() -> CUresult) -> CUresult {
        // SAFETY: the context is retained.
        let pushed = unsafe { cuCtxPushCurrent_v2(self.raw.0) };
        if pushed != CUresult::CUDA_SUCCESS {
            return pushed;
        }
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the mode is writable.
        let mut exchange = || unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) };
        let is_exempt = exchange() == CUresult::CUDA_SUCCESS;
        let result = call();
        if is_exempt {
            exchange();
        }
        let mut popped = null_mut();
        // SAFETY: this undoes the push.
        unsafe { cuCtxPopCurrent_v2(&mut popped) };
        result
    }

    /// As [`call`](Self::call), for a function that gives a result through a pointer.
    ///
    /// # Safety
    /// When `call` succeeds, it has written through the pointer.
    pub unsafe fn make<T>(&self, task: &str, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
        let mut made = MaybeUninit::uninit();
        self.call(task, || call(made.as_mut_ptr()))?;
        // SAFETY: the caller's promise.
        Ok(unsafe { made.assume_init() })
    }

    /// Destroys something, also on a device that has failed. If the driver refuses, its context is
    /// lost, which the next call that can return an error reports.
    pub fn release(&self, call: impl FnOnce() -> CUresult) {
        self.within(call);
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes the retain in `new`.
        unsafe { cuDevicePrimaryCtxRelease_v2(self.device.raw) };
    }
}
