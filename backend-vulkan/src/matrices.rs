//! Cooperative matrices: which of them a device has, and opening it with them.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use ash::{khr, vk};
use hashaccel_gpu::Matrices;
use hashaccel_shaders::THREADS;
use hashaccel_shaders::matrices::{BF16_SHARED_BYTES, SHAPES, SHARED_BYTES, SUBGROUPS};

use crate::driver::{Driver, lists};

// `VK_KHR_shader_bfloat16` is newer than ash.
const BFLOAT_EXTENSION: &CStr = c"VK_KHR_shader_bfloat16";
const BFLOAT: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);

/// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`.
#[repr(C)]
pub struct BfloatFeatures {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    has_type: vk::Bool32,
    has_dot_product: vk::Bool32,
    has_matrices: vk::Bool32,
}

impl BfloatFeatures {
    fn new(on: bool) -> Self {
        Self {
            s_type: vk::StructureType::from_raw(1_000_141_000),
            p_next: null_mut(),
            has_type: on.into(),
            has_dot_product: vk::FALSE,
            has_matrices: on.into(),
        }
    }
}

// SAFETY: it has the layout of a struct that extends both.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for BfloatFeatures {}
// SAFETY: as above.
unsafe impl vk::ExtendsDeviceCreateInfo for BfloatFeatures {}

/// The features that the kernels need beside `shaderFloat16` and `vulkanMemoryModel`, which are among
/// those of Vulkan 1.2.
pub struct Features {
    matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    subgroups: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    bfloat: Option<BfloatFeatures>,
}

impl Features {
    /// All of them, for these units.
    pub fn of(units: Matrices) -> Self {
        let has_bf16 = matches!(units, Matrices::Cooperative { bf16: Some(_), .. });
        Self {
            matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default()
                .cooperative_matrix(true),
            subgroups: vk::PhysicalDeviceSubgroupSizeControlFeatures::default()
                .subgroup_size_control(true)
                .compute_full_subgroups(true),
            bfloat: has_bf16.then(|| BfloatFeatures::new(true)),
        }
    }

    /// Adds them to a device that is to be made, and their extensions to its list.
    pub fn enable<'a>(
        &'a mut self,
        mut info: vk::DeviceCreateInfo<'a>,
        extensions: &mut Vec<&'static CStr>,
    ) -> vk::DeviceCreateInfo<'a> {
        extensions.push(khr::cooperative_matrix::NAME);
        if let Some(bfloat) = &mut self.bfloat {
            extensions.push(BFLOAT_EXTENSION);
            info = info.push_next(bfloat);
        }
        info.push_next(&mut self.matrices).push_next(&mut self.subgroups)
    }
}

/// The device's units, if the kernels can run on them.
///
/// # Safety
/// `raw` is a device of the driver, whose instance is of Vulkan 1.3.
pub unsafe fn find(driver: &Driver, raw: vk::PhysicalDevice) -> Option<Matrices> {
    let instance = &driver.instance;
    // SAFETY: the caller's promise.
    let (properties, extensions) = unsafe {
        let extensions = instance.enumerate_device_extension_properties(raw).ok()?;
        (instance.get_physical_device_properties(raw), extensions)
    };
    if properties.api_version < vk::API_VERSION_1_3
        || properties.limits.max_compute_shared_memory_size < SHARED_BYTES
        || !lists(&extensions, khr::cooperative_matrix::NAME)
    {
        return None;
    }

    let mut since_1_2 = vk::PhysicalDeviceVulkan12Features::default();
    let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
    let mut bfloat = BfloatFeatures::new(false);
    let mut features =
        vk::PhysicalDeviceFeatures2::default().push_next(&mut since_1_2).push_next(&mut matrices);
    if lists(&extensions, BFLOAT_EXTENSION) {
        features = features.push_next(&mut bfloat);
    }
    let mut usual = vk::PhysicalDeviceSubgroupProperties::default();
    let mut sizes = vk::PhysicalDeviceSubgroupSizeControlProperties::default();
    let mut stages = vk::PhysicalDeviceCooperativeMatrixPropertiesKHR::default();
    let mut limits = vk::PhysicalDeviceProperties2::default()
        .push_next(&mut usual)
        .push_next(&mut sizes)
        .push_next(&mut stages);
    let functions = khr::cooperative_matrix::Instance::new(driver.loader(), instance);
    // SAFETY: the device's version and extensions have each of these structs, and that function.
    let offered = unsafe {
        instance.get_physical_device_features2(raw, &mut features);
        instance.get_physical_device_properties2(raw, &mut limits);
        functions.get_physical_device_cooperative_matrix_properties(raw).ok()?
    };

    // Vulkan 1.3 guarantees the control of subgroups, though not for which stages.
    let needed =
        [matrices.cooperative_matrix, since_1_2.shader_float16, since_1_2.vulkan_memory_model];
    let stages = stages.cooperative_matrix_supported_stages & sizes.required_subgroup_size_stages;
    let subgroup = usual.subgroup_size;
    let is_usable = !needed.contains(&vk::FALSE)
        && stages.contains(vk::ShaderStageFlags::COMPUTE)
        && SUBGROUPS.contains(&subgroup)
        && THREADS / subgroup <= sizes.max_compute_workgroup_subgroups;
    let f16 = best_shape(&offered, vk::ComponentTypeKHR::FLOAT16);
    let has_bf16 = bfloat.has_matrices == vk::TRUE
        && properties.limits.max_compute_shared_memory_size >= BF16_SHARED_BYTES;
    let bf16 = best_shape(&offered, BFLOAT).filter(|_| has_bf16);
    (is_usable && f16.or(bf16).is_some()).then_some(Matrices::Cooperative { subgroup, f16, bf16 })
}

/// The best shape of product from this type to `f32`.
fn best_shape(
    offered: &[vk::CooperativeMatrixPropertiesKHR<'_>],
    element: vk::ComponentTypeKHR,
) -> Option<u32> {
    let sum = vk::ComponentTypeKHR::FLOAT32;
    SHAPES.into_iter().find(|shape| {
        let sizes = shape.to_le_bytes().map(u32::from);
        offered.iter().any(|each| {
            [each.m_size, each.n_size, each.k_size, 0] == sizes
                && [each.a_type, each.b_type, each.c_type, each.result_type]
                    == [element, element, sum, sum]
                && each.scope == vk::ScopeKHR::SUBGROUP
                && each.saturating_accumulation == vk::FALSE
        })
    })
}

#[test]
fn the_largest_shape_that_sums_in_f32_is_chosen() {
    use vk::ComponentTypeKHR as Type;
    let offer = |[m, n, k]: [u32; 3], element, sum| {
        let shaped = vk::CooperativeMatrixPropertiesKHR::default().m_size(m).n_size(n).k_size(k);
        let typed = shaped.a_type(element).b_type(element).c_type(sum).result_type(sum);
        typed.scope(vk::ScopeKHR::SUBGROUP)
    };
    let offered = [
        offer([16, 16, 16], Type::FLOAT16, Type::FLOAT16),
        offer([8, 8, 8], Type::FLOAT16, Type::FLOAT32),
        offer([16, 8, 16], Type::FLOAT16, Type::FLOAT32),
        offer([32, 32, 16], BFLOAT, Type::FLOAT32),
    ];
    assert_eq!(
        best_shape(&offered, Type::FLOAT16),
        Some(hashaccel_shaders::matrices::shape(16, 8, 16))
    );
    assert_eq!(best_shape(&offered, BFLOAT), None);
}
