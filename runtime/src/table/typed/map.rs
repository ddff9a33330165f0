//! Maps.

use std::marker::PhantomData;

use bytemuck::Pod;
use hashaccel_core::op::TableKind;
use hashaccel_core::{Result, ensure};

use super::{Rows, common_methods, export, find_flagged, insert_flagged, per_row};
use crate::table::{RawFind, RawInsert, RawTable};
use crate::{Find, Host, Insert, KeysOf, OnDuplicate, Place, Source};

/// A value for each key. Both are plain data of 1 to 256 bytes; keys are compared as bytes, and none
/// is reserved.
///
/// A batch acts as if its rows ran one at a time, in order.
///
/// ```
/// use hashaccel::{Device, Insert, Map, OnDuplicate};
///
/// let mut costs = Map::<u64, f32>::new(&Device::auto()?)?;
/// let mut won = [false; 4];
/// let cheapest = Insert::new().on_duplicate(OnDuplicate::Min).won(&mut won);
/// costs.insert_with(&[7, 7, 7, 8], &[3.0, 2.0, 2.0, 9.0], cheapest)?;
/// assert_eq!(won, [false, true, false, true]);
/// assert_eq!(costs.find(&[7, 8])?.0, [2.0, 9.0]);
/// # Ok::<(), hashaccel::Error>(())
/// ```
#[derive(Debug)]
pub struct Map<K, V>(RawTable, PhantomData<(K, V)>);

impl<K: Pod, V: Pod> Map<K, V> {
    common_methods!(MAP, V);

    /// Adds the keys that are not there yet, each with the value of its first row, and says for each
    /// row whether it added its key.
    ///
    /// If a [fixed](crate::TableOptions::fixed) table may overflow, use
    /// [`insert_with`](Self::insert_with), whose outputs outlive the error.
    pub fn insert<'a, S: KeysOf<'a, K>>(
        &mut self,
        keys: S,
        values: impl Source<'a, V>,
    ) -> Result<Rows<'a, S, bool>> {
        let values = Some(values.into_raw());
        insert_flagged::<S::Place>(&self.0, keys.into_keys(), values, RawInsert::default())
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
        keys: impl KeysOf<'a, K>,
        values: impl Source<'a, V>,
        options: Insert<'_>,
    ) -> Result<()> {
        options.run(&self.0, keys.into_keys(), Some(values.into_raw()))
    }

    /// Adds one to the value of each row's key, which starts from zero. `V` is a 32- or 64-bit integer.
    pub fn count<'a>(&mut self, keys: impl KeysOf<'a, K>) -> Result<()> {
        self.count_with(keys, Insert::new())
    }

    /// The same, with the options and outputs of an insert.
    pub fn count_with<'a>(&mut self, keys: impl KeysOf<'a, K>, options: Insert<'_>) -> Result<()> {
        let rule = options.0.on_duplicate;
        ensure!(
            rule == OnDuplicate::default() || rule == OnDuplicate::Count,
            InvalidArgument,
            "on_duplicate is {rule:?}, but this call counts"
        );
        options.on_duplicate(OnDuplicate::Count).run(&self.0, keys.into_keys(), None)
    }

    /// Gives each row's value, or zero, and whether its key is there.
    pub fn find<'a, S: KeysOf<'a, K>>(
        &self,
        keys: S,
    ) -> Result<(Rows<'a, S, V>, Rows<'a, S, bool>)> {
        let keys = keys.into_keys();
        let mut values = per_row::<S::Place, V>(&self.0, &keys)?;
        let options =
            RawFind { values: Some(S::Place::as_sink(&mut values)), ..Default::default() };
        let found = find_flagged::<S::Place>(&self.0, keys, options)?;
        Ok((values, found))
    }

    /// Looks the keys up, with options, and writes only the outputs that those name.
    pub fn find_with<'a>(&self, keys: impl KeysOf<'a, K>, options: Find<'_, V>) -> Result<()> {
        options.run(&self.0, keys.into_keys())
    }

    /// [Waits](crate::Stream::wait), and gives every key and its value, in no specified order.
    pub fn items(&self) -> Result<(Vec<K>, Vec<V>)> {
        self.items_in::<Host>()
    }

    /// The same, on the [`Host`] or [`OnDevice`](crate::OnDevice).
    pub fn items_in<P: Place>(&self) -> Result<(P::Array<K>, P::Array<V>)> {
        export::<P, K, V>(&self.0)
    }
}
