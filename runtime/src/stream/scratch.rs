//! A stream's cap on scratch, and the scratch that the runtime takes itself. The backend keeps the count.

use std::sync::Arc;

use hashaccel_core::op::{CapScratch, CountScratch, ScratchStatus};
use hashaccel_core::{ErrorKind, Result};

use super::Stream;
use crate::Device;
use crate::device::driver::{Allocation, Driver};
use crate::fork::Mutex;

/// The scratch of a [`Stream`], in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScratchUsage {
    /// The most that it may take.
    pub cap: Option<u64>,
    /// What it holds now, reserved or left by earlier calls.
    pub held: u64,
    /// The most that it has held since its cap was last set.
    pub peak: u64,
}

/// A stream's reserved memory for packed rows.
#[derive(Debug, Default)]
pub struct Packing {
    pub memory: Option<Allocation>,
    /// Whether recorded work uses it, so that it must last as long as the stream.
    pub is_recorded: bool,
    /// Whether it is the default stream's, whose count of scratch outlives it.
    is_default: bool,
}

impl Packing {
    pub(super) fn of_default_stream(driver: &Driver) -> Arc<Mutex<Self>> {
        let mut known = driver.packing.lock();
        known.upgrade().unwrap_or_else(|| {
            let new =
                Arc::new(Mutex::new(Self { memory: None, is_recorded: false, is_default: true }));
            *known = Arc::downgrade(&new);
            new
        })
    }
}

impl Drop for Packing {
    fn drop(&mut self) {
        if let Some(Allocation { driver, bytes, .. }) =
            self.memory.as_ref().filter(|_| self.is_default)
        {
            // SAFETY: the operation has no addresses. Only a device that is lost refuses it.
            let _ = unsafe {
                driver.submit(0, CountScratch { returned: *bytes, ..Default::default() })
            };
        }
    }
}

impl Stream {
    /// Limits the memory that calls on this stream work in. A new stream has no cap.
    ///
    /// A call that is short of scratch takes a slower path, with the same results bit for bit. If none
    /// fits, it changes nothing, and its [`ErrorKind::OutOfMemory`] names the cap and the bytes needed.
    /// Tables, plans, results and a GPU's copies of host arrays are not scratch.
    ///
    /// This frees scratch that is past the cap, unless recorded work uses it, and starts the peak afresh.
    /// Reserved scratch goes last, and no other call frees it.
    ///
    /// ```
    /// # let device = hashaccel::Device::open("cpu")?;
    /// let stream = hashaccel::Stream::new(&device)?;
    /// stream.set_scratch_cap(Some(64 << 10))?;
    /// let mut set = hashaccel::Set::<u32>::with_capacity(&stream, 100_000)?;
    /// set.insert(&Vec::from_iter(0..100_000))?;
    /// assert!(stream.scratch_usage()?.peak <= 64 << 10);
    /// # Ok::<(), hashaccel::Error>(())
    /// ```
    pub fn set_scratch_cap(&self, bytes: Option<u64>) -> Result<()> {
        let (cap, mut packing) = (bytes.unwrap_or(u64::MAX), self.packing());
        if !packing.is_recorded
            && let Some(memory) = packing.memory.take_if(|memory| memory.bytes > cap)
        {
            drop(Loan { stream: self, bytes: memory.bytes });
        }
        // SAFETY: the operation has no addresses.
        unsafe { self.submit(CapScratch { cap, ..Default::default() }) }.map(drop)
    }

    /// Its cap, the scratch that it holds, and the most that it has held. It does not wait.
    pub fn scratch_usage(&self) -> Result<ScratchUsage> {
        // SAFETY: the operation has no inputs.
        let ScratchStatus { cap, held, peak, .. } =
            unsafe { self.submit(ScratchStatus::default())? };
        Ok(ScratchUsage { cap: (cap != u64::MAX).then_some(cap), held, peak })
    }

    /// A backend that keeps no count has no cap.
    pub(crate) fn scratch_cap(&self) -> Result<Option<u64>> {
        match self.scratch_usage() {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
            usage => Ok(usage?.cap),
        }
    }

    /// Has the stream hold this much for packed rows, a multiple of 16. A failure leaves what it held.
    pub(crate) fn reserve_packing(&self, bytes: u64) -> Result<()> {
        let mut packing = self.packing();
        let held = packing.memory.as_ref().map_or(0, |memory| memory.bytes);
        if held < bytes {
            let mut loan = Loan::new(self);
            loan.add(if packing.is_recorded { bytes } else { bytes - held })?;
            let old = packing.memory.replace(Allocation::new(self.driver(), bytes)?);
            if std::mem::take(&mut packing.is_recorded) {
                old.into_iter().for_each(|old| self.retire(old));
            }
            loan.keep();
        }
        Ok(())
    }

    fn count_scratch(&self, taken: u64, returned: u64) -> Result<()> {
        // SAFETY: the operation has no addresses.
        match unsafe { self.submit(CountScratch { taken, returned, ..Default::default() }) } {
            // A backend that keeps no count has no cap.
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
            _ => Ok(()),
        }
    }
}

impl Device {
    /// Caps the default stream: see [`Stream::set_scratch_cap`].
    pub fn set_scratch_cap(&self, bytes: Option<u64>) -> Result<()> {
        self.as_ref().set_scratch_cap(bytes)
    }

    /// That of the default stream: see [`Stream::scratch_usage`].
    pub fn scratch_usage(&self) -> Result<ScratchUsage> {
        self.as_ref().scratch_usage()
    }
}

/// Bytes that count as a stream's scratch until this is dropped.
pub struct Loan<'a> {
    stream: &'a Stream,
    bytes: u64,
}

impl<'a> Loan<'a> {
    pub fn new(stream: &'a Stream) -> Self {
        Self { stream, bytes: 0 }
    }

    pub fn add(&mut self, bytes: u64) -> Result<()> {
        self.stream.count_scratch(bytes, 0)?;
        self.bytes += bytes;
        Ok(())
    }

    /// Lets them count on, since the stream keeps their memory.
    pub fn keep(&mut self) {
        self.bytes = 0;
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // Only a device that is lost refuses this.
            let _ = self.stream.count_scratch(0, self.bytes);
        }
    }
}
