//! Streams, their scratch, and the order of work between them.
//!
//! The unsafe functions here trust their addresses, as [`Launcher`](crate::Launcher)'s do.

use std::ops::Deref;
use std::sync::Arc;

use bytemuck::{Pod, bytes_of};
use hashaccel_core::{Address, Handle, Result, ensure, error};
use hashaccel_shaders::{Arguments, Header, Kernel, PUSH_BYTES, THREADS};
use parking_lot::{Mutex, MutexGuard};

use crate::device::{Device, Memory};

/// A launcher's stream. It outlives its handle while a table or plan still has to wait for it.
pub struct Stream {
    pub device: Arc<Device>,
    handle: Handle,
    scratch: Mutex<Scratch>,
}

#[derive(Default)]
struct Scratch {
    /// Arguments that are too large for push constants.
    arguments: Option<Memory>,
    /// What one operation's passes hand to each other.
    passes: Option<Memory>,
}

impl Stream {
    pub fn default_of(device: Arc<Device>) -> Arc<Self> {
        Arc::new(Self { device, handle: 0, scratch: Mutex::default() })
    }

    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        let handle = device.launcher.create_stream()?;
        Ok(Arc::new(Self { device: device.clone(), handle, scratch: Mutex::default() }))
    }

    pub fn free_scratch(&self) {
        *self.scratch.lock() = Scratch::default();
    }

    /// Takes the stream's scratch for one operation.
    pub fn begin(self: &Arc<Self>) -> Passes<'_> {
        Passes { stream: self, scratch: self.scratch.lock() }
    }

    pub unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.device.launcher.upload(self.handle, to, from) }
    }

    pub unsafe fn download(&self, to: *mut u8, from: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.device.launcher.download(self.handle, to, from, bytes)? };
        self.check_alarm()
    }

    /// Waits for one value.
    pub unsafe fn read<T: Pod>(&self, from: Address) -> Result<T> {
        let mut value = T::zeroed();
        // SAFETY: the caller's promise, and any bytes are a `T`.
        unsafe { self.download((&raw mut value).cast(), from, size_of::<T>() as u64)? };
        Ok(value)
    }

    pub unsafe fn zero(&self, at: Address, bytes: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.device.launcher.zero(self.handle, at, bytes) }
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { self.device.launcher.wait(self.handle)? };
        self.check_alarm()
    }

    /// Fails for good once a loop was cut, since any table may be damaged then.
    fn check_alarm(&self) -> Result<()> {
        let (Device { launcher, alarm, .. }, mut cut) = (&*self.device, 0u32);
        if *alarm != 0 {
            // SAFETY: both ends are a word.
            unsafe { launcher.download(self.handle, (&raw mut cut).cast(), *alarm, 4)? };
        }
        ensure!(
            cut == 0,
            DeviceFailed,
            "the driver stopped a kernel's loop after 65,535 iterations, so its results are lost; \
             open the device again, with a newer lavapipe or with keys that collide less"
        );
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.handle != 0 {
            // SAFETY: it came from `create_stream`, and this is its only owner.
            unsafe { self.device.launcher.destroy_stream(self.handle) }
        }
    }
}

/// A stream, held while one operation queues its passes.
pub struct Passes<'a> {
    stream: &'a Arc<Stream>,
    scratch: MutexGuard<'a, Scratch>,
}

impl Deref for Passes<'_> {
    type Target = Arc<Stream>;

    fn deref(&self) -> &Arc<Stream> {
        self.stream
    }
}

impl Passes<'_> {
    /// The stream's scratch, with at least `bytes` and any contents. Earlier results are void.
    pub fn scratch(&mut self, bytes: u64) -> Result<Address> {
        at_least(&mut self.scratch.passes, &self.stream.device, bytes)
    }

    /// Runs a kernel over any number of workgroups.
    pub unsafe fn launch<A: Arguments>(
        &mut self,
        constants: &[u32],
        groups: u64,
        arguments: &A,
    ) -> Result<()> {
        const { assert!(size_of::<A>() <= MOST_ARGUMENT_BYTES && size_of::<A>().is_multiple_of(8)) };
        // SAFETY: the caller's promise.
        unsafe { self.launch_bytes(A::kernel(), constants, groups, bytes_of(arguments)) }
    }

    unsafe fn launch_bytes(
        &mut self,
        kernel: &'static Kernel,
        constants: &[u32],
        groups: u64,
        arguments: &[u8],
    ) -> Result<()> {
        const HEADER: usize = size_of::<Header>();
        let Stream { device, handle, .. } = &**self.stream;
        let groups = u32::try_from(groups).map_err(|_| {
            error!(Unsupported, "{} needs {groups} workgroups; the limit is 2^32 - 1", kernel.name)
        })?;
        let pointer;
        let mut arguments = arguments;
        if groups > 0 && device.limits.push_constants && HEADER + arguments.len() > PUSH_BYTES {
            pointer = at_least(&mut self.scratch.arguments, device, MOST_ARGUMENT_BYTES as u64)?;
            // SAFETY: there is room, and the stream's earlier launches finish with it first.
            unsafe { self.upload(pointer, arguments)? };
            arguments = bytes_of(&pointer);
        }
        let parameter = &mut [0; HEADER + MOST_ARGUMENT_BYTES][..HEADER + arguments.len()];
        parameter[HEADER..].copy_from_slice(arguments);
        let variant = kernel.variant(constants);
        for first_group in (0..groups).step_by(device.sizes.groups as usize) {
            let header = Header { first_group, rounds: 2, alarm: device.alarm };
            parameter[..HEADER].copy_from_slice(bytes_of(&header));
            let count = (groups - first_group).min(device.sizes.groups);
            // SAFETY: the caller's promise.
            unsafe { device.launcher.launch(*handle, variant, count, parameter)? };
        }
        Ok(())
    }
}

const MOST_ARGUMENT_BYTES: usize = 1024;

/// The workgroups that have this many threads.
pub fn groups_for(threads: u64) -> u64 {
    threads.div_ceil(THREADS.into())
}

fn at_least(memory: &mut Option<Memory>, device: &Arc<Device>, bytes: u64) -> Result<Address> {
    // What is too small goes first, so that the two need not fit together.
    memory.take_if(|memory| memory.bytes < bytes);
    match memory {
        Some(memory) => Ok(memory.address),
        None => {
            // Up to a quarter more, so that batches which creep up in size seldom allocate.
            let bytes = bytes.next_multiple_of(bytes.next_power_of_two().div_ceil(8));
            Ok(memory.insert(device.allocate(bytes)?).address)
        }
    }
}

/// Keeps the work on one table or plan in the order of its submission. Reads may overlap.
#[derive(Default)]
pub struct Users {
    /// The stream of the last write, and then those that have read since.
    streams: Vec<Arc<Stream>>,
}

impl Users {
    pub fn before_read(&mut self, stream: &Arc<Stream>) -> Result<()> {
        if !self.streams.iter().any(|user| Arc::ptr_eq(user, stream)) {
            self.streams.iter().take(1).try_for_each(|writer| order(stream, writer))?;
            self.streams.push(stream.clone());
        }
        Ok(())
    }

    pub fn before_write(&mut self, stream: &Arc<Stream>) -> Result<()> {
        let mut others = self.streams.iter().filter(|user| !Arc::ptr_eq(user, stream));
        others.try_for_each(|user| order(stream, user))?;
        self.streams.clear();
        self.streams.push(stream.clone());
        Ok(())
    }
}

fn order(stream: &Stream, earlier: &Stream) -> Result<()> {
    // SAFETY: both are alive.
    unsafe { stream.device.launcher.order(stream.handle, earlier.handle) }
}
