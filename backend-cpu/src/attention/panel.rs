//! Panels: the rows of the output that are computed side by side.

use std::ops::Range;

use hashaccel_core::{Address, Tensor};

use super::call::Call;
use super::kernels::{Features, Kept, PANEL, Read, Strip, TILE_KEYS, clear};
use super::walk::Keys;

/// Up to [`PANEL`] rows of the output that have the same KV head and the same row of the plan.
///
/// The heads of a query are neighbours, so a panel spans as few queries as it can, and a mask leaves
/// it as few keys.
#[derive(Clone, Copy)]
pub struct Panel {
    pub entry: usize,
    pub kv_head: usize,
    /// The rows that are written.
    lanes: usize,
    /// The leading rows, which lie within the entry's length.
    pub live: usize,
    /// The first of the heads that share the plan's row, and their number.
    heads: (usize, usize),
    /// The head, counted from that one, and the query of the first lane.
    start: (usize, usize),
    /// The plan's own entry and head.
    pub serving: (usize, usize),
}

impl Panel {
    /// Panel `index` of those that use one KV head of one entry. They go by query.
    pub fn new(call: &Call<'_>, entry: usize, kv_head: usize, index: usize) -> Self {
        let sharing = call.sharing;
        let first_head = (kv_head * call.planes + index % call.planes) * sharing;
        let first = index / call.planes * PANEL;
        let lanes = |queries: usize| (queries * sharing).saturating_sub(first).min(PANEL);
        Self {
            entry,
            kv_head,
            lanes: lanes(call.rows_of(entry)),
            live: lanes(call.bounds(entry).queries as usize),
            heads: (first_head, sharing),
            start: (first % sharing, first / sharing),
            serving: call.plan.pairs.layout.serving(entry, first_head, call.op.heads as usize),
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

    /// What `value` gives for each live lane's index, and the default for the others.
    pub fn each<T: Copy + Default>(&self, mut value: impl FnMut([usize; 4]) -> T) -> [T; PANEL] {
        let mut values = [T::default(); PANEL];
        values[..self.live].iter_mut().zip(self.rows()).for_each(|(to, index)| *to = value(index));
        values
    }

    /// The queries of the live lanes.
    pub fn queries(&self) -> Range<usize> {
        let (head, query) = self.start;
        query..query + (head + self.live).div_ceil(self.heads.1)
    }

    /// The row of tiles in the plan.
    pub fn query_tile(&self) -> usize {
        self.start.1 / PANEL
    }

    /// The live lanes, in whole vectors.
    pub fn width(&self, call: &Call<'_>) -> usize {
        self.live.next_multiple_of(call.kernels.lanes)
    }

    /// Where each live lane's row starts, in a tensor that has 1 head, the KV heads or all of them.
    pub fn starts_in(&self, call: &Call<'_>, tensor: &Tensor, heads: u64) -> [Address; PANEL] {
        let shared = (heads != call.op.heads).then_some(if heads == 1 { 0 } else { self.kv_head });
        self.each(|[entry, head, query, _]| tensor.at([entry, shared.unwrap_or(head), query, 0]))
    }

    /// An earlier lane with the same start in a broadcast tensor: the last head's, or the last query's.
    pub fn twin(&self, starts: &[Address], lane: usize) -> Option<usize> {
        let mut earlier = [1, self.heads.1].into_iter().filter_map(|by| lane.checked_sub(by));
        earlier.find(|&other| starts[other] == starts[lane])
    }

    /// Reads `size` features for each live lane from a tensor shaped like Q, and zeroes the other rows.
    ///
    /// # Safety
    /// The tensor lies in host memory, and the kernel is the call's.
    pub unsafe fn read(
        &self,
        call: &Call<'_>,
        read: Read,
        tensor: &Tensor,
        size: usize,
        rows: &mut [Features],
    ) {
        let starts = self.each(|index| tensor.at(call.place(index)));
        clear(&mut rows[self.live..], size);
        // SAFETY: the caller's promise.
        unsafe { read(Strip::new(tensor, size), &starts[..self.live], rows) };
    }

    /// Gives each live lane the bits of the keys that it keeps, of those that are `present`. Returns
    /// the keys that any lane keeps, present or not.
    pub fn kept(
        &self,
        call: &Call<'_>,
        (keys, full): (Keys<'_>, bool),
        present: u128,
        kept: &mut Kept,
    ) -> u128 {
        let (pairs, (entry, head), queries) = (&call.plan.pairs, self.serving, self.queries());
        let bits = &mut [0; PANEL][..queries.len()];
        match keys {
            _ if full => bits.fill(keys.all()),
            Keys::Run { first, .. } => pairs.tile(entry, head, queries, first / TILE_KEYS, bits),
            Keys::List { common, rest } => {
                pairs.listed(entry, head, queries, rest, bits);
                let ones = (1 << common.len()) - 1;
                bits.iter_mut().for_each(|bits| *bits = *bits << common.len() | ones);
            }
        }
        for (lane, [_, _, query, _]) in self.rows().take(self.live).enumerate() {
            let bits = bits[query - self.start.1] & present;
            for (word, kept) in kept.iter_mut().enumerate() {
                kept[lane] = (bits >> (32 * word)) as u32;
            }
        }
        bits.iter().fold(0, |all, bits| all | bits)
    }
}
