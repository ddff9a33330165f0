//! Erases a batch, a chunk of rows at a time.
//!
//! The stages find their rows' slots, and write the outputs as if every row that finds its key
//! removed it. The entries are then removed in row order, and a row that comes too late is corrected.

use hashaccel_core::op::Erase;

use super::chunk::Chunk;
use super::kernel::Want;
use super::rows::{Column, Rows};
use super::stage::{Local, Stages};
use super::store::has_numbers;
use super::wide::Records;
use super::window::Pieces;
use super::{Table, upkeep};
use crate::Cpu;

/// Rows to erase, and their optional outputs.
#[derive(Clone, Copy)]
pub struct Removal {
    pub rows: Rows,
    pub values: Column,
    pub erased: Column,
}

impl Removal {
    pub fn new(table: &Table, op: &Erase) -> Self {
        Self {
            rows: table.rows(op.rows, op.keys, op.mask),
            values: Column::new(op.values, table.value_bytes(op.id_type)),
            erased: Column::new(op.erased, 1),
        }
    }

    fn slice(&self, start: usize, len: usize) -> Self {
        let (values, erased) = (self.values.skip(start), self.erased.skip(start));
        Self { rows: self.rows.slice(start, len), values, erased }
    }
}

/// It cannot fail: without scratch, it runs on one thread.
///
/// # Safety
/// The arrays keep the rules of [`Erase`].
pub unsafe fn erase(pieces: Pieces<'_>, table: &mut Table, batch: &Removal) {
    let cpu = pieces.cpu;
    // SAFETY: the caller's promise.
    super::Scratch::lend(cpu, batch.rows.len, |shared| unsafe {
        for piece in pieces.of(batch.rows.len) {
            let (rows, erased) =
                (pieces.rows(batch.rows, piece.clone()), batch.erased.skip(piece.start));
            pieces.results(batch.values, piece, |values| {
                erase_in_chunks(cpu, table, &Removal { rows, values, erased }, shared);
            });
        }
    });
    if table.store.erased > upkeep::erases_allowed(&table.store.view.layout) {
        upkeep::upkeep(cpu, table);
    }
}

/// It is kept out of line for the size of its stack frame.
#[inline(never)]
unsafe fn erase_in_chunks(cpu: &Cpu, table: &mut Table, batch: &Removal, shared: Option<Stages>) {
    let mut local = Local::NEW;
    let stages = shared.unwrap_or(Stages::local(&mut local));
    for start in (0..batch.rows.len).step_by(stages.total_rows()) {
        let (batch, mut ids) = (batch.slice(start, stages.total_rows()), table.store.ids);
        let chunk = Chunk::new(cpu, table, batch.rows.len, stages);
        // SAFETY: the caller's promise, and the steps of a chunk in order.
        let removed = unsafe {
            let removed = remove(&chunk, &batch);
            if removed > 0 && has_numbers(&table.store.view.layout) {
                for stage in chunk.stages() {
                    let found = stage.found.rows_without(stage.rows, 0);
                    found.for_each(|row| {
                        ids.release(stage.numbers.with_width(4).read(row) as usize)
                    });
                }
            }
            removed as u64
        };
        table.len -= removed;
        table.store.ids = ids;
        table.store.erased += removed;
        table.store.view.has_holes |= removed > 0;
    }
}

/// Counts the keys that a chunk removes. Leaves each stage's `found`, and those rows' `numbers`.
unsafe fn remove(chunk: &Chunk<'_>, batch: &Removal) -> usize {
    let (table, view) = (chunk.table, &chunk.table.store.view);
    let nothing = if table.is_index() { 0xff } else { 0 };
    // SAFETY: the caller's promise. Each row is written by its stage, and later by one owner.
    unsafe {
        let was_gone = |row: usize| {
            batch.erased.report(row, 0);
            batch.values.skip(row).fill(1, nothing);
        };
        chunk.visit_targets(
            true,
            |stage| {
                let Removal { rows, values, erased } = batch.slice(stage.start, stage.rows);
                stage.locate(table, rows, Want::Slot);
                if erased.is_some() {
                    erased.at(0).copy_from_nonoverlapping(stage.found.at(0), rows.len);
                }
                values.fill(rows.len, nothing);
                let (slots, found) =
                    (stage.targets(Column::NONE), || stage.found.rows_without(rows.len, 0));
                let numbers = stage.numbers.with_width(4);
                if has_numbers(&view.layout) {
                    slots.for_each(|row, slot| numbers.write(row, (*slot.cast::<u32>()).into()));
                }
                let records = Records::of(view);
                match view.layout.is_wide() {
                    _ if !values.is_some() => {}
                    _ if table.is_index() => {
                        found().for_each(|row| values.write(row, numbers.read(row)))
                    }
                    true => found().for_each(|row| {
                        values.copy_in(row, records.value(numbers.read(row) as u32))
                    }),
                    false => found().for_each(|row| values.copy_in(row, slots.place(row))),
                }
                if view.layout.is_wide() { numbers } else { rows.keys }
            },
            |targets| (table.kernels.remove)(view, targets, &was_gone),
        )
    }
}
