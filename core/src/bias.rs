//! What attention adds to its scores.

use bytemuck::{Pod, Zeroable};

use crate::Tensor;

/// What is added to each score, after the softcap. A dense bias of minus infinity masks its pair,
/// whatever K and V hold there. Any finite bias is only a number.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Bias {
    /// `[batch, heads, queries, keys]` in `F32` or the queries' type, or absent.
    pub dense: Tensor,
    /// The length of the head axis: 1, the KV heads or the query heads. Query head `h` of `n` reads
    /// `h / (n / heads)`.
    pub heads: u64,
    /// `[batch, heads]` of `F32`, by query head, or absent: adds `-slope * |i + offset - j|`.
    ///
    /// The offset is the entry's in the plan, which has one even with no causal mask or window. The
    /// distance is found as an integer and then rounded, so a large offset loses nothing near the
    /// diagonal. Slopes are finite, and of any sign.
    pub alibi_slopes: Tensor,
}

impl Bias {
    /// No bias.
    pub const NONE: Self = Self { dense: Tensor::ABSENT, heads: 1, alibi_slopes: Tensor::ABSENT };
}
