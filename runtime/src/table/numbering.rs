//! Giving each row its key's group or shard, and sorting the rows by that.

use hashaccel_core::op::{self, AssignShards, GroupRows, GroupStep, TableKind};
use hashaccel_core::{Address, DType, Result};

use super::batch::PackedKeys;
use super::window::{Lane, Piece, Window};
use super::{RawTable, Schema};
use crate::{Stream, TableOptions};

/// A batch's keys, and room for their ids.
///
/// # Safety
/// Its unsafe methods need both to have the rows of the window, which is open, and `id_type` to count
/// that far.
pub struct Numbering<'a> {
    pub stream: &'a Stream,
    pub keys: PackedKeys,
    pub ids: Lane,
    pub id_type: DType,
}

/// What a sort's ids come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// The keys' hashes.
    Shards,
    /// The [`index`](Numbering::index) that has written them.
    Index(&'a RawTable),
    /// They are all written, and stay.
    Written,
}

impl Numbering<'_> {
    /// Numbers the keys in a new index, and waits for how many there are.
    pub unsafe fn index(&self, window: &mut Window<'_>, capacity: u64) -> Result<(RawTable, u64)> {
        let &Self { stream, id_type, .. } = self;
        let schema = Schema::new(TableKind::INDEX, self.keys.bytes, 0);
        let index = RawTable::new(stream, schema, TableOptions::new().capacity(capacity))?;
        window.each(|piece| {
            let ((keys, mask), ids) = (self.keys.of(piece), piece.at(self.ids));
            let (table, rows) = (index.handle, piece.rows);
            let insert = op::Insert { table, rows, keys, mask, id_type, ids, ..Default::default() };
            stream.with_faults(|faults| {
                // SAFETY: the caller's promise, and nothing else has the index.
                unsafe { stream.submit(op::Insert { faults, ..insert }) }.map(drop)
            })
        })?;
        let groups = index.read_status(stream)?.len;
        Ok((index, groups))
    }

    /// Writes a piece's ids in an index that nothing changes, or -1s.
    pub unsafe fn look_up(&self, piece: &Piece<'_>, index: &RawTable) -> Result<()> {
        let ((keys, mask), values) = (self.keys.of(piece), piece.at(self.ids));
        let find = op::Find { id_type: self.id_type, missing: [u64::MAX; _], ..Default::default() };
        let find = op::Find { table: index.handle, rows: piece.rows, keys, mask, values, ..find };
        // SAFETY: the caller's promise.
        unsafe { self.stream.submit(find) }.map(drop)
    }

    /// Writes a piece's shards.
    pub unsafe fn assign(&self, piece: &Piece<'_>, shards: u64) -> Result<()> {
        let (keys, mask) = self.keys.of(piece);
        let assign = AssignShards {
            rows: piece.rows,
            keys,
            key_bytes: self.keys.bytes as u32,
            shards: shards as u32,
            mask,
            id_type: self.id_type,
            ids: piece.at(self.ids),
            ..Default::default()
        };
        // SAFETY: the caller's promise.
        unsafe { self.stream.submit(assign) }.map(drop)
    }

    /// Drops an index, which may be large, unless a cap could make the sort need it.
    pub fn keep_if_needed(
        &self,
        window: &mut Window<'_>,
        index: RawTable,
    ) -> Result<Option<RawTable>> {
        if let Lane::Window(_) = self.ids {
            if !window.is_whole() || self.stream.scratch_cap()?.is_some() {
                return Ok(Some(index));
            }
            window.most_pieces = 1;
        }
        Ok(None)
    }

    /// Sorts the rows into so many groups or shards. The outputs are those of [`GroupRows`].
    pub unsafe fn sort(
        &self,
        window: &mut Window<'_>,
        source: Source<'_>,
        groups: u64,
        [offsets, members]: [Address; 2],
    ) -> Result<()> {
        let sort =
            GroupRows { groups, id_type: self.id_type, offsets, members, ..Default::default() };
        window.fit(|window| {
            let is_whole = window.is_whole();
            let steps: &[_] =
                if is_whole { &[GroupStep::WHOLE] } else { &[GroupStep::COUNT, GroupStep::PLACE] };
            // Ids that lie in the window are worked out again for each piece.
            let are_kept = is_whole || matches!(self.ids, Lane::Whole(..));
            for &step in steps {
                // SAFETY: the caller's promise.
                window.pieces().try_for_each(|piece| unsafe {
                    match source {
                        Source::Index(index) if !are_kept => {
                            piece.run(|piece| self.look_up(piece, index))?
                        }
                        Source::Shards if !are_kept || step != GroupStep::PLACE => {
                            piece.run(|piece| self.assign(piece, groups))?
                        }
                        _ => {}
                    }
                    let (first_row, rows, ids) = (piece.first, piece.rows, piece.at(self.ids));
                    self.stream.submit(GroupRows { step, first_row, rows, ids, ..sort }).map(drop)
                })?;
            }
            Ok(())
        })
    }
}
