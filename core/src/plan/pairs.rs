//! Which pairs a plan keeps.

use core::ops::Range;

use super::bits::{bits_where, is_set, run_of_bits};
use super::layout::{clipped, section};
use super::select::at_least;
use super::{Bounds, IdRange, Layout, SpanRange, Spans};

/// The sections of a plan that say which pairs are kept. Entries and heads are the plan's own: see
/// [`Layout::serving`]. Queries lie within their entry's length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pairs<'a> {
    pub layout: &'a Layout,
    pub bounds: &'a [Bounds],
    key_starts: &'a [u32],
    pub(super) q_ids: &'a [i64],
    pub(super) kv_ids: &'a [[i64; 32]],
    q_ranges: &'a [IdRange],
    kv_ranges: &'a [IdRange],
    pub(super) spans: &'a [Spans],
    span_ranges: &'a [SpanRange],
    bits: &'a [u32],
    blocks: &'a [u32],
    ranks: &'a [[u32; 32]],
    thresholds: &'a [u64],
    chosen: &'a [u32],
}

impl<'a> Pairs<'a> {
    /// Reads the first bytes of a plan. The sections past them, which a build has yet to fill, are empty.
    pub(super) fn new(layout: &'a Layout, memory: &'a [u8]) -> Self {
        Self {
            layout,
            bounds: section(memory, layout.bounds..layout.key_starts),
            key_starts: section(memory, layout.key_starts..layout.q_ids),
            q_ids: section(memory, layout.q_ids..layout.kv_ids),
            kv_ids: section(memory, layout.kv_ids..layout.q_ranges),
            q_ranges: section(memory, layout.q_ranges..layout.kv_ranges),
            kv_ranges: section(memory, layout.kv_ranges..layout.spans),
            spans: section(memory, layout.spans..layout.span_ranges),
            span_ranges: section(memory, layout.span_ranges..layout.bits),
            bits: section(memory, layout.bits..layout.blocks),
            blocks: section(memory, layout.blocks..layout.ranks),
            ranks: section(memory, layout.ranks..layout.thresholds),
            thresholds: section(memory, layout.thresholds..layout.chosen),
            chosen: section(memory, layout.chosen..layout.rows),
        }
    }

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

    /// Which of the 32 keys from `32 * word` on a query keeps.
    #[inline]
    pub fn word(&self, entry: usize, head: usize, query: usize, word: usize) -> u32 {
        self.matrix(entry, head).word(query, word)
    }

    /// Sets `kept[n]` to the keys of a tile that query `queries.start + n` keeps.
    #[inline]
    pub fn tile(
        &self,
        entry: usize,
        head: usize,
        queries: Range<usize>,
        key_tile: usize,
        kept: &mut [u128],
    ) {
        let (matrix, words) = (self.matrix(entry, head), self.layout.tile_keys as usize / 32);
        for (query, kept) in queries.zip(kept) {
            let word = |n| u128::from(matrix.word(query, key_tile * words + n)) << (32 * n);
            *kept = (0..words).fold(0, |kept, n| kept | word(n));
        }
    }

    /// The same for up to 128 keys in any order, all within the length: bit `m` stands for `keys[m]`.
    #[inline]
    pub fn listed(
        &self,
        entry: usize,
        head: usize,
        queries: Range<usize>,
        keys: &[u32],
        kept: &mut [u128],
    ) {
        let (matrix, kept) = (self.matrix(entry, head), &mut kept[..queries.len()]);
        kept.fill(0);
        for (n, keys) in keys.chunks(32).enumerate() {
            let (gathered, given) = (matrix.gather(keys), run_of_bits(&(0..keys.len()), 0));
            for (query, kept) in queries.clone().zip(&mut *kept) {
                *kept |= u128::from(matrix.gathered_word(query, &gathered) & given) << (32 * n);
            }
        }
    }

    #[inline]
    pub(super) fn matrix(&self, entry: usize, head: usize) -> Matrix<'a> {
        let (layout, shape) = (self.layout, &self.layout.shape);
        let plane = |batch: u64, heads: u64| {
            let own_head = if heads <= 1 { 0 } else { head / (shape.heads / heads) as usize };
            if batch == 1 { own_head } else { entry * heads as usize + own_head }
        };
        let (queries, words) = (shape.queries as usize, layout.key_words as usize);
        let [own, spans, ranks] =
            [shape.heads, shape.span_heads, shape.top_k_heads].map(|heads| plane(0, heads));
        let bit_words = shape.keep_queries as usize * layout.bit_words as usize;
        let block_words = layout.block_rows as usize * layout.block_words as usize;
        Matrix {
            layout,
            bounds: self.bounds[entry],
            key_start: self.key_starts[entry] as usize,
            q_ids: share(self.q_ids, entry, queries),
            kv_ids: share(self.kv_ids, entry, words),
            q_ranges: share(self.q_ranges, entry, layout.query_tiles as usize),
            kv_ranges: share(self.kv_ranges, entry, layout.key_ranges()),
            spans: share(self.spans, spans, words),
            span_ranges: share(self.span_ranges, spans, layout.key_ranges()),
            bits: (shape.keep_heads != 0)
                .then(|| share(self.bits, plane(shape.keep_batch, shape.keep_heads), bit_words)),
            blocks: share(self.blocks, plane(shape.block_batch, shape.block_heads), block_words),
            ranks: share(self.ranks, ranks, words),
            thresholds: share(self.thresholds, own, queries),
            chosen: share(self.chosen, own, queries.wrapping_mul(words)),
        }
    }
}

/// One of a section's equal shares, or nothing if it is empty.
#[inline]
pub(super) fn share<T>(section: &[T], index: usize, each: usize) -> &[T] {
    if section.is_empty() { section } else { &section[index * each..][..each] }
}

/// What [`Pairs`] holds for one batch entry and head. A part that was not given is empty.
pub(super) struct Matrix<'a> {
    pub layout: &'a Layout,
    pub bounds: Bounds,
    pub key_start: usize,
    pub q_ids: &'a [i64],
    pub kv_ids: &'a [[i64; 32]],
    pub q_ranges: &'a [IdRange],
    pub kv_ranges: &'a [IdRange],
    pub spans: &'a [Spans],
    pub span_ranges: &'a [SpanRange],
    /// A dense mask may have no columns, and still drop the keys from its start on.
    pub bits: Option<&'a [u32]>,
    pub blocks: &'a [u32],
    pub ranks: &'a [[u32; 32]],
    pub thresholds: &'a [u64],
    pub chosen: &'a [u32],
}

/// What a matrix holds for 32 keys in any order.
struct Gathered {
    keys: [u32; 32],
    ids: [i64; 32],
    spans: Spans,
    block_columns: [u32; 32],
    ranks: [u32; 32],
}

impl Matrix<'_> {
    /// See [`Pairs::word`].
    #[inline]
    pub fn word(&self, query: usize, word: usize) -> u32 {
        let mut kept = run_of_bits(&self.bounds.keys_of(query..query + 1), word);
        if kept == 0 {
            return 0;
        }
        if let Some(bits) = self.bits {
            kept &= self.keep_word(self.keep_row(bits, query), word);
        }
        if !self.blocks.is_empty() {
            kept &= self.block_word(self.block_row_of(query), word);
        }
        if !self.chosen.is_empty() {
            kept &= self.chosen_row(query)[word];
        }
        if kept != 0 && !self.spans.is_empty() {
            kept &= self.spans[word].holding(query);
        }
        if kept != 0 && !self.q_ids.is_empty() {
            let (id, ids) = (self.q_ids[query], &self.kv_ids[word]);
            kept &= bits_where(|n| ids[n] == id);
        }
        if kept != 0 && !self.thresholds.is_empty() {
            kept &= at_least(&self.ranks[word], |n| (32 * word + n) as u32, self.thresholds[query]);
        }
        kept
    }

    #[inline]
    pub fn keep_row<'b>(&self, bits: &'b [u32], query: usize) -> &'b [u32] {
        let row = if self.layout.shape.keep_queries == 1 { 0 } else { query };
        share(bits, row, self.layout.bit_words as usize)
    }

    /// A word of keys, from a row of `bits`.
    #[inline]
    pub fn keep_word(&self, row: &[u32], word: usize) -> u32 {
        let at = |word: usize| row.get(word).copied().unwrap_or(0);
        match (32 * word).checked_sub(self.key_start) {
            Some(column) if column % 32 == 0 => at(column / 32),
            Some(column) => {
                at(column / 32) >> (column % 32) | at(column / 32 + 1) << (32 - column % 32)
            }
            None => match self.key_start - 32 * word {
                before @ ..32 => !(u32::MAX << before) | at(0) << before,
                _ => u32::MAX,
            },
        }
    }

    #[inline]
    pub fn block_row_of(&self, query: usize) -> usize {
        (query as u32 / self.layout.shape.block_queries as u32) as usize
    }

    /// A word of keys, from one row of `blocks`.
    #[inline]
    pub fn block_word(&self, row: usize, word: usize) -> u32 {
        let row = share(self.blocks, row, self.layout.block_words as usize);
        let size = self.layout.shape.block_keys as usize;
        if size == 1 {
            return row[word];
        }
        let (mut block, mut kept) = ((32 * word as u32 / size as u32) as usize, 0);
        while block * size < 32 * (word + 1) {
            if is_set(row, block) {
                kept |= run_of_bits(&(block * size..(block + 1) * size), word);
            }
            block += 1;
        }
        kept
    }

    #[inline]
    pub fn chosen_row(&self, query: usize) -> &[u32] {
        share(self.chosen, query, self.layout.key_words as usize)
    }

    /// Takes 1 to 32 keys, and repeats the last.
    #[inline]
    fn gather(&self, given: &[u32]) -> Gathered {
        let keys: [u32; 32] = core::array::from_fn(|n| given[n.min(given.len() - 1)]);
        #[inline(always)]
        fn each<T: Copy + Default>(
            keys: &[u32; 32],
            is_absent: bool,
            read: impl Fn(usize, usize) -> T,
        ) -> [T; 32] {
            match is_absent {
                true => [T::default(); 32],
                false => keys.map(|key| read(key as usize / 32, key as usize % 32)),
            }
        }
        let size = self.layout.shape.block_keys as u32;
        Gathered {
            keys,
            ids: each(&keys, self.kv_ids.is_empty(), |word, n| self.kv_ids[word][n]),
            spans: Spans {
                starts: each(&keys, self.spans.is_empty(), |word, n| self.spans[word].starts[n]),
                ends: each(&keys, self.spans.is_empty(), |word, n| self.spans[word].ends[n]),
            },
            block_columns: each(&keys, size == 0, |word, n| (32 * word + n) as u32 / size),
            ranks: each(&keys, self.ranks.is_empty(), |word, n| self.ranks[word][n]),
        }
    }

    #[inline]
    fn gathered_word(&self, query: usize, gathered: &Gathered) -> u32 {
        let Gathered { keys, ids, spans, block_columns, ranks } = gathered;
        let run = self.bounds.keys_of(query..query + 1);
        let (first, count) = (run.start as u32, run.len() as u32);
        let mut kept = bits_where(|n| keys[n].wrapping_sub(first) < count);
        if let Some(bits) = self.bits {
            let row = self.keep_row(bits, query);
            let column = |n: usize| (keys[n] as usize).checked_sub(self.key_start);
            kept &= bits_where(|n| column(n).is_none_or(|column| is_set(row, column)));
        }
        if !self.blocks.is_empty() {
            let row =
                share(self.blocks, self.block_row_of(query), self.layout.block_words as usize);
            kept &= bits_where(|n| is_set(row, block_columns[n] as usize));
        }
        if !self.chosen.is_empty() {
            let row = self.chosen_row(query);
            kept &= bits_where(|n| is_set(row, keys[n] as usize));
        }
        if !self.spans.is_empty() {
            kept &= spans.holding(query);
        }
        if let Some(&id) = self.q_ids.get(query) {
            kept &= bits_where(|n| ids[n] == id);
        }
        if let Some(&threshold) = self.thresholds.get(query) {
            kept &= at_least(ranks, |n| keys[n], threshold);
        }
        kept
    }
}
