//! The forward pass, and every check on its tensors.

use std::marker::PhantomData;

use hashaccel_core::op::Attend;
use hashaccel_core::{DType, Result, ensure, error};

use super::strided::elements;
use super::{Bias, Float, Mask, Plan, RawMask, RawTensor, Scores, Tensor, TensorMut};
use crate::call::{Access, Call};
use crate::{Host, Place, Stream};

const MAX_HEAD_SIZE: u64 = 256;

/// `softmax(scale * q k' + bias) v`, over the pairs that a mask keeps.
///
/// | Tensor | Shape |
/// | --- | --- |
/// | `q` | `[batch, heads, queries, head size]` |
/// | `k` | `[batch or 1, KV heads, keys, head size]` |
/// | `v` | `[batch or 1, KV heads, keys, value size]` |
/// | output | `[batch, heads, queries, value size]` |
///
/// Head and value sizes are 1 to 256. `heads` is a multiple of the KV heads, and head `h` uses KV head
/// `h / (heads / KV heads)`. On one device the result repeats bit for bit.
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
pub struct Attention<'a, T, P = Host>(RawAttention<'a>, PhantomData<(T, P)>);

/// A mask, compiled or not.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::large_enum_variant, reason = "there is one per call, on the stack")]
#[doc(hidden)]
pub enum Masking<'a> {
    Mask(RawMask<'a>),
    Plan(&'a Plan),
}

/// The fields of [`Attention`].
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct RawAttention<'a> {
    pub q: RawTensor<'a>,
    pub k: RawTensor<'a>,
    pub v: RawTensor<'a>,
    pub masking: Masking<'a>,
    pub bias: Option<RawTensor<'a>>,
    pub scale: Option<f32>,
}

impl<'a, T: Float, P: Place> Attention<'a, T, P> {
    /// Attention over every pair, with no bias.
    pub fn new(
        q: Tensor<'a, T, P>,
        k: Tensor<'a, T, impl Place>,
        v: Tensor<'a, T, impl Place>,
    ) -> Self {
        let (q, k, v) = (q.into_raw(T::DTYPE), k.into_raw(T::DTYPE), v.into_raw(T::DTYPE));
        let masking = Masking::Mask(RawMask::default());
        Self(RawAttention { q, k, v, masking, bias: None, scale: None }, PhantomData)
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
        Self(RawAttention { bias: bias.dense, ..self.0 }, PhantomData)
    }

    /// The factor on each product of a query and a key. By default, `1 / sqrt(head size)`.
    pub fn scale(self, scale: f32) -> Self {
        Self(RawAttention { scale: Some(scale), ..self.0 }, PhantomData)
    }

    /// Runs on a [`Device`](crate::Device) or a [`Stream`], and returns the output, packed: a `Vec` if
    /// `q` is on the host, or else a [`Buffer`](crate::Buffer).
    pub fn forward(&self, stream: &impl AsRef<Stream>) -> Result<P::Array<T>> {
        let (stream, shape) = (stream.as_ref(), self.0.check_inputs()?.1);
        let len = elements(shape).and_then(|len| usize::try_from(len).ok());
        let len = len.ok_or_else(|| {
            error!(OutOfMemory, "no device can hold an output of shape {shape:?}")
        })?;
        let mut out = P::allocate(stream, len)?;
        // SAFETY: the output was just made.
        unsafe {
            self.0.forward(stream, RawTensor::packed(P::as_sink(&mut out), T::DTYPE, shape))?
        };
        Ok(out)
    }

    /// Runs, and writes the output to `out`, which is of the queries' type or `f32`.
    pub fn forward_into<U: Float>(
        &self,
        stream: &impl AsRef<Stream>,
        out: TensorMut<'_, U>,
    ) -> Result<()> {
        // SAFETY: the output came from a `Sink`.
        unsafe { self.0.forward(stream.as_ref(), out.into_raw(U::DTYPE)) }
    }
}

impl RawAttention<'_> {
    /// # Safety
    /// `out` may be written.
    pub unsafe fn forward(&self, stream: &Stream, out: RawTensor<'_>) -> Result<()> {
        let (scores, shape) = self.check_inputs()?;
        let Scores { batch, heads, kv_heads, queries, keys } = scores;
        let (head_size, value_size) = (self.q.shape[3], shape[3]);
        let own_or_f32: &[DType] = match self.q.dtype {
            DType::F32 => &[DType::F32],
            own => &[own, DType::F32],
        };
        out.check_type("out", own_or_f32)?;
        ensure!(
            out.shape == shape,
            InvalidArgument,
            "out has shape {:?}; it must be {shape:?}",
            out.shape
        );
        let scale = self.scale.unwrap_or((1.0 / (head_size as f64).sqrt()) as f32);
        ensure!(scale.is_finite(), InvalidArgument, "scale is {scale}; it must be finite");

        let mut call = Call::new(stream);
        let mut bias = hashaccel_core::Bias::NONE;
        if let Some(dense) = self.bias {
            dense.check_type("bias", own_or_f32)?;
            bias.heads = scores.broadcast("bias", &dense)?[1];
            bias.dense = dense.add_to(&mut call, "bias", Access::Read)?;
        }
        let attend = Attend {
            batch,
            heads,
            kv_heads,
            queries,
            keys,
            head_size,
            value_size,
            scale,
            q: self.q.add_to(&mut call, "q", Access::Read)?,
            k: self.k.add_to(&mut call, "k", Access::Read)?,
            v: self.v.add_to(&mut call, "v", Access::Read)?,
            out: out.add_to(&mut call, "out", Access::Write)?,
            bias,
            ..Default::default()
        };
        let is_empty = shape.contains(&0);
        let run = |plan: &Plan| {
            // SAFETY: the tensors and the plan were checked against the sizes.
            unsafe { stream.submit(Attend { plan: plan.handle, ..attend }) }.map(drop)
        };
        match &self.masking {
            Masking::Plan(plan) => {
                plan.check_serves(stream, &scores)?;
                if is_empty { Ok(()) } else { call.run(|| run(plan)) }
            }
            Masking::Mask(mask) => {
                let (mask_shape, mask) = mask.add_to(&mut call, &scores)?;
                if is_empty {
                    return Ok(());
                }
                let plan = Plan::unbuilt(stream, mask_shape)?;
                call.run_with_faults(|faults| {
                    // SAFETY: the mask was checked, and has the plan's shape.
                    unsafe { plan.build(mask, faults) }.and_then(|()| run(&plan))
                })
            }
        }
    }

    /// Checks Q, K and V against each other, and gives the output's shape too.
    fn check_inputs(&self) -> Result<(Scores, [u64; 4])> {
        let Self { q, k, v, .. } = self;
        q.check_type("q", &[DType::F32, DType::F16, DType::BF16])?;
        ensure!(
            k.dtype == q.dtype && v.dtype == q.dtype,
            InvalidArgument,
            "q, k and v are {:?}, {:?} and {:?}; they must be of one type",
            q.dtype,
            k.dtype,
            v.dtype
        );
        let scores = Scores::new(q.shape, k.shape)?;
        for (name, tensor) in [("q", q), ("k", k), ("v", v)] {
            let size = tensor.shape[3];
            ensure!(
                (1..=MAX_HEAD_SIZE).contains(&size),
                InvalidArgument,
                "{name} has a head size of {size}; it must be 1 to {MAX_HEAD_SIZE}"
            );
            tensor.locate(name)?;
        }
        ensure!(
            k.shape[3] == q.shape[3],
            InvalidArgument,
            "k has a head size of {}, but q has {}",
            k.shape[3],
            q.shape[3]
        );
        ensure!(
            v.shape[..3] == k.shape[..3],
            InvalidArgument,
            "v has shape {:?}, but k has {:?}; only the last size may differ",
            v.shape,
            k.shape
        );
        Ok((scores, [scores.batch, scores.heads, scores.queries, v.shape[3]]))
    }
}
