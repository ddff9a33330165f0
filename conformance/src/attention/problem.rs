//! One call of attention as plain data.

use fastrand::Rng;
use hashaccel_core::DType;

use super::Dense;

/// The sizes of a call.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are the axes of `hashaccel::Attention`")]
pub struct Sizes {
    pub batch: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub head_size: usize,
    pub value_size: usize,
}

impl Sizes {
    /// One batch entry with one head.
    pub fn single(queries: usize, keys: usize, head_size: usize) -> Self {
        Self { batch: 1, heads: 1, kv_heads: 1, queries, keys, head_size, value_size: head_size }
    }

    /// The shape of the output.
    pub fn out(&self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, self.value_size]
    }
}

/// The offset of a causal mask or a window.
#[derive(Clone, Debug)]
pub enum Diagonal {
    /// One rule for every batch entry.
    Shared(hashaccel::Offset),
    /// `[1, 1, 1, batch]`.
    PerEntry(Dense),
}

/// Sequences that lie end to end.
#[derive(Clone, Debug)]
pub struct Packing {
    /// `[1, 1, 1, batch + 1]`.
    pub starts: Dense,
    /// The positions of the packed tensors.
    pub rows: usize,
}

/// Where K and V lie in pages.
#[derive(Clone, Debug)]
pub struct Pages {
    /// `[1, 1, batch or 1, columns]`. Entries may share a page only if they share K and V.
    pub table: Dense,
    /// The pages.
    pub count: usize,
    /// The keys of a page.
    pub size: usize,
}

impl Pages {
    /// The page of a key, if it is in range.
    pub fn of(&self, entry: usize, key: usize) -> Option<usize> {
        let page = self.table.at([0, 0, entry, key / self.size]);
        (0.0..self.count as f64).contains(&page).then_some(page as usize)
    }
}

/// The parts of a mask, in the shapes that `hashaccel::Mask` takes.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "the fields are the methods of `hashaccel::Mask`")]
pub struct MaskParts {
    pub causal: bool,
    pub left: Option<u64>,
    pub right: Option<u64>,
    pub offset: Option<Diagonal>,
    pub q_lengths: Option<Dense>,
    pub kv_lengths: Option<Dense>,
    pub packed_queries: Option<Packing>,
    pub packed_keys: Option<Packing>,
    pub segments: Option<(Dense, Dense)>,
    /// Both `[batch or 1, heads, 1, keys]`.
    pub spans: Option<(Dense, Dense)>,
    pub keep: Option<Dense>,
    pub keep_bits: Option<Dense>,
    pub key_starts: Option<Dense>,
    pub blocks: Option<(Dense, [usize; 2])>,
    pub top_k: Option<usize>,
    /// What `top_k` chooses by, if not the bias.
    pub top_k_bias: Option<Dense>,
}

/// All the inputs of a call. Its tensors have an axis for the batch, however a device gets them.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are the arguments of `hashaccel::Attention`")]
pub struct Problem {
    pub sizes: Sizes,
    pub q: Dense,
    pub k: Dense,
    pub v: Dense,
    pub mask: MaskParts,
    pub bias: Option<Dense>,
    pub alibi_slopes: Option<Dense>,
    pub scale: Option<f32>,
    pub softcap: Option<f32>,
    pub sinks: Option<Dense>,
    pub pages: Option<Pages>,
    pub out_type: DType,
}

impl Problem {
    /// Normally distributed Q, K and V, with no mask and no bias.
    pub fn normal(sizes: Sizes, dtype: DType, random: &mut Rng) -> Self {
        let Sizes { batch, heads, kv_heads, queries, keys, head_size, value_size } = sizes;
        Self {
            sizes,
            q: Dense::normal([batch, heads, queries, head_size], dtype, 1.0, random),
            k: Dense::normal([batch, kv_heads, keys, head_size], dtype, 1.0, random),
            v: Dense::normal([batch, kv_heads, keys, value_size], dtype, 1.0, random),
            mask: MaskParts::default(),
            bias: None,
            alibi_slopes: None,
            scale: None,
            softcap: None,
            sinks: None,
            pages: None,
            out_type: dtype,
        }
    }

    /// The contract's bound on the relative error of the output.
    pub fn tolerance(&self) -> f64 {
        match self.q.dtype {
            DType::F32 => 1e-5,
            DType::F16 => 1e-3,
            _ => 8e-3,
        }
    }

    /// The place of a pair's element in a dense mask or bias.
    pub(super) fn position(&self, dense: &Dense, [entry, head, i, j]: [usize; 4]) -> usize {
        dense.position([entry, head / (self.sizes.heads / dense.shape[1]), i, j])
    }

    pub(super) fn broadcast(&self, dense: &Dense, pair: [usize; 4]) -> f64 {
        dense.values[self.position(dense, pair)]
    }
}
