//! Looks a batch up. Threads take runs of rows, and share nothing but the table.

use std::mem::MaybeUninit;

use hashaccel_core::op::Find;

use super::kernel::{Candidates, Lookup, Sieve, View, Want};
use super::rows::{Column, Rows};
use super::sorted::{self, Work};
use super::{ROWS_PER_THREAD, Table, parts_for, wide};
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
    let rows = table.rows(op.rows, op.keys, op.mask);
    let (values, found) =
        (Column::new(op.values, table.value_bytes(op.id_type)), Column::new(op.found, 1));
    let missing = if values.width > 8 { op.missing.as_ptr() as u64 } else { op.missing[0] };
    let masked = if table.is_index() { !0 } else { 0 };
    let mut rest = Lookup { rows, want: Want::Payload, values, missing, masked, found };
    while rest.rows.len > 0 {
        let job = rest.slice(0, sorted::chunk_rows(cpu, table, rest.rows.len, Work::Find));
        // SAFETY: the caller's promise; each part has rows of its own.
        unsafe {
            if !sorted::look_up(cpu, table, &job) {
                in_parts(cpu, job.rows.len, |start, len| {
                    super::runs::look_up(Finder::new(table), job.slice(start, len))
                });
            }
        }
        rest = rest.slice(job.rows.len, usize::MAX);
    }
}

/// Divides rows among the threads, as first rows and the most from there.
pub fn in_parts(cpu: &Cpu, rows: usize, work: impl Fn(usize, usize) + Sync) {
    let step = rows.div_ceil(parts_for(cpu, rows)).clamp(ROWS_PER_THREAD / 2, MOST_ROWS);
    match parts_for(cpu, rows) {
        1 => work(0, rows),
        _ => cpu.threads.run(rows.div_ceil(step), &|part| work(part * step, step)),
    }
}

/// One thread's lookups. They go through the table's filter, or in cache through another sieve, for as
/// long as that settles a third of the rows. Its unsafe methods need what the kernels do.
pub struct Finder<'a> {
    pub table: &'a Table,
    kernel: unsafe fn(&View, &Lookup),
    sieve: Sieve,
    /// The rows that are still to skip the filter.
    unfiltered: usize,
    /// The candidates to take next.
    most: usize,
}

impl<'a> Finder<'a> {
    pub fn new(table: &'a Table) -> Self {
        let (view, plain) = (&table.store.view, Self::unfiltered(table));
        let sieving = Self { unfiltered: 0, most: SAMPLE, ..plain };
        match table.kernels.sift(view) {
            _ if view.filter != 0 => Self { kernel: table.kernels.find_far, ..sieving },
            Some(sieve) => Self { sieve, ..sieving },
            None => plain,
        }
    }

    /// For rows whose buckets are needed anyway.
    pub fn unfiltered(table: &'a Table) -> Self {
        let (kernel, sieve) = (table.kernels.find, table.kernels.sieve);
        Self { table, kernel, sieve, unfiltered: usize::MAX, most: 0 }
    }

    pub unsafe fn look_up(&mut self, job: Lookup) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.table.store.view.layout.is_wide() {
                true => wide::look_up(self, &job),
                false => self.probe(job),
            }
        }
    }

    /// Looks up what slots hold: keys, or a wide table's tags.
    pub unsafe fn probe(&mut self, mut job: Lookup) {
        if self.most == SAMPLE && job.rows.len <= 4 * SAMPLE {
            self.unfiltered = self.unfiltered.max(job.rows.len);
        }
        while job.rows.len > 0 {
            let mut covered = self.unfiltered.min(job.rows.len);
            if covered > 0 {
                // SAFETY: the caller's promise.
                unsafe { (self.kernel)(&self.table.store.view, &job.slice(0, covered)) };
                self.unfiltered -= covered;
            } else {
                let candidates;
                // SAFETY: the caller's promise, and the sieve suits the table.
                (covered, candidates) =
                    unsafe { look_up_filtered(self.table, self.sieve, &job, self.most) };
                (self.unfiltered, self.most) = match 3 * candidates >= 2 * covered {
                    true => (UNFILTERED_ROWS, SAMPLE),
                    false => (0, Candidates::MOST),
                };
            }
            job = job.slice(covered, usize::MAX);
        }
    }
}

/// Finishes a job's first rows, up to `most` candidates, and counts both.
#[inline(never)]
unsafe fn look_up_filtered(
    table: &Table,
    sieve: Sieve,
    job: &Lookup,
    most: usize,
) -> (usize, usize) {
    let (view, mut room) = (&table.store.view, MaybeUninit::uninit());
    let list = Candidates::new(&mut room);
    let (mut values, mut found) = ([0u64; Candidates::MOST], [0u8; Candidates::MOST]);
    let values = Column::new(values.as_mut_ptr() as u64, 8);
    // SAFETY: the caller's promise. The sieve has written the listed keys and rows.
    unsafe {
        let covered = sieve(view, job, most, list);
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
