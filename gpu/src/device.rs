//! An open device, and memory that it owns.

use std::sync::Arc;

use hashaccel_core::meter::Charge;
use hashaccel_core::{Address, Error, ErrorKind, Handle, Result, ensure, error};

use crate::attention::Wish;
use crate::sizes::{Preset, Sizes};
use crate::stream::Stream;
use crate::table::Partitioning;
use crate::{Launcher, Limits, Speed};

pub struct Device {
    pub launcher: Box<dyn Launcher>,
    pub limits: Limits,
    pub sizes: Sizes,
    /// Whether a long launch may be stopped.
    pub has_watchdog: bool,
    pub attention: Wish,
    pub partitioning: Partitioning,
    /// The word that kernels set if their loops were cut. Only software drivers cut them, so on
    /// others it is zero.
    pub alarm: Address,
    /// A stream with no work of its own that follows every destroyed one, and so stands in for them.
    pub retired: Handle,
}

impl Device {
    /// Without a preset, it takes the sizes for its speed. `watchdog` is that setting.
    pub fn new(
        launcher: Box<dyn Launcher>,
        preset: Option<Preset>,
        watchdog: Option<&str>,
        attention: Wish,
        partitioning: Partitioning,
    ) -> Result<Arc<Self>> {
        let limits = launcher.limits();
        let sizes = Sizes::preset(preset.unwrap_or(Preset::Like(limits.speed)), limits.speed);
        let sizes = Sizes { groups: sizes.groups.min(limits.groups), ..sizes };
        let has_watchdog = match watchdog {
            None => launcher.has_watchdog(),
            Some("on") => true,
            Some("off") => false,
            Some(text) => {
                return Err(error!(
                    InvalidArgument,
                    "`watchdog` is `{text}`; it may be `on` or `off`"
                ));
            }
        };
        let retired = launcher.create_stream()?;
        let mut device = Self {
            launcher,
            limits,
            sizes,
            has_watchdog,
            attention,
            partitioning,
            alarm: 0,
            retired,
        };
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
        let address = self.allocate_raw(bytes)?;
        Ok(Arc::new(Memory { address, bytes, device: self.clone(), charge }))
    }

    /// As [`Launcher::allocate`], within the device's sizes.
    pub fn allocate_raw(&self, bytes: u64) -> Result<Address> {
        let limit = self.sizes.largest_allocation;
        ensure!(
            bytes <= limit,
            OutOfMemory,
            "cannot allocate {bytes} bytes: with this setting of `limits`, the limit for one \
             allocation is {limit} bytes"
        );
        self.launcher.allocate(bytes)
    }
}

/// The error for a driver's failure to take or wait for work. A shortage of memory there can stop an
/// operation half way, which `OutOfMemory` would deny.
pub fn refused_work(cause: Error) -> Error {
    match cause.kind() {
        ErrorKind::OutOfMemory => {
            error!(DeviceFailed, "{cause}; the device is not lost, so free some memory and go on")
        }
        _ => cause,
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
    charge: Option<Charge>,
}

impl Memory {
    /// Whether recorded work may use it at any time, unseen by the host.
    pub fn is_recorded(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    /// Moves to a new allocation of `bytes`, a multiple of 16, with any contents. A failure leaves it
    /// as it was.
    pub fn resize(&mut self, bytes: u64) -> Result<()> {
        let allocate = || self.device.allocate_raw(bytes);
        let address = match &mut self.charge {
            Some(charge) => charge.resize(bytes, || (), allocate)?,
            None => allocate()?,
        };
        let device = self.device.clone();
        *self = Self { address, bytes, device, charge: self.charge.take() };
        Ok(())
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
