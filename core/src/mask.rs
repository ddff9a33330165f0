//! Which pairs of query and key attention keeps.

use bytemuck::{Pod, Zeroable};

use crate::Tensor;

/// The sizes of a mask, from which the bytes of its plan follow. Each is under 2³¹.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct MaskShape {
    /// The batch entries, or 1 if all of them share the mask.
    pub batch: u64,
    /// The heads of [`Mask::keep`], or 1. Query head `h` of `n` uses `h / (n / heads)`.
    pub heads: u64,
    /// The queries of each entry.
    pub queries: u64,
    /// The keys of each entry.
    pub keys: u64,
    /// The batch entries of [`Mask::keep`]: `batch`, 1, or 0 without it.
    pub keep_batch: u64,
    /// The rows of [`Mask::keep`]: `queries`, 1, or 0 without it.
    pub keep_queries: u64,
    /// 1 if the mask has segments, or else 0.
    pub segments: u64,
}

/// A mask keeps query `i` and key `j` when all of its given parts do.
///
/// Integer tensors are `I32` or `I64`, and an absent tensor is a part that was not given.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Mask {
    /// A sum of [`Self::LEFT`], [`Self::RIGHT`] and [`Self::BOTTOM_RIGHT`].
    pub flags: u64,
    /// How far before the diagonal a key may lie. Under 2⁶¹.
    pub left: u64,
    /// How far past the diagonal a key may lie: 0 for a causal mask. Under 2⁶¹.
    pub right: u64,
    /// The diagonal is `j = i + offset`. It counts as clamped to ±[`Self::LARGEST_OFFSET`].
    pub offset: i64,
    /// `[batch]`: each entry's own offset, in place of `offset`.
    pub offsets: Tensor,
    /// `[batch]`: keeps `i < q_lengths`. A length out of range counts as 0, and is a fault.
    pub q_lengths: Tensor,
    /// `[batch]`: keeps `j < kv_lengths`. A length out of range counts as 0, and is a fault.
    pub kv_lengths: Tensor,
    /// `[batch, queries]`: keeps pairs whose ids are equal and not negative.
    pub q_segments: Tensor,
    /// `[batch, keys]`: given together with `q_segments`.
    pub kv_segments: Tensor,
    /// `[batch, heads, queries, keys]` of `BOOL`: keeps the pairs that are true.
    pub keep: Tensor,
}

impl Mask {
    /// Keeps `j >= i + offset - left`.
    pub const LEFT: u64 = 1;
    /// Keeps `j <= i + offset + right`.
    pub const RIGHT: u64 = 2;
    /// Each entry's offset is its KV length minus its query length.
    pub const BOTTOM_RIGHT: u64 = 4;
    /// An offset past this keeps what this one does, and sums with it cannot overflow.
    pub const LARGEST_OFFSET: i64 = 1 << 62;
}
