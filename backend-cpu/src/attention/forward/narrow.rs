//! Forward for a panel of a few lanes, which holds a row of features for each.

use std::ops::Range;

use hashaccel_core::{Address, DType};

use super::sweep::Running;
use crate::attention::call::{Call, Outline};
use crate::attention::kernels::{
    BLOCK, Features, GROUP, Lanes, Rows, Statistics, TILE_KEYS, Weighing, clear,
};
use crate::attention::panel::Panel;
use crate::attention::scratch::Scratch;
use crate::attention::tile::{Tile, runs};
use crate::attention::vector::MOST_LANES;

/// The most lanes.
const LANES: usize = MOST_LANES / 2;

pub struct Narrow<'a> {
    panel: Panel,
    statistics: &'a mut Statistics,
    queries: &'a mut [Features],
    sums: &'a mut [Features],
    /// Takes the next sums, so that a step can be taken back.
    spare: &'a mut [Features],
}

impl<'a> Running<'a> for Narrow<'a> {
    fn bytes(_: &Outline<'_>) -> usize {
        size_of::<Statistics>() + 3 * LANES * size_of::<Features>()
    }

    fn steps(call: &Call<'_>) -> [usize; 2] {
        let vectors = (call.op.value_size as usize).div_ceil(call.kernels.lanes);
        [TILE_KEYS / 2, TILE_KEYS / BLOCK * (call.kernels.steps_of_few)(vectors)]
    }

    unsafe fn start(tile: &mut Tile<'_>, panel: Panel, scratch: &mut Scratch<'a>) -> Self {
        let (call, op, statistics) = (tile.call, tile.call.op, scratch.one());
        let [queries, sums, spare] =
            [panel.live.next_multiple_of(GROUP); 3].map(|n| scratch.many(n));
        *statistics = Statistics::START;
        clear(sums, op.value_size as usize);
        // SAFETY: the caller's promise.
        unsafe { panel.read(call, call.kernels.read, &op.q, op.head_size as usize, queries) };
        Self { panel, statistics, queries, sums, spare }
    }

    unsafe fn advance(&mut self, tile: &mut Tile<'_>, blocks: u32, scores: &mut [Lanes]) {
        let lanes = tile.call.kernels.lanes;
        let in_place =
            tile.strips().iter().all(|it| it.stride == 1 && it.length.is_multiple_of(lanes));
        for run in runs(blocks) {
            let (before, scores) = (*self.statistics, &mut scores[..run.len()]);
            // SAFETY: the caller's promise.
            unsafe {
                // Loading makes whole vectors of any row, and keeps masked values from doing harm.
                if !(in_place && self.step(tile, run.clone(), scores, false)) {
                    *self.statistics = before;
                    tile.load(blocks);
                    self.step(tile, run, scores, true);
                }
            }
            std::mem::swap(&mut self.sums, &mut self.spare);
        }
    }

    unsafe fn result<'b>(&'b self, _: &'b mut Tile<'_>) -> (&'b Statistics, &'b [Features]) {
        (self.statistics, self.sums)
    }
}

impl Narrow<'_> {
    /// One step of the running softmax, into `spare`. Returns whether all that it added was finite.
    unsafe fn step(
        &mut self,
        tile: &mut Tile<'_>,
        run: Range<usize>,
        scores: &mut [Lanes],
        loaded: bool,
    ) -> bool {
        let (kernels, strips) = (tile.call.kernels, tile.strips());
        let copies = [&tile.buffers.keys, &tile.buffers.values];
        let starts = match loaded {
            true => copies.map(|rows| rows.each_ref().map(|row| row.as_ptr() as Address)),
            false => tile.starts,
        };
        let [keys, values] = [0, 1].map(|side| Rows {
            dtype: if loaded { DType::F32 } else { strips[side].dtype },
            vectors: strips[side].length.div_ceil(kernels.lanes),
            starts: &starts[side][run.clone()],
        });
        // SAFETY: the caller's promise. Loaded rows are zero to the end of their last vector.
        unsafe {
            (kernels.score_few)(keys, self.queries, scores, &mut tile.next[0]);
            (kernels.soften)(&tile.scoring(&self.panel, run), scores, self.statistics);
            (kernels.accumulate_few)(&mut Weighing {
                values,
                weights: scores,
                before: self.sums,
                carry: &self.statistics.carry,
                sums: self.spare,
                prefetch: &mut tile.next[1],
            })
        }
    }
}
