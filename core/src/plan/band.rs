//! What a few neighbouring queries keep, found without testing each of their pairs.
//!
//! The extremes of ids and spans settle whole groups of tiles, and then single tiles. In the tiles that
//! remain, each part says which keys it keeps for any of the queries, and which for all.

use core::ops::Range;

use super::bits::{bits_where, is_set, ones, run_of_bits};
use super::pairs::Matrix;
use super::select::at_least;
use super::{IdRange, NO_KEY, Row, TILES_PER_WORD, Tile};

const FILTER_BITS: usize = 4096;

#[inline]
fn filter_bit(id: i64) -> usize {
    ((id as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - FILTER_BITS.ilog2())) as usize
}

/// The keys of a word that any query of a band keeps, and those that all keep.
#[derive(Clone, Copy)]
pub struct Cover {
    pub any: u32,
    pub all: u32,
}

impl Cover {
    #[inline]
    fn of(words: impl Iterator<Item = u32>) -> Self {
        let none = Self { any: 0, all: u32::MAX };
        words.fold(none, |Self { any, all }, word| Self { any: any | word, all: all & word })
    }

    /// The keys that only some of the queries keep.
    #[inline]
    pub fn mixed(self) -> u32 {
        self.any & !self.all
    }
}

/// A tile's queries within the length, or one query.
pub struct Band<'a> {
    pub matrix: &'a Matrix<'a>,
    pub queries: Range<usize>,
    /// The keys that the bounds keep for any of them.
    pub reach: Range<usize>,
    /// And for all.
    common: Range<usize>,
    ids: Option<IdRange>,
    /// If those differ, a bit for the hash of each.
    id_filter: [u32; FILTER_BITS / 32],
    /// The least threshold of top-k, and the greatest.
    thresholds: Option<(u64, u64)>,
}

impl<'a> Band<'a> {
    /// There is at least one query.
    #[inline]
    pub fn new(matrix: &'a Matrix<'a>, queries: Range<usize>) -> Self {
        let ids = (!matrix.q_ids.is_empty()).then(|| match queries.len() {
            1 => IdRange::of(&matrix.q_ids[queries.clone()]),
            _ => matrix.q_ranges[queries.start / matrix.layout.tile_queries as usize],
        });
        let mut id_filter = [0; _];
        if ids.is_some_and(|ids| !ids.is_single()) {
            for bit in matrix.q_ids[queries.clone()].iter().map(|&id| filter_bit(id)) {
                id_filter[bit / 32] |= 1 << (bit % 32);
            }
        }
        let thresholds = matrix.thresholds.get(queries.clone()).map(|all| {
            all.iter().fold((u64::MAX, 0), |(least, most), &one| (least.min(one), most.max(one)))
        });
        let first = matrix.bounds.keys_of(queries.start..queries.start + 1);
        let last = matrix.bounds.keys_of(queries.end - 1..queries.end);
        let (reach, common) = (first.start..last.end, last.start..first.end);
        Self { matrix, queries, reach, common, ids, id_filter, thresholds }
    }

    /// The state of a key tile or group, by its index among the ranges. Here partial means unknown.
    #[inline]
    fn estimate(&self, range: usize) -> Tile {
        let (matrix, Range { start, end }) = (self.matrix, self.queries.clone());
        let keys = matrix.layout.keys_of_range(range, matrix.bounds.keys);
        let mut is_full = self.common.start <= keys.start
            && keys.end <= self.common.end
            && (matrix.bits.is_none() || keys.end <= matrix.key_start)
            && matrix.blocks.is_empty()
            && matrix.thresholds.is_empty()
            && matrix.chosen.is_empty();
        if let Some(own) = self.ids {
            let theirs = matrix.kv_ranges[range];
            if own.least > theirs.greatest || theirs.least > own.greatest {
                return Tile::Empty;
            }
            is_full &= own.is_single() && theirs.is_single();
        }
        if let Some(spans) = matrix.span_ranges.get(range) {
            if spans.first_start as usize >= end || spans.last_end as usize <= start {
                return Tile::Empty;
            }
            is_full &= spans.last_start as usize <= start && spans.first_end as usize >= end;
        }
        if is_full { Tile::Full } else { Tile::Partial }
    }

    /// Visits the keys that may hold work, in order: whole tiles of one group that are known to be full
    /// (`true`), or one tile that is not known.
    #[inline]
    fn visit(&self, mut visit: impl FnMut(Range<usize>, bool)) {
        let (layout, length) = (self.matrix.layout, self.matrix.bounds.keys);
        if self.reach.is_empty() {
            return;
        }
        let size = layout.tile_keys as usize;
        let (first, end) = (self.reach.start / size, self.reach.end.div_ceil(size));
        for group in first / TILES_PER_WORD..end.div_ceil(TILES_PER_WORD) {
            let range = layout.key_tiles as usize + group;
            match self.estimate(range) {
                Tile::Empty => {}
                Tile::Full => visit(layout.keys_of_range(range, length), true),
                Tile::Partial => {
                    let start = group * TILES_PER_WORD;
                    for tile in first.max(start)..end.min(start + TILES_PER_WORD) {
                        match self.estimate(tile) {
                            Tile::Empty => {}
                            state => visit(layout.keys_of_range(tile, length), state == Tile::Full),
                        }
                    }
                }
            }
        }
    }

    /// Visits the words that may hold work, in order, with their cover if it is known already.
    #[inline]
    pub fn visit_words(&self, mut visit: impl FnMut(usize, Option<Cover>)) {
        self.visit(|keys, is_full| {
            for word in words_of(&keys) {
                let all = run_of_bits(&keys, word);
                visit(word, is_full.then_some(Cover { any: all, all }));
            }
        });
    }

    /// The cover of a word that starts within the length.
    #[inline]
    pub fn cover(&self, word: usize) -> Cover {
        let (matrix, queries) = (self.matrix, self.queries.clone());
        let mut cover =
            Cover { any: run_of_bits(&self.reach, word), all: run_of_bits(&self.common, word) };
        // Where two parts each keep a key for only some queries, those may have none in common.
        let mut doubtful = 0;
        let mut join = |cover: &mut Cover, part: Cover| {
            doubtful |= cover.mixed() & part.mixed();
            *cover = Cover { any: cover.any & part.any, all: cover.all & part.all };
        };
        if let Some(bits) = matrix.bits {
            join(&mut cover, self.keep_cover(bits, word));
        }
        if !matrix.blocks.is_empty() {
            let rows = matrix.block_row_of(queries.start)..matrix.block_row_of(queries.end - 1) + 1;
            join(&mut cover, Cover::of(rows.map(|row| matrix.block_word(row, word))));
        }
        if cover.any == 0 {
            return cover;
        }
        if !matrix.chosen.is_empty() {
            let words = queries.clone().map(|query| matrix.chosen_row(query)[word]);
            join(&mut cover, Cover::of(words));
        }
        if let Some(spans) = matrix.spans.get(word) {
            let (first, last) = (queries.start, queries.end - 1);
            join(
                &mut cover,
                Cover { any: spans.around(last, first), all: spans.around(first, last) },
            );
        }
        if let Some((least, greatest)) = self.thresholds {
            let reaching = |least| at_least(&matrix.ranks[word], |n| (32 * word + n) as u32, least);
            let any = reaching(least);
            let all = if any == 0 || least == greatest { any } else { reaching(greatest) };
            join(&mut cover, Cover { any, all });
        }
        if let Some(own) = self.ids {
            let ids = &matrix.kv_ids[word];
            let part = match own.is_single() {
                true => Cover::of([bits_where(|n| ids[n] == own.least)].into_iter()),
                false => Cover { any: self.sharing_an_id(ids), all: 0 },
            };
            join(&mut cover, part);
        }

        doubtful &= cover.any;
        for query in queries {
            if doubtful == 0 {
                break;
            }
            doubtful &= !matrix.word(query, word);
        }
        Cover { any: cover.any & !doubtful, ..cover }
    }

    /// The keys that have the id of any query, where the queries' ids differ.
    #[inline]
    fn sharing_an_id(&self, ids: &[i64; 32]) -> u32 {
        let own = &self.matrix.q_ids[self.queries.clone()];
        let near = bits_where(|n| is_set(&self.id_filter, filter_bit(ids[n])));
        let mut last = (NO_KEY, false);
        ones(near).fold(0, |shared, n| {
            last = if last.0 == ids[n] { last } else { (ids[n], own.contains(&ids[n])) };
            shared | u32::from(last.1) << n
        })
    }

    #[inline]
    fn keep_cover(&self, bits: &[u32], word: usize) -> Cover {
        let (matrix, layout) = (self.matrix, self.matrix.layout);
        let (first, count) = match layout.shape.keep_queries {
            1 => (0, 1),
            _ => (self.queries.start, self.queries.len()),
        };
        let words = layout.bit_words as usize;
        if matrix.key_start == 0 && word < words {
            return Cover::of((first..first + count).map(|row| bits[row * words + word]));
        }
        Cover::of(
            (first..first + count).map(|row| matrix.keep_word(matrix.keep_row(bits, row), word)),
        )
    }

    /// Sets the states of the band's tiles, which are zero, and returns the summary of their row.
    #[inline]
    pub fn classify(&self, states: &mut [u32]) -> Row {
        let size = self.matrix.layout.tile_keys as usize;
        let mut row = Row::default();
        self.visit(|keys, is_full| {
            let (mut any, mut all) = (keys.len() as u32, keys.len() as u32);
            if !is_full {
                (any, all) =
                    words_of(&keys).map(|word| self.cover(word)).fold((0, 0), |sum, cover| {
                        (sum.0 + cover.any.count_ones(), sum.1 + cover.all.count_ones())
                    });
            }
            if any == 0 {
                return;
            }
            let (first, end) =
                (keys.start as u32 / size as u32, (keys.end as u32).div_ceil(size as u32));
            let (state, count) = match all as usize == keys.len() {
                true => (Tile::Full, &mut row.full),
                false => (Tile::Partial, &mut row.partial),
            };
            *count += end - first;
            let group = first as usize / TILES_PER_WORD;
            let bits = run_of_bits(&(2 * first as usize..2 * end as usize), group);
            states[group] |= bits & (0x5555_5555 * state as u32);
            row.first = if row.end == 0 { first } else { row.first };
            (row.end, row.listed, row.common) = (end, row.listed + any, row.common + all);
        });
        row.listed_if_it_pays(self.matrix.layout)
    }

    /// Writes the list of the band, which has `common` keys that all queries keep.
    #[inline]
    pub fn list(&self, common: usize, list: &mut [u32]) {
        let (common, others) = list.split_at_mut(common);
        let (mut common, mut others) = (common.iter_mut(), others.iter_mut());
        self.visit_words(|word, known| {
            let cover = known.unwrap_or_else(|| self.cover(word));
            for (bits, places) in [(cover.all, &mut common), (cover.mixed(), &mut others)] {
                ones(bits).zip(places).for_each(|(bit, key)| *key = (32 * word + bit) as u32);
            }
        });
    }
}

#[inline]
fn words_of(keys: &Range<usize>) -> Range<usize> {
    keys.start / 32..keys.end.div_ceil(32)
}
