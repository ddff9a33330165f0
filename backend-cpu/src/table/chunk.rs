//! Consecutive rows of a batch, divided among stages, and the threads that run their steps.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::kernel::{Owners, is_cached};
use super::rows::{Column, Targets};
use super::stage::{Stage, Stages};
use super::{Table, parts_for, threads_for};
use crate::Cpu;

/// A step of fewer rows than this is run by the calling thread alone, even when the others are awake.
const LEAST_SHARED: usize = 512;

pub struct Chunk<'a> {
    cpu: &'a Cpu,
    pub table: &'a Table,
    pub len: usize,
    stages: Stages,
}

impl<'a> Chunk<'a> {
    /// It has at least one row, and no more than the stages take.
    pub fn new(cpu: &'a Cpu, table: &'a Table, len: usize, mut stages: Stages) -> Self {
        stages.count = threads_for(cpu, len).clamp(len.div_ceil(stages.rows), stages.count);
        Self { cpu, table, len, stages }
    }

    /// The parts among which to divide the table, for work that follows its memory.
    pub fn owners(&self) -> usize {
        if self.stages.count > 1 { parts_for(self.cpu, self.len).min(Owners::MOST) } else { 1 }
    }

    fn stage(&self, index: usize) -> Stage {
        let share = self.len.div_ceil(self.stages.count);
        let rows = share.min(self.len - index * share);
        self.stages.get(index, &self.table.store.view.layout, index * share, rows)
    }

    pub fn stages(&self) -> impl Iterator<Item = Stage> {
        (0..self.stages.count).map(|index| self.stage(index))
    }

    /// Runs the parts of a step, on several threads if it has enough `rows`, and sums what they give.
    pub fn run(&self, rows: usize, parts: usize, work: &(dyn Fn(usize) -> usize + Sync)) -> usize {
        if rows < LEAST_SHARED || parts == 1 {
            return (0..parts).map(work).sum();
        }
        let sum = AtomicUsize::new(0);
        self.cpu.threads.run(parts, &|part| _ = sum.fetch_add(work(part), Relaxed));
        sum.into_inner()
    }

    pub fn run_stages(&self, rows: usize, work: impl Fn(&Stage) + Sync) {
        self.run(rows, self.stages.count, &|index| {
            work(&self.stage(index));
            0
        });
    }

    /// Has `prepare` finish each stage's targets, which is `laborious` or not, and give their words.
    /// Then visits them, and sums what that gives. All targets in one cache line are visited by one
    /// thread, in row order.
    ///
    /// # Safety
    /// The stages have no more use for their cells.
    pub unsafe fn visit_targets(
        &self,
        laborious: bool,
        prepare: impl Fn(&Stage) -> Column + Sync,
        visit: impl Fn(&Targets) -> usize + Sync,
    ) -> usize {
        // In cache, a visit costs less than handing it to another thread.
        let owners = if is_cached(&self.table.store.view.layout) { 1 } else { self.owners() };
        // SAFETY: the caller's promise, and the steps in order.
        unsafe {
            let rows = if laborious || owners > 1 { self.len } else { 0 };
            self.run_stages(rows, |stage| stage.sort_targets(prepare(stage), owners));
            self.run(self.len, owners, &|owner| {
                self.stages().map(|stage| visit(&stage.targets_of(owner, owners))).sum()
            })
        }
    }
}
