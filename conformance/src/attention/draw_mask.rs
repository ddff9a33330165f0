//! Random masks.

use std::ops::RangeInclusive;

use fastrand::Rng;
use hashaccel::Offset;
use hashaccel_core::DType;

use super::draw::{FLOATS, INTEGERS, one_in, pick};
use super::{Dense, Diagonal, MaskParts, Sizes};

/// Any combination of parts, but for packing. It always has an offset.
pub fn mask(sizes: &Sizes, random: &mut Rng) -> MaskParts {
    let Sizes { batch, queries, keys, .. } = *sizes;
    let integers = |random: &mut Rng, range: RangeInclusive<i64>| {
        let (shape, dtype) = ([1, 1, 1, pick(random, &[batch, batch, 1])], pick(random, &INTEGERS));
        Dense::new(shape, dtype, |_| random.i64(range.clone()) as f64)
    };
    let reach = -(queries as i64) / 2..=keys as i64;
    let sorted = random.bool();
    let mut mask = MaskParts {
        causal: one_in(3, random),
        left: one_in(6, random).then(|| random.u64(..100)),
        right: one_in(6, random).then(|| random.u64(..100)),
        offset: Some(match random.u8(..4) {
            0 => Diagonal::Shared(Offset::TopLeft),
            1 => Diagonal::Shared(Offset::BottomRight),
            2 => Diagonal::Shared(Offset::Keys(random.i64(reach))),
            _ => Diagonal::PerEntry(integers(random, reach)),
        }),
        q_lengths: one_in(4, random).then(|| integers(random, 0..=queries as i64)),
        kv_lengths: one_in(4, random).then(|| integers(random, 0..=keys as i64)),
        segments: one_in(5, random).then(|| {
            let (run, wide) = (pick(random, &[1, 9, 70, 200]), random.bool());
            [queries, keys].map(|length| ids(batch, length, run, sorted, wide, random)).into()
        }),
        spans: one_in(5, random).then(|| spans(sizes, random)),
        blocks: one_in(5, random).then(|| blocks(sizes, random)),
        ..Default::default()
    };
    if one_in(3, random) {
        let has_start = one_in(3, random);
        let columns = if has_start { random.usize(..keys + 9) } else { keys };
        let (flags, bits) =
            pick(random, &[(true, false), (true, false), (false, true), (true, true)]);
        mask.key_starts = has_start.then(|| integers(random, 0..=keys as i64));
        mask.keep = flags.then(|| {
            let columns = if !has_start && one_in(12, random) { 1 } else { columns };
            keep(broadcast_shape(sizes, [queries, columns], random), random)
        });
        mask.keep_bits = bits.then(|| {
            let shape = broadcast_shape(sizes, [queries, columns.next_multiple_of(8)], random);
            packed_bits(&keep(shape, random))
        });
    }
    if one_in(5, random) {
        mask.top_k = Some(pick(random, &[0, 1, 3, 17, keys / 3, keys / 2, keys, usize::MAX]));
        mask.top_k_bias = Some(ranks(sizes, random));
    }
    mask
}

/// A shape that broadcasts to a matrix of these rows and columns for each head.
pub fn broadcast_shape(sizes: &Sizes, [rows, columns]: [usize; 2], random: &mut Rng) -> [usize; 4] {
    let Sizes { batch, heads, kv_heads, .. } = *sizes;
    [
        pick(random, &[1, batch]),
        pick(random, &[1, kv_heads, heads]),
        pick(random, &[1, rows, rows]),
        columns,
    ]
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
    let dtype = if wide { DType::I64 } else { pick(random, &INTEGERS) };
    let mut id = 0;
    Dense::new([1, 1, pick(random, &[batch, 1]), length], dtype, |[.., at]| {
        if at % run == 0 {
            id = if sorted && random.u8(..8) > 0 { (at / run) as i64 } else { random.i64(-2..3) };
        }
        (if wide { id << 32 } else { id }) as f64
    })
}

/// Runs of keys with one span each, or nearly so. Some are empty, and some reach far past the queries.
fn spans(sizes: &Sizes, random: &mut Rng) -> (Dense, Dense) {
    let (shape, queries) = (broadcast_shape(sizes, [1, sizes.keys], random), sizes.queries as i64);
    let (run, jitter) = (pick(random, &[1, 20, 150]), random.i64(0..2));
    let mut side = |range: RangeInclusive<i64>, far: f64| {
        let dtype = pick(random, &INTEGERS);
        let (far, mut edge) = (far * if dtype == DType::I64 { 1024.0 } else { 1.0 }, 0.0);
        Dense::new(shape, dtype, |[.., j]| {
            if j % run == 0 {
                edge = if one_in(5, random) { far } else { random.i64(range.clone()) as f64 };
            }
            edge + random.i64(0..=jitter) as f64
        })
    };
    let far = (1 << 30) as f64;
    (side(-3..=queries * 2 / 3, -far), side(queries / 3..=queries + 3, far))
}

fn blocks(sizes: &Sizes, random: &mut Rng) -> (Dense, [usize; 2]) {
    let size = [0; 2].map(|_| pick(random, &[1, 3, 16, 50, 64, 128, 1 << 40]));
    let matrix = [sizes.queries.div_ceil(size[0]), sizes.keys.div_ceil(size[1])];
    let (shape, share) = (broadcast_shape(sizes, matrix, random), pick(random, &[0.2, 0.6, 0.9]));
    (Dense::new(shape, DType::BOOL, |_| flag(share, random)), size)
}

/// Blocks that are empty, full, sparse or dense.
fn keep(shape: [usize; 4], random: &mut Rng) -> Dense {
    let (block, seed) = (pick(random, &[24, 64, 128]), random.u64(..));
    Dense::new(shape, DType::BOOL, |[entry, head, i, j]| {
        let place = [entry, head, i / block, j / block]
            .iter()
            .fold(seed, |all, &x| all.wrapping_mul(31) ^ x as u64);
        flag(pick(&mut Rng::with_seed(place), &[0.0, 0.002, 0.5, 1.0, 1.0]), random)
    })
}

/// Any byte but zero keeps.
fn flag(share: f32, random: &mut Rng) -> f64 {
    if random.f32() < share { (1 << random.u8(..8)) as f64 } else { 0.0 }
}

/// From flags whose rows are whole bytes.
pub fn packed_bits(flags: &Dense) -> Dense {
    let [batch, heads, rows, columns] = flags.shape;
    let byte = |flags: &[f64]| flags.iter().rfold(0.0, |byte, &flag| 2.0 * byte + flag.min(1.0));
    let values = flags.values.chunks(8).map(byte).collect();
    Dense { shape: [batch, heads, rows, columns / 8], dtype: DType::U8, values }
}

/// Distinct values, or a few that tie, with the ones that the choice treats specially.
fn ranks(sizes: &Sizes, random: &mut Rng) -> Dense {
    let shape = broadcast_shape(sizes, [sizes.queries, sizes.keys], random);
    let mut ranks = Dense::normal(shape, pick(random, &FLOATS), 2.0, random);
    let special = [0.0, -0.0, 0.0, -0.0, 1.0, -1.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    let share = pick(random, &[0.0, 0.1, 1.0]);
    for rank in &mut ranks.values {
        *rank = if random.f32() < share { pick(random, &special) } else { *rank };
    }
    ranks
}
