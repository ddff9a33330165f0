//! Bounded pools of page-locked buffers, for copies to go through.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ops::Deref;
use std::sync::Arc;

use hashaccel_core::Result;
use parking_lot::Mutex;

use crate::context::{Context, Raw};
use crate::driver::{cuMemFreeHost, cuMemHostAlloc};
use crate::stream::Event;

/// Downloads have buffers of their own, so that they never wait for another stream's uploads.
pub struct Staging {
    pub uploads: Pools,
    downloads: Pools,
}

/// Two sizes, so that many short copies can be in flight.
pub struct Pools {
    short: Pool,
    long: Pool,
}

pub struct Pool {
    /// A longer copy goes in pieces, and the host's share of one overlaps the device's of another.
    pub piece_bytes: usize,
    /// With this many buffers waiting for the device, a copy waits too and makes no more.
    max_pieces: usize,
    /// The buffers that no thread holds, in order of return.
    spare: Mutex<VecDeque<Piece>>,
    context: Arc<Context>,
}

/// Page-locked host memory.
pub struct Piece {
    pub host: Raw<c_void>,
    pub last_use: Event,
    context: Arc<Context>,
}

/// One thread's hold on a piece. Even a failed device may still use that, so it always goes back to
/// its pool, until the device closes.
pub struct Lease<'a> {
    pool: &'a Pool,
    piece: Option<Piece>,
}

impl Staging {
    /// It starts with one buffer, so that a download can fail for want of one only beside another.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let staging = Self { uploads: Pools::new(context), downloads: Pools::new(context) };
        staging.downloads.short.lease()?;
        Ok(staging)
    }

    /// A pool that has a buffer for a download of this size.
    pub fn for_download(&self, bytes: usize) -> &Pool {
        let pool = self.downloads.for_copy(bytes);
        let has_piece = !pool.spare.lock().is_empty();
        if has_piece || pool.lease().is_ok() { pool } else { &self.downloads.short }
    }
}

impl Pools {
    fn new(context: &Arc<Context>) -> Self {
        let pool = |piece_bytes, max_pieces| Pool {
            piece_bytes,
            max_pieces,
            spare: Mutex::default(),
            context: context.clone(),
        };
        Self { short: pool(16 << 10, 256), long: pool(2 << 20, 16) }
    }

    pub fn for_copy(&self, bytes: usize) -> &Pool {
        if bytes <= self.short.piece_bytes { &self.short } else { &self.long }
    }
}

impl Pool {
    /// An idle buffer.
    pub fn lease(&self) -> Result<Lease<'_>> {
        let mut spare = self.spare.lock();
        let full = spare.len() >= self.max_pieces;
        let oldest = spare.pop_front_if(|piece| full || piece.last_use.is_reached());
        drop(spare);
        let piece = match oldest.map_or_else(|| Piece::new(&self.context, self.piece_bytes), Ok) {
            Ok(piece) => piece,
            Err(error) => self.spare.lock().pop_front().ok_or(error)?,
        };
        let lease = Lease { pool: self, piece: Some(piece) };
        lease.last_use.wait().map(|()| lease)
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
        if !self.context.may_be_busy() {
            // SAFETY: its device has waited for all work, and it is not used again.
            self.context.release(|| unsafe { cuMemFreeHost(self.host.0) });
        }
    }
}

impl Deref for Lease<'_> {
    type Target = Piece;

    fn deref(&self) -> &Piece {
        self.piece.as_ref().expect("only dropping takes the piece")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.pool.spare.lock().extend(self.piece.take());
    }
}
