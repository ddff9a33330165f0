//! The table operations.
//!
//! [`kernel`] has the loops that one thread runs. The modules beside it decide which thread runs
//! them on which rows, and keep the answers those of one row at a time.

mod find;
mod grow;
mod insert;
mod kernel;
pub(crate) mod rows;
mod stage;
#[cfg(test)]
mod tests;
mod undo;

use hashaccel_core::op::{CreateTable, Op, TableKind};
use hashaccel_core::table::{Layout, Spec};
use hashaccel_core::{DType, Handle, Result};

pub use self::kernel::prefetch;
use self::kernel::{Kernels, View, filter};
pub use self::stage::Scratch;
use crate::Cpu;
use crate::memory::Memory;

/// With fewer rows than this each, threads cost more to wake than they save.
const ROWS_PER_THREAD: usize = 1 << 14;

/// Work is cut this much finer than there are threads, so that a slow one holds the rest up less.
const PARTS_PER_THREAD: usize = 4;

/// The bytes that one thread clears at a time.
const CLEAR_BYTES: usize = 4 << 20;

struct Table {
    spec: Spec,
    kernels: Kernels,
    store: Store,
    len: u64,
}

/// A table's buckets at one capacity.
struct Store {
    view: View,
    memory: Memory,
}

impl Store {
    fn new(spec: &Spec, layout: Layout) -> Result<Self> {
        let filter_bytes = filter::bytes(&layout);
        let memory = Memory::zeroed(layout.bytes() + filter_bytes)?;
        let address = memory.as_ptr() as usize;
        let filter = if filter_bytes == 0 { 0 } else { address + layout.bytes() as usize };
        let view = View { address, layout, hasher: spec.hasher, filter };
        Ok(Self { view, memory })
    }

    /// The bytes that `core` defines, and then the filter's.
    fn all_bytes(&self) -> usize {
        self.bytes() + filter::bytes(&self.view.layout) as usize
    }

    fn bytes(&self) -> usize {
        self.view.layout.bytes() as usize
    }
}

impl Table {
    fn new(cpu: &Cpu, op: &CreateTable) -> Result<Self> {
        let spec = Spec::new(op);
        let kernels = Kernels::new(cpu.isa, spec.key_bytes, spec.payload_bytes)?;
        Ok(Self { spec, kernels, store: Store::new(&spec, spec.layout(op.capacity)?)?, len: 0 })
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

    /// Zeroes the memory in place: fresh pages would cost faults, and could fail.
    fn clear(&mut self, cpu: &Cpu) {
        if std::mem::take(&mut self.len) == 0 {
            return;
        }
        let (memory, bytes) = (&self.store.memory, self.store.all_bytes());
        cpu.threads.run(bytes.div_ceil(CLEAR_BYTES), &|part| {
            let start = part * CLEAR_BYTES;
            // SAFETY: the parts divide the table's bytes between them.
            unsafe { memory.as_ptr().add(start).write_bytes(0, CLEAR_BYTES.min(bytes - start)) }
        });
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
                op.bytes = table.store.all_bytes() as u64;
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
