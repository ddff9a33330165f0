//! Which pairs of query and key attention keeps.

use hashaccel_core::{DType, MaskShape, Result, ensure, error};

use super::{Flag, RawTensor, Scores, Tensor};
use crate::call::{Access, Call};
use crate::{Id, Place};

/// The pairs of query `i` and key `j` to keep: those that all of the given parts keep.
///
/// What is masked has no effect on the output, even NaN in K, V or the bias, and a query with no key
/// gives zeros. Time follows what is kept. A part for one batch entry serves them all.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Mask<'a>(pub(super) RawMask<'a>);

/// Where the diagonal of a causal mask or a window lies: at `j = i + offset`.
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
    pub segments: Option<(RawTensor<'a>, RawTensor<'a>)>,
    pub keep: Option<RawTensor<'a>>,
}

impl<'a> Mask<'a> {
    /// A mask that keeps every pair.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps `j <= i + offset`.
    ///
    /// Libraries disagree on the default offset, so one must be given unless there are as many queries
    /// as keys, and no lengths.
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

    /// `[batch, queries]` and `[batch, keys]`: keeps the pairs whose ids are equal and not negative.
    /// The ids need not be sorted, and those of an [`Index`](crate::Index) fit as they are.
    pub fn segments<I: Id, P: Place, J: Id, Q: Place>(
        self,
        q_segments: impl Into<Tensor<'a, I, P>>,
        kv_segments: impl Into<Tensor<'a, J, Q>>,
    ) -> Self {
        Self(RawMask { segments: Some((integers(q_segments), integers(kv_segments))), ..self.0 })
    }

    /// Keeps the pairs that are true in an array, which broadcasts from
    /// `[batch or 1, heads or KV heads or 1, queries or 1, keys]`. It is never expanded.
    pub fn keep(self, keep: Tensor<'a, impl Flag, impl Place>) -> Self {
        Self(RawMask { keep: Some(keep.into_raw(DType::BOOL)), ..self.0 })
    }

    #[doc(hidden)]
    pub fn from_raw(mask: RawMask<'a>) -> Self {
        Self(mask)
    }
}

fn integers<'a, I: Id, P: Place>(tensor: impl Into<Tensor<'a, I, P>>) -> RawTensor<'a> {
    tensor.into().into_raw(I::DTYPE)
}

type Resolved = hashaccel_core::Mask;

impl<'a> RawMask<'a> {
    /// Checks the mask, adds its arrays to a call, and gives it as the device will see it.
    pub(super) fn add_to(
        &self,
        call: &mut Call<'a>,
        scores: &Scores,
    ) -> Result<(MaskShape, Resolved)> {
        let Scores { batch, queries, keys, .. } = *scores;
        let mut parts = Parts { call, batch, varies: false };
        let mut mask = self.diagonals(scores)?;
        let offsets = match self.offset {
            Some(RawOffset::PerEntry(offsets)) => Some(offsets),
            _ => None,
        };
        mask.offsets = parts.per_entry("offsets", offsets)?;
        mask.q_lengths = parts.lengths("q_lengths", self.q_lengths, queries)?;
        mask.kv_lengths = parts.lengths("kv_lengths", self.kv_lengths, keys)?;
        if let Some((q_ids, kv_ids)) = self.segments {
            mask.q_segments = parts.per_position("q_segments", q_ids, queries)?;
            mask.kv_segments = parts.per_position("kv_segments", kv_ids, keys)?;
        }
        let mut dense = [0, 1, 0, 0];
        if let Some(keep) = self.keep {
            keep.check_type("keep", &[DType::BOOL])?;
            dense = scores.broadcast("keep", &keep)?;
            mask.keep = keep.add_to(parts.call, "keep", Access::Read)?;
            parts.varies |= dense[0] != 1;
        }
        let shape = MaskShape {
            batch: if parts.varies { batch } else { 1 },
            heads: dense[1],
            queries,
            keys,
            keep_batch: dense[0],
            keep_queries: dense[2],
            keep_heads: self.keep.map_or(0, |_| dense[1]),
            keep_keys: self.keep.map_or(0, |_| keys),
            segments: self.segments.is_some() as u64,
            ..MaskShape::default()
        };
        mask.keep_heads = shape.keep_heads;
        Ok((shape, mask))
    }

    /// The parts that are only numbers.
    fn diagonals(&self, scores: &Scores) -> Result<Resolved> {
        const WIDEST: u64 = (1 << 61) - 1;
        let (left, right) = (self.left, if self.causal { Some(0) } else { self.right });
        let has_lengths = self.q_lengths.is_some() || self.kv_lengths.is_some();
        ensure!(
            self.offset.is_some()
                || left.or(right).is_none()
                || (scores.queries == scores.keys && !has_lengths),
            InvalidArgument,
            "a causal mask or a window over {} queries and {} keys{} needs an offset: top left, \
             bottom right or a number",
            scores.queries,
            scores.keys,
            if has_lengths { ", with lengths," } else { "" }
        );
        let mut mask: Resolved = bytemuck::Zeroable::zeroed();
        // No offset that means anything can bring a wider side within reach, so that side is open.
        if let Some(left) = left.filter(|&left| left <= WIDEST) {
            (mask.left, mask.flags) = (left, mask.flags | Resolved::LEFT);
        }
        if let Some(right) = right.filter(|&right| right <= WIDEST) {
            (mask.right, mask.flags) = (right, mask.flags | Resolved::RIGHT);
        }
        match self.offset {
            Some(RawOffset::Shared(Offset::BottomRight)) => mask.flags |= Resolved::BOTTOM_RIGHT,
            Some(RawOffset::Shared(Offset::Keys(offset))) => mask.offset = offset,
            _ => {}
        }
        Ok(mask)
    }
}

/// Adds a mask's integer arrays to a call. Their axes, last in a tensor, become first for the device.
struct Parts<'c, 'a> {
    call: &'c mut Call<'a>,
    batch: u64,
    /// Whether any part differs between batch entries.
    varies: bool,
}

impl<'a> Parts<'_, 'a> {
    fn per_entry(
        &mut self,
        name: &'static str,
        part: Option<RawTensor<'a>>,
    ) -> Result<hashaccel_core::Tensor> {
        let Some(part) = part else { return Ok(hashaccel_core::Tensor::ABSENT) };
        let (shape, batch) = (part.shape, self.batch);
        ensure!(
            shape == [1, 1, 1, batch] || shape == [1; 4],
            InvalidArgument,
            "{name} has shape {:?}; it must be [{batch} or 1], an element per batch entry",
            trimmed(&shape, 1)
        );
        self.add(name, part, 3)
    }

    fn per_position(
        &mut self,
        name: &'static str,
        part: RawTensor<'a>,
        length: u64,
    ) -> Result<hashaccel_core::Tensor> {
        let (shape, batch) = (part.shape, self.batch);
        ensure!(
            shape == [1, 1, batch, length] || shape == [1, 1, 1, length],
            InvalidArgument,
            "{name} has shape {:?}; it must be [{batch} or 1, {length}]",
            trimmed(&shape, 2)
        );
        self.add(name, part, 2)
    }

    fn lengths(
        &mut self,
        name: &'static str,
        part: Option<RawTensor<'a>>,
        most: u64,
    ) -> Result<hashaccel_core::Tensor> {
        let added = self.per_entry(name, part)?;
        if let Some(part) = part.filter(|part| part.array.driver.is_none()) {
            let (_, on_host) = part.locate(name)?;
            for entry in 0..part.distinct_shape()[3] as usize {
                // SAFETY: `per_entry` checked the host array's type, bounds and alignment.
                let length = unsafe { on_host.integer([0, 0, 0, entry]) };
                if !(0..=most as i64).contains(&length) {
                    return Err(error!(
                        InvalidArgument,
                        "{name}[{entry}] is {length}; it must be 0 to {most}"
                    ));
                }
            }
        }
        Ok(added)
    }

    fn add(
        &mut self,
        name: &'static str,
        part: RawTensor<'a>,
        batch_axis: usize,
    ) -> Result<hashaccel_core::Tensor> {
        part.check_type(name, &[DType::I64, DType::I32])?;
        self.varies |= part.distinct_shape()[batch_axis] != 1;
        let mut tensor = part.add_to(self.call, name, Access::Read)?;
        tensor.strides.rotate_left(batch_axis);
        Ok(tensor)
    }
}

/// A shape without the leading ones that pad it, down to `axes` axes.
fn trimmed(shape: &[u64; 4], axes: usize) -> &[u64] {
    &shape[shape.iter().take(4 - axes).take_while(|&&size| size == 1).count()..]
}
