//! Copying the arrays of a mask into the forms that a plan keeps.
//!
//! The unsafe functions here require that what they read lies in readable host memory.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::bits::{bits_where, nonzero_bytes, run_of_bits};
use crate::{Mask, MaskShape, Tensor};

/// What `q_ids` holds for a negative id.
pub const NO_QUERY: i64 = -1;
/// What `kv_ids` holds for one. It differs, so that equal ids are always kept.
pub const NO_KEY: i64 = -2;

/// The ids of some positions within the length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct IdRange {
    /// The least id that is not negative, or `i64::MAX`.
    pub least: i64,
    /// The greatest id, or -1 if that is less.
    pub greatest: i64,
    /// 1 if any id is negative, or else 0.
    pub has_negative: u64,
}

impl IdRange {
    pub(super) fn of(ids: &[i64]) -> Self {
        ids.iter().fold(Self { least: i64::MAX, greatest: -1, has_negative: 0 }, |range, &id| {
            Self {
                least: if id < 0 { range.least } else { range.least.min(id) },
                greatest: range.greatest.max(id),
                has_negative: range.has_negative | (id < 0) as u64,
            }
        })
    }

    /// Whether all of the positions are in one segment.
    #[inline]
    pub(super) fn is_single(&self) -> bool {
        self.least == self.greatest && self.has_negative == 0
    }
}

/// For each key of a word, the queries within the length that its span keeps. An empty span starts at
/// `u32::MAX` and ends at 0, so that it widens no [`SpanRange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Spans {
    pub starts: [u32; 32],
    pub ends: [u32; 32],
}

impl Spans {
    /// The keys whose spans start at or before one query, and end after another.
    #[inline]
    pub(super) fn around(&self, start: usize, end: usize) -> u32 {
        bits_where(|n| (self.starts[n] <= start as u32) & (self.ends[n] > end as u32))
    }

    #[inline]
    pub(super) fn holding(&self, query: usize) -> u32 {
        self.around(query, query)
    }
}

/// The extremes of the spans of some keys within the length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SpanRange {
    pub first_start: u32,
    pub last_start: u32,
    pub first_end: u32,
    pub last_end: u32,
}

impl SpanRange {
    pub(super) fn of(spans: &[Spans], keys: Range<usize>) -> Self {
        let none = Self { first_start: u32::MAX, last_start: 0, first_end: u32::MAX, last_end: 0 };
        keys.fold(none, |range, key| {
            let (start, end) = (spans[key / 32].starts[key % 32], spans[key / 32].ends[key % 32]);
            Self {
                first_start: range.first_start.min(start),
                last_start: range.last_start.max(start),
                first_end: range.first_end.min(end),
                last_end: range.last_end.max(end),
            }
        })
    }
}

pub(super) unsafe fn copy_ids(from: &Tensor, entry: usize, none: i64, ids: &mut [i64]) {
    for (at, id) in ids.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        let given = unsafe { from.integer([entry, at, 0, 0]) };
        *id = if given < 0 { none } else { given };
    }
}

/// Copies the spans of the first `keys` of one entry and head, cut to `queries`.
pub(super) unsafe fn copy_spans(
    mask: &Mask,
    [entry, head]: [usize; 2],
    [queries, keys]: [u32; 2],
    spans: &mut [Spans],
) {
    for key in 0..keys as usize {
        let [start, end] = [&mask.span_starts, &mask.span_ends].map(|side| {
            // SAFETY: the caller's promise.
            unsafe { side.integer([entry, head, key, 0]) }.clamp(0, queries.into()) as u32
        });
        let Spans { starts, ends } = &mut spans[key / 32];
        (starts[key % 32], ends[key % 32]) = if start < end { (start, end) } else { (u32::MAX, 0) };
    }
}

/// Packs one row of `bits`, from either dense mask or both.
#[inline]
pub(super) unsafe fn pack_keep(mask: &Mask, shape: &MaskShape, row: usize, words: &mut [u32]) {
    let (heads, queries) = (shape.keep_heads as usize, shape.keep_queries as usize);
    let (entry, head, query) = (row / queries / heads, row / queries % heads, row % queries);
    let index = |own_heads: u64| [entry, head / (heads / own_heads as usize), query, 0];
    let columns = shape.keep_keys as usize;
    if mask.keep.is_present() {
        // SAFETY: the caller's promise.
        unsafe { pack_bytes(&mask.keep, index(mask.keep_heads), columns, words) };
    } else {
        words.iter_mut().enumerate().for_each(|(n, word)| *word = run_of_bits(&(0..columns), n));
    }
    if mask.keep_bits.is_present() {
        let first = mask.keep_bits.at(index(mask.keep_bits_heads)) as *const u8;
        let (bytes, stride) = (columns.div_ceil(8), mask.keep_bits.strides[3] as isize);
        let whole = if stride == 1 { bytes / 4 } else { 0 };
        for (n, word) in words.iter_mut().enumerate() {
            // SAFETY: the caller's promise, for bytes under `bytes`.
            *word &= u32::from_le_bytes(unsafe {
                if n < whole {
                    first.cast::<[u8; 4]>().add(n).read()
                } else {
                    let byte = |at: usize| *first.offset(at.min(bytes - 1) as isize * stride);
                    core::array::from_fn(|at| byte(4 * n + at))
                }
            });
        }
    }
}

/// Packs the row of bytes that starts at `index`. Bits past the last column are zero.
#[inline]
pub(super) unsafe fn pack_bytes(
    from: &Tensor,
    index: [usize; 4],
    columns: usize,
    words: &mut [u32],
) {
    let (first, stride) = (from.at(index) as *const u8, from.strides[3] as isize);
    let whole = if stride == 1 { columns / 32 } else { 0 };
    for (n, word) in words[..whole].iter_mut().enumerate() {
        // SAFETY: the caller's promise, for columns under `columns`.
        *word = nonzero_bytes(unsafe { first.cast::<[u8; 32]>().add(n).read() });
    }
    for (n, word) in words.iter_mut().enumerate().skip(whole) {
        // SAFETY: as above.
        let kept = |bit| unsafe { *first.offset((32 * n + bit) as isize * stride) != 0 };
        *word =
            (0..(columns - 32 * n).min(32)).fold(0, |word, bit| word | (kept(bit) as u32) << bit);
    }
}
