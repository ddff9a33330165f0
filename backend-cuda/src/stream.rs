//! Streams, and events to order them.

use std::sync::Arc;

use cudarc::driver::sys::{CUevent_flags, CUevent_st, CUresult, CUstream_flags, CUstream_st};
use hashaccel_core::Result;

use crate::context::{Context, Raw};
use crate::driver::{
    cuEventCreate, cuEventDestroy_v2, cuEventQuery, cuEventRecord, cuEventSynchronize,
    cuStreamCreate, cuStreamDestroy_v2, cuStreamSynchronize, cuStreamWaitEvent,
};

/// A stream that never waits for the process's default stream. Its work outlives it.
pub struct Stream {
    /// The driver's handle.
    pub raw: Raw<CUstream_st>,
    context: Arc<Context>,
}

/// A point in a stream's work. One that was never recorded counts as reached.
pub struct Event {
    raw: Raw<CUevent_st>,
    context: Arc<Context>,
}

impl Stream {
    /// An idle stream.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the call writes the handle.
        let raw = unsafe { context.make("make a stream", |out| cuStreamCreate(out, flags)) }?;
        Ok(Self { raw: Raw(raw), context: context.clone() })
    }

    /// Holds later work back until the point that `event` marks now, even if it then moves.
    pub fn follow(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        let wait = || unsafe { cuStreamWaitEvent(self.raw.0, event.raw.0, 0) };
        self.context.call("order two streams", wait)
    }

    /// Returns once the work queued so far is done.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        self.context.call("finish the queued work", || unsafe { cuStreamSynchronize(self.raw.0) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the handle is alive, and not used again.
        self.context.release(|| unsafe { cuStreamDestroy_v2(self.raw.0) });
    }
}

impl Event {
    /// An event that marks nothing yet.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the call writes the handle.
        let raw = unsafe { context.make("make an event", |out| cuEventCreate(out, flags)) }?;
        Ok(Self { raw: Raw(raw), context: context.clone() })
    }

    /// Moves the event to the end of the work queued on `stream` so far.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are alive.
        self.context.call("record an event", || unsafe { cuEventRecord(self.raw.0, stream.raw.0) })
    }

    /// Whether the device is known to have passed the event.
    pub fn is_reached(&self) -> bool {
        let mut reached = false;
        let query = || {
            // SAFETY: the handle is alive.
            reached = unsafe { cuEventQuery(self.raw.0) } == CUresult::CUDA_SUCCESS;
            CUresult::CUDA_SUCCESS
        };
        self.context.call("query an event", query).is_ok() && reached
    }

    /// Returns once the device has passed the event.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        self.context.call("finish the queued work", || unsafe { cuEventSynchronize(self.raw.0) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is alive, and not used again. Streams that follow it still do.
        self.context.release(|| unsafe { cuEventDestroy_v2(self.raw.0) });
    }
}
