//! Reading a plan's tiles.

use bytemuck::{Pod, Zeroable};

use super::bits::ones;
use super::layout::section;
use super::{Layout, Pairs};
use crate::op::{CountTiles, MapTiles};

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

impl Tile {
    /// The state of one tile of a row.
    #[inline]
    fn of(states: &[u32], tile: usize) -> Self {
        match states[tile / TILES_PER_WORD] >> (tile % TILES_PER_WORD * 2) & 3 {
            0 => Self::Empty,
            1 => Self::Partial,
            _ => Self::Full,
        }
    }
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
    /// The keys of the row's [`List`], or 0 if it has none.
    pub listed: u32,
    /// Its `common` keys.
    pub common: u32,
}

impl Row {
    /// The fewest tiles that a list must save: listing one run of keys may save one.
    pub const LEAST_SAVED: u32 = 2;
    /// It must also save one in this many, since listed tiles cost somewhat more to load.
    pub const SAVED_ONE_IN: u32 = 8;

    /// The tiles that it takes to go through the row: those of its list, if it has one.
    #[inline]
    pub fn steps(&self, tile_keys: usize) -> usize {
        match self.listed {
            0 => (self.partial + self.full) as usize,
            listed => (listed as usize).div_ceil(tile_keys),
        }
    }

    /// The row without its list, unless that fits and pays.
    pub(super) fn listed_if_it_pays(self, layout: &Layout) -> Self {
        let tiles = self.partial + self.full;
        let saved = tiles - self.listed.div_ceil(layout.tile_keys);
        let pays = self.listed <= layout.list_keys
            && saved >= Self::LEAST_SAVED.max(tiles / Self::SAVED_ONE_IN);
        if pays { self } else { Self { listed: 0, common: 0, ..self } }
    }

    /// Writes what [`MapTiles`] gives for the row, from its states.
    pub fn map(&self, states: &[u32], map: &mut [u8]) {
        for (tile, byte) in map.iter_mut().enumerate() {
            *byte = match Tile::of(states, tile) {
                Tile::Empty => MapTiles::EMPTY,
                _ if self.listed != 0 => MapTiles::SCATTERED,
                Tile::Partial => MapTiles::PARTIAL,
                Tile::Full => MapTiles::FULL,
            };
        }
    }
}

/// The query tiles of one column of tiles, from the first that is not empty to one past the last. It is
/// all zero for a column with no work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Column {
    pub first: u32,
    pub end: u32,
}

/// The keys that any query of a row of tiles keeps. Going through them is another way to do the row's
/// work, and the row's states stay true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct List<'a> {
    /// First the keys that every query keeps, in order, and then the rest, in order.
    pub keys: &'a [u32],
    /// How many every query keeps.
    pub common: usize,
}

impl<'a> List<'a> {
    /// The tiles that the list makes.
    #[inline]
    pub fn tiles(&self, tile_keys: usize) -> usize {
        self.keys.len().div_ceil(tile_keys)
    }

    /// The keys of one of them, and its state, which is not empty.
    #[inline]
    pub fn tile(&self, tile: usize, tile_keys: usize) -> (&'a [u32], Tile) {
        let end = self.keys.len().min((tile + 1) * tile_keys);
        let state = if end <= self.common { Tile::Full } else { Tile::Partial };
        (&self.keys[tile * tile_keys..end], state)
    }
}

/// A whole plan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan<'a> {
    pub pairs: Pairs<'a>,
    pub rows: &'a [Row],
    pub columns: &'a [Column],
    pub states: &'a [u32],
    lists: &'a [u32],
}

impl<'a> Plan<'a> {
    /// The plan in the first `layout.bytes` bytes, held as `u64` for their alignment.
    pub fn new(layout: &'a Layout, memory: &'a [u64]) -> Self {
        let (memory, rows) = (bytemuck::cast_slice(memory), layout.tile_rows());
        Self {
            pairs: Pairs::new(layout, memory),
            rows: &section(memory, layout.rows..layout.columns)[..rows],
            columns: &section(memory, layout.columns..layout.states)
                [..layout.planes() * layout.key_tiles as usize],
            states: &section(memory, layout.states..layout.lists)
                [..rows * layout.state_words as usize],
            lists: section(memory, layout.lists..layout.bytes),
        }
    }

    /// The index in `rows` of a row of tiles.
    #[inline]
    pub fn row_index(&self, entry: usize, head: usize, query_tile: usize) -> usize {
        let layout = self.pairs.layout;
        (entry * layout.shape.heads as usize + head) * layout.query_tiles as usize + query_tile
    }

    #[inline]
    fn states_of(&self, row: usize) -> &'a [u32] {
        let words = self.pairs.layout.state_words as usize;
        &self.states[row * words..][..words]
    }

    /// The state of one tile.
    #[inline]
    pub fn state(&self, entry: usize, head: usize, query_tile: usize, key_tile: usize) -> Tile {
        Tile::of(self.states_of(self.row_index(entry, head, query_tile)), key_tile)
    }

    /// The key tiles that hold work for one tile of queries, in order.
    #[inline]
    pub fn tiles(
        &self,
        entry: usize,
        head: usize,
        query_tile: usize,
    ) -> impl Iterator<Item = (usize, Tile)> + Clone + use<'a> {
        let row = self.row_index(entry, head, query_tile);
        let (Row { first, end, .. }, states) = (self.rows[row], self.states_of(row));
        let words = first as usize / TILES_PER_WORD..(end as usize).div_ceil(TILES_PER_WORD);
        words.flat_map(move |word| {
            ones(states[word]).map(move |bit| {
                let state = if bit.is_multiple_of(2) { Tile::Partial } else { Tile::Full };
                (word * TILES_PER_WORD + bit / 2, state)
            })
        })
    }

    /// The query tiles that hold work for one tile of keys, in order.
    #[inline]
    pub fn query_tiles(
        &self,
        entry: usize,
        head: usize,
        key_tile: usize,
    ) -> impl Iterator<Item = (usize, Tile)> + Clone + use<'a> {
        let (plan, layout) = (*self, self.pairs.layout);
        let plane = entry * layout.shape.heads as usize + head;
        let Column { first, end } = self.columns[plane * layout.key_tiles as usize + key_tile];
        (first as usize..end as usize)
            .map(move |tile| (tile, plan.state(entry, head, tile, key_tile)))
            .filter(|&(_, state)| state != Tile::Empty)
    }

    /// The list of a row of tiles, if it has one.
    #[inline]
    pub fn list(&self, entry: usize, head: usize, query_tile: usize) -> Option<List<'a>> {
        let row = self.row_index(entry, head, query_tile);
        let (Row { listed, common, .. }, room) = (self.rows[row], self.pairs.layout.list_keys);
        let keys = &self.lists[row * room as usize..][..listed as usize];
        (listed != 0).then_some(List { keys, common: common as usize })
    }

    /// Writes what [`MapTiles`] gives.
    pub fn map(&self, entry: usize, head: usize, map: &mut [u8]) {
        let rows = map.chunks_mut(self.pairs.layout.key_tiles.max(1) as usize);
        for (row, map) in (self.row_index(entry, head, 0)..).zip(rows) {
            self.rows[row].map(self.states_of(row), map);
        }
    }
}

impl Layout {
    /// Answers `op`, but for its `bytes`, from the plan's `rows` section.
    pub fn count_tiles(&self, rows: &[Row], op: &mut CountTiles) {
        (op.tile_queries, op.tile_keys) = (self.tile_queries.into(), self.tile_keys.into());
        (op.partial, op.full, op.scattered, op.listed) = (0, 0, 0, 0);
        for row in rows {
            if row.listed == 0 {
                op.partial += u64::from(row.partial);
                op.full += u64::from(row.full);
            } else {
                op.scattered += u64::from(row.partial + row.full);
                op.listed += u64::from(row.listed.div_ceil(self.tile_keys));
            }
        }
        op.empty = rows.len() as u64 * self.key_tiles as u64 - op.partial - op.full - op.scattered;
    }
}
