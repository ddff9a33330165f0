//! Checking a mask's arrays, and giving it the form that a device takes.

use hashaccel_core::{DType, Mask, MaskShape, Result, Tensor, ensure, error};

use super::inputs::{FLOATS, INTEGERS};
use super::scores::{SIZE_LIMIT, Scores, check_sizes};
use super::strided::Usage;
use super::{RawMask, RawOffset, RawTensor};
use crate::call::Call;

/// A dense bias that a call already has, and the shape of its distinct elements.
pub type AddedBias = (Tensor, [u64; 4]);

impl<'a> RawMask<'a> {
    /// Checks the mask, adds its arrays to a call, and gives it as the device will see it.
    pub(super) fn add_to(
        &self,
        call: &mut Call<'a>,
        scores: &Scores,
        bias: Option<AddedBias>,
    ) -> Result<(MaskShape, Mask)> {
        let Scores { queries, keys, .. } = *scores;
        let shape = MaskShape { batch: 1, heads: 1, queries, keys, ..Default::default() };
        let mut parts = Parts { call, scores, shape, mask: self.numbers(scores)? };
        parts.sequences(self)?;
        parts.segments(self)?;
        parts.spans(self)?;
        parts.keep(self)?;
        parts.blocks(self)?;
        parts.top_k(self, bias)?;
        self.check_host_values(scores)?;
        Ok((parts.shape, parts.mask))
    }
}

/// A mask and its shape, as its parts are added.
struct Parts<'c, 'a> {
    call: &'c mut Call<'a>,
    scores: &'c Scores,
    shape: MaskShape,
    mask: Mask,
}

impl<'a> Parts<'_, 'a> {
    fn sequences(&mut self, given: &RawMask<'a>) -> Result<()> {
        if let Some(RawOffset::PerEntry(offsets)) = given.offset {
            self.mask.offsets = self.per_entry("offsets", Some(offsets))?;
        }
        self.mask.q_lengths = self.per_entry("q_lengths", given.q_lengths)?;
        self.mask.kv_lengths = self.per_entry("kv_lengths", given.kv_lengths)?;
        self.mask.q_starts = self.starts("q_starts", given.q_starts)?;
        self.mask.kv_starts = self.starts("kv_starts", given.kv_starts)?;
        Ok(())
    }

    fn segments(&mut self, given: &RawMask<'a>) -> Result<()> {
        let Some((q_ids, kv_ids)) = given.segments else { return Ok(()) };
        let Scores { batch, queries, keys, .. } = *self.scores;
        q_ids.check_per_entry("q_segments", batch, queries)?;
        kv_ids.check_per_entry("kv_segments", batch, keys)?;
        self.mask.q_segments = self.integers("q_segments", q_ids, 2)?;
        self.mask.kv_segments = self.integers("kv_segments", kv_ids, 2)?;
        self.shape.segments = 1;
        Ok(())
    }

    fn spans(&mut self, given: &RawMask<'a>) -> Result<()> {
        let Some((starts, ends)) = given.spans else { return Ok(()) };
        ensure!(
            starts.shape == ends.shape,
            InvalidArgument,
            "span_ends has shape {:?}; it must be that of span_starts, {:?}",
            ends.shape,
            starts.shape
        );
        let mut add = |name, mut part: RawTensor<'a>| {
            let Scores { batch, keys, .. } = *self.scores;
            if part.shape[..2] == [1, 1] {
                part.check_per_entry(name, batch, keys)?;
                part.shape.swap(0, 2);
                part.strides.swap(0, 2);
            }
            let (mut tensor, distinct) = self.dense(name, part, INTEGERS, [1, keys])?;
            self.shape.span_heads = self.shape.span_heads.max(distinct[1]);
            tensor.strides.swap(2, 3);
            Result::Ok(tensor)
        };
        (self.mask.span_starts, self.mask.span_ends) =
            (add("span_starts", starts)?, add("span_ends", ends)?);
        Ok(())
    }

    fn keep(&mut self, given: &RawMask<'a>) -> Result<()> {
        let Scores { queries, keys, .. } = *self.scores;
        let own_columns = match (given.keep, given.keep_bits) {
            (Some(keep), _) => keep.shape[3],
            (None, Some(bits)) => bits.shape[3].saturating_mul(8),
            (None, None) => {
                ensure!(
                    given.key_starts.is_none(),
                    InvalidArgument,
                    "key_starts is given, but neither keep nor keep_bits"
                );
                return Ok(());
            }
        };
        let columns = if given.key_starts.is_some() { own_columns } else { keys };
        check_sizes("keep", [1, 1, queries, columns])?;
        self.mask.key_starts = self.per_entry("key_starts", given.key_starts)?;

        let (mut flags, mut bits) = ([0; 4], [0; 4]);
        if let Some(keep) = given.keep {
            (self.mask.keep, flags) =
                self.dense("keep", keep, &[DType::BOOL], [queries, columns])?;
        }
        if let Some(packed) = given.keep_bits {
            let bytes = columns.div_ceil(8);
            ensure!(
                packed.shape[3] == bytes,
                InvalidArgument,
                "keep_bits has {} bytes in a row; it must have {bytes}, for {columns} keys",
                packed.shape[3]
            );
            (self.mask.keep_bits, bits) =
                self.dense("keep_bits", packed, &[DType::U8], [queries, bytes])?;
        }
        (self.mask.keep_heads, self.mask.keep_bits_heads) = (flags[1], bits[1]);
        let shape = &mut self.shape;
        [shape.keep_batch, shape.keep_heads, shape.keep_queries] =
            std::array::from_fn(|axis| flags[axis].max(bits[axis]));
        // With no queries, a part of one row beside one of none must not be read.
        shape.keep_queries = shape.keep_queries.min(queries);
        shape.keep_keys = columns;
        Ok(())
    }

    fn blocks(&mut self, given: &RawMask<'a>) -> Result<()> {
        let Some((blocks, size)) = given.blocks else { return Ok(()) };
        ensure!(
            !size.contains(&0),
            InvalidArgument,
            "blocks are of {size:?} queries and keys; both must be at least 1"
        );
        [self.shape.block_queries, self.shape.block_keys] = size.map(clamped);
        let distinct;
        (self.mask.blocks, distinct) =
            self.dense("blocks", blocks, &[DType::BOOL], self.shape.blocks())?;
        [self.shape.block_batch, self.shape.block_heads, ..] = distinct;
        Ok(())
    }

    fn top_k(&mut self, given: &RawMask<'a>, bias: Option<AddedBias>) -> Result<()> {
        let Some(top_k) = given.top_k else {
            ensure!(
                given.top_k_bias.is_none(),
                InvalidArgument,
                "top_k_bias is given, but not top_k"
            );
            return Ok(());
        };
        let matrix = [self.scores.queries, self.scores.keys];
        let own = given.top_k_bias.map(|own| self.dense("top_k_bias", own, FLOATS, matrix));
        let (tensor, distinct) = own.transpose()?.or(bias).ok_or_else(|| {
            error!(
                InvalidArgument,
                "top_k has nothing to choose by; give the call a dense bias, or give the mask its own \
                 (top_k_by in Rust, top_k_bias in C), as a plan needs"
            )
        })?;
        self.spread(distinct);
        self.mask.top_k_bias = tensor;
        self.shape.top_k = clamped(top_k);
        [_, self.shape.top_k_heads, self.shape.top_k_queries, _] = distinct;
        Ok(())
    }

    fn per_entry(&mut self, name: &'static str, part: Option<RawTensor<'a>>) -> Result<Tensor> {
        let Some(part) = part else { return Ok(Tensor::ABSENT) };
        let (shape, batch) = (part.trimmed_shape(1), self.scores.batch);
        ensure!(
            shape == [batch] || shape == [1],
            InvalidArgument,
            "{name} has shape {shape:?}; it must be [{batch} or 1], an element per batch entry"
        );
        self.integers(name, part, 1)
    }

    /// Their shape is what gave the batch.
    fn starts(&mut self, name: &'static str, part: Option<(RawTensor<'a>, u64)>) -> Result<Tensor> {
        let Some((starts, _)) = part else { return Ok(Tensor::ABSENT) };
        self.shape.batch = self.scores.batch;
        self.integers(name, starts, 1)
    }

    /// Adds a part whose first axis, of `axes`, is the batch.
    fn integers(&mut self, name: &'static str, part: RawTensor<'a>, axes: usize) -> Result<Tensor> {
        part.check_type(name, INTEGERS)?;
        self.spread([part.distinct_shape()[4 - axes], 1, 1, 1]);
        part.add_last_axes(self.call, name, axes, Usage::Read)
    }

    /// Adds a part that has a matrix for each head, and gives the shape of its distinct elements too.
    fn dense(
        &mut self,
        name: &'static str,
        part: RawTensor<'a>,
        types: &[DType],
        matrix: [u64; 2],
    ) -> Result<(Tensor, [u64; 4])> {
        part.check_type(name, types)?;
        let distinct = self.scores.broadcast_to(name, &part, matrix)?;
        self.spread(distinct);
        Ok((part.add_to(self.call, name, Usage::Read)?, distinct))
    }

    /// Gives the plan as many entries and heads as a part has.
    fn spread(&mut self, [batch, heads, ..]: [u64; 4]) {
        if batch != 1 {
            self.shape.batch = self.scores.batch;
        }
        self.shape.heads = self.shape.heads.max(heads);
    }
}

/// A count of queries or keys that is past every length means what the largest allowed does.
fn clamped(count: u64) -> u64 {
    count.min(SIZE_LIMIT - 1)
}
