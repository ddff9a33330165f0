//! Small cases whose answers were worked out on paper. They hold the reference as well as the device.

use hashaccel::{Device, Offset};
use hashaccel_core::DType;

use super::draw::FLOATS;
use super::solve::{causal, line, means, shared, solve, solve_backward};
use super::{Arrangement, Backward, Dense, GRADIENTS, MaskParts, Problem};
use crate::{Outcome, list_cases, require};

list_cases!("attention::known":
    quick [
        small_cases_give_their_known_answers,
        a_huge_finite_bias_is_only_a_number,
        each_part_of_a_mask_keeps_its_pairs,
        top_k_breaks_ties_and_passes_over_nan,
        softcap_sinks_and_alibi_change_the_weights,
        small_cases_give_their_known_gradients,
    ]
    long []
);

const COUNTING: [f64; 10] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0];

fn expect(device: &Device, problem: &Problem, answer: &[f64]) -> Outcome {
    for (i, want) in answer.iter().enumerate() {
        let reference = problem.answer([0, 0, i])[0];
        require!(
            (reference - want).abs() < 1e-7,
            "the reference gives {reference} for row {i}, not {want}"
        );
    }
    (0..4).try_for_each(|seed| solve(device, problem, Arrangement::Packed, seed).map(drop))
}

/// `answers` are the gradients from dQ on, where the output's is all ones. Zeros are held absolutely.
fn expect_gradients(device: &Device, problem: &Problem, answers: &[&[f64]]) -> Outcome {
    let dout = Dense::of(problem.sizes.out(), problem.q.dtype, &[1.0]);
    let backward = Backward { dout, ..Backward::normal(problem, &mut fastrand::Rng::with_seed(0)) };
    for seed in 0..2 {
        let gradients = solve_backward(device, problem, &backward, Arrangement::Packed, seed)?;
        for ((name, got), want) in GRADIENTS.iter().zip(gradients).zip(answers) {
            let got = got.map(|got| got.values).unwrap_or_default();
            let near = |(got, want): (&f64, &f64)| (got - want).abs() <= 2.5 * problem.tolerance();
            require!(
                got.len() == want.len() && got.iter().zip(*want).all(near),
                "{name} is {got:?}, not {want:?}"
            );
        }
    }
    Ok(())
}

fn keep(rows: usize, flags: &[f64]) -> MaskParts {
    let keep = Dense::of([1, 1, rows, flags.len() / rows], DType::BOOL, flags);
    MaskParts { keep: Some(keep), ..Default::default() }
}

fn small_cases_give_their_known_answers(device: &Device) -> Outcome {
    for dtype in FLOATS {
        expect(device, &means(2, &[1.0, 3.0], dtype, keep(2, &[1.0, 1.0, 0.0, 0.0])), &[2.0, 0.0])?;
        expect(device, &means(2, &COUNTING[..5], dtype, causal(Offset::BottomRight)), &[1.5, 2.0])?;
        expect(device, &means(2, &COUNTING[..5], dtype, causal(Offset::TopLeft)), &[0.0, 0.5])?;
        let window = MaskParts { causal: true, left: Some(2), ..Default::default() };
        expect(device, &means(6, &COUNTING[..6], dtype, window), &[0.0, 0.5, 1.0, 2.0, 3.0, 4.0])?;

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

fn each_part_of_a_mask_keeps_its_pairs(device: &Device) -> Outcome {
    let check = |mask, keys: usize, answer: &[f64]| {
        expect(device, &means(answer.len(), &COUNTING[..keys], DType::F32, mask), answer)
    };
    let spans = Some((line(DType::I32, &[0.0, 1.0, -5.0]), line(DType::I64, &[1.0, 9.0, 2.0])));
    check(MaskParts { spans, ..Default::default() }, 3, &[1.0, 1.5, 1.0])?;

    // Keys 0 and 9, and then keys 1 and 7. The bits past key 9 are set in both rows.
    let keep_bits = Some(Dense::of([1, 1, 2, 2], DType::U8, &[1.0, 254.0, 130.0, 252.0]));
    check(MaskParts { keep_bits, ..Default::default() }, 10, &[4.5, 4.0])?;

    let blocks = Dense::of([1, 1, 2, 3], DType::BOOL, &[1.0, 0.0, 0.0, 0.0, 1.0, 1.0]);
    check(MaskParts { blocks: Some((blocks, [2, 3])), ..Default::default() }, 7, &[1.0, 1.0, 4.5])?;

    // A root at key 2 and its two children, after a cache of two keys. Key 5 is past the tree.
    let tree = keep(3, &[1.0, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 0.0, 1.0]);
    check(MaskParts { key_starts: Some(line(DType::I32, &[2.0])), ..tree }, 6, &[1.0, 1.5, 1.75])
}

fn top_k_breaks_ties_and_passes_over_nan(device: &Device) -> Outcome {
    let top = |k, ranks: &[f64], mask| MaskParts {
        top_k: Some(k),
        top_k_bias: Some(line(DType::F32, ranks)),
        ..mask
    };
    let check = |mask, answer: &[f64]| {
        expect(device, &means(answer.len(), &COUNTING[..4], DType::F32, mask), answer)
    };
    check(top(2, &[0.0; 4], causal(Offset::TopLeft)), &[0.0, 0.5, 1.5, 2.5])?;
    check(top(1, &[0.0, -0.0, -1.0, -2.0], MaskParts::default()), &[1.0])?;
    check(
        top(3, &[f64::NAN, -3e38, f64::NEG_INFINITY, f64::INFINITY], MaskParts::default()),
        &[2.0],
    )?;
    check(top(1, &[1.0, 2.0, 9.0, 0.0], keep(1, &[1.0, 1.0, 0.0, 1.0])), &[1.0])?;
    check(top(0, &[1.0; 4], MaskParts::default()), &[0.0])?;

    let by_bias = MaskParts { top_k: Some(2), ..Default::default() };
    let mut problem = means(1, &COUNTING[..4], DType::F32, by_bias);
    problem.bias = Some(line(DType::F32, &[7.0, 6.5, 7.0, 6.5]));
    expect(device, &problem, &[1.0])
}

fn softcap_sinks_and_alibi_change_the_weights(device: &Device) -> Outcome {
    let two = std::f64::consts::LN_2;
    for dtype in FLOATS {
        let mut capped = means(1, &[0.0, 1000.0], dtype, MaskParts::default());
        (capped.softcap, capped.bias) = (Some(1.0), Some(line(dtype, &[0.0, f64::NEG_INFINITY])));
        expect(device, &capped, &[0.0])?;

        // The products are 0 and 900, which the cap turns into weights of 1 and 2.
        let mut capped = means(1, &[0.0, 3.0], dtype, MaskParts::default());
        (capped.q.values[0], capped.k.values[1]) = (30.0, 30.0);
        expect(device, &Problem { softcap: Some(two as f32), ..capped }, &[2.0])?;

        // The sink weighs 2, whatever the scale and the cap.
        let sunk = Problem {
            sinks: Some(line(DType::F32, &[two])),
            scale: Some(9.0),
            softcap: Some(0.01),
            ..means(2, &[1.0, 3.0], dtype, keep(2, &[1.0, 1.0, 0.0, 0.0]))
        };
        expect(device, &sunk, &[1.0, 0.0])?;

        // Each step from the diagonal halves a weight: 1, 2, 1 in the first row, and 1, 2, 4 in the second.
        let offset = MaskParts { offset: shared(Offset::BottomRight), ..Default::default() };
        let mut sloped = means(2, &[28.0, 0.0, 0.0], dtype, offset);
        sloped.alibi_slopes = Some(line(DType::F32, &[two]));
        expect(device, &sloped, &[7.0, 4.0])?;
    }
    Ok(())
}

fn small_cases_give_their_known_gradients(device: &Device) -> Outcome {
    for dtype in FLOATS {
        let mut half_masked = means(2, &[1.0, 3.0], dtype, keep(2, &[1.0, 1.0, 0.0, 0.0]));
        half_masked.k.values[1] = 2.0;
        half_masked.bias = Some(Dense::zeros([1, 1, 2, 2], dtype));
        let dbias = [-0.5, 0.5, 0.0, 0.0];
        expect_gradients(device, &half_masked, &[&[1.0, 0.0], &[0.0; 2], &[0.5; 2], &dbias])?;

        let mut huge = means(1, &[1.0, 3.0], dtype, MaskParts::default());
        for bias in [-3.4e38, 3.4e38] {
            huge.bias = Some(line(DType::F32, &[bias; 2]));
            expect_gradients(device, &huge, &[&[0.0], &[0.0; 2], &[0.5; 2], &[-0.5, 0.5]])?;
        }

        let mut lone = means(1, &[3.0], dtype, MaskParts::default());
        (lone.q.values[0], lone.k.values[0]) = (10.0, -20.0);
        expect_gradients(device, &lone, &[&[0.0], &[0.0], &[1.0]])?;

        let mut sunk = means(1, &[4.0], dtype, MaskParts::default());
        sunk.sinks = Some(line(DType::F32, &[0.0]));
        expect_gradients(device, &sunk, &[&[0.0], &[0.0], &[0.5], &[], &[-1.0]])?;
    }
    Ok(())
}
