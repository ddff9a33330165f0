//! Making a plan on the host: a section at a time, each from those before it.

use bytemuck::Pod;

use super::band::Band;
use super::bits::ones;
use super::layout::{LARGEST_TILE, clipped, section};
use super::pairs::share;
use super::parts::{copy_ids, copy_spans, pack_bytes, pack_keep};
use super::select::{Selector, at_least, read_ranks};
use super::{
    Bounds, Column, IdRange, Layout, NO_KEY, NO_QUERY, Pairs, Row, SpanRange, TILES_PER_WORD,
};
use crate::Mask;

/// The words or elements that a thread takes at a time: enough to be worth waking it.
const WORK_PER_PIECE: usize = 1 << 14;

/// The threads that build a plan.
pub trait Workers {
    /// Does the work on each piece, with its number, in any order.
    fn share<T>(
        &self,
        pieces: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(usize, T) + Sync,
    );
}

/// The calling thread.
#[derive(Debug)]
pub struct Alone;

impl Workers for Alone {
    fn share<T>(&self, pieces: impl ExactSizeIterator<Item = T>, work: impl Fn(usize, T)) {
        pieces.enumerate().for_each(|(number, piece)| work(number, piece));
    }
}

/// Makes the whole plan on this thread, whatever its memory held, and returns the faults.
///
/// # Safety
/// The mask has the layout's shape, and lies in readable host memory.
pub unsafe fn build(layout: &Layout, mask: &Mask, memory: &mut [u64]) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { build_with(layout, mask, memory, &Alone) }
}

/// The same on any threads. It allocates nothing.
///
/// # Safety
/// As for [`build`].
pub unsafe fn build_with(
    layout: &Layout,
    mask: &Mask,
    memory: &mut [u64],
    workers: &impl Workers,
) -> u32 {
    let mut builder = Builder { layout, mask, memory: bytemuck::cast_slice_mut(memory), workers };
    let faults = builder.bounds();
    if layout.tile_rows() == 0 || layout.key_tiles == 0 {
        builder.memory[layout.rows as usize..layout.states as usize].fill(0);
        return faults;
    }
    builder.segments();
    builder.spans();
    builder.bits();
    match (layout.shape.top_k_heads, layout.shape.top_k_queries) {
        (0, _) => {}
        (_, 1) => builder.top_k_per_key(),
        _ => builder.top_k_per_pair(),
    }
    builder.states();
    builder.columns();
    builder.lists();
    faults
}

/// A build whose mask has the layout's shape, and lies in readable host memory.
struct Builder<'a, W> {
    layout: &'a Layout,
    mask: &'a Mask,
    memory: &'a mut [u8],
    workers: &'a W,
}

/// The first `count` elements of some bytes.
fn first<T: Pod>(bytes: &mut [u8], count: usize) -> &mut [T] {
    bytemuck::cast_slice_mut(&mut bytes[..count * size_of::<T>()])
}

impl<W: Workers> Builder<'_, W> {
    /// Fills the section at `start`, which is `count` rows of `width` elements. A row costs about
    /// `cost` words, and may read the sections before.
    fn fill<T: Pod + Send>(
        &mut self,
        start: u64,
        [count, width]: [usize; 2],
        cost: usize,
        fill: impl Fn(&Pairs<'_>, usize, &mut [T]) + Sync,
    ) {
        if count * width == 0 {
            return;
        }
        let (before, rest) = self.memory.split_at_mut(start as usize);
        let (pairs, each) = (Pairs::new(self.layout, before), WORK_PER_PIECE.div_ceil(cost));
        let pieces = first::<T>(rest, count * width).chunks_mut(each * width);
        self.workers.share(pieces, |piece, rows| {
            for (row, elements) in (piece * each..).zip(rows.chunks_mut(width)) {
                fill(&pairs, row, elements);
            }
        });
    }

    fn bounds(&mut self) -> u32 {
        let (layout, batch) = (self.layout, self.layout.shape.batch as usize);
        let (bounds, key_starts) = self.memory.split_at_mut(layout.key_starts as usize);
        let entries = first::<Bounds>(bounds, batch).iter_mut().zip(first(key_starts, batch));
        entries.enumerate().fold(0, |faults, (entry, (bounds, key_start))| {
            let fault;
            // SAFETY: the builder's promise.
            (*bounds, *key_start, fault) = unsafe { Bounds::new(self.mask, &layout.shape, entry) };
            faults | fault
        })
    }

    fn segments(&mut self) {
        let (layout, mask, shape) = (self.layout, self.mask, &self.layout.shape);
        let batch = (shape.segments * shape.batch) as usize;
        let (queries, words) = (shape.queries as usize, layout.key_words as usize);
        self.fill(layout.q_ids, [batch, queries], queries, |pairs, entry, ids| {
            let ids = &mut ids[..pairs.bounds[entry].queries as usize];
            // SAFETY: the builder's promise.
            unsafe { copy_ids(&mask.q_segments, entry, NO_QUERY, ids) };
        });
        self.fill(layout.kv_ids, [batch, 32 * words], 32 * words, |pairs, entry, ids| {
            let ids = &mut ids[..pairs.bounds[entry].keys as usize];
            // SAFETY: the builder's promise.
            unsafe { copy_ids(&mask.kv_segments, entry, NO_KEY, ids) };
        });
        let tiles = layout.query_tiles as usize;
        self.fill(layout.q_ranges, [batch, tiles], queries, |pairs, entry, ranges| {
            let ids = share(pairs.q_ids, entry, queries);
            for (tile, range) in ranges.iter_mut().enumerate() {
                *range = IdRange::of(&ids[pairs.queries_of(entry, tile)]);
            }
        });
        let size = [batch, layout.key_ranges()];
        self.fill(layout.kv_ranges, size, 32 * words, |pairs, entry, ranges| {
            let ids = share(pairs.kv_ids, entry, words).as_flattened();
            for (index, range) in ranges.iter_mut().enumerate() {
                *range = IdRange::of(&ids[layout.keys_of_range(index, pairs.bounds[entry].keys)]);
            }
        });
    }

    fn spans(&mut self) {
        let (layout, mask, heads) = (self.layout, self.mask, self.layout.shape.span_heads as usize);
        let (planes, words) = (layout.shape.batch as usize * heads, layout.key_words as usize);
        self.fill(layout.spans, [planes, words], 32 * words, |pairs, plane, spans| {
            let Bounds { queries, keys, .. } = pairs.bounds[plane / heads];
            // SAFETY: the builder's promise.
            unsafe { copy_spans(mask, [plane / heads, plane % heads], [queries, keys], spans) };
        });
        let size = [planes, layout.key_ranges()];
        self.fill(layout.span_ranges, size, 32 * words, |pairs, plane, ranges| {
            let (spans, keys) =
                (share(pairs.spans, plane, words), pairs.bounds[plane / heads].keys);
            for (index, range) in ranges.iter_mut().enumerate() {
                *range = SpanRange::of(spans, layout.keys_of_range(index, keys));
            }
        });
    }

    fn bits(&mut self) {
        let (layout, mask, shape) = (self.layout, self.mask, &self.layout.shape);
        let words = layout.bit_words as usize;
        self.fill(layout.bits, [layout.bit_rows(), words], words, |_, row, words| {
            // SAFETY: the builder's promise.
            unsafe { pack_keep(mask, shape, row, words) };
        });
        let (heads, [rows, columns]) =
            (shape.block_heads as usize, shape.blocks().map(|n| n as usize));
        let size = [shape.block_batch as usize * heads * rows, layout.block_words as usize];
        self.fill(layout.blocks, size, size[1], |_, row, words| {
            let index = [row / rows / heads, row / rows % heads, row % rows, 0];
            // SAFETY: the builder's promise.
            unsafe { pack_bytes(&mask.blocks, index, columns, words) };
        });
    }

    fn top_k_per_key(&mut self) {
        let (layout, bias, shape) = (self.layout, &self.mask.top_k_bias, &self.layout.shape);
        let (heads, words) = (shape.top_k_heads as usize, layout.key_words as usize);
        let size = [shape.batch as usize * heads, words];
        self.fill(layout.ranks, size, 8 * words, |pairs, plane, ranks: &mut [[u32; 32]]| {
            let (index, keys) =
                ([plane / heads, plane % heads, 0], pairs.bounds[plane / heads].keys);
            for (word, ranks) in ranks[..keys.div_ceil(32) as usize].iter_mut().enumerate() {
                // SAFETY: the builder's promise.
                *ranks = unsafe { read_ranks(bias, index, keys as usize, word) };
            }
        });

        // The last tile of a matrix may be short, so pieces are cut as they are taken.
        let (before, rest) = self.memory.split_at_mut(layout.thresholds as usize);
        let pairs = Pairs::new(layout, before);
        let mut rest: &mut [u64] = first(rest, layout.planes() * shape.queries as usize);
        let queries_of =
            |row| clipped(layout.place_of(row)[2], layout.tile_queries, shape.queries as u32);
        let each = WORK_PER_PIECE.div_ceil(32 * words);
        let rows_of = |piece: usize| piece * each..layout.tile_rows().min((piece + 1) * each);
        let pieces = (0..layout.tile_rows().div_ceil(each)).map(|piece| {
            let count: usize = rows_of(piece).map(|row| queries_of(row).len()).sum();
            rest.split_off_mut(..count).expect("the tiles hold each query once")
        });
        self.workers.share(pieces, |piece, thresholds| {
            let (mut selector, mut start) = (Selector::<LARGEST_TILE>::new(), 0);
            for row in rows_of(piece) {
                with_band(&pairs, row, |band| {
                    selector.select(band, |word| band.matrix.ranks[word], &mut thresholds[start..]);
                });
                start += queries_of(row).len();
            }
        });
    }

    fn top_k_per_pair(&mut self) {
        let (layout, bias, shape) = (self.layout, &self.mask.top_k_bias, &self.layout.shape);
        let [heads, queries] = [shape.heads, shape.queries].map(|size| size as usize);
        let words = layout.key_words as usize;
        let size = [layout.planes() * queries, words];
        self.fill(layout.chosen, size, 32 * words, |pairs, row, chosen: &mut [u32]| {
            let (entry, head, query) =
                (row / queries / heads, row / queries % heads, row % queries);
            let matrix = pairs.matrix(entry, head);
            if query >= matrix.bounds.queries as usize {
                return;
            }
            let index = [entry, head / (heads / shape.top_k_heads as usize), query];
            // SAFETY: the builder's promise, and a band visits only words within the length.
            let ranks_of =
                |word| unsafe { read_ranks(bias, index, matrix.bounds.keys as usize, word) };
            let (band, mut threshold) = (Band::new(&matrix, query..query + 1), [0]);
            Selector::<1>::new().select(&band, ranks_of, &mut threshold);
            band.visit_words(|word, _| {
                chosen[word] = at_least(&ranks_of(word), |n| (32 * word + n) as u32, threshold[0]);
            });
        });
    }

    /// The rows of tiles that a thread takes at a time.
    fn rows_per_piece(&self) -> usize {
        let layout = self.layout;
        let words =
            if layout.has_only_bounds() { layout.state_words } else { 8 * layout.key_words };
        WORK_PER_PIECE.div_ceil(words as usize + 16)
    }

    fn states(&mut self) {
        let (layout, each) = (self.layout, self.rows_per_piece());
        let (count, words) = (layout.tile_rows(), layout.state_words as usize);
        let (before, rest) = self.memory.split_at_mut(layout.rows as usize);
        let (rows, states) = rest.split_at_mut((layout.states - layout.rows) as usize);
        let (rows, states) = (first::<Row>(rows, count), first::<u32>(states, count * words));
        let pairs = Pairs::new(layout, before);
        let pieces = rows.chunks_mut(each).zip(states.chunks_mut(each * words));
        self.workers.share(pieces, |piece, (rows, states)| {
            for ((index, row), states) in (piece * each..).zip(rows).zip(states.chunks_mut(words)) {
                states.fill(0);
                *row = with_band(&pairs, index, |band| band.classify(states)).unwrap_or_default();
            }
        });
    }

    fn columns(&mut self) {
        let layout = self.layout;
        let (tiles, words) = (layout.query_tiles as usize, layout.state_words as usize);
        let (before, states) = self.memory.split_at_mut(layout.states as usize);
        let (before, columns) = before.split_at_mut(layout.columns as usize);
        let rows: &[Row] = section(before, layout.rows..layout.columns);
        let states: &[u32] = first(states, layout.tile_rows() * words);
        let (width, each) = (layout.key_tiles as usize, WORK_PER_PIECE.div_ceil(tiles * words));
        let pieces = first::<Column>(columns, layout.planes() * width).chunks_mut(each * width);
        self.workers.share(pieces, |piece, columns| {
            for (plane, columns) in (piece * each..).zip(columns.chunks_mut(width)) {
                let states = share(states, plane, tiles * words);
                find_columns(share(rows, plane, tiles), states, columns);
            }
        });
    }

    fn lists(&mut self) {
        let (layout, each) = (self.layout, self.rows_per_piece());
        let (count, room) = (layout.tile_rows(), layout.list_keys as usize);
        let (before, lists) = self.memory.split_at_mut(layout.lists as usize);
        let rows: &[Row] = &section(before, layout.rows..layout.columns)[..count];
        if rows.iter().all(|row| row.listed == 0) {
            return;
        }
        let pairs = Pairs::new(layout, before);
        let pieces = first::<u32>(lists, count * room).chunks_mut(each * room);
        self.workers.share(pieces, |piece, lists| {
            for (index, list) in (piece * each..).zip(lists.chunks_mut(room)) {
                let Row { listed, common, .. } = rows[index];
                if listed != 0 {
                    with_band(&pairs, index, |band| band.list(common as usize, list));
                }
            }
        });
    }
}

/// Works on the band of a row of tiles, unless that lies past the length.
#[inline]
fn with_band<T>(pairs: &Pairs<'_>, row: usize, work: impl FnOnce(&Band<'_>) -> T) -> Option<T> {
    let [entry, head, tile] = pairs.layout.place_of(row);
    let queries = pairs.queries_of(entry, tile);
    (!queries.is_empty()).then(|| work(&Band::new(&pairs.matrix(entry, head), queries)))
}

/// Fills the columns of one matrix, by going down its rows and then up them.
fn find_columns(rows: &[Row], states: &[u32], columns: &mut [Column]) {
    const GROUPS: usize = 256;
    let words = states.len() / rows.len();
    columns.fill(Column::default());
    for start in (0..words).step_by(GROUPS) {
        for is_down in [true, false] {
            let mut seen = [0; GROUPS];
            for step in 0..rows.len() {
                let tile = if is_down { step } else { rows.len() - 1 - step };
                let Row { first, end, .. } = rows[tile];
                let end = (end as usize).div_ceil(TILES_PER_WORD).min(start + GROUPS);
                for group in (first as usize / TILES_PER_WORD).max(start)..end {
                    let word = states[tile * words + group];
                    let new = (word | word >> 1) & 0x5555_5555 & !seen[group - start];
                    seen[group - start] |= new;
                    for bit in ones(new) {
                        let column = &mut columns[group * TILES_PER_WORD + bit / 2];
                        match is_down {
                            true => column.first = tile as u32,
                            false => column.end = tile as u32 + 1,
                        }
                    }
                }
            }
        }
    }
}
