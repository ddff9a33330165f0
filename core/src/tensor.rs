//! Strided arrays as backends see them.

use core::fmt;

use bytemuck::{Pod, Zeroable};

use crate::Address;

/// The type of a tensor's elements.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct DType(pub u32);

impl DType {
    /// IEEE single precision.
    pub const F32: Self = Self(1);
    /// IEEE half precision.
    pub const F16: Self = Self(2);
    /// The upper half of an `f32`.
    pub const BF16: Self = Self(3);
    /// A signed 32-bit integer.
    pub const I32: Self = Self(4);
    /// A signed 64-bit integer.
    pub const I64: Self = Self(5);
    /// A byte, true unless it is zero.
    pub const BOOL: Self = Self(6);
    /// IEEE double precision.
    pub const F64: Self = Self(7);
    /// An unsigned 32-bit integer.
    pub const U32: Self = Self(8);
    /// An unsigned 64-bit integer.
    pub const U64: Self = Self(9);
    /// A signed byte.
    pub const I8: Self = Self(10);
    /// An unsigned byte.
    pub const U8: Self = Self(11);
    /// A signed 16-bit integer.
    pub const I16: Self = Self(12);
    /// An unsigned 16-bit integer.
    pub const U16: Self = Self(13);

    /// The bytes of one element, or 0 for an unknown type.
    pub const fn bytes(self) -> usize {
        match self {
            Self::BOOL | Self::I8 | Self::U8 => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
            _ => 0,
        }
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::BOOL => "bool",
            Self::F64 => "f64",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::I16 => "i16",
            Self::U16 => "u16",
            Self(code) => return write!(f, "unknown type {code}"),
        })
    }
}

/// An array of up to four axes. Its shape is given by the operation that holds it.
///
/// A shape of fewer axes names the first ones. An axis that is unused, broadcast or of length 1 has
/// stride 0.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Tensor {
    /// Element `[0, 0, 0, 0]`, aligned for its type. Zero if the tensor is absent or has no elements.
    pub address: Address,
    /// The elements from one index to the next on each axis. They may be negative.
    pub strides: [i64; 4],
    /// The type of the elements. Zero if the tensor is absent.
    pub dtype: DType,
    /// Zero.
    pub reserved: u32,
}

impl Tensor {
    /// A tensor that was not given.
    pub const ABSENT: Self = Self { address: 0, strides: [0; 4], dtype: DType(0), reserved: 0 };

    /// Whether the tensor was given.
    #[inline]
    pub fn is_present(&self) -> bool {
        self.dtype.0 != 0
    }

    /// The address of the element at `index`.
    #[inline]
    pub fn at(&self, index: [usize; 4]) -> Address {
        let elements: i64 = (0..4).map(|axis| index[axis] as i64 * self.strides[axis]).sum();
        self.address.wrapping_add_signed(elements * self.dtype.bytes() as i64)
    }

    /// The element at `index` of an `I32` or `I64` tensor.
    ///
    /// # Safety
    /// The element lies in readable host memory.
    #[inline]
    pub unsafe fn integer(&self, index: [usize; 4]) -> i64 {
        let at = self.at(index);
        // SAFETY: the caller's promise, and a tensor's alignment.
        unsafe {
            if self.dtype == DType::I32 { *(at as *const i32) as i64 } else { *(at as *const i64) }
        }
    }
}
