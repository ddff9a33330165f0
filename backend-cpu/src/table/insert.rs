//! Inserts a batch, a chunk of rows at a time.
//!
//! No chunk sends more rows to the table than it has room for, so the kernels need no test of
//! capacity, and a table grows or refuses at exactly the row where one row at a time would. Where
//! room is short or keys repeat, a chunk is looked up first and only its absent rows are sent. That
//! also spreads a hot key over every thread, instead of leaving it to its region's owner.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashaccel_core::Result;
use hashaccel_core::op::{Insert, TableKind, fault};

use super::kernel::{Insertion, Owners};
use super::rows::{Column, Rows};
use super::stage::{Local, Stage, Stages};
use super::undo::Undo;
use super::{Table, grow, parts_for, threads_for};
use crate::Cpu;

/// The rows of the first chunk, which shows how often keys repeat. Chunks double from there.
const FIRST_CHUNK: usize = 1024;

/// No chunk is planned shorter than this.
const LEAST_CHUNK: usize = 64;

/// Fewer rows than this are inserted by the calling thread alone, even when the others are awake.
const LEAST_SHARED: usize = 512;

/// Rows to insert, and their optional outputs.
#[derive(Clone, Copy)]
pub struct Batch {
    pub rows: Rows,
    pub values: Column,
    pub ids: Column,
    pub new: Column,
    pub refused: Column,
}

impl Batch {
    fn new(table: &Table, op: &Insert) -> Self {
        let keys = Column::new(op.keys, table.spec.key_bytes as usize);
        let only_for = |kind, address| match table.spec.kind == kind {
            true => Column::new(address, table.value_bytes(op.id_type)),
            false => Column::NONE,
        };
        Self {
            rows: Rows { len: op.rows as usize, keys, mask: op.mask },
            values: only_for(TableKind::MAP, op.values),
            ids: only_for(TableKind::INDEX, op.ids),
            new: Column::new(op.new, 1),
            refused: Column::new(op.refused, 1),
        }
    }

    fn slice(&self, start: usize, len: usize) -> Self {
        let [values, ids, new, refused] =
            [self.values, self.ids, self.new, self.refused].map(|column| column.skip(start));
        Self { rows: self.rows.slice(start, len), values, ids, new, refused }
    }
}

/// Both `on_duplicate` modes keep the first row of a key, which costs nothing more here.
///
/// # Safety
/// The operation keeps the rules in its documentation.
pub unsafe fn insert(cpu: &Cpu, table: &mut Table, op: &Insert) -> Result<()> {
    let batch = Batch::new(table, op);
    let parallel = threads_for(cpu, batch.rows.len) > 1;
    let mut scratch = parallel.then(|| cpu.table_scratch.0.try_lock()).flatten();
    let shared = scratch.as_mut().and_then(|scratch| Stages::shared(scratch, cpu.threads.count()));
    // SAFETY: the caller's promise.
    unsafe {
        if shared.is_none() && !table.is_index() && batch.rows.len <= table.room() {
            insert_directly(table, &batch);
            return Ok(());
        }
        let mut undo = Undo::new(table);
        let refused = insert_in_chunks(cpu, table, &batch, shared, &mut undo)
            .inspect_err(|_| undo.apply(cpu, table, batch.rows.keys))?;
        crate::raise(op.faults, if refused { fault::TABLE_FULL } else { 0 });
    }
    Ok(())
}

/// On one thread, a set or map with room for every row needs no scratch.
unsafe fn insert_directly(table: &mut Table, batch: &Batch) {
    let (view, Batch { rows, values, new, .. }) = (&table.store.view, *batch);
    let job = Insertion {
        rows,
        payloads: values,
        owned: view.all(),
        outcomes: new,
        places: Column::NONE,
    };
    // SAFETY: the caller's promise.
    unsafe {
        batch.refused.fill(rows.len, 0);
        table.len += (table.kernels.insert)(view, &job).new as u64;
    }
}

/// Says whether any row was refused. It is kept out of line for the size of its stack frame.
#[inline(never)]
unsafe fn insert_in_chunks(
    cpu: &Cpu,
    table: &mut Table,
    batch: &Batch,
    shared: Option<Stages>,
    undo: &mut Undo,
) -> Result<bool> {
    let mut local = Local::NEW;
    let stages = shared.unwrap_or(Stages::local(&mut local));
    let (mut done, mut planned, mut repeats, mut refused) = (0, FIRST_CHUNK, false, false);
    while done < batch.rows.len {
        let (left, room) = (batch.rows.len - done, table.room());
        let mut len = planned.min(left).min(stages.count * stages.rows);
        let look_first = repeats || room < len.min(LEAST_CHUNK);
        if !look_first {
            len = len.min(room);
        }
        let chunk = Chunk::new(cpu, table, batch.slice(done, len), stages);
        // SAFETY: the caller's promise, and the steps of a chunk in order.
        unsafe {
            let selected = chunk.select(look_first);
            if selected <= room {
                let noting = undo.is_needed(table, left);
                if noting {
                    undo.reserve(selected, len)?;
                }
                let added = chunk.insert(selected);
                if noting && added > 0 {
                    chunk.for_each_new(|row| undo.note(done + row));
                }
                // With more threads, a smaller share of the rows is enough to swamp one owner.
                let offered = if look_first { len } else { selected };
                repeats = (offered - added) * (stages.count / 4).max(2) > offered;
                table.len += added as u64;
            } else if room > 0 {
                // Up to this row the chunk fits, even if all of its absent keys differ.
                planned = chunk.selected_row(room);
                repeats = true;
                continue;
            } else if table.spec.fixed {
                chunk.refuse();
                refused = true;
            } else {
                let layout = table.spec.grown(table.capacity(), table.len + 1)?;
                let grown = grow::rehash(cpu, table, layout)?;
                undo.outgrown(std::mem::replace(&mut table.store, grown));
                continue;
            }
        }
        done += len;
        planned = (2 * len).max(LEAST_CHUNK);
    }
    Ok(refused)
}

/// Consecutive rows of a batch, divided among stages. Its unsafe methods are its steps.
struct Chunk<'a> {
    cpu: &'a Cpu,
    table: &'a Table,
    batch: Batch,
    stages: Stages,
    owners: Owners,
}

impl<'a> Chunk<'a> {
    fn new(cpu: &'a Cpu, table: &'a Table, batch: Batch, mut stages: Stages) -> Self {
        let len = batch.rows.len;
        let count = threads_for(cpu, len).clamp(len.div_ceil(stages.rows), stages.count);
        let owners = if count > 1 { parts_for(cpu, len) } else { 1 };
        stages.count = count;
        Self { cpu, table, batch, stages, owners: Owners::new(&table.store.view.layout, owners) }
    }

    /// Each stage, with its first row and its rows.
    fn stage(&self, index: usize) -> (Stage, usize, Batch) {
        let share = self.batch.rows.len.div_ceil(self.stages.count);
        let start = index * share;
        (self.stages.get(index, self.table), start, self.batch.slice(start, share))
    }

    fn stages(&self) -> impl Iterator<Item = Stage> {
        (0..self.stages.count).map(|index| self.stages.get(index, self.table))
    }

    /// Runs the parts of a step, on several threads if it has enough `rows`.
    fn run(&self, rows: usize, parts: usize, work: &(dyn Fn(usize) + Sync)) {
        match rows {
            ..LEAST_SHARED => (0..parts).for_each(work),
            _ => self.cpu.threads.run(parts, work),
        }
    }

    fn run_stages(&self, rows: usize, work: impl Fn(usize, &Stage, &Batch) + Sync) {
        self.run(rows, self.stages.count, &|index| {
            let (stage, _, batch) = self.stage(index);
            work(index, &stage, &batch);
        });
    }

    /// Selects the rows that may add a key, and counts them.
    unsafe fn select(&self, look_first: bool) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            self.run_stages(self.batch.rows.len, |_, stage, batch| {
                stage.select(self.table, batch, look_first);
                stage.distribute(self.table, batch, self.owners);
            });
            self.stages().map(|stage| stage.len()).sum()
        }
    }

    /// The row that has `before` selected rows before it.
    unsafe fn selected_row(&self, mut before: usize) -> usize {
        for (stage, start, _) in (0..self.stages.count).map(|index| self.stage(index)) {
            // SAFETY: the caller's promise.
            unsafe {
                if before < stage.len() {
                    return start + stage.row(before);
                }
                before -= stage.len();
            }
        }
        self.batch.rows.len
    }

    /// Refuses the selected rows. The lookup has left their ids at -1.
    unsafe fn refuse(&self) {
        // SAFETY: the caller's promise.
        self.run_stages(self.batch.rows.len, |_, stage, batch| unsafe {
            (0..stage.len()).for_each(|index| batch.refused.report(stage.row(index), 1));
        });
    }

    /// Inserts the `selected` rows, writes their outputs, and counts the keys that they add.
    unsafe fn insert(&self, selected: usize) -> usize {
        let (table, spilled) = (self.table, AtomicUsize::new(0));
        // SAFETY: the caller's promise. Owners share no bucket, and stages no row. All rows of a key
        // have one owner, who takes them in order.
        unsafe {
            self.run(selected, self.owners.count, &|owner| {
                let owned = self.owners.buckets(&table.store.view, owner);
                let cells =
                    self.stages().map(|stage| stage.insert_cell(table, owner, owned.clone()));
                spilled.fetch_add(cells.sum(), Relaxed);
            });
            if spilled.into_inner() > 0 {
                self.stages().for_each(|stage| stage.insert_spilled(table));
            }
            let added_before = |index| self.stages().take(index).map(|s| s.added()).sum::<usize>();
            let added = added_before(self.stages.count);
            if added > 0 && (self.batch.new.is_some() || table.is_index()) {
                self.run_stages(selected, |index, stage, batch| {
                    stage.report_new(batch);
                    if table.is_index() {
                        stage.assign_ids(batch, table.len + added_before(index) as u64);
                    }
                });
            }
            if added < selected && self.batch.ids.is_some() {
                self.run_stages(selected, |_, stage, batch| stage.report_ids(batch));
            }
            added
        }
    }

    /// Visits the rows that added a key, in order.
    unsafe fn for_each_new(&self, mut visit: impl FnMut(usize)) {
        for (stage, start, _) in (0..self.stages.count).map(|index| self.stage(index)) {
            // SAFETY: the caller's promise.
            unsafe {
                let new = (0..stage.len()).filter(|&index| stage.is_new(index));
                new.for_each(|index| visit(start + stage.row(index)));
            }
        }
    }
}
