//! The three tables, typed by their keys and values: what they share.

mod index;
mod map;
mod set;

use bytemuck::Pod;
use hashaccel_core::Result;
use hashaccel_core::op::TableKind;
pub use index::Index;
pub use map::Map;
pub use set::Set;

use super::types::element_type;
use super::{Find, Insert, RawErase, RawExport, RawFind, RawInsert, RawKeys, RawTable, Schema};
use crate::array::RawArray;
use crate::{Element, Keys, Place};

/// What a call on the keys `S` returns for each row: a `Vec<T>`, or a `Buffer<T>`.
type Rows<'a, S, T> = <<S as Keys<'a>>::Place as Place>::Array<T>;

fn schema<K, V>(kind: TableKind) -> Schema {
    let sizes = Schema::new(kind, size_of::<K>() as u64, size_of::<V>() as u64);
    Schema { key_type: element_type::<K>(), value_type: element_type::<V>(), ..sizes }
}

macro_rules! common_methods {
    ($kind:ident, $value:ty) => {
        /// An empty table that grows, on a [`Device`](crate::Device) or a [`Stream`](crate::Stream).
        pub fn new(stream: &impl AsRef<$crate::Stream>) -> Result<Self> {
            Self::with_options(stream, $crate::TableOptions::new())
        }

        /// An empty table that takes `capacity` distinct keys before it grows.
        pub fn with_capacity(stream: &impl AsRef<$crate::Stream>, capacity: u64) -> Result<Self> {
            Self::with_options(stream, $crate::TableOptions::new().capacity(capacity))
        }

        /// An empty table with these options.
        pub fn with_options(
            stream: &impl AsRef<$crate::Stream>,
            options: $crate::TableOptions,
        ) -> Result<Self> {
            let schema = super::schema::<K, $value>(TableKind::$kind);
            Ok(Self(RawTable::new(stream.as_ref(), schema, options)?, PhantomData))
        }

        /// The table that [`save`](Self::save) wrote on any device, with its capacity and load, and
        /// fixed if it was.
        ///
        /// # Errors
        /// [`Damaged`](crate::ErrorKind::Damaged) if the file is not as it was saved, and
        /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if it has other types.
        pub fn load(
            stream: &impl AsRef<$crate::Stream>,
            path: impl AsRef<std::path::Path>,
        ) -> Result<Self> {
            let schema = super::schema::<K, $value>(TableKind::$kind);
            Ok(Self(
                RawTable::load(stream.as_ref(), path.as_ref(), Some(schema), None)?,
                PhantomData,
            ))
        }

        /// The same, with these options in place of the saved ones. The capacity is raised to what the
        /// entries need.
        pub fn load_with(
            stream: &impl AsRef<$crate::Stream>,
            path: impl AsRef<std::path::Path>,
            options: $crate::TableOptions,
        ) -> Result<Self> {
            let schema = super::schema::<K, $value>(TableKind::$kind);
            let table =
                RawTable::load(stream.as_ref(), path.as_ref(), Some(schema), Some(options))?;
            Ok(Self(table, PhantomData))
        }

        /// [Waits](crate::Stream::wait), and writes a snapshot: a safetensors file that any device
        /// loads. An old file is replaced atomically, or left whole.
        pub fn save(&self, path: impl AsRef<std::path::Path>) -> Result<()> {
            self.0.save(None, path.as_ref())
        }

        /// [Waits](crate::Stream::wait), and counts the keys.
        pub fn len(&self) -> Result<u64> {
            self.0.stream().wait()?;
            Ok(self.0.status(None)?.len)
        }

        /// [Waits](crate::Stream::wait), and says whether there are no keys.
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

        /// Its size and probe lengths. Waits for the table's work, and visits all of it.
        pub fn statistics(&self) -> Result<$crate::TableStatistics> {
            self.0.statistics(None)
        }

        /// Raises the capacity, even of a fixed table, to `capacity` keys in all.
        pub fn reserve(&mut self, capacity: u64) -> Result<()> {
            self.0.reserve(None, capacity)
        }

        /// The bytes that [`reserve_scratch`](Self::reserve_scratch) would have its stream hold, if
        /// that had no cap.
        pub fn scratch_bytes<'a>(&self, batches: impl Into<$crate::Batches<'a>>) -> Result<u64> {
            self.0.scratch(batches.into(), false)
        }

        /// Readies the stream for batches of up to so many rows. After that, `_with` calls on
        /// [`Buffer`](crate::Buffer)s neither allocate nor wait, as long as the table is fixed and
        /// keeps its capacity.
        pub fn reserve_scratch<'a>(&self, batches: impl Into<$crate::Batches<'a>>) -> Result<()> {
            self.0.scratch(batches.into(), true).map(drop)
        }

        /// Removes every key, and keeps the capacity.
        pub fn clear(&mut self) -> Result<()> {
            self.0.clear(None)
        }

        /// The same on another stream, such as one that records.
        pub fn clear_on(&mut self, stream: &impl AsRef<$crate::Stream>) -> Result<()> {
            self.0.clear(Some(stream.as_ref()))
        }

        /// Removes the keys, with options, and writes only the outputs that those name.
        pub fn erase_with<'a>(
            &mut self,
            keys: impl KeysOf<'a, K>,
            options: $crate::Erase<'_, $value>,
        ) -> Result<()> {
            // SAFETY: every output came from a `Sink`.
            unsafe { self.0.erase(keys.into_keys(), options.0) }
        }

        /// Removes the keys, and says for each row whether it removed its key.
        pub fn erase<'a, S: KeysOf<'a, K>>(&mut self, keys: S) -> Result<Rows<'a, S, bool>> {
            super::erase_flagged::<S::Place>(&self.0, keys.into_keys())
        }
    };
}
use common_methods;

/// An output with an element for each key.
fn per_row<P: Place, T: Element>(table: &RawTable, keys: &RawKeys<'_>) -> Result<P::Array<T>> {
    P::allocate(table.stream(), keys.rows() as usize)
}

/// Inserts, and says which rows added their key.
fn insert_flagged<P: Place>(
    table: &RawTable,
    keys: RawKeys<'_>,
    values: Option<RawArray<'_>>,
    options: RawInsert<'_>,
) -> Result<P::Array<bool>> {
    let mut new = per_row::<P, bool>(table, &keys)?;
    // SAFETY: the outputs were just made, by this function or its caller.
    unsafe {
        table.insert(keys, values, RawInsert { new: Some(P::as_sink(&mut new)), ..options })?
    };
    Ok(new)
}

/// Looks up, and says which rows' keys are there.
fn find_flagged<P: Place>(
    table: &RawTable,
    keys: RawKeys<'_>,
    options: RawFind<'_>,
) -> Result<P::Array<bool>> {
    let mut found = per_row::<P, bool>(table, &keys)?;
    // SAFETY: the outputs were just made, by this function or its caller.
    unsafe { table.find(keys, RawFind { found: Some(P::as_sink(&mut found)), ..options })? };
    Ok(found)
}

/// Erases, and says which rows removed their key.
fn erase_flagged<P: Place>(table: &RawTable, keys: RawKeys<'_>) -> Result<P::Array<bool>> {
    let mut erased = per_row::<P, bool>(table, &keys)?;
    let options = RawErase { erased: Some(P::as_sink(&mut erased)), ..Default::default() };
    // SAFETY: the output was just made.
    unsafe { table.erase(keys, options)? };
    Ok(erased)
}

/// Exports the keys, and beside them a map's values or an index's flags, which are of type `T`.
fn export<P: Place, K: Pod, T: Element>(table: &RawTable) -> Result<(P::Array<K>, P::Array<T>)> {
    let (stream, kind) = (table.stream(), table.schema().kind);
    let mut arrays = (P::allocate(stream, 0)?, P::allocate(stream, 0)?);
    let place = &mut arrays;
    // SAFETY: the outputs were just made.
    unsafe {
        table.export(None, move |rows| {
            let (keys, beside) = { place };
            (*keys, *beside) =
                (P::allocate(stream, rows as usize)?, P::allocate(stream, rows as usize)?);
            let (keys, beside) = (Some(P::as_sink(keys)), Some(P::as_sink(beside)));
            let (values, live) = (kind == TableKind::MAP, kind == TableKind::INDEX);
            Ok(RawExport { keys, values: beside.filter(|_| values), live: beside.filter(|_| live) })
        })?
    };
    Ok(arrays)
}

impl Insert<'_> {
    fn run(self, table: &RawTable, keys: RawKeys<'_>, values: Option<RawArray<'_>>) -> Result<()> {
        // SAFETY: every output came from a `Sink`.
        unsafe { table.insert(keys, values, self.0) }
    }
}

impl<V: Pod> Find<'_, V> {
    fn run(self, table: &RawTable, keys: RawKeys<'_>) -> Result<()> {
        let missing = self.missing.as_ref().map(bytemuck::bytes_of);
        // SAFETY: every output came from a `Sink`.
        unsafe { table.find(keys, RawFind { missing, ..self.raw }) }
    }
}
