//! Fetching what is needed next into the cache, a little at a time, while the products run.

use hashaccel_core::{Address, Tensor};

use super::kernels::{PANEL, TILE_KEYS};

const LINE: u64 = 64;

/// Rows that are still to be fetched, the last first.
pub struct Prefetch {
    rows: [(Address, u64); 2 * TILE_KEYS + PANEL],
    count: usize,
    /// The rows for each step.
    pace: usize,
}

impl Prefetch {
    pub fn new() -> Self {
        Self { rows: [(0, 0); _], count: 0, pace: 0 }
    }

    /// Forgets what is left, and sets the rows for each step.
    pub fn restart(&mut self, pace: usize) {
        (self.count, self.pace) = (0, pace);
    }

    /// Adds `length` elements at `start`, if they lie together.
    pub fn push(&mut self, tensor: &Tensor, start: Address, length: usize) {
        if let (1, Some(row)) = (tensor.strides[3], self.rows.get_mut(self.count)) {
            *row = (start & !(LINE - 1), start + (length * tensor.dtype.bytes()) as u64);
            self.count += 1;
        }
    }

    #[inline]
    pub fn step(&mut self) {
        let rest = self.count.saturating_sub(self.pace);
        for &(start, end) in self.rows[rest..self.count].iter().rev() {
            let mut line = start;
            while line < end {
                fetch(line);
                line += LINE;
            }
        }
        self.count = rest;
    }
}

/// Asks for a line in the second-level cache: the first is too small to hold it until its turn.
#[inline(always)]
#[allow(unused_variables)]
fn fetch(line: Address) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect but on time, and every x86-64 has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(line as *const i8);
    }
}
