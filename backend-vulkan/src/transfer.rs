//! Copies between the host and the device, through a bounded pool of staging buffers.

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use ash::vk;
use hashaccel_core::{Address, Handle, Result, error};
use parking_lot::Mutex;

use crate::launcher::Vulkan;
use crate::memory::{Buffer, Place};
use crate::stream::Serial;

/// The size of a staging buffer. A longer copy goes in pieces, and the host's share of one piece
/// overlaps the device's share of the next.
const PIECE_BYTES: usize = 2 << 20;
/// With this many staging buffers waiting for the device, a copy waits too and makes no more.
const MAX_PIECES: usize = 16;
/// The most that `vkCmdUpdateBuffer` carries inside a command buffer, with no staging.
const INLINE_BYTES: usize = 65536;
/// The most that one submission zeroes.
const ZERO_BYTES: u64 = 256 << 20;

/// The staging buffers that no thread holds, each with its last submission, in order of return.
#[derive(Default)]
pub struct Staging(Mutex<VecDeque<(Serial, Buffer)>>);

/// One thread's hold on a staging buffer.
struct Lease<'a> {
    staging: &'a Staging,
    buffer: Option<Buffer>,
    last_use: Serial,
}

impl Vulkan {
    /// Queues a copy of `host`, which has been read on return.
    pub(crate) fn copy_to_device(
        &self,
        stream: Handle,
        host: &[u8],
        device: Address,
    ) -> Result<()> {
        let to = self.memory.locate(device, host.len() as u64)?;
        if host.len() <= INLINE_BYTES && (host.len() as u64 | to.offset).is_multiple_of(4) {
            // SAFETY: the range is inside the buffer, short enough, and made of whole words.
            let record = |commands| unsafe {
                self.context.cmd_update_buffer(commands, to.buffer, to.offset, host);
            };
            return self.run(stream, &record);
        }
        for (index, piece) in host.chunks(PIECE_BYTES).enumerate() {
            let mut lease = self.lease()?;
            lease.bytes()?[..piece.len()].copy_from_slice(piece);
            let from = lease.place();
            lease.last_use = self.queue.submit(&|commands| {
                self.record_copy(commands, from, skip_pieces(to, index), piece.len());
            })?;
        }
        Ok(())
    }

    /// Fills `host` once the work before it is done.
    pub(crate) fn copy_to_host(&self, device: Address, host: &mut [MaybeUninit<u8>]) -> Result<()> {
        let from = self.memory.locate(device, host.len() as u64)?;
        let finish = |pending: Option<(Lease<'_>, &mut [MaybeUninit<u8>])>| -> Result<()> {
            if let Some((mut lease, piece)) = pending {
                self.queue.wait(lease.last_use)?;
                piece.write_copy_of_slice(&lease.bytes()?[..piece.len()]);
            }
            Ok(())
        };
        let mut pending = None;
        for (index, piece) in host.chunks_mut(PIECE_BYTES).enumerate() {
            // Short of memory, one buffer serves: the work whose results these are is already done.
            let mut lease =
                self.lease().or_else(|_| finish(pending.take()).and_then(|()| self.lease()))?;
            let to = lease.place();
            lease.last_use = self.queue.submit(&|commands| {
                self.record_copy(commands, skip_pieces(from, index), to, piece.len());
                self.record_release_to_host(commands);
            })?;
            finish(pending.replace((lease, piece)))?;
        }
        finish(pending)
    }

    /// Queues the zeroing of whole words.
    pub(crate) fn fill_with_zeros(
        &self,
        stream: Handle,
        device: Address,
        bytes: u64,
    ) -> Result<()> {
        let to = self.memory.locate(device, bytes)?;
        for start in (0..bytes).step_by(ZERO_BYTES as usize) {
            let length = ZERO_BYTES.min(bytes - start);
            // SAFETY: the range is inside the buffer, and made of whole words.
            self.run(stream, &|commands| unsafe {
                self.context.cmd_fill_buffer(commands, to.buffer, to.offset + start, length, 0);
            })?;
        }
        Ok(())
    }

    fn record_copy(&self, commands: vk::CommandBuffer, from: Place, to: Place, bytes: usize) {
        let region =
            vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size: bytes as u64 };
        // SAFETY: `commands` is being recorded, and both ranges are inside their buffers.
        unsafe { self.context.cmd_copy_buffer(commands, from.buffer, to.buffer, &[region]) };
    }

    /// Waiting for a submission does not by itself show its writes to the host.
    fn record_release_to_host(&self, commands: vk::CommandBuffer) {
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::TRANSFER_WRITE)
            .dst_access_mask(vk::AccessFlags::HOST_READ);
        let (from, to) = (vk::PipelineStageFlags::TRANSFER, vk::PipelineStageFlags::HOST);
        let flags = vk::DependencyFlags::empty();
        // SAFETY: `commands` is being recorded.
        unsafe {
            self.context.cmd_pipeline_barrier(commands, from, to, flags, &[barrier], &[], &[])
        };
    }

    /// Makes the first staging buffer, so that no download fails for want of one.
    pub(crate) fn prepare_staging(&self) -> Result<()> {
        self.lease().map(drop)
    }

    /// An idle staging buffer.
    fn lease(&self) -> Result<Lease<'_>> {
        let completed = self.queue.completed()?;
        let mut spare = self.staging.0.lock();
        let full = spare.len() >= MAX_PIECES;
        let oldest = spare.pop_front_if(|(used, _)| full || *used <= completed);
        drop(spare);
        let (last_use, buffer) = match oldest {
            Some(oldest) => oldest,
            None => match self.memory.staging_buffer(PIECE_BYTES as u64) {
                Ok(buffer) => (0, buffer),
                Err(error) => self.staging.0.lock().pop_front().ok_or(error)?,
            },
        };
        let lease = Lease { staging: &self.staging, buffer: Some(buffer), last_use };
        self.queue.wait(last_use).map(|()| lease)
    }
}

fn skip_pieces(place: Place, pieces: usize) -> Place {
    Place { offset: place.offset + (pieces * PIECE_BYTES) as u64, ..place }
}

impl Lease<'_> {
    fn place(&self) -> Place {
        Place {
            buffer: self.buffer.as_ref().map(|buffer| buffer.raw).unwrap_or_default(),
            offset: 0,
        }
    }

    fn bytes(&mut self) -> Result<&mut [u8]> {
        let mapped = self.buffer.as_mut().and_then(|buffer| buffer.allocation.mapped_slice_mut());
        mapped.ok_or_else(|| error!(Internal, "a staging buffer is not mapped"))
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let returned = self.buffer.take().map(|buffer| (self.last_use, buffer));
        self.staging.0.lock().extend(returned);
    }
}
