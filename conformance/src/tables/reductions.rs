//! What a map does with duplicates: `last`, `sum`, `min`, `max` and `count`.

use fastrand::Rng;
use hashaccel::OnDuplicate::{self, Count, Last, Max, Min, Sum};
use hashaccel::raw::{RawFind, RawInsert, RawKeys, RawTable};
use hashaccel::{DType, Device, Map, Sink, Source, TableOptions};

use super::cases::overflow;
use super::model::{float, float_bits};
use super::shape::{Shape, distinct, drawn, each, hot, key, maybe_mask, scaled, seeded, spell};
use super::subject::{Rows, Subject};
use crate::guarded::word;
use crate::{Outcome, list_cases, require, same_rows};

list_cases!("tables::reductions":
    quick [
        count_adds_one_for_each_row,
        last_keeps_the_value_of_the_last_row,
        every_type_reduces_as_the_model_does,
        min_and_max_order_zeros_and_pass_over_nan,
        sums_of_zeros_infinities_nan_and_denormals_are_as_in_ieee,
        refused_rows_sent_again_count_once,
    ]
    long [
        large_and_hot_batches_reduce_as_the_model_does,
        colliding_keys_reduce_as_the_model_does,
        float_sums_are_within_their_bound_and_keep_their_bits,
    ]
);

const FLOATS: [DType; 2] = [DType::F32, DType::F64];

/// Every rule that changes a stored value of this shape.
pub fn rules(shape: Shape) -> &'static [OnDuplicate] {
    match shape.value_type {
        _ if !shape.is_map() => &[],
        DType::U8 => &[Last],
        DType::F32 | DType::F64 => &[Min, Sum, Max, Last],
        _ => &[Count, Min, Sum, Max, Last],
    }
}

fn count_adds_one_for_each_row(device: &Device) -> Outcome {
    let mut counts = Map::<u32, u64>::with_options(device, seeded(1))?;
    counts.count(&[5, 5, 5, 6])?;
    same_rows("the counts", &counts.find(&[5, 6, 7])?.0, &[3, 1, 0])?;
    counts.insert(&[0, 1], &[u32::MAX.into(), u64::MAX])?;
    counts.count(&[0, 1, 6, 1])?;
    same_rows("the counts", &counts.find(&[0, 1, 5, 6])?.0, &[1 << 32, 1, 3, 2])
}

fn last_keeps_the_value_of_the_last_row(device: &Device) -> Outcome {
    let maps = Vec::from_iter(Shape::ALL.into_iter().filter(Shape::is_map));
    each(&maps, |shape| reduce_batches(Subject::new(device, shape, seeded(2), 2)?, &[3, 700], 1500))
}

/// Under each rule, batches that add keys and batches that only meet stored ones.
fn reduce_batches(mut subject: Subject, among: &[u64], rows: usize) -> Outcome {
    let random = &mut subject.random.fork();
    for &rule in rules(subject.shape) {
        let mut reduce = || {
            for &among in among.iter().chain(&among[..1]) {
                let (keys, mask) = (hot(random, rows, among), maybe_mask(random, rows));
                subject.insert(Rows {
                    mask: mask.as_deref(),
                    ..Rows::new(&keys).on_duplicate(rule)
                })?;
            }
            subject.find_all()?;
            // The next rule's new keys land where values were left behind.
            subject.erase(Rows::new(&distinct(2..among[among.len() - 1])))
        };
        reduce().map_err(|stop| stop.within(format!("{rule:?}")))?;
    }
    Ok(())
}

fn every_type_reduces_as_the_model_does(device: &Device) -> Outcome {
    let shapes = [
        Shape::numbers(4, DType::I32),
        Shape::numbers(8, DType::U32),
        Shape::numbers(4, DType::F32),
        Shape::numbers(8, DType::I64),
        Shape::numbers(4, DType::U64),
        Shape::numbers(8, DType::F64),
        Shape::numbers(12, DType::I64),
        Shape::numbers(13, DType::F32),
    ];
    each(&shapes, |shape| {
        reduce_batches(Subject::new(device, shape, seeded(3), 3)?, &[5, 300], 700)
    })
}

fn large_and_hot_batches_reduce_as_the_model_does(device: &Device) -> Outcome {
    let rows = scaled(device, 70_001);
    each(&[Shape::numbers(8, DType::I64), Shape::numbers(12, DType::F32)], |shape| {
        reduce_batches(Subject::new(device, shape, seeded(4), 4)?, &[100, rows], rows as usize)
    })
}

fn colliding_keys_reduce_as_the_model_does(device: &Device) -> Outcome {
    each(&[Shape::numbers(4, DType::U32), Shape::numbers(12, DType::F64)], |shape| {
        let options = TableOptions::new().constant_hash(5).load(0.95);
        reduce_batches(Subject::new(device, shape, options, 5)?, &[5, 200], 600)
    })
}

/// The bits of each special number, with two NaNs that differ.
fn specials(dtype: DType) -> Vec<u64> {
    let (sign, nan) = (float_bits(dtype, -0.0), float_bits(dtype, f64::NAN));
    let numbers = [0.0, -0.0, 1.0, -2.0, f64::INFINITY, f64::NEG_INFINITY];
    [&numbers.map(|number| float_bits(dtype, number))[..], &[1, sign | 3, nan, sign | nan | 5]]
        .concat()
}

/// A key for every sequence of three numbers: the keys, and each one's first, second and third.
fn triples(numbers: &[u64]) -> (Vec<u64>, [Vec<u64>; 3]) {
    let count = numbers.len();
    let place = |step: usize| (0..count.pow(3)).map(|row| numbers[row / step % count]).collect();
    (distinct(0..count.pow(3) as u64), [1, count, count * count].map(place))
}

fn min_and_max_order_zeros_and_pass_over_nan(device: &Device) -> Outcome {
    each(&[Shape::numbers(4, DType::F32), Shape::numbers(8, DType::F64)], |shape| {
        let (keys, values) = triples(&specials(shape.value_type));
        let (keys, values) = (keys.repeat(3), values.concat());
        // All three in one batch, or the first already stored.
        for (rule, stored) in [(Min, 0), (Max, 0), (Min, keys.len() / 3), (Max, keys.len() / 3)] {
            let mut subject = Subject::new(device, shape, seeded(6), 6)?;
            for part in [0..stored, stored..keys.len()] {
                let rows = Rows::new(&keys[part.clone()]).on_duplicate(rule);
                subject.insert(Rows { values: Some(&values[part]), ..rows })?;
            }
            subject.find_all().map_err(|stop| stop.within(format!("{rule:?}")))?;
        }
        Ok(())
    })
}

/// Sums batches of keys and values in a new map, and gives the bits that the `asked` keys then have.
fn sums(
    device: &Device,
    shape: Shape,
    options: TableOptions,
    batches: &[(&[u64], &[u64])],
    asked: &[u64],
) -> Outcome<Vec<u64>> {
    let table = RawTable::new(device.as_ref(), shape.schema(), options)?;
    let (key_bytes, width) = (shape.key_bytes as u64, shape.value_bytes);
    for (keys, values) in batches {
        let (keys, values) = (shape.keys(keys), spell(values, width));
        let (keys, options) =
            (Source::into_raw(&keys), RawInsert { on_duplicate: Sum, ..Default::default() });
        // SAFETY: there are no outputs.
        unsafe {
            table.insert(
                RawKeys::array(keys, key_bytes),
                Some(Source::into_raw(&values)),
                options,
            )?
        };
    }
    let (keys, mut values) = (shape.keys(asked), vec![0u8; asked.len() * width]);
    let options = RawFind { values: Some(Sink::into_raw(&mut values)), ..Default::default() };
    // SAFETY: the output is this function's own.
    unsafe { table.find(RawKeys::array(Source::into_raw(&keys), key_bytes), options)? };
    Ok(values.chunks(width).map(word).collect())
}

/// Whether a sum is within n·ε·Σ|x| of exact, or is the zero, infinity or NaN that any order gives.
fn is_sum(dtype: DType, got: f64, terms: &[f64]) -> bool {
    // The rounding error of each step is summed apart, which leaves far less than the bound.
    let (sum, error) = terms.iter().fold((-0.0, 0.0), |(sum, error): (f64, f64), &term| {
        let next = sum + term;
        let part = next - sum;
        (next, error + ((sum - (next - part)) + (term - part)))
    });
    let size: f64 = terms.iter().map(|term| term.abs()).sum();
    let epsilon = if dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    match size == 0.0 || !size.is_finite() {
        true => got.to_bits() == sum.to_bits() || got.is_nan() && sum.is_nan(),
        false => (got - sum - error).abs() <= terms.len() as f64 * epsilon * size,
    }
}

fn sums_of_zeros_infinities_nan_and_denormals_are_as_in_ieee(device: &Device) -> Outcome {
    each(&FLOATS.map(|dtype| Shape::numbers(dtype.bytes(), dtype)), |shape| {
        let dtype = shape.value_type;
        let (keys, [a, b, c]) = triples(&specials(dtype));
        let (twice, rest) = (keys.repeat(2), [&b[..], &c].concat());
        let (thrice, all) = (keys.repeat(3), [&a[..], &rest].concat());
        for batches in [&[(&thrice[..], &all[..])][..], &[(&keys, &a), (&twice, &rest)]] {
            for (row, got) in
                sums(device, shape, seeded(7), batches, &keys)?.into_iter().enumerate()
            {
                let (got, terms) =
                    (float(dtype, got), [a[row], b[row], c[row]].map(|bits| float(dtype, bits)));
                require!(is_sum(dtype, got, &terms), "the sum of {terms:?} is {got:?}");
            }
        }
        let (infinity, most) =
            (float_bits(dtype, f64::INFINITY), float_bits(dtype, f64::INFINITY) - 1);
        let got = sums(device, shape, seeded(7), &[(&[1, 1, 2], &[most; 3])], &[1, 2])?;
        same_rows("the bits of the largest sums", &got, &[infinity, most])
    })
}

fn refused_rows_sent_again_count_once(device: &Device) -> Outcome {
    each(&[Shape::numbers(4, DType::I32), Shape::numbers(12, DType::I64)], |shape| {
        for &rule in rules(shape) {
            let mut subject = Subject::new(device, shape, seeded(8).capacity(100).fixed(), 8)?;
            let keys = drawn(&mut subject.random, 1000, 400);
            overflow(subject, &keys, rule).map_err(|stop| stop.within(format!("{rule:?}")))?;
        }
        Ok(())
    })
}

fn float_sums_are_within_their_bound_and_keep_their_bits(device: &Device) -> Outcome {
    const ROWS: usize = 90_000;
    let shapes = [Shape::numbers(4, DType::F32), Shape::numbers(12, DType::F64)];
    each(&shapes, |shape| {
        let (dtype, random) = (shape.value_type, &mut Rng::with_seed(9));
        for groups in [7, 20_000] {
            // Each group has a scale of its own, and its terms span 2²⁰.
            let owners = Vec::from_iter(
                (0..ROWS).map(|row| if row % 3 == 0 { 1 } else { random.u64(..groups) }),
            );
            let term = |group: &u64| {
                let scale = 2f64.powi((group * 37 % 160) as i32 - 80 + random.i32(0..20));
                float_bits(dtype, (random.f64() - 0.5) * scale)
            };
            let values = Vec::from_iter(owners.iter().map(term));
            let (keys, asked) =
                (Vec::from_iter(owners.iter().map(|&group| key(group))), distinct(0..groups));
            let batches = [(&keys[..1000], &values[..1000]), (&keys[1000..], &values[1000..])];
            let got = sums(device, shape, seeded(1), &batches, &asked)?;

            let mut terms = vec![Vec::new(); groups as usize];
            owners
                .iter()
                .zip(&values)
                .for_each(|(&group, &bits)| terms[group as usize].push(float(dtype, bits)));
            for (group, terms) in terms.iter().enumerate().filter(|group| !group.1.is_empty()) {
                let (got, count) = (float(dtype, got[group]), terms.len());
                require!(
                    is_sum(dtype, got, terms),
                    "group {group}, of {count} terms, has the sum {got:e}"
                );
            }
            for options in [
                seeded(1),
                seeded(2).capacity(groups).load(0.95).fixed(),
                seeded(3).capacity(1 << 20),
            ] {
                let again = sums(device, shape, options, &batches, &asked)?;
                same_rows("the bits of a sum", &again, &got)
                    .map_err(|stop| stop.within(format!("{options:?}")))?;
            }
        }
        Ok(())
    })
}
