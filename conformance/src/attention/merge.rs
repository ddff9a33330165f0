//! Results over parts of the keys, joined, and backward through the join.

use fastrand::Rng;
use hashaccel::Device;
use hashaccel::raw::{RawAttended, RawOutputs, raw_merge};
use hashaccel_core::DType;

use super::compare::add_scaled;
use super::draw::{self, FLOATS};
use super::laid::{Laid, Layer};
use super::solve::{check_forward, line, means};
use super::stored::Positions;
use super::{Arrangement, Backward, Dense, Gradients, MaskParts, Problem, Sizes, Staged};
use crate::guarded::Place;
use crate::{Outcome, list_cases, require};

list_cases!("attention::merge":
    quick [
        two_parts_give_the_whole,
        a_huge_bias_loses_no_sum,
        a_part_with_no_keys_is_not_read,
        sinks_with_no_keys_beside_them_have_their_gradient,
    ]
    long [
        parts_of_every_value_size_add_up_in_place,
        the_gradients_of_the_parts_add_up_to_the_whole,
    ]
);

/// An output and its statistics.
type Attended = [Dense; 2];

/// A problem with nothing that [`split`] would change.
fn whole(random: &mut Rng) -> Problem {
    let mut problem = draw::problem_within(80, 150, random);
    (problem.mask.blocks, problem.mask.top_k, problem.mask.top_k_bias) = (None, None, None);
    problem
}

/// Deals out runs of keys, and gives the sinks to the last part.
fn split<const N: usize>(whole: &Problem, run: usize) -> [Problem; N] {
    std::array::from_fn(|part| {
        let mut problem = whole.clone();
        let shape = [1, 1, 1, whole.sizes.keys.div_ceil(run)];
        let blocks = Dense::new(shape, DType::BOOL, |[.., block]| (block % N == part).into());
        problem.mask.blocks = Some((blocks, [usize::MAX, run]));
        problem.sinks = problem.sinks.filter(|_| part == N - 1);
        problem
    })
}

fn attend(device: &Device, problem: &Problem) -> Outcome<Attended> {
    let mut staged = Staged::new(problem, device, Place::Device, Arrangement::Packed)?;
    staged.add_statistics(true, false)?;
    staged.run(None)?;
    let [stats, _] = staged.statistics()?;
    Ok([check_forward(problem, &staged)?, stats.expect("they were asked for")])
}

/// Merges into new arrays of the type `into`, or else in the place of `a`. It also gives the log-sum-exp.
fn merge(
    layer: &mut Layer,
    [a, b]: [&Attended; 2],
    into: Option<DType>,
) -> Outcome<(Attended, Dense)> {
    let mut lay = |names: [_; 2], part: &Attended| {
        Outcome::Ok([layer.input(names[0], &part[0])?, layer.input(names[1], &part[1])?])
    };
    let inputs = [lay(["a.out", "a.stats"], a)?, lay(["b.out", "b.stats"], b)?];
    let (plain, [batch, heads, queries, _]) = (&Positions::default(), a[0].shape);
    let lse = layer.output("lse", [batch, heads, queries, 1], DType::F32, plain)?;
    let [out, stats] = match into {
        Some(dtype) => [
            layer.output("out", a[0].shape, dtype, plain)?,
            layer.output("stats", a[1].shape, DType::F32, plain)?,
        ],
        None => [layer.updated("out", &a[0])?, layer.updated("stats", &a[1])?],
    };
    let [a, b] =
        inputs.each_ref().map(|[out, stats]| RawAttended { out: out.raw(), stats: stats.raw() });
    let outputs =
        RawOutputs { out: out.raw(), stats: Some(stats.raw()), lse: Some(lse.raw_per_row()) };
    // SAFETY: laid tensors may be written.
    unsafe { raw_merge(layer.device.as_ref(), into.map(|_| a), b, outputs)? };
    inputs.iter().flatten().try_for_each(Laid::check_input)?;
    Ok(([out.read()?, stats.read()?], lse.read()?))
}

/// Splits a problem in two, and checks the merge of the parts' results.
pub fn solve_in_two(layer: &mut Layer, whole: &Problem, run: usize) -> Outcome<Attended> {
    let [a, b] = split(whole, run).map(|part| attend(&layer.device, &part));
    let ([out, stats], lse) = merge(layer, [&a?, &b?], Some(whole.out_type))?;
    whole.check_rows(&out, [Some(&stats), Some(&lse)], 1).map(|()| [out, stats])
}

fn scattered(device: &Device, seed: u64) -> Layer {
    Layer::new(
        device,
        [Place::Host, Place::Device][seed as usize % 2],
        Arrangement::Scattered(seed),
    )
}

fn two_parts_give_the_whole(device: &Device) -> Outcome {
    (0..8).try_for_each(|seed| {
        let random = &mut Rng::with_seed(seed);
        let (whole, run) = (whole(random), draw::pick(random, &[1, 40, 500]));
        let merged = solve_in_two(&mut scattered(device, seed), &whole, run);
        merged.map(drop).map_err(|stop| stop.within(format!("seed {seed}")))
    })
}

/// The parts' log-sum-exps are equal in `f32`, but one has two keys and the other one.
fn a_huge_bias_loses_no_sum(device: &Device) -> Outcome {
    let (least, most) = (f32::MIN.into(), f32::MAX.into());
    for (seed, biases) in
        (0..).zip([[least; 3], [most; 3], [most, least, most], [least, most, least]])
    {
        let mut whole = means(1, &[1.0, 7.0, 4.0], DType::F32, MaskParts::default());
        whole.bias = Some(line(DType::F32, &biases));
        solve_in_two(&mut scattered(device, seed), &whole, 1)?;
    }
    Ok(())
}

fn a_part_with_no_keys_is_not_read(device: &Device) -> Outcome {
    let mask = MaskParts { q_lengths: Some(line(DType::I32, &[1.0])), ..Default::default() };
    let whole = means(2, &[1.0, 3.0], DType::F32, mask);
    let (some, mut layer) = (attend(device, &whole)?, scattered(device, 1));
    let stats = Dense::of([1, 1, 2, 2], DType::F32, &[500.0, 0.0, f64::NAN, 0.0]);
    let none = [Dense::of([1, 1, 2, 1], DType::F16, &[f64::NAN]), stats];
    [[&some, &none], [&none, &some]].into_iter().try_for_each(|parts| {
        let ([out, stats], lse) = merge(&mut layer, parts, Some(DType::BF16))?;
        whole.check_rows(&out, [Some(&stats), Some(&lse)], 1)
    })
}

/// The sink weighs as much as the one key, which is in another part.
fn sinks_with_no_keys_beside_them_have_their_gradient(device: &Device) -> Outcome {
    FLOATS.into_iter().try_for_each(|dtype| {
        let [whole, part] = [&[4.0][..], &[]].map(|values| Problem {
            sinks: Some(line(DType::F32, &[0.0])),
            ..means(1, values, dtype, MaskParts::default())
        });
        let [out, stats] = attend(device, &whole)?;
        let dout = Dense::of(whole.sizes.out(), dtype, &[1.0]);
        let backward = Backward { dout, ..Backward::normal(&part, &mut Rng::with_seed(0)) };
        let mut staged = Staged::new(&part, device, Place::Device, Arrangement::Packed)?;
        staged.add_backward(&part, &backward)?;
        staged.replace_per_query("out", &out)?;
        staged.replace_per_query("stats", &stats)?;
        staged.run_backward(None)?;
        let [dq, .., dsinks] =
            staged.gradients()?.map(|got| got.map(|got| got.values[..].first().copied()));
        let (dq, dsinks) = (dq.flatten(), dsinks.flatten());
        let is_right = dq == Some(0.0) && dsinks.is_some_and(|got| (got + 1.0).abs() < 1e-5);
        require!(is_right, "dq is {dq:?} and dsinks {dsinks:?}, not 0 and -1");
        Ok(())
    })
}

fn parts_of_every_value_size_add_up_in_place(device: &Device) -> Outcome {
    for (seed, value_size) in (0..).zip([1, 3, 33, 64, 129, 256]) {
        let sizes = Sizes { batch: 2, heads: 3, value_size, ..Sizes::single(37, 20, 4) };
        let whole = Problem::normal(sizes, FLOATS[seed as usize % 3], &mut Rng::with_seed(seed));
        let mut layer = scattered(device, seed);
        let mut totals = [sizes.out(), [2, 3, 37, 2]].map(|shape| Dense::zeros(shape, DType::F32));
        for part in split::<3>(&whole, 5) {
            totals = merge(&mut layer, [&totals, &attend(device, &part)?], None)?.0;
        }
        let checked = whole.check_rows(&totals[0], [Some(&totals[1]), None], 1);
        checked.map_err(|stop| stop.within(format!("a value size of {value_size}")))?;
    }
    Ok(())
}

/// Ring attention: each part's backward takes the merged output and statistics.
fn the_gradients_of_the_parts_add_up_to_the_whole(device: &Device) -> Outcome {
    for seed in 20..26 {
        let random = &mut Rng::with_seed(seed);
        let whole = whole(random);
        let [out, stats] = solve_in_two(&mut scattered(device, seed), &whole, 30)?;
        let all = Backward::normal(&whole, random);
        let mut sums = Gradients::default();
        for part in split::<2>(&whole, 30) {
            let wanted =
                Backward::normal(&part, random).wanted.map(|any| any.and(Some(DType::F32)));
            let mut staged = Staged::new(&part, device, Place::Device, Arrangement::Packed)?;
            staged.add_backward(&part, &Backward { wanted, ..all.clone() })?;
            staged.replace_per_query("out", &out)?;
            staged.replace_per_query("stats", &stats)?;
            staged.run_backward(None)?;
            for (sum, share) in sums.iter_mut().zip(staged.gradients()?) {
                let Some(share) = share else { continue };
                let sum = sum.get_or_insert_with(|| Dense::zeros(share.shape, DType::F32));
                add_scaled(&mut sum.values, 1.0, &share.values);
            }
        }
        whole
            .check_gradients(&all.dout, &sums)
            .map_err(|stop| stop.within(format!("seed {seed}")))?;
    }
    Ok(())
}
