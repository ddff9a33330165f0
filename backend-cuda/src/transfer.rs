//! Copies between the host and the device, through staging buffers.
//!
//! The driver reaches page-locked memory whenever the stream gets there, and may wait for the stream
//! to reach any other. Only with staging of our own does an upload take the caller's bytes without a
//! wait, and a download leave them alone once its wait has failed.

use std::mem::MaybeUninit;

use hashaccel_core::{Address, Result};

use crate::driver::{cuMemcpyDtoHAsync_v2, cuMemcpyHtoDAsync_v2, cuMemsetD32Async};
use crate::launcher::Cuda;
use crate::staging::Lease;
use crate::stream::Stream;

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
        let pool = self.staging.uploads.for_copy(host.len());
        let starts = (device..).step_by(pool.piece_bytes);
        for (bytes, to) in host.chunks(pool.piece_bytes).zip(starts) {
            let piece = pool.lease()?;
            // SAFETY: the piece is idle and long enough, and is not reused before `last_use`.
            stream.queue("copy to the device", |raw| unsafe {
                piece.host.0.copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len());
                cuMemcpyHtoDAsync_v2(to, piece.host.0, bytes.len(), raw)
            })?;
            piece.last_use.record(stream)?;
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
        // So that no piece is held for as long as kernels run.
        stream.wait()?;
        let finish = |pending: Option<(Lease<'_>, &mut [MaybeUninit<u8>])>| -> Result<()> {
            if let Some((piece, bytes)) = pending {
                piece.last_use.wait()?;
                // SAFETY: the device has written that much of the piece, and is done with it.
                unsafe {
                    piece.host.0.copy_to_nonoverlapping(bytes.as_mut_ptr().cast(), bytes.len())
                };
            }
            Ok(())
        };
        let (pool, mut pending) = (self.staging.for_download(host.len()), None);
        let starts = (device..).step_by(pool.piece_bytes);
        for (bytes, from) in host.chunks_mut(pool.piece_bytes).zip(starts) {
            // Short of memory, one piece serves.
            let piece =
                pool.lease().or_else(|_| finish(pending.take()).and_then(|()| pool.lease()))?;
            // SAFETY: the caller's promise, and as for an upload.
            stream.queue("copy from the device", |raw| unsafe {
                cuMemcpyDtoHAsync_v2(piece.host.0, from, bytes.len(), raw)
            })?;
            piece.last_use.record(stream)?;
            finish(pending.replace((piece, bytes)))?;
        }
        finish(pending)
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
