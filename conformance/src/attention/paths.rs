//! Which path a call takes, and what is hard on the paths that multiply in 16 bits.

use fastrand::Rng;
use hashaccel::{Attention, Device, DeviceKind, Offset, Tensor, f16};
use hashaccel_core::DType;

use super::draw::{self, pick};
use super::solve::{causal, solve, solve_backward};
use super::{Arrangement, Backward, Dense, Problem, Sizes, spoil};
use crate::{Outcome, Stop, list_cases, require};

list_cases!("attention::paths":
    quick [
        a_call_takes_the_path_that_was_asked_for_or_says_why_not,
    ]
    long [
        few_rows_in_16_bits_equal_the_reference,
        masked_nan_and_infinity_in_16_bits_have_no_effect,
        weights_under_the_range_of_f16_still_count,
        terms_outside_the_range_of_f16_still_make_gradients,
    ]
);

fn a_call_takes_the_path_that_was_asked_for_or_says_why_not(device: &Device) -> Outcome {
    let (halves, singles) = ([f16::ZERO; 128 * 128], [0f32; 128 * 128]);
    let (half, single) = (Tensor::new(&halves, [128, 128]), Tensor::new(&singles, [128, 128]));
    let setting = |key| device.name().rsplit('/').find_map(|setting| setting.strip_prefix(key));
    let queries = if setting("attention=") == Some("decode") { 8 } else { 128 };
    let q = Tensor::new(&halves[..queries * 128], [queries, 128]);
    let attention = Attention::new(q, half, half);
    let forward = attention.path(device)?;
    if forward.name() == "unknown" {
        return Err(Stop::Skipped(forward.reason().into()));
    }
    let backward = attention.backward_path(device, q)?;
    let refused = [
        Attention::new(single, single, single).path(device)?,
        Attention::new(half, half, half).backward_path(device, single)?,
    ];
    for path in [&forward, &backward].into_iter().chain(&refused) {
        require!(!path.name().is_empty() && !path.reason().is_empty(), "a path is `{path}`");
    }

    match setting("attention=").or(setting("isa=")) {
        None | Some("tensor") => {}
        Some(name) if name == "portable" || device.kind() == DeviceKind::Cpu => {
            require!([forward.name(), backward.name()] == [name; 2], "{forward}, then {backward}");
        }
        Some(name) => {
            let is_refusal = |reason: &str| reason.starts_with(&format!("not {name}: "));
            require!(forward.name() == name || forward.reason().contains("no f16"), "{forward}");
            require!(backward.name() == name || is_refusal(backward.reason()), "{backward}");
            for path in refused {
                require!(
                    path.name() == "portable" && is_refusal(path.reason()),
                    "f32 takes {path}"
                );
            }
        }
    }
    let empty = Attention::new(Tensor::new(&halves[..0], [0, 128]), half, half).path(device)?;
    require!(empty.name() == "none", "a call with no query takes {empty}");
    Ok(())
}

/// At most 8 rows share their keys, under any mask and bias, with junk where they are masked.
fn few_rows_in_16_bits_equal_the_reference(device: &Device) -> Outcome {
    for seed in 0..20 {
        let (random, at) = (&mut Rng::with_seed(seed), seed as usize);
        let (queries, sharing) = [(1, 4), (1, 8), (3, 2), (1, 1), (5, 1)][at % 5];
        let (head_size, value_size) = [(128, 128), (64, 64), (20, 7), (200, 256)][at % 4];
        let keys = pick(random, &[40, 300, 700]);
        let heads = 2 * sharing;
        let sizes = Sizes { batch: 2, heads, kv_heads: 2, queries, keys, head_size, value_size };
        let dtype = pick(random, &[DType::F16, DType::BF16]);
        let mut problem = Problem::normal(sizes, dtype, random);
        problem.mask =
            if seed % 3 == 0 { causal(Offset::BottomRight) } else { draw::mask(&sizes, random) };
        problem.bias =
            random.bool().then(|| Dense::normal([1, heads, queries, keys], dtype, 2.0, random));
        draw::decorate(&mut problem, random);
        if random.bool() {
            draw::serve(&mut problem, random);
        }
        spoil::forward(&mut problem, random);
        let layout = pick(random, &[Arrangement::Packed, Arrangement::Scattered(seed)]);
        solve(device, &problem, layout, seed)?;
    }
    Ok(())
}

/// Only the last rows keep the spoiled keys, which share a tile with keys that all keep.
fn masked_nan_and_infinity_in_16_bits_have_no_effect(device: &Device) -> Outcome {
    for (seed, (dtype, size)) in (0..).zip([(DType::F16, 136), (DType::BF16, 128)]) {
        let mut problem =
            Problem::normal(Sizes::single(70, 100, size), dtype, &mut Rng::with_seed(seed));
        problem.mask = causal(Offset::BottomRight);
        for (key, bad) in (90..).zip([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]) {
            problem.v.row_mut([0, 0, key])[(key - 90) * 63 + 1] = bad;
            problem.k.row_mut([0, 0, key + 5])[key] = bad;
        }
        let out = solve(device, &problem, Arrangement::Packed, seed)?;
        let looks_sound = out.row([0, 0, 60]).iter().all(|value| value.is_finite());
        require!(!looks_sound, "a {dtype:?} row that keeps NaN in V is finite");
    }
    Ok(())
}

/// One key takes nearly all the weight and has no value. The others' weights are about 2⁻²⁶.
fn weights_under_the_range_of_f16_still_count(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(2);
    let mut problem = Problem::normal(Sizes::single(20, 200, 16), DType::F16, random);
    problem.v = Dense::normal(problem.v.shape, DType::F16, 8000.0, random);
    problem.v.row_mut([0, 0, 0]).fill(0.0);
    problem.bias =
        Some(Dense::new([1, 1, 1, 200], DType::F32, |[.., j]| if j == 0 { 18.0 } else { 0.0 }));
    problem.out_type = DType::F32;
    solve(device, &problem, Arrangement::Packed, 2).map(drop)
}

/// The gradients of the scores are about 1e-9, and then 1e6.
fn terms_outside_the_range_of_f16_still_make_gradients(device: &Device) -> Outcome {
    for (seed, deviation) in (3..).zip([2e-4, 4000.0]) {
        let random = &mut Rng::with_seed(seed);
        let mut problem = Problem::normal(Sizes::single(70, 130, 72), DType::F16, random);
        problem.v = Dense::normal(problem.v.shape, DType::F16, deviation, random);
        problem.out_type = DType::F32;
        let backward = Backward {
            dout: Dense::normal(problem.sizes.out(), DType::F16, deviation, random),
            wanted: [Some(DType::F32), Some(DType::F32), Some(DType::F32), None, None],
            deterministic: false,
        };
        solve_backward(device, &problem, &backward, Arrangement::Packed, seed)?;
    }
    Ok(())
}
