//! Offsets past 2³¹ and 2³², in bytes and in elements, on every axis of every tensor.
//!
//! One tensor at a time is spread over gigabytes, of which only its own elements are touched.

use fastrand::Rng;
use hashaccel::{Device, Offset};
use hashaccel_core::DType;

use super::laid::Layer;
use super::merge::solve_in_two;
use super::solve::{causal, check_forward, line, means};
use super::{
    Arrangement, Backward, Dense, Diagonal, MaskParts, Packing, Problem, Sizes, Staged, draw,
};
use crate::guarded::Place;
use crate::{Outcome, Stop, list_cases, require};

list_cases!("attention::far":
    quick []
    long [
        mask_rows_far_apart_are_reached,
        every_tensor_of_forward_and_backward_is_reached,
        packed_and_paged_tensors_are_reached,
        every_tensor_of_a_merge_is_reached,
    ]
);

/// The bytes to spread a tensor over. The first is 2³² elements of `f16`, and 2³¹ of `f32`.
const REACHES: [usize; 3] = [1 << 33, 1 << 32, 1 << 31];

/// Runs with each axis of each tensor as far apart as the device can hold it.
///
/// A device that can hold none of the reaches must say so clearly. It is then given the tensor in host
/// memory, on one axis, and only the elements travel.
fn spread(
    tensors: impl IntoIterator<Item = (&'static str, [usize; 4])>,
    run: impl Fn(Place, Arrangement) -> Outcome,
) -> Outcome {
    let mut reaches = &REACHES[..];
    for (tensor, shape) in tensors {
        for axis in (0..4).filter(|&axis| shape[axis] > 1) {
            let attempt = |place, reach| {
                let arrangement = Arrangement::Far { tensor, axis, reach };
                run(place, arrangement)
                    .map_err(|stop| stop.within(format!("{place:?}, {arrangement:?}")))
            };
            while let [reach, smaller @ ..] = reaches {
                match attempt(Place::Device, *reach) {
                    Err(Stop::Skipped(_)) => reaches = smaller,
                    outcome => {
                        outcome?;
                        break;
                    }
                }
            }
            if reaches.is_empty() {
                attempt(Place::Host, REACHES[1])?;
                break;
            }
        }
    }
    Ok(())
}

fn mask_rows_far_apart_are_reached(device: &Device) -> Outcome {
    let keep = Some(Dense::of([1, 1, 3, 2], DType::BOOL, &[1.0, 0.0, 1.0, 0.0, 0.0, 1.0]));
    let problem = means(3, &[1.0, 3.0], DType::F32, MaskParts { keep, ..Default::default() });
    let arrangement = Arrangement::Far { tensor: "keep", axis: 2, reach: 1 << 32 };
    let staged = match Staged::new(&problem, device, Place::Device, arrangement) {
        Err(Stop::Skipped(_)) => Staged::new(&problem, device, Place::Host, arrangement)?,
        staged => staged?,
    };
    staged.run(None)?;
    let out = check_forward(&problem, &staged)?.values;
    require!(
        out.iter().zip([1.0, 1.0, 3.0]).all(|(got, want)| (got - want).abs() < 1e-5),
        "{out:?}"
    );
    Ok(())
}

/// Has every kind of input, none of which is mostly zeros, as the memory between far elements may be.
fn everything(random: &mut Rng) -> Problem {
    let sizes = Sizes { batch: 2, heads: 2, kv_heads: 2, ..Sizes::single(3, 12, 4) };
    let per_entry = |first, second| line(DType::I32, &[first, second]);
    let filled = |shape, dtype, value| Dense::of(shape, dtype, &[value]);
    let mask = MaskParts {
        offset: Some(Diagonal::PerEntry(per_entry(9.0, 8.0))),
        q_lengths: Some(per_entry(3.0, 3.0)),
        kv_lengths: Some(per_entry(11.0, 12.0)),
        segments: Some([3, 12].map(|length| filled([1, 1, 2, length], DType::I32, 7.0)).into()),
        spans: Some([1.0, 3.0].map(|edge| filled([2, 2, 1, 12], DType::I32, edge)).into()),
        keep: Some(filled([2, 2, 3, 10], DType::BOOL, 1.0)),
        keep_bits: Some(filled([2, 2, 3, 2], DType::U8, 253.0)),
        key_starts: Some(per_entry(2.0, 1.0)),
        blocks: Some((filled([2, 2, 2, 3], DType::BOOL, 1.0), [2, 4])),
        top_k: Some(7),
        top_k_bias: Some(Dense::normal([2, 2, 3, 12], DType::F16, 1.0, random)),
        ..causal(Offset::TopLeft)
    };
    Problem {
        mask,
        bias: Some(Dense::normal([2, 2, 3, 12], DType::F16, 1.0, random)),
        alibi_slopes: Some(filled([1, 1, 2, 2], DType::F32, 0.25)),
        sinks: Some(line(DType::F32, &[1.0, 2.0])),
        ..Problem::normal(sizes, DType::F16, random)
    }
}

fn spread_problem(
    device: &Device,
    problem: &Problem,
    backward: Option<&Backward>,
    is_spread: impl Fn(&str) -> bool,
) -> Outcome {
    let stage = |place, arrangement| {
        let mut staged = Staged::new(problem, device, place, arrangement)?;
        staged.add_statistics(true, true)?;
        backward.map(|backward| staged.add_backward(problem, backward)).transpose()?;
        Outcome::Ok(staged)
    };
    let near = stage(Place::Host, Arrangement::Packed)?;
    spread(near.shapes().filter(|(name, _)| is_spread(name)), |place, arrangement| {
        let staged = stage(place, arrangement)?;
        staged.run(None)?;
        check_forward(problem, &staged)?;
        let Some(backward) = backward else { return Ok(()) };
        staged.run_backward(None)?;
        problem.check_gradients(&backward.dout, &staged.gradients()?)
    })
}

fn every_tensor_of_forward_and_backward_is_reached(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(1);
    let problem = everything(random);
    spread_problem(device, &problem, Some(&Backward::normal(&problem, random)), |_| true)
}

fn packed_and_paged_tensors_are_reached(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(2);
    let packed = |starts: &[f64], rows| Some(Packing { starts: line(DType::I32, starts), rows });
    let mut problem = everything(random);
    problem.mask.packed_queries = packed(&[1.0, 4.0, 7.0], 7);
    problem.mask.packed_keys = packed(&[1.0, 12.0, 24.0], 24);
    let is_packed = |name: &str| ["q", "k", "out", "dk", "q_starts", "kv_starts"].contains(&name);
    spread_problem(device, &problem, Some(&Backward::normal(&problem, random)), is_packed)?;

    problem.mask.packed_keys = None;
    draw::page(&mut problem, 4, random);
    spread_problem(device, &problem, None, |name| ["k", "v", "page_table"].contains(&name))
}

fn every_tensor_of_a_merge_is_reached(device: &Device) -> Outcome {
    let sizes = Sizes { batch: 2, heads: 2, ..Sizes::single(2, 4, 2) };
    let whole = Problem::normal(sizes, DType::F16, &mut Rng::with_seed(3));
    let tensors =
        ["a.out", "a.stats", "b.out", "b.stats", "out", "stats"].map(|name| (name, [2; 4]));
    spread(tensors.into_iter().chain([("lse", [2, 2, 2, 1])]), |place, arrangement| {
        solve_in_two(&mut Layer::new(device, place, arrangement), &whole, 1).map(drop)
    })
}
