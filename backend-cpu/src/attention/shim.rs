//! The plan as the walk reads it, while it has no lists.

use std::ops::Range;

use hashaccel_core::plan::{Pairs, Plan, Row};

#[derive(Clone, Copy)]
pub struct List<'a> {
    pub keys: &'a [u32],
    pub common: usize,
}

pub trait PlanExt<'a> {
    fn list(&self, _: usize, _: usize, _: usize) -> Option<List<'a>> {
        None
    }
    fn row_index(&self, entry: usize, head: usize, tile: usize) -> usize;
}

impl<'a> PlanExt<'a> for Plan<'a> {
    fn row_index(&self, entry: usize, head: usize, tile: usize) -> usize {
        let layout = self.pairs.layout;
        (entry * layout.shape.heads as usize + head) * layout.query_tiles as usize + tile
    }
}

pub trait RowExt {
    fn steps(&self, keys: u32) -> u32;
}

impl RowExt for Row {
    fn steps(&self, _: u32) -> u32 {
        self.partial + self.full
    }
}

pub trait PairsExt {
    fn tile(&self, entry: usize, head: usize, queries: Range<usize>, tile: usize, out: &mut [u128]);
    fn listed(&self, _: usize, _: usize, _: Range<usize>, _: &[u32], _: &mut [u128]) {}
}

impl PairsExt for Pairs<'_> {
    fn tile(
        &self,
        entry: usize,
        head: usize,
        queries: Range<usize>,
        tile: usize,
        out: &mut [u128],
    ) {
        for (query, out) in queries.zip(out) {
            let word = |n| u128::from(self.word(entry, head, query, 4 * tile + n)) << (32 * n);
            *out = (0..4).map(word).sum();
        }
    }
}
