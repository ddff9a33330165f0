//! Fetching what is needed next into the cache, a little at a time, while the products run.

use hashaccel_core::{Address, Tensor};

const LINE: u64 = 64;

/// Evenly spaced rows that are still to be fetched.
#[derive(Default)]
pub struct Prefetch {
    next: Address,
    stride: i64,
    bytes: u64,
    left: usize,
    /// The rows for each step.
    pace: usize,
}

impl Prefetch {
    /// Fetches `rows` rows of `length` elements from `index` on, over `steps` steps. Elements that do
    /// not lie together are left to the processor.
    pub fn new(
        tensor: &Tensor,
        index: [usize; 4],
        rows: usize,
        length: usize,
        steps: usize,
    ) -> Self {
        let element = tensor.dtype.bytes();
        Self {
            next: tensor.at(index),
            stride: tensor.strides[2] * element as i64,
            bytes: (length * element) as u64,
            left: if tensor.strides[3] == 1 { rows } else { 0 },
            pace: rows.div_ceil(steps),
        }
    }

    #[inline(always)]
    pub fn step(&mut self) {
        let rows = self.pace.min(self.left);
        self.left -= rows;
        for _ in 0..rows {
            let mut line = self.next & !(LINE - 1);
            while line < self.next + self.bytes {
                fetch::<FAR>(line as *const u8);
                line += LINE;
            }
            self.next = self.next.wrapping_add_signed(self.stride);
        }
    }
}

/// Asks for the line at `at` in the first-level cache.
#[inline(always)]
pub fn fetch_near<T>(at: *const T) {
    fetch::<NEAR>(at.cast());
}

const NEAR: i32 = 3;
/// The second-level cache: the first is too small to hold a tile until its turn.
const FAR: i32 = 2;

#[inline(always)]
#[allow(unused_variables)]
fn fetch<const LEVEL: i32>(at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch of any address has no effect but on time, and every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<LEVEL>(at.cast());
    }
}
