//! What attention and its plans do on every device.

use fastrand::Rng;
use hashaccel::{Attention, Device, ErrorKind, Mask, Offset, Tensor};
use hashaccel_core::DType;
use hashaccel_core::plan::{Plan, Tile};

use super::draw::{self, FLOATS};
use super::{Arrangement, Dense, Diagonal, MaskParts, Problem, Sizes, Staged};
use crate::guarded::Place;
use crate::{Outcome, Stop, inspected, list_cases, require, same_rows};

list_cases!("attention":
    quick [
        small_cases_give_their_known_answers,
        a_huge_finite_bias_is_only_a_number,
        extreme_offsets_and_windows_do_not_overflow,
        empty_sizes_are_valid,
        a_zero_stride_repeats_its_element,
        a_length_out_of_range_is_masked_and_reported,
        views_equal_packed_copies_and_repeat_bit_for_bit,
        a_few_random_problems_equal_the_reference,
        a_plan_covers_exactly_the_kept_pairs,
    ]
    long [
        mask_rows_far_apart_are_reached,
        lengths_around_every_tile_size_equal_the_reference,
        every_kind_of_head_size_equals_the_reference,
        scores_up_to_100_stay_within_the_tolerance,
        random_problems_equal_the_reference,
        what_is_masked_has_no_effect,
        long_rows_and_many_heads_equal_the_reference,
    ]
);

/// Runs a problem, and holds it to the reference. The seed chooses the place, and mask or plan.
pub(super) fn solve(
    device: &Device,
    problem: &Problem,
    arrangement: Arrangement,
    seed: u64,
) -> Outcome<Dense> {
    let random = &mut Rng::with_seed(seed);
    let (place, planned) = (Place::random(random), random.bool());
    let run = || {
        let staged = Staged::new(problem, device, place, arrangement)?;
        staged.run(planned.then(|| staged.plan()).transpose()?.as_ref())?;
        let out = staged.output()?;
        problem.check(&out, 1).map(|()| out)
    };
    let (dtype, sizes) = (problem.q.dtype, problem.sizes);
    run().map_err(|stop| {
        stop.within(format!("seed {seed}, {dtype:?}, {sizes:?}, {place:?}, {arrangement:?}"))
    })
}

fn shared(offset: Offset) -> Option<Diagonal> {
    Some(Diagonal::Shared(offset))
}

pub(super) fn causal(offset: Offset) -> MaskParts {
    MaskParts { causal: true, offset: shared(offset), ..Default::default() }
}

/// Q and K are zero, so each row is the mean of the values that it keeps.
fn means(queries: usize, values: &[f64], dtype: DType, mask: MaskParts) -> Problem {
    let keys = values.len();
    Problem {
        sizes: Sizes::single(queries, keys, 1),
        q: Dense::of([1, 1, queries, 1], dtype, &[0.0]),
        k: Dense::of([1, 1, keys, 1], dtype, &[0.0]),
        v: Dense::of([1, 1, keys, 1], dtype, values),
        mask,
        bias: None,
        scale: None,
        out_type: dtype,
    }
}

/// Holds both the device and the reference to an answer worked out on paper.
fn expect(device: &Device, problem: &Problem, answer: &[f64]) -> Outcome {
    for (i, want) in answer.iter().enumerate() {
        let reference = problem.answer([0, 0, i])[0];
        require!(
            (reference - want).abs() < 1e-9,
            "the reference gives {reference} for row {i}, not {want}"
        );
    }
    (0..4).try_for_each(|seed| solve(device, problem, Arrangement::Packed, seed).map(drop))
}

fn small_cases_give_their_known_answers(device: &Device) -> Outcome {
    let keep = |rows: usize, flags: &[f64]| MaskParts {
        keep: Some(Dense::of([1, 1, rows, 2], DType::BOOL, flags)),
        ..Default::default()
    };
    let counting = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];
    for dtype in FLOATS {
        expect(device, &means(2, &[1.0, 3.0], dtype, keep(2, &[1.0, 1.0, 0.0, 0.0])), &[2.0, 0.0])?;
        expect(device, &means(2, &counting[..5], dtype, causal(Offset::BottomRight)), &[1.5, 2.0])?;
        expect(device, &means(2, &counting[..5], dtype, causal(Offset::TopLeft)), &[0.0, 0.5])?;
        let window = MaskParts { causal: true, left: Some(2), ..Default::default() };
        expect(device, &means(6, &counting, dtype, window), &[0.0, 0.5, 1.0, 2.0, 3.0, 4.0])?;

        let mut spoiled = means(1, &[5.0, f64::NAN], dtype, keep(1, &[1.0, 0.0]));
        spoiled.k.values[1] = f64::NAN;
        expect(device, &spoiled, &[5.0])?;
        spoiled.mask.keep = None;
        spoiled.bias = Some(Dense::of([1, 1, 1, 2], dtype, &[0.0, f64::NEG_INFINITY]));
        expect(device, &spoiled, &[5.0])?;
        spoiled.bias = Some(Dense::of([1, 1, 1, 2], dtype, &[f64::NEG_INFINITY]));
        expect(device, &spoiled, &[0.0])?;
    }
    Ok(())
}

fn a_huge_finite_bias_is_only_a_number(device: &Device) -> Outcome {
    let (least, most) = (f32::MIN as f64, f32::MAX as f64);
    let pairs = [
        ([least; 2], 2.0),
        ([most; 2], 2.0),
        ([least, most], 3.0),
        ([-1e30, least], 1.0),
        ([-200.0; 2], 2.0),
    ];
    for (dtype, (biases, answer)) in
        FLOATS.into_iter().flat_map(|dtype| pairs.map(|pair| (dtype, pair)))
    {
        // Each value fills whole tiles, so the largest score also changes between tiles.
        for run in [1, 300] {
            let values: Vec<f64> = (0..2 * run).map(|j| [1.0, 3.0][j / run]).collect();
            let mut problem = means(1, &values, dtype, MaskParts::default());
            problem.bias =
                Some(Dense::new([1, 1, 1, 2 * run], DType::F32, |[.., j]| biases[j / run]));
            require!((problem.answer([0; 3])[0] - answer).abs() < 1e-9, "the reference is wrong");
            solve(device, &problem, Arrangement::Packed, run as u64)?;
        }
    }
    Ok(())
}

fn extreme_offsets_and_windows_do_not_overflow(device: &Device) -> Outcome {
    let values: Vec<f64> = (0..70).map(f64::from).collect();
    let sides = [
        (None, Some(0)),
        (Some(0), None),
        (Some(u64::MAX), Some(u64::MAX)),
        (Some(1 << 32), Some(1 << 32)),
    ];
    for (seed, offset) in (0..).zip([i64::MIN, -(1 << 32) - 2, -3, 69, (1 << 32) + 5, i64::MAX]) {
        for (left, right) in sides {
            let mask = MaskParts {
                left,
                right,
                offset: shared(Offset::Keys(offset)),
                ..Default::default()
            };
            solve(device, &means(5, &values, DType::F32, mask), Arrangement::Packed, seed)?;
        }
    }
    Ok(())
}

fn empty_sizes_are_valid(device: &Device) -> Outcome {
    let some = Sizes { batch: 2, ..Sizes::single(3, 4, 8) };
    for sizes in
        [Sizes { keys: 0, ..some }, Sizes { queries: 0, ..some }, Sizes { batch: 0, ..some }]
    {
        for seed in 0..8 {
            let random = &mut Rng::with_seed(seed);
            let problem = Problem {
                mask: draw::mask(&sizes, random),
                ..Problem::normal(sizes, DType::F16, random)
            };
            solve(device, &problem, Arrangement::Packed, seed)?;
        }
    }
    Ok(())
}

fn a_zero_stride_repeats_its_element(device: &Device) -> Outcome {
    // Row i keeps keys 0 to i, of which the last feature of V counts up.
    let zero = |shape| Tensor::strided(&[0f32], shape, [0; 4], 0);
    let v = Tensor::strided(&[0f32, 2.0, 4.0], [2, 2, 3, 5], [0, 0, 1, 0], 0);
    let keep = Tensor::strided(&[0u8, 0, 1, 1, 1], [2, 4, 3, 3], [0, 0, 1, -1], 2);
    let bias = hashaccel::Bias::new().dense(Tensor::strided(&[7f32], [2, 2, 3, 3], [0; 4], 0));
    let attention = Attention::new(zero([2, 4, 3, 9]), zero([2, 2, 3, 9]), v);
    let out = attention.mask(Mask::new().keep(keep)).bias(bias).forward(device)?;
    let wrong =
        (0..out.len()).find(|&at| !(-1e-5..1e-5).contains(&(out[at] - (at / 5 % 3) as f32)));
    require!(out.len() == 120 && wrong.is_none(), "the output is {out:?}");
    Ok(())
}

fn mask_rows_far_apart_are_reached(device: &Device) -> Outcome {
    const APART: usize = 1 << 31;
    // The pages in between are never touched.
    let Ok(mut flags) = bytemuck::try_zeroed_vec::<u8>(2 * APART + 2) else {
        return Err(Stop::Skipped("the host cannot map 4 GiB".into()));
    };
    (flags[0], flags[APART], flags[2 * APART + 1]) = (1, 1, 1);
    let mask = Mask::new().keep(Tensor::strided(&flags, [3, 2], [APART as isize, 1], 0));
    let (q, k) = (Tensor::new(&[0f32; 3], [3, 1]), Tensor::new(&[0f32; 2], [2, 1]));
    let out = Attention::new(q, k, Tensor::new(&[1f32, 3.0], [2, 1])).mask(mask).forward(device)?;
    require!(
        out.iter().zip([1.0, 1.0, 3.0]).all(|(got, want)| (got - want).abs() < 1e-5),
        "it gave {out:?}"
    );
    Ok(())
}

fn a_length_out_of_range_is_masked_and_reported(device: &Device) -> Outcome {
    let sizes = Sizes { batch: 3, ..Sizes::single(5, 9, 4) };
    for (name, bad) in [
        ("q_lengths", 6.0),
        ("q_lengths", -1.0),
        ("kv_lengths", 10.0),
        ("kv_lengths", 4_294_967_297.0),
    ] {
        let mut problem = Problem::normal(sizes, DType::F32, &mut Rng::with_seed(1));
        let lengths = Some(Dense::of([1, 1, 1, 3], DType::I64, &[3.0, bad, 5.0]));
        *(if name == "q_lengths" {
            &mut problem.mask.q_lengths
        } else {
            &mut problem.mask.kv_lengths
        }) = lengths;
        let names_it = |result: hashaccel::Result<()>| {
            result.is_err_and(|error| {
                error.kind() == ErrorKind::InvalidArgument && error.message().contains(name)
            })
        };

        let on_host = Staged::new(&problem, device, Place::Host, Arrangement::Packed)?;
        let before = on_host.output()?;
        require!(
            names_it(on_host.run(None)),
            "{name} of {bad} on the host was not refused by name"
        );
        same_rows("the output of a refused call", &on_host.output()?.values, &before.values)?;

        let on_device = Staged::new(&problem, device, Place::Device, Arrangement::Packed)?;
        on_device.run(None)?;
        require!(names_it(device.wait()), "{name} of {bad} on the device was not reported by name");
        problem.check(&on_device.output()?, 1)?;
    }
    Ok(())
}

fn views_equal_packed_copies_and_repeat_bit_for_bit(device: &Device) -> Outcome {
    for (seed, dtype) in (0..).zip(FLOATS) {
        let random = &mut Rng::with_seed(seed);
        let sizes = Sizes { batch: 2, heads: 4, kv_heads: 2, ..Sizes::single(37, 90, 16) };
        let mut problem =
            Problem { mask: causal(Offset::BottomRight), ..Problem::normal(sizes, dtype, random) };
        problem.bias = Some(Dense::normal([1, 2, 37, 90], dtype, 1.0, random));
        let packed = solve(device, &problem, Arrangement::Packed, seed)?;
        same_rows(
            "a second run",
            &solve(device, &problem, Arrangement::Packed, seed)?.values,
            &packed.values,
        )?;
        for view in 0..3 {
            solve(device, &problem, Arrangement::Scattered(3 * seed + view), view)?;
        }
    }
    Ok(())
}

fn random_problems(device: &Device, seeds: std::ops::Range<u64>, spoiled: bool) -> Outcome {
    seeds.into_iter().try_for_each(|seed| {
        let random = &mut Rng::with_seed(seed);
        let mut problem = draw::problem(random);
        if spoiled {
            draw::spoil(&mut problem, random);
        }
        solve(device, &problem, Arrangement::Scattered(seed), seed).map(drop)
    })
}

fn a_few_random_problems_equal_the_reference(device: &Device) -> Outcome {
    random_problems(device, 0..12, false)?;
    random_problems(device, 12..20, true)
}

fn random_problems_equal_the_reference(device: &Device) -> Outcome {
    random_problems(device, 100..220, false)
}

fn what_is_masked_has_no_effect(device: &Device) -> Outcome {
    random_problems(device, 300..360, true)
}

fn lengths_around_every_tile_size_equal_the_reference(device: &Device) -> Outcome {
    let lengths = [8, 16, 32, 48, 64, 96, 128, 192, 256, 512].into_iter();
    let pairs = lengths
        .flat_map(|n| [(n - 1, n - 1), (n + 1, n + 1), (n - 1, n + 1), (n + 1, n - 1), (n, n)]);
    for (seed, (queries, keys)) in (0..).zip(pairs) {
        let dtype = FLOATS[seed as usize % 3];
        let mut problem =
            Problem::normal(Sizes::single(queries, keys, 8), dtype, &mut Rng::with_seed(seed));
        solve(device, &problem, Arrangement::Packed, seed)?;
        problem.mask = causal(Offset::BottomRight);
        solve(device, &problem, Arrangement::Packed, seed)?;
    }
    Ok(())
}

fn every_kind_of_head_size_equals_the_reference(device: &Device) -> Outcome {
    let same = [1, 2, 15, 17, 32, 63, 65, 80, 96, 128, 129, 192, 255, 256].map(|size| (size, size));
    for (seed, (head_size, value_size)) in
        (0..).zip(same.into_iter().chain([(192, 128), (1, 256), (256, 1)]))
    {
        let sizes = Sizes { heads: 2, value_size, ..Sizes::single(35, 70, head_size) };
        let problem = Problem::normal(sizes, FLOATS[seed as usize % 3], &mut Rng::with_seed(seed));
        solve(device, &problem, Arrangement::Packed, seed)?;
    }
    Ok(())
}

fn scores_up_to_100_stay_within_the_tolerance(device: &Device) -> Outcome {
    for (seed, dtype) in (0..).zip(FLOATS) {
        // The products have a deviation of 8, so the scores have one of 22.
        let problem =
            Problem::normal(Sizes::single(130, 400, 64), dtype, &mut Rng::with_seed(seed));
        solve(device, &Problem { scale: Some(2.75), ..problem }, Arrangement::Packed, seed)?;
    }
    Ok(())
}

fn long_rows_and_many_heads_equal_the_reference(device: &Device) -> Outcome {
    let decode = Sizes { heads: 4, ..Sizes::single(1, 150_001, 8) };
    let tall = Sizes::single(70_001, 3, 4);
    let heads = Sizes { batch: 35, heads: 2000, kv_heads: 1000, ..Sizes::single(1, 2, 2) };
    let model = Sizes { heads: 4, kv_heads: 2, ..Sizes::single(300, 700, 128) };
    for (seed, (sizes, dtype)) in (0..).zip([
        (decode, DType::F32),
        (tall, DType::F16),
        (heads, DType::F32),
        (model, DType::BF16),
    ]) {
        let random = &mut Rng::with_seed(seed);
        let mut problem = Problem::normal(sizes, dtype, random);
        if sizes.keys > 3 {
            problem.mask = causal(Offset::BottomRight);
            let shape = [1, 1, 1, sizes.keys];
            problem.mask.keep =
                Some(Dense::new(shape, DType::BOOL, |[.., j]| (j % 1000 != 5) as u8 as f64));
        }
        solve(device, &problem, Arrangement::Packed, seed)?;
    }
    Ok(())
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

pub(super) fn check_plan(device: &Device, problem: &Problem, seed: u64) -> Outcome {
    let built =
        Staged::new(problem, device, Place::Device, Arrangement::Scattered(seed))?.plan()?;
    let (layout, memory) = inspected(built.inspect())?;
    let plan = Plan::new(&layout, &memory);
    let (shape, mut counts) = (layout.shape, [0; 3]);
    let rows = [1, shape.batch as usize, shape.heads as usize, layout.query_tiles as usize];
    for [_, entry, head, query_tile] in super::dense::indices(rows) {
        let call_head = head * (problem.sizes.heads / shape.heads as usize);
        let bounds = plan.pairs.bounds[entry];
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
                    bit == problem.keeps([entry, call_head, i, j]),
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
