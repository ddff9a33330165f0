//! The sizes of a plan, from its shape.

use bytemuck::{Pod, Zeroable};

use super::{Bounds, IdRange, Row, TILES_PER_WORD};
use crate::op::CountTiles;
use crate::{MaskShape, Result, error};

/// The tile sizes of a plan, and the byte at which each section starts: a multiple of 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub shape: MaskShape,
    pub tile_queries: u32,
    /// A multiple of 32, so that a tile starts at a word of `bits`.
    pub tile_keys: u32,
    /// The tiles along the queries.
    pub query_tiles: u32,
    /// The tiles along the keys.
    pub key_tiles: u32,
    /// The words of `states` for one row of tiles.
    pub state_words: u32,
    /// The words of `bits` for one query.
    pub bit_words: u32,
    pub bounds: u64,
    pub q_ids: u64,
    pub kv_ids: u64,
    pub q_ranges: u64,
    pub kv_ranges: u64,
    pub bits: u64,
    pub rows: u64,
    pub states: u64,
    /// The bytes of the whole plan, a positive multiple of 16.
    pub bytes: u64,
}

impl Layout {
    pub fn new(shape: MaskShape, tile_queries: u32, tile_keys: u32) -> Result<Self> {
        debug_assert!(tile_queries > 0 && tile_keys > 0 && tile_keys.is_multiple_of(32));
        let MaskShape { batch, heads, queries, keys, keep_batch, keep_queries, segments, .. } =
            shape;
        let query_tiles = queries.div_ceil(tile_queries as u64);
        let key_tiles = keys.div_ceil(tile_keys as u64);
        let state_words = key_tiles.div_ceil(TILES_PER_WORD as u64);
        let bit_words = keys.div_ceil(32);

        // Four sizes under 2³¹ and an element's bytes cannot overflow 128 bits.
        let mut end = 0u128;
        let mut section = |element: usize, sizes: &[u64]| {
            let start = end as u64;
            let elements: u128 = sizes.iter().map(|&size| size as u128).product();
            end += (elements * element as u128).next_multiple_of(16);
            start
        };
        let layout = Self {
            shape,
            tile_queries,
            tile_keys,
            query_tiles: query_tiles as u32,
            key_tiles: key_tiles as u32,
            state_words: state_words as u32,
            bit_words: bit_words as u32,
            bounds: section(size_of::<Bounds>(), &[batch]),
            q_ids: section(8, &[segments, batch, queries]),
            kv_ids: section(8, &[segments, batch, keys]),
            q_ranges: section(size_of::<IdRange>(), &[segments, batch, query_tiles]),
            kv_ranges: section(size_of::<IdRange>(), &[segments, batch, key_tiles]),
            bits: section(4, &[keep_batch, heads, keep_queries, bit_words]),
            rows: section(size_of::<Row>(), &[batch, heads, query_tiles]),
            states: section(4, &[batch, heads, query_tiles, state_words]),
            bytes: 0,
        };
        let bytes = isize::try_from(end.max(16)).map_err(|_| {
            error!(OutOfMemory, "a plan for {queries} queries and {keys} keys needs {end} bytes")
        })?;
        Ok(Self { bytes: bytes as u64, ..layout })
    }

    /// The rows of tiles, over all batch entries and heads.
    pub fn tile_rows(&self) -> usize {
        (self.shape.batch * self.shape.heads * self.query_tiles as u64) as usize
    }

    /// The rows of `bits`.
    pub fn bit_rows(&self) -> usize {
        (self.shape.keep_batch * self.shape.heads * self.shape.keep_queries) as usize
    }

    /// The batch entry and head of the plan that serve this entry and head of a call with `heads`.
    #[inline]
    pub fn serving(&self, entry: usize, head: usize, heads: usize) -> (usize, usize) {
        (if self.shape.batch == 1 { 0 } else { entry }, head / (heads / self.shape.heads as usize))
    }

    /// Answers `op` from the plan's `rows` section.
    pub fn count_tiles(&self, rows: &[Row], op: &mut CountTiles) {
        op.tile_queries = self.tile_queries as u64;
        op.tile_keys = self.tile_keys as u64;
        op.partial = rows.iter().map(|row| row.partial as u64).sum();
        op.full = rows.iter().map(|row| row.full as u64).sum();
        op.empty = rows.len() as u64 * self.key_tiles as u64 - op.partial - op.full;
        op.bytes = self.bytes;
    }
}
