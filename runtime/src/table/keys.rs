//! The keys of a batch, as one array or as columns, and which of its rows take part.

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::array::RawArray;
use crate::sealed::Sealed;
use crate::{Buffer, Element, Host, OnDevice, Place, Slice, Source};

/// The rows of a batch that take part, or those of a column that are not null. A `bool` per row
/// converts into one.
///
/// A masked row changes nothing, and reports not new, not found, value zero and id -1.
#[derive(Clone, Copy, Debug)]
pub struct RowMask<'a> {
    pub(crate) array: RawArray<'a>,
    /// For a bitmap, the bit of row 0.
    pub(crate) first_bit: Option<u64>,
}

impl<'a> RowMask<'a> {
    /// A byte per row, which takes part unless its byte is zero.
    pub fn bytes(bytes: impl Source<'a, u8>) -> Self {
        Self::from_raw(bytes.into_raw(), None)
    }

    /// An Arrow validity bitmap: row `i` takes part if bit `first_bit + i` is set, lowest bit first.
    pub fn bitmap(bits: impl Source<'a, u8>, first_bit: u64) -> Self {
        Self::from_raw(bits.into_raw(), Some(first_bit))
    }

    #[doc(hidden)]
    pub fn from_raw(array: RawArray<'a>, first_bit: Option<u64>) -> Self {
        Self { array, first_bit }
    }
}

impl<'a, S: Source<'a, bool>> From<S> for RowMask<'a> {
    fn from(keep: S) -> Self {
        Self::from_raw(keep.into_raw(), None)
    }
}

/// Keys given as up to 32 columns. They mean their *packed form*: each row's fields side by side, with
/// no padding. A call's results live where the first column does.
///
/// A table whose keys may hold nulls needs room for a bit per column, in whole bytes, after the
/// fields. A null's field is then zeros and its bit is set, lowest first, so nulls equal each other.
///
/// ```
/// use hashaccel::{Columns, Device, Index};
///
/// let device = Device::auto()?;
/// let (x, y) = ([1, 2, 1], [5, 5, 5]);
/// let mut cells = Index::<[i32; 2]>::new(&device)?;
/// assert_eq!(cells.insert(&Columns::new(&x).and(&y))?.0, [0, 1, 0]);
/// assert_eq!(cells.find(&[[2, 5]])?, [1]);
///
/// let mut with_nulls = Index::<[u8; 4 + 4 + 1]>::new(&device)?;
/// let keys = Columns::new(&x).validity(&[true, false, false]).and(&y);
/// assert_eq!(with_nulls.insert(&keys)?.0, [0, 1, 1]);
/// # Ok::<(), hashaccel::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Columns<'a, P = Host>(Vec<RawColumn<'a>>, PhantomData<P>);

impl<'a, P: Place> Columns<'a, P> {
    /// The first column.
    pub fn new<T: Element>(column: impl Source<'a, T, Place = P>) -> Self {
        Self(Vec::new(), PhantomData).and(column)
    }

    /// The next column.
    pub fn and<T: Element>(mut self, column: impl Source<'a, T>) -> Self {
        self.0.push(RawColumn::of(column));
        self
    }

    /// The rows of the latest column that are not null.
    pub fn validity(mut self, valid: impl Into<RowMask<'a>>) -> Self {
        if let Some(column) = self.0.last_mut() {
            column.validity = Some(valid.into());
        }
        self
    }
}

/// The keys of a batch: any [`Source`], or [`&Columns`](Columns). A key has 1 to 256 bytes, and is
/// compared as bytes, so the floats -0 and +0 differ.
pub trait Keys<'a>: Sealed {
    /// Where a call's results live.
    type Place: Place;

    #[doc(hidden)]
    fn into_keys(self) -> RawKeys<'a>;
}

/// [`Keys`] for a table of `K`: an array of `K`, or columns that pack to its size.
pub trait KeysOf<'a, K>: Keys<'a> {}

macro_rules! arrays_of_keys {
    ($($array:ty $(where $length:ident)? => $place:ty,)*) => {$(
        impl<'a, K: Element $(, const $length: usize)?> Keys<'a> for $array {
            type Place = $place;

            fn into_keys(self) -> RawKeys<'a> {
                RawKeys::One(RawColumn::of(self))
            }
        }

        impl<'a, K: Pod $(, const $length: usize)?> KeysOf<'a, K> for $array {}
    )*};
}

arrays_of_keys! {
    &'a [K] => Host,
    &'a [K; N] where N => Host,
    &'a Vec<K> => Host,
    &'a Buffer<K> => OnDevice,
    Slice<'a, K> => OnDevice,
}

impl<P> Sealed for &Columns<'_, P> {}
impl<'a, P: Place> Keys<'a> for &'a Columns<'_, P> {
    type Place = P;

    fn into_keys(self) -> RawKeys<'a> {
        RawKeys::Columns(&self.0)
    }
}

impl<'a, K: Pod, P: Place> KeysOf<'a, K> for &'a Columns<'_, P> {}

/// One of [`Columns`].
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct RawColumn<'a> {
    pub array: RawArray<'a>,
    /// The bytes of a row.
    pub width: u64,
    pub validity: Option<RowMask<'a>>,
}

impl<'a> RawColumn<'a> {
    fn of<T>(column: impl Source<'a, T>) -> Self {
        Self { array: column.into_raw(), width: size_of::<T>() as u64, validity: None }
    }
}

/// Any [`Keys`].
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub enum RawKeys<'a> {
    One(RawColumn<'a>),
    Columns(&'a [RawColumn<'a>]),
}

impl<'a> RawKeys<'a> {
    /// One array of keys of `width` bytes.
    pub fn array(array: RawArray<'a>, width: u64) -> Self {
        Self::One(RawColumn { array, width, validity: None })
    }

    pub(super) fn columns(&self) -> &[RawColumn<'a>] {
        match self {
            Self::One(column) => std::slice::from_ref(column),
            Self::Columns(columns) => columns,
        }
    }

    /// The bytes of a row's fields.
    pub(super) fn width(&self) -> u64 {
        self.columns().iter().fold(0, |sum, column| sum.saturating_add(column.width))
    }

    /// The bytes of a row's bits for nulls, if it has them.
    pub(super) fn null_bytes(&self) -> u64 {
        self.columns().len().div_ceil(8) as u64
    }

    pub(super) fn is_nullable(&self) -> bool {
        self.columns().iter().any(|column| column.validity.is_some())
    }

    /// The rows of the first column, or none if the keys will be refused.
    pub(super) fn rows(&self) -> u64 {
        let first = self.columns().first();
        first.and_then(|first| first.array.bytes.checked_div(first.width)).unwrap_or(0)
    }
}
