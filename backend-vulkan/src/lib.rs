//! The Vulkan backend of hashaccel.
//!
//! It needs Vulkan 1.2 with `bufferDeviceAddress`, `shaderInt64` and `scalarBlockLayout`, and finds
//! the loader at run time. With `HASHACCEL_VULKAN_VALIDATE=1` it runs under the Khronos validation
//! layer: each warning or error is printed to stderr, and fails the next wait or download.

mod context;
mod device;
mod driver;
mod error;
mod foreign;
mod kernels;
mod launcher;
mod matrices;
mod memory;
mod stream;
mod transfer;
mod validation;

use hashaccel_core::plugin::PluginTable;
use hashaccel_core::plugin_table;
use hashaccel_gpu::Gpu;

/// This backend, for the runtime to link or a plugin to export.
pub static PLUGIN: PluginTable = plugin_table!(c"vulkan", Gpu<launcher::Vulkan>);

/// For this crate's tests. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::driver::Driver;
    pub use crate::launcher::Vulkan;
}
