//! The Vulkan backend of hashaccel.

use hashaccel_core::op::Op;
use hashaccel_core::plugin::PluginTable;
use hashaccel_core::{
    Address, Backend, Description, Handle, Result, Settings, error, plugin_table,
};

/// This backend, for the runtime to link or a plugin to export.
pub static PLUGIN: PluginTable = plugin_table!(c"vulkan", Absent);

enum Absent {}

impl Backend for Absent {
    fn describe(_: u32) -> Result<Option<Description>> {
        Err(error!(Unavailable, "not written yet"))
    }
    fn open(_: u32, _: Settings<'_>) -> Result<(Self, Description)> {
        Err(error!(Unavailable, "not written yet"))
    }
    fn allocate(&self, _: u64) -> Result<Address> {
        match *self {}
    }
    unsafe fn free(&self, _: Address) {}
    unsafe fn submit(&self, _: Handle, _: Op<'_>) -> Result<()> {
        match *self {}
    }
    unsafe fn wait(&self, _: Handle) -> Result<()> {
        match *self {}
    }
}
