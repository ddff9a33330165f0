//! Streams, and events to order them.

use std::sync::Arc;

use cudarc::driver::sys::{
    CUevent_flags, CUevent_st, CUresult, CUstream, CUstream_flags, CUstream_st,
    CUstreamCaptureStatus,
};
use hashaccel_core::{Result, ensure};
use parking_lot::Mutex;

use crate::context::{Context, Raw};
use crate::driver::{
    cuEventCreate, cuEventDestroy_v2, cuEventQuery, cuEventRecord, cuEventSynchronize,
    cuStreamCreate, cuStreamDestroy_v2, cuStreamGetCtx, cuStreamIsCapturing, cuStreamSynchronize,
    cuStreamWaitEvent,
};

/// CUDA's name for the calling thread's default stream. Lower numbers name the process's.
const PER_THREAD: usize = 2;

/// The caller's stream, or our own, which never waits for the process's default stream. Its work
/// outlives it.
pub struct Stream {
    /// The driver's handle.
    pub raw: Raw<CUstream_st>,
    loan: Option<Loan>,
    context: Arc<Context>,
}

/// Between the calls that name it, a caller's stream may be captured or destroyed at any time. So
/// others follow an event in its place.
struct Loan {
    /// The end of our work on it, apart from what was captured.
    tail: Event,
    /// Held from a piece of work until `tail` marks it.
    turn: Mutex<()>,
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
        Ok(Self { raw: Raw(raw), loan: None, context: context.clone() })
    }

    /// # Safety
    /// `raw` is alive whenever it is given work or waited for.
    pub unsafe fn borrow(context: &Arc<Context>, raw: CUstream) -> Result<Self> {
        let loan = Some(Loan { tail: Event::new(context)?, turn: Mutex::new(()) });
        let stream = Self { raw: Raw(raw), loan, context: context.clone() };
        if raw as usize > PER_THREAD && !stream.is_captured()? {
            // SAFETY: the caller's promise, and the call writes the handle.
            let owner = unsafe { context.make("borrow a stream", |out| cuStreamGetCtx(raw, out)) }?;
            ensure!(
                owner == context.raw.0,
                InvalidArgument,
                "the stream is not of this device's primary context; open the device that it is on"
            );
        }
        Ok(stream)
    }

    /// Whether its work goes into a graph now.
    pub fn is_captured(&self) -> Result<bool> {
        if self.loan.is_none() {
            return Ok(false);
        }
        // SAFETY: the handle is alive, and the call writes the status.
        let status = unsafe {
            self.context.make("use the stream", |out| cuStreamIsCapturing(self.raw.0, out))
        }?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// Makes one driver call that queues work on the stream.
    pub fn queue(&self, task: &str, work: impl FnOnce(CUstream) -> CUresult) -> Result<()> {
        let work = || self.context.work(task, || work(self.raw.0));
        let Some(Loan { tail, turn }) = &self.loan else { return work() };
        if self.is_captured()? {
            return work();
        }
        let _turn = turn.lock();
        if self.raw.0 as usize == PER_THREAD {
            // Each thread has another stream by this name, and they share our scratch.
            self.context.work(task, || tail.hold_back(self.raw.0))?;
        }
        work()?;
        // The stream may be gone by the time that the device closes, so unmarked work is never waited for.
        tail.record(self).inspect_err(|_| self.context.lose_track())
    }

    /// Holds later work back until our work so far on `earlier` is done. It may move `relay`.
    /// It fails only if the device has.
    pub fn follow(&self, earlier: &Self, relay: &Event) -> Result<()> {
        let end = match &earlier.loan {
            Some(loan) => &loan.tail,
            None => relay.record(earlier).map(|()| relay)?,
        };
        self.context
            .or_wait(self.queue("order two streams", |raw| end.hold_back(raw)), || end.wait())
    }

    /// Returns once the work queued so far is done.
    pub fn wait(&self) -> Result<()> {
        self.loan.iter().try_for_each(|loan| loan.tail.wait())?;
        // SAFETY: the handle is alive.
        self.context.work("finish the queued work", || unsafe { cuStreamSynchronize(self.raw.0) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.loan.is_none() {
            // SAFETY: the handle is alive, and not used again.
            self.context.release(|| unsafe { cuStreamDestroy_v2(self.raw.0) });
        }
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

    /// Moves the event to the end of the work queued on `stream` so far, or else waits for that
    /// work. It fails only if the device has.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are alive.
        let record = || unsafe { cuEventRecord(self.raw.0, stream.raw.0) };
        self.context.or_wait(self.context.call("record an event", record), || stream.wait())
    }

    /// Makes a stream wait for the point that the event marks now, even if it then moves.
    fn hold_back(&self, stream: CUstream) -> CUresult {
        // SAFETY: both callers pass a live stream, in its context.
        unsafe { cuStreamWaitEvent(stream, self.raw.0, 0) }
    }

    /// Whether the device is known to have passed the event.
    pub fn is_reached(&self) -> bool {
        let mut reached = false;
        let query = || {
            // SAFETY: the handle is alive.
            let result = unsafe { cuEventQuery(self.raw.0) };
            reached = result != CUresult::CUDA_ERROR_NOT_READY;
            if reached { result } else { CUresult::CUDA_SUCCESS }
        };
        self.context.call("query an event", query).is_ok() && reached
    }

    /// Returns once the device has passed the event.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        self.context.work("finish the queued work", || unsafe { cuEventSynchronize(self.raw.0) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is alive, and not used again. Streams that follow it still do.
        self.context.release(|| unsafe { cuEventDestroy_v2(self.raw.0) });
    }
}
