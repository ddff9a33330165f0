//! The types of a tensor's elements, as types that kernels are generic over.

use super::Vector;

/// A type of element in a tensor.
pub trait Element {
    type Bits: Copy + Default;
    unsafe fn load<V: Vector>(from: *const Self::Bits) -> V;
    unsafe fn store<V: Vector>(vector: V, to: *mut Self::Bits);
}

macro_rules! element {
    ($name:ident, $bits:ty, $load:ident, $store:ident) => {
        pub struct $name;

        impl Element for $name {
            type Bits = $bits;

            #[inline(always)]
            unsafe fn load<V: Vector>(from: *const $bits) -> V {
                // SAFETY: the caller keeps the requirement of `Vector`.
                unsafe { V::$load(from) }
            }

            #[inline(always)]
            unsafe fn store<V: Vector>(vector: V, to: *mut $bits) {
                // SAFETY: as for `load`.
                unsafe { vector.$store(to) }
            }
        }
    };
}

element!(F32, f32, load, store);
element!(F16, u16, load_f16, store_f16);
element!(Bf16, u16, load_bf16, store_bf16);

/// Evaluates `$body` with `$name` as the [`Element`] for a type of floating-point number.
macro_rules! with_element {
    ($dtype:expr, $name:ident => $body:expr) => {
        match $dtype {
            hashaccel_core::DType::F16 => with_element!(@ F16, $name, $body),
            hashaccel_core::DType::BF16 => with_element!(@ Bf16, $name, $body),
            _ => with_element!(@ F32, $name, $body),
        }
    };
    (@ $element:ident, $name:ident, $body:expr) => {{
        type $name = super::element::$element;
        $body
    }};
}
pub(super) use with_element;
