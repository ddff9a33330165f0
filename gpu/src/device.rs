//! An open device, and memory that it owns.

use std::sync::Arc;

use hashaccel_core::{Address, DeviceClass, Result};

use crate::stream::Stream;
use crate::{Launcher, Limits};

/// How work is cut up. The sizes bound scratch, each invocation's loops, and each launch's time.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The most workgroups of a launch.
    pub groups: u32,
    /// The most rows of a batch that go through a table's passes together.
    pub chunk_rows: u32,
    /// The most workgroups of attention that go through their keys together.
    pub attention_groups: u32,
    /// The most key tiles that a workgroup of attention visits in one launch.
    pub attention_tiles: u32,
}

impl Sizes {
    pub const USUAL: Self =
        Self { groups: 1 << 20, chunk_rows: 1 << 22, attention_groups: 2048, attention_tiles: 32 };
    pub const SMALL: Self =
        Self { groups: 23, chunk_rows: 4001, attention_groups: 29, attention_tiles: 2 };
}

pub struct Device {
    pub launcher: Box<dyn Launcher>,
    pub limits: Limits,
    pub sizes: Sizes,
    /// The word that kernels set if their loops were cut. Only software drivers cut them, so on
    /// others it is zero.
    pub alarm: Address,
}

impl Device {
    pub fn new(launcher: Box<dyn Launcher>, class: DeviceClass, sizes: Sizes) -> Result<Arc<Self>> {
        let limits = launcher.limits();
        let sizes = Sizes { groups: sizes.groups.min(limits.groups), ..sizes };
        let mut device = Self { launcher, limits, sizes, alarm: 0 };
        if class == DeviceClass::SOFTWARE_GPU {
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
    pub fn allocate(self: &Arc<Self>, bytes: u64) -> Result<Memory> {
        let bytes = bytes.max(1).next_multiple_of(16);
        Ok(Memory { address: self.launcher.allocate(bytes)?, bytes, device: self.clone() })
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.alarm != 0 {
            // SAFETY: it was allocated in `new`.
            unsafe { self.launcher.free(self.alarm) }
        }
    }
}

/// An allocation. Once dropped, it is freed after the work queued so far.
pub struct Memory {
    pub address: Address,
    pub bytes: u64,
    device: Arc<Device>,
}

impl Memory {
    pub fn zero(&self, stream: &Stream) -> Result<()> {
        // SAFETY: its own bytes.
        unsafe { stream.zero(self.address, self.bytes) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it came from `allocate`, and this is its only owner.
        unsafe { self.device.launcher.free(self.address) }
    }
}
