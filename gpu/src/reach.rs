//! What the host knows of a mask without waiting for the device: how far its rows and columns can reach.

use hashaccel_core::{Mask, MaskShape};
use hashaccel_shaders::plan::TILE;

/// In every batch entry, a kept pair `(i, j)` has `low <= j - i <= high`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    low: i64,
    high: i64,
    queries: i64,
    keys: i64,
    /// The positions of packed queries, in all.
    pub q_rows: u64,
    /// The most key tiles that a window spans for a tile of queries, wherever its diagonal lies.
    window_tiles: u32,
}

impl Reach {
    pub fn new(mask: &Mask, shape: &MaskShape) -> Self {
        const FAR: i64 = Mask::LARGEST_OFFSET;
        let (queries, keys) = (shape.queries as i64, shape.keys as i64);
        let has = |flag: u64| mask.flags & flag != 0;
        let (least_offset, most_offset) = if has(Mask::BOTTOM_RIGHT) {
            let q_varies = mask.q_lengths.is_present() || mask.q_starts.is_present();
            let kv_varies = mask.kv_lengths.is_present() || mask.kv_starts.is_present();
            let least_queries = if q_varies { 0 } else { queries };
            let least_keys = if kv_varies { 0 } else { keys };
            (least_keys - queries, keys - least_queries)
        } else if mask.offsets.is_present() {
            (-FAR, FAR)
        } else {
            (mask.offset.clamp(-FAR, FAR), mask.offset.clamp(-FAR, FAR))
        };
        let is_window = has(Mask::LEFT) && has(Mask::RIGHT);
        let window_tiles = is_window.then(|| (mask.left + mask.right).div_ceil(TILE.into()) + 2);
        Self {
            low: if has(Mask::LEFT) { least_offset - mask.left as i64 } else { -queries },
            high: if has(Mask::RIGHT) { most_offset + mask.right as i64 } else { keys },
            queries,
            keys,
            q_rows: mask.q_rows,
            window_tiles: window_tiles.and_then(|tiles| tiles.try_into().ok()).unwrap_or(u32::MAX),
        }
    }

    /// The most key tiles that have work for a tile of queries.
    pub fn tiles(&self, query_tile: u32) -> u32 {
        self.span(query_tile, 1, [self.low, self.high], self.keys)
    }

    /// Likewise, the tiles of queries for `count` tiles of keys.
    pub fn query_tiles(&self, first_key_tile: u32, count: u32) -> u32 {
        self.span(first_key_tile, count, [-self.high, -self.low], self.queries)
    }

    fn span(&self, tile: u32, count: u32, [low, high]: [i64; 2], length: i64) -> u32 {
        let edge = |tile: u32, side: i64| (i64::from(tile * TILE) + side).clamp(0, length) as u32;
        let (first, end) = (edge(tile, low), edge(tile + count, high));
        let window_tiles = self.window_tiles.saturating_add(count - 1);
        end.div_ceil(TILE).saturating_sub(first / TILE).min(window_tiles)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use bytemuck::Zeroable;
    use hashaccel_core::plan::Bounds;
    use hashaccel_core::{DType, Tensor};

    use super::*;

    /// Tries every mix of these sides, offsets and lengths against core's definition.
    #[test]
    fn no_row_or_column_has_more_tiles_than_its_reach() {
        const SIDES: [u64; 6] = [0, 1, 2, 64, 130, (1 << 61) - 1];
        const OFFSETS: [i64; 7] = [i64::MIN, -200, -1, 0, 63, 300, i64::MAX];
        const LENGTHS: [i64; 3] = [1, 200, 330];
        let shape = MaskShape { batch: 1, queries: 400, keys: 700, ..MaskShape::zeroed() };
        for mut number in 0..8 * 6 * 6 * 7 * 8 * 4 * 4 {
            let mut pick = |count: usize| (number % count, number /= count).0;
            let mut part = |values: &'static [i64]| {
                values.get(pick(values.len() + 1)).map_or(Tensor::ABSENT, |value| Tensor {
                    address: std::ptr::from_ref(value) as u64,
                    dtype: DType::I64,
                    ..Tensor::ABSENT
                })
            };
            let mask = Mask {
                offsets: part(&OFFSETS),
                q_lengths: part(&LENGTHS),
                kv_lengths: part(&LENGTHS),
                flags: pick(8) as u64,
                left: SIDES[pick(6)],
                right: SIDES[pick(6)],
                offset: OFFSETS[pick(7)],
                ..Mask::zeroed()
            };
            // SAFETY: each part is one integer on the host.
            let (bounds, ..) = unsafe { Bounds::new(&mask, &shape, 0) };
            let (reach, size) = (Reach::new(&mask, &shape), TILE as usize);
            let mut first_rows = BTreeMap::new();
            for tile in 0..bounds.queries.div_ceil(TILE) {
                let first = tile as usize * size;
                let keys = bounds.keys_of(first..(first + size).min(bounds.queries as usize));
                let end = if keys.is_empty() { 0 } else { keys.end.div_ceil(size) };
                let columns = (keys.start / size) as u32..end as u32;
                assert!(columns.len() <= reach.tiles(tile) as usize, "tile {tile} of {mask:?}");
                for column in columns {
                    for count in [1, 4] {
                        let group = column - column % count;
                        let first = *first_rows.entry((group, count)).or_insert(tile);
                        let most = reach.query_tiles(group, count);
                        assert!(tile - first < most, "column {column} of {mask:?}");
                    }
                }
            }
        }
    }
}
