//! A call of attention, and its forward pass.

use std::marker::PhantomData;

use hashaccel_core::op::{Attend, fault};
use hashaccel_core::{Error, Result, error};

use super::outputs::Fresh;
use super::strided::Usage;
use super::{
    Attended, Bias, Float, Mask, Masking, Outputs, Plan, RawAttention, RawOutputs, Tensor,
};
use crate::call::Call;
use crate::stream::report;
use crate::{Host, Id, Place, Stream};

/// `softmax(softcap(scale * q k') + bias) v`, over the pairs that a mask keeps.
///
/// | Tensor | Shape |
/// | --- | --- |
/// | `q` | `[batch, heads, queries, head size]` |
/// | `k` | `[batch or 1, KV heads, keys, head size]` |
/// | `v` | `[batch or 1, KV heads, keys, value size]` |
/// | output | `[batch, heads, queries, value size]` |
///
/// Head and value sizes are 1 to 256. `heads` is a multiple of the KV heads, and head `h` uses KV head
/// `h / (heads / KV heads)`. On one device the result of forward repeats bit for bit.
///
/// ```
/// use hashaccel::{Attention, Device, Mask, Offset, Tensor};
///
/// let q = Tensor::new(&[0f32; 2], [2, 1]);
/// let k = Tensor::new(&[0f32; 5], [5, 1]);
/// let v = Tensor::new(&[0f32, 1.0, 2.0, 3.0, 4.0], [5, 1]);
/// let mask = Mask::new().causal().offset(Offset::BottomRight);
/// let out = Attention::new(q, k, v).mask(mask).forward(&Device::auto()?)?;
/// assert!((out[0] - 1.5).abs() < 1e-5 && (out[1] - 2.0).abs() < 1e-5);
/// # Ok::<(), hashaccel::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Attention<'a, T, P = Host>(pub(super) RawAttention<'a>, PhantomData<(T, P)>);

impl<'a, T: Float, P: Place> Attention<'a, T, P> {
    /// Attention over every pair, with no bias.
    pub fn new(
        q: Tensor<'a, T, P>,
        k: Tensor<'a, T, impl Place>,
        v: Tensor<'a, T, impl Place>,
    ) -> Self {
        Self(RawAttention::new(q.float(), k.float(), v.float()), PhantomData)
    }

    /// Keeps only this mask's pairs. It replaces any earlier mask or plan.
    pub fn mask(self, mask: Mask<'a>) -> Self {
        Self(RawAttention { masking: Masking::Mask(mask.0), ..self.0 }, PhantomData)
    }

    /// Keeps only this plan's pairs. It replaces any earlier mask or plan.
    pub fn plan(self, plan: &'a Plan) -> Self {
        Self(RawAttention { masking: Masking::Plan(plan), ..self.0 }, PhantomData)
    }

    /// Adds this to the scores.
    pub fn bias(self, bias: Bias<'a>) -> Self {
        Self(RawAttention { bias: bias.0, ..self.0 }, PhantomData)
    }

    /// The factor on each product of a query and a key. By default, `1 / sqrt(head size)`.
    pub fn scale(self, scale: f32) -> Self {
        Self(RawAttention { scale: Some(scale), ..self.0 }, PhantomData)
    }

    /// Turns each scaled product `x` into `cap * tanh(x / cap)`, before the bias is added.
    pub fn softcap(self, cap: f32) -> Self {
        Self(RawAttention { softcap: Some(cap), ..self.0 }, PhantomData)
    }

    /// `[heads]`: a logit, neither scaled nor capped, that joins each row's softmax and has no value.
    pub fn sinks<Q: Place>(self, sinks: impl Into<Tensor<'a, f32, Q>>) -> Self {
        Self(RawAttention { sinks: Some(sinks.into().float()), ..self.0 }, PhantomData)
    }

    /// Takes K and V as `[pages, KV heads, page size, features]`, with up to `keys` keys in each entry.
    ///
    /// `page_table` is `[batch, columns]`, with enough columns for `keys`. Key `j` of an entry is position
    /// `j % page size` of the page in column `j / page size`. Give each entry's own length with
    /// [`Mask::kv_lengths`].
    ///
    /// A page in which the mask keeps no key may have any number. Otherwise one out of range counts as
    /// masked, and is a fault: the output is written, and the call or the next wait returns the error.
    pub fn paged<I: Id, Q: Place>(
        self,
        page_table: impl Into<Tensor<'a, I, Q>>,
        keys: usize,
    ) -> Self {
        let pages = Some((page_table.into().integers(), keys as u64));
        Self(RawAttention { pages, ..self.0 }, PhantomData)
    }

    /// Runs on a [`Device`](crate::Device) or a [`Stream`], and returns the output with the last axis
    /// fastest: a `Vec` if `q` is on the host, or else a [`Buffer`](crate::Buffer).
    pub fn forward(&self, stream: &impl AsRef<Stream>) -> Result<P::Array<T>> {
        let stream = stream.as_ref();
        let usage = Usage::of_output(self.0.check(stream)?.q_rows);
        let mut out = Fresh::<T, P>::new(stream, self.0.out_shape(), usage)?;
        let outputs = RawOutputs { out: out.tensor(), stats: None, lse: None };
        // SAFETY: the output was just made.
        unsafe { self.0.forward(stream, outputs)? };
        Ok(out.array)
    }

    /// Runs, and returns what [`backward`](Self::backward) and [`merge`](crate::merge) take.
    pub fn forward_with_stats(&self, stream: &impl AsRef<Stream>) -> Result<Attended<T, P>> {
        let stream = stream.as_ref();
        let usage = Usage::of_output(self.0.check(stream)?.q_rows);
        // SAFETY: the outputs were just made.
        let fill = |outputs: RawOutputs<'_>| unsafe { self.0.forward(stream, outputs) };
        Attended::filled_by(stream, self.0.out_shape(), usage, fill)
    }

    /// Runs, and writes to a [`TensorMut`](crate::TensorMut) or to [`Outputs`]. The output is of the
    /// queries' type or `f32`.
    pub fn forward_into<'b>(
        &self,
        stream: &impl AsRef<Stream>,
        outputs: impl Into<Outputs<'b>>,
    ) -> Result<()> {
        // SAFETY: the outputs came from `Sink`s.
        unsafe { self.0.forward(stream.as_ref(), outputs.into().0) }
    }
}

impl RawAttention<'_> {
    /// # Safety
    /// The outputs may be written.
    pub unsafe fn forward(&self, stream: &Stream, outputs: RawOutputs<'_>) -> Result<()> {
        let scores = self.check(stream)?;
        let mut call = Call::new(stream);
        let attend = self.add_to(&mut call, &scores)?;
        let usage = Usage::of_output(scores.q_rows);
        let [out, stats, lse] =
            outputs.add_to(&mut call, self.out_shape(), self.own_or_f32(), usage)?;
        let planning = self.add_masking(&mut call, &scores, &attend)?;
        let is_paged = self.pages.is_some();
        let run = |plan, faults| {
            if scores.is_empty() {
                return Ok(());
            }
            let faults = if is_paged { faults } else { 0 };
            // SAFETY: the tensors and the plan were checked against the sizes.
            unsafe { stream.submit(Attend { plan, faults, out, stats, lse, ..attend }) }.map(drop)
        };
        planning.run(call, is_paged, run).map_err(|error| self.with_a_bad_page(error))
    }

    /// Adds an example to the fault of a page out of range, if the host has the table.
    fn with_a_bad_page(&self, error: Error) -> Error {
        let is_page_fault = report(fault::PAGE).as_ref() == Err(&error);
        let Some((mut table, keys)) = self.pages.filter(|_| is_page_fault) else { return error };
        (table.shape[3], table.exact) = (keys.div_ceil(self.k.shape[2]), false);
        let (pages, columns) = (self.k.shape[0] as i64, table.distinct_shape()[3] as usize);
        let bad = table.host_integers().enumerate().filter(|(_, page)| !(0..pages).contains(page));
        // Tables are often padded with -1, so another number is the likelier cause.
        let Some((at, page)) = bad.min_by_key(|&(_, page)| page == -1) else { return error };
        let (entry, column) = (at / columns, at % columns);
        error!(
            InvalidArgument,
            "{error}; k has {pages} pages, and page_table[{entry}, {column}] is {page}"
        )
    }
}
