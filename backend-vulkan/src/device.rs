//! Which devices there are, and which of them can run the kernels.

use ash::{khr, vk};
use hashaccel_core::{Description, DeviceClass, Result, ensure};
use hashaccel_gpu::Speed;

use crate::driver::{Driver, INSTALL, lists};
use crate::error::During;
use crate::memory::ALIGNMENT;

/// A physical device that meets the floor.
pub struct Device {
    /// The driver's handle.
    pub raw: vk::PhysicalDevice,
    /// A family of queues that compute.
    pub queue_family: u32,
    /// The queue to use in it.
    pub queue_index: u32,
    /// Whether it is Vulkan on top of another API, as MoltenVK is.
    pub portability_subset: bool,
    /// The bytes of its largest device-local heap.
    pub memory: u64,
    /// The most bytes of one allocation.
    pub largest_allocation: u64,
    /// The most workgroups along x.
    pub groups: u32,
    /// Whether it may load from an address that all invocations share, in a branch that none takes.
    pub loads_unguarded: bool,
    kind: vk::PhysicalDeviceType,
    label: String,
}

impl Device {
    /// The usable devices, the best first. If there is none, the error says why.
    pub fn all(driver: &Driver) -> Result<Vec<Self>> {
        // SAFETY: the instance is alive.
        let found = match unsafe { driver.instance.enumerate_physical_devices() } {
            // The loader's answer when no installed driver finds its hardware.
            Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Vec::new(),
            found => found.during("list its devices")?,
        };
        let (mut devices, mut refusals) = (Vec::new(), String::new());
        for raw in found {
            // SAFETY: the instance has just listed it.
            match unsafe { Self::examine(&driver.instance, raw) } {
                Ok(device) => devices.push(device),
                Err(why) => refusals += &format!(" ({why})"),
            }
        }
        ensure!(!devices.is_empty(), Unavailable, "no usable Vulkan device{refusals}; {INSTALL}");
        devices.sort_by_key(|device| rank(device.kind));
        Ok(devices)
    }

    /// What users are told of it.
    pub fn description(&self) -> Description {
        let software = self.kind == vk::PhysicalDeviceType::CPU;
        let class = if software { DeviceClass::SOFTWARE_GPU } else { DeviceClass::GPU };
        Description::new(class, self.memory, &self.label, "")
    }

    /// How fast it is, roughly.
    pub fn speed(&self) -> Speed {
        match self.kind {
            vk::PhysicalDeviceType::CPU => Speed::Software,
            vk::PhysicalDeviceType::DISCRETE_GPU => Speed::of_card(self.memory),
            _ => Speed::Integrated,
        }
    }

    /// The device, or why it is not usable.
    ///
    /// # Safety
    /// `raw` is a device of `instance`.
    pub unsafe fn examine(
        instance: &ash::Instance,
        raw: vk::PhysicalDevice,
    ) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        let (properties, memory, families, extensions) = unsafe {
            (
                instance.get_physical_device_properties(raw),
                instance.get_physical_device_memory_properties(raw),
                instance.get_physical_device_queue_family_properties(raw),
                instance.enumerate_device_extension_properties(raw).unwrap_or_default(),
            )
        };
        let name = properties.device_name_as_c_str().unwrap_or_default().to_string_lossy();
        if properties.api_version < vk::API_VERSION_1_2 {
            return Err(format!("{name} lacks Vulkan 1.2"));
        }

        let mut features_1_2 = vk::PhysicalDeviceVulkan12Features::default();
        let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut features_1_2);
        let mut limits_1_1 = vk::PhysicalDeviceMaintenance3Properties::default();
        let mut limits_1_3 = vk::PhysicalDeviceMaintenance4Properties::default();
        let mut driver = vk::PhysicalDeviceDriverProperties::default();
        let mut more = vk::PhysicalDeviceProperties2::default()
            .push_next(&mut limits_1_1)
            .push_next(&mut driver);
        if properties.api_version >= vk::API_VERSION_1_3 {
            more = more.push_next(&mut limits_1_3);
        }
        // SAFETY: the device's version has each of these structs.
        unsafe {
            instance.get_physical_device_features2(raw, &mut features);
            instance.get_physical_device_properties2(raw, &mut more);
        }
        let missing = missing_features(&{ features.features }, &features_1_2);
        if !missing.is_empty() {
            return Err(format!("{name} lacks {}", missing.join(", ")));
        }

        let queue_family =
            compute_family(&families).ok_or_else(|| format!("{name} has no compute queue"))?;
        let heaps = memory.memory_heaps_as_slice().iter();
        let local = heaps.filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        let memory = local.map(|heap| heap.size).max().unwrap_or(0);
        let limits = [limits_1_1.max_memory_allocation_size, limits_1_3.max_buffer_size];
        let largest = limits.into_iter().filter(|&limit| limit != 0).fold(memory, u64::min);
        let [driver_name, release] = [driver.driver_name_as_c_str(), driver.driver_info_as_c_str()]
            .map(|text| text.unwrap_or_default().to_string_lossy());
        Ok(Self {
            raw,
            queue_family: queue_family as u32,
            queue_index: 0,
            portability_subset: lists(&extensions, khr::portability_subset::NAME),
            memory,
            largest_allocation: largest.saturating_sub(ALIGNMENT),
            groups: properties.limits.max_compute_work_group_count[0],
            // Mesa 22 does not, and 26 does. The releases between are not tested.
            loads_unguarded: driver.driver_id == vk::DriverId::MESA_LLVMPIPE
                && !release.starts_with("Mesa 22."),
            kind: properties.device_type,
            label: format!("{name}, {driver_name} {release}"),
        })
    }
}

/// The first family that computes and does not draw, since long work there holds up a desktop less,
/// or else the first that computes.
fn compute_family(families: &[vk::QueueFamilyProperties]) -> Option<usize> {
    let has = |family: usize, flag| families[family].queue_flags.contains(flag);
    (0..families.len())
        .filter(|&family| has(family, vk::QueueFlags::COMPUTE))
        .min_by_key(|&family| has(family, vk::QueueFlags::GRAPHICS))
}

fn missing_features(
    base: &vk::PhysicalDeviceFeatures,
    since_1_2: &vk::PhysicalDeviceVulkan12Features<'_>,
) -> Vec<&'static str> {
    let floor = [
        ("bufferDeviceAddress", since_1_2.buffer_device_address),
        ("scalarBlockLayout", since_1_2.scalar_block_layout),
        ("shaderInt64", base.shader_int64),
        ("timelineSemaphore", since_1_2.timeline_semaphore),
    ];
    floor.into_iter().filter(|&(_, has)| has == vk::FALSE).map(|(name, _)| name).collect()
}

fn rank(kind: vk::PhysicalDeviceType) -> u8 {
    match kind {
        vk::PhysicalDeviceType::DISCRETE_GPU => 0,
        vk::PhysicalDeviceType::INTEGRATED_GPU => 1,
        vk::PhysicalDeviceType::CPU => 3,
        _ => 2,
    }
}

#[cfg(test)]
mod tests {
    use super::{compute_family, missing_features, vk};

    #[test]
    fn a_family_that_does_not_draw_is_preferred() {
        let (compute, transfer) = (vk::QueueFlags::COMPUTE, vk::QueueFlags::TRANSFER);
        let families = [transfer, compute | vk::QueueFlags::GRAPHICS, compute | transfer, compute]
            .map(|queue_flags| vk::QueueFamilyProperties { queue_flags, ..Default::default() });
        let chosen = [1, 2, 4].map(|count| compute_family(&families[..count]));
        assert_eq!(chosen, [None, Some(1), Some(2)]);
    }

    #[test]
    fn each_missing_feature_is_named() {
        let since_1_2 = vk::PhysicalDeviceVulkan12Features::default()
            .scalar_block_layout(true)
            .timeline_semaphore(true);
        let missing = missing_features(&Default::default(), &since_1_2);
        assert_eq!(missing, ["bufferDeviceAddress", "shaderInt64"]);
    }
}
