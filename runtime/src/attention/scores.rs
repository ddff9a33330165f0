//! The sizes of the matrices of scores, to which masks and biases broadcast.

use hashaccel_core::{Result, ensure};

use super::RawTensor;

/// Every size is under this.
pub const SIZE_LIMIT: u64 = 1 << 31;

#[derive(Clone, Copy, Debug, Default)]
pub struct Scores {
    pub batch: u64,
    pub heads: u64,
    pub kv_heads: u64,
    /// Of the longest entry, if they are packed.
    pub queries: u64,
    /// Likewise.
    pub keys: u64,
    /// The positions of Q, if its entries lie end to end.
    pub q_rows: Option<u64>,
    /// The same for K and V.
    pub kv_rows: Option<u64>,
}

/// Sequences that lie end to end in a tensor.
#[derive(Clone, Copy, Debug)]
pub struct Packed {
    pub batch: u64,
    pub longest: u64,
}

impl Scores {
    /// From the shapes of Q and K, and how each is packed.
    pub fn new(q: [u64; 4], k: [u64; 4], packing: [Option<Packed>; 2]) -> Result<Self> {
        let unpacked = |name: &str, shape: [u64; 4], packed: Option<Packed>| {
            check_sizes(name, shape)?;
            let Some(Packed { batch, longest }) = packed else { return Ok(shape) };
            ensure!(
                shape[0] == 1,
                InvalidArgument,
                "{name} has shape {shape:?}; packed, it must be [1, heads, all positions, features]"
            );
            let shape = [batch, shape[1], longest, shape[3]];
            check_sizes(&format!("{name}, unpacked,"), shape).map(|()| shape)
        };
        let [batch, heads, queries, _] = unpacked("q", q, packing[0])?;
        let [kv_batch, kv_heads, keys, _] = unpacked("k", k, packing[1])?;
        let may_share = packing[1].is_none();
        ensure!(
            kv_batch == batch || (kv_batch == 1 && may_share),
            InvalidArgument,
            "k has a batch of {kv_batch}; it must be that of q, {batch}, {}",
            if may_share { "or 1" } else { "so kv_starts needs one element more than that" }
        );
        ensure!(
            heads.is_multiple_of(kv_heads),
            InvalidArgument,
            "q has {heads} heads, which is not a multiple of the {kv_heads} of k"
        );
        let (q_rows, kv_rows) = (packing[0].map(|_| q[2]), packing[1].map(|_| k[2]));
        Ok(Self { batch, heads, kv_heads, queries, keys, q_rows, kv_rows })
    }

    /// Whether there is no entry or no head. A part of a mask may then have no element to read.
    pub fn has_no_matrix(&self) -> bool {
        self.batch == 0 || self.heads == 0
    }

    /// Whether there is no query.
    pub fn is_empty(&self) -> bool {
        self.has_no_matrix() || self.queries == 0
    }

    /// Checks that a dense mask or bias broadcasts, and gives the shape of its distinct elements.
    pub fn broadcast(&self, name: &str, dense: &RawTensor<'_>) -> Result<[u64; 4]> {
        self.broadcast_to(name, dense, [self.queries, self.keys])
    }

    /// The same for an array that has these rows and columns for each head.
    pub fn broadcast_to(
        &self,
        name: &str,
        dense: &RawTensor<'_>,
        [rows, columns]: [u64; 2],
    ) -> Result<[u64; 4]> {
        let Self { batch, heads, kv_heads, .. } = *self;
        let allowed = [[batch; 2], [heads, kv_heads], [rows; 2], [columns; 2]];
        ensure!(
            dense.shape.iter().zip(allowed).all(|(size, sizes)| *size == 1 || sizes.contains(size)),
            InvalidArgument,
            "{name} has shape {:?}, which does not broadcast from \
             [{batch} or 1, {heads} or {kv_heads} or 1, {rows} or 1, {columns} or 1]",
            dense.shape
        );
        Ok(dense.distinct_shape())
    }
}

pub fn check_sizes(name: &str, shape: [u64; 4]) -> Result<()> {
    let fits = shape.iter().all(|&size| size < SIZE_LIMIT);
    ensure!(fits, Unsupported, "{name} has shape {shape:?}; each size must be under 2^31");
    Ok(())
}
