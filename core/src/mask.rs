//! Which pairs of query and key attention keeps.

use bytemuck::{Pod, Zeroable};

use crate::{Result, Tensor, ensure};

/// The sizes of a mask, from which the bytes of its plan follow. Each is under 2³¹.
///
/// A part is given if its number of heads is not zero, and the other sizes of an absent part are zero.
/// That number divides `heads`, and head `h` of the plan reads the part's head `h / (heads / own)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct MaskShape {
    /// The batch entries, or 1 if all of them share the mask.
    pub batch: u64,
    /// The most heads of any part, and at least 1. Query head `h` of `n` uses `h / (n / heads)`.
    pub heads: u64,
    /// The queries of each entry, or the most that a packed sequence may have.
    pub queries: u64,
    /// The keys of each entry, or the most that a packed sequence may have.
    pub keys: u64,
    /// 1 if the mask has segments, or else 0.
    pub segments: u64,
    /// The heads of the spans.
    pub span_heads: u64,
    /// The batch entries of [`Mask::keep`] or [`Mask::keep_bits`], whichever has more: `batch` or 1.
    pub keep_batch: u64,
    /// Their heads, likewise.
    pub keep_heads: u64,
    /// Their rows, likewise: `queries` or 1.
    pub keep_queries: u64,
    /// The columns of both: `keys`, or any number with [`Mask::key_starts`].
    pub keep_keys: u64,
    /// The batch entries of [`Mask::blocks`]: `batch` or 1.
    pub block_batch: u64,
    /// Its heads.
    pub block_heads: u64,
    /// The queries of one block, at least 1.
    pub block_queries: u64,
    /// The keys of one block, at least 1.
    pub block_keys: u64,
    /// How many keys each query keeps, which may be zero.
    pub top_k: u64,
    /// The heads of [`Mask::top_k_bias`].
    pub top_k_heads: u64,
    /// Its rows: `queries`, or 1 for a bias per key.
    pub top_k_queries: u64,
}

impl MaskShape {
    /// The rows and columns of [`Mask::blocks`].
    pub fn blocks(&self) -> [u64; 2] {
        let count = |length: u64, size: u64| if size == 0 { 0 } else { length.div_ceil(size) };
        [count(self.queries, self.block_queries), count(self.keys, self.block_keys)]
    }

    /// Checks that a plan made for this shape can be built from a mask of shape `mask`, which must be
    /// no larger in any way. It may lack parts, and its diagonals and lengths are free.
    pub fn check_holds(&self, mask: &Self) -> Result<()> {
        let parts = |shape: &Self| {
            [
                ("segments", shape.segments),
                ("spans", shape.span_heads),
                ("keep", shape.keep_heads),
                ("blocks", shape.block_heads),
                ("top_k", shape.top_k_heads),
            ]
        };
        for ((part, room), (_, needed)) in parts(self).into_iter().zip(parts(mask)) {
            ensure!(
                room != 0 || needed == 0,
                InvalidArgument,
                "the plan is too small: the mask has {part}, and the plan was made without"
            );
        }
        for ((what, room), (_, needed)) in self.sizes().into_iter().zip(mask.sizes()) {
            ensure!(
                needed <= room,
                InvalidArgument,
                "the plan is too small: the mask has {needed} {what}, and the plan was made for {room}"
            );
        }
        Ok(())
    }

    fn sizes(&self) -> [(&'static str, u64); 16] {
        let [block_rows, block_columns] = self.blocks();
        [
            ("batch entries", self.batch),
            ("heads", self.heads),
            ("queries", self.queries),
            ("keys", self.keys),
            ("heads of spans", self.span_heads),
            ("batch entries of keep", self.keep_batch),
            ("heads of keep", self.keep_heads),
            ("rows of keep", self.keep_queries),
            ("columns of keep", self.keep_keys),
            ("batch entries of blocks", self.block_batch),
            ("heads of blocks", self.block_heads),
            ("rows of blocks", block_rows),
            ("columns of blocks", block_columns),
            ("as top_k", self.top_k),
            ("heads in the bias of top_k", self.top_k_heads),
            ("rows in the bias of top_k", self.top_k_queries),
        ]
    }
}

/// A mask keeps query `i` and key `j` when all of its given parts do.
///
/// An absent tensor is a part that was not given, and all zero is the mask that keeps every pair.
/// Integer tensors are `I32` or `I64`. Sizes are those of its [`MaskShape`], and any tensor may have
/// stride 0 on the batch axis.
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
    /// `[batch + 1]`: entry `b` has the packed queries from `q_starts[b]` to `q_starts[b + 1]`, or the
    /// first `q_lengths[b]` of them. Every other part counts positions within the sequence.
    ///
    /// A sequence that is not inside `0..q_rows`, or has no given length and more than the shape's
    /// `queries`, counts as empty and is a fault.
    pub q_starts: Tensor,
    /// The same for keys.
    pub kv_starts: Tensor,
    /// The positions of all packed queries together. Under 2³¹.
    pub q_rows: u64,
    /// The same for keys.
    pub kv_rows: u64,
    /// `[batch, queries]`: keeps pairs whose ids are equal and not negative.
    pub q_segments: Tensor,
    /// `[batch, keys]`: given together with `q_segments`.
    pub kv_segments: Tensor,
    /// `[batch, span_heads, keys]`: keeps `span_starts[j] <= i < span_ends[j]`, for any integers.
    pub span_starts: Tensor,
    /// Given together with `span_starts`, in its shape.
    pub span_ends: Tensor,
    /// `[batch, keep_heads, queries, keep_keys]` of `BOOL`: keeps the pairs that are true.
    pub keep: Tensor,
    /// The length of that head axis, which divides the shape's `keep_heads`.
    pub keep_heads: u64,
    /// `[batch, keep_bits_heads, queries, ⌈keep_keys / 8⌉]` of any one-byte type: the same, with eight
    /// keys in a byte, lowest bit first. Bits past the last column may hold anything.
    pub keep_bits: Tensor,
    /// The length of that head axis, which divides the shape's `keep_heads`.
    pub keep_bits_heads: u64,
    /// `[batch]`: the key that column 0 of `keep` and `keep_bits` stands for. They keep every key
    /// before it, and none past their last column.
    ///
    /// A start outside `0..=keys` leaves the entry no keys, and is a fault.
    pub key_starts: Tensor,
    /// `[batch, block_heads, rows, columns]` of `BOOL`, [as many as](MaskShape::blocks) cover the
    /// matrix: keeps `(i, j)` if `[i / block_queries, j / block_keys]` is true.
    pub blocks: Tensor,
    /// `[batch, top_k_heads, queries, keys]` in `F32`, `F16` or `BF16`: of the keys that the other
    /// parts keep for a query, keeps the `top_k` at which this is largest.
    ///
    /// Ties go to the higher key, and -0 equals +0. NaN and minus infinity are never kept.
    pub top_k_bias: Tensor,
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
