//! Counting a stream's scratch against its cap.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::op::Op;
use crate::{Result, error};

/// How the message of a call that does not fit its cap starts.
const REFUSAL: &str = "the call needs at least";

/// Whether a cap refused the call, so that it has done nothing, and one with fewer rows may fit.
pub fn is_refusal(error: &crate::Error) -> bool {
    error.kind() == crate::ErrorKind::OutOfMemory && error.message().contains(REFUSAL)
}

/// The scratch of one stream.
#[derive(Debug)]
pub struct Meter {
    cap: AtomicU64,
    held: AtomicU64,
    peak: AtomicU64,
    /// The part of `held` that is the runtime's.
    outside: AtomicU64,
}

/// Bytes that count until this is dropped.
#[derive(Debug)]
pub struct Charge {
    meter: Arc<Meter>,
    bytes: u64,
}

impl Default for Meter {
    fn default() -> Self {
        Self { cap: u64::MAX.into(), held: 0.into(), peak: 0.into(), outside: 0.into() }
    }
}

impl Meter {
    /// The bytes that can still be charged.
    pub fn room(&self) -> u64 {
        self.cap.load(Relaxed).saturating_sub(self.held.load(Relaxed))
    }

    /// The same, were the backend to hold nothing.
    pub fn allowance(&self) -> u64 {
        self.cap.load(Relaxed).saturating_sub(self.outside.load(Relaxed))
    }

    /// Counts these bytes. Where they do not fit, `release` first gets to free what is idle.
    pub fn charge(self: &Arc<Self>, bytes: u64, release: impl FnOnce()) -> Result<Charge> {
        self.take(bytes, release)?;
        Ok(Charge { meter: self.clone(), bytes })
    }

    /// The error for `bytes` more, once `idle` of those held were freed.
    pub fn refusal(&self, bytes: u64, idle: u64) -> crate::Error {
        let needed = self.held.load(Relaxed).saturating_sub(idle).saturating_add(bytes);
        match self.cap.load(Relaxed) {
            u64::MAX => error!(OutOfMemory, "no device has {bytes} bytes of scratch"),
            cap => error!(
                OutOfMemory,
                "{REFUSAL} {needed} bytes of scratch, but its stream's cap is {cap}; \
                 raise the cap, or send less at a time"
            ),
        }
    }

    /// Runs one of the operations on scratch. `release` frees what the backend holds idle, and its
    /// failure is that of setting a cap. Elsewhere what it fails to free still counts, so the cap refuses
    /// whatever needed its room.
    pub fn submit(&self, op: Op<'_>, release: impl FnOnce() -> Result<()>) -> Result<()> {
        match op {
            Op::CapScratch(op) => {
                self.cap.store(op.cap, Relaxed);
                let released = if self.held.load(Relaxed) > op.cap { release() } else { Ok(()) };
                self.peak.store(self.held.load(Relaxed), Relaxed);
                released?;
            }
            Op::ScratchStatus(op) => {
                (op.cap, op.held) = (self.cap.load(Relaxed), self.held.load(Relaxed));
                op.peak = self.peak.load(Relaxed).max(op.held);
            }
            Op::CountScratch(op) => {
                self.held.fetch_sub(op.returned, Relaxed);
                self.outside.fetch_sub(op.returned, Relaxed);
                self.take(op.taken, || _ = release())?;
                self.outside.fetch_add(op.taken, Relaxed);
            }
            other => return Err(other.unsupported()),
        }
        Ok(())
    }

    fn take(&self, bytes: u64, release: impl FnOnce()) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        if bytes > self.room() {
            release();
        }
        let mut held = self.held.load(Relaxed);
        loop {
            let sum = held.checked_add(bytes).filter(|&sum| sum <= self.cap.load(Relaxed));
            let sum = sum.ok_or_else(|| self.refusal(bytes, 0))?;
            match self.held.compare_exchange_weak(held, sum, Relaxed, Relaxed) {
                Ok(_) => {
                    self.peak.fetch_max(sum, Relaxed);
                    return Ok(());
                }
                Err(now) => held = now,
            }
        }
    }
}

impl Charge {
    /// Counts `bytes` in place of its own, once `allocate` has made their memory. So the cap needs
    /// room only for the difference, and a failure changes nothing. `release` is as in [`Meter::charge`].
    pub fn resize<T>(
        &mut self,
        bytes: u64,
        release: impl FnOnce(),
        allocate: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut returned = self.meter.charge(bytes.saturating_sub(self.bytes), release)?;
        let made = allocate()?;
        (returned.bytes, self.bytes) = (self.bytes.saturating_sub(bytes), bytes);
        Ok(made)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meter.held.fetch_sub(self.bytes, Relaxed);
    }
}
