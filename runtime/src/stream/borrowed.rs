//! The caller's own streams, whose work may be recorded to run later.

use std::ffi::c_void;
use std::sync::Arc;

use hashaccel_core::op::{Api, StreamStatus, WrapStream};
use hashaccel_core::{Result, ensure};

use super::{Queue, Stream};
use crate::Device;
use crate::device::driver::Allocation;

impl Stream {
    /// Borrows a `CUstream` or `cudaStream_t` of the device's primary context. Null, 1 and 2 are CUDA's
    /// default streams. The result has scratch and faults of its own, so keep it.
    ///
    /// While the caller captures the stream in a graph, calls on buffers are recorded, and those that
    /// would wait are refused. `docs/interop.md` has the rules.
    ///
    /// # Safety
    /// - `cu_stream` is alive during every call on the result, and no capture begins or ends meanwhile.
    /// - The result, and the buffers and matches passed to captured calls, outlive every replay.
    /// - A replay overlaps no other work from the result, and is ordered with other work on its tables,
    ///   plans and buffers. What a captured call makes is not used elsewhere before a replay.
    pub unsafe fn from_cuda(device: &Device, cu_stream: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        let queue = unsafe { borrow(device, Api::CUDA, cu_stream)? };
        // Not on the caller's stream, whose graph would then drop faults; nor on one that has work.
        let idle = Self::new(device)?;
        // SAFETY: the word is the queue's own.
        unsafe { idle.zero(queue.faults.address, 4)? };
        idle.finish()?;
        Ok(Self { queue: Arc::new(queue) })
    }

    /// Borrows a `VkCommandBuffer`, in which calls on buffers are then recorded. Calls that would wait
    /// are refused. [`wait`](Self::wait), and reading a buffer, follow all that has been submitted to
    /// the device's queue. `docs/interop.md` has the rules.
    ///
    /// # Safety
    /// - The device came from [`Device::from_vulkan`], and the command buffer is for its queue's family.
    /// - During each call that records, the command buffer is recording outside a render pass, and no
    ///   other thread uses it or its pool.
    /// - The result, and the buffers and matches passed to recorded calls, outlive every run.
    /// - A run on another queue is ordered with other work on its tables, plans and buffers, and with
    ///   other runs. What a recorded call makes is not used elsewhere before a run.
    pub unsafe fn from_vulkan(device: &Device, command_buffer: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        let mut queue = unsafe { borrow(device, Api::VULKAN, command_buffer)? };
        queue.waits_on = 0;
        // SAFETY: the queue is new.
        unsafe { queue.clear_faults()? };
        Ok(Self { queue: Arc::new(queue) })
    }

    /// Whether work is only noted now, for the caller to run later.
    pub(crate) fn is_recording(&self) -> Result<bool> {
        // SAFETY: the operation has no inputs.
        let status = || unsafe { self.submit(StreamStatus::default()) };
        Ok(self.queue.kept.is_some() && status()?.is_recording != 0)
    }

    /// For a call that waits only after it has queued work on memory that its failure would free.
    pub(crate) fn refuse_recording(&self, what: &str) -> Result<()> {
        ensure!(
            !self.is_recording()?,
            Unsupported,
            "{what} waits for a count, so it cannot be recorded; do it on another stream"
        );
        Ok(())
    }

    /// Frees memory once no recorded work can use it.
    pub(crate) fn retire(&self, memory: Allocation) {
        if let Some(kept) = &self.queue.kept {
            kept.lock().push(memory);
        }
    }
}

/// A queue whose `faults` are yet to be zeroed.
///
/// # Safety
/// `raw` is a stream of this kind.
unsafe fn borrow(device: &Device, api: Api, raw: *mut c_void) -> Result<Queue> {
    let default: &Stream = device.as_ref();
    // SAFETY: the caller's promise.
    let wrapped =
        unsafe { default.submit(WrapStream { api, raw: raw as u64, ..Default::default() })? };
    let mut queue = Queue::unzeroed(default.driver().clone(), wrapped.stream)?;
    queue.kept = Some(Default::default());
    Ok(queue)
}
