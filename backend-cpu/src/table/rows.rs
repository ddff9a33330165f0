//! The arrays of a batch.

use hashaccel_core::Address;
use hashaccel_core::op::RowMask;

/// A packed array of any alignment, or none.
///
/// Its methods are unsafe for one reason: the array must be there, hold the rows that they name, and
/// have no other thread writing those rows.
#[derive(Clone, Copy)]
pub struct Column {
    /// With an integer here, the compiler would gather and scatter where it can load and store.
    start: *mut u8,
    /// The bytes of a row: 1, 4 or 8.
    pub width: usize,
}

// SAFETY: a column is only an address, and every access through it is unsafe.
unsafe impl Send for Column {}
// SAFETY: as for `Send`.
unsafe impl Sync for Column {}

impl Column {
    pub const NONE: Self = Self { start: std::ptr::null_mut(), width: 0 };

    #[inline(always)]
    pub fn new(address: Address, width: usize) -> Self {
        Self { start: address as *mut u8, width }
    }

    #[inline(always)]
    pub fn of<T>(array: *const T) -> Self {
        Self::new(array as Address, size_of::<T>())
    }

    /// The same array, with its width known to the compiler.
    #[inline(always)]
    pub fn with_width(self, width: usize) -> Self {
        debug_assert!(!self.is_some() || self.width == width);
        Self { width, ..self }
    }

    #[inline(always)]
    pub fn is_some(self) -> bool {
        !self.start.is_null()
    }

    #[inline(always)]
    pub fn at(self, row: usize) -> *mut u8 {
        self.start.wrapping_add(row * self.width)
    }

    /// The rows from `row` on.
    #[inline(always)]
    pub fn skip(self, row: usize) -> Self {
        if self.is_some() { Self { start: self.at(row), ..self } } else { self }
    }

    #[inline(always)]
    pub unsafe fn read(self, row: usize) -> u64 {
        let at = self.at(row);
        // SAFETY: the caller's promise.
        unsafe {
            match self.width {
                8 => at.cast::<u64>().read_unaligned(),
                4 => at.cast::<u32>().read_unaligned().into(),
                _ => at.read().into(),
            }
        }
    }

    /// Writes the low bytes of `word`.
    #[inline(always)]
    pub unsafe fn write(self, row: usize, word: u64) {
        let at = self.at(row);
        // SAFETY: the caller's promise.
        unsafe {
            match self.width {
                8 => at.cast::<u64>().write_unaligned(word),
                4 => at.cast::<u32>().write_unaligned(word as u32),
                _ => at.write(word as u8),
            }
        }
    }

    /// Writes a row of an output, if that is wanted.
    #[inline(always)]
    pub unsafe fn report(self, row: usize, word: u64) {
        if self.is_some() {
            // SAFETY: the caller's promise.
            unsafe { self.write(row, word) }
        }
    }

    /// Sets every byte of an output's first rows, if it is wanted.
    pub unsafe fn fill(self, rows: usize, byte: u8) {
        if self.is_some() {
            // SAFETY: the caller's promise.
            unsafe { self.at(0).write_bytes(byte, rows * self.width) }
        }
    }
}

/// The rows that an operation works on.
#[derive(Clone, Copy)]
pub struct Rows {
    pub len: usize,
    pub keys: Column,
    pub mask: RowMask,
}

impl Rows {
    pub fn unmasked(len: usize, keys: Column) -> Self {
        Self { len, keys, mask: bytemuck::Zeroable::zeroed() }
    }

    /// At most `len` rows, from `start` on.
    pub fn slice(&self, start: usize, len: usize) -> Self {
        let mask = self.mask.skip(start as u64);
        Self { len: len.min(self.len.saturating_sub(start)), keys: self.keys.skip(start), mask }
    }

    /// A bit for each of `len` rows from `start`, set if it takes part.
    ///
    /// # Safety
    /// Those are 1 to 64 of these rows.
    #[inline(always)]
    pub unsafe fn kept(&self, start: usize, len: usize) -> u64 {
        let (bytes, bit) = (self.mask.address as *const u8, start + self.mask.first_bit as usize);
        // SAFETY: the mask covers these rows, and only their bytes are read.
        let bits = unsafe {
            match (self.mask.address, self.mask.is_bitmap) {
                (0, _) => !0,
                (_, 0) => !zero_bytes(bytes.add(start), len),
                _ => {
                    let mut word = [0; 16];
                    bytes.add(bit / 8).copy_to(word.as_mut_ptr(), (bit % 8 + len).div_ceil(8));
                    (u128::from_le_bytes(word) >> (bit % 8)) as u64
                }
            }
        };
        bits & low_bits(len)
    }
}

/// A bit for each of the 1 to 64 bytes at `bytes`, set if it is zero.
pub unsafe fn zero_bytes(bytes: *const u8, len: usize) -> u64 {
    use super::kernel::{Portable, Vector};
    let mut padded = [1; 64];
    // SAFETY: the caller's promise. The portable form runs anywhere.
    unsafe {
        if len == 64 {
            return Portable::equal_bytes(&*bytes.cast(), 0);
        }
        bytes.copy_to(padded.as_mut_ptr(), len);
        Portable::equal_bytes(&padded, 0)
    }
}

/// The lowest `count` bits, for 1 to 64.
#[inline(always)]
pub fn low_bits(count: usize) -> u64 {
    !0 >> (64 - count)
}

/// The places of a word's set bits, lowest first.
pub struct Bits(pub u64);

impl Iterator for Bits {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        if self.0 == 0 {
            return None;
        }
        let place = self.0.trailing_zeros() as usize % 64;
        self.0 &= self.0 - 1;
        Some(place)
    }
}
