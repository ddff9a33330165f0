//! Copies between the host and the device, through a bounded pool of staging buffers.
//!
//! The driver reads page-locked memory whenever the stream gets there, and may wait for the stream
//! to read any other. Only staging of our own is sure to have taken the bytes without a wait.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Arc;

use cudarc::driver::sys::CUresult;
use hashaccel_core::{Address, Result};
use parking_lot::Mutex;

use crate::context::{Context, Raw};
use crate::driver::{
    cuMemFreeHost, cuMemHostAlloc, cuMemcpyDtoHAsync_v2, cuMemcpyHtoDAsync_v2, cuMemsetD32Async,
    cuStreamSynchronize,
};
use crate::launcher::Cuda;
use crate::stream::{Event, Stream};

/// The staging buffers, in two sizes so that many short uploads can be in flight.
pub struct Staging {
    short: Pool,
    long: Pool,
}

struct Pool {
    /// A longer copy goes in pieces, and the host's share of one overlaps the device's of the last.
    piece_bytes: usize,
    /// With this many buffers waiting for the device, a copy waits too and makes no more.
    max_pieces: usize,
    /// The buffers that no thread holds, in order of return.
    spare: Mutex<VecDeque<Piece>>,
}

/// Page-locked host memory.
struct Piece {
    host: Raw<c_void>,
    last_use: Event,
    context: Arc<Context>,
}

impl Default for Staging {
    fn default() -> Self {
        let pool =
            |piece_bytes, max_pieces| Pool { piece_bytes, max_pieces, spare: <_>::default() };
        Self { short: pool(16 << 10, 256), long: pool(2 << 20, 16) }
    }
}

impl Cuda {
    /// Queues a copy of `host`, which has been read on return.
    ///
    /// # Safety
    /// As many bytes are allocated at `device`.
    pub(crate) unsafe fn copy_to_device(
        &self,
        stream: &Stream,
        host: &[u8],
        device: Address,
    ) -> Result<()> {
        if stream.is_captured()? {
            // SAFETY: the caller's promise.
            return unsafe { spell_out(stream, host, device) };
        }
        let Staging { short, long } = &self.staging;
        let pool = if host.len() <= short.piece_bytes { short } else { long };
        let starts = (device..).step_by(pool.piece_bytes);
        for (bytes, to) in host.chunks(pool.piece_bytes).zip(starts) {
            let piece = pool.take(&self.context)?;
            // SAFETY: the piece is idle and long enough, and is not reused before `last_use`.
            let queued = stream.queue("copy to the device", |raw| unsafe {
                piece.host.0.copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len());
                cuMemcpyHtoDAsync_v2(to, piece.host.0, bytes.len(), raw)
            });
            let marked = queued.and_then(|()| piece.last_use.record(stream));
            // Even a failed device may still read it, so it is kept until the device closes.
            pool.spare.lock().push_back(piece);
            marked?;
        }
        Ok(())
    }

    /// Fills `host` once the stream's work is done.
    ///
    /// # Safety
    /// As many bytes are allocated at `device`.
    pub(crate) unsafe fn copy_to_host(
        &self,
        stream: &Stream,
        device: Address,
        host: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        // A copy to pageable memory that has to wait can hold up other threads' driver calls.
        stream.wait()?;
        // SAFETY: the caller's promise, and `host` stays borrowed until the copy is done: the copy and
        // its wait are one call, so that no failure of another can come between them.
        self.context.work("copy from the device", || unsafe {
            let (to, raw) = (host.as_mut_ptr().cast(), stream.raw.0);
            let queued = cuMemcpyDtoHAsync_v2(to, device, host.len(), raw);
            if queued == CUresult::CUDA_SUCCESS { cuStreamSynchronize(raw) } else { queued }
        })
    }

    /// Queues the zeroing of whole words.
    ///
    /// # Safety
    /// `bytes` are allocated at `device`.
    pub(crate) unsafe fn fill_with_zeros(
        &self,
        stream: &Stream,
        device: Address,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let fill = |raw| unsafe { cuMemsetD32Async(device, 0, (bytes / 4) as usize, raw) };
        stream.queue("zero memory", fill)
    }
}

/// Copies a few whole words by setting them. Staging might have to be allocated or waited for, and
/// a graph would read it anew at each replay.
///
/// # Safety
/// As many bytes are allocated at `device`.
pub unsafe fn spell_out(stream: &Stream, host: &[u8], mut device: Address) -> Result<()> {
    for run in host.as_chunks::<4>().0.chunk_by(|a, b| a == b) {
        let word = u32::from_ne_bytes(run[0]);
        // SAFETY: the caller's promise.
        let set = |raw| unsafe { cuMemsetD32Async(device, word, run.len(), raw) };
        stream.queue("set memory", set)?;
        device += size_of_val(run) as u64;
    }
    Ok(())
}

impl Pool {
    /// An idle buffer.
    fn take(&self, context: &Arc<Context>) -> Result<Piece> {
        let mut spare = self.spare.lock();
        let full = spare.len() >= self.max_pieces;
        let oldest = spare.pop_front_if(|piece| full || piece.last_use.is_reached());
        drop(spare);
        let piece = match oldest.map_or_else(|| Piece::new(context, self.piece_bytes), Ok) {
            Ok(piece) => piece,
            Err(error) => self.spare.lock().pop_front().ok_or(error)?,
        };
        if let Err(error) = piece.last_use.wait() {
            self.spare.lock().push_front(piece);
            return Err(error);
        }
        Ok(piece)
    }
}

impl Piece {
    fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let last_use = Event::new(context)?;
        // SAFETY: the call writes the pointer.
        let host =
            unsafe { context.make("lock host memory", |out| cuMemHostAlloc(out, bytes, 0)) }?;
        Ok(Self { host: Raw(host), last_use, context: context.clone() })
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        // SAFETY: its device has waited for all work, and it is not used again.
        self.context.release(|| unsafe { cuMemFreeHost(self.host.0) });
    }
}
