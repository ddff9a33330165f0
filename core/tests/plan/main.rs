//! A plan covers exactly the pairs that its mask keeps, in memory that follows from its shape.

mod definition;
mod drawn;

use fastrand::Rng;
use hashaccel_core::plan::{self, Layout, List, Plan, Tile};
use hashaccel_core::{ErrorKind, MaskShape};

use crate::definition::Entry;
use crate::drawn::Drawn;

/// How many tiles had each state, and how many rows had lists.
#[derive(Debug, Default)]
struct Seen {
    states: [usize; 3],
    lists: usize,
}

fn check(seed: u64, drawn: &Drawn, layout: &Layout, seen: &mut Seen) {
    let mut random = Rng::with_seed(seed);
    let mut memory: Vec<u64> = (0..layout.bytes / 8).map(|_| random.u64(..)).collect();
    // SAFETY: the mask has the layout's shape, and `drawn` holds its arrays.
    let faults = unsafe { plan::build(layout, &drawn.mask(), &mut memory) };
    let (plan, mut expected_faults) = (Plan::new(layout, &memory), 0);
    for entry in 0..layout.shape.batch as usize {
        let (definition, bounds) = (Entry::new(drawn, entry), plan.pairs.bounds[entry]);
        expected_faults |= definition.faults;
        assert_eq!([bounds.queries, bounds.keys].map(|n| n as usize), definition.lengths, "{seed}");
        assert_eq!([bounds.q_start, bounds.kv_start].map(i64::from), definition.starts, "{seed}");
        assert_eq!(bounds.offset, definition.offset, "{seed}");
        for head in 0..layout.shape.heads as usize {
            let mut columns = vec![Vec::new(); layout.key_tiles as usize];
            for tile in 0..layout.query_tiles as usize {
                let kept: Vec<_> =
                    plan.pairs.queries_of(entry, tile).map(|i| definition.row(head, i)).collect();
                check_row(seed, &plan, [entry, head, tile], &kept, seen);
                plan.tiles(entry, head, tile)
                    .for_each(|(at, state)| columns[at].push((tile, state)));
            }
            let plane =
                &plan.columns[(entry * layout.shape.heads as usize + head) * columns.len()..];
            for (at, (tiles, column)) in columns.iter().zip(plane).enumerate() {
                assert_eq!(plan.query_tiles(entry, head, at).collect::<Vec<_>>(), *tiles, "{seed}");
                assert_eq!([column.first, column.end], extent(tiles), "{seed}");
            }
        }
    }
    assert_eq!(faults, expected_faults, "{seed}");
}

fn extent(tiles: &[(usize, Tile)]) -> [u32; 2] {
    tiles
        .first()
        .zip(tiles.last())
        .map_or([0; 2], |(first, last)| [first.0 as u32, last.0 as u32 + 1])
}

/// The bits that each query has for these keys.
fn bits_of(kept: &[Vec<bool>], keys: impl Iterator<Item = usize> + Clone) -> Vec<u128> {
    let bits = |row: &Vec<bool>| keys.clone().zip(0..).map(|(j, n)| u128::from(row[j]) << n).sum();
    kept.iter().map(bits).collect()
}

fn state_of(bits: &[u128], keys: usize) -> Tile {
    match bits.iter().map(|bits| bits.count_ones() as usize).sum() {
        0 => Tile::Empty,
        pairs if pairs == bits.len() * keys => Tile::Full,
        _ => Tile::Partial,
    }
}

fn check_row(seed: u64, plan: &Plan<'_>, place: [usize; 3], kept: &[Vec<bool>], seen: &mut Seen) {
    let ([entry, head, tile], layout) = (place, plan.pairs.layout);
    let (queries, size) = (plan.pairs.queries_of(entry, tile), layout.tile_keys as usize);
    let (mut tiles, mut bits) = (Vec::new(), vec![u128::MAX; kept.len()]);
    for key_tile in 0..layout.key_tiles as usize {
        let keys = plan.pairs.keys_of(entry, key_tile);
        plan.pairs.tile(entry, head, queries.clone(), key_tile, &mut bits);
        assert_eq!(bits, bits_of(kept, keys.clone()), "{seed}: tile {key_tile} of {place:?}");
        let state = state_of(&bits, keys.len());
        seen.states[state as usize] += 1;
        tiles.extend((state != Tile::Empty).then_some((key_tile, state)));
    }
    assert_eq!(plan.tiles(entry, head, tile).collect::<Vec<_>>(), tiles, "{seed}: {place:?}");
    let row = plan.rows[plan.row_index(entry, head, tile)];
    let full = tiles.iter().filter(|tile| tile.1 == Tile::Full).count();
    assert_eq!([row.first, row.end], extent(&tiles), "{seed}");
    assert_eq!([row.partial, row.full], [tiles.len() - full, full].map(|n| n as u32), "{seed}");

    let all_keys = 0..plan.pairs.bounds[entry].keys;
    let (common, others): (Vec<u32>, Vec<u32>) = all_keys
        .filter(|&j| kept.iter().any(|row| row[j as usize]))
        .partition(|&j| kept.iter().all(|row| row[j as usize]));
    let keys = [&common[..], &others].concat();
    let Some(list) = plan.list(entry, head, tile) else {
        let halves_the_work = tiles.len() >= 4 && 2 * keys.len().div_ceil(size) <= tiles.len();
        assert!(!halves_the_work || keys.len() > layout.list_keys as usize, "{seed}: {place:?}");
        return;
    };
    seen.lists += 1;
    assert_eq!(list, List { keys: &keys, common: common.len() }, "{seed}: {place:?}");
    assert!(row.steps(size) == list.tiles(size) && row.steps(size) < tiles.len(), "{seed}");
    for (keys, state) in (0..list.tiles(size)).map(|tile| list.tile(tile, size)) {
        plan.pairs.listed(entry, head, queries.clone(), keys, &mut bits);
        assert_eq!(bits, bits_of(kept, keys.iter().map(|&j| j as usize)), "{seed}: {place:?}");
        assert_eq!(state, state_of(&bits, keys.len()), "{seed}: {place:?}");
    }
}

#[test]
fn a_plan_covers_exactly_the_kept_pairs() {
    let mut seen = Seen::default();
    for seed in 0..1500 {
        let (queries, keys) =
            [(0..4, 0..40), (1..70, 1..600), (1..12, 500..3000)][seed as usize % 3].clone();
        let (drawn, mut random) = (Drawn::new(seed, queries, keys), Rng::with_seed(!seed));
        let layout = Layout::new(drawn.shape, random.u32(1..50), 32 << random.u32(..3)).unwrap();
        check(seed, &drawn, &layout, &mut seen);
    }
    assert!(seen.states.iter().all(|&tiles| tiles > 5000) && seen.lists > 1000, "{seen:?}");
}

#[test]
fn a_plan_has_room_for_every_shape_that_it_holds() {
    let shapes: Vec<_> = (0..1500).map(|seed| Drawn::new(seed, 0..9, 0..9).shape).collect();
    let mut held = 0;
    for scale in [1, 37, 20_000] {
        let scaled = |shape: &MaskShape| {
            let rows = |rows: u64| if rows == shape.queries { rows * scale } else { rows };
            let shape = MaskShape {
                queries: shape.queries * scale,
                keys: shape.keys * scale,
                keep_queries: rows(shape.keep_queries),
                keep_keys: shape.keep_keys * scale,
                top_k_queries: rows(shape.top_k_queries),
                ..*shape
            };
            Layout::new(shape, 48, 128).unwrap()
        };
        let layouts: Vec<_> = shapes.iter().map(scaled).collect();
        for large in &layouts[..300] {
            let room = large.room().unwrap();
            for small in
                layouts.iter().filter(|small| large.shape.check_holds(&small.shape).is_ok())
            {
                assert_eq!(large.reshaped(small.shape, room).ok(), Some(*small), "{large:?}");
                held += usize::from(!small.has_only_bounds());
            }
        }
    }
    assert!(held > 2000, "{held}");
}

#[test]
fn a_plan_that_is_too_small_says_in_what() {
    let made = MaskShape { batch: 2, heads: 1, queries: 10, keys: 20, ..MaskShape::default() };
    for (mask, words) in [
        (MaskShape { keys: 21, ..made }, "has 21 keys, and the plan was made for 20"),
        (MaskShape { span_heads: 1, ..made }, "has spans, and the plan was made without"),
    ] {
        let error = made.check_holds(&mask).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.message().contains(words));
    }
}

#[test]
fn top_k_with_a_bias_per_key_takes_memory_in_proportion_to_the_length() {
    let bytes = |length| {
        let shape =
            MaskShape { batch: 1, heads: 1, queries: length, keys: length, ..Default::default() };
        let top_k = MaskShape { top_k: 2048, top_k_heads: 1, top_k_queries: 1, ..shape };
        let [with, without] = [top_k, shape].map(|shape| Layout::new(shape, 64, 64).unwrap());
        with.room().unwrap() - without.room().unwrap()
    };
    assert_eq!(bytes(1 << 20), 32 * bytes(1 << 15));
    assert!(bytes(1 << 20) < 160 << 20);
}
