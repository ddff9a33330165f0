//! Forward on what tensor cores take: 16-bit rows of a multiple of 8 features, aligned to 16 bytes.
//! Few of the other cases' random problems are like that.

use std::ops::Range;

use fastrand::Rng;
use hashaccel::{Device, Offset};
use hashaccel_core::DType;

use super::draw::{self, one_in, pick};
use super::solve::{causal, solve};
use super::{Arrangement, Dense, Problem, Sizes, spoil};
use crate::{Outcome, list_cases, same_rows};

list_cases!("attention::aligned":
    quick [
        a_few_random_problems_equal_the_reference,
    ]
    long [
        random_problems_equal_the_reference,
        every_width_equals_the_reference,
        scattered_keys_equal_the_reference,
        masked_nan_changes_no_bit,
        a_huge_finite_bias_is_only_a_number,
    ]
);

/// The first drawn problem that has 16 bits, with new Q, K and V of these sizes.
fn fitted(
    [head_size, value_size]: [usize; 2],
    random: &mut Rng,
    draw: impl Fn(&mut Rng) -> Problem,
) -> Problem {
    let mut problem = draw(random);
    while problem.q.dtype == DType::F32 {
        problem = draw(random);
    }
    problem.sizes = Sizes { head_size, value_size, ..problem.sizes };
    let Problem { q, k, v, .. } = &mut problem;
    for (dense, size) in [(q, head_size), (k, head_size), (v, value_size)] {
        let [batch, heads, positions, _] = dense.shape;
        *dense = Dense::normal([batch, heads, positions, size], dense.dtype, 1.0, random);
    }
    problem
}

fn random_problems(device: &Device, seeds: Range<u64>) -> Outcome {
    seeds.into_iter().try_for_each(|seed| {
        let random = &mut Rng::with_seed(seed);
        let sizes = [0; 2].map(|_| pick(random, &[8, 8, 16, 24]));
        let mut problem = fitted(sizes, random, |random| draw::problem_within(200, 500, random));
        if random.bool() {
            draw::serve(&mut problem, random);
        }
        if one_in(3, random) {
            spoil::forward(&mut problem, random);
        }
        solve(device, &problem, Arrangement::Aligned(seed), seed).map(drop)
    })
}

fn a_few_random_problems_equal_the_reference(device: &Device) -> Outcome {
    random_problems(device, 0..3)
}

fn random_problems_equal_the_reference(device: &Device) -> Outcome {
    random_problems(device, 3..30)
}

fn every_width_equals_the_reference(device: &Device) -> Outcome {
    let widths = [[64, 64], [72, 40], [128, 128], [56, 136], [192, 128], [256, 256]];
    for (seed, [head_size, value_size]) in (0..).zip(widths) {
        let random = &mut Rng::with_seed(seed);
        let sizes = Sizes { value_size, ..Sizes::single(70, 280, head_size) };
        let mut problem =
            Problem::normal(sizes, [DType::F16, DType::BF16][seed as usize % 2], random);
        problem.mask = causal(Offset::BottomRight);
        if seed % 3 == 2 {
            problem.softcap = Some(3.0);
        }
        solve(device, &problem, Arrangement::Aligned(seed), seed)?;
    }
    Ok(())
}

fn scattered_keys_equal_the_reference(device: &Device) -> Outcome {
    for seed in 0..4 {
        let random = &mut Rng::with_seed(seed);
        let sizes = Sizes { heads: 1 + seed as usize % 2, ..Sizes::single(150, 1500, 8) };
        let mut problem = Problem::normal(sizes, DType::BF16, random);
        problem.mask = causal(Offset::BottomRight);
        problem.bias = Some(Dense::normal([1, 1, 1, 1500], DType::BF16, 2.0, random));
        if seed < 2 {
            problem.mask.top_k = Some(150);
        } else {
            // The first tile of queries has no list.
            let keep = |[.., i, j]: [usize; 4]| match i {
                ..64 => (j < 100).into(),
                _ => (j % 11 == 3 && !one_in(9, random)).into(),
            };
            problem.mask.keep = Some(Dense::new([1, 1, 150, 1500], DType::BOOL, keep));
        }
        solve(device, &problem, Arrangement::Aligned(seed), seed)?;
    }
    Ok(())
}

fn masked_nan_changes_no_bit(device: &Device) -> Outcome {
    for (seed, dtype) in (0..).zip([DType::F16, DType::BF16]) {
        let mut problem =
            Problem::normal(Sizes::single(70, 400, 16), dtype, &mut Rng::with_seed(seed));
        let is_masked = |key: usize| key % 150 == 7;
        let bias = |[.., j]: [usize; 4]| if is_masked(j) { f64::NEG_INFINITY } else { 0.0 };
        problem.bias = Some(Dense::new([1, 1, 1, 400], dtype, bias));
        let clean = solve(device, &problem, Arrangement::Packed, seed)?;
        for dense in [&mut problem.k, &mut problem.v] {
            spoil::rows_unless(dense, &mut Rng::with_seed(seed), |_, key| !is_masked(key));
        }
        let spoiled = solve(device, &problem, Arrangement::Packed, seed)?;
        same_rows("with masked NaN", &spoiled.values, &clean.values)?;
    }
    Ok(())
}

/// Q is zero, since a product would be lost beside such a bias in `f32`.
fn a_huge_finite_bias_is_only_a_number(device: &Device) -> Outcome {
    for (seed, (rows, huge)) in
        (0..).zip([(1, f32::MAX), (1, f32::MIN), (20, f32::MAX), (20, f32::MIN)])
    {
        let sizes = Sizes::single(20, 200, 8);
        let mut problem = Problem::normal(sizes, DType::BF16, &mut Rng::with_seed(seed));
        problem.q = Dense::zeros(problem.q.shape, DType::BF16);
        let bias = |[.., j]: [usize; 4]| f64::from(if j % 70 == 69 { huge } else { f32::MIN });
        problem.bias = Some(Dense::new([1, 1, rows, 200], DType::F32, bias));
        solve(device, &problem, Arrangement::Packed, seed)?;
    }
    Ok(())
}
