//! An open device, and memory that it owns.

use std::sync::Arc;

use hashaccel_core::meter::Charge;
use hashaccel_core::{Address, Handle, Result};

use crate::attention::Wish;
use crate::sizes::Sizes;
use crate::stream::Stream;
use crate::table::Partitioning;
use crate::{Launcher, Limits, Speed};

pub struct Device {
    pub launcher: Box<dyn Launcher>,
    pub limits: Limits,
    pub sizes: Sizes,
    pub attention: Wish,
    pub partitioning: Partitioning,
    /// The word that kernels set if their loops were cut. Only software drivers cut them, so on
    /// others it is zero.
    pub alarm: Address,
    /// A stream with no work of its own that follows every destroyed one, and so stands in for them.
    pub retired: Handle,
}

impl Device {
    /// Without `sizes`, it takes those for its speed.
    pub fn new(
        launcher: Box<dyn Launcher>,
        sizes: Option<Sizes>,
        attention: Wish,
        partitioning: Partitioning,
    ) -> Result<Arc<Self>> {
        let limits = launcher.limits();
        let sizes = sizes.unwrap_or(Sizes::of(limits.speed));
        let sizes = Sizes { groups: sizes.groups.min(limits.groups), ..sizes };
        let retired = launcher.create_stream()?;
        let mut device =
            Self { launcher, limits, sizes, attention, partitioning, alarm: 0, retired };
        if limits.speed == Speed::Software {
            device.alarm = device.launcher.allocate(16)?;
            // SAFETY: the default stream, and those 16 bytes.
            unsafe {
                device.launcher.zero(0, device.alarm, 16)?;
                device.launcher.wait(0)?;
            }
        }
        Ok(Arc::new(device))
    }

    /// At least `bytes`, with any contents.
    pub fn allocate(self: &Arc<Self>, bytes: u64) -> Result<Arc<Memory>> {
        self.allocate_with(bytes, None)
    }

    /// The same for scratch, which counts for as long as it lives.
    pub fn allocate_with(
        self: &Arc<Self>,
        bytes: u64,
        charge: Option<Charge>,
    ) -> Result<Arc<Memory>> {
        let bytes = bytes.max(1).next_multiple_of(16);
        let address = self.launcher.allocate(bytes)?;
        Ok(Arc::new(Memory { address, bytes, device: self.clone(), _charge: charge }))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: it was made in `new`.
        unsafe { self.launcher.destroy_stream(self.retired) };
        if self.alarm != 0 {
            // SAFETY: it was allocated in `new`.
            unsafe { self.launcher.free(self.alarm) }
        }
    }
}

/// An allocation, shared only with the streams that have recorded work on it. Once dropped,
/// it is freed after the work queued so far.
pub struct Memory {
    pub address: Address,
    pub bytes: u64,
    device: Arc<Device>,
    _charge: Option<Charge>,
}

impl Memory {
    /// Whether recorded work may use it at any time, unseen by the host.
    pub fn is_recorded(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    pub fn zero(&self, stream: &Stream) -> Result<()> {
        // SAFETY: its own bytes.
        unsafe { stream.zero(self.address, self.bytes) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it came from `allocate`, and this is dropped once.
        unsafe { self.device.launcher.free(self.address) }
    }
}
