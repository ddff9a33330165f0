//! Taking a few panels through their key tiles together, so that each key is loaded once for all.

use std::ops::Range;

use hashaccel_core::plan::{TILES_PER_WORD, Tile};
use hashaccel_core::{Address, Tensor};

use super::call::Call;
use super::kernels::{
    BLOCK, Features, GROUP, Lanes, PANEL, Product, Scoring, Statistics, Strip, TILE_KEYS,
};
use super::panel::{self, Panel};
use super::parts::Outcome;
use super::prefetch::Prefetch;
use super::scratch::Buffers;
use super::vector::MOST_LANES;

/// The most panels in one sweep.
pub const MOST_PANELS: usize = 12;
/// The words of features in one product. Their queries stay in the first-level cache, and shorter
/// chains of sums round less.
const DEPTH: usize = 128;
/// NaN as an operand of any format.
const NAN: f32 = f32::from_bits(0x7fc0_7fc0);

/// The rows of scratch for a panel's queries, and for its sums.
fn rows_of(call: &Call<'_>) -> [usize; 2] {
    if call.has_few_lanes() {
        return [(MOST_LANES / 2 * size_of::<Features>()).div_ceil(size_of::<Lanes>()); 2];
    }
    let words = (call.op.head_size as usize).div_ceil(call.kernels.packed);
    [words, call.op.value_size as usize].map(|rows| rows.next_multiple_of(MOST_LANES))
}

/// The rows of scratch that one panel takes.
pub fn rows_per_panel(call: &Call<'_>) -> usize {
    rows_of(call).iter().sum::<usize>() + size_of::<Statistics>() / size_of::<Lanes>() + 2
}

/// A panel on its way through the keys.
struct Running<'a> {
    panel: Panel,
    /// Whether it has met a key. Until then, nothing below is set.
    started: bool,
    statistics: &'a mut Statistics,
    /// Where each lane's row of the bias starts.
    bias: &'a mut [Address],
    queries: &'a mut [Lanes],
    sums: &'a mut [Lanes],
}

impl<'a> Running<'a> {
    fn new(call: &Call<'_>, panel: Panel, rows: &'a mut [Lanes]) -> Self {
        let (bias, rows) = rows.split_at_mut(2);
        let (queries, rows) = rows.split_at_mut(rows_of(call)[0]);
        let (sums, statistics) = rows.split_at_mut(rows_of(call)[1]);
        let statistics = bytemuck::from_bytes_mut(bytemuck::cast_slice_mut(statistics));
        Self {
            panel,
            started: false,
            statistics,
            bias: bytemuck::cast_slice_mut(bias),
            queries,
            sums,
        }
    }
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
    kv_head: usize,
    few: bool,
    buffers: &'a mut Buffers,
    /// The current tile's keys within the length.
    keys: Range<usize>,
    /// A bit for each of its blocks that is in `buffers`.
    loaded: u32,
    /// The next tile.
    next_keys: Prefetch,
    next_values: Prefetch,
}

impl<'a> Sweep<'a> {
    pub fn new(call: &'a Call<'a>, kv_head: usize, buffers: &'a mut Buffers) -> Self {
        let few = call.has_few_lanes();
        let (next_keys, next_values) = Default::default();
        Self { call, kv_head, few, buffers, keys: 0..0, loaded: 0, next_keys, next_values }
    }

    /// Computes panels of one entry over the key tiles in `tiles`, and emits each of their rows.
    pub unsafe fn run(
        &mut self,
        panels: impl Iterator<Item = Panel>,
        rows: &mut [Lanes],
        tiles: Range<usize>,
        emit: &mut dyn FnMut([usize; 4], &Outcome<'_>),
    ) {
        let call = self.call;
        let mut panels = panels.zip(rows.chunks_exact_mut(rows_per_panel(call)));
        let mut running = [(); MOST_PANELS]
            .map(|()| panels.next().map(|(panel, rows)| Running::new(call, panel, rows)));
        let panels =
            running.each_ref().map(|running| running.as_ref().map(|running| running.panel));
        let panels = panels.iter().flatten();

        let mut tiles = tiles_with_work(call, panels.clone(), tiles).peekable();
        while let Some(tile) = tiles.next() {
            let at_work = panels.clone().filter(|panel| panel.state(call, tile) != Tile::Empty);
            let Some(first) = at_work.clone().next() else { continue };
            (self.keys, self.loaded) = (first.keys_of(call, tile), 0);
            let next = tiles.peek().map_or(0..0, |&next| first.keys_of(call, next));
            self.plan_prefetch(first.entry, next, at_work.count());
            for running in running.iter_mut().flatten() {
                // SAFETY: the caller's promise.
                unsafe { self.tile(running, tile) };
            }
        }
        for running in running.iter_mut().flatten() {
            // SAFETY: the caller's promise.
            unsafe { self.finish(running, emit) };
        }
    }

    /// Spreads the fetching of `keys` over the products of the current tile.
    fn plan_prefetch(&mut self, entry: usize, keys: Range<usize>, panels: usize) {
        let op = self.call.op;
        let rows = |tensor, size: u64, blocks: usize| {
            let index = [entry, self.kv_head, keys.start, 0];
            Prefetch::new(tensor, index, keys.len(), size as usize, panels * blocks)
        };
        let [key_rows, value_rows] =
            if self.few { [2, 2 * self.call.kernels.lanes] } else { [BLOCK; 2] };
        let turns = if self.few { TILE_KEYS / BLOCK } else { 1 };
        self.next_keys = rows(&op.k, op.head_size, TILE_KEYS / key_rows);
        self.next_values =
            rows(&op.v, op.value_size, turns * (op.value_size as usize).div_ceil(value_rows));
    }

    /// Takes a panel through the blocks of the current tile in which it keeps a pair.
    unsafe fn tile(&mut self, running: &mut Running<'_>, tile: usize) {
        let state = running.panel.state(self.call, tile);
        if state == Tile::Empty {
            return;
        }
        // A last block that the length cuts short is masked like any other.
        let masked = state == Tile::Partial || !self.keys.len().is_multiple_of(BLOCK);
        let kept = match masked {
            true => running.panel.kept(self.call, tile, &mut self.buffers.kept),
            false => u128::MAX >> (TILE_KEYS - self.keys.len()),
        };
        let blocks = kept.to_le_bytes().into_iter().enumerate();
        let mut blocks =
            blocks.fold(0u32, |all, (block, keys)| all | u32::from(keys != 0) << block);
        while blocks != 0 {
            let first = blocks.trailing_zeros() as usize;
            let end = first + (blocks >> first).trailing_ones() as usize;
            blocks &= u32::MAX << end;
            // SAFETY: the caller's promise, and each of these blocks has a key within the length.
            unsafe {
                (first..end).for_each(|block| self.load_block(running.panel.entry, block));
                self.step(running, first * BLOCK..end * BLOCK, masked);
            }
        }
    }

    /// Brings a block of the current tile's keys and values into the buffers, unless it is there.
    unsafe fn load_block(&mut self, entry: usize, block: usize) {
        if self.loaded & 1 << block != 0 {
            return;
        }
        self.loaded |= 1 << block;
        let (op, kernels) = (self.call.op, self.call.kernels);
        let first = self.keys.start + block * BLOCK;
        let count = (self.keys.end - first).min(BLOCK);
        let starts = |tensor: &Tensor| -> [Address; BLOCK] {
            let start = tensor.at([entry, self.kv_head, first, 0]);
            let stride = tensor.strides[2] * tensor.dtype.bytes() as i64;
            std::array::from_fn(|key| start.wrapping_add_signed(key.min(count - 1) as i64 * stride))
        };
        let (key_starts, value_starts) = (starts(&op.k), starts(&op.v));
        let keys = &mut self.buffers.keys[block * BLOCK..][..BLOCK];
        let values = &mut self.buffers.values[block * BLOCK..][..BLOCK];
        let size = op.value_size as usize;
        // SAFETY: the caller's promise. Rows past the length repeat the last key, and are masked.
        unsafe {
            (kernels.read_operands)(Strip::new(&op.k, op.head_size as usize), &key_starts, keys);
            if !(kernels.read)(Strip::new(&op.v, size), &value_starts, values) {
                // A weight of zero does not cancel a value that is not finite. So the fault moves to
                // the key, whose score is dropped by selection, and spoils only the rows that keep it.
                for (key, value) in keys.iter_mut().zip(&mut *values) {
                    if !value[..size].iter().all(|x| x.is_finite()) {
                        value[..size].fill(0.0);
                        key[0] = NAN;
                    }
                }
            }
            (kernels.pack_values)(values, size);
        }
    }

    /// Loads a panel's queries, and clears its state.
    unsafe fn start(&mut self, running: &mut Running<'_>) {
        let (op, kernels, panel) = (self.call.op, self.call.kernels, running.panel);
        *running.statistics = Statistics::START;
        if op.bias.dense.is_present() {
            let group = (op.heads / op.bias.heads) as usize;
            for (start, [entry, head, query, _]) in running.bias.iter_mut().zip(panel.rows()) {
                *start = op.bias.dense.at([entry, head / group, query, 0]);
            }
        }
        let mut starts = [0; PANEL];
        starts.iter_mut().zip(panel.rows()).for_each(|(start, index)| *start = op.q.at(index));
        let (starts, size) = (&starts[..panel.live], op.head_size as usize);
        let rows = match self.few {
            true => by_lane(running.queries, panel.live),
            false => &mut self.buffers.staging[..panel.live.next_multiple_of(kernels.lanes)],
        };
        clear(&mut rows[panel.live..], size);
        // SAFETY: the caller's promise.
        unsafe { (kernels.read_operands)(Strip::new(&op.q, size), starts, rows) };
        if self.few {
            clear(by_lane(running.sums, panel.live), op.value_size as usize);
        } else {
            // SAFETY: the kernels were chosen for this processor.
            unsafe {
                (kernels.to_lanes)(
                    &self.buffers.staging[..panel.live.next_multiple_of(kernels.lanes)],
                    running.queries,
                )
            };
        }
    }

    /// One step of the running softmax, over whole loaded blocks of the current tile.
    unsafe fn step(&mut self, running: &mut Running<'_>, run: Range<usize>, masked: bool) {
        let (op, kernels) = (self.call.op, self.call.kernels);
        // SAFETY: the caller's promise.
        unsafe {
            if !running.started {
                self.start(running);
            }
            self.score(running, run.clone());
            if op.bias.dense.is_present() {
                self.load_bias(running, run.clone());
            }
            let scoring = Scoring {
                lanes: running.panel.live,
                scale: op.scale,
                bias: op.bias.dense.is_present().then_some(&self.buffers.bias),
                kept: masked.then_some(&self.buffers.kept),
                first: run.start,
            };
            (kernels.soften)(&scoring, &mut self.buffers.scores[..run.len()], running.statistics);
            self.accumulate(running, run);
        }
        running.started = true;
    }

    unsafe fn score(&mut self, running: &mut Running<'_>, run: Range<usize>) {
        let (kernels, lanes) = (self.call.kernels, running.panel.live);
        let words = (self.call.op.head_size as usize).div_ceil(kernels.packed);
        let (left, result) =
            (&self.buffers.keys[run.clone()], &mut self.buffers.scores[..run.len()]);
        if self.few {
            // SAFETY: the kernels were chosen for this processor.
            return unsafe {
                (kernels.score_few)(
                    left,
                    by_lane(running.queries, lanes),
                    words,
                    result,
                    &mut self.next_keys,
                )
            };
        }
        for first in (0..words).step_by(DEPTH) {
            let right = &running.queries[first..words.min(first + DEPTH)];
            let (carry, prefetch) = ((first > 0).then_some(&[1.0; PANEL]), &mut self.next_keys);
            // SAFETY: as above.
            unsafe {
                (kernels.score)(&mut Product { left, first, right, carry, result, lanes, prefetch })
            };
        }
    }

    unsafe fn load_bias(&mut self, running: &Running<'_>, run: Range<usize>) {
        let (bias, kernels) = (&self.call.op.bias.dense, self.call.kernels);
        let (first, lanes) = (self.keys.start + run.start, running.panel.live);
        let strip = Strip::new(bias, run.len().min(self.keys.end - first));
        let along = bias.at([0, 0, 0, first]).wrapping_sub(bias.address);
        let starts: [Address; PANEL] =
            std::array::from_fn(|lane| running.bias[lane].wrapping_add(along));
        let rows = &mut self.buffers.staging[..lanes.next_multiple_of(kernels.lanes)];
        let columns = &mut self.buffers.bias[..run.len().next_multiple_of(kernels.lanes)];
        // SAFETY: the caller's promise, for live lanes and keys within the length.
        unsafe {
            (kernels.read)(strip, &starts[..lanes], rows);
            (kernels.to_lanes)(rows, columns);
        }
    }

    unsafe fn accumulate(&mut self, running: &mut Running<'_>, run: Range<usize>) {
        let (kernels, lanes) = (self.call.kernels, running.panel.live);
        let (size, carry) = (self.call.op.value_size as usize, &running.statistics.carry);
        let (left, right) = (&self.buffers.values[run.clone()], &self.buffers.scores[..run.len()]);
        if self.few {
            // SAFETY: the kernels were chosen for this processor.
            return unsafe {
                (kernels.accumulate_few)(
                    left,
                    size,
                    right,
                    carry,
                    by_lane(running.sums, lanes),
                    &mut self.next_values,
                )
            };
        }
        let (carry, prefetch) = (running.started.then_some(carry), &mut self.next_values);
        let result = &mut running.sums[..size.next_multiple_of(BLOCK)];
        // SAFETY: as above.
        unsafe {
            (kernels.accumulate)(&mut Product {
                left,
                first: 0,
                right,
                carry,
                result,
                lanes,
                prefetch,
            })
        };
    }

    unsafe fn finish(
        &mut self,
        running: &mut Running<'_>,
        emit: &mut dyn FnMut([usize; 4], &Outcome<'_>),
    ) {
        let kernels = self.call.kernels;
        let live = if running.started { running.panel.live } else { 0 };
        let sums = if self.few {
            by_lane(running.sums, live)
        } else {
            let rows = &mut self.buffers.staging[..live.next_multiple_of(kernels.lanes)];
            // SAFETY: the kernels were chosen for this processor.
            unsafe { (kernels.from_lanes)(running.sums, rows) };
            rows
        };
        let Statistics { largest, total, .. } = &running.statistics;
        for (lane, index) in running.panel.rows().enumerate() {
            let row = match lane < live {
                true => Outcome { largest: largest[lane], total: total[lane], sums: &sums[lane] },
                false => Outcome { largest: f32::MIN, total: 0.0, sums: &[0.0; _] },
            };
            emit(index, &row);
        }
    }
}

/// Zeroes the vectors that hold the first `size` words of each row.
fn clear(rows: &mut [Features], size: usize) {
    rows.iter_mut().for_each(|row| row[..size.next_multiple_of(MOST_LANES)].fill(0.0));
}

/// The key tiles of `within` that hold work for any of the panels, in order.
fn tiles_with_work<'a>(
    call: &'a Call<'a>,
    panels: impl Iterator<Item = &'a Panel> + Clone,
    within: Range<usize>,
) -> impl Iterator<Item = usize> {
    let reach = panel::reach(call, panels.clone().copied());
    let (mut tile, end) = (reach.start.max(within.start), reach.end.min(within.end));
    std::iter::from_fn(move || {
        while tile < end {
            let word = tile / TILES_PER_WORD;
            let states = panels.clone().fold(0, |all, panel| all | panel.states(call, word));
            let ahead = states >> (tile % TILES_PER_WORD * 2);
            if ahead != 0 {
                let found = tile + ahead.trailing_zeros() as usize / 2;
                tile = found + 1;
                return (found < end).then_some(found);
            }
            tile = (word + 1) * TILES_PER_WORD;
        }
        None
    })
}
