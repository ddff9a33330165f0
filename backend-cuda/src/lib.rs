//! The CUDA backend of hashaccel.
//!
//! It builds with no toolkit, and finds the driver (CUDA 12 or later) and NVRTC (12 or 13) at run
//! time. Each kernel variant is compiled on first use, and cached on disk.
//!
//! - `HASHACCEL_NVRTC` names NVRTC's file or folder, in place of the search.
//! - `HASHACCEL_CACHE_DIR` names the cache's folder, in place of `~/.cache/hashaccel`.

mod compiler;
mod context;
mod device;
mod driver;
mod error;
mod hopper;
mod kernels;
mod launcher;
mod memory;
mod staging;
mod stream;
mod transfer;

use hashaccel_core::plugin::PluginTable;
use hashaccel_core::plugin_table;
use hashaccel_gpu::Gpu;

/// This backend, for the runtime to link or a plugin to export.
pub static PLUGIN: PluginTable = plugin_table!(c"cuda", Gpu<launcher::Cuda>);

/// For this crate's tests. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::compiler::Compiler;
    pub use crate::driver::Version;
    pub use crate::hopper::HOPPER;
    pub use crate::launcher::Cuda;
}
