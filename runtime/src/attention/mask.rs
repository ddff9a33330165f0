//! Which pairs of query and key attention keeps.

use hashaccel_core::DType;

use super::{Flag, Float, RawTensor, Tensor};
use crate::{Id, Place};

/// The pairs of query `i` and key `j` to keep: those that all of the given parts keep.
///
/// What is masked has no effect on the output, even NaN in K, V or the bias, and a query with no key
/// gives zeros. Time follows what is kept. A part for one batch entry serves them all.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Mask<'a>(pub(super) RawMask<'a>);

/// Where the diagonal of a causal mask, a window or ALiBi lies: at `j = i + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offset {
    /// 0: the first query is at the first key.
    TopLeft,
    /// Each entry's KV length minus its query length: the last query is at the last key.
    BottomRight,
    /// This number.
    Keys(i64),
}

/// An [`Offset`], or one number per batch entry.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub enum RawOffset<'a> {
    Shared(Offset),
    PerEntry(RawTensor<'a>),
}

/// The fields of [`Mask`].
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct RawMask<'a> {
    pub causal: bool,
    pub left: Option<u64>,
    pub right: Option<u64>,
    pub offset: Option<RawOffset<'a>>,
    pub q_lengths: Option<RawTensor<'a>>,
    pub kv_lengths: Option<RawTensor<'a>>,
    /// With the length of the longest sequence.
    pub q_starts: Option<(RawTensor<'a>, u64)>,
    pub kv_starts: Option<(RawTensor<'a>, u64)>,
    pub segments: Option<(RawTensor<'a>, RawTensor<'a>)>,
    pub spans: Option<(RawTensor<'a>, RawTensor<'a>)>,
    pub keep: Option<RawTensor<'a>>,
    pub keep_bits: Option<RawTensor<'a>>,
    pub key_starts: Option<RawTensor<'a>>,
    /// With the queries and keys of a block.
    pub blocks: Option<(RawTensor<'a>, [u64; 2])>,
    pub top_k: Option<u64>,
    pub top_k_bias: Option<RawTensor<'a>>,
}

impl<'a> Mask<'a> {
    /// A mask that keeps every pair.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps `j <= i + offset`.
    ///
    /// Libraries disagree on the default offset, so one must be given unless there are as many queries
    /// as keys, and neither has lengths or is packed.
    pub fn causal(self) -> Self {
        Self(RawMask { causal: true, ..self.0 })
    }

    /// Keeps `i + offset - left <= j <= i + offset + right`. `None` leaves a side open. It needs an
    /// offset where [`causal`](Self::causal) does.
    pub fn window(self, left: Option<u64>, right: Option<u64>) -> Self {
        Self(RawMask { left, right, ..self.0 })
    }

    /// The offset of every batch entry.
    pub fn offset(self, offset: Offset) -> Self {
        Self(RawMask { offset: Some(RawOffset::Shared(offset)), ..self.0 })
    }

    /// `[batch]`: each entry's own offset.
    pub fn offsets<I: Id, P: Place>(self, offsets: impl Into<Tensor<'a, I, P>>) -> Self {
        Self(RawMask { offset: Some(RawOffset::PerEntry(integers(offsets))), ..self.0 })
    }

    /// `[batch]`: keeps `i < lengths[entry]`.
    ///
    /// A length that is negative or past the tensor is refused. If it is in a device's memory, it
    /// counts as 0 and the next wait returns the error.
    pub fn q_lengths<I: Id, P: Place>(self, lengths: impl Into<Tensor<'a, I, P>>) -> Self {
        Self(RawMask { q_lengths: Some(integers(lengths)), ..self.0 })
    }

    /// `[batch]`: keeps `j < lengths[entry]`, checked as for [`q_lengths`](Self::q_lengths).
    pub fn kv_lengths<I: Id, P: Place>(self, lengths: impl Into<Tensor<'a, I, P>>) -> Self {
        Self(RawMask { kv_lengths: Some(integers(lengths)), ..self.0 })
    }

    /// `[batch + 1]`, known elsewhere as `cu_seqlens`: Q, the output and their like are
    /// `[1, heads, all positions, features]`, and entry `b` has the positions from `starts[b]` to
    /// `starts[b + 1]`, or the first [`q_lengths`](Self::q_lengths) of them.
    ///
    /// No entry has more than `longest`, which stands for `queries` in the shape of every other part and
    /// of the bias: `i` counts within a sequence. Starts are checked as lengths are. Positions outside
    /// every sequence are left alone in the caller's outputs, and are zero in those that a call makes.
    pub fn packed_queries<I: Id, P: Place>(
        self,
        starts: impl Into<Tensor<'a, I, P>>,
        longest: usize,
    ) -> Self {
        Self(RawMask { q_starts: Some((integers(starts), longest as u64)), ..self.0 })
    }

    /// Like [`packed_queries`](Self::packed_queries), for K and V. Either may be packed alone.
    pub fn packed_keys<I: Id, P: Place>(
        self,
        starts: impl Into<Tensor<'a, I, P>>,
        longest: usize,
    ) -> Self {
        Self(RawMask { kv_starts: Some((integers(starts), longest as u64)), ..self.0 })
    }

    /// `[batch, queries]` and `[batch, keys]`: keeps the pairs whose ids are equal and not negative.
    /// The ids need not be sorted, and those of an [`Index`](crate::Index) fit as they are.
    pub fn segments<I: Id, P: Place, J: Id, Q: Place>(
        self,
        q_segments: impl Into<Tensor<'a, I, P>>,
        kv_segments: impl Into<Tensor<'a, J, Q>>,
    ) -> Self {
        Self(RawMask { segments: Some((integers(q_segments), integers(kv_segments))), ..self.0 })
    }

    /// Keeps `starts[j] <= i < ends[j]`: each key is seen by one run of queries. Both are
    /// `[batch, keys]`, or `[batch, heads or KV heads, 1, keys]`.
    pub fn spans<I: Id, P: Place, J: Id, Q: Place>(
        self,
        starts: impl Into<Tensor<'a, I, P>>,
        ends: impl Into<Tensor<'a, J, Q>>,
    ) -> Self {
        Self(RawMask { spans: Some((integers(starts), integers(ends))), ..self.0 })
    }

    /// Keeps the pairs that are true in an array, which broadcasts from
    /// `[batch or 1, heads or KV heads or 1, queries or 1, keys]`. It is never expanded.
    pub fn keep(self, keep: Tensor<'a, impl Flag, impl Place>) -> Self {
        Self(RawMask { keep: Some(keep.into_raw(DType::BOOL)), ..self.0 })
    }

    /// Like [`keep`](Self::keep), with eight keys in each byte of the last axis, lowest bit first. Each
    /// row starts at a byte, and its bits past the last key may be anything.
    pub fn keep_bits(self, bits: Tensor<'a, u8, impl Place>) -> Self {
        Self(RawMask { keep_bits: Some(bits.into_raw(DType::U8)), ..self.0 })
    }

    /// `[batch]`: the key at which the columns of [`keep`](Self::keep) and
    /// [`keep_bits`](Self::keep_bits) begin, which may then be any number.
    ///
    /// They keep every key before it, and none past their last column: a draft tree over a cache. A
    /// start is 0 to `keys`, and is checked as a length is.
    pub fn key_starts<I: Id, P: Place>(self, starts: impl Into<Tensor<'a, I, P>>) -> Self {
        Self(RawMask { key_starts: Some(integers(starts)), ..self.0 })
    }

    /// Keeps `(i, j)` if `blocks[i / size[0], j / size[1]]` is true, for blocks of any size. The array
    /// broadcasts as [`keep`](Self::keep) does, and has just enough rows and columns to cover the pairs.
    pub fn blocks(self, blocks: Tensor<'a, impl Flag, impl Place>, size: [usize; 2]) -> Self {
        let blocks = Some((blocks.into_raw(DType::BOOL), size.map(|size| size as u64)));
        Self(RawMask { blocks, ..self.0 })
    }

    /// Of the keys that the other parts keep for a query, keeps the `k` with the largest
    /// [dense bias](crate::Bias::dense), or all if there are fewer.
    ///
    /// Ties go to the higher key, and -0 equals +0. NaN and minus infinity are never kept. The choice has
    /// no gradient. With a bias per key, it builds no array of queries by keys.
    pub fn top_k(self, k: usize) -> Self {
        Self(RawMask { top_k: Some(k as u64), top_k_bias: None, ..self.0 })
    }

    /// Like [`top_k`](Self::top_k), by this array in place of the call's bias. It broadcasts as a bias
    /// does, and is not added to the scores. A [`Plan`](crate::Plan) needs this form, and keeps its choice.
    pub fn top_k_by(self, k: usize, bias: Tensor<'a, impl Float, impl Place>) -> Self {
        Self(RawMask { top_k: Some(k as u64), top_k_bias: Some(bias.float()), ..self.0 })
    }

    #[doc(hidden)]
    pub fn from_raw(mask: RawMask<'a>) -> Self {
        Self(mask)
    }
}

fn integers<'a, I: Id, P: Place>(tensor: impl Into<Tensor<'a, I, P>>) -> RawTensor<'a> {
    tensor.into().integers()
}
