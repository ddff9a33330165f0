//! Attention with any mask and bias.

mod bias;
mod forward;
mod mask;
mod plan;
mod strided;
mod tensor;

pub use bias::Bias;
pub use forward::{Attention, Masking, RawAttention};
pub use mask::{Mask, Offset, RawMask, RawOffset};
pub use plan::{Plan, Tiles};
pub use strided::RawTensor;
pub use tensor::{Flag, Float, Tensor, TensorMut};

use hashaccel_core::{Result, ensure};

/// The sizes of the matrices of scores, to which masks and biases broadcast.
#[derive(Clone, Copy, Debug)]
struct Scores {
    batch: u64,
    heads: u64,
    kv_heads: u64,
    queries: u64,
    keys: u64,
}

impl Scores {
    /// From the shapes of Q and K.
    fn new(q: [u64; 4], k: [u64; 4]) -> Result<Self> {
        for (name, shape) in [("q", q), ("k", k)] {
            let fits = shape.iter().all(|&size| size < 1 << 31);
            ensure!(fits, Unsupported, "{name} has shape {shape:?}; each size must be under 2^31");
        }
        let ([batch, heads, queries, _], [kv_batch, kv_heads, keys, _]) = (q, k);
        ensure!(
            kv_batch == batch || kv_batch == 1,
            InvalidArgument,
            "k has a batch of {kv_batch}; it must be that of q, {batch}, or 1"
        );
        ensure!(
            heads.is_multiple_of(kv_heads),
            InvalidArgument,
            "q has {heads} heads, which is not a multiple of the {kv_heads} of k"
        );
        Ok(Self { batch, heads, kv_heads, queries, keys })
    }

    /// Checks that a dense mask or bias broadcasts, and gives the shape of its distinct elements.
    fn broadcast(&self, name: &str, dense: &RawTensor<'_>) -> Result<[u64; 4]> {
        let Self { batch, heads, kv_heads, queries, keys } = *self;
        let allowed = [[batch; 2], [heads, kv_heads], [queries; 2], [keys; 2]];
        ensure!(
            dense.shape.iter().zip(allowed).all(|(size, sizes)| *size == 1 || sizes.contains(size)),
            InvalidArgument,
            "{name} has shape {:?}, which does not broadcast from \
             [{batch} or 1, {heads} or {kv_heads} or 1, {queries} or 1, {keys} or 1]",
            dense.shape
        );
        Ok(dense.distinct_shape())
    }
}
