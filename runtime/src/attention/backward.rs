//! The backward pass.

use hashaccel_core::op::{Attend, AttendBackward};
use hashaccel_core::{DType, Result, Tensor as Resolved, ensure, error};

use super::merge::clear;
use super::outputs::Fresh;
use super::scores::Scores;
use super::strided::Usage;
use super::{
    AttendedView, Attention, Float, RawAttended, RawAttention, RawTensor, Tensor, TensorMut,
};
use crate::call::Call;
use crate::{Place, Stream};

/// The gradients that [`Attention::backward_into`] should write. Those not named are not computed.
///
/// Each is of the queries' type or `f32`, has the shape of its input, and is overwritten.
#[derive(Debug, Default)]
#[must_use]
pub struct Gradients<'a>(pub(super) RawGradients<'a>);

/// The fields of [`Gradients`].
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct RawGradients<'a> {
    pub dq: Option<RawTensor<'a>>,
    pub dk: Option<RawTensor<'a>>,
    pub dv: Option<RawTensor<'a>>,
    pub dbias: Option<RawTensor<'a>>,
    pub dsinks: Option<RawTensor<'a>>,
    pub deterministic: bool,
}

/// A gradient on the device, and its shape.
type Shaped = (Resolved, [u64; 4]);

impl<'a> Gradients<'a> {
    /// No gradient.
    pub fn new() -> Self {
        Self::default()
    }

    /// The gradient of Q.
    pub fn dq(self, dq: TensorMut<'a, impl Float>) -> Self {
        Self(RawGradients { dq: Some(dq.float()), ..self.0 })
    }

    /// The gradient of K.
    pub fn dk(self, dk: TensorMut<'a, impl Float>) -> Self {
        Self(RawGradients { dk: Some(dk.float()), ..self.0 })
    }

    /// The gradient of V.
    pub fn dv(self, dv: TensorMut<'a, impl Float>) -> Self {
        Self(RawGradients { dv: Some(dv.float()), ..self.0 })
    }

    /// The gradient of the dense bias, summed over the axes on which its shape broadcasts, with no larger
    /// array on the way. It is zero where a pair is masked.
    pub fn dbias(self, dbias: TensorMut<'a, impl Float>) -> Self {
        Self(RawGradients { dbias: Some(dbias.float()), ..self.0 })
    }

    /// `[heads]`: the gradient of the sinks.
    pub fn dsinks(self, dsinks: impl Into<TensorMut<'a, f32>>) -> Self {
        Self(RawGradients { dsinks: Some(dsinks.into().float()), ..self.0 })
    }

    /// Makes the gradients repeat bit for bit on one device, which may take longer.
    pub fn deterministic(self) -> Self {
        Self(RawGradients { deterministic: true, ..self.0 })
    }
}

impl<T: Float, P: Place> Attention<'_, T, P> {
    /// Returns `[dQ, dK, dV]`, each in its input's shape with the last axis fastest, given the result
    /// of [`forward_with_stats`](Self::forward_with_stats) and the gradient of its output.
    ///
    /// ```
    /// use hashaccel::{Attention, Device, Tensor};
    ///
    /// let device = Device::auto()?;
    /// let (q, k) = (Tensor::new(&[0f32], [1, 1]), Tensor::new(&[0f32; 2], [2, 1]));
    /// let attention = Attention::new(q, k, Tensor::new(&[1f32, 3.0], [2, 1]));
    /// let attended = attention.forward_with_stats(&device)?;
    /// let [_, _, dv] = attention.backward(&device, &attended, Tensor::new(&[1f32], [1, 1]))?;
    /// assert!(dv.iter().all(|share| (share - 0.5).abs() < 1e-5));
    /// # Ok::<(), hashaccel::Error>(())
    /// ```
    pub fn backward<'b, U: Float, Q: Place>(
        &self,
        stream: &impl AsRef<Stream>,
        attended: impl Into<AttendedView<'b, U, Q>>,
        dout: Tensor<'_, impl Float, impl Place>,
    ) -> Result<[P::Array<T>; 3]> {
        let (stream, RawAttention { q, k, v, .. }) = (stream.as_ref(), &self.0);
        let scores = self.0.check(stream)?;
        let like = |input: &RawTensor<'_>, rows| {
            Fresh::<T, P>::new(stream, input.shape, Usage::of_output(rows))
        };
        let (mut dq, mut dk, mut dv) =
            (like(q, scores.q_rows)?, like(k, scores.kv_rows)?, like(v, scores.kv_rows)?);
        let gradients = RawGradients {
            dq: Some(dq.tensor()),
            dk: Some(dk.tensor()),
            dv: Some(dv.tensor()),
            ..Default::default()
        };
        // SAFETY: the gradients were just made.
        unsafe { self.0.backward(stream, attended.into().0, dout.float(), gradients)? };
        Ok([dq.array, dk.array, dv.array])
    }

    /// Writes any of the gradients, those of the bias and the sinks among them.
    ///
    /// `attended` may be a [`merge`](crate::merge) of this call's result with others. The gradients are
    /// then the share of this call's keys, as ring attention needs.
    pub fn backward_into<'b, U: Float, Q: Place>(
        &self,
        stream: &impl AsRef<Stream>,
        attended: impl Into<AttendedView<'b, U, Q>>,
        dout: Tensor<'_, impl Float, impl Place>,
        gradients: Gradients<'_>,
    ) -> Result<()> {
        // SAFETY: the gradients came from `Sink`s.
        unsafe { self.0.backward(stream.as_ref(), attended.into().0, dout.float(), gradients.0) }
    }
}

impl RawAttention<'_> {
    /// # Safety
    /// The gradients may be written.
    pub unsafe fn backward(
        &self,
        stream: &Stream,
        attended: RawAttended<'_>,
        dout: RawTensor<'_>,
        gradients: RawGradients<'_>,
    ) -> Result<()> {
        self.check_is_unpaged()?;
        let scores = self.check(stream)?;
        let (shape, types) = (self.out_shape(), self.own_or_f32());
        let mut call = Call::new(stream);
        let mut forward = self.add_to(&mut call, &scores)?;
        [forward.out, forward.stats] =
            attended.add_to(&mut call, ["out", "stats"], shape, types)?;
        let (mut backward, wanted) = self.add_gradients(&mut call, &scores, dout, gradients)?;

        self.add_masking(&mut call, &scores, &forward)?.run(call, false, |plan, _| {
            if wanted.is_empty() || scores.is_empty() || scores.keys == 0 {
                // SAFETY: each gradient was checked against its shape, and may be written.
                let clear = |&(gradient, shape): &_| unsafe { clear(stream, gradient, shape) };
                wanted.iter().try_for_each(clear)?;
                // If the output is a merge, sinks have a gradient even with no keys beside them.
                if gradients.dsinks.is_none() || scores.is_empty() {
                    return Ok(());
                }
                [backward.dq, backward.dk, backward.dv, backward.dbias] = [Resolved::ABSENT; 4];
            }
            let forward = Attend { plan, ..forward };
            let backward = AttendBackward { forward: &raw const forward as u64, ..backward };
            // SAFETY: the tensors and the plan were checked against the sizes.
            unsafe { stream.submit(backward) }.map(drop)
        })
    }

    /// Checks `dout` and the gradients, and adds them to a call. It gives the operation, with no forward,
    /// and each gradient that is wanted with its shape.
    pub(super) fn add_gradients<'a>(
        &self,
        call: &mut Call<'a>,
        scores: &Scores,
        dout: RawTensor<'a>,
        gradients: RawGradients<'a>,
    ) -> Result<(AttendBackward, Vec<Shaped>)> {
        let (shape, types) = (self.out_shape(), self.own_or_f32());
        let dout = dout.add_exactly(call, "dout", &shape, types, Usage::Read)?;

        let RawGradients { dq, dk, dv, dbias, dsinks, deterministic } = gradients;
        ensure!(
            dk.or(dv).is_none() || scores.kv_rows.is_some() || self.k.shape[0] == scores.batch,
            Unsupported,
            "k has a batch of 1 and q of {}, but dk and dv are not summed over the batch; give k and \
             v a stride of 0 on that axis, and sum their gradients",
            scores.batch
        );
        ensure!(
            dsinks.is_none() || self.sinks.is_some(),
            InvalidArgument,
            "dsinks is given, but the call has no sinks"
        );
        let bias_shape = dbias.map(|_| self.shape_of_dbias(scores.keys)).transpose()?;
        let bias_shape = bias_shape.unwrap_or_default();

        let mut wanted = Vec::new();
        let mut add = |name, gradient: Option<_>, shape: &[u64], types: &[DType], rows| {
            let Some(gradient) = gradient else { return Ok(Resolved::ABSENT) };
            let usage = Usage::of_output(rows);
            let added = RawTensor::add_exactly(&gradient, call, name, shape, types, usage)?;
            wanted.push((added, std::array::from_fn(|axis| *shape.get(axis).unwrap_or(&1))));
            Result::Ok(added)
        };
        let backward = AttendBackward {
            flags: if deterministic { AttendBackward::DETERMINISTIC } else { 0 },
            dout,
            dq: add("dq", dq, &self.q.shape, types, scores.q_rows)?,
            dk: add("dk", dk, &self.k.shape, types, scores.kv_rows)?,
            dv: add("dv", dv, &self.v.shape, types, scores.kv_rows)?,
            dsinks: add("dsinks", dsinks, &[scores.heads], &[DType::F32], None)?,
            dbias: add("dbias", dbias, &bias_shape, types, None)?,
            dbias_batch: bias_shape[0],
            dbias_heads: bias_shape[1],
            dbias_queries: bias_shape[2],
            ..Default::default()
        };
        Ok((backward, wanted))
    }

    pub(super) fn check_is_unpaged(&self) -> Result<()> {
        ensure!(
            self.pages.is_none(),
            Unsupported,
            "backward takes no page_table; gather K and V, or pack them"
        );
        Ok(())
    }

    fn shape_of_dbias(&self, keys: u64) -> Result<[u64; 4]> {
        let missing = || error!(InvalidArgument, "dbias is given, but the call has no dense bias");
        let shape = self.bias.dense.ok_or_else(missing)?.shape;
        ensure!(
            shape[3] == keys,
            Unsupported,
            "bias has shape {shape:?}, but dbias is not summed over the keys; give the bias {keys} \
             keys, with a stride of 0"
        );
        Ok(shape)
    }
}
