//! The arrays of a batch.

use std::mem::MaybeUninit;
use std::ops::Range;

use hashaccel_core::Address;
use hashaccel_core::op::RowMask;

use super::kernel::{equal_bytes_anywhere, prefetch};

/// A packed array of any alignment, or none.
///
/// Its methods are unsafe for one reason: the array must be there, hold the rows that they name, and
/// have no other thread writing those rows.
#[derive(Clone, Copy)]
pub struct Column {
    /// With an integer here, the compiler would gather and scatter where it can load and store.
    start: *mut u8,
    /// The bytes of a row: 1, or whole words. Rows that are read or written as numbers have at most 8.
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

    #[inline(always)]
    pub fn at_pointer(start: *mut u8, width: usize) -> Self {
        Self { start, width }
    }

    /// Memory for a [`scratch`](Self::scratch) array.
    #[inline(always)]
    pub const fn room<T, const ROWS: usize>() -> MaybeUninit<[T; ROWS]> {
        MaybeUninit::uninit()
    }

    /// An array whose rows must be written before they are read.
    #[inline(always)]
    pub fn scratch<T, const ROWS: usize>(room: &mut MaybeUninit<[T; ROWS]>) -> Self {
        Self::at_pointer(room.as_mut_ptr().cast(), size_of::<T>())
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

    /// Reads a row, if the array is there.
    #[inline(always)]
    pub unsafe fn read_or(self, row: usize, otherwise: u64) -> u64 {
        // SAFETY: the caller's promise.
        if self.is_some() { unsafe { self.read(row) } } else { otherwise }
    }

    /// Writes a row of whole words, from elsewhere. Short ones take two moves that may overlap.
    #[inline(always)]
    pub unsafe fn copy_in(self, row: usize, from: *const u8) {
        let (to, width) = (self.at(row), self.width);
        // SAFETY: the caller's promise.
        let ends = |bytes: usize| unsafe {
            to.copy_from_nonoverlapping(from, bytes);
            to.add(width - bytes).copy_from_nonoverlapping(from.add(width - bytes), bytes);
        };
        match width {
            ..8 => ends(4),
            8..16 => ends(8),
            16..=32 => ends(16),
            // SAFETY: the caller's promise.
            _ => unsafe { to.copy_from_nonoverlapping(from, width) },
        }
    }

    /// Of the first `len` rows of an array of bytes, those that are not `byte`.
    #[inline(always)]
    pub unsafe fn rows_without(self, len: usize, byte: u8) -> impl Iterator<Item = usize> {
        (0..len).step_by(64).flat_map(move |start| {
            let len = (len - start).min(64);
            // SAFETY: the caller's promise.
            let equal = unsafe { equal_bytes(self.with_width(1).at(start), len, byte) };
            Bits(!equal & low_bits(len)).map(move |i| start + i)
        })
    }

    /// Of the first `len` rows of an array of bytes, visits each run of those that are `byte`. A visit
    /// may change its own rows.
    pub unsafe fn runs_of(self, len: usize, byte: u8, mut visit: impl FnMut(Range<usize>)) {
        let (bytes, mut start) = (self.with_width(1), 0);
        while start < len {
            let some = (len - start).min(64);
            // SAFETY: the caller's promise.
            unsafe {
                match Bits(equal_bytes(bytes.at(start), some, byte)).next() {
                    None => start += some,
                    Some(first) => {
                        let first = start + first;
                        start = (first..len).find(|&row| *bytes.at(row) != byte).unwrap_or(len);
                        visit(first..start);
                    }
                }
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
                (_, 0) => !equal_bytes(bytes.add(start), len, 0),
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

/// Rows that each change something in a table, in order.
#[derive(Clone, Copy)]
pub struct Targets {
    pub len: usize,
    /// The address of what each changes.
    pub places: Column,
    /// What each brings, if anything.
    pub words: Column,
    /// Their rows, counted from `first_row`. None if they are consecutive.
    pub rows: Column,
    pub first_row: usize,
    /// The place of those that change nothing.
    pub sink: u64,
    pub is_cached: bool,
}

/// Its unsafe methods need the arrays to be there, and an index under `len`.
impl Targets {
    /// How many rows ahead places are prefetched.
    const AHEAD: usize = 24;

    #[inline(always)]
    pub fn sink(&self) -> *mut u8 {
        self.sink as *mut u8
    }

    #[inline(always)]
    pub unsafe fn place(&self, index: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.places.with_width(8).read(index) as *mut u8 }
    }

    #[inline(always)]
    pub unsafe fn row(&self, index: usize) -> usize {
        // SAFETY: the caller's promise.
        self.first_row + unsafe { self.rows.with_width(4).read_or(index, index as u64) } as usize
    }

    /// Visits each index and place.
    #[inline(always)]
    pub unsafe fn for_each(&self, mut visit: impl FnMut(usize, *mut u8)) {
        const GROUP: usize = 8;
        let whole = self.len / GROUP * GROUP;
        // SAFETY: the caller's promise.
        unsafe {
            for first in (0..whole).step_by(GROUP) {
                if !self.is_cached && first + Self::AHEAD < whole {
                    (0..GROUP).for_each(|i| prefetch(self.place(first + Self::AHEAD + i)));
                }
                if self.words.is_some() {
                    // The next chunk's, which would otherwise come only when they are needed.
                    prefetch(self.words.at(first + self.len));
                }
                // A processor that is kept from speculating past stores would otherwise load each
                // place only once it knew the one before.
                let places: [_; GROUP] = std::array::from_fn(|i| self.place(first + i));
                (0..GROUP).for_each(|i| visit(first + i, places[i]));
            }
            (whole..self.len).for_each(|index| visit(index, self.place(index)));
        }
    }
}

/// A bit for each of the 1 to 64 bytes at `bytes`, set if it is `byte`.
#[inline]
pub unsafe fn equal_bytes(bytes: *const u8, len: usize, byte: u8) -> u64 {
    let mut padded = [!byte; 64];
    // SAFETY: the caller's promise.
    unsafe {
        if len == 64 {
            return equal_bytes_anywhere(&*bytes.cast(), byte);
        }
        bytes.copy_to(padded.as_mut_ptr(), len);
        equal_bytes_anywhere(&padded, byte)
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
