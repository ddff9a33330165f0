//! Packed sequences, pages, decoding and plans that are updated, and the faults of their arrays.

use std::ops::Range;

use fastrand::Rng;
use hashaccel::{Device, ErrorKind, Offset, PlanOptions};
use hashaccel_core::DType;

use super::draw::{self, FLOATS};
use super::draw_mask::packed_bits;
use super::solve::{causal, check_forward, line, solve};
use super::{Arrangement, Dense, MaskParts, Packing, Pages, Problem, Sizes, Staged, spoil};
use crate::guarded::Place;
use crate::{Outcome, list_cases, require, same_rows};

list_cases!("attention::serving":
    quick [
        a_few_packed_and_paged_problems_equal_the_reference,
        a_length_or_start_out_of_range_is_masked_and_reported,
        a_page_out_of_range_is_masked_and_reported,
        one_plan_follows_a_draft_tree_over_a_growing_cache,
    ]
    long [
        packed_and_paged_problems_equal_the_reference,
        decoding_from_long_caches_equals_the_reference,
    ]
);

fn random_problems(device: &Device, seeds: Range<u64>) -> Outcome {
    seeds.into_iter().try_for_each(|seed| {
        let random = &mut Rng::with_seed(seed);
        let mut problem = draw::problem(random);
        draw::serve(&mut problem, random);
        if seed % 2 == 0 {
            spoil::forward(&mut problem, random);
        }
        solve(device, &problem, Arrangement::Scattered(seed), seed).map(drop)
    })
}

fn a_few_packed_and_paged_problems_equal_the_reference(device: &Device) -> Outcome {
    random_problems(device, 800..810)
}

fn packed_and_paged_problems_equal_the_reference(device: &Device) -> Outcome {
    random_problems(device, 900..960)
}

/// A backend splits these keys among its workers, some of whom get none that are kept.
fn decoding_from_long_caches_equals_the_reference(device: &Device) -> Outcome {
    for (seed, queries) in (0..).zip([1, 1, 1, 4]) {
        let random = &mut Rng::with_seed(seed);
        let sizes = Sizes { batch: 3, heads: 4, ..Sizes::single(queries, 9000, 16) };
        let mut problem = Problem::normal(sizes, FLOATS[seed as usize % 3], random);
        problem.mask = causal(Offset::BottomRight);
        problem.mask.left = (seed == 1).then_some(3000);
        problem.mask.kv_lengths = Some(line(DType::I32, &[8999.0, 0.0, 130.0]));
        draw::decorate(&mut problem, random);
        problem.sinks = (seed > 0).then(|| line(DType::F32, &[9.0, 0.0, -3.0, f64::NEG_INFINITY]));
        draw::page(&mut problem, [16, 1, 1000, 7][seed as usize], random);
        spoil::bias_and_padding(&mut problem, random);

        let mut staged = Staged::new(&problem, device, Place::Device, Arrangement::Packed)?;
        staged.add_statistics(true, true)?;
        let run =
            || staged.run(None).map_err(Into::into).and_then(|()| check_forward(&problem, &staged));
        let first = run().map_err(|stop| stop.within(format!("seed {seed}")))?;
        same_rows("a second run", &run()?.values, &first.values)?;
    }
    Ok(())
}

fn require_error(result: hashaccel::Result<()>, text: &str, what: &str) -> Outcome {
    let is_named = result.as_ref().is_err_and(|error| {
        error.kind() == ErrorKind::InvalidArgument && error.message().contains(text)
    });
    require!(is_named, "{what} gave {result:?}, which does not name {text}");
    Ok(())
}

fn a_length_or_start_out_of_range_is_masked_and_reported(device: &Device) -> Outcome {
    const WIDE: f64 = 4_294_967_297.0;
    let sizes = Sizes { batch: 3, ..Sizes::single(5, 9, 4) };
    let given = |values: &[f64]| Some(line(DType::I64, values));
    let packed = |starts: [f64; 4]| Some(Packing { starts: line(DType::I64, &starts), rows: 12 });
    let (none, keep) = (MaskParts::default, || Some(line(DType::BOOL, &[1.0, 0.0])));
    let masks = [
        ("q_lengths", MaskParts { q_lengths: given(&[3.0, 6.0, 5.0]), ..none() }),
        ("q_lengths", MaskParts { q_lengths: given(&[3.0, -1.0, 5.0]), ..none() }),
        ("kv_lengths", MaskParts { kv_lengths: given(&[3.0, 10.0, 5.0]), ..none() }),
        ("kv_lengths", MaskParts { kv_lengths: given(&[3.0, WIDE, 5.0]), ..none() }),
        ("q_starts", MaskParts { packed_queries: packed([-1.0, 2.0, 4.0, 9.0]), ..none() }),
        ("q_starts", MaskParts { packed_queries: packed([0.0, 2.0, 8.0, 12.0]), ..none() }),
        ("q_starts", MaskParts { packed_queries: packed([0.0, 4.0, 9.0, 13.0]), ..none() }),
        ("kv_starts", MaskParts { packed_keys: packed([0.0, 4.0, 9.0, 8.0]), ..none() }),
        ("kv_starts", MaskParts { packed_keys: packed([0.0, 0.0, WIDE, WIDE + 2.0]), ..none() }),
        (
            "kv_lengths",
            MaskParts {
                kv_lengths: given(&[3.0]),
                packed_keys: packed([0.0, 4.0, 6.0, 9.0]),
                ..none()
            },
        ),
        ("key_starts", MaskParts { key_starts: given(&[9.0, 10.0, 0.0]), keep: keep(), ..none() }),
        ("key_starts", MaskParts { key_starts: given(&[-1.0, 3.0, 0.0]), keep: keep(), ..none() }),
    ];
    for (index, (name, mask)) in masks.into_iter().enumerate() {
        let problem =
            Problem { mask, ..Problem::normal(sizes, DType::F32, &mut Rng::with_seed(1)) };
        let run = || {
            let on_host = Staged::new(&problem, device, Place::Host, Arrangement::Packed)?;
            let before = on_host.output()?;
            require_error(on_host.run(None), &format!("{name}["), "a call on host arrays")?;
            same_rows("the output of a refused call", &on_host.output()?.values, &before.values)?;

            let on_device = Staged::new(&problem, device, Place::Device, Arrangement::Packed)?;
            on_device.run(None)?;
            require_error(device.wait(), name, "the next wait")?;
            check_forward(&problem, &on_device)
        };
        run().map_err(|stop| stop.within(format!("mask {index}")))?;
    }
    Ok(())
}

fn a_page_out_of_range_is_masked_and_reported(device: &Device) -> Outcome {
    // The last would be page 1 if it were cut to 32 bits.
    let tables = [(1, -1.0), (70, 8.0), (3, 4_294_967_297.0)];
    for ((queries, bad), dtype) in
        tables.into_iter().flat_map(|t| [(t, DType::F32), (t, DType::BF16)])
    {
        let sizes = Sizes { batch: 2, heads: 2, ..Sizes::single(queries, 150, 8) };
        let mut problem = Problem::normal(sizes, dtype, &mut Rng::with_seed(1));
        let table = Dense::of([1, 1, 2, 3], DType::I64, &[7.0, 1.0, 4.0, 0.0, bad, 2.0]);
        problem.pages = Some(Pages { table, count: 8, size: 50 });

        let on_host = Staged::new(&problem, device, Place::Host, Arrangement::Packed)?;
        require_error(on_host.run(None), &format!("page_table[1, 1] is {bad}"), "a host's table")?;
        check_forward(&problem, &on_host)?;

        let on_device = Staged::new(&problem, device, Place::Device, Arrangement::Packed)?;
        on_device.run(Some(&on_device.plan()?))?;
        require_error(device.wait(), "page_table", "the next wait")?;
        check_forward(&problem, &on_device)?;

        // The page shares its tiles with kept keys, but has none itself.
        let outside = |[.., j]: [usize; 4]| f64::from(j / 50 != 1);
        problem.mask.keep = Some(Dense::new([1, 1, 1, 150], DType::BOOL, outside));
        (0..4).try_for_each(|seed| solve(device, &problem, Arrangement::Packed, seed).map(drop))?;
    }
    Ok(())
}

/// Each query is a node of a random tree, and keeps the cache, its ancestors and itself.
fn draft(batch: usize, nodes: usize, keys: usize, random: &mut Rng) -> Problem {
    let sizes = Sizes { batch, heads: 4, kv_heads: 2, ..Sizes::single(nodes, keys, 8) };
    let mut problem = Problem::normal(sizes, DType::BF16, random);
    let mut tree = Dense::zeros([batch, 1, nodes, nodes.next_multiple_of(8)], DType::BOOL);
    for (entry, node) in (0..batch).flat_map(|entry| (0..nodes).map(move |node| (entry, node))) {
        let ancestors = tree.row([entry, 0, random.usize(..=node)]).to_vec();
        tree.row_mut([entry, 0, node]).copy_from_slice(&ancestors);
        tree.row_mut([entry, 0, node])[node] = 1.0;
    }
    let cached = Dense::new([1, 1, 1, batch], DType::I32, |_| random.usize(..=keys - nodes) as f64);
    problem.mask.keep_bits = Some(packed_bits(&tree));
    problem.mask.key_starts = Some(cached);
    draw::page(&mut problem, 16, random);
    problem
}

fn one_plan_follows_a_draft_tree_over_a_growing_cache(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(1);
    let problems = [(1, 1, 9), (4, 21, 700), (2, 7, 100), (3, 20, 400), (5, 7, 100)]
        .map(|(batch, nodes, keys)| draft(batch, nodes, keys, random));
    let stage = |problem| Staged::new(problem, device, Place::Device, Arrangement::Packed);
    let mut steps = problems.iter().map(stage).collect::<Outcome<Vec<_>>>()?;
    let too_large = steps.remove(4);

    let mut plan =
        steps[0].plan_with(PlanOptions::new().max_batch(4).max_queries(21).max_keys(700))?;
    let bytes = plan.tiles()?.bytes;
    // Nothing waits between the steps, so each update must keep its place in the queue.
    for step in &steps {
        step.update(&mut plan)?;
        step.run(Some(&plan))?;
    }
    require_error(too_large.update(&mut plan), "too small", "an update past the plan's room")?;
    require_error(steps[1].run(Some(&plan)), "too small", "a call larger than the plan's mask")?;
    steps[3].run(Some(&plan))?;
    for (index, (problem, step)) in problems.iter().zip(&steps).enumerate() {
        check_forward(problem, step).map_err(|stop| stop.within(format!("step {index}")))?;
    }
    same_rows("the plan's bytes", &[plan.tiles()?.bytes], &[bytes])
}
