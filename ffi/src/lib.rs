//! The C interface of hashaccel. `include/hashaccel.h` is generated from this crate.
//!
//! The conventions of every function, which are also what makes each safe to call, are stated once,
//! in `cbindgen.toml`. A pointer is null or points to what its type and documentation say.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod array;
mod attention;
mod boundary;
mod device;
mod interop;
mod mask;
mod path;
mod plan;
mod scratch;
mod table;
mod vulkan;

#[cfg(not(target_pointer_width = "64"))]
compile_error!("the C interface's structs are laid out for 64-bit pointers");
