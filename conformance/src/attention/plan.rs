//! What a plan holds on every device.

use fastrand::Rng;
use hashaccel::Device;
use hashaccel_core::DType;
use hashaccel_core::plan::{Plan, Tile};

use super::{Arrangement, Problem, Sizes, Staged, draw};
use crate::guarded::Place;
use crate::{Outcome, inspected, list_cases, require, same_rows};

list_cases!("attention::plan":
    quick [a_plan_covers_exactly_the_kept_pairs]
    long [a_wide_plan_covers_exactly_the_kept_pairs]
);

fn a_wide_plan_covers_exactly_the_kept_pairs(device: &Device) -> Outcome {
    (0..12).try_for_each(|seed| {
        let random = &mut Rng::with_seed(seed);
        let sizes = Sizes::single(random.usize(1..70), random.usize(8000..18_000), 1);
        let mask = draw::mask(&sizes, random);
        let problem = Problem { mask, ..Problem::normal(sizes, DType::F32, random) };
        check_plan(device, &problem, seed).map_err(|stop| stop.within(format!("seed {seed}")))
    })
}

fn a_plan_covers_exactly_the_kept_pairs(device: &Device) -> Outcome {
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        let sizes = Sizes {
            batch: 2,
            heads: 2,
            ..Sizes::single(random.usize(1..280), random.usize(1..600), 1)
        };
        let problem = Problem {
            mask: draw::mask(&sizes, random),
            ..Problem::normal(sizes, DType::F32, random)
        };
        check_plan(device, &problem, seed)
            .map_err(|stop| stop.within(format!("seed {seed}, {sizes:?}")))?;
    }
    Ok(())
}

fn check_plan(device: &Device, problem: &Problem, seed: u64) -> Outcome {
    let built =
        Staged::new(problem, device, Place::Device, Arrangement::Scattered(seed))?.plan()?;
    let (layout, memory) = inspected(built.inspect())?;
    let plan = Plan::new(&layout, &memory);
    let (shape, mut counts) = (layout.shape, [0; 3]);
    let rows = [1, shape.batch as usize, shape.heads as usize, layout.query_tiles as usize];
    for [_, entry, head, query_tile] in super::dense::indices(rows) {
        let call_head = head * (problem.sizes.heads / shape.heads as usize);
        let bounds = plan.pairs.bounds[entry];
        let kept_by = |i| problem.kept([entry, call_head, i]);
        let rows: Vec<_> = plan.pairs.queries_of(entry, query_tile).map(kept_by).collect();
        same_rows(
            "the lengths",
            &[(bounds.queries as usize, bounds.keys as usize)],
            &[problem.lengths(entry)],
        )?;
        let mut want = Vec::new();
        for key_tile in 0..layout.key_tiles as usize {
            let (queries, keys) =
                (plan.pairs.queries_of(entry, query_tile), plan.pairs.keys_of(entry, key_tile));
            let mut kept = 0;
            for (i, j) in queries.clone().flat_map(|i| keys.clone().map(move |j| (i, j))) {
                let bit = plan.pairs.word(entry, head, i, j / 32) >> (j % 32) & 1 == 1;
                require!(
                    bit == rows[i - queries.start].binary_search(&j).is_ok(),
                    "pair ({i}, {j}) has the bit {bit}"
                );
                kept += bit as usize;
            }
            let state = match kept {
                0 => Tile::Empty,
                _ if kept == queries.len() * keys.len() => Tile::Full,
                _ => Tile::Partial,
            };
            counts[state as usize] += 1;
            want.extend((state != Tile::Empty).then_some((key_tile, state)));
        }
        same_rows(
            "a row of tiles",
            &plan.tiles(entry, head, query_tile).collect::<Vec<_>>(),
            &want,
        )?;
    }
    let tiles = built.tiles()?;
    same_rows(
        "the count of empty, partial and full tiles",
        &[tiles.empty, tiles.partial, tiles.full],
        &counts,
    )
}
