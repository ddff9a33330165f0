//! The three tables, typed by their keys and values.

use std::marker::PhantomData;

use bytemuck::Pod;
use hashaccel_core::Result;
use hashaccel_core::op::TableKind;

use super::{Find, Insert, RawFind, RawInsert, RawTable, TableOptions};
use crate::array::RawArray;
use crate::{Element, Place, Source, Stream};

/// What a call on keys from `S` returns for each row: a `Vec<T>`, or a `Buffer<T>`.
type Rows<'a, S, K, T> = <<S as Source<'a, K>>::Place as Place>::Array<T>;

/// A set of keys. A key is plain data of 4 or 8 bytes, compared as bytes; none is reserved.
///
/// A batch acts as if its rows ran one at a time, in order.
#[derive(Debug)]
pub struct Set<K>(RawTable, PhantomData<K>);

/// A value for each key. Both are plain data of 4 or 8 bytes; keys are compared as bytes, and none
/// is reserved.
///
/// A batch acts as if its rows ran one at a time, in order.
#[derive(Debug)]
pub struct Map<K, V>(RawTable, PhantomData<(K, V)>);

/// A dense id for each key: 0, 1, 2, … in order of first appearance, to be the row of your own
/// arrays. A key is plain data of 4 or 8 bytes, compared as bytes; none is reserved.
///
/// ```
/// let device = hashaccel::Device::auto()?;
/// let mut cells = hashaccel::Index::<[i32; 2]>::new(&device)?;
/// let (ids, _) = cells.insert(&[[3, -1], [0, 0], [3, -1]])?;
/// assert_eq!(ids, [0, 1, 0]);
/// assert_eq!(cells.find(&[[0, 0], [9, 9]])?, [1, -1]);
/// # Ok::<(), hashaccel::Error>(())
/// ```
#[derive(Debug)]
pub struct Index<K>(RawTable, PhantomData<K>);

macro_rules! common_methods {
    ($kind:ident, $value:ty) => {
        /// An empty table that grows, on a [`Device`](crate::Device) or a [`Stream`].
        pub fn new(stream: &impl AsRef<Stream>) -> Result<Self> {
            Self::with_options(stream, TableOptions::new())
        }

        /// An empty table that takes `capacity` distinct keys before it grows.
        pub fn with_capacity(stream: &impl AsRef<Stream>, capacity: u64) -> Result<Self> {
            Self::with_options(stream, TableOptions::new().capacity(capacity))
        }

        /// An empty table with these options.
        pub fn with_options(stream: &impl AsRef<Stream>, options: TableOptions) -> Result<Self> {
            let (key, value) = (size_of::<K>() as u64, size_of::<$value>() as u64);
            Ok(Self(
                RawTable::new(stream.as_ref(), TableKind::$kind, key, value, options)?,
                PhantomData,
            ))
        }

        /// [Waits](Stream::wait), and counts the keys.
        pub fn len(&self) -> Result<u64> {
            self.0.stream().wait()?;
            Ok(self.0.status(None)?.len)
        }

        /// [Waits](Stream::wait), and says whether there are no keys.
        pub fn is_empty(&self) -> Result<bool> {
            Ok(self.len()? == 0)
        }

        /// The distinct keys that it takes without growing. Waits for the table's work.
        pub fn capacity(&self) -> Result<u64> {
            Ok(self.0.status(None)?.capacity)
        }

        /// The bytes of device memory that it owns. Waits for the table's work.
        pub fn bytes(&self) -> Result<u64> {
            Ok(self.0.status(None)?.bytes)
        }

        /// Raises the capacity, even of a fixed table, to `capacity` keys in all.
        pub fn reserve(&mut self, capacity: u64) -> Result<()> {
            self.0.reserve(None, capacity)
        }

        /// Removes every key, and keeps the capacity.
        pub fn clear(&mut self) -> Result<()> {
            self.0.clear(None)
        }
    };
}

/// An output with an element for each key.
fn per_row<K, P: Place, T: Element>(table: &RawTable, keys: &RawArray<'_>) -> Result<P::Array<T>> {
    P::allocate(table.stream(), keys.bytes as usize / size_of::<K>())
}

/// Inserts, and says which rows added their key.
fn insert_flagged<K, P: Place>(
    table: &RawTable,
    keys: RawArray<'_>,
    values: Option<RawArray<'_>>,
    options: RawInsert<'_>,
) -> Result<P::Array<bool>> {
    let mut new = per_row::<K, P, bool>(table, &keys)?;
    // SAFETY: the outputs were just made, by this function or its caller.
    unsafe {
        table.insert(keys, values, RawInsert { new: Some(P::as_sink(&mut new)), ..options })?
    };
    Ok(new)
}

/// Looks up, and says which rows' keys are there.
fn find_flagged<K, P: Place>(
    table: &RawTable,
    keys: RawArray<'_>,
    options: RawFind<'_>,
) -> Result<P::Array<bool>> {
    let mut found = per_row::<K, P, bool>(table, &keys)?;
    // SAFETY: the outputs were just made, by this function or its caller.
    unsafe { table.find(keys, RawFind { found: Some(P::as_sink(&mut found)), ..options })? };
    Ok(found)
}

impl Insert<'_> {
    fn run(self, table: &RawTable, keys: RawArray<'_>, values: Option<RawArray<'_>>) -> Result<()> {
        // SAFETY: every output came from a `Sink`.
        unsafe { table.insert(keys, values, self.0) }
    }
}

impl<V: Pod> Find<'_, V> {
    fn run(self, table: &RawTable, keys: RawArray<'_>) -> Result<()> {
        let missing = self.missing.as_ref().map(bytemuck::bytes_of);
        // SAFETY: every output came from a `Sink`.
        unsafe { table.find(keys, RawFind { missing, ..self.raw }) }
    }
}

impl<K: Pod> Set<K> {
    common_methods!(SET, ());

    /// Adds the keys, and says for each row whether it added its key.
    ///
    /// If a [fixed](TableOptions::fixed) table may overflow, use [`insert_with`](Self::insert_with),
    /// whose outputs outlive the error.
    pub fn insert<'a, S: Source<'a, K>>(&mut self, keys: S) -> Result<Rows<'a, S, K, bool>> {
        insert_flagged::<K, S::Place>(&self.0, keys.into_raw(), None, RawInsert::default())
    }

    /// Adds the keys, with options, and writes only the outputs that those name.
    pub fn insert_with<'a>(&mut self, keys: impl Source<'a, K>, options: Insert<'_>) -> Result<()> {
        options.run(&self.0, keys.into_raw(), None)
    }

    /// Says for each row whether its key is there.
    pub fn contains<'a, S: Source<'a, K>>(&self, keys: S) -> Result<Rows<'a, S, K, bool>> {
        find_flagged::<K, S::Place>(&self.0, keys.into_raw(), RawFind::default())
    }

    /// Looks the keys up, with options, and writes only the outputs that those name.
    pub fn contains_with<'a>(&self, keys: impl Source<'a, K>, options: Find<'_>) -> Result<()> {
        options.run(&self.0, keys.into_raw())
    }
}

impl<K: Pod, V: Pod> Map<K, V> {
    common_methods!(MAP, V);

    /// Adds the keys that are not there yet, each with the value of its first row, and says for each
    /// row whether it added its key.
    ///
    /// If a [fixed](TableOptions::fixed) table may overflow, use [`insert_with`](Self::insert_with),
    /// whose outputs outlive the error.
    pub fn insert<'a, S: Source<'a, K>>(
        &mut self,
        keys: S,
        values: impl Source<'a, V>,
    ) -> Result<Rows<'a, S, K, bool>> {
        let values = Some(values.into_raw());
        insert_flagged::<K, S::Place>(&self.0, keys.into_raw(), values, RawInsert::default())
    }

    /// Adds the keys, with options, and writes only the outputs that those name.
    ///
    /// ```
    /// use hashaccel::{Device, ErrorKind, Insert, Map, TableOptions};
    ///
    /// let options = TableOptions::new().capacity(2).fixed();
    /// let mut map = Map::<u32, u32>::with_options(&Device::auto()?, options)?;
    /// let (keys, values) = ([1, 2, 3, 4], [10, 20, 30, 40]);
    ///
    /// let mut refused = [false; 4];
    /// let full = map.insert_with(&keys, &values, Insert::new().refused(&mut refused));
    /// assert_eq!(full.unwrap_err().kind(), ErrorKind::TableFull);
    ///
    /// map.reserve(4)?;
    /// map.insert_with(&keys, &values, Insert::new().mask(&refused))?;
    /// assert_eq!(map.find(&keys)?.0, values);
    /// # Ok::<(), hashaccel::Error>(())
    /// ```
    pub fn insert_with<'a>(
        &mut self,
        keys: impl Source<'a, K>,
        values: impl Source<'a, V>,
        options: Insert<'_>,
    ) -> Result<()> {
        options.run(&self.0, keys.into_raw(), Some(values.into_raw()))
    }

    /// Gives each row's value, or zero, and whether its key is there.
    #[expect(clippy::type_complexity, reason = "it is a pair of arrays")]
    pub fn find<'a, S: Source<'a, K>>(
        &self,
        keys: S,
    ) -> Result<(Rows<'a, S, K, V>, Rows<'a, S, K, bool>)> {
        let keys = keys.into_raw();
        let mut values = per_row::<K, S::Place, V>(&self.0, &keys)?;
        let options =
            RawFind { values: Some(S::Place::as_sink(&mut values)), ..Default::default() };
        let found = find_flagged::<K, S::Place>(&self.0, keys, options)?;
        Ok((values, found))
    }

    /// Looks the keys up, with options, and writes only the outputs that those name.
    pub fn find_with<'a>(&self, keys: impl Source<'a, K>, options: Find<'_, V>) -> Result<()> {
        options.run(&self.0, keys.into_raw())
    }
}

impl<K: Pod> Index<K> {
    common_methods!(INDEX, ());

    /// Adds the keys, and gives each row's id and whether it added its key.
    ///
    /// If a [fixed](TableOptions::fixed) table may overflow, use [`insert_with`](Self::insert_with),
    /// whose outputs outlive the error.
    #[expect(clippy::type_complexity, reason = "it is a pair of arrays")]
    pub fn insert<'a, S: Source<'a, K>>(
        &mut self,
        keys: S,
    ) -> Result<(Rows<'a, S, K, i64>, Rows<'a, S, K, bool>)> {
        let keys = keys.into_raw();
        let mut ids = per_row::<K, S::Place, i64>(&self.0, &keys)?;
        let sink = (S::Place::as_sink(&mut ids), <i64 as crate::Id>::DTYPE);
        let options = RawInsert { ids: Some(sink), ..Default::default() };
        let new = insert_flagged::<K, S::Place>(&self.0, keys, None, options)?;
        Ok((ids, new))
    }

    /// Adds the keys, with options, and writes only the outputs that those name.
    pub fn insert_with<'a>(&mut self, keys: impl Source<'a, K>, options: Insert<'_>) -> Result<()> {
        options.run(&self.0, keys.into_raw(), None)
    }

    /// Gives each row's id, or -1.
    pub fn find<'a, S: Source<'a, K>>(&self, keys: S) -> Result<Rows<'a, S, K, i64>> {
        let keys = keys.into_raw();
        let mut ids = per_row::<K, S::Place, i64>(&self.0, &keys)?;
        let sink = (S::Place::as_sink(&mut ids), <i64 as crate::Id>::DTYPE);
        // SAFETY: the output was just made.
        unsafe { self.0.find(keys, RawFind { ids: Some(sink), ..Default::default() })? };
        Ok(ids)
    }

    /// Looks the keys up, with options, and writes only the outputs that those name.
    pub fn find_with<'a>(&self, keys: impl Source<'a, K>, options: Find<'_>) -> Result<()> {
        options.run(&self.0, keys.into_raw())
    }
}
