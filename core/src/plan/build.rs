//! Making a plan on the host. The steps that cost time work a row at a time, for threads to share.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::view::run_of_bits;
use super::{Bounds, Layout, Pairs, Row, TILES_PER_WORD, Tile};
use crate::{Mask, Tensor};

/// What `q_ids` holds for a negative id, or past the length.
pub const NO_QUERY: i64 = -1;
/// What `kv_ids` holds there. It differs, so that equal ids are always kept.
pub const NO_KEY: i64 = -2;

/// The ids of one tile within the length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct IdRange {
    /// The least id that is not negative, or `i64::MAX`.
    pub least: i64,
    /// The greatest id, or -1 if that is less.
    pub greatest: i64,
    /// 1 if any id is negative, or else 0.
    pub has_negative: u64,
}

/// The sections of a plan that [`Pairs`] reads.
#[derive(Debug)]
pub struct PartsMut<'a> {
    pub layout: &'a Layout,
    pub bounds: &'a mut [Bounds],
    pub q_ids: &'a mut [i64],
    pub kv_ids: &'a mut [i64],
    pub q_ranges: &'a mut [IdRange],
    pub kv_ranges: &'a mut [IdRange],
    pub bits: &'a mut [u32],
}

/// Splits a plan's memory into its parts, its `rows` and its `states`.
pub fn split<'a>(
    layout: &'a Layout,
    memory: &'a mut [u64],
) -> (PartsMut<'a>, &'a mut [Row], &'a mut [u32]) {
    fn take<'a, T: Pod>(bytes: &mut &'a mut [u8], elements: usize) -> &'a mut [T] {
        let used = elements * size_of::<T>();
        let (section, rest) = core::mem::take(bytes).split_at_mut(used.next_multiple_of(16));
        *bytes = rest;
        bytemuck::cast_slice_mut(&mut section[..used])
    }
    let bytes = &mut bytemuck::cast_slice_mut::<u64, u8>(memory);
    let shape = &layout.shape;
    let with_ids = (shape.segments * shape.batch) as usize;
    let parts = PartsMut {
        layout,
        bounds: take(bytes, shape.batch as usize),
        q_ids: take(bytes, with_ids * shape.queries as usize),
        kv_ids: take(bytes, with_ids * shape.keys as usize),
        q_ranges: take(bytes, with_ids * layout.query_tiles as usize),
        kv_ranges: take(bytes, with_ids * layout.key_tiles as usize),
        bits: take(bytes, layout.bit_rows() * layout.bit_words as usize),
    };
    let rows = take(bytes, layout.tile_rows());
    (parts, rows, take(bytes, layout.tile_rows() * layout.state_words as usize))
}

/// Makes the whole plan on this thread, and returns the faults.
///
/// # Safety
/// The mask has the layout's shape, and lies in readable host memory.
pub unsafe fn build(layout: &Layout, mask: &Mask, memory: &mut [u64]) -> u32 {
    let (mut parts, rows, states) = split(layout, memory);
    // SAFETY: the caller's promise.
    let faults = unsafe { parts.resolve(mask) };
    for (row, words) in parts.bits.chunks_mut(layout.bit_words.max(1) as usize).enumerate() {
        // SAFETY: the caller's promise.
        unsafe { pack_row(layout, &mask.keep, row, words) };
    }
    let (pairs, words) = (parts.pairs(), layout.state_words as usize);
    for (index, row) in rows.iter_mut().enumerate() {
        *row = pairs.classify_row(index, &mut states[index * words..][..words]);
    }
    faults
}

impl PartsMut<'_> {
    /// Fills every part but `bits`, and returns the faults.
    ///
    /// # Safety
    /// As for [`build`].
    pub unsafe fn resolve(&mut self, mask: &Mask) -> u32 {
        let layout = self.layout;
        let mut faults = 0;
        for entry in 0..self.bounds.len() {
            // SAFETY: the caller's promise.
            let (bounds, _, fault) = unsafe { Bounds::new(mask, &layout.shape, entry) };
            self.bounds[entry] = bounds;
            faults |= fault;
            if layout.shape.segments == 0 {
                continue;
            }
            let side = |from: &Tensor, ids: &mut [i64], length: u32, none: i64| {
                let (given, past) = ids.split_at_mut(length as usize);
                for (at, id) in given.iter_mut().enumerate() {
                    // SAFETY: the caller's promise.
                    let read = unsafe { from.integer([entry, at, 0, 0]) };
                    *id = if read < 0 { none } else { read };
                }
                past.fill(none);
            };
            let q_ids = share(self.q_ids, entry, layout.shape.queries);
            side(&mask.q_segments, q_ids, bounds.queries, NO_QUERY);
            let q_ranges = share(self.q_ranges, entry, layout.query_tiles as u64);
            id_ranges(&q_ids[..bounds.queries as usize], layout.tile_queries, q_ranges);
            let kv_ids = share(self.kv_ids, entry, layout.shape.keys);
            side(&mask.kv_segments, kv_ids, bounds.keys, NO_KEY);
            let kv_ranges = share(self.kv_ranges, entry, layout.key_tiles as u64);
            id_ranges(&kv_ids[..bounds.keys as usize], layout.tile_keys, kv_ranges);
        }
        faults
    }

    pub fn pairs(&self) -> Pairs<'_> {
        let Self { layout, bounds, q_ids, kv_ids, q_ranges, kv_ranges, bits } = self;
        Pairs { layout, bounds, q_ids, kv_ids, q_ranges, kv_ranges, bits }
    }
}

fn share<T>(section: &mut [T], entry: usize, each: u64) -> &mut [T] {
    &mut section[entry * each as usize..][..each as usize]
}

fn id_ranges(ids: &[i64], tile: u32, ranges: &mut [IdRange]) {
    ranges.fill(IdRange { least: i64::MAX, greatest: -1, has_negative: 0 });
    for (range, ids) in ranges.iter_mut().zip(ids.chunks(tile as usize)) {
        for &id in ids {
            range.least = if id < 0 { range.least } else { range.least.min(id) };
            range.greatest = range.greatest.max(id);
            range.has_negative |= (id < 0) as u64;
        }
    }
}

/// Packs row `row` of `bits` from the dense mask. Bits past the last key are zero.
///
/// # Safety
/// `keep` has the layout's shape, and lies in readable host memory.
#[inline]
pub unsafe fn pack_row(layout: &Layout, keep: &Tensor, row: usize, words: &mut [u32]) {
    let (heads, queries) = (layout.shape.heads as usize, layout.shape.keep_queries as usize);
    let first =
        keep.at([row / queries / heads, row / queries % heads, row % queries, 0]) as *const u8;
    let (keys, stride) = (layout.shape.keys as usize, keep.strides[3] as isize);
    let whole = if stride == 1 { keys / 32 } else { 0 };
    for (index, word) in words[..whole].iter_mut().enumerate() {
        // SAFETY: the caller's promise, for keys under `keys`.
        *word = nonzero_bytes(unsafe { first.cast::<[u8; 32]>().add(index).read() });
    }
    for (index, word) in words.iter_mut().enumerate().skip(whole) {
        let columns = (keys - 32 * index).min(32);
        // SAFETY: as above.
        let kept = |bit| unsafe { *first.offset((32 * index + bit) as isize * stride) != 0 };
        *word = (0..columns).fold(0, |word, bit| word | (kept(bit) as u32) << bit);
    }
}

/// A bit for each byte that is not zero.
#[inline]
fn nonzero_bytes(bytes: [u8; 32]) -> u32 {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    // SAFETY: the target has SSE2.
    unsafe {
        use core::arch::x86_64::{__m128i, _mm_cmpeq_epi8, _mm_movemask_epi8, _mm_setzero_si128};
        let zeros = |half| _mm_movemask_epi8(_mm_cmpeq_epi8(half, _mm_setzero_si128())) as u32;
        let [low, high]: [__m128i; 2] = bytemuck::cast(bytes);
        !(zeros(low) | zeros(high) << 16)
    }
    #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
    u32::from_le_bytes(bytemuck::cast::<_, [u64; 4]>(bytes).map(|octet| {
        const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
        let octet = u64::from_le(octet);
        let tops = (((octet & LOW) + LOW) | octet) & !LOW;
        (tops.wrapping_mul(0x0002_0408_1020_4081) >> 56) as u8
    }))
}

impl Pairs<'_> {
    /// Fills the states of row `row` of `rows`, and returns its summary.
    #[inline]
    pub fn classify_row(&self, row: usize, states: &mut [u32]) -> Row {
        let layout = self.layout;
        let (plane, tile) = (row / layout.query_tiles as usize, row % layout.query_tiles as usize);
        let (entry, head) =
            (plane / layout.shape.heads as usize, plane % layout.shape.heads as usize);
        states.fill(0);
        let mut summary = Row::default();
        let queries = self.queries_of(entry, tile);
        let reach = if queries.is_empty() { 0..0 } else { self.bounds[entry].keys_of(queries) };
        if reach.is_empty() {
            return summary;
        }
        let size = layout.tile_keys as usize;
        for key_tile in reach.start / size..reach.end.div_ceil(size) {
            let state = self.classify(entry, head, tile, key_tile);
            if state == Tile::Empty {
                continue;
            }
            states[key_tile / TILES_PER_WORD] |= (state as u32) << (key_tile % TILES_PER_WORD * 2);
            summary.first = if summary.end == 0 { key_tile as u32 } else { summary.first };
            summary.end = key_tile as u32 + 1;
            summary.partial += (state == Tile::Partial) as u32;
            summary.full += (state == Tile::Full) as u32;
        }
        summary
    }

    /// The state of a tile of which the bounds keep at least one pair.
    #[inline]
    fn classify(&self, entry: usize, head: usize, query_tile: usize, key_tile: usize) -> Tile {
        let (queries, keys) = (self.queries_of(entry, query_tile), self.keys_of(entry, key_tile));
        let mut ids_agree = true;
        if !self.q_ranges.is_empty() {
            let q = self.q_ranges[entry * self.layout.query_tiles as usize + query_tile];
            let kv = self.kv_ranges[entry * self.layout.key_tiles as usize + key_tile];
            if q.least > kv.greatest || kv.least > q.greatest {
                return Tile::Empty;
            }
            ids_agree = q == kv && q.least == q.greatest && q.has_negative == 0;
        }
        let rest_keep_all = ids_agree && self.bounds[entry].keeps_all(&queries, &keys);
        match self.classify_bits(entry, head, &queries, &keys) {
            Tile::Empty => Tile::Empty,
            state if rest_keep_all => state,
            Tile::Full if ids_agree => Tile::Partial,
            _ => self.classify_by_pairs(entry, head, queries, keys),
        }
    }

    /// The state that the dense mask alone gives a tile.
    #[inline]
    fn classify_bits(
        &self,
        entry: usize,
        head: usize,
        queries: &Range<usize>,
        keys: &Range<usize>,
    ) -> Tile {
        if self.bits.is_empty() {
            return Tile::Full;
        }
        let rows = if self.layout.shape.keep_queries == 1 { 1 } else { queries.len() };
        let (first, each) =
            (self.bit_row_start(entry, head, queries.start), self.layout.bit_words as usize);
        let (mut kept, mut dropped) = (0, 0);
        for word in keys.start / 32..keys.end.div_ceil(32) {
            let column = (0..rows).map(|row| self.bits[first + row * each + word]);
            let (any, all) = column.fold((0, !0), |(any, all), bits| (any | bits, all & bits));
            kept |= run_of_bits(keys, word) & any;
            dropped |= run_of_bits(keys, word) & !all;
        }
        match (kept, dropped) {
            (0, _) => Tile::Empty,
            (_, 0) => Tile::Full,
            _ => Tile::Partial,
        }
    }

    #[inline]
    fn classify_by_pairs(
        &self,
        entry: usize,
        head: usize,
        queries: Range<usize>,
        keys: Range<usize>,
    ) -> Tile {
        let (mut kept, mut dropped) = (0, 0);
        for query in queries {
            for word in keys.start / 32..keys.end.div_ceil(32) {
                let bits = self.word(entry, head, query, word);
                kept |= bits;
                dropped |= run_of_bits(&keys, word) & !bits;
            }
            if kept != 0 && dropped != 0 {
                return Tile::Partial;
            }
        }
        if kept == 0 { Tile::Empty } else { Tile::Full }
    }
}
