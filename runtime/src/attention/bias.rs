//! What attention adds to its scores.

use super::{Float, RawTensor, Tensor};
use crate::Place;

/// What is added to each score, after scaling.
///
/// A bias of minus infinity masks its pair. A finite one, however large, is only a number. To save
/// time on the pairs that are dropped, give a [`Mask`](crate::Mask) instead.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Bias<'a> {
    pub(super) dense: Option<RawTensor<'a>>,
}

impl<'a> Bias<'a> {
    /// No bias.
    pub fn new() -> Self {
        Self::default()
    }

    /// An array of `f32` or of the queries' type, which broadcasts from
    /// `[batch or 1, heads or KV heads or 1, queries or 1, keys]`. It is never expanded.
    pub fn dense<T: Float>(self, values: Tensor<'a, T, impl Place>) -> Self {
        Self { dense: Some(values.into_raw(T::DTYPE)) }
    }
}
