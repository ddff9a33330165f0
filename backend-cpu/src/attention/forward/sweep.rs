//! Taking a few panels through their key tiles together, so that each key is loaded once for all.

use std::ops::Range;

use crate::attention::call::Call;
use crate::attention::kernels::{
    BLOCK, Features, GROUP, Lanes, Product, Statistics, TILE_KEYS, clear,
};
use crate::attention::output::Outcome;
use crate::attention::panel::Panel;
use crate::attention::scratch::{Buffers, Scratch};
use crate::attention::tile::{Tile, runs};
use crate::attention::vector::MOST_LANES;
use crate::attention::walk::{MOST_PANELS, walk};

/// The bytes of scratch that a sweep takes besides its panels.
pub const BYTES: usize = size_of::<Buffers>() + size_of::<[Lanes; TILE_KEYS]>();

/// The rows of scratch for a panel's queries, and for its sums.
fn rows_of(call: &Call<'_>) -> [usize; 2] {
    if call.has_few_lanes() {
        return [(MOST_LANES / 2 * size_of::<Features>()).div_ceil(size_of::<Lanes>()); 2];
    }
    let words = (call.op.head_size as usize).div_ceil(call.kernels.packed);
    [words, call.op.value_size as usize].map(|rows| rows.next_multiple_of(MOST_LANES))
}

pub fn bytes_per_panel(call: &Call<'_>) -> usize {
    rows_of(call).iter().sum::<usize>() * size_of::<Lanes>() + size_of::<Statistics>()
}

/// A panel on its way through the keys.
struct Running<'a> {
    panel: Panel,
    /// Whether it has met a key. Until then, nothing below is set.
    started: bool,
    statistics: &'a mut Statistics,
    queries: &'a mut [Lanes],
    sums: &'a mut [Lanes],
}

/// A panel's queries or sums as the kernels for few lanes hold them: a row for each lane.
fn by_lane(rows: &mut [Lanes], lanes: usize) -> &mut [Features] {
    &mut rows.as_flattened_mut().as_chunks_mut().0[..lanes.next_multiple_of(GROUP)]
}

/// One thread's pass over the keys of one KV head.
///
/// # Safety
/// Its methods require that the call keeps its rules, and that its tensors lie in host memory.
pub struct Sweep<'a> {
    call: &'a Call<'a>,
    few: bool,
    tile: Tile<'a>,
    /// Products, then scores, then weights.
    scores: &'a mut [Lanes],
}

impl<'a> Sweep<'a> {
    /// Computes panels of one KV head over one of so many parts of their keys, and emits each row.
    pub unsafe fn run(
        call: &'a Call<'a>,
        mut panels: impl Iterator<Item = Panel> + Clone,
        part: (usize, usize),
        mut scratch: Scratch<'a>,
        emit: &mut dyn FnMut([usize; 4], Outcome<'_>),
    ) {
        let Some(Panel { entry, kv_head, .. }) = panels.clone().next() else { return };
        let tile = Tile::new(call, entry, kv_head, scratch.one());
        let mut sweep =
            Self { call, few: call.has_few_lanes(), tile, scores: scratch.many(TILE_KEYS) };
        let steps = walk(call, panels.clone(), part);
        let mut running = [(); MOST_PANELS].map(|()| {
            let panel = panels.next()?;
            let [queries, sums] = rows_of(call).map(|rows| scratch.many(rows));
            Some(Running { panel, started: false, statistics: scratch.one(), queries, sums })
        });
        // SAFETY: the caller's promise.
        unsafe {
            for (step, next) in steps {
                sweep.tile.enter(step.keys, next, sweep.steps().map(|n| n * step.count()));
                for (running, full) in step.among(&mut running) {
                    runs(sweep.tile.meet(&running.panel, full))
                        .for_each(|run| sweep.step(running, run));
                }
            }
            running.iter_mut().flatten().for_each(|running| sweep.finish(running, emit));
        }
    }

    /// The steps of prefetching that each of the two products takes, for one panel and a whole tile.
    fn steps(&self) -> [usize; 2] {
        let size = self.call.op.value_size as usize;
        match self.few {
            true => [TILE_KEYS / 2, TILE_KEYS / BLOCK * size.div_ceil(2 * self.call.kernels.lanes)],
            false => [TILE_KEYS / BLOCK, size.div_ceil(BLOCK)],
        }
    }

    /// Loads a panel's queries, and clears its state.
    unsafe fn start(&mut self, running: &mut Running<'_>) {
        let (call, op, panel) = (self.call, self.call.op, running.panel);
        let (read, size) = (call.kernels.read_operands, op.head_size as usize);
        *running.statistics = Statistics::START;
        // SAFETY: the caller's promise.
        unsafe {
            if self.few {
                panel.read(call, read, &op.q, size, by_lane(running.queries, panel.live));
                clear(by_lane(running.sums, panel.live), op.value_size as usize);
            } else {
                let rows = &mut self.tile.buffers.staging[..panel.width(call)];
                panel.read(call, read, &op.q, size, rows);
                (call.kernels.to_lanes)(rows, running.queries);
            }
        }
    }

    /// One step of the running softmax, over whole loaded blocks of the current tile.
    unsafe fn step(&mut self, running: &mut Running<'_>, run: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe {
            if !running.started {
                self.start(running);
            }
            self.score(running, run.clone());
            let scoring = self.tile.scoring(&running.panel, run.clone());
            (self.call.kernels.soften)(&scoring, &mut self.scores[..run.len()], running.statistics);
            self.accumulate(running, run);
        }
        running.started = true;
    }

    unsafe fn score(&mut self, running: &mut Running<'_>, run: Range<usize>) {
        let (kernels, lanes) = (self.call.kernels, running.panel.live);
        let (size, prefetch) = (self.call.op.head_size as usize, &mut self.tile.next[0]);
        let (keys, result) = (&self.tile.buffers.keys[run.clone()], &mut self.scores[..run.len()]);
        // SAFETY: the kernels were chosen for this processor.
        unsafe {
            if self.few {
                (kernels.score_few)(keys, by_lane(running.queries, lanes), size, result, prefetch);
            } else {
                kernels.multiply((keys, running.queries), (size, lanes), result, prefetch);
            }
        }
    }

    unsafe fn accumulate(&mut self, running: &mut Running<'_>, run: Range<usize>) {
        let (kernels, lanes) = (self.call.kernels, running.panel.live);
        let (size, carry) = (self.call.op.value_size as usize, &running.statistics.carry);
        let (left, right) = (&self.tile.buffers.values[run.clone()], &self.scores[..run.len()]);
        let prefetch = &mut self.tile.next[1];
        if self.few {
            let sums = by_lane(running.sums, lanes);
            // SAFETY: the kernels were chosen for this processor.
            return unsafe { (kernels.accumulate_few)(left, size, right, carry, sums, prefetch) };
        }
        let carry = running.started.then_some(carry);
        let result = &mut running.sums[..size.next_multiple_of(BLOCK)];
        let product = &mut Product { left, first: 0, right, carry, result, lanes, prefetch };
        // SAFETY: as above.
        unsafe { (kernels.accumulate)(product) };
    }

    unsafe fn finish(
        &mut self,
        running: &mut Running<'_>,
        emit: &mut dyn FnMut([usize; 4], Outcome<'_>),
    ) {
        let kernels = self.call.kernels;
        let live = if running.started { running.panel.live } else { 0 };
        let sums = if self.few {
            by_lane(running.sums, live)
        } else {
            let rows = &mut self.tile.buffers.staging[..live.next_multiple_of(kernels.lanes)];
            // SAFETY: the kernels were chosen for this processor.
            unsafe { (kernels.from_lanes)(running.sums, rows) };
            rows
        };
        let Statistics { largest, total, .. } = &running.statistics;
        for (lane, index) in running.panel.rows().enumerate() {
            let row = match lane < live {
                true => Outcome { largest: largest[lane], total: total[lane], sums: &sums[lane] },
                false => Outcome::NOTHING,
            };
            emit(index, row);
        }
    }
}
