//! Panels: the rows of the output that are computed side by side.

use std::ops::Range;

use hashaccel_core::plan::{Row, TILES_PER_WORD, Tile};

use super::call::Call;
use super::kernels::{PANEL, TILE_KEYS};

/// Up to [`PANEL`] rows of the output that have the same KV head and the same row of the plan.
///
/// The heads of a query are neighbours, so a panel spans as few queries as it can, and a mask leaves
/// it as few keys.
#[derive(Clone, Copy, Default)]
pub struct Panel {
    pub entry: usize,
    /// The rows.
    pub lanes: usize,
    /// The leading rows, which lie within the entry's length.
    pub live: usize,
    /// The first of the heads that share the plan's row, and their number.
    heads: (usize, usize),
    /// The head, counted from that one, and the query of the first lane.
    start: (usize, usize),
    /// The plan's own entry and head.
    serving: (usize, usize),
    /// The index in the plan's `rows`.
    row: usize,
}

impl Panel {
    /// Panel `index` of those that use one KV head of one entry. They go by query.
    pub fn new(call: &Call<'_>, entry: usize, kv_head: usize, index: usize) -> Self {
        let (op, layout, sharing) = (call.op, call.plan.pairs.layout, call.sharing);
        let first_head = (kv_head * call.planes + index % call.planes) * sharing;
        let first = index / call.planes * PANEL;
        let serving = layout.serving(entry, first_head, op.heads as usize);
        let lanes = |queries: usize| (queries * sharing).saturating_sub(first).min(PANEL);
        let plane = serving.0 * layout.shape.heads as usize + serving.1;
        Self {
            entry,
            lanes: lanes(op.queries as usize),
            live: lanes(call.plan.pairs.bounds[serving.0].queries as usize),
            heads: (first_head, sharing),
            start: (first % sharing, first / sharing),
            serving,
            row: plane * layout.query_tiles as usize + first / sharing / PANEL,
        }
    }

    /// The index `[entry, head, query, 0]` of each lane.
    pub fn rows(&self) -> impl Iterator<Item = [usize; 4]> + use<> {
        let (entry, (first, count), (mut head, mut query)) = (self.entry, self.heads, self.start);
        (0..self.lanes).map(move |_| {
            let index = [entry, first + head, query, 0];
            (head, query) = if head + 1 == count { (0, query + 1) } else { (head + 1, query) };
            index
        })
    }

    /// The key tiles from the first that holds work to the last.
    pub fn reach(&self, call: &Call<'_>) -> Range<usize> {
        let Row { first, end, .. } = call.plan.rows[self.row];
        if self.live == 0 { 0..0 } else { first as usize..end as usize }
    }

    /// One word of the plan's `states`.
    pub fn states(&self, call: &Call<'_>, word: usize) -> u32 {
        let words = call.plan.pairs.layout.state_words as usize;
        if self.live == 0 { 0 } else { call.plan.states[self.row * words + word] }
    }

    pub fn state(&self, call: &Call<'_>, tile: usize) -> Tile {
        match self.states(call, tile / TILES_PER_WORD) >> (tile % TILES_PER_WORD * 2) & 3 {
            0 => Tile::Empty,
            1 => Tile::Partial,
            _ => Tile::Full,
        }
    }

    /// The keys of a tile that lie within the entry's length.
    pub fn keys_of(&self, call: &Call<'_>, tile: usize) -> Range<usize> {
        call.plan.pairs.keys_of(self.serving.0, tile)
    }

    /// Gives each live lane the bits of the keys that it keeps in a tile, and returns their union.
    pub fn kept(
        &self,
        call: &Call<'_>,
        tile: usize,
        kept: &mut [[u32; PANEL]; TILE_KEYS / 32],
    ) -> u128 {
        let ((entry, head), mut union) = (self.serving, 0);
        for (half, kept) in kept.iter_mut().enumerate() {
            let word = tile * (TILE_KEYS / 32) + half;
            let (mut last, mut bits) = (usize::MAX, 0);
            for (kept, [_, _, query, _]) in kept[..self.live].iter_mut().zip(self.rows()) {
                if query != last {
                    (last, bits) = (query, call.plan.pairs.word(entry, head, query, word));
                    union |= u128::from(bits) << (32 * half);
                }
                *kept = bits;
            }
        }
        union
    }
}

/// The least range that holds the reach of every panel.
pub fn reach(call: &Call<'_>, panels: impl Iterator<Item = Panel>) -> Range<usize> {
    let reaches = panels.map(|panel| panel.reach(call)).filter(|reach| !reach.is_empty());
    reaches.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or(0..0)
}
