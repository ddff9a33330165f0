//! What the backward pass does on every device.

use std::ops::Range;

use fastrand::Rng;
use hashaccel::{Device, Offset};
use hashaccel_core::DType;

use super::draw::{self, FLOATS, around_tiles, head_sizes};
use super::solve::{causal, line, solve_backward};
use super::{Arrangement, Backward, Dense, Diagonal, GRADIENTS, Problem, Sizes, spoil};
use crate::{Outcome, list_cases, same_rows};

list_cases!("attention::backward":
    quick [
        a_few_random_problems_equal_the_reference,
        empty_sizes_give_zeros,
        deterministic_gradients_repeat_bit_for_bit,
    ]
    long [
        random_problems_equal_the_reference,
        padding_and_masked_biases_have_no_effect,
        dbias_has_every_shape_of_bias,
        lengths_around_every_tile_size_equal_the_reference,
        every_kind_of_head_size_equals_the_reference,
        scattered_keys_equal_the_reference,
        many_queries_share_scattered_keys,
        scores_up_to_100_stay_within_the_tolerance,
        long_rows_and_columns_equal_the_reference,
    ]
);

/// Every gradient, of a problem with no gaps.
fn solve_all(device: &Device, problem: &Problem, seed: u64) -> Outcome {
    let backward = Backward::normal(problem, &mut Rng::with_seed(!seed));
    solve_backward(device, problem, &backward, Arrangement::Packed, seed).map(drop)
}

fn random_problems(device: &Device, seeds: Range<u64>, spoiled: bool) -> Outcome {
    seeds.into_iter().try_for_each(|seed| {
        let random = &mut Rng::with_seed(seed);
        let mut problem = draw::problem(random);
        if seed % 3 == 0 {
            draw::pack(&mut problem, random);
        }
        let mut backward = draw::backward(&problem, random);
        if spoiled {
            spoil::bias_and_padding(&mut problem, random);
            spoil::rows_unless(&mut backward.dout, random, |entry, i| i < problem.lengths(entry).0);
        }
        solve_backward(device, &problem, &backward, Arrangement::Scattered(seed), seed).map(drop)
    })
}

fn a_few_random_problems_equal_the_reference(device: &Device) -> Outcome {
    random_problems(device, 500..506, false)?;
    random_problems(device, 506..510, true)
}

fn random_problems_equal_the_reference(device: &Device) -> Outcome {
    random_problems(device, 600..660, false)
}

fn padding_and_masked_biases_have_no_effect(device: &Device) -> Outcome {
    random_problems(device, 700..730, true)
}

fn empty_sizes_give_zeros(device: &Device) -> Outcome {
    let some = Sizes { batch: 2, ..Sizes::single(3, 300, 8) };
    let empty =
        [Sizes { keys: 0, ..some }, Sizes { queries: 0, ..some }, Sizes { batch: 0, ..some }];
    for (seed, sizes) in (0..6).zip(empty.into_iter().cycle()) {
        let random = &mut Rng::with_seed(seed);
        let mut problem = Problem::normal(sizes, DType::F16, random);
        problem.bias = Some(Dense::normal([1, 1, 1, sizes.keys], DType::F16, 1.0, random));
        problem.sinks = Some(Dense::normal([1; 4], DType::F32, 1.0, random));
        let backward = Backward::normal(&problem, random);
        solve_backward(device, &problem, &backward, Arrangement::Scattered(seed), seed)?;
    }
    Ok(())
}

/// Every gradient is a sum over tiles, heads or entries, and `f32` hides no change in their order.
fn deterministic_gradients_repeat_bit_for_bit(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(1);
    let sizes = Sizes { batch: 2, heads: 4, ..Sizes::single(150, 270, 16) };
    let mut problem = Problem::normal(sizes, DType::F32, random);
    problem.mask = causal(Offset::BottomRight);
    problem.bias = Some(Dense::normal([1, 1, 1, 270], DType::F32, 1.0, random));
    problem.sinks = Some(Dense::normal([1, 1, 1, 4], DType::F32, 1.0, random));
    let backward = Backward { deterministic: true, ..Backward::normal(&problem, random) };
    let run = |seed| solve_backward(device, &problem, &backward, Arrangement::Packed, seed);
    let first = run(0)?;
    for seed in 1..3 {
        for ((name, got), want) in GRADIENTS.iter().zip(run(seed)?).zip(&first) {
            let [got, want] =
                [&got, want].map(|all| all.as_ref().map_or(&[][..], |all| &all.values));
            same_rows(name, got, want)?;
        }
    }
    Ok(())
}

fn dbias_has_every_shape_of_bias(device: &Device) -> Outcome {
    let sizes = Sizes { batch: 2, heads: 4, kv_heads: 2, ..Sizes::single(70, 140, 4) };
    for seed in 0..12 {
        let (random, at) = (&mut Rng::with_seed(seed), seed as usize);
        let shape = [[1, 2][at % 2], [1, 2, 4][at / 2 % 3], [1, 70][at / 6], 140];
        let dtype = draw::pick(random, &FLOATS);
        let mut problem = Problem::normal(sizes, dtype, random);
        problem.mask = causal(Offset::Keys(20));
        problem.bias = Some(Dense::normal(shape, dtype, 1.0, random));
        solve_all(device, &problem, seed)?;
    }
    Ok(())
}

fn lengths_around_every_tile_size_equal_the_reference(device: &Device) -> Outcome {
    for (seed, (queries, keys)) in (0..).zip(around_tiles(256)) {
        let (sizes, dtype) = (Sizes::single(queries, keys, 8), FLOATS[seed as usize % 3]);
        let mut problem = Problem::normal(sizes, dtype, &mut Rng::with_seed(seed));
        if seed % 2 == 0 {
            problem.mask = causal(Offset::BottomRight);
        }
        solve_all(device, &problem, seed)?;
    }
    Ok(())
}

fn every_kind_of_head_size_equals_the_reference(device: &Device) -> Outcome {
    for (seed, (head_size, value_size)) in (0..).zip(head_sizes()) {
        let sizes = Sizes { heads: 2, value_size, ..Sizes::single(35, 70, head_size) };
        let dtype = FLOATS[seed as usize % 3];
        solve_all(device, &Problem::normal(sizes, dtype, &mut Rng::with_seed(seed)), seed)?;
    }
    Ok(())
}

fn scattered_keys_equal_the_reference(device: &Device) -> Outcome {
    (0..4).try_for_each(|seed| {
        let random = &mut Rng::with_seed(seed + 10);
        let mut problem = draw::scattered(seed, random);
        if seed == 1 {
            draw::pack(&mut problem, random);
        }
        spoil::bias_and_padding(&mut problem, random);
        solve_all(device, &problem, seed)
    })
}

/// Each entry has its own diagonal and so its own choice of keys, and dBias sums over the entries.
fn many_queries_share_scattered_keys(device: &Device) -> Outcome {
    const KEYS: usize = 1300;
    let sizes = Sizes { batch: 2, heads: 2, ..Sizes::single(210, KEYS, 4) };
    for (seed, bias_heads) in (0..).zip([1, 2, 2]) {
        let random = &mut Rng::with_seed(seed);
        let mut problem = Problem::normal(sizes, DType::F32, random);
        problem.bias = Some(Dense::normal([1, bias_heads, 1, KEYS], DType::F32, 1.0, random));
        problem.mask.causal = true;
        problem.mask.offset = Some(Diagonal::PerEntry(line(DType::I32, &[1090.0, 700.0])));
        if seed < 2 {
            problem.mask.top_k = Some(150);
        } else {
            let sparse = |_| draw::one_in(10, random).into();
            problem.mask.keep = Some(Dense::new([2, 1, 1, KEYS], DType::BOOL, sparse));
        }
        solve_all(device, &problem, seed)?;
    }
    Ok(())
}

fn scores_up_to_100_stay_within_the_tolerance(device: &Device) -> Outcome {
    for (seed, dtype) in (0..).zip(FLOATS) {
        // The products have a deviation of 8, so the scores have one of 22.
        let problem =
            Problem::normal(Sizes::single(130, 400, 64), dtype, &mut Rng::with_seed(seed));
        solve_all(device, &Problem { scale: Some(2.75), ..problem }, seed)?;
    }
    Ok(())
}

fn long_rows_and_columns_equal_the_reference(device: &Device) -> Outcome {
    let wide = Sizes { heads: 2, ..Sizes::single(2, 40_001, 4) };
    let tall = Sizes::single(40_001, 3, 4);
    let heads = Sizes { batch: 35, heads: 40, kv_heads: 2, ..Sizes::single(1, 3, 2) };
    for (seed, (sizes, dtype)) in
        (0..).zip([(wide, DType::F32), (tall, DType::BF16), (heads, DType::F32)])
    {
        let random = &mut Rng::with_seed(seed);
        let mut problem = Problem::normal(sizes, dtype, random);
        problem.bias = Some(Dense::normal([1, 1, 1, sizes.keys], dtype, 1.0, random));
        problem.sinks = Some(Dense::normal([1, 1, 1, sizes.heads], DType::F32, 1.0, random));
        solve_all(device, &problem, seed)?;
    }
    Ok(())
}
