//! What attention adds to its scores.

use bytemuck::{Pod, Zeroable};

use crate::Tensor;

/// What is added to each score. A sum of minus infinity masks its pair, whatever K and V hold there.
/// Any finite bias is only a number.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Bias {
    /// `[batch, heads, queries, keys]` in `F32` or the queries' type, or absent.
    pub dense: Tensor,
    /// The length of the head axis: 1, the KV heads or the query heads. Query head `h` of `n` reads
    /// `h / (n / heads)`.
    pub heads: u64,
}
