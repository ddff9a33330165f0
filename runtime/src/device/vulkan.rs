//! The caller's own Vulkan device.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use hashaccel_core::{Result, ensure, foreign, op};

use super::backends::DEFAULT;
use super::driver::Driver;
use super::{Backends, Device};

/// The caller's Vulkan handles. First ask for its [`requirements`](Self::requirements), then make the
/// [`device`](Self::device) with those, and pass the whole to [`Device::from_vulkan`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct VulkanDevice(foreign::Vulkan);

/// What a `VkDevice` must be made with. The names are C strings that live for ever.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct VulkanRequirements {
    /// The least `apiVersion` of the instance.
    pub api_version: u32,
    /// The family of queues that suits best. Any that computes will do.
    pub queue_family: u32,
    /// The features to enable, by their names in the specification.
    pub features: &'static [*const c_char],
    /// The device extensions to enable.
    pub extensions: &'static [*const c_char],
}

impl VulkanDevice {
    /// A `VkInstance` made for Vulkan 1.2 or later, and one of its `VkPhysicalDevice`s.
    pub fn new(instance: *mut c_void, physical_device: *mut c_void) -> Self {
        let (instance, physical_device) = (instance as u64, physical_device as u64);
        Self(foreign::Vulkan { instance, physical_device, ..Default::default() })
    }

    /// The instance's `vkGetInstanceProcAddr`, if that is not the system loader's.
    pub fn loader(self, get_instance_proc_addr: *const c_void) -> Self {
        Self(foreign::Vulkan { get_instance_proc_addr: get_instance_proc_addr as u64, ..self.0 })
    }

    /// The `VkDevice`, and the `VkDeviceCreateInfo` that it was made with.
    pub fn device(self, device: *mut c_void, create_info: *const c_void) -> Self {
        Self(foreign::Vulkan { device: device as u64, create_info: create_info as u64, ..self.0 })
    }

    /// The queue to share, by default the first of family 0.
    pub fn queue(self, queue_family: u32, queue_index: u32) -> Self {
        Self(foreign::Vulkan { queue_family, queue_index, ..self.0 })
    }

    /// What to make the device with, or why the physical device will not do.
    ///
    /// Unless `features` is null, this also turns the features on in it. It is a
    /// `VkPhysicalDeviceFeatures2` whose chain has a `VkPhysicalDeviceVulkan12Features`, or the
    /// structs that that replaces.
    ///
    /// # Safety
    /// The loader, instance and physical device are valid, and so is `features`, whose chain is writable.
    pub unsafe fn requirements(self, features: *mut c_void) -> Result<VulkanRequirements> {
        // SAFETY: the caller's promise.
        unsafe { DEFAULT.vulkan_requirements(self, features) }
    }

    fn checked(self) -> Result<foreign::Vulkan> {
        ensure!(self.0.instance != 0, InvalidArgument, "instance is null");
        ensure!(self.0.physical_device != 0, InvalidArgument, "physical_device is null");
        Ok(self.0)
    }
}

impl Device {
    /// Works on the caller's `VkDevice`, and submits to its queue. `docs/interop.md` has the rules.
    ///
    /// # Safety
    /// - The handles are valid until the result and all that was made on it are dropped. The
    ///   `VkDeviceCreateInfo`, and all that it points to, is valid during this call.
    /// - Nothing else uses the queue during a call on any of those, or while one is dropped.
    pub unsafe fn from_vulkan(vulkan: VulkanDevice) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { DEFAULT.wrap_vulkan(vulkan) }
    }
}

impl Backends {
    /// As [`VulkanDevice::requirements`].
    ///
    /// # Safety
    /// As there.
    pub unsafe fn vulkan_requirements(
        &self,
        vulkan: VulkanDevice,
        features: *mut c_void,
    ) -> Result<VulkanRequirements> {
        let (vulkan, enable) = (vulkan.checked()?, features as u64);
        ensure!(enable.is_multiple_of(8), InvalidArgument, "features is misaligned");
        let question = op::VulkanRequirements { vulkan, enable, ..Default::default() };
        // SAFETY: the caller's promise.
        let answer = unsafe { self.request("vulkan")?.plugin.ask(question)? };
        // SAFETY: a plugin is never unloaded, and its lists are constant.
        let names = |at: u64, count: u64| unsafe {
            let list = std::ptr::slice_from_raw_parts(at as *const *const c_char, count as usize);
            list.as_ref().unwrap_or_default()
        };
        Ok(VulkanRequirements {
            api_version: answer.api_version,
            queue_family: answer.queue_family,
            features: names(answer.features, answer.feature_count),
            extensions: names(answer.extensions, answer.extension_count),
        })
    }

    /// As [`Device::from_vulkan`].
    ///
    /// # Safety
    /// As there.
    pub unsafe fn wrap_vulkan(&self, vulkan: VulkanDevice) -> Result<Device> {
        let vulkan = vulkan.checked()?;
        ensure!(vulkan.device != 0, InvalidArgument, "device is null");
        ensure!(vulkan.create_info != 0, InvalidArgument, "create_info is null");
        ensure!(vulkan.create_info.is_multiple_of(8), InvalidArgument, "create_info is misaligned");
        let mut request = self.request("vulkan")?;
        (request.name, request.open.vulkan) = ("vulkan:borrowed".into(), vulkan);
        Device::on(Arc::new(Driver::open(request, None)?))
    }
}
