//! The driver's results as errors.

use ash::prelude::VkResult;
use ash::vk;
use hashaccel_core::{Error, ErrorKind, Result};

/// Names what a driver call was for.
pub trait During<T> {
    /// `task` completes "Vulkan could not".
    fn during(self, task: &str) -> Result<T>;
}

impl<T> During<T> for VkResult<T> {
    fn during(self, task: &str) -> Result<T> {
        self.map_err(|code| failure(code, task))
    }
}

/// The error for a call that gave `code`.
pub fn failure(code: vk::Result, task: &str) -> Error {
    use vk::Result as Code;
    let (kind, advice) = match code {
        Code::ERROR_OUT_OF_HOST_MEMORY
        | Code::ERROR_OUT_OF_DEVICE_MEMORY
        | Code::ERROR_TOO_MANY_OBJECTS => (ErrorKind::OutOfMemory, ""),
        Code::ERROR_INITIALIZATION_FAILED
        | Code::ERROR_INCOMPATIBLE_DRIVER
        | Code::ERROR_LAYER_NOT_PRESENT
        | Code::ERROR_EXTENSION_NOT_PRESENT
        | Code::ERROR_FEATURE_NOT_PRESENT => (ErrorKind::Unavailable, ""),
        Code::ERROR_DEVICE_LOST => {
            (ErrorKind::DeviceFailed, "; the device and its memory are lost, so open it again")
        }
        _ => (ErrorKind::DeviceFailed, "; open the device again, or update its driver"),
    };
    Error::new(kind, format!("Vulkan could not {task}: VK_{code:?}{advice}"))
}
