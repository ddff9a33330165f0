//! An open device, as the passes see it.

use std::sync::Arc;

use hashaccel_core::{Address, Description, Handle, Result, Settings, error};
use hashaccel_gpu::{Launcher, Limits};
use hashaccel_shaders::Variant;

use crate::context::Context;
use crate::device::Device;
use crate::driver::Driver;
use crate::kernels::Kernels;
use crate::memory::Memory;
use crate::stream::Queue;
use crate::transfer::Staging;

/// One open device.
pub struct Vulkan {
    /// First, because dropping it waits for the work that uses the rest.
    pub queue: Queue,
    /// Its allocations.
    pub memory: Memory,
    /// The logical device.
    pub context: Arc<Context>,
    pub(crate) staging: Staging,
    /// Its pipelines.
    pub kernels: Kernels,
}

impl Vulkan {
    /// Opens one of the driver's devices.
    pub fn new(driver: Arc<Driver>, ordinal: u32) -> Result<Self> {
        let devices = Device::all(&driver)?;
        let last = devices.len() - 1;
        let device = devices.into_iter().nth(ordinal as usize).ok_or_else(|| {
            error!(Unavailable, "there is no vulkan:{ordinal}; the last is vulkan:{last}")
        })?;
        let context = Context::new(driver, device)?;
        Ok(Self {
            queue: Queue::new(context.clone())?,
            memory: Memory::new(context.clone())?,
            staging: Staging::default(),
            kernels: Kernels::new(context.clone())?,
            context,
        })
    }

    /// What follows every wait.
    fn settle(&self) -> Result<()> {
        self.memory.collect(&self.queue)?;
        self.context.driver.messages.check()
    }
}

/// Every stream is the one [`Queue`], so their handles carry nothing.
impl Launcher for Vulkan {
    fn describe(ordinal: u32) -> Result<Option<Description>> {
        Ok(Device::all(&*Driver::shared()?)?.get(ordinal as usize).map(Device::description))
    }

    fn open(ordinal: u32, settings: Settings<'_>) -> Result<(Self, Description)> {
        settings.values([hashaccel_gpu::LIMITS_SETTING])?;
        let vulkan = Self::new(Driver::shared()?, ordinal)?;
        vulkan.prepare_staging()?;
        let description = vulkan.context.device.description();
        Ok((vulkan, description))
    }

    fn limits(&self) -> Limits {
        let device = &self.context.device;
        Limits { groups: device.groups, push_constants: true, speed: device.speed() }
    }

    fn allocate(&self, bytes: u64) -> Result<Address> {
        self.memory.allocate(&self.queue, bytes)
    }

    unsafe fn free(&self, address: Address) {
        self.memory.free(&self.queue, address);
    }

    fn create_stream(&self) -> Result<Handle> {
        Ok(1)
    }

    unsafe fn destroy_stream(&self, _: Handle) {}

    unsafe fn order(&self, _: Handle, _: Handle) -> Result<()> {
        Ok(())
    }

    unsafe fn upload(&self, _: Handle, to: Address, from: &[u8]) -> Result<()> {
        self.copy_to_device(from, to)
    }

    unsafe fn download(&self, _: Handle, to: *mut u8, from: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        self.copy_to_host(from, unsafe {
            std::slice::from_raw_parts_mut(to.cast(), bytes as usize)
        })?;
        self.settle()
    }

    unsafe fn zero(&self, _: Handle, at: Address, bytes: u64) -> Result<()> {
        self.fill_with_zeros(at, bytes)
    }

    fn prepare(&self, variant: Variant) -> Result<()> {
        self.kernels.get(variant).map(drop)
    }

    unsafe fn launch(
        &self,
        _: Handle,
        variant: Variant,
        groups: u32,
        parameter: &[u8],
    ) -> Result<()> {
        let pipeline = self.kernels.get(variant)?;
        // SAFETY: the caller's promise, and the queue hands over a buffer that is being recorded.
        let record =
            |commands| unsafe { self.kernels.record(commands, pipeline, groups, parameter) };
        self.queue.submit(&record).map(drop)
    }

    unsafe fn wait(&self, _: Handle) -> Result<()> {
        self.queue.wait(self.queue.submitted())?;
        self.settle()
    }
}
