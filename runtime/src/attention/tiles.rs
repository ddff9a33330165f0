//! What a plan reports of its tiles.

use hashaccel_core::op::{CountTiles, InspectPlan, MapTiles};
use hashaccel_core::plan::Layout;
use hashaccel_core::{Result, ensure};

use super::Plan;
use super::plan::Built;
use crate::Stream;
use crate::array::zeroed_vec;
use crate::call::check_device;

/// A count of a [`Plan`]'s tiles. Batch entries and heads that share a mask are counted once.
///
/// Forward computes the `partial`, `full` and `listed` ones. Sizes depend on the device and the release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tiles {
    /// The queries of one tile.
    pub queries: u64,
    /// The keys of one tile.
    pub keys: u64,
    /// The tiles that are [`Tile::Empty`].
    pub empty: u64,
    /// The tiles that are [`Tile::Partial`].
    pub partial: u64,
    /// The tiles that are [`Tile::Full`].
    pub full: u64,
    /// The tiles that are [`Tile::Scattered`].
    pub scattered: u64,
    /// The tiles into which the kept keys of the scattered ones are gathered.
    pub listed: u64,
    /// The bytes of device memory that the plan owns.
    pub bytes: u64,
}

/// What a plan does with one tile of queries and keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tile {
    /// It keeps no pair, and is never loaded.
    Empty,
    /// Each pair is tested.
    Partial,
    /// It keeps every pair within the lengths, and needs no test.
    Full,
    /// Its queries keep scattered keys, which the plan lists so that tiles are made of those alone.
    Scattered,
}

/// The tiles of one head of one batch entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TileMap {
    rows: usize,
    columns: usize,
    states: Vec<u8>,
}

impl TileMap {
    /// The tiles along the queries.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The tiles along the keys.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// One tile. Those past the edges are empty.
    pub fn tile(&self, row: usize, column: usize) -> Tile {
        let is_inside = row < self.rows && column < self.columns;
        match is_inside.then(|| self.states[row * self.columns + column]) {
            Some(MapTiles::PARTIAL) => Tile::Partial,
            Some(MapTiles::FULL) => Tile::Full,
            Some(MapTiles::SCATTERED) => Tile::Scattered,
            _ => Tile::Empty,
        }
    }

    /// The states of `MapTiles`, row by row.
    #[doc(hidden)]
    pub fn as_bytes(&self) -> &[u8] {
        &self.states
    }
}

impl Plan {
    /// Waits for the plan, and counts its tiles.
    pub fn tiles(&self) -> Result<Tiles> {
        self.tiles_on(&self.memory.stream)
    }

    /// Waits for the plan, and gives the tiles of one batch entry and query head.
    pub fn tile_map(&self, entry: usize, head: usize) -> Result<TileMap> {
        self.tile_map_on(&self.memory.stream, entry as u64, head as u64)
    }

    #[doc(hidden)]
    pub fn tiles_on(&self, stream: &Stream) -> Result<Tiles> {
        check_device("the plan", self.memory.stream.driver(), stream)?;
        self.built()?;
        // SAFETY: the plan is alive and built.
        let count = unsafe {
            stream.submit(CountTiles { plan: self.memory.handle, ..Default::default() })?
        };
        let CountTiles { empty, partial, full, scattered, listed, bytes, .. } = count;
        let (queries, keys) = (count.tile_queries, count.tile_keys);
        Ok(Tiles { queries, keys, empty, partial, full, scattered, listed, bytes })
    }

    #[doc(hidden)]
    pub fn tile_map_on(&self, stream: &Stream, entry: u64, head: u64) -> Result<TileMap> {
        let (size, Built { shape, scores, .. }) = (self.tiles_on(stream)?, self.built()?);
        ensure!(
            entry < scores.batch && head < scores.heads,
            InvalidArgument,
            "entry {entry}, head {head} is not in a plan for {} entries of {} heads",
            scores.batch,
            scores.heads
        );
        let rows = shape.queries.div_ceil(size.queries) as usize;
        let columns = shape.keys.div_ceil(size.keys) as usize;
        let mut states = zeroed_vec::<u8>(rows.saturating_mul(columns))?;
        let map = MapTiles {
            plan: self.memory.handle,
            entry: entry % shape.batch,
            head: head / (scores.heads / shape.heads),
            host: states.as_mut_ptr() as u64,
            ..Default::default()
        };
        if !states.is_empty() {
            // SAFETY: the plan is alive and built, and `states` has a byte for each tile.
            unsafe { stream.submit(map)? };
        }
        Ok(TileMap { rows, columns, states })
    }

    /// A copy of the plan's bytes, if its backend has the layout of `hashaccel-core`.
    #[doc(hidden)]
    pub fn inspect(&self) -> Result<(Layout, Vec<u64>)> {
        self.built()?;
        let (stream, plan) = (&self.memory.stream, self.memory.handle);
        // SAFETY: the plan is alive and built.
        let InspectPlan { address, layout, .. } =
            unsafe { stream.submit(InspectPlan { plan, ..Default::default() })? };
        let mut memory = zeroed_vec::<u64>(layout.bytes as usize / 8)?;
        // SAFETY: both ends span the layout's bytes.
        unsafe { stream.download(memory.as_mut_ptr().cast(), address, layout.bytes)? };
        Ok((layout, memory))
    }
}
