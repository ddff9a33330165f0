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
use super::call::Call;
use super::output::{Outcome, Output};
use super::panel::Panel;
use super::share::share_rows;
use super::walk::MOST_PANELS;
use crate::scratch::Spare;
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
    let (op, panels) = (call.op, call.sets() * call.panels);
    let count = match ENOUGH_JOBS / panels {
        0 | 1 => 1,
        wanted => wanted.min(call.most_tiles() / TILES_PER_PART).max(1),
    };
    let (jobs, few) = (panels * count, call.has_few_lanes());
    let panel_bytes = if few { Narrow::bytes(call) } else { Wide::bytes(call) };
    let workers = call.workers(1.0).min(threads.count()).min(jobs);
    let bytes = PANEL_BYTES_PER_THREAD.min(PANEL_BYTES / workers);
    let most = (bytes / panel_bytes).clamp(1, MOST_PANELS.min(call.panels));
    let queue = Queue { left: AtomicUsize::new(jobs), panels: call.panels, most, workers };

    let parts = (count > 1).then(|| Parts::new(op, count, spare)).transpose()?;
    spare.team(threads, workers, sweep::BYTES + most * panel_bytes)?.run(|mut scratch| {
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
