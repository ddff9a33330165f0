//! One job of backward: a few panels through their key tiles, with five products for each.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Backward;
use super::sum::Sum;
use super::turns::Turn;
use crate::attention::call::{Call, Outline};
use crate::attention::kernels::{
    BLOCK, Features, Gradients, Known, Lanes, PANEL, Product, Strip, TILE_KEYS, clear,
};
use crate::attention::output::statistics;
use crate::attention::panel::Panel;
use crate::attention::prefetch::Prefetch;
use crate::attention::scratch::{Buffers, Scratch};
use crate::attention::tile::{Tile, runs};
use crate::attention::vector::MOST_LANES;
use crate::attention::walk::{Keys, MOST_PANELS, walk};

/// What a sweep makes of the current tile.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Results {
    /// As in [`Gradients`], for the current run.
    weights: [Lanes; TILE_KEYS],
    products: [Lanes; TILE_KEYS],
    /// The current panel's dBias, by place in the tile.
    scores: [Lanes; TILE_KEYS],
    /// dK and dV of the loaded blocks, summed over the panels.
    of_keys: [[Features; TILE_KEYS]; 2],
}

/// The head size and V's.
fn sizes(call: &Outline<'_>) -> [usize; 2] {
    [call.op.head_size as usize, call.op.value_size as usize]
}

/// The rows of [`Lanes`] for a panel's Q, its dOut and its dQ, where its output lies at first.
fn rows_of(call: &Outline<'_>) -> [usize; 3] {
    let [head, value] = sizes(call).map(|size| size.next_multiple_of(MOST_LANES));
    [head, value, head.max(value)]
}

/// The bytes of scratch for a sweep of so many panels.
pub fn bytes(call: &Outline<'_>, panels: usize) -> usize {
    let columns = rows_of(call).iter().sum::<usize>() * size_of::<Lanes>();
    let panel = columns + size_of::<[[Features; PANEL]; 2]>() + size_of::<Known>();
    size_of::<Buffers>() + size_of::<Results>() + panels * panel
}

/// The bytes of a panel's scratch that each tile uses.
pub fn cached_per_panel(call: &Outline<'_>) -> usize {
    let [head, value, _] = rows_of(call);
    (3 * head + 2 * value) * size_of::<Lanes>()
}

/// A panel on its way through the keys.
struct Running<'a> {
    panel: Panel,
    known: &'a mut Known,
    /// Q and dOut, with a column for each lane, and again with a row for each.
    columns: [&'a mut [Lanes]; 2],
    rows: &'a mut [[Features; PANEL]; 2],
    dq: &'a mut [Lanes],
    /// Whether `dq` holds anything yet.
    summed: bool,
}

/// One thread's pass over the keys of one KV head.
///
/// # Safety
/// Its methods require that the call keeps its rules, and that its tensors lie in host memory.
pub struct Sweep<'a> {
    call: &'a Call<'a>,
    backward: &'a Backward<'a>,
    tile: Tile<'a>,
    results: &'a mut Results,
    /// The current tile's rows of dK and of dV. The first also fetches those of dBias.
    targets: [Prefetch; 2],
}

impl<'a> Sweep<'a> {
    /// Writes the dQ of panels of one KV head, and adds their shares to the other gradients.
    pub unsafe fn run(
        backward: &'a Backward<'a>,
        mut panels: impl Iterator<Item = Panel> + Clone,
        turn: &Turn<'_>,
        mut scratch: Scratch<'a>,
    ) {
        let Some(Panel { entry, kv_head, .. }) = panels.clone().next() else { return };
        let (call, targets) = (backward.call, [Prefetch::IDLE; 2]);
        let tile = Tile::new(call, entry, kv_head, scratch.one());
        let mut sweep = Self { call, backward, tile, results: scratch.one(), targets };
        let steps = walk(call, panels.clone(), (0, 1));
        // A panel runs from its first kept key on.
        let mut all = [(); MOST_PANELS].map(|()| Some((panels.next()?, None)));
        // SAFETY: the caller's promise, and the sums are added to only in this job's turn.
        unsafe {
            for (step, next) in steps {
                let span = step.keys.span();
                turn.pass(span.start);
                sweep.enter(step.keys, next, step.count() * TILE_KEYS / BLOCK);
                for ((panel, running), full) in step.among(&mut all) {
                    let blocks = sweep.meet(panel, full);
                    if blocks == 0 {
                        continue;
                    }
                    let running = running.get_or_insert_with(|| sweep.start(*panel, &mut scratch));
                    runs(blocks).for_each(|run| sweep.step(running, run));
                    if let Some(sum) = &backward.of_bias {
                        turn.wait(span.end);
                        sweep.add_bias(sum, panel, blocks);
                    }
                }
                if backward.of_keys.iter().any(Option::is_some) {
                    turn.wait(span.end);
                    sweep.add_keys();
                }
            }
            turn.pass(usize::MAX);
            if backward.op.dq.is_present() {
                all.iter().flatten().for_each(|(panel, running)| sweep.finish(panel, running));
            }
        }
    }

    /// Moves on to `keys`, where each product takes so many steps of prefetching.
    unsafe fn enter(&mut self, keys: Keys<'a>, next: Keys<'a>, steps: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.tile.enter(keys, next, [steps; 2]) };
        let (sums, sizes) = (&self.backward.of_keys, sizes(self.call));
        for ((sum, target), size) in sums.iter().zip(&mut self.targets).zip(sizes) {
            let Some(sum) = sum else { continue };
            let (first, step) =
                (sum.row([self.tile.entry, self.tile.kv_head, 0, 0]), 4 * sum.sums.strides[2]);
            keys.each(|place, key| {
                target.by_key.starts[place] = first.wrapping_add_signed(key as i64 * step)
            });
            target.by_key.begin(Strip::plain(size), keys.len(), steps);
        }
    }

    /// As [`Tile::meet`], and loads the blocks, whose dK and dV start from zero.
    unsafe fn meet(&mut self, panel: &Panel, full: bool) -> u32 {
        // SAFETY: the caller's promise.
        let blocks = unsafe { self.tile.meet(panel, full) };
        // SAFETY: likewise.
        let fresh = unsafe { self.tile.load(blocks) };
        for (rows, size) in self.results.of_keys.iter_mut().zip(sizes(self.call)) {
            runs(fresh).for_each(|run| clear(&mut rows[run], size));
        }
        if let Some(sum) = self.backward.of_bias.as_ref().filter(|_| blocks != 0) {
            let bias = (&sum.sums, self.backward.op.dbias_heads);
            self.targets[0].by_lane.begin_bias(self.call, panel, bias, self.tile.keys);
        }
        blocks
    }

    /// Loads a panel's rows.
    unsafe fn start(&mut self, panel: Panel, scratch: &mut Scratch<'a>) -> Running<'a> {
        let (call, op, kernels) = (self.call, self.call.op, self.call.kernels);
        let [q, dout, dq] = rows_of(call).map(|rows| scratch.many(rows));
        let (known, rows) = (scratch.one(), scratch.one());
        let running = Running { panel, known, columns: [q, dout], rows, dq, summed: false };
        let (width, sizes @ [_, value_size]) = (panel.width(call), sizes(call));
        let known = &mut *running.known;
        // SAFETY: the caller's promise.
        unsafe {
            for (side, tensor) in [&op.q, &self.backward.op.dout].into_iter().enumerate() {
                let rows = &mut running.rows[side][..width];
                panel.read(call, kernels.read, tensor, sizes[side], rows);
                (kernels.to_lanes)(rows, running.columns[side]);
            }
            let out = &mut self.tile.buffers.staging[..width];
            panel.read(call, kernels.read, &op.out, value_size, out);
            (kernels.to_lanes)(out, running.dq);
            (kernels.mean)(&running.dq[..value_size], running.columns[1], width, &mut known.mean);

            let given = panel.each(|index| statistics(&op.stats, call.place(index)).map(|at| *at));
            for (lane, [largest, total]) in given.into_iter().enumerate() {
                (known.largest[lane], known.weight[lane]) =
                    if total == 0.0 { (0.0, 0.0) } else { (largest, total.recip()) };
            }
        }
        running
    }

    /// Takes a panel through whole loaded blocks of the current tile.
    unsafe fn step(&mut self, running: &mut Running<'_>, run: Range<usize>) {
        let (kernels, backward) = (self.call.kernels, self.backward);
        let (lanes, sizes) = (running.panel.live, sizes(self.call));
        let Results { weights, products, scores, of_keys } = &mut *self.results;
        let (weights, products) = (&mut weights[..run.len()], &mut products[..run.len()]);
        // SAFETY: the kernels were chosen for this processor.
        unsafe {
            let loaded = [&self.tile.buffers.keys, &self.tile.buffers.values];
            for (side, result) in [&mut *weights, &mut *products].into_iter().enumerate() {
                let operands = (&loaded[side][run.clone()], &*running.columns[side]);
                kernels.multiply(operands, (sizes[side], lanes), result, &mut self.tile.next[side]);
            }

            let scores = backward.of_bias.is_some().then_some(&mut scores[run.clone()]);
            let scoring = self.tile.scoring(&running.panel, run.clone());
            let gradients = &mut Gradients { weights, products, scores };
            (kernels.differentiate)(&scoring, running.known, gradients);

            for (side, left) in [(1, &*weights), (0, &*products)] {
                if backward.of_keys[side].is_some() {
                    (kernels.collect)(&mut Product {
                        left,
                        first: 0,
                        right: &running.rows[side][..lanes],
                        carry: Some(&[1.0; _]),
                        result: &mut of_keys[side][run.clone()],
                        lanes: sizes[side],
                        prefetch: &mut self.targets[side],
                    });
                }
            }
            if backward.op.dq.is_present() {
                (kernels.accumulate)(&mut Product {
                    left: &self.tile.buffers.keys[run],
                    first: 0,
                    right: products,
                    carry: running.summed.then_some(&[1.0; _]),
                    result: &mut running.dq[..sizes[0].next_multiple_of(BLOCK)],
                    lanes,
                    prefetch: &mut self.tile.next[0],
                });
            }
        }
        running.summed = true;
    }

    /// Adds the tile's dK and dV to their sums.
    unsafe fn add_keys(&mut self) {
        for side in (0..2).filter(|&side| self.backward.of_keys[side].is_some()) {
            let starts = &self.targets[side].by_key.starts[..self.tile.keys.len()];
            for run in runs(self.tile.loaded) {
                let (rows, size) =
                    (&self.results.of_keys[side][run.clone()], sizes(self.call)[side]);
                // SAFETY: the caller's promise.
                unsafe { (self.call.kernels.add)(rows, size, &starts[run.start..]) };
            }
        }
    }

    /// Adds the dBias of a panel that has been through these blocks to its sum.
    unsafe fn add_bias(&mut self, sum: &Sum<'_>, panel: &Panel, blocks: u32) {
        let (call, op, keys) = (self.call, self.backward.op, self.tile.keys);
        let columns = &mut self.results.scores[..keys.len().next_multiple_of(call.kernels.lanes)];
        for (block, columns) in columns.chunks_mut(BLOCK).enumerate() {
            if blocks >> block & 1 == 0 {
                columns.fill([0.0; PANEL]);
            }
        }
        let rows = &mut self.tile.buffers.staging[..panel.width(call)];
        // SAFETY: the kernels were chosen for this processor.
        unsafe { (call.kernels.from_lanes)(columns, rows) };

        let starts = panel.starts_in(call, &sum.sums, op.dbias_heads);
        // Lanes with the same row are summed here first, which keeps the long sum's error small.
        for (lane, &start) in starts[..panel.live].iter().enumerate().rev() {
            let (before, row) = rows[..=lane].split_at_mut(lane);
            let terms = &row[0][..keys.len()];
            match (panel.twin(&starts, lane), keys) {
                (Some(twin), _) => before[twin].iter_mut().zip(terms).for_each(|(to, x)| *to += x),
                // SAFETY: the caller's promise, and the keys lie within the row.
                (None, Keys::Run { first, count }) => unsafe {
                    (call.kernels.add)(row, count, &[start + 4 * first as u64])
                },
                (None, _) => {
                    // SAFETY: likewise.
                    keys.each(|at, key| unsafe { *(start as *mut f32).add(key) += terms[at] })
                }
            }
        }
    }

    /// Writes a panel's dQ.
    unsafe fn finish(&mut self, panel: &Panel, running: &Option<Running<'_>>) {
        let (call, dq) = (self.call, &self.backward.op.dq);
        let strip = Strip::new(dq, sizes(call)[0]);
        let rows = &mut self.tile.buffers.staging[..panel.width(call)];
        let live = if running.is_some() { panel.live } else { 0 };
        // SAFETY: the caller's promise, and only this job has the panel.
        unsafe {
            if let Some(running) = running {
                (call.kernels.from_lanes)(&running.dq[..rows_of(call)[0]], rows);
            }
            for (lane, index) in panel.rows().enumerate() {
                let row: &Features = if lane < live { &rows[lane] } else { &[0.0; _] };
                (call.kernels.write)(strip, dq.at(call.place(index)), row, 1.0);
            }
        }
    }
}
