//! The passes of an insert, and undoing a batch whose growth fails.

use bytemuck::bytes_of;
use hashaccel_core::op::{Insert, OnDuplicate, TableKind};
use hashaccel_core::{Address, Result};
use hashaccel_shaders::table::{self as kernels, Block, Summary};

use super::{Len, Rows, Storage, Table};
use crate::device::Memory;
use crate::stream::{Passes, groups_for};

/// The way back to the table as it was before a batch that may make it grow.
struct Undo {
    len: u64,
    /// Taken before the first chunk that is placed in the original storage with more to come.
    checkpoint: Option<Memory>,
    /// The original storage, once the table has left it.
    storage: Option<Storage>,
}

/// Where one chunk's passes keep what they share.
struct Scratch {
    summary: Address,
    totals: Address,
    election: Address,
    seats: u64,
}

impl Scratch {
    fn new(passes: &mut Passes<'_>, rows: Rows) -> Result<Self> {
        let blocks = size_of::<Summary>() as u64 + rows.groups() * size_of::<Block>() as u64;
        let (totals, seats) = (4 * groups_for(rows.groups()), 2 * u64::from(rows.count));
        let summary = passes.scratch(blocks + totals + 4 * seats)?;
        // SAFETY: the end of that scratch.
        unsafe { passes.zero(summary + blocks, totals + 4 * seats)? };
        Ok(Self { summary, totals: summary + blocks, election: summary + blocks + totals, seats })
    }
}

impl Table {
    pub unsafe fn insert(&mut self, passes: &mut Passes<'_>, op: &Insert) -> Result<()> {
        self.users.before_write(passes)?;
        if self.may_grow(op.rows) && !self.len.is_exact {
            self.read_len(passes)?;
        }
        let direct = op.on_duplicate == OnDuplicate::ANY
            && self.spec.key_bytes == 4
            && self.has_room(op.rows);
        if !direct && op.rows > 0 {
            self.prepare(passes, op.rows)?;
        }
        let mut undo = self.may_grow(op.rows).then_some(Undo {
            len: self.len.at_most,
            checkpoint: None,
            storage: None,
        });
        // SAFETY: the caller's promise.
        let inserted =
            Rows::chunks(op.rows, passes.device.sizes.chunk_rows).try_for_each(|rows| unsafe {
                if direct {
                    self.insert_any(passes, op, rows)
                } else {
                    self.insert_first(passes, op, rows, undo.as_mut())
                }
            });
        if let (Err(_), Some(undo)) = (&inserted, undo) {
            self.undo(passes, undo)?;
        }
        inserted
    }

    /// Ranking counts keys in the length, so nothing may be missing when they are to be placed.
    /// Scratch is no risk: the first chunk is the largest, and gets it before any launch.
    fn prepare(&self, passes: &mut Passes<'_>, rows: u64) -> Result<()> {
        let widths = &self.widths();
        passes.prepare::<kernels::Elect>(widths)?;
        passes.prepare::<kernels::Count>(&[])?;
        passes.prepare::<kernels::Rank>(&[])?;
        passes.prepare::<kernels::Place>(widths)?;
        if self.may_grow(rows) {
            passes.prepare::<kernels::Rehash>(widths)?;
            if rows > passes.device.sizes.chunk_rows.into() {
                passes.prepare::<kernels::Checkpoint>(widths)?;
            }
        }
        Ok(())
    }

    fn has_room(&self, rows: u64) -> bool {
        rows <= self.storage.layout.capacity - self.len.at_most
    }

    fn may_grow(&self, rows: u64) -> bool {
        !self.spec.fixed && !self.has_room(rows)
    }

    /// Notes that these rows may all add their key.
    fn raise_bound(&mut self, rows: Rows) {
        let at_most = (self.len.at_most + u64::from(rows.count)).min(self.storage.layout.capacity);
        self.len = Len { at_most, is_exact: false };
    }

    fn values(&self, op: &Insert, rows: Rows) -> Address {
        let is_map = self.spec.kind == TableKind::MAP;
        if is_map { rows.of(op.values, self.spec.payload_bytes) } else { 0 }
    }

    unsafe fn insert_any(
        &mut self,
        passes: &mut Passes<'_>,
        op: &Insert,
        rows: Rows,
    ) -> Result<()> {
        self.raise_bound(rows);
        let insert = kernels::InsertAny {
            table: self.storage.view(&self.spec),
            chunk: self.chunk(rows, op.keys, 0, op.id_type),
            mask: op.mask.skip(rows.first),
            values: self.values(op, rows),
            added: rows.of(op.new, 1),
            refused: rows.of(op.refused, 1),
            len: self.storage.len_address(),
        };
        // SAFETY: the table's memory, and these rows of the operation's arrays.
        unsafe { passes.launch(&self.widths(), rows.groups(), &insert) }
    }

    unsafe fn insert_first(
        &mut self,
        passes: &mut Passes<'_>,
        op: &Insert,
        rows: Rows,
        undo: Option<&mut Undo>,
    ) -> Result<()> {
        let Scratch { summary, totals, election, seats } = Scratch::new(passes, rows)?;
        let chunk = self.chunk(rows, op.keys, op.ids, op.id_type);
        let results = rows.of(op.ids, chunk.result_bytes);
        let (table, mask) = (self.storage.view(&self.spec), op.mask.skip(rows.first));
        let elect = kernels::Elect { table, chunk, mask, results, summary, election, seats };
        let count = kernels::Count { summary, election, totals, rows: rows.count.into() };
        let rank = kernels::Rank {
            summary,
            totals,
            blocks: rows.groups(),
            len: self.storage.len_address(),
            limit: if self.spec.fixed { self.storage.layout.capacity } else { u64::MAX },
            faults: op.faults,
        };
        if undo.is_none() {
            self.raise_bound(rows);
        }
        // SAFETY: the table's memory, the scratch, and these rows of the operation's arrays.
        unsafe {
            passes.launch(&self.widths(), rows.groups(), &elect)?;
            passes.launch(&[], rows.groups(), &count)?;
            passes.launch(&[], groups_for(rows.groups()), &rank)?;
        }
        if let Some(undo) = undo {
            self.make_room(passes, rows, op.rows - rows.first, undo)?;
        }
        for claim_word in self.claim_words() {
            let place = kernels::Place {
                table: self.storage.view(&self.spec),
                chunk,
                summary,
                values: self.values(op, rows),
                results,
                added: rows.of(op.new, 1),
                refused: rows.of(op.refused, 1),
                claim_word,
            };
            // SAFETY: as above.
            unsafe { passes.launch(&self.widths(), rows.groups(), &place)? };
        }
        Ok(())
    }

    /// Grows for a chunk whose new keys are counted in the length, but not placed. `rows_left`
    /// includes the chunk's own.
    fn make_room(
        &mut self,
        passes: &mut Passes<'_>,
        rows: Rows,
        rows_left: u64,
        undo: &mut Undo,
    ) -> Result<()> {
        let capacity = self.storage.layout.capacity;
        if self.has_room(rows.count.into()) {
            self.raise_bound(rows);
        } else if self.read_len(passes)? > capacity {
            let old = self.move_to(passes, self.spec.grown(capacity, self.len.at_most)?)?;
            undo.storage.get_or_insert(old);
        }
        let in_original = undo.storage.is_none() && undo.checkpoint.is_none();
        if in_original && self.may_grow(rows_left - u64::from(rows.count)) {
            let saved = passes.device.allocate(8 * self.bucket_quads())?;
            self.checkpoint(passes, &saved, false)?;
            undo.checkpoint = Some(saved);
        }
        Ok(())
    }

    fn undo(&mut self, passes: &mut Passes<'_>, undo: Undo) -> Result<()> {
        if let Some(storage) = undo.storage {
            self.storage = storage;
        }
        self.len = Len::exactly(undo.len);
        if let Some(saved) = &undo.checkpoint {
            self.checkpoint(passes, saved, true)?;
        }
        // SAFETY: the table's own word.
        unsafe { passes.upload(self.storage.len_address(), bytes_of(&undo.len)) }
    }

    fn bucket_quads(&self) -> u64 {
        u64::from(self.storage.layout.buckets() / 4 + 1)
    }

    fn checkpoint(&self, passes: &mut Passes<'_>, saved: &Memory, restore: bool) -> Result<()> {
        let table = self.storage.view(&self.spec);
        let checkpoint =
            kernels::Checkpoint { table, saved: saved.address, restore: restore.into() };
        // SAFETY: the table's memory, for which `saved` was sized.
        unsafe { passes.launch(&self.widths(), groups_for(self.bucket_quads()), &checkpoint) }
    }
}
