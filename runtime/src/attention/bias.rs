//! What attention adds to its scores.

use super::{Float, RawTensor, Tensor};
use crate::Place;

/// What is added to each score, after the scale and the softcap: the sum of the given parts.
///
/// A bias of minus infinity masks its pair. A finite one, however large, is only a number. To save
/// time on the pairs that are dropped, give a [`Mask`](crate::Mask) instead.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Bias<'a>(pub(super) RawBias<'a>);

/// The fields of [`Bias`].
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct RawBias<'a> {
    pub dense: Option<RawTensor<'a>>,
    pub alibi_slopes: Option<RawTensor<'a>>,
}

impl<'a> Bias<'a> {
    /// No bias.
    pub fn new() -> Self {
        Self::default()
    }

    /// An array of `f32` or of the queries' type, which broadcasts from
    /// `[batch or 1, heads or KV heads or 1, queries or 1, keys]`. It is never expanded.
    pub fn dense<T: Float>(self, values: Tensor<'a, T, impl Place>) -> Self {
        Self(RawBias { dense: Some(values.float()), ..self.0 })
    }

    /// `[heads]` or `[batch, heads]`: adds `-slope * |i + offset - j|`.
    ///
    /// The offset is the [mask's](crate::Mask::offset), and is needed where a causal mask would need
    /// it. A mask may have an offset and nothing else.
    pub fn alibi<P: Place>(self, slopes: impl Into<Tensor<'a, f32, P>>) -> Self {
        Self(RawBias { alibi_slopes: Some(slopes.into().float()), ..self.0 })
    }
}
