//! Looks a batch up. Threads take runs of rows, and share nothing but the table.

use hashaccel_core::op::Find;

use super::kernel::Lookup;
use super::rows::{Column, Rows};
use super::{ROWS_PER_THREAD, Table, parts_for};
use crate::Cpu;

/// No part is longer, so that the threads of a long batch finish together.
const MOST_ROWS: usize = 16 * ROWS_PER_THREAD;

/// # Safety
/// The operation keeps the rules in its documentation.
pub unsafe fn find(cpu: &Cpu, table: &Table, op: &Find) {
    let keys = Column::new(op.keys, table.spec.key_bytes as usize);
    let rows = Rows { len: op.rows as usize, keys, mask: op.mask };
    let values = Column::new(op.values, table.value_bytes(op.id_type));
    let found = Column::new(op.found, 1);
    let masked = if table.is_index() { !0 } else { 0 };
    let step = rows.len.div_ceil(parts_for(cpu, rows.len)).clamp(ROWS_PER_THREAD / 2, MOST_ROWS);
    let run = |start: usize, len: usize| {
        let (rows, values, found) = (rows.slice(start, len), values.skip(start), found.skip(start));
        let job = Lookup { rows, values, missing: op.missing, masked, found };
        // SAFETY: the caller's promise; each part has rows of its own.
        unsafe { (table.kernels.find)(&table.store.view, &job) }
    };
    match parts_for(cpu, rows.len) {
        1 => run(0, rows.len),
        _ => cpu.threads.run(rows.len.div_ceil(step), &|part| run(part * step, step)),
    }
}
