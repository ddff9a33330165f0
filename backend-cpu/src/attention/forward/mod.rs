//! Forward: how its work is cut up, and shared among threads.
//!
//! The cuts that affect rounding, into panels and into parts of the keys, follow from the shapes and the
//! plan alone. The thread count decides only which panels are swept together, so it changes no bit.

mod narrow;
mod parts;
mod sweep;
mod wide;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashaccel_core::Result;

use self::narrow::Narrow;
use self::parts::Parts;
use self::sweep::Running;
use self::wide::Wide;
use super::call::{Call, Outline};
use super::output::{Outcome, Output};
use super::panel::Panel;
use super::scratch::Needs;
use super::share::share_rows;
use super::walk::MOST_PANELS;
use crate::scratch::{Lease, Spare};
use crate::threads::Threads;

/// A call with fewer panels than this splits its keys into parts, to have about this many jobs.
const ENOUGH_JOBS: usize = 128;
/// The fewest key tiles that are worth a part.
const TILES_PER_PART: usize = 8;
/// The bytes of panels that one thread sweeps together. They are read from start to end, so it costs
/// less to pass the second-level cache by a little than to load the keys more often.
const PANEL_BYTES_PER_THREAD: usize = 1200 << 10;
/// The same for all threads together.
const PANEL_BYTES: usize = 24 << 20;

/// Writes the outputs, or else fails before writing any of them.
///
/// # Safety
/// The operation keeps its rules, and its tensors lie in host memory.
pub unsafe fn run(call: &Call<'_>, threads: &Threads, spare: &Spare) -> Result<()> {
    let (op, few, mut lease) = (call.op, call.has_few_lanes(), spare.lease());
    let cuts = Cuts::new(call, || call.most_tiles());
    let Cuts { count, jobs, .. } = cuts;
    let workers = cuts.workers(call.mean_tiles(), threads);
    let parts = (count > 1).then(|| Parts::new(op, count, &mut lease)).transpose()?;
    // Under a cap on scratch, threads sweep fewer panels together before there are fewer threads.
    let fits = |&panels: &usize| lease.allows(cuts.bytes(workers, panels) as usize);
    let most = (2..=cuts.most_panels(workers)).rfind(fits).unwrap_or(1);
    let queue = Queue { left: AtomicUsize::new(jobs), panels: call.panels, most, workers };

    lease.team(threads, workers, cuts.thread_bytes(most))?.run(|mut scratch| {
        while let Some((set, panels)) = queue.take() {
            let (part, (entry, kv_head)) = (set % count, call.set(set / count));
            let panels = panels.map(|index| Panel::new(call, entry, kv_head, index));
            // SAFETY: the caller's promise, and the queue gives out each part of a panel once.
            unsafe {
                let mut emit = |index, row: Outcome<'_>| match &parts {
                    Some(parts) => parts.put(index, part, row),
                    None => write(call, index, row),
                };
                let (part, scratch) = ((part, count), scratch.borrow());
                match few {
                    true => sweep::run::<Narrow<'_>>(call, panels, part, scratch, &mut emit),
                    false => sweep::run::<Wide<'_>>(call, panels, part, scratch, &mut emit),
                }
            }
        }
    });

    if let Some(parts) = parts {
        let shape = [op.batch, op.heads, op.queries, op.value_size * count as u64];
        share_rows(threads, shape.map(|size| size as usize), |rows| {
            for index in rows.filter(|&[entry, _, query, _]| query < call.rows_of(entry)) {
                // SAFETY: the caller's promise, and every job is done.
                unsafe { parts.join(index, |row| write(call, index, row)) };
            }
        });
    }
    Ok(())
}

/// The scratch of any call with this outline.
pub fn needs(call: &Outline<'_>, threads: &Threads) -> Needs {
    let cuts = Cuts::new(call, || call.key_tiles());
    // A sparser plan wakes fewer threads, which may each sweep more panels.
    let workers = 1..=cuts.workers(call.key_tiles() as f64, threads);
    let wanted = workers.map(|workers| cuts.bytes(workers, cuts.most_panels(workers)));
    Needs { wanted: wanted.fold(0, u64::max), least: cuts.bytes(1, 1) }
}

/// A call's jobs, and their scratch.
struct Cuts<'a> {
    call: &'a Outline<'a>,
    /// The parts of the keys.
    count: usize,
    jobs: usize,
    panel_bytes: usize,
}

impl<'a> Cuts<'a> {
    /// `most_tiles` gives those of the plan's longest row.
    fn new(call: &'a Outline<'a>, most_tiles: impl FnOnce() -> usize) -> Self {
        let panels = call.sets() * call.panels;
        let count = match ENOUGH_JOBS / panels {
            0 | 1 => 1,
            wanted => wanted.min(most_tiles() / TILES_PER_PART).max(1),
        };
        let panel_bytes =
            if call.has_few_lanes() { Narrow::bytes(call) } else { Wide::bytes(call) };
        Self { call, count, jobs: panels * count, panel_bytes }
    }

    fn workers(&self, mean_tiles: f64, threads: &Threads) -> usize {
        self.call.workers(1.0, mean_tiles).min(threads.count()).min(self.jobs)
    }

    /// The panels that each of so many threads sweeps together, given the scratch.
    fn most_panels(&self, workers: usize) -> usize {
        let bytes = PANEL_BYTES_PER_THREAD.min(PANEL_BYTES / workers);
        (bytes / self.panel_bytes).clamp(1, MOST_PANELS.min(self.call.panels))
    }

    fn thread_bytes(&self, panels: usize) -> usize {
        sweep::BYTES + panels * self.panel_bytes
    }

    fn bytes(&self, workers: usize, panels: usize) -> u64 {
        let each = Lease::padded(self.thread_bytes(panels) as u64);
        Parts::bytes(self.call.op, self.count) + workers as u64 * each
    }
}

/// Writes a row of the outputs.
///
/// # Safety
/// As for [`run`], and no other thread has the row.
unsafe fn write(call: &Call<'_>, index: [usize; 4], row: Outcome<'_>) {
    let (op, kernels, value_size) = (call.op, call.kernels, call.op.value_size as usize);
    let output = Output { kernels, value_size, out: &op.out, stats: &op.stats, lse: &op.lse };
    // SAFETY: the caller's promise.
    unsafe { output.write(call.place(index), row, call.sink(index[1])) }
}

/// The panels that no thread has taken yet, in sets that use the same keys.
///
/// They go out from the last, which under a causal mask is the longest, and in ever smaller helpings,
/// so that the threads finish together.
struct Queue {
    left: AtomicUsize,
    /// The panels of a set.
    panels: usize,
    /// The panels of the largest helping.
    most: usize,
    workers: usize,
}

impl Queue {
    /// A set, and some of its panels.
    fn take(&self) -> Option<(usize, Range<usize>)> {
        let helping = |left: usize| {
            let fair = if self.workers == 1 { left } else { left.div_ceil(2 * self.workers) };
            fair.min(self.most).min((left - 1) % self.panels + 1)
        };
        let take = |left| (left > 0).then(|| left - helping(left));
        let left = self.left.fetch_update(Relaxed, Relaxed, take).ok()?;
        let end = (left - 1) % self.panels + 1;
        Some(((left - 1) / self.panels, end - helping(left)..end))
    }
}
