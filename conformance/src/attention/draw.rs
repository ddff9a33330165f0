//! Random problems.

use fastrand::Rng;
use hashaccel::Offset;
use hashaccel_core::DType;

use super::dense::indices;
use super::{Dense, Diagonal, MaskParts, Problem, Sizes};

pub const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn sometimes(random: &mut Rng) -> bool {
    random.u8(..3) == 0
}

/// Any sizes, types, mask and bias.
pub fn problem(random: &mut Rng) -> Problem {
    let mut length =
        |most: usize| if random.u8(..5) == 0 { random.usize(1..5) } else { random.usize(1..most) };
    let (queries, keys) = (length(150), length(300));
    let (kv_heads, head_size) = (random.usize(1..3), pick(random, &[1, 3, 8, 16, 20, 33, 64]));
    let sizes = Sizes {
        batch: random.usize(1..3),
        heads: kv_heads * random.usize(1..4),
        kv_heads,
        queries,
        keys,
        head_size,
        value_size: if sometimes(random) { pick(random, &[1, 7, 16, 40]) } else { head_size },
    };
    let dtype = pick(random, &FLOATS);
    let mut problem = Problem::normal(sizes, dtype, random);
    if random.u8(..6) == 0 {
        problem.k = Dense::normal([1, kv_heads, keys, head_size], dtype, 1.0, random);
        problem.v = Dense::normal([1, kv_heads, keys, sizes.value_size], dtype, 1.0, random);
    }
    problem.mask = mask(&sizes, random);
    problem.bias = random.bool().then(|| bias(&sizes, dtype, random));
    problem.scale = sometimes(random).then(|| pick(random, &[0.0, -0.2, 0.05, 0.5]));
    problem.out_type = pick(random, &[dtype, dtype, DType::F32]);
    problem
}

/// Any combination of parts.
pub fn mask(sizes: &Sizes, random: &mut Rng) -> MaskParts {
    let Sizes { batch, queries, keys, .. } = *sizes;
    let integers = |random: &mut Rng, range: std::ops::RangeInclusive<i64>| {
        let (shape, dtype) =
            ([1, 1, 1, pick(random, &[batch, batch, 1])], pick(random, &[DType::I32, DType::I64]));
        Dense::new(shape, dtype, |_| random.i64(range.clone()) as f64)
    };
    let reach = -(queries as i64) / 2..=keys as i64;
    let sorted = random.bool();
    MaskParts {
        causal: sometimes(random),
        left: (random.u8(..5) == 0).then(|| random.u64(..100)),
        right: (random.u8(..5) == 0).then(|| random.u64(..100)),
        offset: Some(match random.u8(..4) {
            0 => Diagonal::Shared(Offset::TopLeft),
            1 => Diagonal::Shared(Offset::BottomRight),
            2 => Diagonal::Shared(Offset::Keys(random.i64(reach))),
            _ => Diagonal::PerEntry(integers(random, reach)),
        }),
        q_lengths: sometimes(random).then(|| integers(random, 0..=queries as i64)),
        kv_lengths: sometimes(random).then(|| integers(random, 0..=keys as i64)),
        segments: sometimes(random).then(|| {
            let (run, wide) = (pick(random, &[1, 9, 70, 200]), random.bool());
            [queries, keys].map(|length| ids(batch, length, run, sorted, wide, random)).into()
        }),
        keep: sometimes(random).then(|| keep(sizes, random)),
    }
}

/// Runs of ids, some negative. Wide ids differ only past their 32nd bit.
fn ids(
    batch: usize,
    length: usize,
    run: usize,
    sorted: bool,
    wide: bool,
    random: &mut Rng,
) -> Dense {
    let dtype = if wide { DType::I64 } else { pick(random, &[DType::I32, DType::I64]) };
    let mut id = 0;
    Dense::new([1, 1, pick(random, &[batch, 1]), length], dtype, |[.., at]| {
        if at % run == 0 {
            id = if sorted && random.u8(..8) > 0 { (at / run) as i64 } else { random.i64(-2..3) };
        }
        (if wide { id << 32 } else { id }) as f64
    })
}

fn broadcast_shape(sizes: &Sizes, random: &mut Rng) -> [usize; 4] {
    let Sizes { batch, heads, kv_heads, queries, keys, .. } = *sizes;
    let keys = if random.u8(..12) == 0 { 1 } else { keys };
    [
        pick(random, &[1, batch]),
        pick(random, &[1, kv_heads, heads]),
        pick(random, &[1, queries, queries]),
        keys,
    ]
}

/// Blocks that are empty, full, sparse or dense. Any byte but zero keeps.
fn keep(sizes: &Sizes, random: &mut Rng) -> Dense {
    let (block, seed) = (pick(random, &[24, 64, 128]), random.u64(..));
    Dense::new(broadcast_shape(sizes, random), DType::BOOL, |[entry, head, i, j]| {
        let place = [entry, head, i / block, j / block]
            .iter()
            .fold(seed, |all, &x| all.wrapping_mul(31) ^ x as u64);
        let share = pick(&mut Rng::with_seed(place), &[0.0, 0.002, 0.5, 1.0, 1.0]);
        if random.f32() < share { (1 << random.u8(..8)) as f64 } else { 0.0 }
    })
}

fn bias(sizes: &Sizes, dtype: DType, random: &mut Rng) -> Dense {
    let (shape, dtype) = (broadcast_shape(sizes, random), pick(random, &[dtype, DType::F32]));
    let mut bias = Dense::normal(shape, dtype, 2.0, random);
    let masked = pick(random, &[0.0, 0.0, 0.3, 0.98]);
    bias.values
        .iter_mut()
        .filter(|_| random.f32() < masked)
        .for_each(|value| *value = f64::NEG_INFINITY);
    bias
}

/// Puts NaN and infinities where they must have no effect: in the bias of masked pairs, in Q past
/// the lengths, and in K and V at the keys that a few chosen rows do not keep. Rows that do keep one
/// become unspecified.
pub fn spoil(problem: &mut Problem, random: &mut Rng) {
    let Sizes { batch, heads, queries, keys, .. } = problem.sizes;
    let junk = |random: &mut Rng| pick(random, &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
    let chosen = [0; 3].map(|_| random.usize(..queries));
    let mut key_is_used = vec![false; keys];
    let mut bias_is_used = vec![false; problem.bias.as_ref().map_or(0, |bias| bias.values.len())];
    for [entry, head, i, j] in
        indices([batch, heads, queries, keys]).filter(|&pair| problem.keeps(pair))
    {
        let mut masked_by_bias = false;
        if let Some(bias) = &problem.bias {
            let at = bias.position([entry, head / (heads / bias.shape[1]), i, j]);
            (bias_is_used[at], masked_by_bias) = (true, bias.values[at] == f64::NEG_INFINITY);
        }
        key_is_used[j] |= chosen.contains(&i) && !masked_by_bias;
    }
    for (value, _) in problem
        .bias
        .iter_mut()
        .flat_map(|bias| &mut bias.values)
        .zip(bias_is_used)
        .filter(|(_, used)| !used)
    {
        *value = junk(random);
    }
    for dense in [&mut problem.k, &mut problem.v] {
        for (value, [.., j, _]) in dense.values.iter_mut().zip(indices(dense.shape)) {
            *value = if key_is_used[j] { *value } else { junk(random) };
        }
    }
    for index @ [entry, _, i, _] in indices(problem.q.shape) {
        if i >= problem.lengths(entry).0 {
            let at = problem.q.position(index);
            problem.q.values[at] = junk(random);
        }
    }
}
