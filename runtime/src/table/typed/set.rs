//! Sets.

use std::marker::PhantomData;

use bytemuck::Pod;
use hashaccel_core::Result;
use hashaccel_core::op::TableKind;

use super::{Rows, common_methods, export, find_flagged, insert_flagged};
use crate::table::{RawFind, RawInsert, RawTable};
use crate::{Find, Host, Insert, KeysOf, Place};

/// A set of keys. A key is plain data of 1 to 256 bytes, compared as bytes; none is reserved.
///
/// A batch acts as if its rows ran one at a time, in order.
#[derive(Debug)]
pub struct Set<K>(RawTable, PhantomData<K>);

impl<K: Pod> Set<K> {
    common_methods!(SET, ());

    /// Adds the keys, and says for each row whether it added its key.
    ///
    /// If a [fixed](crate::TableOptions::fixed) table may overflow, use
    /// [`insert_with`](Self::insert_with), whose outputs outlive the error.
    pub fn insert<'a, S: KeysOf<'a, K>>(&mut self, keys: S) -> Result<Rows<'a, S, bool>> {
        insert_flagged::<S::Place>(&self.0, keys.into_keys(), None, RawInsert::default())
    }

    /// Adds the keys, with options, and writes only the outputs that those name.
    pub fn insert_with<'a>(&mut self, keys: impl KeysOf<'a, K>, options: Insert<'_>) -> Result<()> {
        options.run(&self.0, keys.into_keys(), None)
    }

    /// Says for each row whether its key is there.
    pub fn contains<'a, S: KeysOf<'a, K>>(&self, keys: S) -> Result<Rows<'a, S, bool>> {
        find_flagged::<S::Place>(&self.0, keys.into_keys(), RawFind::default())
    }

    /// Looks the keys up, with options, and writes only the outputs that those name.
    pub fn contains_with<'a>(&self, keys: impl KeysOf<'a, K>, options: Find<'_>) -> Result<()> {
        options.run(&self.0, keys.into_keys())
    }

    /// [Waits](crate::Stream::wait), and gives every key, in no specified order.
    pub fn keys(&self) -> Result<Vec<K>> {
        self.keys_in::<Host>()
    }

    /// The same, on the [`Host`] or [`OnDevice`](crate::OnDevice).
    pub fn keys_in<P: Place>(&self) -> Result<P::Array<K>> {
        Ok(export::<P, K, ()>(&self.0)?.0)
    }
}
