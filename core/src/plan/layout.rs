//! The sizes of a plan, from its shape.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{Bounds, Column, IdRange, Row, SpanRange, Spans, TILES_PER_WORD};
use crate::{MaskShape, Result, ensure, error};

/// The most queries of a tile, and the most keys.
pub const LARGEST_TILE: usize = 128;

/// The keys that lists have room for in all, however short the mask.
const LISTED_AT_LEAST: u128 = 1 << 22;
/// And for each query and key, however long.
const LISTED_PER_POSITION: u128 = 4;

/// The tile sizes of a plan, and the byte at which each [section](super) starts: a multiple of 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub shape: MaskShape,
    pub tile_queries: u32,
    /// A multiple of 32, so that a tile starts at a word.
    pub tile_keys: u32,
    /// The tiles along the queries.
    pub query_tiles: u32,
    /// The tiles along the keys.
    pub key_tiles: u32,
    /// The words of `states` for one row of tiles.
    pub state_words: u32,
    /// The words of keys.
    pub key_words: u32,
    /// The words of a row of `bits`.
    pub bit_words: u32,
    /// The rows of a matrix of `blocks`.
    pub block_rows: u32,
    /// The words of each.
    pub block_words: u32,
    /// The most keys of a list.
    pub list_keys: u32,
    pub bounds: u64,
    pub key_starts: u64,
    pub q_ids: u64,
    pub kv_ids: u64,
    pub q_ranges: u64,
    pub kv_ranges: u64,
    pub spans: u64,
    pub span_ranges: u64,
    pub bits: u64,
    pub blocks: u64,
    pub ranks: u64,
    pub thresholds: u64,
    pub chosen: u64,
    pub rows: u64,
    pub columns: u64,
    pub states: u64,
    pub lists: u64,
    /// The bytes of the whole plan, a positive multiple of 16.
    pub bytes: u64,
}

impl Layout {
    pub fn new(shape: MaskShape, tile_queries: u32, tile_keys: u32) -> Result<Self> {
        debug_assert!(tile_keys.is_multiple_of(32) && tile_queries.min(tile_keys) > 0);
        debug_assert!(tile_queries.max(tile_keys) as usize <= LARGEST_TILE);
        let MaskShape { batch, heads, queries, keys, segments, span_heads, .. } = shape;
        let query_tiles = queries.div_ceil(tile_queries as u64);
        let key_tiles = keys.div_ceil(tile_keys as u64);
        let state_words = key_tiles.div_ceil(TILES_PER_WORD as u64);
        let [block_rows, block_columns] = shape.blocks();
        let [key_words, bit_words, block_words] =
            [keys, shape.keep_keys, block_columns].map(|bits| bits.div_ceil(32));
        let per_key = u64::from(shape.top_k_heads != 0 && shape.top_k_queries == 1);
        let per_pair = u64::from(shape.top_k_heads != 0) - per_key;
        let listed = listed_keys(&shape, tile_queries as u64);

        // Four sizes under 2³¹ and an element's bytes cannot overflow 128 bits.
        let mut end = 0u128;
        let mut section = |element: usize, elements: u128| {
            let start = end as u64;
            end += (elements * element as u128).next_multiple_of(16);
            start
        };
        let (ranges, rows) = (key_tiles + state_words, product([batch, heads, query_tiles]));
        let layout = Self {
            shape,
            tile_queries,
            tile_keys,
            query_tiles: query_tiles as u32,
            key_tiles: key_tiles as u32,
            state_words: state_words as u32,
            key_words: key_words as u32,
            bit_words: bit_words as u32,
            block_rows: block_rows as u32,
            block_words: block_words as u32,
            list_keys: (listed / rows.max(1)) as u32,
            bounds: section(size_of::<Bounds>(), batch.into()),
            key_starts: section(4, batch.into()),
            q_ids: section(8, product([segments, batch, queries])),
            kv_ids: section(8 * 32, product([segments, batch, key_words])),
            q_ranges: section(size_of::<IdRange>(), product([segments, batch, query_tiles])),
            kv_ranges: section(size_of::<IdRange>(), product([segments, batch, ranges])),
            spans: section(size_of::<Spans>(), product([batch, span_heads, key_words])),
            span_ranges: section(size_of::<SpanRange>(), product([batch, span_heads, ranges])),
            bits: section(
                4,
                product([shape.keep_batch, shape.keep_heads, shape.keep_queries, bit_words]),
            ),
            blocks: section(
                4,
                product([shape.block_batch, shape.block_heads, block_rows, block_words]),
            ),
            ranks: section(4 * 32, product([per_key, batch, shape.top_k_heads, key_words])),
            thresholds: section(8, product([per_key, batch, heads, queries])),
            chosen: section(4, product([per_pair, batch, heads, queries, key_words])),
            rows: section(size_of::<Row>(), rows),
            columns: section(size_of::<Column>(), product([batch, heads, key_tiles])),
            states: section(4, rows * state_words as u128),
            lists: section(4, listed),
            bytes: 0,
        };
        let bytes = isize::try_from(end.max(16)).map_err(|_| {
            error!(OutOfMemory, "a plan for {queries} queries and {keys} keys needs {end} bytes")
        })?;
        Ok(Self { bytes: bytes as u64, ..layout })
    }

    /// The bytes that suffice for every shape that this one [holds](MaskShape::check_holds).
    ///
    /// No section shrinks as a size grows, but that a bias per key has other sections than one per pair.
    pub fn room(&self) -> Result<u64> {
        let per_key = MaskShape { top_k_queries: self.shape.top_k_queries.min(1), ..self.shape };
        Ok(self.bytes.max(Self::new(per_key, self.tile_queries, self.tile_keys)?.bytes))
    }

    /// The layout for another shape, in the `room` of a plan with these tiles.
    pub fn reshaped(&self, shape: MaskShape, room: u64) -> Result<Self> {
        let layout = Self::new(shape, self.tile_queries, self.tile_keys)?;
        let bytes = layout.bytes;
        ensure!(
            bytes <= room,
            InvalidArgument,
            "the mask needs {bytes} bytes; the plan has {room}"
        );
        Ok(layout)
    }

    /// The same with each section at `base` plus its offset, as kernels take it.
    pub fn at(mut self, base: u64) -> Self {
        let words = size_of::<u64>();
        let sections =
            core::mem::offset_of!(Self, bounds) / words..core::mem::offset_of!(Self, bytes) / words;
        let fields: &mut [u64] = bytemuck::cast_slice_mut(core::slice::from_mut(&mut self));
        fields[sections].iter_mut().for_each(|start| *start += base);
        self
    }

    /// Whether the plan holds nothing of its mask but lengths and diagonals.
    pub fn has_only_bounds(&self) -> bool {
        self.q_ids == self.rows
    }

    /// The matrices: one for each batch entry and head.
    #[inline]
    pub fn planes(&self) -> usize {
        (self.shape.batch * self.shape.heads) as usize
    }

    /// The rows of tiles, over all batch entries and heads.
    #[inline]
    pub fn tile_rows(&self) -> usize {
        self.planes() * self.query_tiles as usize
    }

    /// The rows of `bits`.
    pub fn bit_rows(&self) -> usize {
        (self.shape.keep_batch * self.shape.keep_heads * self.shape.keep_queries) as usize
    }

    /// The key tiles and groups of one matrix, each of which has an [`IdRange`] or a [`SpanRange`].
    #[inline]
    pub fn key_ranges(&self) -> usize {
        (self.key_tiles + self.state_words) as usize
    }

    /// The keys of one of those that lie within a length.
    #[inline]
    pub(super) fn keys_of_range(&self, index: usize, length: u32) -> Range<usize> {
        match index.checked_sub(self.key_tiles as usize) {
            None => clipped(index, self.tile_keys, length),
            Some(group) => clipped(group, self.tile_keys * TILES_PER_WORD as u32, length),
        }
    }

    /// The batch entry, head and query tile of a row of tiles.
    #[inline]
    pub(super) fn place_of(&self, row: usize) -> [usize; 3] {
        let (tiles, heads) = (self.query_tiles as usize, self.shape.heads as usize);
        [row / tiles / heads, row / tiles % heads, row % tiles]
    }

    /// The batch entry and head of the plan that serve this entry and head of a call with `heads`.
    #[inline]
    pub fn serving(&self, entry: usize, head: usize, heads: usize) -> (usize, usize) {
        (if self.shape.batch == 1 { 0 } else { entry }, head / (heads / self.shape.heads as usize))
    }
}

/// The keys that all lists together have room for. That is in proportion to the mask's own arrays, or
/// to the lengths, so a row of a very long mask may keep more keys than it can list.
fn listed_keys(shape: &MaskShape, tile: u64) -> u128 {
    let MaskShape { batch, heads, queries, keys, keep_batch, keep_heads, top_k, .. } = *shape;
    let rows = product([batch, heads, queries.div_ceil(tile)]);
    let for_any_part = match shape.segments | shape.span_heads | keep_heads | shape.block_heads {
        0 => 0,
        _ => LISTED_AT_LEAST.max(LISTED_PER_POSITION * product([batch, heads, queries + keys])),
    };
    let for_keep =
        product([keep_batch, keep_heads, shape.keep_queries.div_ceil(tile), shape.keep_keys]);
    let top_k_row = match (shape.top_k_heads, shape.top_k_queries) {
        (0, _) => 0,
        // Under a causal mask or a window, each query keeps at most one key that the last did not.
        (_, 1) => top_k + 2 * tile,
        _ => top_k * tile,
    };
    for_any_part.max(for_keep).max(rows * top_k_row.min(keys) as u128).min(rows * keys as u128)
}

fn product<const N: usize>(sizes: [u64; N]) -> u128 {
    sizes.into_iter().map(u128::from).product()
}

/// The positions of a tile that lie within a length.
#[inline]
pub(super) fn clipped(tile: usize, size: u32, length: u32) -> Range<usize> {
    let clip = |tile: usize| (tile * size as usize).min(length as usize);
    clip(tile)..clip(tile + 1)
}

/// The whole elements in some of a plan's bytes, or none if `memory` stops short of them.
#[inline]
pub(super) fn section<T: Pod>(memory: &[u8], bytes: Range<u64>) -> &[T] {
    match memory.get(bytes.start as usize..bytes.end as usize) {
        Some(bytes) => bytemuck::cast_slice(&bytes[..bytes.len() - bytes.len() % size_of::<T>()]),
        None => &[],
    }
}
