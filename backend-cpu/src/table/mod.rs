//! The table operations.
//!
//! [`kernel`] has the loops that one thread runs. The modules beside it decide which thread runs
//! them on which rows, and keep the answers those of one row at a time.

mod chunk;
mod entries;
mod erase;
mod export;
mod find;
mod grow;
mod ids;
mod insert;
mod kernel;
mod reduce;
pub(crate) mod rows;
mod runs;
pub mod scratch;
mod sorted;
mod stage;
mod store;
#[cfg(test)]
mod tests;
mod undo;
mod upkeep;
mod wide;
mod window;

use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use hashaccel_core::op::{CreateTable, Op, RowMask, TableKind, TableScratch};
use hashaccel_core::table::Spec;
use hashaccel_core::{Address, DType, Handle, Result};
use parking_lot::{Condvar, Mutex};

use self::erase::Removal;
use self::kernel::Kernels;
pub use self::kernel::prefetch;
use self::kernel::tags::Secrets;
use self::rows::{Column, Rows};
pub use self::sorted::Sort;
use self::stage::Scratch;
use self::store::Store;
use self::window::Pieces;
use crate::Cpu;
use crate::isa::Isa;
use crate::scratch::Shares;

/// With fewer rows than this each, threads cost more to wake than they save.
const ROWS_PER_THREAD: usize = 1 << 14;

/// Work is cut this much finer than there are threads, so that a slow one holds the rest up less.
const PARTS_PER_THREAD: usize = 4;

pub struct Table {
    spec: Spec,
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    isa: Isa,
    kernels: Kernels,
    secrets: Secrets,
    store: Store,
    len: u64,
    /// The rows of the longest batch for which scratch has been reserved.
    reserved_rows: AtomicUsize,
}

impl Table {
    fn new(cpu: &Cpu, op: &CreateTable) -> Result<Self> {
        let (spec, mut secrets) = (Spec::new(op), Secrets::default());
        secrets.iter_mut().zip(spec.hasher.secrets()).for_each(|(at, secret)| *at = secret);
        let kernels = Kernels::new(cpu.isa, spec.slot_bytes())?;
        let store = Store::new(&spec, spec.layout(op.capacity)?)?;
        Ok(Self { spec, isa: cpu.isa, kernels, secrets, store, len: 0, reserved_rows: 0.into() })
    }

    fn capacity(&self) -> u64 {
        self.store.view.layout.capacity
    }

    /// The new keys that it takes without growing.
    fn room(&self) -> usize {
        (self.capacity() - self.len) as usize
    }

    fn is_index(&self) -> bool {
        self.spec.kind == TableKind::INDEX
    }

    /// The bytes of a value or an id in the caller's arrays.
    fn value_bytes(&self, id_type: DType) -> usize {
        if self.is_index() && id_type == DType::I64 { 8 } else { self.spec.payload_bytes as usize }
    }

    fn rows(&self, len: u64, keys: Address, mask: RowMask) -> Rows {
        Rows { len: len as usize, keys: Column::new(keys, self.spec.key_bytes as usize), mask }
    }

    fn clear(&mut self, cpu: &Cpu) {
        let store = &mut self.store;
        if std::mem::take(&mut self.len) + store.erased + store.ids.end > 0 {
            store.clear(cpu);
        }
    }

    fn scratch(&self, cpu: &Cpu, op: &mut TableScratch) -> Result<()> {
        self.scratch_sorting(cpu, op, op.rows)
    }

    /// The same, where only batches of up to `sorted_rows` can be sorted.
    fn scratch_sorting(&self, cpu: &Cpu, op: &mut TableScratch, sorted_rows: u64) -> Result<()> {
        let [rows, sorted_rows] =
            [op.rows, sorted_rows].map(|rows| usize::try_from(rows).unwrap_or(usize::MAX));
        let (mut undo, mut stages) = (undo::scratch_bytes(self, rows), Scratch::bytes(cpu, rows));
        let mut cells = sorted::scratch_bytes(cpu, self, sorted_rows);
        let fits = |undo, stages, sorted| {
            op.reserve == 0 || cpu.spare.allows_shares(Shares { stages, sorted, undo })
        };
        if !fits(undo, stages, 0) {
            undo = undo.min(rows);
            stages = if fits(undo, stages, 0) { stages } else { 0 };
        }
        if !fits(undo, stages, cells) {
            cells = 0;
        }
        op.bytes = stages.saturating_add(undo).saturating_add(cells) as u64;
        if op.reserve != 0 {
            if op.bytes > cpu.spare.meter.room() {
                cpu.spare.release();
            }
            cpu.spare.hold_undo(undo)?;
            if stages > 0 {
                cpu.spare.hold(&mut cpu.spare.stages.lock(), stages)?;
            }
            sorted::reserve(cpu, self, rows, cells)?;
            cpu.spare.keep(Shares { stages, sorted: cells, undo });
            // The first time that a thread sleeps, `parking_lot` may allocate.
            Condvar::new().wait_for(&mut Mutex::new(()).lock(), Duration::ZERO);
        }
        Ok(())
    }
}

/// The threads that are worth waking for this many rows.
fn threads_for(cpu: &Cpu, rows: usize) -> usize {
    (rows / ROWS_PER_THREAD).clamp(1, cpu.threads.count())
}

/// The parts into which to cut the work on this many rows.
fn parts_for(cpu: &Cpu, rows: usize) -> usize {
    match threads_for(cpu, rows) {
        1 => 1,
        threads => threads * PARTS_PER_THREAD,
    }
}

/// # Safety
/// As for [`Backend::submit`](hashaccel_core::Backend::submit).
pub unsafe fn submit(cpu: &Cpu, op: Op<'_>) -> Result<()> {
    let table = |handle: Handle| handle as *mut Table;
    // SAFETY: a handle is a live `Box<Table>`, and an operation that changes it has it alone.
    unsafe {
        match op {
            Op::CreateTable(op) => op.table = Box::into_raw(Table::new(cpu, op)?.into()) as Handle,
            Op::DestroyTable(op) => drop(Box::from_raw(table(op.table))),
            Op::TableStatus(op) => {
                let table = &*table(op.table);
                (op.len, op.capacity) = (table.len, table.capacity());
                op.bytes = table.store.memory.len() as u64;
            }
            Op::Reserve(op) => {
                let table = &mut *table(op.table);
                if op.capacity > table.capacity() {
                    table.store = grow::rehash(cpu, table, table.spec.layout(op.capacity)?)?;
                }
            }
            Op::Clear(op) => (*table(op.table)).clear(cpu),
            Op::Insert(op) => insert::insert(cpu, &mut *table(op.table), op)?,
            Op::Find(op) => find::find(cpu, &*table(op.table), op),
            Op::Erase(op) => {
                let table = &mut *table(op.table);
                let pieces = Pieces { cpu, window: &op.window };
                erase::erase(pieces, table, &Removal::new(table, op));
            }
            Op::CountExport(op) => op.rows = export::count(&*table(op.table)),
            Op::Export(op) => export::export(cpu, &*table(op.table), op),
            Op::MeasureProbes(op) => export::measure_probes(&*table(op.table), op),
            Op::TableScratch(op) => (*table(op.table)).scratch(cpu, op)?,
            Op::InspectTable(op) => {
                let view = &(*table(op.table)).store.view;
                (op.address, op.layout, op.hasher) =
                    (view.address as u64, view.layout, view.hasher);
            }
            other => return Err(other.unsupported()),
        }
    }
    Ok(())
}
