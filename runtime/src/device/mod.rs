//! Devices, and how they are found.

mod allocator;
mod backends;
pub(crate) mod driver;
mod known_answer;
mod loader;
mod origin;
mod vulkan;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use allocator::Allocator;
pub use backends::{Backends, Listing};
use hashaccel_core::{DeviceClass, Error, Result};
pub use vulkan::{VulkanDevice, VulkanRequirements};

use self::driver::Driver;
use crate::Stream;
use crate::stream::Queue;

/// An open CPU or GPU. Clones share it, and it closes when they and all that was made on it are gone.
///
/// Wherever a [`Stream`] is wanted, a device stands for its default stream.
#[derive(Clone)]
pub struct Device {
    stream: Stream,
    passed_over: Arc<[Error]>,
}

/// The broad kind of a [`Device`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's own processors, which use host arrays with no copy.
    Cpu,
    /// Graphics or compute hardware.
    Gpu,
    /// A GPU driver that runs on the host's processors, such as lavapipe.
    SoftwareGpu,
}

/// Tries to open every device, and lists each with the result. An absent backend is listed too.
pub fn devices() -> Vec<Listing> {
    backends::DEFAULT.devices()
}

impl Device {
    /// Each opening has its own faults, so that one part of a program cannot take another's.
    fn on(driver: Arc<Driver>) -> Result<Self> {
        Ok(Self { stream: Stream { queue: Queue::new(driver, 0)? }, passed_over: Arc::default() })
    }

    /// Opens the device that `HASHACCEL_DEVICE` names, or else the fastest one present: CUDA, a
    /// hardware Vulkan device, or the CPU. A GPU must first answer a small known question rightly.
    pub fn auto() -> Result<Self> {
        Self::open("auto")
    }

    /// Opens `auto`, or `cpu`, `vulkan` or `cuda` with an optional `:N`.
    ///
    /// Settings for the backend may follow, as in `cpu/threads=4/isa=avx2`. While a device is open,
    /// its name opens that same device, though each opening reports only its own faults.
    pub fn open(name: &str) -> Result<Self> {
        backends::DEFAULT.open(name)
    }

    /// Its full name, such as `vulkan:0`.
    pub fn name(&self) -> &str {
        &self.stream.driver().name
    }

    /// Its hardware and driver, for people.
    pub fn label(&self) -> &str {
        self.stream.driver().description.label.as_str()
    }

    /// Its broad kind.
    pub fn kind(&self) -> DeviceKind {
        match self.stream.driver().description.class {
            DeviceClass::CPU => DeviceKind::Cpu,
            DeviceClass::SOFTWARE_GPU => DeviceKind::SoftwareGpu,
            _ => DeviceKind::Gpu,
        }
    }

    /// The bytes of memory that it has, if its driver says.
    pub fn memory(&self) -> Option<u64> {
        Some(self.stream.driver().description.memory).filter(|&bytes| bytes > 0)
    }

    /// The plugin file that its backend came from, or `None` if that is linked in.
    pub fn plugin(&self) -> Option<&Path> {
        self.stream.driver().plugin.path.as_deref()
    }

    /// Names that open this device with other code paths, such as another instruction set.
    pub fn variants(&self) -> Vec<String> {
        let settings = self.stream.driver().description.variants.as_str().split_whitespace();
        settings.map(|settings| format!("{}/{settings}", self.name())).collect()
    }

    /// Why `auto` did not take each faster backend. Empty for a device that was opened by name.
    pub fn passed_over(&self) -> &[Error] {
        &self.passed_over
    }

    /// Waits for the default stream: see [`Stream::wait`].
    pub fn wait(&self) -> Result<()> {
        self.stream.wait()
    }
}

impl AsRef<Stream> for Device {
    fn as_ref(&self) -> &Stream {
        &self.stream
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.stream.driver(), other.stream.driver())
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.label())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
