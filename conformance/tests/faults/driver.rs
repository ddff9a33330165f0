//! The Vulkan backend over a driver that fails on demand, and notes what it is asked.
//!
//! The backend is lent a `VkDevice` with only the features that it requires, and a loader that gives
//! it the functions below in place of the driver's.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex};

use ash::vk::{self, Handle};
use hashaccel::{Backends, Device, Result, VulkanDevice};
use hashaccel_core::plugin::{Message, Open, PluginTable};
use hashaccel_core::{Description, error, foreign};
use hashaccel_vulkan::PLUGIN;
use hashaccel_vulkan::internal::Driver;

use crate::trap::Point;

/// The most workgroups that one submission has held.
pub static MOST_GROUPS: AtomicU64 = AtomicU64::new(0);
/// The most bytes that one submission has filled.
pub static MOST_FILLED: AtomicU64 = AtomicU64::new(0);
/// The `VkDeviceMemory` objects that exist.
pub static BLOCKS: AtomicU64 = AtomicU64::new(0);
/// Any larger buffer is refused.
pub static LARGEST: AtomicU64 = AtomicU64::new(u64::MAX);

static GROUPS: AtomicU64 = AtomicU64::new(0);
static FILLED: AtomicU64 = AtomicU64::new(0);
/// The buffers that exist, and what each is for.
static BUFFERS: Mutex<BTreeMap<vk::Buffer, Point>> = Mutex::new(BTreeMap::new());

/// Opens `vulkan`, with any settings. It is a new device unless one of that name is open.
pub fn open(name: &str) -> Result<Device> {
    HOST.as_ref().map_err(Clone::clone)?;
    BACKENDS.open(name)
}

/// How many buffers of this kind exist.
pub fn buffers(kind: Point) -> u64 {
    BUFFERS.lock().unwrap().values().filter(|&&other| other == kind).count() as u64
}

static BACKENDS: LazyLock<Backends> = LazyLock::new(|| {
    let table = Box::leak(Box::new(PluginTable { open: open_lent, ..PLUGIN }));
    // SAFETY: it is the Vulkan backend.
    unsafe { crate::common::plugins().with_linked("vulkan", table) }
});

/// What is lent, for the life of the process.
struct Host {
    loader: ash::Entry,
    instance: ash::Instance,
    device: ash::Device,
    lent: foreign::Vulkan,
}

static HOST: LazyLock<Result<Host>> = LazyLock::new(|| {
    // The backend's own instance has the validation layer, if that is asked for.
    let instance = Driver::shared()?.instance.clone();
    let since_1_2 = Box::leak(Box::<vk::PhysicalDeviceVulkan12Features>::default());
    let features = Box::leak(Box::new(vk::PhysicalDeviceFeatures2::default().push_next(since_1_2)));
    // SAFETY: the instance is alive, and all that describes the device is kept for good.
    unsafe {
        let ask = |physical: vk::PhysicalDevice| {
            let handles =
                VulkanDevice::new(instance.handle().as_raw() as _, physical.as_raw() as _);
            Some((
                physical,
                BACKENDS.vulkan_requirements(handles, (&raw mut *features).cast()).ok()?,
            ))
        };
        let found =
            instance.enumerate_physical_devices().unwrap_or_default().into_iter().find_map(ask);
        let (physical, needs) =
            found.ok_or_else(|| error!(Unavailable, "no usable Vulkan device"))?;
        let queue = vk::DeviceQueueCreateInfo::default().queue_family_index(needs.queue_family);
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(vec![queue.queue_priorities(&[1.0])].leak())
            .enabled_extension_names(needs.extensions)
            .push_next(features);
        let device = instance.create_device(physical, &info, None).unwrap();
        let lent = foreign::Vulkan {
            get_instance_proc_addr: instance_function as *const () as u64,
            instance: instance.handle().as_raw(),
            physical_device: physical.as_raw(),
            device: device.handle().as_raw(),
            create_info: Box::into_raw(Box::new(info)) as u64,
            queue_family: needs.queue_family,
            ..Default::default()
        };
        Ok(Host { loader: ash::Entry::load().unwrap(), instance, device, lent })
    }
});

fn host() -> &'static Host {
    HOST.as_ref().unwrap()
}

unsafe extern "C" fn open_lent(
    options: *const Open,
    device: *mut *mut c_void,
    description: *mut Description,
    text: *mut Message,
) -> i32 {
    // SAFETY: the caller's promise, and the handles live for ever.
    unsafe { (PLUGIN.open)(&Open { vulkan: host().lent, ..*options }, device, description, text) }
}

unsafe extern "system" fn instance_function(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the caller's promise, and it casts the function back by its name.
    unsafe {
        match CStr::from_ptr(name).to_bytes() {
            b"vkGetDeviceProcAddr" => {
                transmute::<vk::PFN_vkGetDeviceProcAddr, vk::PFN_vkVoidFunction>(device_function)
            }
            _ => host().loader.get_instance_proc_addr(instance, name),
        }
    }
}

/// Defines `device_function`. In each body, `$real` calls the driver's own with the same arguments.
macro_rules! replace {
    ($real:ident; $($name:literal $table:ident.$function:ident($($argument:ident: $type:ty),*)
        $(-> $result:ty)? $body:block)*) => {
        unsafe extern "system" fn device_function(
            device: vk::Device,
            name: *const c_char,
        ) -> vk::PFN_vkVoidFunction {
            $(unsafe extern "system" fn $function($($argument: $type),*) $(-> $result)? {
                // SAFETY: the caller keeps the function's rules.
                let $real = || unsafe { (host().device.$table().$function)($($argument),*) };
                $body
            })*
            // SAFETY: as in `instance_function`.
            unsafe {
                match CStr::from_ptr(name).to_bytes() {
                    $($name => transmute::<*const (), vk::PFN_vkVoidFunction>($function as *const ()),)*
                    _ => host().instance.get_device_proc_addr(device, name),
                }
            }
        }
    };
}

type Callbacks = *const vk::AllocationCallbacks<'static>;

const NO_HOST_MEMORY: vk::Result = vk::Result::ERROR_OUT_OF_HOST_MEMORY;
const NO_MEMORY: vk::Result = vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;

replace! {
    real;

    b"vkCreateBuffer" fp_v1_0.create_buffer(
        device: vk::Device, info: *const vk::BufferCreateInfo<'_>, callbacks: Callbacks, out: *mut vk::Buffer
    ) -> vk::Result {
        // SAFETY: the caller keeps the function's rules.
        let vk::BufferCreateInfo { usage, size, .. } = unsafe { *info };
        let is_staging = !usage.contains(vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS);
        let kind = if is_staging { Point::Staging } else { Point::Memory };
        let result = if kind.fails() || size > LARGEST.load(SeqCst) { NO_MEMORY } else { real() };
        if result == vk::Result::SUCCESS {
            // SAFETY: the driver has written it.
            BUFFERS.lock().unwrap().insert(unsafe { *out }, kind);
        }
        result
    }

    b"vkDestroyBuffer" fp_v1_0.destroy_buffer(device: vk::Device, buffer: vk::Buffer, callbacks: Callbacks) {
        BUFFERS.lock().unwrap().remove(&buffer);
        real();
    }

    b"vkAllocateMemory" fp_v1_0.allocate_memory(
        device: vk::Device, info: *const vk::MemoryAllocateInfo<'_>, callbacks: Callbacks, out: *mut vk::DeviceMemory
    ) -> vk::Result {
        let result = if Point::Block.fails() { NO_HOST_MEMORY } else { real() };
        BLOCKS.fetch_add((result == vk::Result::SUCCESS).into(), SeqCst);
        result
    }

    b"vkFreeMemory" fp_v1_0.free_memory(device: vk::Device, memory: vk::DeviceMemory, callbacks: Callbacks) {
        BLOCKS.fetch_sub(1, SeqCst);
        real();
    }

    b"vkCreateShaderModule" fp_v1_0.create_shader_module(
        device: vk::Device, info: *const vk::ShaderModuleCreateInfo<'_>, callbacks: Callbacks, out: *mut vk::ShaderModule
    ) -> vk::Result {
        if Point::Kernel.fails() { NO_HOST_MEMORY } else { real() }
    }

    b"vkCmdDispatch" fp_v1_0.cmd_dispatch(commands: vk::CommandBuffer, x: u32, y: u32, z: u32) {
        GROUPS.fetch_add(u64::from(x) * u64::from(y) * u64::from(z), SeqCst);
        real();
    }

    b"vkCmdFillBuffer" fp_v1_0.cmd_fill_buffer(
        commands: vk::CommandBuffer, buffer: vk::Buffer, offset: u64, bytes: u64, word: u32
    ) {
        FILLED.fetch_add(bytes, SeqCst);
        real();
    }

    b"vkQueueSubmit" fp_v1_0.queue_submit(
        queue: vk::Queue, count: u32, submissions: *const vk::SubmitInfo<'_>, fence: vk::Fence
    ) -> vk::Result {
        MOST_GROUPS.fetch_max(GROUPS.swap(0, SeqCst), SeqCst);
        MOST_FILLED.fetch_max(FILLED.swap(0, SeqCst), SeqCst);
        if Point::Loss.fails() {
            return vk::Result::ERROR_DEVICE_LOST;
        }
        if Point::Submission.fails() { NO_MEMORY } else { real() }
    }

    b"vkWaitSemaphores" fp_v1_2.wait_semaphores(
        device: vk::Device, info: *const vk::SemaphoreWaitInfo<'_>, nanoseconds: u64
    ) -> vk::Result {
        if Point::Wait.fails() { NO_HOST_MEMORY } else { real() }
    }

    b"vkGetSemaphoreCounterValue" fp_v1_2.get_semaphore_counter_value(
        device: vk::Device, semaphore: vk::Semaphore, out: *mut u64
    ) -> vk::Result {
        if Point::Wait.fails() { NO_HOST_MEMORY } else { real() }
    }
}
