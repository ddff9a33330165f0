//! Reads a whole table: its contents, and the lengths of its probes.

use std::ops::Range;

use hashaccel_core::op::{Export, MeasureProbes};

use super::entries::{Entries, RUN};
use super::kernel::single;
use super::rows::Column;
use super::wide::Records;
use super::{Table, parts_for};
use crate::Cpu;

/// The keys whose probes estimate those of a miss.
const SAMPLE: u64 = 4096;

pub fn count(table: &Table) -> u64 {
    // SAFETY: the ids are the table's.
    if table.is_index() { unsafe { table.store.ids.live_end() as u64 } } else { table.len }
}

/// The order follows from the table alone, so keys and values may be taken by separate calls.
///
/// # Safety
/// The operation keeps the rules in its documentation.
// Inlined, its entries would lie on the stack under every other operation.
#[inline(never)]
pub unsafe fn export(cpu: &Cpu, table: &Table, op: &Export) {
    let (view, ids) = (&table.store.view, &table.store.ids);
    let rows = op.first_row as usize..(op.first_row + op.rows) as usize;
    let keys = Column::new(op.keys, table.spec.key_bytes as usize);
    let values = Column::new(op.values, table.spec.payload_bytes as usize);
    // SAFETY: the caller's promise.
    unsafe {
        if table.is_index() {
            if op.live != 0 {
                let live = Column::new(op.live, 1);
                rows.clone()
                    .enumerate()
                    .for_each(|(row, id)| live.write(row, ids.is_live(id).into()));
            }
            if keys.is_some() {
                export_by_id(cpu, table, keys, rows);
            }
        } else if view.layout.is_wide() {
            let records = Records::of(view);
            let numbers = (0..ids.end as u32).filter(|&number| ids.is_live(number as usize));
            for (row, number) in numbers.take(rows.end).skip(rows.start).enumerate() {
                for (column, from) in [(keys, records.key(number)), (values, records.value(number))]
                {
                    if column.is_some() {
                        column.copy_in(row, from);
                    }
                }
            }
        } else {
            let mut next = 0;
            Entries::<RUN>::new(table).export(view.all(), |entries, len| {
                let (from_keys, from_values) = entries.columns();
                let wanted = rows.start.max(next)..rows.end.min(next + len);
                for (to, from) in [(keys, from_keys), (values, from_values)] {
                    if to.is_some() && !wanted.is_empty() {
                        let (from, bytes) = (from.at(wanted.start - next), wanted.len() * to.width);
                        to.at(wanted.start - rows.start).copy_from_nonoverlapping(from, bytes);
                    }
                }
                next += len;
            });
        }
    }
}

unsafe fn export_by_id(cpu: &Cpu, table: &Table, keys: Column, rows: Range<usize>) {
    let (view, ids) = (&table.store.view, &table.store.ids);
    // SAFETY: the caller's promise. No two keys have one id, so no two threads write one row.
    unsafe {
        if view.layout.is_wide() {
            let from = Records::of(view).key(rows.start as u32);
            keys.at(0).copy_from_nonoverlapping(from, rows.len() * keys.width);
        } else {
            let (parts, buckets) = (parts_for(cpu, table.len as usize), view.all().len());
            cpu.threads.run(parts, &|part| {
                let first = |part: usize| (part as u64 * buckets as u64 / parts as u64) as u32;
                Entries::<RUN>::new(table).export(first(part)..first(part + 1), |entries, len| {
                    let (from, ids) = entries.columns();
                    for (row, id) in (0..len).map(|row| (row, ids.read(row) as usize)) {
                        if rows.contains(&id) {
                            keys.write(id - rows.start, from.read(row));
                        }
                    }
                });
            });
        }
        if ids.end > table.len {
            let free = rows.enumerate().filter(|&(_, id)| !ids.is_live(id));
            free.for_each(|(row, _)| keys.skip(row).fill(1, 0));
        }
    }
}

/// A probe is a bucket. The filter, which spares most misses even the first, is left out.
pub fn measure_probes(table: &Table, op: &mut MeasureProbes) {
    let view = &table.store.view;
    (op.total, op.longest) = (0, 0);
    for number in view.all() {
        let keys = single::columns(view, number).0;
        // SAFETY: the slots are the table's.
        let stored = (0..view.layout.slots as usize).map(|slot| unsafe { keys.read(slot) });
        for stored in stored.take_while(|&stored| stored != 0) {
            let key = if number == view.layout.buckets() { 0 } else { stored };
            let (mut probe, mut probes) = (single::start(view, key).0, 1);
            while probe.bucket() != number && probe.advance(&view.layout) {
                probes += 1;
            }
            (op.total, op.longest) = (op.total + probes, op.longest.max(probes));
        }
    }
    let mut probes = SAMPLE;
    for sample in 1..=SAMPLE {
        let mut probe = single::start(view, sample << 40 | sample).0;
        // SAFETY: the marks are the table's.
        while unsafe { single::go_on(view, &mut probe) } {
            probes += 1;
        }
    }
    op.per_miss = probes as f64 / SAMPLE as f64;
}
