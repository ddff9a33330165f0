//! An open device, as the passes see it.

use std::sync::Arc;

use hashaccel_core::foreign::Allocator;
use hashaccel_core::op::Api;
use hashaccel_core::{Address, Description, Handle, OpenOptions, Result, Settings, ensure, error};
use hashaccel_gpu::{Launcher, Limits, Matrices, OwnForward};
use hashaccel_shaders::Variant;

use crate::compiler::Compiler;
use crate::context::Context;
use crate::device::Device;
use crate::driver::Driver;
use crate::kernels::Kernels;
use crate::memory::Memory;
use crate::staging::Staging;
use crate::stream::{Event, Stream};
use crate::transfer::spell_out;

/// One open device.
pub struct Cuda {
    default_stream: Arc<Stream>,
    memory: Memory,
    pub(crate) staging: Staging,
    /// Its modules.
    pub kernels: Kernels,
    pub(crate) context: Arc<Context>,
}

impl Cuda {
    /// Opens one of the driver's devices.
    fn new(driver: Driver, ordinal: u32, allocator: Option<Allocator>) -> Result<Self> {
        let last = Device::count(driver)? - 1;
        let device = Device::get(driver, ordinal)?.ok_or_else(|| {
            error!(Unavailable, "there is no cuda:{ordinal}; the last is cuda:{last}")
        })?;
        let compiler = Compiler::find(device.architecture, driver.version)?;
        let context = Context::new(device)?;
        let (memory, default_stream) =
            (Memory::new(&context, allocator)?, Arc::new(Stream::new(&context)?));
        memory.add_user(default_stream.clone());
        let kernels = Kernels::new(context.clone(), compiler);
        Ok(Self { default_stream, memory, staging: Staging::new(&context)?, kernels, context })
    }

    fn adopt(&self, stream: Stream) -> Handle {
        let stream = Arc::new(stream);
        self.memory.add_user(stream.clone());
        Arc::into_raw(stream) as Handle
    }

    /// # Safety
    /// The stream is alive.
    pub(crate) unsafe fn stream(&self, handle: Handle) -> &Stream {
        // SAFETY: any other handle than zero came from `adopt`.
        unsafe { (handle as *const Stream).as_ref() }.unwrap_or(&self.default_stream)
    }
}

impl Launcher for Cuda {
    fn describe(ordinal: u32) -> Result<Option<Description>> {
        Ok(Device::get(Driver::shared()?, ordinal)?.map(|device| device.description(None)))
    }

    fn open(ordinal: u32, settings: Settings<'_>) -> Result<(Self, Description)> {
        Self::open_with(OpenOptions::new(ordinal, settings.0))
    }

    fn open_with(options: OpenOptions<'_>) -> Result<(Self, Description)> {
        options.settings.values(hashaccel_gpu::SETTINGS)?;
        let cuda = Self::new(Driver::shared()?, options.ordinal, options.allocator())?;
        let description = cuda.context.device.description(cuda.kernels.compiler.cache_trouble());
        Ok((cuda, description))
    }

    fn limits(&self) -> Limits {
        let Device { groups, speed, .. } = self.context.device;
        Limits { groups, push_constants: false, speed }
    }

    fn matrices(&self) -> Option<Matrices> {
        (self.context.device.architecture >= 80).then_some(Matrices::Mma)
    }

    fn own_forward(&self) -> Option<&dyn OwnForward> {
        self.kernels.compiler.is_for_hopper().then_some(self)
    }

    fn allocate(&self, bytes: u64) -> Result<Address> {
        self.memory.allocate(bytes)
    }

    fn has_watchdog(&self) -> bool {
        self.context.device.has_watchdog
    }

    fn cache_bytes(&self) -> Option<u64> {
        self.context.device.cache_bytes
    }

    unsafe fn free(&self, address: Address) {
        self.memory.free(address);
    }

    fn check(&self) -> Result<()> {
        self.context.check()
    }

    fn create_stream(&self) -> Result<Handle> {
        Ok(self.adopt(Stream::new(&self.context)?))
    }

    unsafe fn wrap_stream(&self, api: Api, raw: u64) -> Result<Handle> {
        ensure!(api == Api::CUDA, Unsupported, "it can borrow only a CUDA stream");
        // SAFETY: the caller's promise.
        Ok(self.adopt(unsafe { Stream::borrow(&self.context, raw as _)? }))
    }

    unsafe fn is_recording(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.stream(stream) }.is_captured()
    }

    unsafe fn destroy_stream(&self, stream: Handle) {
        // SAFETY: the handle came from `adopt`, and is not used again.
        let stream = unsafe { Arc::from_raw(stream as *const Stream) };
        self.memory.remove_user(&stream);
    }

    unsafe fn order(&self, stream: Handle, earlier: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        let (stream, earlier) = unsafe { (self.stream(stream), self.stream(earlier)) };
        stream.follow(earlier, &Event::new(&self.context)?)
    }

    unsafe fn upload(&self, stream: Handle, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_to_device(self.stream(stream), from, to) }
    }

    unsafe fn set(&self, stream: Handle, to: Address, words: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { spell_out(self.stream(stream), words, to) }
    }

    unsafe fn download(
        &self,
        stream: Handle,
        to: *mut u8,
        from: Address,
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let to = std::slice::from_raw_parts_mut(to.cast(), bytes as usize);
            self.copy_to_host(self.stream(stream), from, to)?;
        }
        self.memory.collect();
        Ok(())
    }

    unsafe fn zero(&self, stream: Handle, at: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.fill_with_zeros(self.stream(stream), at, bytes) }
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
        // SAFETY: the caller's promise.
        unsafe { self.kernels.launch(self.stream(stream), variant, groups, parameter.as_ptr()) }
    }

    unsafe fn wait(&self, stream: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.stream(stream) }.wait()?;
        self.memory.collect();
        Ok(())
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // Queued work still needs its modules and staging.
        self.memory.close();
    }
}
