//! Structs that start with their own size, so that later releases can add fields at the end.
//!
//! The size is a `u64`. Fields that a shorter, older struct lacks count as zero. A longer, newer
//! struct is accepted as long as the fields that the reader does not know are zero.

use bytemuck::Pod;

use crate::{Result, ensure};

/// No struct will grow past this, so a larger size is a field that was never set.
const LARGEST: u64 = 1 << 14;

/// Copies the struct at `from`. Errors call it `name`.
///
/// # Safety
/// `from` must be null, or readable for 8 bytes and for as many as those 8 say.
pub unsafe fn read<T: Pod>(from: *const T, name: &str) -> Result<T> {
    // SAFETY: the caller's promise.
    let size = unsafe { stated_size(from, name)? };
    // SAFETY: the caller's promise.
    let bytes = unsafe { core::slice::from_raw_parts(from.cast::<u8>(), size) };
    let (known, newer) = bytes.split_at(size.min(size_of::<T>()));
    ensure!(
        newer.iter().all(|&byte| byte == 0),
        Unsupported,
        "{name} sets fields that this release does not know: it has {size} bytes, and {} are known",
        size_of::<T>()
    );
    let mut value = T::zeroed();
    bytemuck::bytes_of_mut(&mut value)[..known.len()].copy_from_slice(known);
    Ok(value)
}

/// Copies the fields of `value` that the struct at `to` has room for, and leaves its size alone.
///
/// # Safety
/// `to` must be null, or writable for 8 bytes and for as many as those 8 say.
pub unsafe fn write<T: Pod>(to: *mut T, value: &T, name: &str) -> Result<()> {
    // SAFETY: the caller's promise.
    let size = unsafe { stated_size(to, name)? };
    let fields = &bytemuck::bytes_of(value)[8..size.min(size_of::<T>())];
    // SAFETY: `fields` ends within `size` bytes, which the caller promises.
    unsafe { to.cast::<u8>().add(8).copy_from(fields.as_ptr(), fields.len()) };
    Ok(())
}

/// The size that the struct at `at` states.
///
/// # Safety
/// `at` must be null, or readable for 8 bytes.
pub unsafe fn stated_size<T>(at: *const T, name: &str) -> Result<usize> {
    ensure!(!at.is_null(), InvalidArgument, "{name} is null");
    // SAFETY: the caller's promise.
    let size = unsafe { at.cast::<u64>().read_unaligned() };
    ensure!(
        (8..=LARGEST).contains(&size) && size.is_multiple_of(8),
        InvalidArgument,
        "{name}.size is {size}; set it to the size of the struct ({} bytes)",
        size_of::<T>()
    );
    Ok(size as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    fn read_three(words: &[u64]) -> Result<[u64; 3]> {
        // SAFETY: no test states a valid size that is larger than its slice.
        unsafe { read(words.as_ptr().cast(), "options") }
    }

    #[test]
    fn missing_fields_read_as_zero() {
        assert_eq!(read_three(&[16, 7, 9]), Ok([16, 7, 0]));
    }

    #[test]
    fn unknown_fields_must_be_zero() {
        assert_eq!(read_three(&[32, 7, 9, 0]), Ok([32, 7, 9]));
        assert_eq!(read_three(&[32, 7, 9, 1]).unwrap_err().kind(), ErrorKind::Unsupported);
    }

    #[test]
    fn an_unset_size_is_refused() {
        for size in [0, 4, 12, u64::MAX - 7] {
            assert_eq!(read_three(&[size]).unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
    }

    #[test]
    fn writing_stops_at_the_stated_size() {
        let mut words = [16u64, 0, 5];
        // SAFETY: `words` has more than the 16 bytes that it states.
        unsafe { write(&raw mut words, &[24, 7, 9], "out") }.unwrap();
        assert_eq!(words, [16, 7, 5]);
    }
}
