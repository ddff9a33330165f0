//! The logical device. Whatever is made from it keeps it alive.

use std::ops::Deref;
use std::sync::Arc;

use ash::{khr, vk};
use hashaccel_core::Result;
use hashaccel_gpu::Matrices;

use crate::device::Device;
use crate::driver::Driver;
use crate::error::During;
use crate::{matrices, validation};

/// A `VkDevice` with one compute queue. Nothing else in the crate depends on who created it.
pub struct Context {
    raw: ash::Device,
    /// Whether it is the caller's.
    pub is_borrowed: bool,
    /// The physical device.
    pub device: Device,
    /// Its matrix units, whether or not it was opened to use them. The caller's device has none.
    pub matrices: Option<Matrices>,
    /// The instance.
    pub driver: Arc<Driver>,
}

impl Context {
    /// Opens `device` with the features that the portable kernels need, and perhaps those of its matrix
    /// units.
    pub fn new(driver: Arc<Driver>, device: Device, uses_matrices: bool) -> Result<Arc<Self>> {
        // A validation layer that is older than the extension fails the very question.
        let may_ask = uses_matrices || !validation::requested();
        // SAFETY: only a borrowed driver may be older, and it opens no device.
        let matrices = may_ask.then(|| unsafe { matrices::find(&driver, device.raw) }).flatten();
        let mut more = matrices.filter(|_| uses_matrices).map(matrices::Features::of);
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(device.queue_family)
            .queue_priorities(&[1.0])];
        let features = vk::PhysicalDeviceFeatures::default().shader_int64(true);
        let mut features_1_2 = vk::PhysicalDeviceVulkan12Features::default()
            .buffer_device_address(true)
            .scalar_block_layout(true)
            .timeline_semaphore(true)
            .shader_float16(more.is_some())
            .vulkan_memory_model(more.is_some());
        let mut extensions = Vec::new();
        extensions.extend(device.portability_subset.then_some(khr::portability_subset::NAME));
        let mut info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_features(&features)
            .push_next(&mut features_1_2);
        if let Some(more) = &mut more {
            info = more.enable(info, &mut extensions);
        }
        let extensions: Vec<_> = extensions.iter().map(|name| name.as_ptr()).collect();
        let info = info.enabled_extension_names(&extensions);
        // SAFETY: a `Device` has these features, this queue family and these extensions.
        let raw = unsafe { driver.instance.create_device(device.raw, &info, None) };
        Ok(Arc::new(Self {
            raw: raw.during("open the device")?,
            is_borrowed: false,
            device,
            matrices,
            driver,
        }))
    }

    /// The caller's device.
    ///
    /// # Safety
    /// `raw` was made on `device`, with its queue and the kernels' features, and outlives the result.
    pub unsafe fn borrow(driver: Arc<Driver>, device: Device, raw: vk::Device) -> Arc<Self> {
        // SAFETY: the caller's promise.
        let raw = unsafe { ash::Device::load(driver.instance.fp_v1_0(), raw) };
        Arc::new(Self { raw, is_borrowed: true, device, matrices: None, driver })
    }
}

impl Deref for Context {
    type Target = ash::Device;

    fn deref(&self) -> &ash::Device {
        &self.raw
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.is_borrowed {
            // SAFETY: every object made from the device held a reference to this, so none is left.
            unsafe { self.raw.destroy_device(None) };
        }
    }
}
