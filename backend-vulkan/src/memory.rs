//! Allocations. Kernels name them by address, and copies by buffer and offset.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ash::vk;
use gpu_allocator::vulkan::{
    Allocation, AllocationCreateDesc, AllocationScheme, Allocator, AllocatorCreateDesc,
};
use gpu_allocator::{AllocationError, AllocationSizes, MemoryLocation};
use hashaccel_core::op::WrapBuffer;
use hashaccel_core::{Address, ErrorKind, Handle, Result, ensure, error};
use parking_lot::{Mutex, RwLock};

use crate::context::Context;
use crate::error::During;
use crate::stream::{Queue, Serial};

/// Vulkan promises no such alignment of a buffer's address, so each is longer by this much.
pub const ALIGNMENT: u64 = 64;

/// The device's memory.
pub struct Memory {
    heap: Arc<Heap>,
    live: RwLock<BTreeMap<Address, Buffer>>,
    /// The caller's buffers, by their loans. They may overlap.
    borrowed: RwLock<BTreeMap<Handle, WrapBuffer>>,
    /// Freed buffers, each with the last submission that may use it, oldest first.
    retired: Mutex<VecDeque<(Serial, Buffer)>>,
}

struct Heap {
    allocator: Mutex<Allocator>,
    /// The bytes of all device-local buffers. Drivers let a heap overflow, and then page or crash.
    used: AtomicU64,
    context: Arc<Context>,
}

/// A buffer with its memory. Dropping it frees both at once, so no work may still use it.
pub struct Buffer {
    /// The buffer.
    pub raw: vk::Buffer,
    /// Its memory.
    pub allocation: Allocation,
    address: Address,
    /// Its share of [`Heap::used`].
    device_bytes: u64,
    heap: Arc<Heap>,
}

/// A byte of a buffer.
#[derive(Clone, Copy)]
pub struct Place {
    /// The buffer.
    pub buffer: vk::Buffer,
    /// The bytes before it.
    pub offset: u64,
}

impl Memory {
    /// Starts with nothing allocated.
    pub fn new(context: Arc<Context>) -> Result<Self> {
        const MIB: u64 = 1 << 20;
        let allocator = Allocator::new(&AllocatorCreateDesc {
            instance: context.driver.instance.clone(),
            device: ash::Device::clone(&context),
            physical_device: context.device.raw,
            debug_settings: Default::default(),
            buffer_device_address: true,
            allocation_sizes: AllocationSizes::new(16 * MIB, 16 * MIB)
                .with_max_device_memblock_size(128 * MIB),
        })
        .map_err(|cause| error!(Unavailable, "Vulkan's memory cannot be managed: {cause}"))?;
        let heap = Heap { allocator: Mutex::new(allocator), used: AtomicU64::new(0), context };
        Ok(Self {
            heap: Arc::new(heap),
            live: Default::default(),
            borrowed: Default::default(),
            retired: Default::default(),
        })
    }

    /// Allocates device-local memory. When that runs short, it waits for the pending frees.
    pub fn allocate(&self, queue: &Queue, bytes: u64) -> Result<Address> {
        let limit = self.heap.context.device.largest_allocation;
        ensure!(
            bytes <= limit,
            OutOfMemory,
            "cannot allocate {bytes} bytes: this Vulkan device's limit for one allocation is \
             {limit} bytes"
        );
        self.collect(queue)?;
        let buffer = match self.device_buffer(bytes) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                let last = self.retired.lock().back().map_or(0, |&(serial, _)| serial);
                queue.wait(last)?;
                self.collect(queue)?;
                self.device_buffer(bytes)?
            }
            result => result?,
        };
        let address = buffer.address.next_multiple_of(ALIGNMENT);
        self.live.write().insert(address, buffer);
        Ok(address)
    }

    /// Frees an allocation once the work submitted so far is done.
    pub fn free(&self, queue: &Queue, address: Address) {
        let Some(buffer) = self.live.write().remove(&address) else { return };
        let mut retired = self.retired.lock();
        retired.push_back((queue.submitted(), buffer));
        drop(retired);
        // A lost device is reported by the next call that can fail.
        let _ = self.collect(queue);
    }

    /// Releases the freed buffers that no work uses any more.
    pub fn collect(&self, queue: &Queue) -> Result<()> {
        let mut retired = self.retired.lock();
        if !retired.is_empty() {
            let completed = queue.completed()?;
            while retired.pop_front_if(|(serial, _)| *serial <= completed).is_some() {}
        }
        Ok(())
    }

    /// Lets copies reach a part of the caller's buffer.
    ///
    /// # Safety
    /// The buffer is of this device, is bound, and has a device address.
    pub unsafe fn borrow(&self, op: &mut WrapBuffer) -> Result<()> {
        let (context, buffer) = (&self.heap.context, vk::Handle::from_raw(op.raw));
        let (offset, bytes) = (op.offset, op.bytes);
        // SAFETY: the caller's promise.
        let (room, start) = unsafe {
            let info = vk::BufferDeviceAddressInfo::default().buffer(buffer);
            (
                context.get_buffer_memory_requirements(buffer).size,
                context.get_buffer_device_address(&info),
            )
        };
        ensure!(
            offset.checked_add(bytes).is_some_and(|end| end <= room),
            InvalidArgument,
            "{bytes} bytes from offset {offset} are not within the VkBuffer, which has at most {room}"
        );
        let mut borrowed = self.borrowed.write();
        op.loan = borrowed.last_key_value().map_or(1, |(last, _)| last + 1);
        op.address = start + offset;
        borrowed.insert(op.loan, *op);
        Ok(())
    }

    /// Forgets a buffer of the caller's.
    pub fn release(&self, loan: Handle) {
        self.borrowed.write().remove(&loan);
    }

    /// Where the `bytes` at `address` lie.
    pub fn locate(&self, address: Address, bytes: u64) -> Result<Place> {
        let live = self.live.read();
        let place = live.range(..=address).next_back().and_then(|(_, buffer)| {
            let offset = address - buffer.address;
            (offset.checked_add(bytes)? <= buffer.device_bytes)
                .then_some(Place { buffer: buffer.raw, offset })
        });
        let borrowed = || {
            self.borrowed.read().values().find_map(|part| {
                let within = address.checked_sub(part.address)?;
                (within.checked_add(bytes)? <= part.bytes).then(|| Place {
                    buffer: vk::Handle::from_raw(part.raw),
                    offset: part.offset + within,
                })
            })
        };
        place.or_else(borrowed).ok_or_else(|| {
            error!(
                InvalidArgument,
                "the {bytes} bytes at {address:#x} are not in one allocation or wrapped VkBuffer"
            )
        })
    }

    /// A mapped buffer to copy through.
    ///
    /// The allocator picks only coherent memory for this location, cached where there is such, and
    /// every device has some. So no range is ever flushed or invalidated.
    pub fn staging_buffer(&self, bytes: u64) -> Result<Buffer> {
        let mut buffer = self.empty_buffer(0);
        buffer.create(bytes, vk::BufferUsageFlags::empty(), MemoryLocation::GpuToCpu)?;
        Ok(buffer)
    }

    fn device_buffer(&self, bytes: u64) -> Result<Buffer> {
        let (context, padded) = (&self.heap.context, bytes + ALIGNMENT);
        let total = context.device.memory;
        let claim = |used: u64| Some(used + padded).filter(|&sum| sum <= total);
        self.heap.used.fetch_update(Relaxed, Relaxed, claim).map_err(|used| {
            error!(
                OutOfMemory,
                "cannot allocate {bytes} bytes: {used} are in use, and this Vulkan device's \
                 memory is limited to {total} bytes"
            )
        })?;
        let mut buffer = self.empty_buffer(padded);
        let usage =
            vk::BufferUsageFlags::STORAGE_BUFFER | vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS;
        buffer.create(padded, usage, MemoryLocation::GpuOnly)?;
        let info = vk::BufferDeviceAddressInfo::default().buffer(buffer.raw);
        // SAFETY: the buffer is bound, and has the usage for this.
        buffer.address = unsafe { context.get_buffer_device_address(&info) };
        Ok(buffer)
    }

    fn empty_buffer(&self, device_bytes: u64) -> Buffer {
        let (raw, allocation) = Default::default();
        Buffer { raw, allocation, address: 0, device_bytes, heap: self.heap.clone() }
    }
}

impl Buffer {
    /// Fills in an empty buffer, which cleans up after a failure when it is dropped.
    fn create(
        &mut self,
        bytes: u64,
        usage: vk::BufferUsageFlags,
        location: MemoryLocation,
    ) -> Result<()> {
        let context = &self.heap.context;
        let usage = usage | vk::BufferUsageFlags::TRANSFER_SRC | vk::BufferUsageFlags::TRANSFER_DST;
        let info = vk::BufferCreateInfo::default().size(bytes).usage(usage);
        // SAFETY: the size is within the device's limit, and the buffer is queried once it exists.
        let requirements = unsafe {
            self.raw = context.create_buffer(&info, None).during("make a buffer")?;
            context.get_buffer_memory_requirements(self.raw)
        };
        let request = AllocationCreateDesc {
            name: "",
            requirements,
            location,
            linear: true,
            allocation_scheme: AllocationScheme::GpuAllocatorManaged,
        };
        self.allocation =
            self.heap.allocator.lock().allocate(&request).map_err(|cause| match cause {
                AllocationError::OutOfMemory | AllocationError::FailedToMap(_) => error!(
                    OutOfMemory,
                    "cannot allocate {bytes} bytes: too little is free of this Vulkan device's \
                     memory, which is limited to {} bytes",
                    context.device.memory
                ),
                // The allocator keeps only the text of the driver's other two shortages.
                AllocationError::Internal(text)
                    if text.contains("OUT_OF_HOST_MEMORY") || text.contains("TOO_MANY_OBJECTS") =>
                {
                    error!(OutOfMemory, "cannot allocate {bytes} bytes: {text}")
                }
                _ => error!(DeviceFailed, "Vulkan could not allocate {bytes} bytes: {cause}"),
            })?;
        // SAFETY: the allocation meets the buffer's requirements, and is this buffer's alone.
        unsafe {
            context.bind_buffer_memory(self.raw, self.allocation.memory(), self.allocation.offset())
        }
        .during("bind a buffer's memory")
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: no work uses the buffer. Destroying a null handle does nothing.
        unsafe { self.heap.context.destroy_buffer(self.raw, None) };
        let _ = self.heap.allocator.lock().free(std::mem::take(&mut self.allocation));
        self.heap.used.fetch_sub(self.device_bytes, Relaxed);
    }
}
