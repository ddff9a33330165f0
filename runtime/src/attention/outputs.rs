//! What forward gives, and backward and merge take: an output, and the statistics of its rows.

use std::marker::PhantomData;

use hashaccel_core::{DType, Result, Tensor as Resolved, error};

use super::strided::{Usage, elements};
use super::{Float, RawTensor, Tensor, TensorMut};
use crate::call::Call;
use crate::{Host, OnDevice, Place, Stream};

/// Where a call writes its output, and what else it should write. A [`TensorMut`] converts into one.
#[derive(Debug)]
#[must_use]
pub struct Outputs<'a>(pub(super) RawOutputs<'a>);

/// The fields of [`Outputs`].
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct RawOutputs<'a> {
    pub out: RawTensor<'a>,
    pub stats: Option<RawTensor<'a>>,
    pub lse: Option<RawTensor<'a>>,
}

impl<'a> Outputs<'a> {
    /// `[batch, heads, queries, value size]`.
    pub fn new(out: TensorMut<'a, impl Float>) -> Self {
        Self(RawOutputs { out: out.float(), stats: None, lse: None })
    }

    /// `[batch, heads, queries, 2]`: each row's [statistics](Attended::stats).
    pub fn stats(self, stats: TensorMut<'a, f32>) -> Self {
        Self(RawOutputs { stats: Some(stats.float()), ..self.0 })
    }

    /// `[batch, heads, queries]`: each row's log-sum-exp, in base e. With no key kept, it is the sink or
    /// minus infinity.
    pub fn lse(self, lse: TensorMut<'a, f32>) -> Self {
        Self(RawOutputs { lse: Some(lse.float()), ..self.0 })
    }
}

impl<'a, T: Float> From<TensorMut<'a, T>> for Outputs<'a> {
    fn from(out: TensorMut<'a, T>) -> Self {
        Self::new(out)
    }
}

/// An output with the statistics of its rows, which is what backward and [`merge`](crate::merge) need.
#[derive(Debug)]
#[non_exhaustive]
pub struct Attended<T: Float, P: Place = Host> {
    /// The output, with the last axis fastest.
    pub out: P::Array<T>,
    /// Two numbers for each row: its largest score, and the sum of `exp(score - largest)`. A sink
    /// counts as a score. With no score at all they are minus infinity and zero.
    ///
    /// One log-sum-exp would not do, since it loses the sum under a large bias.
    pub stats: P::Array<f32>,
    /// The shape of `out`.
    pub shape: [usize; 4],
}

/// An [`Attended`] in the caller's own arrays. `&Attended` converts into one.
#[derive(Clone, Copy, Debug)]
pub struct AttendedView<'a, T, P = Host>(pub(super) RawAttended<'a>, PhantomData<(T, P)>);

/// The fields of [`AttendedView`].
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct RawAttended<'a> {
    pub out: RawTensor<'a>,
    pub stats: RawTensor<'a>,
}

impl<'a, T: Float, P: Place> AttendedView<'a, T, P> {
    /// `[batch, heads, queries, value size]` and `[batch, heads, queries, 2]`.
    pub fn new(out: Tensor<'a, T, P>, stats: Tensor<'a, f32, impl Place>) -> Self {
        Self(RawAttended { out: out.float(), stats: stats.float() }, PhantomData)
    }
}

macro_rules! views {
    ($($place:ty),*) => {$(
        impl<'a, T: Float> From<&'a Attended<T, $place>> for AttendedView<'a, T, $place> {
            fn from(Attended { out, stats, shape }: &'a Attended<T, $place>) -> Self {
                let [batch, heads, queries, _] = *shape;
                Self::new(Tensor::new(out, *shape), Tensor::new(stats, [batch, heads, queries, 2]))
            }
        }
    )*};
}

views!(Host, OnDevice);

impl<T: Float, P: Place> Attended<T, P> {
    /// Makes the arrays, and has `fill` write them.
    pub(super) fn filled_by(
        stream: &Stream,
        shape: [u64; 4],
        usage: Usage,
        fill: impl FnOnce(RawOutputs<'_>) -> Result<()>,
    ) -> Result<Self> {
        let mut out = Fresh::<T, P>::new(stream, shape, usage)?;
        let mut stats = Fresh::<f32, P>::new(stream, stats_shape(shape), usage)?;
        fill(RawOutputs { out: out.tensor(), stats: Some(stats.tensor()), lse: None })?;
        Ok(Self { out: out.array, stats: stats.array, shape: shape.map(|size| size as usize) })
    }
}

/// An array for a call to fill and return.
pub(super) struct Fresh<T: Float, P: Place> {
    pub array: P::Array<T>,
    shape: [u64; 4],
}

impl<T: Float, P: Place> Fresh<T, P> {
    /// It starts as zeros, unless the call will write all of it.
    pub fn new(stream: &Stream, shape: [u64; 4], usage: Usage) -> Result<Self> {
        let len = elements(shape).and_then(|len| usize::try_from(len).ok());
        let len = len.ok_or_else(|| {
            error!(OutOfMemory, "no device can hold an output of shape {shape:?}")
        })?;
        let mut array = P::allocate(stream, len)?;
        let bytes = P::as_sink(&mut array);
        if usage == Usage::Update && bytes.driver.is_some() && len > 0 {
            // SAFETY: the buffer is new, and its allocation ends at a whole word.
            unsafe { stream.zero(bytes.address, bytes.bytes.next_multiple_of(4))? };
        }
        Ok(Self { array, shape })
    }

    /// A tensor that may be written.
    pub fn tensor(&mut self) -> RawTensor<'_> {
        RawTensor::packed(P::as_sink(&mut self.array), T::DTYPE, self.shape)
    }
}

impl<'a> RawOutputs<'a> {
    /// Checks and adds `out`, `stats` and `lse`, for an output of this shape and one of these types.
    pub(super) fn add_to(
        &self,
        call: &mut Call<'a>,
        shape: [u64; 4],
        types: &[DType],
        usage: Usage,
    ) -> Result<[Resolved; 3]> {
        let out = self.out.add_exactly(call, "out", &shape, types, usage)?;
        let mut add = |name, tensor: Option<RawTensor<'a>>, shape: &[u64]| {
            let add =
                |given: RawTensor<'a>| given.add_exactly(call, name, shape, &[DType::F32], usage);
            tensor.map_or(Ok(Resolved::ABSENT), add)
        };
        Ok([
            out,
            add("stats", self.stats, &stats_shape(shape))?,
            add("lse", self.lse, &shape[..3])?,
        ])
    }
}

impl<'a> RawAttended<'a> {
    /// Checks and adds both tensors under these names, for an output of this shape and one of these types.
    pub(super) fn add_to(
        &self,
        call: &mut Call<'a>,
        [out, stats]: [&'static str; 2],
        shape: [u64; 4],
        types: &[DType],
    ) -> Result<[Resolved; 2]> {
        Ok([
            self.out.add_exactly(call, out, &shape, types, Usage::Read)?,
            self.stats.add_exactly(call, stats, &stats_shape(shape), &[DType::F32], Usage::Read)?,
        ])
    }
}

fn stats_shape([batch, heads, queries, _]: [u64; 4]) -> [u64; 4] {
    [batch, heads, queries, 2]
}
