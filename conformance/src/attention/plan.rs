//! What a plan holds on every device.

use std::ops::Range;

use fastrand::Rng;
use hashaccel::{Device, Mask, Offset, PlanOptions, Tensor};
use hashaccel_core::DType;
use hashaccel_core::plan::{List, Plan, Tile};

use super::dense::indices;
use super::{Arrangement, Dense, MaskParts, Problem, Sizes, Staged, draw};
use crate::guarded::Place;
use crate::{Outcome, inspected, list_cases, require, same_rows};

list_cases!("attention::plan":
    quick [
        a_plan_covers_exactly_the_kept_pairs,
        an_updated_plan_is_the_plan_of_its_new_mask,
        scattered_keys_make_tiles_of_their_own,
    ]
    long [a_wide_plan_covers_exactly_the_kept_pairs, rules_plan_a_million_tokens_in_under_a_gib]
);

fn a_plan_covers_exactly_the_kept_pairs(device: &Device) -> Outcome {
    check_drawn(device, 0..40, |random| Sizes {
        batch: 2,
        heads: 2,
        ..Sizes::single(random.usize(1..200), random.usize(1..700), 1)
    })
}

fn a_wide_plan_covers_exactly_the_kept_pairs(device: &Device) -> Outcome {
    check_drawn(device, 0..12, |random| {
        Sizes::single(random.usize(1..70), random.usize(8000..40_000), 1)
    })
}

fn check_drawn(device: &Device, seeds: Range<u64>, sizes: impl Fn(&mut Rng) -> Sizes) -> Outcome {
    seeds.into_iter().try_for_each(|seed| {
        let random = &mut Rng::with_seed(seed);
        let sizes = sizes(random);
        let problem = masked(sizes, draw::mask(&sizes, random));
        let plan =
            Staged::new(&problem, device, Place::Device, Arrangement::Scattered(seed))?.plan()?;
        check_plan(&plan, &problem).map_err(|stop| stop.within(format!("seed {seed}, {sizes:?}")))
    })
}

fn masked(sizes: Sizes, mask: MaskParts) -> Problem {
    Problem { mask, ..Problem::normal(sizes, DType::F32, &mut Rng::with_seed(0)) }
}

fn an_updated_plan_is_the_plan_of_its_new_mask(device: &Device) -> Outcome {
    let sizes = |batch, queries, keys| Sizes { batch, heads: 2, ..Sizes::single(queries, keys, 1) };
    let (rows, zeros) = ([2, 2, 150, 600], |dtype, shape| Dense::zeros(shape, dtype));
    let (ids, spans) =
        (|length| zeros(DType::I32, [1, 1, 2, length]), zeros(DType::I32, [2, 2, 1, 600]));
    let every_part = MaskParts {
        segments: Some((ids(150), ids(600))),
        spans: Some((spans.clone(), spans)),
        keep: Some(zeros(DType::BOOL, rows)),
        blocks: Some((zeros(DType::BOOL, rows), [1, 1])),
        top_k: Some(usize::MAX),
        top_k_bias: Some(zeros(DType::F32, rows)),
        ..Default::default()
    };
    let stage =
        |problem: &Problem| Staged::new(problem, device, Place::Device, Arrangement::Packed);
    let mut plan = stage(&masked(sizes(2, 150, 600), every_part))?.plan_with(PlanOptions::new())?;
    let bytes = plan.tiles()?.bytes;
    for seed in 100..124 {
        let random = &mut Rng::with_seed(seed);
        let sizes = sizes(random.usize(1..=2), random.usize(1..=150), random.usize(1..=580));
        let problem = masked(sizes, draw::mask(&sizes, random));
        stage(&problem)?.update(&mut plan)?;
        check_plan(&plan, &problem)
            .map_err(|stop| stop.within(format!("seed {seed}, {sizes:?}")))?;
        same_rows("the plan's bytes", &[plan.tiles()?.bytes], &[bytes])?;
    }
    Ok(())
}

fn scattered_keys_make_tiles_of_their_own(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(0);
    for (queries, keys, k) in [(1, 131_072, 2048), (300, 8192, 512)] {
        let bias: Vec<f32> = (0..keys).map(|_| random.f32()).collect();
        let mask = Mask::new().causal().offset(Offset::BottomRight);
        let mask = mask.top_k_by(k, Tensor::new(&bias, [keys]));
        let tiles =
            hashaccel::Plan::new(device, mask, [1, 1, queries, 1], [1, 1, keys, 1])?.tiles()?;
        let listed = (k as u64 + tiles.queries.min(queries as u64) - 1).div_ceil(tiles.keys);
        let most = listed * (queries as u64).div_ceil(tiles.queries);
        require!(
            tiles.partial + tiles.full == 0 && (1..=most).contains(&tiles.listed),
            "top-{k} of {keys} keys takes more than {most} listed tiles: {tiles:?}"
        );
    }
    Ok(())
}

/// Every rule at once. Spans are tighter than the window in the first half, and looser in the second.
fn rules_plan_a_million_tokens_in_under_a_gib(device: &Device) -> Outcome {
    const TOKENS: usize = 1 << 20;
    const LENGTH: usize = 1_000_000;
    const HALF: usize = TOKENS / 2;
    const DOCUMENT: usize = 9000;
    let each =
        |value: fn(usize) -> usize| (0..TOKENS).map(|at| value(at) as i32).collect::<Vec<_>>();
    let (ids, starts) = (each(|at| at / DOCUMENT), each(|_| 0));
    let (ends, length) = (each(|j| if j < HALF { j + 1001 } else { TOKENS }), [LENGTH as i32]);
    let mask = Mask::new().causal().window(Some(4095), None).offset(Offset::TopLeft);
    let mask = mask.q_lengths(&length).segments(&ids, &ids).spans(&starts, &ends);
    let keys_of = |i: usize| {
        let in_span = i.saturating_sub(1000).min(HALF);
        in_span.max(i.saturating_sub(4095)).max(i - i % DOCUMENT)..i + 1
    };

    let shape = [1, 1, TOKENS, 1];
    let tiles = hashaccel::Plan::new(device, mask, shape, shape)?.tiles()?;
    require!(tiles.bytes < 1 << 30, "the plan takes {} bytes", tiles.bytes);
    let (rows, size, mut any, mut all) = (tiles.queries as usize, tiles.keys as usize, 0, 0);
    for query in (0..LENGTH).step_by(rows) {
        let (first, last) = (keys_of(query), keys_of(LENGTH.min(query + rows) - 1));
        any += (last.end.div_ceil(size) - first.start / size) as u64;
        all += (first.end / size).saturating_sub(last.start.div_ceil(size)) as u64;
    }
    let counts = [tiles.partial, tiles.full, tiles.scattered];
    same_rows("the count of partial, full and scattered tiles", &counts, &[any - all, all, 0])
}

/// Holds a plan's pairs, tiles and lists, and all that it reports of them, to the definition.
fn check_plan(built: &hashaccel::Plan, problem: &Problem) -> Outcome {
    use hashaccel::Tile as Shown;
    let (layout, memory) = inspected(built.inspect())?;
    let (plan, shape) = (Plan::new(&layout, &memory), layout.shape);
    let (mut shown, mut listed) = (Vec::new(), 0);
    for [.., entry, head] in indices([1, 1, shape.batch as usize, shape.heads as usize]) {
        let bounds = plan.pairs.bounds[entry];
        let lengths = (bounds.queries as usize, bounds.keys as usize);
        same_rows("the lengths", &[lengths], &[problem.lengths(entry)])?;
        let call_head = head * (problem.sizes.heads / shape.heads as usize);
        let map = built.tile_map(entry, call_head)?;
        let mut columns = vec![Vec::new(); layout.key_tiles as usize];
        for tile in 0..layout.query_tiles as usize {
            let kept_by = |i| problem.kept([entry, call_head, i]);
            let kept: Vec<_> = plan.pairs.queries_of(entry, tile).map(kept_by).collect();
            let states = check_row(&plan, [entry, head, tile], &kept)?;
            let list = plan.list(entry, head, tile);
            listed += list.map_or(0, |list| list.tiles(layout.tile_keys as usize) as u64);
            for (at, state) in states.into_iter().enumerate() {
                columns[at].extend((state != Tile::Empty).then_some((tile, state)));
                shown.push(match state {
                    Tile::Empty => Shown::Empty,
                    _ if list.is_some() => Shown::Scattered,
                    Tile::Partial => Shown::Partial,
                    Tile::Full => Shown::Full,
                });
                same_rows("the map", &[map.tile(tile, at)], &shown[shown.len() - 1..])?;
            }
        }
        for (at, want) in columns.iter().enumerate() {
            same_rows("a column", &plan.query_tiles(entry, head, at).collect::<Vec<_>>(), want)?;
        }
    }
    let tiles = built.tiles()?;
    let count = |state| shown.iter().filter(|&&tile| tile == state).count() as u64;
    same_rows(
        "the count of empty, partial, full and scattered tiles",
        &[tiles.empty, tiles.partial, tiles.full, tiles.scattered],
        &[Shown::Empty, Shown::Partial, Shown::Full, Shown::Scattered].map(count),
    )?;
    same_rows("the count of listed tiles", &[tiles.listed], &[listed])
}

/// Checks a row of tiles whose queries keep these keys, and returns its states.
fn check_row(plan: &Plan<'_>, place: [usize; 3], kept: &[Vec<usize>]) -> Outcome<Vec<Tile>> {
    let ([entry, head, tile], pairs) = (place, &plan.pairs);
    let mut keepers = vec![0; pairs.bounds[entry].keys as usize];
    for (i, want) in pairs.queries_of(entry, tile).zip(kept) {
        let words: Vec<_> =
            (0..keepers.len().div_ceil(32)).map(|n| pairs.word(entry, head, i, n)).collect();
        let got: Vec<_> =
            (0..32 * words.len()).filter(|j| words[j / 32] >> (j % 32) & 1 == 1).collect();
        same_rows(&format!("the keys of query {i}"), &got, want)?;
        want.iter().for_each(|&j| keepers[j] += 1);
    }
    let state_of = |keepers: &[usize]| match keepers.iter().sum() {
        0 => Tile::Empty,
        all if all == keepers.len() * kept.len() => Tile::Full,
        _ => Tile::Partial,
    };
    let tiles = 0..pairs.layout.key_tiles as usize;
    let states: Vec<_> = tiles.map(|at| state_of(&keepers[pairs.keys_of(entry, at)])).collect();
    let want: Vec<_> =
        states.iter().copied().enumerate().filter(|tile| tile.1 != Tile::Empty).collect();
    same_rows("a row of tiles", &plan.tiles(entry, head, tile).collect::<Vec<_>>(), &want)?;

    if let Some(List { keys, common }) = plan.list(entry, head, tile) {
        let kept_by_any = (0..keepers.len() as u32).filter(|&j| keepers[j as usize] != 0);
        let (by_all, by_some): (Vec<_>, Vec<_>) =
            kept_by_any.partition(|&j| keepers[j as usize] == kept.len());
        same_rows("the listed keys that all queries keep", &keys[..common], &by_all)?;
        same_rows("the other listed keys", &keys[common..], &by_some)?;
    }
    Ok(states)
}
