//! The caller's own Vulkan device, command buffers and buffers.

use std::ffi::{c_char, c_void};
use std::ptr::null;

use hashaccel_core::Result;
use runtime::{Buffer, Stream, VulkanDevice};

use crate::array::hashaccel_buffer;
use crate::boundary::{
    check_size, create, guard, hashaccel_status, plain_data, read, required, write,
};
use crate::device::{backends, hashaccel_device, hashaccel_stream, stream_of};

/// Any function of Vulkan's, as a PFN_vkVoidFunction.
pub type hashaccel_vulkan_function = Option<unsafe extern "C" fn()>;

/// The caller's Vulkan handles.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_vulkan_device {
    /// The size of this struct.
    pub size: u64,
    /// The instance's vkGetInstanceProcAddr, or NULL for that of the system's loader.
    pub get_instance_proc_addr: hashaccel_vulkan_function,
    /// A VkInstance made for Vulkan 1.2 or later.
    pub instance: *mut c_void,
    /// One of its VkPhysicalDevices.
    pub physical_device: *mut c_void,
    /// The VkDevice.
    pub device: *mut c_void,
    /// The VkDeviceCreateInfo that it was made with. It is read only during the call.
    pub create_info: *const c_void,
    /// The family of the queue to share, which must compute.
    pub queue_family: u32,
    /// The queue's index in that family.
    pub queue_index: u32,
}

/// What a VkDevice must be made with. The names live for ever.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_vulkan_requirements {
    /// The size of this struct.
    pub size: u64,
    /// The features to enable, by their names in the specification.
    pub features: *const *const c_char,
    /// The device extensions to enable.
    pub extensions: *const *const c_char,
    /// The length of `features`.
    pub feature_count: u32,
    /// The length of `extensions`.
    pub extension_count: u32,
    /// The least apiVersion of the instance.
    pub api_version: u32,
    /// The family of queues that suits best. Any that computes will do.
    pub queue_family: u32,
}

plain_data!(hashaccel_vulkan_device = 56, hashaccel_vulkan_requirements = 40);

/// # Safety
/// As for [`read`].
unsafe fn handles(vulkan: *const hashaccel_vulkan_device) -> Result<VulkanDevice> {
    // SAFETY: the caller's promise.
    let given = unsafe { read(vulkan, "vulkan")? };
    Ok(VulkanDevice::new(given.instance, given.physical_device)
        .loader(given.get_instance_proc_addr.map_or(null(), |function| function as *const c_void))
        .device(given.device, given.create_info)
        .queue(given.queue_family, given.queue_index))
}

/// Says what to make a VkDevice with, or why the physical device will not do. `vulkan` needs only
/// its instance and physical device.
///
/// Unless `features` is NULL, this also turns the features on in it. It is a VkPhysicalDeviceFeatures2
/// whose chain has a VkPhysicalDeviceVulkan12Features, or the structs that that replaces.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_vulkan_get_requirements(
    vulkan: *const hashaccel_vulkan_device,
    features: *mut c_void,
    requirements: *mut hashaccel_vulkan_requirements,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        check_size(requirements, "requirements")?;
        let needed = backends().vulkan_requirements(handles(vulkan)?, features)?;
        let answer = hashaccel_vulkan_requirements {
            size: 0,
            features: needed.features.as_ptr(),
            extensions: needed.extensions.as_ptr(),
            feature_count: needed.features.len() as u32,
            extension_count: needed.extensions.len() as u32,
            api_version: needed.api_version,
            queue_family: needed.queue_family,
        };
        write(requirements, &answer, "requirements")
    })
}

/// Works on the caller's VkDevice, which must outlive the result and all that is made on it. Any call
/// on those may submit to the queue, so no other thread may use the queue meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_device_wrap_vulkan(
    vulkan: *const hashaccel_vulkan_device,
    device: *mut *mut hashaccel_device,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe { create(device, || backends().wrap_vulkan(handles(vulkan)?).map(Into::into)) }
}

/// Borrows a VkCommandBuffer of a wrapped device. Calls on buffers are then recorded in it, outside
/// any render pass, and those that would wait are refused. Waiting for the result, or reading a buffer
/// on it, follows all that has been submitted to the queue.
///
/// The result and the calls' buffers must outlive every run: see docs/interop.md, also for barriers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_stream_wrap_vulkan(
    device: *const hashaccel_device,
    command_buffer: *mut c_void,
    stream: *mut *mut hashaccel_stream,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(stream, || {
            Stream::from_vulkan(&required(device, "device")?.device, command_buffer).map(Into::into)
        })
    }
}

/// Borrows a part of a bound VkBuffer of a wrapped device. Its size must be a multiple of 4, and its
/// usage include SHADER_DEVICE_ADDRESS, STORAGE_BUFFER, TRANSFER_SRC and TRANSFER_DST. It must outlive
/// the work on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_buffer_wrap_vulkan(
    stream: *const hashaccel_stream,
    vk_buffer: *mut c_void,
    offset: u64,
    bytes: u64,
    buffer: *mut *mut hashaccel_buffer,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(buffer, || {
            Buffer::from_vulkan(stream_of(stream)?, vk_buffer as u64, offset, bytes as usize)
                .map(hashaccel_buffer)
        })
    }
}
