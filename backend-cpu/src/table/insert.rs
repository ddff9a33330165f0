//! Inserts a batch, a chunk of rows at a time.
//!
//! No chunk sends more rows to the table than it has room for, so the kernels need no test of
//! capacity, and a table grows or refuses at exactly the row where one row at a time would. Where
//! room is short or keys repeat, a chunk is looked up first and only its absent rows are sent. That
//! also spreads a hot key over every thread, instead of leaving it to its region's owner. A table
//! with holes is always looked up first, since the kernel stops at the first empty slot.

use hashaccel_core::op::{Insert, TableKind, fault};
use hashaccel_core::{Error, Result};

use super::chunk::Chunk;
use super::ids::Ids;
use super::kernel::{Insertion, Owners, Want};
use super::reduce::{Reduction, settle_winners};
use super::rows::{Column, Rows};
use super::sorted::{self, Work};
use super::stage::{Local, Stage, Stages};
use super::store::has_numbers;
use super::undo::Undo;
use super::window::Pieces;
use super::{Table, grow};
use crate::Cpu;
use crate::scratch::Shares;

/// The rows of the first chunk, which shows how often keys repeat. Chunks double from there.
const FIRST_CHUNK: usize = 1024;

/// No chunk is planned shorter than this.
const LEAST_CHUNK: usize = 64;

/// Rows to insert, and their optional outputs.
#[derive(Clone, Copy)]
pub struct Batch {
    pub rows: Rows,
    /// None in a map means that every value is 1.
    pub values: Column,
    pub reduction: Option<Reduction>,
    pub ids: Column,
    pub new: Column,
    pub refused: Column,
    pub won: Column,
}

impl Batch {
    fn new(table: &Table, op: &Insert) -> Self {
        let only_for = |kind, address| match table.spec.kind == kind && address != 0 {
            true => Column::new(address, table.value_bytes(op.id_type)),
            false => Column::NONE,
        };
        let [new, refused, won] = [op.new, op.refused, op.won].map(|flags| Column::new(flags, 1));
        let (values, ids) =
            (only_for(TableKind::MAP, op.values), only_for(TableKind::INDEX, op.ids));
        let rows = table.rows(op.rows, op.keys, op.mask);
        Self { rows, values, reduction: Reduction::of(op), ids, new, refused, won }
    }

    pub fn slice(&self, start: usize, len: usize) -> Self {
        let [values, ids, new, refused, won] =
            [self.values, self.ids, self.new, self.refused, self.won]
                .map(|column| column.skip(start));
        Self { rows: self.rows.slice(start, len), values, ids, new, refused, won, ..*self }
    }

    /// Each piece in turn, with its first row. It is packed when it is reached.
    unsafe fn in_pieces(self, pieces: Pieces<'_>) -> impl Iterator<Item = (usize, Self)> {
        // SAFETY: the caller's promise.
        pieces.of(self.rows.len).map(move |piece| unsafe {
            let (rows, sliced) =
                (pieces.rows(self.rows, piece.clone()), self.slice(piece.start, piece.len()));
            (piece.start, Self { rows, values: pieces.values(self.values, piece), ..sliced })
        })
    }

    /// Whether the insert kernel alone can take it, given room.
    pub fn is_plain(&self, table: &Table) -> bool {
        let view = &table.store.view;
        let has_values = self.values.is_some() || table.spec.kind == TableKind::SET;
        let reduces = self.reduction.is_some() || self.won.is_some();
        has_values && !reduces && !has_numbers(&view.layout) && !view.has_holes
    }

    /// A stage's share of a chunk's rows.
    fn share(&self, stage: &Stage) -> Self {
        self.slice(stage.start, stage.rows)
    }
}

/// What came of a batch, beside its outputs.
#[derive(Default)]
struct Summary {
    refused: bool,
    /// The rows that improved a value, if `won` is wanted.
    improved: usize,
}

/// # Safety
/// The operation keeps the rules in its documentation.
pub unsafe fn insert(cpu: &Cpu, table: &mut Table, op: &Insert) -> Result<()> {
    let (mut batch, pieces) = (Batch::new(table, op), Pieces { cpu, window: &op.window });
    // Stages must leave room for what the batch cannot do without.
    let rows = batch.rows.len;
    let (stages, undo) = (super::Scratch::bytes(cpu, rows), Undo::least_bytes(table, rows));
    let staged = if cpu.spare.allows_shares(Shares { stages, sorted: 0, undo }) { rows } else { 0 };
    // SAFETY: the caller's promise.
    super::Scratch::lend(cpu, staged, |shared| unsafe {
        if shared.is_none() && batch.is_plain(table) && batch.rows.len <= table.room() {
            batch.in_pieces(pieces).for_each(|(_, piece)| insert_unstaged(cpu, table, piece));
            return Ok(());
        }
        let mut undo = Undo::new(cpu, table, &mut batch)?;
        let deferred = batch.reduction.filter(|_| undo.defers_values());
        let first = if deferred.is_some() { Batch { reduction: None, ..batch } } else { batch };
        let mut summary = Summary::default();
        let inserted = first.in_pieces(pieces).try_for_each(|piece| {
            insert_in_chunks(cpu, table, piece, shared, &mut undo, &mut summary)
        });
        if let Err((error, done)) = inserted {
            undo.apply(pieces, table, &batch, done);
            return Err(error);
        }
        if deferred.is_some() {
            let reduce = |(_, piece)| reduce_in_chunks(cpu, table, &piece, shared);
            summary.improved = batch.in_pieces(pieces).map(reduce).sum();
        }
        if summary.improved > 0 {
            batch.in_pieces(pieces).for_each(|(_, piece)| settle_winners(cpu, table, &piece));
        }
        crate::raise(op.faults, if summary.refused { fault::TABLE_FULL } else { 0 });
        Ok(())
    })
}

/// On one thread, a plain insert with room for every row needs no stages.
unsafe fn insert_unstaged(cpu: &Cpu, table: &mut Table, mut rest: Batch) {
    while rest.rows.len > 0 {
        let batch = rest.slice(0, sorted::chunk_rows(cpu, table, rest.rows.len, Work::Insert));
        let (view, Batch { rows, values: payloads, new: outcomes, .. }) =
            (&table.store.view, batch);
        // SAFETY: the caller's promise.
        let added = unsafe {
            sorted::insert(cpu, table, &batch).unwrap_or_else(|| {
                batch.refused.fill(rows.len, 0);
                let job =
                    Insertion { rows, payloads, owned: view.all(), outcomes, places: Column::NONE };
                (table.kernels.insert)(view, &job).new
            })
        };
        table.len += added as u64;
        rest = rest.slice(rows.len, usize::MAX);
    }
}

/// Inserts a piece that follows `before` rows. A failure comes with the rows that were done, those
/// included. It is kept out of line for the size of its stack frame.
#[inline(never)]
unsafe fn insert_in_chunks(
    cpu: &Cpu,
    table: &mut Table,
    (before, batch): (usize, Batch),
    shared: Option<Stages>,
    undo: &mut Undo,
    summary: &mut Summary,
) -> Result<(), (Error, usize)> {
    let mut local = Local::NEW;
    let stages = shared.unwrap_or(Stages::local(&mut local));
    let (mut done, mut planned, mut repeats) = (0, FIRST_CHUNK, false);
    let mut unsorted_end = 0;
    while done < batch.rows.len {
        let (room, mut ids) = (table.room(), table.store.ids);
        if done >= unsorted_end && room > 0 && batch.is_plain(table) {
            let len = sorted::chunk_rows(cpu, table, room.min(batch.rows.len - done), Work::Insert);
            // SAFETY: the caller's promise, and the table has room.
            if let Some(added) = unsafe { sorted::insert(cpu, table, &batch.slice(done, len)) } {
                (table.len, done) = (table.len + added as u64, done + len);
                continue;
            }
            unsorted_end = done + len;
        }
        let mut len = planned.min(batch.rows.len - done).min(stages.total_rows());
        let look_first = repeats || room < len.min(LEAST_CHUNK) || table.store.view.has_holes;
        if !look_first {
            len = len.min(room);
        }
        let chunk = Chunk::new(cpu, table, len, stages);
        let owners = Owners::new(&table.store.view.layout, chunk.owners());
        let steps = Steps { chunk, batch: batch.slice(done, len), owners };
        // SAFETY: the caller's promise, and the steps of a chunk in order.
        unsafe {
            let selected = steps.select(look_first);
            if selected <= room {
                let added = if selected > 0 { steps.insert(selected, &mut ids) } else { 0 };
                if look_first || added < selected {
                    summary.improved += steps.reduce(added < selected);
                }
                // With more threads, a smaller share of the rows is enough to swamp one owner.
                let offered = if look_first { len } else { selected };
                repeats = (offered - added) * (stages.count / 4).max(2) > offered;
                (table.len, table.store.ids) = (table.len + added as u64, ids);
            } else if room > 0 {
                // Up to this row the chunk fits, even if all of its absent keys differ.
                planned = steps.selected_row(room);
                repeats = true;
                continue;
            } else if table.spec.fixed {
                steps.refuse();
                summary.refused = true;
                summary.improved += steps.reduce(false);
            } else {
                let layout = table.spec.grown(table.capacity(), table.len + 1);
                let grown = layout.and_then(|layout| grow::rehash(cpu, table, layout));
                let grown = grown.map_err(|error| (error, before + done))?;
                undo.outgrown(std::mem::replace(&mut table.store, grown), table.len, before + done);
                continue;
            }
        }
        done += len;
        planned = (2 * len).max(LEAST_CHUNK);
    }
    Ok(())
}

/// Applies the rows that were not `new`, once all keys are in, and counts those that improved a value.
#[inline(never)]
unsafe fn reduce_in_chunks(
    cpu: &Cpu,
    table: &Table,
    batch: &Batch,
    shared: Option<Stages>,
) -> usize {
    let mut local = Local::NEW;
    let stages = shared.unwrap_or(Stages::local(&mut local));
    let reduce_chunk = |start| {
        let batch = batch.slice(start, stages.total_rows());
        // SAFETY: the caller's promise.
        unsafe {
            reduce(&Chunk::new(cpu, table, batch.rows.len, stages), &batch, true, |stage, share| {
                stage.locate(table, share.rows, Want::Value);
                share.new.rows_without(share.rows.len, 0).for_each(|row| stage.untarget(row));
            })
        }
    };
    (0..batch.rows.len).step_by(stages.total_rows()).map(reduce_chunk).sum()
}

/// Applies a chunk's reduction, if it has one, to the targets that `prepare` leaves.
unsafe fn reduce(
    chunk: &Chunk<'_>,
    batch: &Batch,
    laborious: bool,
    prepare: impl Fn(&Stage, &Batch) + Sync,
) -> usize {
    let Some(reduction) = batch.reduction else { return 0 };
    let width = chunk.table.spec.payload_bytes as usize;
    let prepare = |stage: &Stage| {
        let share = batch.share(stage);
        prepare(stage, &share);
        if width <= 8 { share.values } else { Column::NONE }
    };
    // SAFETY: the caller's promise.
    unsafe {
        chunk.visit_targets(laborious, prepare, |targets| reduction.apply(width, batch, targets))
    }
}

/// The insert of one chunk. Its unsafe methods are its steps.
struct Steps<'a> {
    chunk: Chunk<'a>,
    batch: Batch,
    owners: Owners,
}

impl Steps<'_> {
    fn run_stages(&self, rows: usize, work: impl Fn(&Stage, &Batch) + Sync) {
        self.chunk.run_stages(rows, |stage| work(stage, &self.batch.share(stage)));
    }

    /// Selects the rows that may add a key, and counts them.
    unsafe fn select(&self, look_first: bool) -> usize {
        let Self { chunk, owners, .. } = self;
        // SAFETY: the caller's promise.
        unsafe {
            self.run_stages(chunk.len, |stage, batch| {
                stage.select(chunk.table, batch, look_first);
                stage.distribute(chunk.table, batch, *owners);
            });
            chunk.stages().map(|stage| stage.len()).sum()
        }
    }

    /// The row that has `before` selected rows before it.
    unsafe fn selected_row(&self, mut before: usize) -> usize {
        for stage in self.chunk.stages() {
            // SAFETY: the caller's promise.
            unsafe {
                if before < stage.len() {
                    return stage.start + stage.row(before);
                }
                before -= stage.len();
            }
        }
        self.chunk.len
    }

    /// Refuses the selected rows. The lookup has left their ids at -1.
    unsafe fn refuse(&self) {
        // SAFETY: the caller's promise.
        self.run_stages(self.chunk.len, |stage, batch| unsafe {
            (0..stage.len()).for_each(|index| batch.refused.report(stage.row(index), 1));
        });
    }

    /// Inserts the `selected` rows, writes their outputs, and counts the keys that they add.
    unsafe fn insert(&self, selected: usize, ids: &mut Ids) -> usize {
        let (Self { chunk, batch, owners }, table) = (self, self.chunk.table);
        let view = &table.store.view;
        // SAFETY: the caller's promise. Owners share no bucket, and stages no row. All rows of a key
        // have one owner, who takes them in order.
        unsafe {
            let spilled = chunk.run(selected, owners.count, &|owner| {
                let owned = owners.buckets(view, owner);
                chunk.stages().map(|stage| stage.insert_cell(table, owner, owned.clone())).sum()
            });
            if spilled > 0 {
                chunk.stages().for_each(|stage| stage.insert_spilled(table));
            }
            let count_added = || chunk.stages().map(|stage| stage.added()).sum::<usize>();
            let repeated = selected - count_added();
            if view.layout.is_wide() && repeated > 0 {
                chunk.run_stages(repeated, |stage| stage.compare_keys(view, batch.rows.keys));
                chunk.stages().for_each(|stage| stage.insert_collided(view, batch.rows.keys));
            }
            let (added, has_numbers) = (count_added(), has_numbers(&view.layout));
            if added > 0 && (batch.new.is_some() || batch.won.is_some() || has_numbers) {
                if has_numbers {
                    chunk.stages().for_each(|stage| stage.take_numbers(ids));
                }
                self.run_stages(selected, |stage, batch| {
                    [batch.new, batch.won].into_iter().for_each(|flags| stage.report_new(flags));
                    if has_numbers {
                        stage.assign_numbers(batch);
                    }
                    if view.layout.is_wide() {
                        stage.write_records(view, batch);
                    }
                });
            }
            if added < selected && batch.ids.is_some() {
                self.run_stages(selected, |stage, batch| stage.report_ids(batch));
            }
            added
        }
    }

    /// Applies the rows whose keys were there: those that the lookup found, and with `inserted`,
    /// the selected rows that were not new.
    unsafe fn reduce(&self, inserted: bool) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            reduce(&self.chunk, &self.batch, inserted, |stage, _| {
                if inserted {
                    stage.target_repeats(&self.chunk.table.store.view);
                }
            })
        }
    }
}
