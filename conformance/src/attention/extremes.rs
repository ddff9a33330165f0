//! Where a backend cuts its work into several steps, and where it rounds.

use fastrand::Rng;
use hashaccel::{Device, Offset};
use hashaccel_core::DType;

use super::dense::{decode, indices};
use super::solve::{causal, solve};
use super::{Arrangement, Dense, MaskParts, Problem, Sizes};
use crate::{Outcome, list_cases, same_rows};

list_cases!("attention::forward":
    quick []
    long [
        outputs_round_to_the_nearest_even,
        the_costliest_tiles_make_a_long_row,
        rows_may_keep_only_one_end_of_many_keys,
    ]
);

fn outputs_round_to_the_nearest_even(device: &Device) -> Outcome {
    // Every f16, and each bf16 whose sums are normal in f32. A feature of V holds one of them in keys
    // 0 to 2, and its successor in keys 3 to 5. The rows lie 1/4, 1/2 and 3/4 of the way between.
    let keep = [[1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 0, 0], [0, 0, 1, 1, 1, 1]];
    for (dtype, codes) in [(DType::F16, 0..0x7bff), (DType::BF16, 0x100..0x7e00)] {
        let heads = codes.len().div_ceil(32);
        let code = |head: usize, feature: usize| {
            let sign = (head % 2) << 15;
            sign | (codes.start + 32 * head + feature).min(codes.end - 1)
        };
        let value = |code: usize| decode(dtype, &code.to_le_bytes());
        let sizes = Sizes { heads, kv_heads: heads, value_size: 32, ..Sizes::single(3, 6, 4) };
        let problem = Problem {
            q: Dense::of([1, heads, 3, 4], dtype, &[0.0]),
            k: Dense::of([1, heads, 6, 4], dtype, &[0.0]),
            v: Dense::new([1, heads, 6, 32], dtype, |[_, h, j, f]| value(code(h, f) + j / 3)),
            mask: MaskParts {
                keep: Some(Dense::new([1, 1, 3, 6], DType::BOOL, |[.., i, j]| keep[i][j].into())),
                ..Default::default()
            },
            ..Problem::normal(sizes, dtype, &mut Rng::with_seed(0))
        };
        let rounded = |[_, head, row, feature]: [usize; 4]| {
            let lower = code(head, feature);
            value([lower, lower.next_multiple_of(2), lower + 1][row])
        };
        let want: Vec<f64> = indices(problem.sizes.out()).map(rounded).collect();
        let got = solve(device, &problem, Arrangement::Packed, 0)?;
        same_rows(&format!("the {dtype:?} output"), &got.values, &want)?;
    }
    Ok(())
}

/// Every tile is partial, with the widest heads and every part of a mask that is tested per pair.
fn the_costliest_tiles_make_a_long_row(device: &Device) -> Outcome {
    const KEYS: usize = 4200;
    let random = &mut Rng::with_seed(1);
    let mut problem = Problem::normal(Sizes::single(3, KEYS, 255), DType::F16, random);
    let ids = |length| Dense::new([1, 1, 1, length], DType::I32, |[.., at]| (at % 2) as f64);
    problem.mask.segments = Some((ids(3), ids(KEYS)));
    problem.mask.keep =
        Some(Dense::new([1, 1, 3, KEYS], DType::BOOL, |_| (random.u8(..8) > 0).into()));
    problem.bias = Some(Dense::normal([1, 1, 3, KEYS], DType::F16, 1.0, random));
    solve(device, &problem, Arrangement::Packed, 1).map(drop)
}

fn rows_may_keep_only_one_end_of_many_keys(device: &Device) -> Outcome {
    const KEYS: usize = 20_000;
    let random = &mut Rng::with_seed(2);
    let mut problem = Problem::normal(Sizes::single(6, KEYS, 8), DType::F32, random);
    let keeps = |row: usize, j: usize| {
        let (early, late) = ((700..800).contains(&j), j >= KEYS - 100);
        [early, late, early || late, early || late, early || late, false][row]
    };
    problem.mask.keep =
        Some(Dense::new([1, 1, 6, KEYS], DType::BOOL, |[.., i, j]| keeps(i, j).into()));
    // The largest score of row 3 comes at the start, and that of row 4 at the end.
    let slopes = [0.0, 0.0, 0.0, -2e-4, 2e-4, 0.0];
    problem.bias = Some(Dense::new([1, 1, 6, KEYS], DType::F32, |[.., i, j]| slopes[i] * j as f64));
    solve(device, &problem, Arrangement::Packed, 2)?;
    problem.mask = MaskParts { left: Some(5000), ..causal(Offset::BottomRight) };
    solve(device, &problem, Arrangement::Packed, 3).map(drop)
}
