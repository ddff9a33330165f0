//! Lookups and inserts of a sorted chunk, with the usual kernels.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::cells::Cells;
use super::{Work, with_cells};
use crate::Cpu;
use crate::table::Table;
use crate::table::find::Finder;
use crate::table::insert::Batch;
use crate::table::kernel::{Insertion, Lookup, SPILLED};
use crate::table::rows::{Column, Rows};

/// Runs a job that wants payloads, or returns false having done nothing.
///
/// # Safety
/// As for [`Finder::look_up`].
#[inline(never)]
pub unsafe fn look_up(cpu: &Cpu, table: &Table, job: &Lookup) -> bool {
    // SAFETY: the caller's promise. Parts share no position.
    unsafe {
        with_cells(cpu, table, &job.rows, Work::Find, |cells| {
            // Values take their keys' places where they can, which saves a trip to memory.
            let in_place = job.values.is_some() && job.values.width == cells.keys.width;
            let values = if in_place { cells.keys } else { cells.words(job.values) };
            let found = if job.found.is_some() { cells.flags } else { Column::NONE };
            let all =
                Lookup { rows: Rows::unmasked(usize::MAX, cells.keys), values, found, ..*job };
            run_parts(cpu, cells, &|part| {
                let mut finder = Finder::new(table);
                cells.of(part).for_each(|cell| finder.look_up(all.slice(cell.start, cell.len())));
            });
            for position in (0..cells.lanes).map(|lane| cells.masked(lane)) {
                values.report(position, job.masked);
                found.report(position, 0);
            }
            cells.gather(values, job.values);
            cells.gather(found, job.found);
        })
        .is_some()
    }
}

/// Inserts a chunk and counts the keys that it adds, or gives nothing having done nothing.
///
/// # Safety
/// The caller has the table alone, it has room for every row, and the batch [is plain](Batch::is_plain).
#[inline(never)]
pub unsafe fn insert(cpu: &Cpu, table: &Table, batch: &Batch) -> Option<usize> {
    let view = &table.store.view;
    // SAFETY: the caller's promise. Parts share no bucket, and all rows of a key are in one, in order.
    unsafe {
        with_cells(cpu, table, &batch.rows, Work::Insert, |cells| {
            let (payloads, is_shared) = (cells.words(batch.values), cells.lanes > 1);
            let outcomes =
                if is_shared || batch.new.is_some() { cells.flags } else { Column::NONE };
            let (added, spilled) = (AtomicUsize::new(0), AtomicUsize::new(0));
            let insert = |Range { start, end }, owned| {
                let job = Insertion {
                    rows: Rows::unmasked(end - start, cells.keys.skip(start)),
                    payloads: payloads.skip(start),
                    owned,
                    outcomes: outcomes.skip(start),
                    places: Column::NONE,
                };
                let tally = (table.kernels.insert)(view, &job);
                added.fetch_add(tally.new, Relaxed);
                spilled.fetch_add(tally.spilled, Relaxed);
            };
            cells.scatter(batch.values, payloads);
            run_parts(cpu, cells, &|part| {
                let owned = if is_shared { cells.parts.buckets(view, part) } else { view.all() };
                cells.of(part).for_each(|cell| insert(cell, owned.clone()));
            });
            if spilled.load(Relaxed) > 0 {
                for Range { start, end } in (0..cells.parts.count).flat_map(|part| cells.of(part)) {
                    outcomes.skip(start).runs_of(end - start, SPILLED as u8, |run| {
                        insert(start + run.start..start + run.end, view.all())
                    });
                }
            }
            (0..cells.lanes).for_each(|lane| outcomes.report(cells.masked(lane), 0));
            cells.gather(outcomes, batch.new);
            batch.refused.fill(batch.rows.len, 0);
            added.into_inner()
        })
    }
}

/// Visits each part, on several threads if the chunk has several lanes.
fn run_parts(cpu: &Cpu, cells: &Cells<'_>, visit: &(dyn Fn(usize) + Sync)) {
    match cells.lanes {
        1 => (0..cells.parts.count).for_each(visit),
        _ => cpu.threads.run(cells.parts.count, visit),
    }
}
