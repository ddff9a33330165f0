//! What every backend of hashaccel agrees on.
//!
//! A backend implements [`Backend`], which runs the operations in [`op`], and turns that into a
//! function table with [`plugin_table!`]. Programs use the `hashaccel` crate instead.
//!
//! The modules `table` and `plan` define how the backends of this project lay out tables and plans
//! in memory. They are internal: any release may change them.

#![no_std]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod backend;
mod bias;
#[doc(hidden)]
pub mod elf;
mod error;
pub mod foreign;
mod mask;
#[doc(hidden)]
pub mod meter;
pub mod op;
#[doc(hidden)]
pub mod plan;
pub mod plugin;
pub mod sized;
#[doc(hidden)]
pub mod table;
mod tensor;
mod text;

pub use backend::{Address, Backend, Description, DeviceClass, Handle, OpenOptions, Settings};
pub use bias::Bias;
pub use error::{Error, ErrorKind, Result};
pub use mask::{Mask, MaskShape};
pub use tensor::{DType, Tensor};
pub use text::Text;

/// For this crate's macros.
#[doc(hidden)]
pub mod __private {
    pub use alloc::format;
}
