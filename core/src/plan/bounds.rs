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
    /// Where the entry's packed queries start, or 0.
    pub q_start: u32,
    /// Where its packed keys start, or 0.
    pub kv_start: u32,
    /// The diagonal is `j = i + offset`, whether or not the mask uses it.
    pub offset: i64,
}

/// What a mask says of the queries, or of the keys.
struct Axis<'a> {
    lengths: &'a Tensor,
    starts: &'a Tensor,
    rows: u64,
    most: u64,
    length_fault: u32,
    start_fault: u32,
}

impl Axis<'_> {
    /// An entry's start and length, and the fault found in them.
    ///
    /// # Safety
    /// As for [`Bounds::new`].
    unsafe fn resolve(&self, entry: usize) -> (i64, i64, u32) {
        // SAFETY: the caller's promise.
        let (given, start, end) = unsafe {
            (read(self.lengths, entry), read(self.starts, entry), read(self.starts, entry + 1))
        };
        let mut most = self.most as i64;
        if let Some((start, end)) = start.zip(end) {
            let is_inside = 0 <= start && start <= end && end <= self.rows as i64;
            if !is_inside || (given.is_none() && end - start > most) {
                return (0, 0, self.start_fault);
            }
            most = most.min(end - start);
        }
        match given.unwrap_or(most) {
            length if (0..=most).contains(&length) => (start.unwrap_or(0), length, 0),
            _ => (start.unwrap_or(0), 0, self.length_fault),
        }
    }
}

/// # Safety
/// The tensor is absent, or has this element in readable host memory.
unsafe fn read(part: &Tensor, entry: usize) -> Option<i64> {
    // SAFETY: the caller's promise.
    part.is_present().then(|| unsafe { part.integer([entry, 0, 0, 0]) })
}

impl Bounds {
    /// The bounds of one batch entry, the first key of its dense mask, and the faults found in them.
    ///
    /// # Safety
    /// The mask has this shape, and lies in readable host memory.
    pub unsafe fn new(mask: &Mask, shape: &MaskShape, entry: usize) -> (Self, u32, u32) {
        let q = Axis {
            lengths: &mask.q_lengths,
            starts: &mask.q_starts,
            rows: mask.q_rows,
            most: shape.queries,
            length_fault: fault::Q_LENGTH,
            start_fault: fault::Q_START,
        };
        let kv = Axis {
            lengths: &mask.kv_lengths,
            starts: &mask.kv_starts,
            rows: mask.kv_rows,
            most: shape.keys,
            length_fault: fault::KV_LENGTH,
            start_fault: fault::KV_START,
        };
        // SAFETY: the caller's promise.
        let ((q_start, queries, q_fault), (kv_start, keys, kv_fault), given, key_start) = unsafe {
            let (given, key_start) = (read(&mask.offsets, entry), read(&mask.key_starts, entry));
            (q.resolve(entry), kv.resolve(entry), given, key_start)
        };
        let (keys, key_start, key_fault) = match key_start.unwrap_or(0) {
            start if start as u64 <= shape.keys => (keys, start as u32, 0),
            _ => (0, 0, fault::KEY_START),
        };

        let has = |flag: u64| mask.flags & flag != 0;
        let given = given.unwrap_or(mask.offset).clamp(-Mask::LARGEST_OFFSET, Mask::LARGEST_OFFSET);
        let offset = if has(Mask::BOTTOM_RIGHT) { keys - queries } else { given };
        let low = if has(Mask::LEFT) { offset - mask.left as i64 } else { i64::MIN };
        let high = if has(Mask::RIGHT) { offset + mask.right as i64 } else { i64::MAX };
        let [low, high] = [low, high].map(|side| side.clamp(-queries, keys) as i32);
        let [queries, keys, q_start, kv_start] =
            [queries, keys, q_start, kv_start].map(|size| size as u32);
        let bounds = Self { queries, keys, low, high, q_start, kv_start, offset };
        (bounds, key_start, q_fault | kv_fault | key_fault)
    }

    /// The keys that any of `queries` keeps. `queries` lies within the length, and is not empty.
    #[inline]
    pub fn keys_of(&self, queries: Range<usize>) -> Range<usize> {
        let clamp = |key: i64| key.clamp(0, self.keys as i64) as usize;
        clamp(queries.start as i64 + self.low as i64)..clamp(queries.end as i64 + self.high as i64)
    }
}
