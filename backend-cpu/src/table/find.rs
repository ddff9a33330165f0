//! Looks a batch up. Threads take runs of rows, and share nothing but the table.

use hashaccel_core::op::Find;

use super::kernel::{Candidates, Lookup};
use super::rows::{Column, Rows};
use super::{ROWS_PER_THREAD, Table, parts_for};
use crate::Cpu;

/// No part is longer, so that the threads of a long batch finish together.
const MOST_ROWS: usize = 16 * ROWS_PER_THREAD;

/// The candidates by which to judge whether a filter helps. Shorter jobs are too short to tell.
const SAMPLE: usize = 128;

/// The rows that skip a filter once it has not helped, before it is tried again.
const UNFILTERED_ROWS: usize = 1 << 16;

/// # Safety
/// The operation keeps the rules in its documentation.
pub unsafe fn find(cpu: &Cpu, table: &Table, op: &Find) {
    let keys = Column::new(op.keys, table.spec.key_bytes as usize);
    let rows = Rows { len: op.rows as usize, keys, mask: op.mask };
    let values = Column::new(op.values, table.value_bytes(op.id_type));
    let found = Column::new(op.found, 1);
    let masked = if table.is_index() { !0 } else { 0 };
    let step = rows.len.div_ceil(parts_for(cpu, rows.len)).clamp(ROWS_PER_THREAD / 2, MOST_ROWS);
    let job = Lookup { rows, values, missing: op.missing[0], masked, found };
    // SAFETY: the caller's promise; each part has rows of its own.
    let run = |start: usize, len: usize| unsafe { look_up(table, job.slice(start, len)) };
    match parts_for(cpu, rows.len) {
        1 => run(0, rows.len),
        _ => cpu.threads.run(rows.len.div_ceil(step), &|part| run(part * step, step)),
    }
}

/// Runs one thread's job, through the table's filter for as long as that settles a third of the rows.
unsafe fn look_up(table: &Table, mut job: Lookup) {
    let view = &table.store.view;
    let mut most = SAMPLE;
    // SAFETY: the caller's promise.
    unsafe {
        while view.filter != 0 && job.rows.len > 4 * SAMPLE {
            let (mut covered, candidates) = look_up_filtered(table, &job, most);
            most = Candidates::MOST;
            if 3 * candidates > 2 * covered {
                (table.kernels.find_far)(view, &job.slice(covered, UNFILTERED_ROWS));
                (covered, most) = (covered + UNFILTERED_ROWS, SAMPLE);
            }
            job = job.slice(covered, usize::MAX);
        }
        (if view.filter == 0 { table.kernels.find } else { table.kernels.find_far })(view, &job);
    }
}

/// Finishes a job's first rows, up to `most` candidates, and counts both.
#[inline(never)]
unsafe fn look_up_filtered(table: &Table, job: &Lookup, most: usize) -> (usize, usize) {
    let (view, mut list) = (&table.store.view, Candidates::NONE);
    let (mut values, mut found) = ([0u64; Candidates::MOST], [0u8; Candidates::MOST]);
    let values = Column::new(values.as_mut_ptr() as u64, 8);
    // SAFETY: the caller's promise. The sieve has written the listed keys and rows.
    unsafe {
        let covered = (table.kernels.sieve)(view, job, most, &mut list);
        let keys = Column::new(list.keys.as_ptr() as u64, job.rows.keys.width);
        let (rows, flags) =
            (Rows::unmasked(list.len, keys), Column::new(found.as_mut_ptr() as u64, 1));
        (table.kernels.find)(view, &Lookup { rows, values, found: flags, ..*job });
        for index in (0..list.len).filter(|&index| found[index] != 0) {
            let row = list.rows[index].assume_init();
            job.found.report(row, 1);
            job.values.report(row, values.read(index));
        }
        (covered, list.len)
    }
}
