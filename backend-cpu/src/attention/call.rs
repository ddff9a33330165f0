//! One call of attention: how its work is cut up, and shared among threads.
//!
//! The cuts that affect rounding, into panels and into parts of the keys, follow from the shapes and the
//! plan alone. The thread count decides only which panels are swept together, so it changes no bit.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashaccel_core::Result;
use hashaccel_core::op::Attend;
use hashaccel_core::plan::Plan;
use parking_lot::Mutex;

use super::kernels::{Kernels, PANEL, Strip, TILE_KEYS};
use super::panel::{self, Panel};
use super::parts::{Outcome, Parts};
use super::scratch::Spare;
use super::sweep::{self, MOST_PANELS, Sweep};
use crate::isa::Isa;
use crate::threads::Threads;

/// A call with fewer panels than this splits its keys into parts, to have about this many jobs.
const ENOUGH_JOBS: usize = 128;
/// The fewest key tiles that are worth a part.
const TILES_PER_PART: usize = 8;
/// The multiplications that are worth waking a thread for.
const WORK_PER_THREAD: f64 = 2e6;
/// The bytes of panels that one thread sweeps together, to stay in its second-level cache.
const PANEL_BYTES_PER_THREAD: usize = 600 << 10;
/// The same for all threads together.
const PANEL_BYTES: usize = 24 << 20;

pub struct Call<'a> {
    pub op: &'a Attend,
    pub plan: Plan<'a>,
    pub kernels: &'a Kernels,
    /// The query heads that have both a KV head and a head of the plan in common.
    pub sharing: usize,
    /// The number of such sets for each KV head.
    pub planes: usize,
    /// The parts that the keys are split into.
    pub parts: usize,
    /// The panels for each KV head of each entry.
    panels: usize,
}

impl<'a> Call<'a> {
    pub fn new(op: &'a Attend, plan: Plan<'a>, isa: Isa) -> Self {
        let group = (op.heads / op.kv_heads) as usize;
        let sharing = group.min((op.heads / plan.pairs.layout.shape.heads) as usize);
        let (planes, lanes) = (group / sharing, op.queries as usize * sharing);
        let panels = planes * lanes.div_ceil(PANEL);
        let mut parts = ENOUGH_JOBS / (panels * (op.batch * op.kv_heads) as usize);
        if parts > 1 {
            let tiles = plan.rows.iter().map(|row| row.partial + row.full).max().unwrap_or(0);
            parts = parts.min(tiles as usize / TILES_PER_PART);
        }
        let kernels = Kernels::choose(isa, op.q.dtype, lanes);
        Self { op, plan, kernels, sharing, planes, parts: parts.max(1), panels }
    }

    /// Whether the panels are so narrow that features lie along the vectors instead.
    pub fn has_few_lanes(&self) -> bool {
        self.kernels.are_few(self.op.queries as usize * self.sharing)
    }

    /// Writes the output, or else fails before writing any of it.
    ///
    /// # Safety
    /// The operation keeps its rules, and its tensors lie in host memory.
    pub unsafe fn run(&self, threads: &Threads, spare: &Spare) -> Result<()> {
        let op = self.op;
        let jobs = (op.batch * op.kv_heads) as usize * self.parts * self.panels;
        let workers =
            ((self.work() / WORK_PER_THREAD) as usize).clamp(1, threads.count().min(jobs));
        let rows = sweep::rows_per_panel(self);
        let bytes = PANEL_BYTES_PER_THREAD.min(PANEL_BYTES / workers);
        let most = (bytes / (rows * PANEL * 4)).clamp(1, MOST_PANELS.min(self.panels));
        let queue = Queue { left: AtomicUsize::new(jobs), panels: self.panels, most, workers };

        let parts = (self.parts > 1).then(|| Parts::new(self)).transpose()?;
        let scratch = (0..workers).map(|_| spare.take(most * rows).map(Mutex::new));
        let scratch = scratch.collect::<Result<Vec<_>>>()?;
        threads.run(workers, &|worker| {
            let mut scratch = scratch[worker].lock();
            while let Some((set, panels)) = queue.take() {
                let (part, head) = (set % self.parts, set / self.parts);
                let (entry, kv_head) = (head / op.kv_heads as usize, head % op.kv_heads as usize);
                let panel = |index| Panel::new(self, entry, kv_head, index);
                let tiles = match self.parts {
                    1 => 0..usize::MAX,
                    parts => share_of(panel::reach(self, (0..self.panels).map(panel)), part, parts),
                };
                let (buffers, rows) = scratch.split();
                // SAFETY: the caller's promise, and the queue gives out each part of a panel once.
                unsafe {
                    let mut emit = |index, row: &Outcome<'_>| match &parts {
                        Some(parts) => parts.put(self, index, part, row),
                        None => self.write(index, row),
                    };
                    Sweep::new(self, kv_head, buffers).run(
                        panels.map(panel),
                        rows,
                        tiles,
                        &mut emit,
                    );
                }
            }
        });
        spare.keep(scratch.into_iter().map(Mutex::into_inner), threads.count());

        if let Some(parts) = parts {
            let (heads, queries) = (op.heads as usize, op.queries as usize);
            let rows = op.batch as usize * heads * queries;
            let workers = workers.min(rows.div_ceil(PANEL));
            threads.run(workers, &|worker| {
                for row in share_of(0..rows, worker, workers) {
                    let index = [row / queries / heads, row / queries % heads, row % queries, 0];
                    // SAFETY: the caller's promise, and every job is done.
                    unsafe { parts.finish(self, index) };
                }
            });
        }
        Ok(())
    }

    /// Roughly the multiplications of the call, with loads and stores counted as some.
    fn work(&self) -> f64 {
        let (op, rows) = (self.op, self.plan.rows);
        let tiles: u64 = rows.iter().map(|row| u64::from(row.partial + row.full)).sum();
        let keys = tiles as f64 / rows.len() as f64 * op.keys.min(TILE_KEYS as u64) as f64;
        let lanes = (op.queries * op.heads + op.kv_heads * 16) as f64 * op.batch as f64;
        lanes * (keys + 32.0) * (op.head_size + op.value_size + 16) as f64
    }

    /// Writes a row of the output. One that kept nothing has zero for its total and its sums.
    ///
    /// # Safety
    /// As for [`Self::run`], and no other thread has the row.
    pub unsafe fn write(&self, index: [usize; 4], row: &Outcome<'_>) {
        let strip = Strip::new(&self.op.out, self.op.value_size as usize);
        let divisor = if row.total == 0.0 { 1.0 } else { row.total };
        // SAFETY: the caller's promise.
        unsafe { (self.kernels.write)(strip, self.op.out.at(index), row.sums, divisor) }
    }
}

/// Share `index` of `count` nearly equal ones.
fn share_of(all: Range<usize>, index: usize, count: usize) -> Range<usize> {
    let cut = |index: usize| all.start + (all.len() as u64 * index as u64 / count as u64) as usize;
    cut(index)..cut(index + 1)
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
