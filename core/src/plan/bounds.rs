//! The parts of a mask that keep one run of keys for each query.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::op::fault;
use crate::{Mask, MaskShape, Tensor};

/// One batch entry keeps `(i, j)` when `i < queries`, `j < keys` and `low <= j - i <= high`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Bounds {
    pub queries: u32,
    pub keys: u32,
    /// Clamped to `-queries..=keys`, which changes no answer.
    pub low: i32,
    /// Clamped likewise.
    pub high: i32,
}

impl Bounds {
    /// The bounds of one batch entry, and the faults found in its lengths.
    ///
    /// # Safety
    /// The mask has this shape, and lies in readable host memory.
    pub unsafe fn new(mask: &Mask, shape: &MaskShape, entry: usize) -> (Self, u32) {
        // SAFETY: the caller's promise.
        let read =
            |part: &Tensor| part.is_present().then(|| unsafe { part.integer([entry, 0, 0, 0]) });
        let mut faults = 0;
        let mut length = |part: &Tensor, most: u64, fault: u32| match read(part) {
            None => most as i64,
            Some(length) if (0..=most as i64).contains(&length) => length,
            Some(_) => {
                faults |= fault;
                0
            }
        };
        let queries = length(&mask.q_lengths, shape.queries, fault::Q_LENGTH);
        let keys = length(&mask.kv_lengths, shape.keys, fault::KV_LENGTH);

        let has = |flag: u64| mask.flags & flag != 0;
        let given = read(&mask.offsets).unwrap_or(mask.offset);
        let given = given.clamp(-Mask::LARGEST_OFFSET, Mask::LARGEST_OFFSET);
        let offset = if has(Mask::BOTTOM_RIGHT) { keys - queries } else { given };
        let low = if has(Mask::LEFT) { offset - mask.left as i64 } else { i64::MIN };
        let high = if has(Mask::RIGHT) { offset + mask.right as i64 } else { i64::MAX };
        let [low, high] = [low, high].map(|side| side.clamp(-queries, keys) as i32);
        (Self { queries: queries as u32, keys: keys as u32, low, high }, faults)
    }

    /// The keys that any of `queries` keeps. `queries` lies within the length, and is not empty.
    #[inline]
    pub fn keys_of(&self, queries: Range<usize>) -> Range<usize> {
        let clamp = |key: i64| key.clamp(0, self.keys as i64) as usize;
        clamp(queries.start as i64 + self.low as i64)..clamp(queries.end as i64 + self.high as i64)
    }

    /// Whether the diagonals keep every pair of these queries and keys, neither of them empty.
    #[inline]
    pub fn keeps_all(&self, queries: &Range<usize>, keys: &Range<usize>) -> bool {
        keys.start as i64 - (queries.end as i64 - 1) >= self.low as i64
            && (keys.end as i64 - 1) - queries.start as i64 <= self.high as i64
    }
}
