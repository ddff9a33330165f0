//! Streams, their scratch, and launches.
//!
//! The unsafe functions here trust their addresses, as [`Launcher`](crate::Launcher)'s do.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use bytemuck::{Pod, bytes_of};
use hashaccel_core::meter::Meter;
use hashaccel_core::op::{Op, WrapStream};
use hashaccel_core::{Address, Handle, Result, ensure, error};
use hashaccel_shaders::{Arguments, Header, PUSH_BYTES, THREADS, Variant};
use parking_lot::{Mutex, MutexGuard};

use crate::device::{Device, Memory};
use crate::recording::refuse;

/// A launcher's stream. It outlives its handle while it is the last to have written a table or plan.
pub struct Stream {
    pub device: Arc<Device>,
    pub handle: Handle,
    is_borrowed: bool,
    scratch: Mutex<Scratch>,
    /// Counts the scratch of passes, and the runtime's.
    meter: Arc<Meter>,
    /// The memory that its recorded work uses.
    kept: Mutex<BTreeMap<Address, Arc<Memory>>>,
}

#[derive(Default)]
struct Scratch {
    /// Arguments that are too large for push constants.
    arguments: Option<Arc<Memory>>,
    /// What one operation's passes hand to each other.
    passes: Option<Arc<Memory>>,
    /// The bytes of that which are reserved. Only a cap with no room for them takes them away.
    reserved: u64,
}

impl Stream {
    pub fn default_of(device: Arc<Device>) -> Arc<Self> {
        Self::of(device, 0, false)
    }

    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        Ok(Self::of(device.clone(), device.launcher.create_stream()?, false))
    }

    pub unsafe fn wrap(device: &Arc<Device>, op: &WrapStream) -> Result<Arc<Self>> {
        // SAFETY: the caller's promise.
        Ok(Self::of(device.clone(), unsafe { device.launcher.wrap_stream(op.api, op.raw)? }, true))
    }

    fn of(device: Arc<Device>, handle: Handle, is_borrowed: bool) -> Arc<Self> {
        let (scratch, meter, kept) = Default::default();
        Arc::new(Self { device, handle, is_borrowed, scratch, meter, kept })
    }

    pub fn is_recording(&self) -> Result<bool> {
        // SAFETY: the stream is alive.
        Ok(self.is_borrowed && unsafe { self.device.launcher.is_recording(self.handle)? })
    }

    /// Ends its use. Whoever then finds it gone can follow [`Device::retired`] instead.
    pub fn retire(&self) -> Result<()> {
        *self.scratch.lock() = Scratch::default();
        self.kept.lock().clear();
        let Device { launcher, retired, .. } = &*self.device;
        // SAFETY: both streams are alive.
        unsafe { launcher.order(*retired, self.handle).or_else(|_| launcher.wait(self.handle)) }
    }

    /// Runs one of the operations on scratch.
    pub fn meter(&self, op: Op<'_>) -> Result<()> {
        if let Op::ScratchStatus(_) = op {
            return self.meter.submit(op, || Ok(()));
        }
        // Held throughout, so that no pass finds its room taken once it has asked how much there is.
        let mut scratch = self.scratch.lock();
        self.meter.submit(op, || self.trim(&mut scratch))
    }

    /// Frees the scratch that is neither reserved nor recorded. A block that has outgrown its
    /// reservation stays if the smaller one cannot be had.
    fn trim(&self, Scratch { passes, reserved, .. }: &mut Scratch) -> Result<()> {
        if *reserved > self.meter.allowance() {
            *reserved = 0;
        }
        passes.take_if(|memory| *reserved == 0 && !memory.is_recorded());
        match passes.as_mut().and_then(Arc::get_mut) {
            Some(idle) if idle.bytes > *reserved => idle.resize(*reserved),
            _ => Ok(()),
        }
    }

    fn allocate(&self, bytes: u64) -> Result<Arc<Memory>> {
        self.device.allocate_with(bytes, Some(self.meter.charge(bytes, || ())?))
    }

    /// Takes the stream's scratch for one operation.
    pub fn begin(self: &Arc<Self>) -> Result<Passes<'_>> {
        // Even an operation that has nothing to queue must not succeed on a lost device.
        self.device.launcher.check()?;
        Ok(Passes {
            stream: self,
            is_recording: self.is_recording()?,
            scratch: self.scratch.lock(),
            has_scratch: false,
        })
    }

    pub unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.device.launcher.upload(self.handle, to, from) }
    }

    pub unsafe fn download(&self, to: *mut u8, from: Address, bytes: u64) -> Result<()> {
        refuse(self, "a wait")?;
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
        refuse(self, "a wait")?;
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
    /// Whether the passes are only noted, to run later and any number of times.
    pub is_recording: bool,
    scratch: MutexGuard<'a, Scratch>,
    /// Whether the operation has been given scratch, on which it may now count.
    has_scratch: bool,
}

impl Deref for Passes<'_> {
    type Target = Arc<Stream>;

    fn deref(&self) -> &Arc<Stream> {
        self.stream
    }
}

impl Passes<'_> {
    /// The stream's scratch, with at least `bytes` and any contents. Earlier results are void.
    /// After a failure it still has what is reserved, and what the operation got before.
    pub fn scratch(&mut self, bytes: u64) -> Result<Address> {
        self.hold_scratch(bytes)?;
        self.scratch.passes.iter().for_each(|memory| self.keep(memory));
        Ok(self.scratch.passes.as_ref().map_or(0, |memory| memory.address))
    }

    fn hold_scratch(&mut self, bytes: u64) -> Result<()> {
        let (bytes, room) = (bytes.max(1).next_multiple_of(16), self.scratch_room());
        if bytes > room {
            return Err(self.meter.refusal(bytes, self.idle_bytes()));
        }
        if self.scratch.passes.as_ref().is_none_or(|memory| memory.bytes < bytes) {
            self.enlarge_scratch(scratch_size(bytes).min(room))?;
        }
        self.has_scratch = true;
        Ok(())
    }

    fn enlarge_scratch(&mut self, bytes: u64) -> Result<()> {
        // What nothing counts on goes first, so that the device need not have room for both.
        if !self.has_scratch {
            self.stream.trim(&mut self.scratch)?;
        }
        match self.scratch.passes.as_mut().and_then(Arc::get_mut) {
            Some(idle) => idle.resize(bytes),
            None => self.allocate(bytes).map(|memory| self.scratch.passes = Some(memory)),
        }
    }

    /// Has the stream hold at least this much scratch from now on.
    pub fn reserve_scratch(&mut self, bytes: u64) -> Result<()> {
        self.hold_scratch(bytes)?;
        self.scratch.reserved = self.scratch.reserved.max(bytes.next_multiple_of(16));
        Ok(())
    }

    /// Answers an operation that sizes or reserves scratch. Under a cap it reserves what fits, but no
    /// less than `least`.
    pub fn provide(&mut self, wanted: u64, least: u64, reserve: u64) -> Result<u64> {
        let bytes = scratch_size(wanted.max(1));
        if reserve == 0 {
            return Ok(bytes);
        }
        let room = self.scratch_room().min(self.device.sizes.largest_allocation);
        let bytes = bytes.min(room).max(least);
        if bytes > 0 {
            self.reserve_scratch(bytes)?;
        }
        Ok(bytes)
    }

    /// The most that the cap lets [`scratch`](Self::scratch) give, a multiple of 16.
    pub fn scratch_room(&self) -> u64 {
        let held = self.scratch.passes.as_ref().map_or(0, |memory| memory.bytes);
        held.max(self.meter.room().saturating_add(self.idle_bytes()) & !15)
    }

    /// What giving up the present scratch would free.
    fn idle_bytes(&self) -> u64 {
        let idle = self.scratch.passes.as_ref().filter(|memory| !memory.is_recorded());
        idle.map_or(0, |memory| memory.bytes)
    }

    /// If the passes are recorded, holds memory that they use until the stream is destroyed.
    pub fn keep(&self, memory: &Arc<Memory>) {
        if self.is_recording {
            self.kept.lock().insert(memory.address, memory.clone());
        }
    }

    /// Gets all that a kernel's launches need. An operation that changes a table or plan in several
    /// passes does this for each before the first, so that a failure leaves nothing half done.
    pub fn prepare<A: Arguments>(&mut self, constants: &[u32]) -> Result<()> {
        self.prepare_variant(A::kernel().variant(constants), size_of::<A>())
    }

    pub fn prepare_variant(&mut self, variant: Variant, argument_bytes: usize) -> Result<()> {
        self.room_for_arguments(argument_bytes)?;
        self.device.launcher.prepare(variant)
    }

    /// Runs a kernel over any number of workgroups.
    pub unsafe fn launch<A: Arguments>(
        &mut self,
        constants: &[u32],
        groups: u64,
        arguments: &A,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_grid(constants, Grid::of(groups), arguments) }
    }

    pub unsafe fn launch_grid<A: Arguments>(
        &mut self,
        constants: &[u32],
        grid: Grid,
        arguments: &A,
    ) -> Result<()> {
        const { assert!(size_of::<A>() <= MOST_ARGUMENT_BYTES && size_of::<A>().is_multiple_of(8)) };
        // SAFETY: the caller's promise.
        unsafe { self.launch_bytes(A::kernel().variant(constants), grid, bytes_of(arguments)) }
    }

    pub unsafe fn launch_bytes(
        &mut self,
        variant: Variant,
        grid: Grid,
        arguments: &[u8],
    ) -> Result<()> {
        let Stream { device, handle, .. } = &**self.stream;
        let (name, end) = (variant.kernel().name, grid.first_group + grid.groups);
        let end = u32::try_from(end).map_err(|_| {
            error!(Unsupported, "{name} needs {end} workgroups; the limit is 2^32 - 1")
        })?;
        if grid.groups == 0 {
            return Ok(());
        }
        let room = self.room_for_arguments(arguments.len())?;
        let mut arguments = arguments;
        if let Some(pointer) = &room {
            // SAFETY: there is room, and the stream's earlier launches finish with it first.
            unsafe { self.upload(*pointer, arguments)? };
            arguments = bytes_of(pointer);
        }
        let parameter = &mut [0; HEADER + MOST_ARGUMENT_BYTES][..HEADER + arguments.len()];
        parameter[HEADER..].copy_from_slice(arguments);
        let most = grid.launch_groups.min(device.sizes.groups);
        for pass in 0..grid.passes.into() {
            for first_group in (grid.first_group as u32..end).step_by(most as usize) {
                let header = Header { first_group, rounds: 2, alarm: device.alarm, pass };
                parameter[..HEADER].copy_from_slice(bytes_of(&header));
                let count = (end - first_group).min(most);
                // SAFETY: the caller's promise.
                unsafe { device.launcher.launch(*handle, variant, count, parameter)? };
            }
        }
        Ok(())
    }

    /// Where arguments of this size go, unless they go in the launch's parameter.
    fn room_for_arguments(&mut self, bytes: usize) -> Result<Option<Address>> {
        if !self.device.limits.push_constants || HEADER + bytes <= PUSH_BYTES {
            return Ok(None);
        }
        let held = self.scratch.arguments.take();
        let memory = held.map_or_else(|| self.device.allocate(MOST_ARGUMENT_BYTES as u64), Ok)?;
        self.keep(&memory);
        Ok(Some(self.scratch.arguments.insert(memory).address))
    }
}

/// Launches that share their arguments.
#[derive(Clone, Copy)]
pub struct Grid {
    /// The number of the first workgroup.
    pub first_group: u64,
    pub groups: u64,
    /// The most workgroups of one launch, if that is under the device's usual number.
    pub launch_groups: u32,
    /// How many times all the workgroups run.
    pub passes: u32,
}

impl Grid {
    pub fn of(groups: u64) -> Self {
        Self { first_group: 0, groups, launch_groups: u32::MAX, passes: 1 }
    }
}

const HEADER: usize = size_of::<Header>();
const MOST_ARGUMENT_BYTES: usize = 1024;

/// The workgroups that have this many threads.
pub fn groups_for(threads: u64) -> u64 {
    threads.div_ceil(THREADS.into())
}

/// What is allocated for so much scratch: up to a quarter more, so that batches which creep up in
/// size seldom allocate.
pub fn scratch_size(bytes: u64) -> u64 {
    bytes.next_multiple_of(bytes.next_power_of_two().div_ceil(8).max(16))
}
