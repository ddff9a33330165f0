//! The caller's own device: what it must be made with, and checking that it was.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;
use std::sync::Arc;

use ash::vk::Handle;
use ash::{khr, vk};
use hashaccel_core::op::VulkanRequirements;
use hashaccel_core::{Result, ensure, error, foreign};

use crate::context::Context;
use crate::device::Device;
use crate::driver::Driver;

const FEATURES: [&CStr; 4] =
    [c"shaderInt64", c"bufferDeviceAddress", c"scalarBlockLayout", c"timelineSemaphore"];
const FEATURE_NAMES: &[*const c_char] =
    &[FEATURES[0].as_ptr(), FEATURES[1].as_ptr(), FEATURES[2].as_ptr(), FEATURES[3].as_ptr()];
/// Vulkan requires it to be enabled wherever it is offered.
const PORTABILITY: &[*const c_char] = &[khr::portability_subset::NAME.as_ptr()];

/// # Safety
/// The operation keeps its rules.
pub unsafe fn requirements(op: &mut VulkanRequirements) -> Result<()> {
    // SAFETY: the caller's promise.
    let (_, device) = unsafe { examine(&op.vulkan)? };
    if op.enable != 0 {
        // A VkPhysicalDeviceFeatures is easily passed in its place, and has no chain to follow.
        ensure!(
            // SAFETY: the caller's promise.
            unsafe { *(op.enable as *const vk::StructureType) }
                == vk::StructureType::PHYSICAL_DEVICE_FEATURES_2,
            InvalidArgument,
            "features is not a VkPhysicalDeviceFeatures2, or its sType is not set"
        );
        // SAFETY: the caller's promise.
        let flags = unsafe { feature_flags(op.enable as _) };
        let missing = names(flags.map(<*mut _>::is_null));
        ensure!(
            missing.is_empty(),
            InvalidArgument,
            "features has no place for {missing}; pass a VkPhysicalDeviceFeatures2 with a \
             VkPhysicalDeviceVulkan12Features in its chain"
        );
        // SAFETY: each is a field of the caller's writable chain.
        flags.into_iter().for_each(|flag| unsafe { flag.write(vk::TRUE) });
    }
    (op.features, op.feature_count) = (FEATURE_NAMES.as_ptr() as u64, FEATURES.len() as u64);
    (op.extensions, op.extension_count) =
        (PORTABILITY.as_ptr() as u64, device.portability_subset.into());
    (op.api_version, op.queue_family) = (vk::API_VERSION_1_2, device.queue_family);
    Ok(())
}

/// # Safety
/// The handles are as their fields say, and outlive the result.
pub unsafe fn borrow(vulkan: &foreign::Vulkan) -> Result<Arc<Context>> {
    let &foreign::Vulkan { queue_family, queue_index, create_info, .. } = vulkan;
    // SAFETY: the caller's promise.
    let ((driver, mut device), info) =
        unsafe { (examine(vulkan)?, &*(create_info as *const vk::DeviceCreateInfo<'_>)) };
    ensure!(
        info.s_type == vk::StructureType::DEVICE_CREATE_INFO,
        InvalidArgument,
        "create_info is not a VkDeviceCreateInfo"
    );
    ensure!(!info.p_queue_create_infos.is_null(), InvalidArgument, "create_info has no queues");
    // SAFETY: a device was made with `info`, so all that it points to is valid, and it has a queue.
    let (enabled, queues, families) = unsafe {
        let mut enabled = feature_flags(info.p_next.cast_mut().cast())
            .map(|flag| flag.as_ref() == Some(&vk::TRUE));
        enabled[0] |=
            info.p_enabled_features.as_ref().is_some_and(|base| base.shader_int64 == vk::TRUE);
        (
            enabled,
            std::slice::from_raw_parts(
                info.p_queue_create_infos,
                info.queue_create_info_count as usize,
            ),
            driver.instance.get_physical_device_queue_family_properties(device.raw),
        )
    };
    let missing = names(enabled.map(|on| !on));
    ensure!(
        missing.is_empty(),
        InvalidArgument,
        "the VkDevice was made without {missing}; enable what the call for requirements lists"
    );
    let exists = queues.iter().any(|made| {
        made.queue_family_index == queue_family
            && queue_index < made.queue_count
            && made.flags.is_empty()
    });
    let family = families.get(queue_family as usize);
    ensure!(
        exists && family.is_some_and(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE)),
        InvalidArgument,
        "the VkDevice has no queue {queue_index} of family {queue_family} that computes"
    );
    (device.queue_family, device.queue_index) = (queue_family, queue_index);
    // SAFETY: the caller's promise, and the checks above.
    Ok(unsafe { Context::borrow(Arc::new(driver), device, vk::Device::from_raw(vulkan.device)) })
}

/// # Safety
/// The loader, the instance and the physical device are as their fields say, and outlive the result.
unsafe fn examine(vulkan: &foreign::Vulkan) -> Result<(Driver, Device)> {
    // SAFETY: the caller's promise.
    unsafe {
        let driver = Driver::borrow(vulkan)?;
        let device = Device::examine(&driver.instance, Handle::from_raw(vulkan.physical_device));
        Ok((driver, device.map_err(|why| error!(Unavailable, "{why}"))?))
    }
}

/// Where a chain of structs has the flag of each of [`FEATURES`], or null.
///
/// # Safety
/// `link` is null, or starts a valid chain.
unsafe fn feature_flags(mut link: *mut vk::BaseOutStructure<'_>) -> [*mut vk::Bool32; 4] {
    use vk::StructureType as Type;
    let [mut int64, mut addresses, mut scalars, mut timelines] = [null_mut(); 4];
    macro_rules! field {
        ($type:ident.$($field:ident).+) => { &raw mut (*link.cast::<vk::$type<'_>>()).$($field).+ };
    }
    while !link.is_null() {
        // SAFETY: the caller's promise, and each struct is of the type that it states.
        unsafe {
            match (*link).s_type {
                Type::PHYSICAL_DEVICE_FEATURES_2 => {
                    int64 = field!(PhysicalDeviceFeatures2.features.shader_int64)
                }
                Type::PHYSICAL_DEVICE_VULKAN_1_2_FEATURES => {
                    addresses = field!(PhysicalDeviceVulkan12Features.buffer_device_address);
                    scalars = field!(PhysicalDeviceVulkan12Features.scalar_block_layout);
                    timelines = field!(PhysicalDeviceVulkan12Features.timeline_semaphore);
                }
                Type::PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES => {
                    addresses =
                        field!(PhysicalDeviceBufferDeviceAddressFeatures.buffer_device_address)
                }
                Type::PHYSICAL_DEVICE_SCALAR_BLOCK_LAYOUT_FEATURES => {
                    scalars = field!(PhysicalDeviceScalarBlockLayoutFeatures.scalar_block_layout)
                }
                Type::PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES => {
                    timelines = field!(PhysicalDeviceTimelineSemaphoreFeatures.timeline_semaphore)
                }
                _ => {}
            }
            link = (*link).p_next;
        }
    }
    [int64, addresses, scalars, timelines]
}

fn names(chosen: [bool; 4]) -> String {
    let names = FEATURES.iter().zip(chosen).filter(|&(_, is_chosen)| is_chosen);
    names.map(|(name, _)| name.to_string_lossy()).collect::<Vec<_>>().join(", ")
}
