//! The operations that a [`Backend`](crate::Backend) runs.
//!
//! An operation is a code and a `#[repr(C)]` struct headed by [its size](crate::sized). A new feature
//! is a new operation, or a new field at the end for which zero means what the struct meant before.
//! Fields marked *Out* are set by the backend.
//!
//! What only the device can see is reported by OR-ing a [`fault`] bit into the `u32` that the
//! operation's `faults` field points to, atomically. The operation itself succeeds.

mod attention;
mod inspect;
mod interop;
mod memory;
mod plan;
mod rows;
mod scratch;
mod table;
mod window;

pub use attention::*;
use bytemuck::Pod;
#[doc(hidden)]
pub use inspect::*;
pub use interop::*;
pub use memory::*;
pub use plan::*;
pub use rows::*;
pub use scratch::*;
pub use table::*;
pub use window::*;

use crate::{Error, Result, error, sized};

/// The bits of an operation's `faults` word.
pub mod fault {
    /// A fixed table refused a row.
    pub const TABLE_FULL: u32 = 1;
    /// A row's start bucket was out of range.
    pub const START_BUCKET: u32 = 8;
    /// An entry of `q_lengths` was out of range.
    pub const Q_LENGTH: u32 = 2;
    /// An entry of `kv_lengths` was out of range.
    pub const KV_LENGTH: u32 = 4;
    /// A page that holds a kept key was out of range.
    pub const PAGE: u32 = 1 << 8;
    /// A sequence of packed queries was out of range, or too long.
    pub const Q_START: u32 = 1 << 9;
    /// A sequence of packed keys was out of range, or too long.
    pub const KV_START: u32 = 1 << 10;
    /// An entry of `key_starts` was out of range.
    pub const KEY_START: u32 = 1 << 11;
}

/// The struct of an operation.
pub trait Operation: Pod {
    /// The number that names it in [`PluginTable::submit`](crate::plugin::PluginTable::submit).
    const CODE: u32;
}

macro_rules! operations {
    ($($(#[$attribute:meta])* $code:literal => $name:ident,)*) => {
        /// Any operation.
        #[derive(Debug)]
        #[non_exhaustive]
        pub enum Op<'a> {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $(#[$attribute])* $name(&'a mut $name),)*
        }

        impl Op<'_> {
            /// The error for a backend that does not run this operation.
            pub fn unsupported(&self) -> Error {
                let name = match self { $(Op::$name(_) => stringify!($name),)* };
                error!(Unsupported, "the backend does not have the operation {name}")
            }
        }

        $(
            impl Operation for $name {
                const CODE: u32 = $code;
            }

            impl Default for $name {
                /// All zero, but for the size.
                fn default() -> Self {
                    Self { size: size_of::<Self>() as u64, ..bytemuck::Zeroable::zeroed() }
                }
            }
        )*

        /// Hands the operation at `at` to `run`, and copies its outputs back.
        ///
        /// # Safety
        /// `at` is a writable struct headed by its size.
        pub(crate) unsafe fn dispatch(
            code: u32,
            at: *mut u8,
            run: &mut dyn FnMut(Op<'_>) -> Result<()>,
        ) -> Result<()> {
            match code {
                $($code => {
                    // SAFETY: the caller's promise.
                    let mut op: $name = unsafe { sized::read(at.cast(), stringify!($name))? };
                    run(Op::$name(&mut op))?;
                    // SAFETY: the caller's promise.
                    unsafe { sized::write(at.cast(), &op, stringify!($name)) }
                })*
                _ => Err(error!(Unsupported, "the backend does not have operation {code}; update its plugin")),
            }
        }
    };
}

operations! {
    0x001 => CreateStream,
    0x002 => DestroyStream,
    0x003 => Upload,
    0x004 => Download,
    0x005 => Zero,
    0x010 => WrapStream,
    0x011 => StreamStatus,
    0x012 => WrapBuffer,
    0x013 => ReleaseBuffer,
    0x014 => VulkanRequirements,
    0x020 => CapScratch,
    0x021 => ScratchStatus,
    0x022 => CountScratch,
    0x100 => CreateTable,
    0x101 => DestroyTable,
    0x102 => TableStatus,
    0x103 => Reserve,
    0x104 => Clear,
    0x105 => Insert,
    0x106 => Find,
    0x107 => Erase,
    0x108 => CountExport,
    0x109 => Export,
    0x10a => MeasureProbes,
    0x10b => TableScratch,
    0x180 => Pack,
    0x181 => Unpack,
    0x182 => AssignShards,
    0x183 => GroupRows,
    0x184 => CountPairs,
    0x185 => EmitPairs,
    0x186 => ReserveSlots,
    0x187 => GroupScratch,
    0x188 => SlotsScratch,
    0x200 => CreatePlan,
    0x201 => DestroyPlan,
    0x202 => BuildPlan,
    0x203 => CountTiles,
    0x204 => Attend,
    0x205 => MapTiles,
    0x210 => AttendBackward,
    0x211 => Merge,
    0x212 => ChoosePath,
    0x213 => AttentionScratch,
    #[doc(hidden)]
    0x8000_0000 => InspectTable,
    #[doc(hidden)]
    0x8000_0001 => InspectPlan,
}
