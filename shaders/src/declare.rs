//! Declarations for kernels, generated from Rust's.
//!
//! A `#[repr(C)]` struct without padding has the same layout in C++ and in GLSL's scalar layout.

use bytemuck::Pod;
use hashaccel_core::{DType, Tensor};

/// A type that kernels know too.
pub trait Shared: Pod {
    /// Its name in a kernel.
    const NAME: &'static str;
    /// Its length, if it is an array.
    const LENGTH: Option<usize> = None;

    /// Appends its declaration, after those of its fields, unless `text` has it.
    fn declare(_text: &mut String) {}
}

macro_rules! scalars {
    ($($type:ty = $name:literal),*) => {
        $(impl Shared for $type {
            const NAME: &'static str = $name;
        })*
    };
}

scalars!(u32 = "u32", i32 = "i32", f32 = "f32", u64 = "u64", i64 = "i64", DType = "u32");

impl Shared for [i64; 4] {
    const NAME: &'static str = "i64";
    const LENGTH: Option<usize> = Some(4);
}

/// The line that declares a field, once `text` declares its type.
pub fn field<T: Shared>(text: &mut String, name: &str) -> String {
    T::declare(text);
    let length = T::LENGTH.map(|length| format!("[{length}]")).unwrap_or_default();
    format!("  {} {name}{length};\n", T::NAME)
}

/// The line that declares a constant.
pub fn constant<T: Shared + std::fmt::Display>(name: &str, value: T) -> String {
    let suffix = match T::NAME {
        "u32" => "u",
        "u64" => "UL",
        "i64" => "L",
        _ => "",
    };
    format!("#define {name} {}({value}{suffix})\n", T::NAME)
}

/// Makes a struct known to kernels. It fails to compile unless all its fields are given, in order.
macro_rules! mirror {
    ($($type:ty as $name:ident { $($field:ident: $field_type:ty),* $(,)? })*) => {$(
        const _: () = {
            let mut end = 0;
            $(
                let _: fn($type) -> $field_type = |value| value.$field;
                assert!(std::mem::offset_of!($type, $field) == end);
                end += size_of::<$field_type>();
            )*
            assert!(end == size_of::<$type>());
        };

        impl $crate::declare::Shared for $type {
            const NAME: &'static str = stringify!($name);

            fn declare(text: &mut String) {
                let head = concat!("struct ", stringify!($name), " {\n");
                if !text.contains(head) {
                    let fields = [$($crate::declare::field::<$field_type>(text, stringify!($field))),*];
                    *text += &format!("{head}{}}};\n", fields.concat());
                }
            }
        }
    )*};
}

/// Defines structs for both Rust and kernels.
macro_rules! shared {
    ($($(#[$doc:meta])* struct $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        $crate::declare::mirror!($name as $name { $($field: $type),* });
    )*};
}

/// The text that declares these constants.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        [$($crate::declare::constant(stringify!($name), $value as $type)),*].concat()
    };
}

mirror! {
    Tensor as Tensor { address: u64, strides: [i64; 4], dtype: DType, reserved: u32 }
}

pub(crate) use {constants, mirror, shared};
