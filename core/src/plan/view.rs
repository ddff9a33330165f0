//! Reading a plan.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{Bounds, IdRange, Layout};

/// The tiles in one word of `states`.
pub const TILES_PER_WORD: usize = 16;

/// What a tile keeps of its pairs that lie within both lengths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Tile {
    /// None: it is never loaded.
    Empty = 0,
    /// Some: each pair is tested.
    Partial = 1,
    /// All: no pair is tested, though the lengths still bound its rows and columns.
    Full = 2,
}

/// A summary of one row of tiles. It is all zero for a row with no work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Row {
    /// The first tile that is not empty.
    pub first: u32,
    /// One past the last.
    pub end: u32,
    /// The number of partial tiles.
    pub partial: u32,
    /// The number of full tiles.
    pub full: u32,
}

/// The sections of a plan that say which pairs are kept. Entries and heads are the plan's own: see
/// [`Layout::serving`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pairs<'a> {
    pub layout: &'a Layout,
    pub bounds: &'a [Bounds],
    pub q_ids: &'a [i64],
    pub kv_ids: &'a [i64],
    pub q_ranges: &'a [IdRange],
    pub kv_ranges: &'a [IdRange],
    pub bits: &'a [u32],
}

impl<'a> Pairs<'a> {
    /// The queries of a tile that lie within the entry's length.
    #[inline]
    pub fn queries_of(&self, entry: usize, tile: usize) -> Range<usize> {
        clipped(tile, self.layout.tile_queries, self.bounds[entry].queries)
    }

    /// The keys of a tile that lie within the entry's length.
    #[inline]
    pub fn keys_of(&self, entry: usize, tile: usize) -> Range<usize> {
        clipped(tile, self.layout.tile_keys, self.bounds[entry].keys)
    }

    /// The dense mask's words for one query, if there is a dense mask.
    #[inline]
    pub fn bit_row(&self, entry: usize, head: usize, query: usize) -> Option<&'a [u32]> {
        let (start, words) =
            (self.bit_row_start(entry, head, query), self.layout.bit_words as usize);
        (!self.bits.is_empty()).then(|| &self.bits[start..][..words])
    }

    /// Where those words start in `bits`.
    #[inline]
    pub(super) fn bit_row_start(&self, entry: usize, head: usize, query: usize) -> usize {
        let shape = &self.layout.shape;
        let own = |index: usize, size: u64| if size == 1 { 0 } else { index };
        let plane = own(entry, shape.keep_batch) * shape.heads as usize + head;
        let row = plane * shape.keep_queries as usize + own(query, shape.keep_queries);
        row * self.layout.bit_words as usize
    }

    /// Which of the 32 keys from `32 * word` on are kept for a query within the entry's length.
    #[inline]
    pub fn word(&self, entry: usize, head: usize, query: usize, word: usize) -> u32 {
        let mut kept = run_of_bits(&self.bounds[entry].keys_of(query..query + 1), word);
        if kept == 0 {
            return 0;
        }
        if let Some(bits) = self.bit_row(entry, head, query) {
            kept &= bits[word];
        }
        if kept != 0 && !self.q_ids.is_empty() {
            let (queries, keys) =
                (self.layout.shape.queries as usize, self.layout.shape.keys as usize);
            let id = self.q_ids[entry * queries + query];
            let ids = self.kv_ids[entry * keys..][..keys][32 * word..].iter().take(32);
            kept &=
                ids.enumerate().fold(0, |same, (bit, &other)| same | ((other == id) as u32) << bit);
        }
        kept
    }
}

/// A whole plan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan<'a> {
    pub pairs: Pairs<'a>,
    pub rows: &'a [Row],
    pub states: &'a [u32],
}

impl<'a> Plan<'a> {
    /// The plan in `layout.bytes` bytes, held as `u64` for their alignment.
    pub fn new(layout: &'a Layout, memory: &'a [u64]) -> Self {
        fn section<T: Pod>(memory: &[u64], start: u64, elements: u64) -> &[T] {
            let bytes = &bytemuck::cast_slice::<u64, u8>(memory)[start as usize..];
            bytemuck::cast_slice(&bytes[..elements as usize * size_of::<T>()])
        }
        let shape = &layout.shape;
        let with_ids = shape.segments * shape.batch;
        let pairs = Pairs {
            layout,
            bounds: section(memory, layout.bounds, shape.batch),
            q_ids: section(memory, layout.q_ids, with_ids * shape.queries),
            kv_ids: section(memory, layout.kv_ids, with_ids * shape.keys),
            q_ranges: section(memory, layout.q_ranges, with_ids * layout.query_tiles as u64),
            kv_ranges: section(memory, layout.kv_ranges, with_ids * layout.key_tiles as u64),
            bits: section(memory, layout.bits, layout.bit_rows() as u64 * layout.bit_words as u64),
        };
        let rows = layout.tile_rows() as u64;
        Self {
            pairs,
            rows: section(memory, layout.rows, rows),
            states: section(memory, layout.states, rows * layout.state_words as u64),
        }
    }

    /// The key tiles that hold work for one tile of queries, in order.
    #[inline]
    pub fn tiles(
        &self,
        entry: usize,
        head: usize,
        query_tile: usize,
    ) -> impl Iterator<Item = (usize, Tile)> + Clone + use<'a> {
        let layout = self.pairs.layout;
        let plane = entry * layout.shape.heads as usize + head;
        let row = plane * layout.query_tiles as usize + query_tile;
        let states = &self.states[row * layout.state_words as usize..];
        let Row { first, end, .. } = self.rows[row];
        let words = first as usize / TILES_PER_WORD..(end as usize).div_ceil(TILES_PER_WORD);
        words.flat_map(move |word| {
            let mut left = states[word];
            core::iter::from_fn(move || {
                let bit = left.trailing_zeros() as usize;
                (left != 0).then(|| {
                    left &= left - 1;
                    let state = if bit.is_multiple_of(2) { Tile::Partial } else { Tile::Full };
                    (word * TILES_PER_WORD + bit / 2, state)
                })
            })
        })
    }
}

#[inline]
fn clipped(tile: usize, size: u32, length: u32) -> Range<usize> {
    let clip = |tile: usize| (tile * size as usize).min(length as usize);
    clip(tile)..clip(tile + 1)
}

/// The bits of `run` that fall in one 32-bit word.
#[inline]
pub(super) fn run_of_bits(run: &Range<usize>, word: usize) -> u32 {
    let below = |end: usize| ((1u64 << end.saturating_sub(32 * word).min(32)) - 1) as u32;
    below(run.end) & !below(run.start)
}
