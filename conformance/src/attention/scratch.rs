//! Sizing and reserving attention's scratch.

use std::ops::Range;

use fastrand::Rng;
use hashaccel::{Attention, Buffer, Device, ErrorKind, Mask, Plan, Tensor};
use hashaccel_core::DType;

use super::solve::check_forward;
use super::{Arrangement, Backward, Problem, Sizes, Staged, draw};
use crate::guarded::Place;
use crate::reserved::{holds_just, is_enough};
use crate::scratch::capped;
use crate::{Outcome, inspected, list_cases, require};

list_cases!("attention::scratch":
    quick [
        a_few_random_problems_take_only_what_was_reserved,
        what_is_reserved_serves_any_lengths_of_the_same_shapes,
        under_a_cap_reserving_takes_what_fits,
        sizing_does_no_work_and_refuses_an_impossible_shape,
    ]
    long [random_problems_take_only_what_was_reserved, every_path_takes_only_what_was_reserved]
);

/// Forward, and then backward, each on streams of its own.
fn takes_only_what_was_reserved(
    device: &Device,
    problem: &Problem,
    backward: Option<&Backward>,
    arrangement: Arrangement,
    seed: u64,
) -> Outcome {
    let random = &mut Rng::with_seed(seed);
    let mut staged = Staged::new(problem, device, Place::random(random), arrangement)?;
    backward.map_or(Ok(()), |backward| staged.add_backward(problem, backward))?;
    let plan = random.bool().then(|| staged.plan()).transpose()?;
    device.wait()?;
    for is_backward in [false, true].into_iter().take(1 + usize::from(backward.is_some())) {
        let (staged, plan) = (std::cell::RefCell::new(&mut staged), plan.as_ref());
        is_enough(
            device,
            |stream, reserve| {
                staged.borrow_mut().stream = stream.clone();
                staged.borrow().scratch(plan, is_backward, reserve)
            },
            |stream| {
                let mut staged = staged.borrow_mut();
                staged.stream = stream.clone();
                if is_backward { staged.run_backward(plan) } else { staged.run(plan) }?;
                stream.wait()?;
                // Only forward always repeats its bits.
                Ok(format!("{:?}", staged.output()))
            },
        )?;
    }
    check_forward(problem, &staged)?;
    backward
        .map_or(Ok(()), |backward| problem.check_gradients(&backward.dout, &staged.gradients()?))
}

fn random_problems(device: &Device, seeds: Range<u64>) -> Outcome {
    seeds.into_iter().try_for_each(|seed| {
        let random = &mut Rng::with_seed(seed);
        let mut problem = draw::problem_within(90, 150, random);
        match seed % 4 {
            0 => draw::serve(&mut problem, random),
            1 => draw::pack(&mut problem, random),
            _ => {}
        }
        let backward = (seed % 4 != 0).then(|| draw::backward(&problem, random));
        let arrangement = draw::pick(random, &[Arrangement::Packed, Arrangement::Scattered(seed)]);
        takes_only_what_was_reserved(device, &problem, backward.as_ref(), arrangement, seed)
            .map_err(|stop| stop.within(format!("seed {seed}")))
    })
}

fn a_few_random_problems_take_only_what_was_reserved(device: &Device) -> Outcome {
    random_problems(device, 0..4)
}

fn random_problems_take_only_what_was_reserved(device: &Device) -> Outcome {
    random_problems(device, 4..20)
}

/// No path refuses this call's forward.
fn every_path_takes_only_what_was_reserved(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(1);
    let problem = Problem::normal(Sizes::single(8, 130, 64), DType::F16, random);
    let backward = Backward::normal(&problem, random);
    takes_only_what_was_reserved(device, &problem, Some(&backward), Arrangement::Packed, 1)
}

/// Few queries over many keys, which are split in parts.
fn what_is_reserved_serves_any_lengths_of_the_same_shapes(device: &Device) -> Outcome {
    const KEYS: usize = 3000;
    let (stream, ones) = (capped(device, None)?, vec![1f32; 8 * KEYS]);
    let (q, kv) = (Tensor::new(&ones[..32], [4, 8]), Tensor::new(&ones, [KEYS, 8]));
    let mut plan = Plan::new(&stream, Mask::new().kv_lengths(&[1]), q.shape(), kv.shape())?;
    let bytes = inspected(Attention::new(q, kv, kv).plan(&plan).scratch_bytes(&stream))?;
    Attention::new(q, kv, kv).plan(&plan).reserve_scratch(&stream)?;
    plan.update(&stream, Mask::new().kv_lengths(&[KEYS as i32]), q.shape(), kv.shape())?;
    let out = Attention::new(q, kv, kv).plan(&plan).forward(&stream)?;
    require!(out.iter().all(|mean| (mean - 1.0).abs() < 1e-5), "the means of ones are {out:?}");
    holds_just(&stream, bytes)
}

fn under_a_cap_reserving_takes_what_fits(device: &Device) -> Outcome {
    let sizes = Sizes { heads: 2, ..Sizes::single(200, 40, 16) };
    let problem = Problem::normal(sizes, DType::F32, &mut Rng::with_seed(1));
    let mut staged = Staged::new(&problem, device, Place::Host, Arrangement::Packed)?;
    let cap = inspected(staged.scratch(None, false, false))? - 64;
    staged.stream = capped(device, Some(cap))?;
    // A call that is one tile at a time already has no slower path.
    if staged.scratch(None, false, true).is_ok() {
        staged.run(None)?;
        check_forward(&problem, &staged)?;
        holds_just(&staged.stream, cap)?;
    } else {
        require!(staged.run(None).is_err(), "a call ran, though its scratch was refused");
    }
    staged.stream.set_scratch_cap(Some(16))?;
    let refusal = staged.scratch(None, false, true).map_err(|error| error.kind());
    require!(refusal == Err(ErrorKind::OutOfMemory), "a cap of 16 bytes gave {refusal:?}");
    holds_just(&staged.stream, 0)
}

fn sizing_does_no_work_and_refuses_an_impossible_shape(device: &Device) -> Outcome {
    const MOST: usize = (1 << 31) - 1;
    let stream = capped(device, None)?;
    let repeated = |shape| Tensor::strided(&[0f32], shape, [0; 4], 0);
    let (long, huge) = (repeated([1, 1, 1 << 24, 8]), repeated([MOST, MOST, MOST, 8]));
    // Planning would raise a fault for this length.
    let length = Buffer::from_slice(&stream, &[-1])?;
    let attention = Attention::new(long, long, long).mask(Mask::new().kv_lengths(&length));
    require!(inspected(attention.scratch_bytes(&stream))? > 0, "a long call needs no scratch");
    let refusal = Attention::new(huge, huge, huge).reserve_scratch(&stream).map_err(|it| it.kind());
    require!(refusal == Err(ErrorKind::OutOfMemory), "an impossible shape gave {refusal:?}");
    stream.wait()?;
    holds_just(&stream, 0)
}
