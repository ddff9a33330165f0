//! Typed views of arrays, with a shape and strides.

use std::marker::PhantomData;

use half::{bf16, f16};
use hashaccel_core::DType;

use super::RawTensor;
use crate::array::RawArray;
use crate::sealed::Sealed;
use crate::{Element, Host, Id, Place, Sink, Source};

/// The types that attention computes on: `f32`, [`f16`](struct@f16) and [`bf16`]. Sums are in `f32`.
pub trait Float: Element + Sealed {
    #[doc(hidden)]
    const DTYPE: DType;
}

macro_rules! floats {
    ($($type:ty => $dtype:ident),*) => {$(
        impl Sealed for $type {}
        impl Float for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

floats!(f32 => F32, f16 => F16, bf16 => BF16);

/// The types of a dense mask: `bool`, and `u8`, which is true unless it is zero.
pub trait Flag: Element + Sealed {}

impl Sealed for bool {}
impl Flag for bool {}

impl Sealed for u8 {}
impl Flag for u8 {}

/// A view of an array as `[batch, head, position, feature]`, for a call to read.
///
/// A shape with fewer than four axes names the last ones. The call that takes the view checks it
/// against its array. A plain array converts into a view with one axis.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a, T, P = Host>(RawTensor<'a>, PhantomData<(&'a [T], P)>);

/// A view like [`Tensor`], for a call to write. Its elements must not overlap.
#[derive(Debug)]
pub struct TensorMut<'a, T>(RawTensor<'a>, PhantomData<&'a mut [T]>);

macro_rules! view_methods {
    ($($array:tt)+) => {
        /// The whole array in this shape, with the last axis fastest.
        pub fn new<const N: usize>(array: impl $($array)+, shape: [usize; N]) -> Self {
            Self(untyped(array.into_raw(), shape), PhantomData)
        }

        /// The whole array, which is laid out as `shape = [batch, position, head, feature]`.
        pub fn by_position(array: impl $($array)+, shape: [usize; 4]) -> Self {
            let mut view = Self::new(array, shape);
            view.0.shape.swap(1, 2);
            view.0.strides.swap(1, 2);
            view
        }

        /// Any view of the array: element `[i, j, …]` is `start + i * strides[0] + j * strides[1] + …`.
        pub fn strided<const N: usize>(
            array: impl $($array)+,
            shape: [usize; N],
            strides: [isize; N],
            start: usize,
        ) -> Self {
            let strides = padded(strides.map(|stride| stride as i64), 0);
            let packed = untyped(array.into_raw(), shape);
            Self(RawTensor { strides, start: start as u64, exact: false, ..packed }, PhantomData)
        }

        /// The sizes of its four axes.
        pub fn shape(&self) -> [usize; 4] {
            self.0.shape.map(|size| size as usize)
        }

        pub(super) fn into_raw(self, dtype: DType) -> RawTensor<'a> {
            RawTensor { dtype, ..self.0 }
        }

        pub(super) fn float(self) -> RawTensor<'a>
        where
            T: Float,
        {
            self.into_raw(T::DTYPE)
        }
    };
}

impl<'a, T: Element, P: Place> Tensor<'a, T, P> {
    view_methods!(Source<'a, T, Place = P>);

    pub(super) fn integers(self) -> RawTensor<'a>
    where
        T: Id,
    {
        self.into_raw(T::DTYPE)
    }
}

impl<'a, T: Element> TensorMut<'a, T> {
    view_methods!(Sink<'a, T>);
}

impl<'a, T: Element, S: Source<'a, T>> From<S> for Tensor<'a, T, S::Place> {
    fn from(array: S) -> Self {
        Self(one_axis::<T>(array.into_raw()), PhantomData)
    }
}

impl<'a, T: Element, S: Sink<'a, T>> From<S> for TensorMut<'a, T> {
    fn from(array: S) -> Self {
        Self(one_axis::<T>(array.into_raw()), PhantomData)
    }
}

fn one_axis<T>(array: RawArray<'_>) -> RawTensor<'_> {
    untyped(array, [array.bytes as usize / size_of::<T>().max(1)])
}

/// The type is filled in by the method that takes the view, which knows what `T` may be.
fn untyped<const N: usize>(array: RawArray<'_>, shape: [usize; N]) -> RawTensor<'_> {
    RawTensor::packed(array, DType(0), padded(shape.map(|size| size as u64), 1))
}

fn padded<T: Copy, const N: usize>(last: [T; N], filler: T) -> [T; 4] {
    const { assert!(N <= 4, "a tensor has at most four axes") };
    let mut all = [filler; 4];
    all[4 - N..].copy_from_slice(&last);
    all
}
