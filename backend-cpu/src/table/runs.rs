//! Looks each run of equal keys up once, as a sorted column has them.
//!
//! Out of cache, the kernels are only as fast as the loads that they keep in flight, and a key that
//! repeats the one before takes a place in that pipeline without starting a load.

use super::find::Finder;
use super::kernel::{Lookup, is_cached};
use super::rows::{Bits, Column, Rows, low_bits};

/// The rows by which those that follow are judged. Runs pay once a third of them are repeats.
const SAMPLE: usize = 64;

/// The rows that are looked up one by one before the next sample.
const PLAIN_ROWS: usize = 1 << 16;

/// The most runs, and the most rows, that are looked up together.
const MOST_RUNS: usize = 1024;
const MOST_ROWS: usize = 4 * MOST_RUNS;

/// # Safety
/// As for [`Finder::look_up`].
pub unsafe fn look_up(mut finder: Finder<'_>, mut job: Lookup) {
    let layout = &finder.table.store.view.layout;
    let may_pay = !layout.is_wide() && !is_cached(layout);
    // SAFETY: the caller's promise.
    unsafe {
        while may_pay && job.rows.len > SAMPLE {
            let keys = job.rows.keys;
            let repeats = (0..SAMPLE).filter(|&row| keys.read(row) == keys.read(row + 1)).count();
            let covered = match (3 * repeats > SAMPLE, keys.width) {
                (true, 4) => look_up_runs::<4>(&mut finder, &job),
                (true, _) => look_up_runs::<8>(&mut finder, &job),
                (false, _) => {
                    finder.look_up(job.slice(0, PLAIN_ROWS));
                    PLAIN_ROWS
                }
            };
            job = job.slice(covered, usize::MAX);
        }
        finder.look_up(job);
    }
}

/// Finishes some of a job's first rows, whose keys have `K` bytes, and counts them.
#[inline(never)]
unsafe fn look_up_runs<const K: usize>(finder: &mut Finder<'_>, job: &Lookup) -> usize {
    let (mut heads, mut run_of) = ([[0u8; K]; MOST_RUNS + 1], [0u16; MOST_ROWS]);
    let (mut values, mut found) = ([0u64; MOST_RUNS + 1], [0u8; MOST_RUNS + 1]);
    // SAFETY: the caller's promise, and there is an element of each array for every run.
    unsafe {
        let keys = job.rows.keys.at(0).cast::<[u8; K]>();
        let keys = std::slice::from_raw_parts(keys, job.rows.len.min(MOST_ROWS));
        let (mut run, mut rows, mut before) = (0, 0, keys[0]);
        // No branch follows the keys, since the ends of runs cannot be foretold.
        while rows < keys.len() && run < MOST_RUNS {
            run += usize::from(keys[rows] != before);
            before = keys[rows];
            (heads[run], run_of[rows]) = (before, run as u16);
            rows += 1;
        }
        let wanted = |output: Column, at: *mut u8| match output.is_some() {
            true => Column::new(at as u64, output.width),
            false => output,
        };
        let values = wanted(job.values, values.as_mut_ptr().cast());
        let found = wanted(job.found, found.as_mut_ptr());
        let heads = Rows::unmasked(run + 1, Column::of(heads.as_ptr()));
        finder.look_up(Lookup { rows: heads, values, found, ..*job });
        spread(values, &run_of[..rows], job.values);
        spread(found, &run_of[..rows], job.found);

        for start in (0..rows).step_by(64) {
            let len = (rows - start).min(64);
            for row in Bits(!job.rows.kept(start, len) & low_bits(len)) {
                job.values.report(start + row, job.masked);
                job.found.report(start + row, 0);
            }
        }
        rows
    }
}

/// Gives each row its run's result, if that is wanted.
unsafe fn spread(results: Column, run_of: &[u16], output: Column) {
    #[inline(always)]
    unsafe fn copy(from: Column, run_of: &[u16], to: Column, width: usize) {
        let (from, to) = (from.with_width(width), to.with_width(width));
        for (row, &run) in run_of.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { to.write(row, from.read(run.into())) };
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match output.width {
            _ if !output.is_some() => {}
            8 => copy(results, run_of, output, 8),
            4 => copy(results, run_of, output, 4),
            _ => copy(results, run_of, output, 1),
        }
    }
}
