//! Indexes.

use std::marker::PhantomData;

use bytemuck::Pod;
use hashaccel_core::op::TableKind;
use hashaccel_core::{DType, Result};

use super::{Rows, common_methods, export, insert_flagged, per_row};
use crate::table::{RawFind, RawInsert, RawTable};
use crate::{Find, Host, Insert, KeysOf, Place};

/// A dense id for each key, to be the row of your own arrays. A key is plain data of 1 to 256 bytes,
/// compared as bytes; none is reserved.
///
/// New keys take the lowest free ids, in row order: 0, 1, 2, … until an erase frees some. A key keeps
/// its id through growth, saving and loading.
///
/// ```
/// let device = hashaccel::Device::auto()?;
/// let mut cells = hashaccel::Index::<[i32; 3]>::new(&device)?;
/// let (ids, _) = cells.insert(&[[3, -1, 0], [0, 0, 0], [3, -1, 0]])?;
/// assert_eq!(ids, [0, 1, 0]);
/// assert_eq!(cells.find(&[[0, 0, 0], [9, 9, 9]])?, [1, -1]);
///
/// cells.erase(&[[3, -1, 0]])?;
/// assert_eq!(cells.insert(&[[5, 5, 5], [6, 6, 6]])?.0, [0, 2]);
/// # Ok::<(), hashaccel::Error>(())
/// ```
#[derive(Debug)]
pub struct Index<K>(RawTable, PhantomData<K>);

impl<K: Pod> Index<K> {
    common_methods!(INDEX, ());

    /// Adds the keys, and gives each row's id and whether it added its key.
    ///
    /// If a [fixed](crate::TableOptions::fixed) table may overflow, use
    /// [`insert_with`](Self::insert_with), whose outputs outlive the error.
    pub fn insert<'a, S: KeysOf<'a, K>>(
        &mut self,
        keys: S,
    ) -> Result<(Rows<'a, S, i64>, Rows<'a, S, bool>)> {
        let keys = keys.into_keys();
        let mut ids = per_row::<S::Place, i64>(&self.0, &keys)?;
        let sink = (S::Place::as_sink(&mut ids), DType::I64);
        let options = RawInsert { ids: Some(sink), ..Default::default() };
        let new = insert_flagged::<S::Place>(&self.0, keys, None, options)?;
        Ok((ids, new))
    }

    /// Adds the keys, with options, and writes only the outputs that those name.
    pub fn insert_with<'a>(&mut self, keys: impl KeysOf<'a, K>, options: Insert<'_>) -> Result<()> {
        options.run(&self.0, keys.into_keys(), None)
    }

    /// Gives each row's id, or -1.
    pub fn find<'a, S: KeysOf<'a, K>>(&self, keys: S) -> Result<Rows<'a, S, i64>> {
        let keys = keys.into_keys();
        let mut ids = per_row::<S::Place, i64>(&self.0, &keys)?;
        let sink = (S::Place::as_sink(&mut ids), DType::I64);
        // SAFETY: the output was just made.
        unsafe { self.0.find(keys, RawFind { ids: Some(sink), ..Default::default() })? };
        Ok(ids)
    }

    /// Looks the keys up, with options, and writes only the outputs that those name.
    pub fn find_with<'a>(&self, keys: impl KeysOf<'a, K>, options: Find<'_>) -> Result<()> {
        options.run(&self.0, keys.into_keys())
    }

    /// [Waits](crate::Stream::wait), and gives each id's key and whether it is live, up to the highest
    /// id that is. A free id's key is zeros.
    pub fn keys(&self) -> Result<(Vec<K>, Vec<bool>)> {
        self.keys_in::<Host>()
    }

    /// The same, on the [`Host`] or [`OnDevice`](crate::OnDevice).
    pub fn keys_in<P: Place>(&self) -> Result<(P::Array<K>, P::Array<bool>)> {
        export::<P, K, bool>(&self.0)
    }
}
