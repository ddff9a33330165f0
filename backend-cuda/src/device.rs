//! Which cards there are, and what each can do.

use std::ffi::CStr;

use cudarc::driver::sys::{CUdevice, CUdevice_attribute};
use hashaccel_core::{Description, DeviceClass, Result, ensure};
use hashaccel_gpu::Speed;

use crate::driver::{
    Driver, cuDeviceGet, cuDeviceGetAttribute, cuDeviceGetCount, cuDeviceGetName,
    cuDeviceTotalMem_v2,
};
use crate::error::During;

/// A card. Its ordinal is CUDA's, which puts the fastest first, and is the one that PyTorch uses.
pub struct Device {
    /// The driver's handle.
    pub raw: CUdevice,
    /// Its place among the cards.
    pub ordinal: i32,
    /// Its compute capability, such as 90.
    pub architecture: u32,
    /// Whether it has stream-ordered allocation.
    pub has_pools: bool,
    /// The bytes of its memory.
    pub memory: u64,
    /// The bytes of its second-level cache.
    pub cache_bytes: Option<u64>,
    /// The most workgroups along x.
    pub groups: u32,
    /// How fast it is, roughly.
    pub speed: Speed,
    /// Whether it limits a launch's time, as a card with a display does.
    pub has_watchdog: bool,
    label: String,
}

impl Device {
    /// How many cards there are. If there is none, the error says why.
    pub fn count(_: Driver) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the driver has started.
        unsafe { cuDeviceGetCount(&mut count) }.during("count its devices")?;
        ensure!(
            count > 0,
            Unavailable,
            "no CUDA device; check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
        );
        Ok(count as u32)
    }

    /// The card with this ordinal, or `None` past the last. This makes no context.
    pub fn get(driver: Driver, ordinal: u32) -> Result<Option<Self>> {
        use CUdevice_attribute::*;
        const TASK: &str = "describe a device";
        if ordinal >= Self::count(driver)? {
            return Ok(None);
        }
        let (ordinal, mut raw, mut memory, mut name) = (ordinal as i32, 0, 0, [0u8; 128]);
        // SAFETY: the driver has started, and each result has the room that the call needs.
        unsafe {
            cuDeviceGet(&mut raw, ordinal).during(TASK)?;
            cuDeviceTotalMem_v2(&mut memory, raw).during(TASK)?;
            cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, raw).during(TASK)?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: as above.
            unsafe { cuDeviceGetAttribute(&mut value, attribute, raw) }.during(TASK)?;
            Result::<u32>::Ok(value as u32)
        };
        let architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        Ok(Some(Self {
            raw,
            ordinal,
            architecture,
            has_pools: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
            memory: memory as u64,
            cache_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)
                .ok()
                .filter(|&bytes| bytes > 0)
                .map(u64::from),
            groups: attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            speed: match attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? {
                0 => Speed::of_card(memory as u64),
                _ => Speed::Integrated,
            },
            has_watchdog: attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
            label: format!("{name}, sm_{architecture}, CUDA {}", driver.version),
        }))
    }

    /// What users are told of it, with any `advice`.
    pub fn description(&self, advice: Option<String>) -> Description {
        let advice = advice.map(|advice| format!(" ({advice})")).unwrap_or_default();
        Description::new(DeviceClass::GPU, self.memory, &format!("{}{advice}", self.label), "")
    }
}
