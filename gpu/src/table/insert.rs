//! The passes that add a batch's keys, and undoing them when growth fails.
//!
//! Values change only [afterwards](super::update), when no allocation is left to fail. So undoing
//! has only new keys to remove.

use std::sync::Arc;

use hashaccel_core::op::{Insert, OnDuplicate, TableKind};
use hashaccel_core::{Address, Result, ensure};
use hashaccel_shaders::table::{self as kernels, ANY_SHAPE, LIVE_OFFSET, Summary, shape_of};

use super::chunk::{Needs, Rows, Scratch, Standing};
use super::storage::{QUAD_IDS, Storage, has_ids};
use super::{Len, Table, update};
use crate::device::Memory;
use crate::scan::Scan;
use crate::stream::{Grid, Passes, groups_for};

/// The way back to the table as it was before a batch that may make it grow.
#[derive(Default)]
pub(super) struct Undo {
    /// Noted before the first chunk that is placed in the original storage with growth still to come.
    occupancy: Option<Arc<Memory>>,
    /// The original storage, once the table has left it.
    storage: Option<Storage>,
}

impl Table {
    pub unsafe fn insert(&mut self, passes: &mut Passes<'_>, op: &Insert) -> Result<()> {
        ensure!(
            self.spec.fixed || !passes.is_recording,
            Unsupported,
            "an insert into a growing table cannot be recorded; make the table fixed"
        );
        self.note_recording(passes)?;
        self.users.before_write(passes)?;
        if self.may_grow(op.rows) && !self.len.is_exact {
            self.read_len(passes)?;
        }
        let elects = op.on_duplicate != OnDuplicate::ANY
            || !self.can_insert_directly()
            || !self.has_room(op.rows);
        let most = Rows::first(passes, op.rows).within(&op.window);
        let first = if elects { self.prepare_insert(passes, op, most)? } else { most };
        let mut undo = self.may_grow(op.rows).then(Undo::default);
        // SAFETY: the caller's promise.
        let added = unsafe {
            match self.insert_by_parts(passes, op, first, elects) {
                Ok(false) => self.add_all(passes, op, first, elects, undo.as_mut()),
                done => done.map(drop),
            }
        };
        if let Err(error) = added {
            self.undo(passes, undo.unwrap_or_default(), op.rows)?;
            return Err(error);
        }
        drop(undo);
        // SAFETY: the caller's promise.
        unsafe { self.update(passes, op) }
    }

    /// Adds the keys of every chunk from `first` on. Without an election, any row of a key may win.
    pub(super) unsafe fn add_all(
        &mut self,
        passes: &mut Passes<'_>,
        op: &Insert,
        first: Rows,
        elects: bool,
        mut undo: Option<&mut Undo>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        first.until(op.rows).try_for_each(|rows| unsafe {
            if elects {
                self.add(passes, op, rows, undo.as_deref_mut())
            } else {
                self.add_directly(passes, op, rows)
            }
        })
    }

    /// Whether one swap can store a key.
    pub(super) fn can_insert_directly(&self) -> bool {
        self.spec.key_bytes == 4 && !self.spec.is_wide() && self.spec.kind != TableKind::INDEX
    }

    /// Gives the first chunk of keys to add, which is at `most` that.
    fn prepare_insert(&self, passes: &mut Passes<'_>, op: &Insert, most: Rows) -> Result<Rows> {
        let needs = |rows| self.adding_needs(rows, self.has_holes).bytes();
        let rows = most.within_cap(passes, needs);
        let mut bytes = needs(rows);
        self.prepare_adding(passes, self.has_holes)?;
        if update::changes_values(op.on_duplicate) {
            bytes = bytes.max(update::prepare_for(passes, op)?);
        }
        if rows.end() < op.rows && self.may_grow(op.rows) {
            passes.prepare::<kernels::RollBack>(&ANY_SHAPE)?;
        }
        passes.scratch(bytes).map(|_| rows)
    }

    pub(super) fn prepare_adding(&self, passes: &mut Passes<'_>, has_holes: bool) -> Result<()> {
        passes.prepare::<kernels::Elect>(&shape_of(&self.spec))?;
        passes.prepare::<kernels::Count>(&[])?;
        passes.prepare::<kernels::Rank>(&[])?;
        passes.prepare::<kernels::Place>(&shape_of(&self.spec))?;
        if has_holes && has_ids(&self.storage.layout) {
            passes.prepare::<kernels::FreeIds>(&[])?;
            Scan::prepare(passes)?;
        }
        Ok(())
    }

    /// The zeroed part has the totals of ranking, and the other the counts of free ids.
    pub(super) fn adding_needs(&self, rows: Rows, has_holes: bool) -> Needs {
        let counts = id_counts(self.capacity() + u64::from(rows.count));
        let lists_ids = has_holes && has_ids(&self.storage.layout);
        let other_bytes = if lists_ids { counts.bytes() + counts.scratch_bytes() } else { 0 };
        Needs { rows, zeroed_bytes: 4 * groups_for(rows.groups()), other_bytes }
    }

    pub(super) fn has_room(&self, rows: u64) -> bool {
        rows <= self.capacity() - self.len.at_most
    }

    fn may_grow(&self, rows: u64) -> bool {
        !self.spec.fixed && !self.has_room(rows)
    }

    /// Notes that these rows may all add their key.
    fn raise_bound(&mut self, rows: Rows) {
        self.len = Len::at_most((self.len.at_most + u64::from(rows.count)).min(self.capacity()));
    }

    /// The values that new keys start with, if they are the rows'.
    fn first_values(&self, op: &Insert, values: Address) -> Address {
        let applies = self.spec.kind == TableKind::MAP && !update::sums(op.on_duplicate);
        if applies { values } else { 0 }
    }

    unsafe fn add_directly(
        &mut self,
        passes: &mut Passes<'_>,
        op: &Insert,
        rows: Rows,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let (chunk, values) = unsafe { self.load(passes, op, rows)? };
        self.raise_bound(rows);
        let insert = kernels::InsertAny {
            table: self.view(),
            chunk,
            mask: op.mask.skip(rows.first),
            values: self.first_values(op, values),
            added: rows.of(op.new, 1),
            refused: rows.of(op.refused, 1),
        };
        // SAFETY: the table's memory, and these rows of the operation's arrays.
        unsafe { passes.launch(&shape_of(&self.spec), rows.groups(), &insert) }
    }

    unsafe fn add(
        &mut self,
        passes: &mut Passes<'_>,
        op: &Insert,
        rows: Rows,
        undo: Option<&mut Undo>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let (chunk, values) = unsafe { self.load(passes, op, rows)? };
        let results = rows.of(op.ids, chunk.result_bytes);
        let needs = self.adding_needs(rows, self.has_holes);
        // SAFETY: the caller's promise.
        let scratch =
            unsafe { self.elect(passes, needs, chunk, op.mask, Standing::Missing { results })? };
        let Scratch { summary, election, zeroed: totals, .. } = scratch;
        let count = kernels::Count { summary, election, totals, rows: rows.count.into() };
        let rank = kernels::Rank {
            summary,
            totals,
            blocks: rows.groups(),
            len: self.storage.state(),
            limit: if self.spec.fixed { self.capacity() } else { u64::MAX },
            faults: op.faults,
        };
        // SAFETY: the table's memory, the scratch, and the operation's word.
        unsafe {
            passes.launch(&[], rows.groups(), &count)?;
            passes.launch(&[], groups_for(rows.groups()), &rank)?;
        }
        match undo {
            Some(undo) => self.make_room(passes, summary, rows, op.rows - rows.end(), undo)?,
            None => self.raise_bound(rows),
        }
        let place = kernels::Place {
            table: self.view(),
            chunk,
            summary,
            free_ids: self.list_free_ids(passes, &scratch, rows)?,
            values: self.first_values(op, values),
            start_value: update::start_of_sum(op.value_type),
            results,
            added: rows.of(update::added_flags(op), 1),
            refused: rows.of(op.refused, 1),
        };
        let grid = Grid { passes: self.storage.claim_words(), ..Grid::of(rows.groups()) };
        // SAFETY: the table's memory, the scratch, and these rows of the operation's arrays.
        unsafe { passes.launch_grid(&shape_of(&self.spec), grid, &place) }
    }

    /// Puts the lowest free ids where the seats were, or gives zero if they count on from the length.
    fn list_free_ids(
        &self,
        passes: &mut Passes<'_>,
        scratch: &Scratch,
        rows: Rows,
    ) -> Result<Address> {
        if !self.has_holes || !has_ids(&self.storage.layout) {
            return Ok(0);
        }
        // Enough are free below the length that the chunk will leave.
        let (scan, counts, list) = (id_counts(self.len.at_most), scratch.other, scratch.election);
        let (live, quads) = (self.storage.state() + LIVE_OFFSET, scan.count as u32);
        let count = kernels::FreeIds { live, counts, list: 0, quads, wanted: rows.count };
        // SAFETY: the table's memory and the scratch, which was sized for that length.
        unsafe {
            passes.launch(&[], groups_for(scan.count), &count)?;
            scan.run(passes, counts, counts + scan.bytes())?;
            passes.launch(&[], groups_for(scan.count), &kernels::FreeIds { list, ..count })?;
        }
        Ok(list)
    }

    /// Grows for a chunk that is ranked but not placed, and counts its keys in the host's length.
    fn make_room(
        &mut self,
        passes: &mut Passes<'_>,
        summary: Address,
        rows: Rows,
        later_rows: u64,
        undo: &mut Undo,
    ) -> Result<()> {
        if self.has_room(rows.count.into()) {
            self.raise_bound(rows);
        } else {
            // SAFETY: the chunk's scratch.
            let Summary { before, taken, .. } = unsafe { passes.read(summary)? };
            if before + taken > self.capacity() {
                let old =
                    self.move_to(passes, self.spec.grown(self.capacity(), before + taken)?)?;
                undo.storage.get_or_insert(old);
            }
            self.len = Len::exactly(before + taken);
        }
        if undo.storage.is_none() && undo.occupancy.is_none() && self.may_grow(later_rows) {
            let occupancy = passes.device.allocate(self.storage.occupancy_bytes())?;
            // SAFETY: it was sized for that.
            unsafe { self.storage.note_occupancy(passes, &self.spec, occupancy.address)? };
            undo.occupancy = Some(occupancy);
        }
        Ok(())
    }

    /// Takes back all that it can of a batch that failed. What stays may leave gaps among the ids, and
    /// what goes leaves its marks.
    fn undo(&mut self, passes: &mut Passes<'_>, undo: Undo, rows: u64) -> Result<()> {
        if let Some(storage) = undo.storage {
            self.storage = storage;
        }
        (self.len, self.has_holes) = (Len::at_most(self.capacity()), true);
        let Some(occupancy) = &undo.occupancy else { return Ok(()) };
        self.erased = self.erased.saturating_add(rows);
        let roll_back = kernels::RollBack { table: self.view(), occupancy: occupancy.address };
        // SAFETY: the table's memory, and its own occupancy.
        unsafe { passes.launch(&ANY_SHAPE, self.storage.slot_groups(), &roll_back) }
    }
}

/// The scan of how many ids are free, in each quad of those under `end`.
fn id_counts(end: u64) -> Scan {
    Scan { count: end.div_ceil(QUAD_IDS), element_bytes: 4 }
}
