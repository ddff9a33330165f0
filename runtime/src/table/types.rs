//! The element type of a Rust key or value.

use std::any::type_name;

use half::{bf16, f16};
use hashaccel_core::DType;

/// The type of the numbers in `T`, if it is one or an array of them, and else `U8`.
///
/// It goes by the type's name so that `T` can be any plain data, another crate's included.
pub fn element_type<T>() -> DType {
    let numbers = [
        (type_name::<i8>(), DType::I8),
        (type_name::<i16>(), DType::I16),
        (type_name::<u16>(), DType::U16),
        (type_name::<i32>(), DType::I32),
        (type_name::<u32>(), DType::U32),
        (type_name::<i64>(), DType::I64),
        (type_name::<u64>(), DType::U64),
        (type_name::<isize>(), if isize::BITS == 64 { DType::I64 } else { DType::I32 }),
        (type_name::<usize>(), if usize::BITS == 64 { DType::U64 } else { DType::U32 }),
        (type_name::<f16>(), DType::F16),
        (type_name::<bf16>(), DType::BF16),
        (type_name::<f32>(), DType::F32),
        (type_name::<f64>(), DType::F64),
    ];
    let element = type_name::<T>().trim_start_matches('[').split(';').next();
    numbers.iter().find(|(name, _)| Some(*name) == element).map_or(DType::U8, |number| number.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_their_arrays_have_a_type_and_the_rest_are_bytes() {
        assert_eq!(element_type::<f64>(), DType::F64);
        assert_eq!(element_type::<[i32; 3]>(), DType::I32);
        assert_eq!(element_type::<[[bf16; 4]; 2]>(), DType::BF16);
        assert_eq!(element_type::<u128>(), DType::U8);
        assert_eq!(element_type::<std::num::Wrapping<[u32; 2]>>(), DType::U8);
    }
}
