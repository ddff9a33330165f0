//! The device's primary context. Whatever is made in it keeps it alive.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUctx_st, CUresult, CUstreamCaptureMode};
use hashaccel_core::Result;

use crate::device::Device;
use crate::driver::{
    cuCtxPopCurrent_v2, cuCtxPushCurrent_v2, cuDevicePrimaryCtxRelease_v2,
    cuDevicePrimaryCtxRetain, cuThreadExchangeStreamCaptureMode,
};
use crate::error::During;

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
}

impl Context {
    /// Retains the context of `device`.
    pub fn new(device: Device) -> Result<Arc<Self>> {
        let mut raw = null_mut();
        // SAFETY: a `Device` comes from a started driver.
        unsafe { cuDevicePrimaryCtxRetain(&mut raw, device.raw) }.during("open the device")?;
        Ok(Arc::new(Self { raw: Raw(raw), device }))
    }

    /// Makes one driver call in this context, and leaves the thread's own context as it was.
    ///
    /// By default any capture in the process forbids allocations and waits on every stream, in case
    /// the graph counts on their being replayed. None of ours does, so the call is exempted.
    pub fn call(&self, task: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { cuCtxPushCurrent_v2(self.raw.0) }.during(task)?;
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the mode is writable.
        let mut exchange = || unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) };
        let mut result = exchange();
        if result == CUresult::CUDA_SUCCESS {
            result = call();
            exchange();
        }
        let mut popped = null_mut();
        // SAFETY: this undoes the push.
        unsafe { cuCtxPopCurrent_v2(&mut popped) };
        result.during(task)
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

    /// As [`call`](Self::call), to destroy something. A failure means that the device has failed,
    /// which the next call that can return an error reports.
    pub fn release(&self, call: impl FnOnce() -> CUresult) {
        let _ = self.call("clean up", call);
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes the retain in `new`.
        unsafe { cuDevicePrimaryCtxRelease_v2(self.device.raw) };
    }
}
