//! Takes back a batch whose table could not grow.

use hashaccel_core::{Result, error, table};

use super::rows::{Bits, Column};
use super::{Store, Table};
use crate::Cpu;

/// What it takes to put a table back as it was before a batch.
pub struct Undo {
    len: u64,
    /// The table's first memory, once it has grown. Later changes are to memory that can be dropped.
    original: Option<Store>,
    /// The rows that added keys to the first memory: groups of 64 rows, and a bit for each row. It is
    /// never longer than the table had room.
    added: Vec<(usize, u64)>,
}

impl Undo {
    pub fn new(table: &Table) -> Self {
        Self { len: table.len, original: None, added: Vec::new() }
    }

    /// Whether new keys must be [noted](Self::note), with this many rows to go.
    pub fn is_needed(&self, table: &Table, rows: usize) -> bool {
        !table.spec.fixed && rows > table.room() && self.len > 0 && self.original.is_none()
    }

    /// Makes room to note up to `new` of `rows` consecutive rows.
    pub fn reserve(&mut self, new: usize, rows: usize) -> Result<()> {
        let failed = |_| error!(OutOfMemory, "could not allocate scratch for a batch of keys");
        self.added.try_reserve(new.min(rows / 64 + 2)).map_err(failed)
    }

    /// Notes that a row added its key. Rows come in order.
    pub fn note(&mut self, row: usize) {
        match self.added.last_mut() {
            Some((group, bits)) if *group == row / 64 => *bits |= 1 << (row % 64),
            _ => self.added.push((row / 64, 1 << (row % 64))),
        }
    }

    /// Takes the memory that the table has just outgrown.
    pub fn outgrown(&mut self, store: Store) {
        self.original.get_or_insert(store);
    }

    /// # Safety
    /// `keys` are the batch's.
    pub unsafe fn apply(self, cpu: &Cpu, table: &mut Table, keys: Column) {
        if let Some(original) = self.original {
            table.store = original;
        }
        if self.len == 0 {
            return table.clear(cpu);
        }
        table.len = self.len;
        if !self.added.is_empty() {
            let Store { view, memory } = &table.store;
            // SAFETY: those are the table's bytes, and it is borrowed mutably.
            let bytes =
                unsafe { std::slice::from_raw_parts_mut(memory.as_ptr(), table.store.bytes()) };
            let rows =
                self.added.iter().flat_map(|&(at, bits)| Bits(bits).map(move |i| 64 * at + i));
            // SAFETY: the rows are the batch's.
            let keys = rows.map(|row| unsafe { keys.read(row) });
            table::Table { layout: view.layout, hasher: view.hasher, bytes }.undo(keys);
        }
    }
}
