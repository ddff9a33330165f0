//! What forward and backward both know of a call.

use std::ops::Deref;

use hashaccel_core::op::Attend;
use hashaccel_core::plan::{Bounds, Layout, Plan};

use super::kernels::{Kernels, PANEL, TILE_KEYS};
use crate::isa::Isa;

/// The multiplications that are worth waking a thread for.
const WORK_PER_THREAD: f64 = 2e6;

pub struct Call<'a> {
    pub outline: Outline<'a>,
    pub plan: Plan<'a>,
}

/// What follows from a call's shapes alone.
pub struct Outline<'a> {
    pub op: &'a Attend,
    pub kernels: &'a Kernels,
    /// The query heads that have both a KV head and a head of the plan in common.
    pub sharing: usize,
    /// The number of such groups for each KV head.
    pub planes: usize,
    /// The panels of a set: those that use one KV head of one entry.
    pub panels: usize,
}

impl<'a> Outline<'a> {
    pub fn new(op: &'a Attend, plan: &Layout, isa: Isa) -> Self {
        let group = (op.heads / op.kv_heads) as usize;
        let sharing = group.min((op.heads / plan.shape.heads) as usize);
        let (planes, lanes) = (group / sharing, op.queries as usize * sharing);
        let kernels = Kernels::choose(isa, op.q.dtype, lanes);
        Self { op, kernels, sharing, planes, panels: planes * lanes.div_ceil(PANEL) }
    }

    /// Whether the panels are so narrow that forward lays features along the vectors instead.
    pub fn has_few_lanes(&self) -> bool {
        self.kernels.are_few(self.op.queries as usize * self.sharing)
    }

    pub fn sets(&self) -> usize {
        (self.op.batch * self.op.kv_heads) as usize
    }

    /// The entry and the KV head of a set.
    pub fn set(&self, set: usize) -> (usize, usize) {
        (set / self.op.kv_heads as usize, set % self.op.kv_heads as usize)
    }

    /// The tiles that a row of the plan takes if it keeps every key.
    pub fn key_tiles(&self) -> usize {
        (self.op.keys as usize).div_ceil(TILE_KEYS)
    }

    /// The threads that are worth waking for so many times the work of forward, if the plan's rows take
    /// this many tiles on average.
    pub fn workers(&self, times: f64, tiles: f64) -> usize {
        let op = self.op;
        let keys = tiles * op.keys.min(TILE_KEYS as u64) as f64;
        // Loads and stores count as some multiplications.
        let lanes = (op.queries * op.heads + op.kv_heads * 16) as f64 * op.batch as f64;
        let work = lanes * (keys + 32.0) * (op.head_size + op.value_size + 16) as f64;
        ((work * times / WORK_PER_THREAD) as usize).max(1)
    }
}

impl<'a> Deref for Call<'a> {
    type Target = Outline<'a>;

    fn deref(&self) -> &Outline<'a> {
        &self.outline
    }
}

impl<'a> Call<'a> {
    pub fn new(op: &'a Attend, plan: Plan<'a>, isa: Isa) -> Self {
        Self { outline: Outline::new(op, plan.pairs.layout, isa), plan }
    }

    pub fn bounds(&self, entry: usize) -> &'a Bounds {
        let bounds = self.plan.pairs.bounds;
        &bounds[if bounds.len() == 1 { 0 } else { entry }]
    }

    /// The queries of an entry for which outputs are written.
    pub fn rows_of(&self, entry: usize) -> usize {
        match self.op.flags & Attend::PACKED_QUERIES {
            0 => self.op.queries as usize,
            _ => self.bounds(entry).queries as usize,
        }
    }

    /// Where a query lies in Q and the outputs, which may be packed.
    pub fn place(&self, [entry, head, query, _]: [usize; 4]) -> [usize; 4] {
        [entry, head, self.bounds(entry).q_start as usize + query, 0]
    }

    /// A head's sink, or minus infinity.
    ///
    /// # Safety
    /// The sinks lie in host memory.
    pub unsafe fn sink(&self, head: usize) -> f32 {
        match self.op.sinks.is_present() {
            // SAFETY: the caller's promise.
            true => unsafe { *(self.op.sinks.at([head, 0, 0, 0]) as *const f32) },
            false => f32::NEG_INFINITY,
        }
    }

    /// The tiles that each row of the plan takes.
    fn tiles(&self) -> impl Iterator<Item = usize> {
        self.plan.rows.iter().map(|row| row.steps(TILE_KEYS))
    }

    /// The most tiles with work in any row of the plan.
    pub fn most_tiles(&self) -> usize {
        self.tiles().max().unwrap_or(0)
    }

    /// Their mean.
    pub fn mean_tiles(&self) -> f64 {
        self.tiles().sum::<usize>() as f64 / self.plan.rows.len() as f64
    }
}
