//! The optional parts of making and using a table.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::{RawErase, RawFind, RawInsert};
use crate::{DType, Id, RowMask, Sink, Stream};

/// How to make a table. By default it is empty, grows, and draws its own seed.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct TableOptions {
    pub(crate) capacity: u64,
    pub(crate) fixed: bool,
    pub(crate) load: Option<f64>,
    pub(crate) seed: Option<u64>,
    pub(crate) constant_hash: bool,
    pub(crate) key_type: Option<DType>,
    pub(crate) value_type: Option<DType>,
}

impl TableOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The table takes this many distinct keys without growing. It is not rounded up.
    pub fn capacity(self, capacity: u64) -> Self {
        Self { capacity, ..self }
    }

    /// The table never grows unless told to by `reserve`. When it is full it refuses new keys, and
    /// that is [`ErrorKind::TableFull`](crate::ErrorKind::TableFull).
    pub fn fixed(self) -> Self {
        Self { fixed: true, ..self }
    }

    /// The share of slots in use at capacity: over 0, and up to 0.95. Higher is smaller and slower.
    /// By default it is 0.8 for a large table, and lower for a small one.
    pub fn load(self, load: f64) -> Self {
        Self { load: Some(load), ..self }
    }

    /// The seed of the table's hash. It changes no answer, only which inputs are slow.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// The type of the numbers in a key, for snapshots. It is known for a number or an array of them,
    /// and for anything else it is bytes by default.
    pub fn key_type(self, dtype: DType) -> Self {
        Self { key_type: Some(dtype), ..self }
    }

    /// The same for a map's values. With it, a value that wraps a number can be summed.
    pub fn value_type(self, dtype: DType) -> Self {
        Self { value_type: Some(dtype), ..self }
    }

    /// Every key gets this hash, so that tests can force collisions.
    #[doc(hidden)]
    pub fn constant_hash(self, hash: u64) -> Self {
        Self { seed: Some(hash), constant_hash: true, ..self }
    }
}

/// What a row does to a key that is already there, from its batch or before.
///
/// All but the first two are for maps. `Sum`, `Min` and `Max` need a value that is one 32- or 64-bit
/// integer or float, and `Count` an integer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnDuplicate {
    /// Nothing. The first row of a new key is the one reported as new, and its value is stored.
    #[default]
    First,
    /// Nothing, and it is unspecified which row of a new key is the one reported and stored, which
    /// can be faster. An [`Index`](crate::Index) takes it as `First`, since its ids depend on order.
    Any,
    /// Replaces the value.
    Last,
    /// Adds to the value. Integers wrap. A float sum of n terms is within n·ε·Σ|x| of exact, and on
    /// one device the same batches give the same bits, whatever the seed and the threads.
    Sum,
    /// Keeps the lesser value. -0 is less than +0, and any number replaces a NaN.
    Min,
    /// Keeps the greater value. +0 is greater than -0, and any number replaces a NaN.
    Max,
    /// Adds one, and takes no values: see [`Map::count`](crate::Map::count).
    Count,
}

/// The options and outputs of `insert_with`. Each output has an element per row.
#[derive(Debug, Default)]
#[must_use]
pub struct Insert<'a>(pub(super) RawInsert<'a>);

impl<'a> Insert<'a> {
    /// Every row, [`OnDuplicate::First`], and no outputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only these rows take part.
    pub fn mask(self, mask: impl Into<RowMask<'a>>) -> Self {
        Self(RawInsert { mask: Some(mask.into()), ..self.0 })
    }

    /// What a row does to a key that is already there.
    pub fn on_duplicate(self, on_duplicate: OnDuplicate) -> Self {
        Self(RawInsert { on_duplicate, ..self.0 })
    }

    /// Output: whether the row added its key.
    pub fn is_new(self, new: impl Sink<'a, bool>) -> Self {
        Self(RawInsert { new: Some(new.into_raw()), ..self.0 })
    }

    /// Output: whether a full, fixed table refused the row. All rows of a key share one fate.
    pub fn refused(self, refused: impl Sink<'a, bool>) -> Self {
        Self(RawInsert { refused: Some(refused.into_raw()), ..self.0 })
    }

    /// Output, for [`Min`](OnDuplicate::Min) and [`Max`](OnDuplicate::Max): for each key that the
    /// batch added or improved, the first row with its final value.
    pub fn won(self, won: impl Sink<'a, bool>) -> Self {
        Self(RawInsert { won: Some(won.into_raw()), ..self.0 })
    }

    /// Output, for an [`Index`](crate::Index): the row's id, or -1 if it was masked or refused.
    pub fn ids<I: Id>(self, ids: impl Sink<'a, I>) -> Self {
        Self(RawInsert { ids: Some((ids.into_raw(), I::DTYPE)), ..self.0 })
    }

    /// Runs on this stream, in place of the one that the table was made with.
    pub fn stream(self, stream: &'a Stream) -> Self {
        Self(RawInsert { stream: Some(stream), ..self.0 })
    }
}

/// The options and outputs of a lookup in a table with values `V`. Each output has an element per row.
#[derive(Debug)]
#[must_use]
pub struct Find<'a, V = ()> {
    pub(super) raw: RawFind<'a>,
    pub(super) missing: Option<V>,
}

impl<V> Default for Find<'_, V> {
    fn default() -> Self {
        Self { raw: RawFind::default(), missing: None }
    }
}

impl<'a, V: Pod> Find<'a, V> {
    /// Every row, and no outputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only these rows take part.
    pub fn mask(self, mask: impl Into<RowMask<'a>>) -> Self {
        Self { raw: RawFind { mask: Some(mask.into()), ..self.raw }, ..self }
    }

    /// Output: whether the row's key is there.
    pub fn found(self, found: impl Sink<'a, bool>) -> Self {
        Self { raw: RawFind { found: Some(found.into_raw()), ..self.raw }, ..self }
    }

    /// Output, for a [`Map`](crate::Map): the row's value.
    pub fn values(self, values: impl Sink<'a, V>) -> Self {
        Self { raw: RawFind { values: Some(values.into_raw()), ..self.raw }, ..self }
    }

    /// The value for a key that is not there, in place of zero. A masked row still gets zero.
    pub fn missing(self, value: V) -> Self {
        Self { missing: Some(value), ..self }
    }

    /// Runs on this stream, in place of the one that the table was made with.
    pub fn stream(self, stream: &'a Stream) -> Self {
        Self { raw: RawFind { stream: Some(stream), ..self.raw }, ..self }
    }
}

impl<'a> Find<'a> {
    /// Output, for an [`Index`](crate::Index): the row's id.
    pub fn ids<I: Id>(self, ids: impl Sink<'a, I>) -> Self {
        Self { raw: RawFind { ids: Some((ids.into_raw(), I::DTYPE)), ..self.raw }, ..self }
    }

    /// The id for a key that is not there, in place of -1. A masked row still gets -1.
    pub fn missing_id(self, id: i64) -> Self {
        Self { raw: RawFind { missing_id: Some(id), ..self.raw }, ..self }
    }
}

/// The options and outputs of an erase in a table with values `V`. Each output has an element per row.
#[derive(Debug)]
#[must_use]
pub struct Erase<'a, V = ()>(pub(super) RawErase<'a>, PhantomData<V>);

impl<V> Default for Erase<'_, V> {
    fn default() -> Self {
        Self(RawErase::default(), PhantomData)
    }
}

impl<'a, V: Pod> Erase<'a, V> {
    /// Every row, and no outputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only these rows take part.
    pub fn mask(self, mask: impl Into<RowMask<'a>>) -> Self {
        Self(RawErase { mask: Some(mask.into()), ..self.0 }, PhantomData)
    }

    /// Output: whether the row removed its key. Of the rows with one key, the first does.
    pub fn erased(self, erased: impl Sink<'a, bool>) -> Self {
        Self(RawErase { erased: Some(erased.into_raw()), ..self.0 }, PhantomData)
    }

    /// Output, for a [`Map`](crate::Map): the value that the row removed, or zero.
    pub fn values(self, values: impl Sink<'a, V>) -> Self {
        Self(RawErase { values: Some(values.into_raw()), ..self.0 }, PhantomData)
    }

    /// Runs on this stream, in place of the one that the table was made with.
    pub fn stream(self, stream: &'a Stream) -> Self {
        Self(RawErase { stream: Some(stream), ..self.0 }, PhantomData)
    }
}

impl<'a> Erase<'a> {
    /// Output, for an [`Index`](crate::Index): the id that the row freed, or -1.
    pub fn ids<I: Id>(self, ids: impl Sink<'a, I>) -> Self {
        Self(RawErase { ids: Some((ids.into_raw(), I::DTYPE)), ..self.0 }, PhantomData)
    }
}
