//! Forward for a panel whose rows lie along the lanes of the vectors.

use super::sweep::Running;
use crate::attention::call::{Call, Outline};
use crate::attention::kernels::{BLOCK, Features, Lanes, Product, Statistics, TILE_KEYS};
use crate::attention::panel::Panel;
use crate::attention::scratch::{Scratch, as_strips};
use crate::attention::tile::{Tile, runs};
use crate::attention::vector::MOST_LANES;

pub struct Wide<'a> {
    panel: Panel,
    statistics: &'a mut Statistics,
    queries: &'a mut [Lanes],
    sums: &'a mut [Lanes],
    /// Whether `sums` holds anything yet.
    summed: bool,
}

/// The rows of scratch for a panel's queries, and for its sums.
fn rows_of(call: &Outline<'_>) -> [usize; 2] {
    let words = (call.op.head_size as usize).div_ceil(call.kernels.packed);
    [words, call.op.value_size as usize].map(|rows| rows.next_multiple_of(MOST_LANES))
}

impl<'a> Running<'a> for Wide<'a> {
    fn bytes(call: &Outline<'_>) -> usize {
        rows_of(call).iter().sum::<usize>() * size_of::<Lanes>() + size_of::<Statistics>()
    }

    fn steps(call: &Call<'_>) -> [usize; 2] {
        [TILE_KEYS, call.op.value_size as usize].map(|rows| rows.div_ceil(BLOCK))
    }

    unsafe fn start(tile: &mut Tile<'_>, panel: Panel, scratch: &mut Scratch<'a>) -> Self {
        let (call, op, kernels) = (tile.call, tile.call.op, tile.call.kernels);
        let [queries, sums] = rows_of(call).map(|rows| scratch.many(rows));
        let (statistics, rows) = (scratch.one(), &mut tile.buffers.staging[..panel.width(call)]);
        *statistics = Statistics::START;
        // SAFETY: the caller's promise.
        unsafe {
            panel.read(call, kernels.read_operands, &op.q, op.head_size as usize, rows);
            (kernels.to_lanes)(rows, queries);
        }
        Self { panel, statistics, queries, sums, summed: false }
    }

    unsafe fn advance(&mut self, tile: &mut Tile<'_>, blocks: u32, scores: &mut [Lanes]) {
        let (op, kernels, lanes) = (tile.call.op, tile.call.kernels, self.panel.live);
        // SAFETY: the caller's promise.
        unsafe {
            tile.load_in_strips(blocks);
            for run in runs(blocks) {
                let operands = (&tile.buffers.keys[run.clone()], &*self.queries);
                let scores = &mut scores[..run.len()];
                kernels.multiply(
                    operands,
                    (op.head_size as usize, lanes),
                    scores,
                    &mut tile.next[0],
                );
                (kernels.soften)(&tile.scoring(&self.panel, run.clone()), scores, self.statistics);
                (kernels.weigh)(&mut Product {
                    left: &as_strips(&mut tile.buffers.values).as_flattened()[run.start..],
                    first: 0,
                    right: scores,
                    carry: self.summed.then_some(&self.statistics.carry),
                    result: &mut self.sums[..(op.value_size as usize).next_multiple_of(BLOCK)],
                    lanes,
                    prefetch: &mut tile.next[1],
                });
                self.summed = true;
            }
        }
    }

    unsafe fn result<'b>(&'b self, tile: &'b mut Tile<'_>) -> (&'b Statistics, &'b [Features]) {
        let rows = &mut tile.buffers.staging[..self.panel.width(tile.call)];
        // SAFETY: the kernels were chosen for this processor.
        unsafe { (tile.call.kernels.from_lanes)(self.sums, rows) };
        (self.statistics, rows)
    }
}
