//! Takes back a batch whose table could not grow.
//!
//! A table keeps the first memory that it outgrows until the batch ends. What the batch did to that
//! memory is undone in one of two ways. If it is small beside the batch, it is *copied* beforehand.
//! Otherwise the rows that add keys are *flagged*, so that those can be erased again, and the batch
//! changes no value until it has added them all.

use std::sync::Arc;

use hashaccel_core::Result;
use hashaccel_core::op::{RowMask, TableKind, Window};

use super::Table;
use super::erase::{Removal, erase};
use super::ids::Ids;
use super::insert::Batch;
use super::rows::{Column, Rows};
use super::store::{Store, copy_bytes};
use super::window::Pieces;
use crate::Cpu;
use crate::memory::Memory;

/// Copying this many bytes takes about as long as a reduction's second visit to a row.
const BYTES_PER_VISIT: usize = 32;

enum Way {
    /// The batch cannot fail, or the table was empty.
    Clear,
    Copied {
        address: usize,
        len: u64,
        ids: Ids,
        erased: u64,
        has_holes: bool,
    },
    Flagged,
}

pub struct Undo {
    way: Way,
    /// The stream's reserved scratch, or some for this batch alone.
    _memory: Option<Arc<Memory>>,
    /// The table's first memory and length, and the rows that were done, when it grew.
    original: Option<(Store, u64, usize)>,
}

/// Whether to copy the table, for a batch of this many rows.
fn prefers_copy(table: &Table, rows: usize, reduces: bool) -> bool {
    table.store.memory.len() / if reduces { BYTES_PER_VISIT } else { 1 } <= rows
}

/// The scratch with which no batch of up to `rows` allocates to be ready for failure.
pub fn scratch_bytes(table: &Table, rows: usize) -> usize {
    match prefers_copy(table, rows, table.spec.kind == TableKind::MAP) {
        _ if table.spec.fixed => 0,
        true => table.store.memory.len().max(rows),
        false => rows,
    }
}

impl Undo {
    /// The scratch that is enough for a batch of this many rows.
    pub fn least_bytes(table: &Table, rows: usize) -> usize {
        if table.spec.fixed || rows <= table.room() || table.len == 0 { 0 } else { rows }
    }

    /// Gets ready for a batch, to which it may give an array for `new`.
    pub fn new(cpu: &Cpu, table: &mut Table, batch: &mut Batch) -> Result<Self> {
        let rows = batch.rows.len;
        if Self::least_bytes(table, rows) == 0 {
            return Ok(Self { way: Way::Clear, _memory: None, original: None });
        }
        let (reduces, bytes) = (batch.reduction.is_some(), table.store.memory.len());
        let copies = prefers_copy(table, rows, reduces) && (reduces || !batch.new.is_some());
        let (idle, mut memory) = (cpu.spare.idle_undo_bytes(), None);
        let fits = |bytes| idle >= bytes;
        let mut scratch = |bytes: usize| -> Result<usize> {
            Ok(memory.insert(cpu.spare.lend_undo(bytes)?).as_ptr() as usize)
        };
        let way = if copies
            && (fits(bytes) || !fits(rows))
            && let Ok(address) = scratch(bytes)
        {
            let Store { view, ids, erased, .. } = table.store;
            // SAFETY: the table is borrowed mutably, and the scratch is as large.
            unsafe { copy_bytes(cpu, view.address, address, bytes) };
            Way::Copied { address, len: table.len, ids, erased, has_holes: view.has_holes }
        } else {
            if !batch.new.is_some() {
                batch.new = Column::new(scratch(rows)? as u64, 1);
            }
            Way::Flagged
        };
        Ok(Self { way, _memory: memory, original: None })
    }

    /// Whether values must stay as they are until every key is in.
    pub fn defers_values(&self) -> bool {
        matches!(self.way, Way::Flagged)
    }

    /// Takes the memory that the table has just outgrown, with `len` keys, after `done` rows.
    pub fn outgrown(&mut self, store: Store, len: u64, done: usize) {
        self.original.get_or_insert((store, len, done));
    }

    /// # Safety
    /// The batch is the one that failed, after `done` rows.
    pub unsafe fn apply(
        mut self,
        pieces: Pieces<'_>,
        table: &mut Table,
        batch: &Batch,
        mut done: usize,
    ) {
        let cpu = pieces.cpu;
        if let Some(original) = self.original.take() {
            (table.store, table.len, done) = original;
        }
        match self.way {
            Way::Clear => table.clear(cpu),
            Way::Copied { address, len, ids, erased, has_holes } => {
                let store = &mut table.store;
                // SAFETY: the copy is of this memory.
                unsafe { copy_bytes(cpu, address, store.view.address, store.memory.len()) };
                (store.ids, store.erased, store.view.has_holes) = (ids, erased, has_holes);
                table.len = len;
            }
            Way::Flagged => {
                let mask = RowMask { address: batch.new.at(0) as u64, is_bitmap: 0, first_bit: 0 };
                let rows = Rows { len: done, keys: batch.rows.keys, mask };
                let removal = Removal { rows, values: Column::NONE, erased: Column::NONE };
                // An erase would write the window's values.
                let window = &Window { values: 0, ..*pieces.window };
                // SAFETY: the flags of those rows are written.
                unsafe { erase(Pieces { cpu, window }, table, &removal) }
            }
        }
    }
}
