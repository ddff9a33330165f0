//! An open device, as the passes see it.

use std::sync::Arc;

use ash::vk;
use hashaccel_core::op::{Api, Op, WrapBuffer};
use hashaccel_core::{Address, Description, Handle, OpenOptions, Result, Settings, ensure, error};
use hashaccel_gpu::{Launcher, Limits, Matrices};
use hashaccel_shaders::Variant;

use crate::context::Context;
use crate::device::Device;
use crate::driver::Driver;
use crate::foreign;
use crate::kernels::Kernels;
use crate::memory::Memory;
use crate::stream::{Queue, wait_for_earlier_commands};
use crate::transfer::Staging;

/// Every stream that we make. A larger handle is the caller's `VkCommandBuffer`.
const OWN_STREAM: Handle = 1;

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
        Self::with_features(driver, ordinal, false)
    }

    fn with_features(driver: Arc<Driver>, ordinal: u32, uses_matrices: bool) -> Result<Self> {
        let devices = Device::all(&driver)?;
        let last = devices.len() - 1;
        let device = devices.into_iter().nth(ordinal as usize).ok_or_else(|| {
            error!(Unavailable, "there is no vulkan:{ordinal}; the last is vulkan:{last}")
        })?;
        Self::on(Context::new(driver, device, uses_matrices)?)
    }

    fn on(context: Arc<Context>) -> Result<Self> {
        Ok(Self {
            queue: Queue::new(context.clone())?,
            memory: Memory::new(context.clone())?,
            staging: Staging::default(),
            kernels: Kernels::new(context.clone())?,
            context,
        })
    }

    /// Submits one launch or copy, or adds it to the caller's command buffer.
    pub(crate) fn run(&self, stream: Handle, record: &dyn Fn(vk::CommandBuffer)) -> Result<()> {
        if stream <= OWN_STREAM {
            return self.queue.submit(record).map(drop);
        }
        let commands = vk::Handle::from_raw(stream);
        // SAFETY: the caller lets one call at a time record in a buffer that it has lent.
        unsafe { wait_for_earlier_commands(&self.context, commands) };
        record(commands);
        Ok(())
    }

    fn check_loan(&self, api: Api) -> Result<()> {
        ensure!(api == Api::VULKAN, Unsupported, "it can borrow only Vulkan's objects");
        ensure!(
            self.context.is_borrowed,
            InvalidArgument,
            "it is not the caller's VkDevice; wrap the device that the object was made on"
        );
        Ok(())
    }

    /// What follows every wait.
    fn settle(&self) -> Result<()> {
        self.memory.collect(&self.queue)?;
        self.context.driver.messages.check()
    }
}

/// Every stream but the caller's is the one [`Queue`].
impl Launcher for Vulkan {
    fn describe(ordinal: u32) -> Result<Option<Description>> {
        Ok(Device::all(&*Driver::shared()?)?.get(ordinal as usize).map(Device::description))
    }

    fn open(ordinal: u32, settings: Settings<'_>) -> Result<(Self, Description)> {
        Self::open_with(OpenOptions::new(ordinal, settings.0))
    }

    fn open_with(options: OpenOptions<'_>) -> Result<(Self, Description)> {
        let [_, attention, ..] = options.settings.values(hashaccel_gpu::SETTINGS)?;
        let uses_matrices = attention.is_some_and(|path| path != "portable");
        let vulkan = match options.vulkan() {
            // SAFETY: only the unsafe `open` of the plugin's table sets these handles.
            Some(lent) => Self::on(unsafe { foreign::borrow(&lent)? })?,
            None => Self::with_features(Driver::shared()?, options.ordinal, uses_matrices)?,
        };
        vulkan.prepare_staging()?;
        let description = vulkan.context.device.description();
        Ok((vulkan, description))
    }

    unsafe fn ask(op: Op<'_>) -> Result<()> {
        match op {
            // SAFETY: the caller's promise.
            Op::VulkanRequirements(op) => unsafe { foreign::requirements(op) },
            other => Err(other.unsupported()),
        }
    }

    fn limits(&self) -> Limits {
        let device = &self.context.device;
        Limits { groups: device.groups, push_constants: true, speed: device.speed() }
    }

    fn matrices(&self) -> Option<Matrices> {
        self.context.matrices
    }

    fn allocate(&self, bytes: u64) -> Result<Address> {
        self.memory.allocate(&self.queue, bytes)
    }

    unsafe fn free(&self, address: Address) {
        self.memory.free(&self.queue, address);
    }

    unsafe fn wrap_buffer(&self, op: &mut WrapBuffer) -> Result<()> {
        self.check_loan(op.api)?;
        // SAFETY: the caller's promise.
        unsafe { self.memory.borrow(op) }
    }

    fn release_buffer(&self, loan: Handle) {
        self.memory.release(loan);
    }

    fn check(&self) -> Result<()> {
        self.queue.watch(Ok(()), "go on")
    }

    fn create_stream(&self) -> Result<Handle> {
        Ok(OWN_STREAM)
    }

    unsafe fn wrap_stream(&self, api: Api, raw: u64) -> Result<Handle> {
        self.check_loan(api)?;
        ensure!(raw > OWN_STREAM, InvalidArgument, "the command buffer is null");
        Ok(raw)
    }

    unsafe fn is_recording(&self, stream: Handle) -> Result<bool> {
        Ok(stream > OWN_STREAM)
    }

    unsafe fn destroy_stream(&self, _: Handle) {}

    unsafe fn order(&self, _: Handle, _: Handle) -> Result<()> {
        Ok(())
    }

    unsafe fn upload(&self, stream: Handle, to: Address, from: &[u8]) -> Result<()> {
        self.copy_to_device(stream, from, to)
    }

    unsafe fn download(&self, _: Handle, to: *mut u8, from: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        self.copy_to_host(from, unsafe {
            std::slice::from_raw_parts_mut(to.cast(), bytes as usize)
        })?;
        self.settle()
    }

    unsafe fn zero(&self, stream: Handle, at: Address, bytes: u64) -> Result<()> {
        self.fill_with_zeros(stream, at, bytes)
    }

    fn prepare(&self, variant: Variant) -> Result<()> {
        self.kernels.get(variant).map(drop)
    }

    unsafe fn launch(
        &self,
        stream: Handle,
        variant: Variant,
        groups: u32,
        parameter: &[u8],
    ) -> Result<()> {
        let pipeline = self.kernels.get(variant)?;
        // SAFETY: the caller's promise, and `run` hands over a buffer that is being recorded.
        let record =
            |commands| unsafe { self.kernels.record(commands, pipeline, groups, parameter) };
        self.run(stream, &record)
    }

    unsafe fn wait(&self, _: Handle) -> Result<()> {
        self.queue.wait(self.queue.submitted())?;
        self.settle()
    }
}
