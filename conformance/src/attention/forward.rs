//! What the forward pass does on every device.

use fastrand::Rng;
use hashaccel::{Attention, Device, Mask, Offset, Tensor};
use hashaccel_core::DType;

use super::draw::{self, FLOATS, around_tiles, head_sizes};
use super::solve::{causal, means, shared, solve};
use super::{Arrangement, Dense, MaskParts, Problem, Sizes, spoil};
use crate::{Outcome, list_cases, require, same_rows};

list_cases!("attention::forward":
    quick [
        extreme_offsets_and_windows_do_not_overflow,
        empty_sizes_are_valid,
        a_zero_stride_repeats_its_element,
        views_are_right_and_results_repeat_bit_for_bit,
        a_few_random_problems_equal_the_reference,
    ]
    long [
        lengths_around_every_tile_size_equal_the_reference,
        every_kind_of_head_size_equals_the_reference,
        scores_up_to_100_stay_within_the_tolerance,
        a_softcap_of_any_size_stays_within_the_tolerance,
        alibi_loses_nothing_far_along_the_keys,
        scattered_keys_equal_the_reference,
        random_problems_equal_the_reference,
        what_is_masked_has_no_effect,
        long_rows_and_many_heads_equal_the_reference,
    ]
);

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

fn views_are_right_and_results_repeat_bit_for_bit(device: &Device) -> Outcome {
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
            spoil::forward(&mut problem, random);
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
    for (seed, (queries, keys)) in (0..).zip(around_tiles(512)) {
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
    for (seed, (head_size, value_size)) in (0..).zip(head_sizes()) {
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

fn a_softcap_of_any_size_stays_within_the_tolerance(device: &Device) -> Outcome {
    for (seed, cap) in (0..).zip([1e-30, 0.01, 1.0, 30.0, 1e4, 1e30]) {
        let normal =
            Problem::normal(Sizes::single(50, 140, 16), DType::F32, &mut Rng::with_seed(1));
        let problem = Problem { scale: Some(1.5), softcap: Some(cap), ..normal };
        solve(device, &problem, Arrangement::Packed, seed)?;
    }
    Ok(())
}

/// `slope * j - slope * (i + offset)` would be a difference of large numbers. There is no other mask.
fn alibi_loses_nothing_far_along_the_keys(device: &Device) -> Outcome {
    let sizes = Sizes { heads: 2, ..Sizes::single(3, 20_000, 4) };
    let mut problem = Problem::normal(sizes, DType::F32, &mut Rng::with_seed(1));
    problem.alibi_slopes = Some(Dense::of([1, 1, 1, 2], DType::F32, &[0.7, 0.013]));
    for (seed, offset) in (0..).zip([Offset::BottomRight, Offset::Keys(17_001)]) {
        problem.mask.offset = shared(offset);
        solve(device, &problem, Arrangement::Packed, seed)?;
    }
    Ok(())
}

fn scattered_keys_equal_the_reference(device: &Device) -> Outcome {
    (0..8).try_for_each(|seed| {
        let random = &mut Rng::with_seed(seed);
        let mut problem = draw::scattered(seed, random);
        if seed % 2 == 1 {
            draw::serve(&mut problem, random);
        }
        spoil::bias_and_padding(&mut problem, random);
        solve(device, &problem, Arrangement::Scattered(seed), seed).map(drop)
    })
}
