//! Calls whose batches are many times too large for their stream's cap on scratch.

use bytemuck::{Pod, bytes_of};
use fastrand::Rng;
use hashaccel::{Columns, DType, Device, Insert, Map, OnDuplicate, Stream, TableOptions};

use super::groups::{self, key_shapes};
use super::joins::{KINDS, Right};
use super::reductions::rules;
use super::shape::{Shape, drawn, each, hot, maybe_mask, seeded};
use super::subject::{Rows, Subject};
use crate::guarded::word;
use crate::scratch::{capped, peak_within_cap};
use crate::{Outcome, list_cases, same_rows};

list_cases!("tables::capped":
    quick [
        packed_batches_equal_the_model,
        groups_and_shards_equal_the_model,
        joins_equal_the_model,
        a_float_sum_keeps_its_bits,
    ]
    long [every_shape_equals_the_model, many_groups_equal_the_model]
);

/// Runs `check` under a cap that fits a GPU's least chunk, and a few hundred rows of `width` bytes.
fn under_a_cap(device: &Device, width: usize, check: impl FnOnce(&Stream) -> Outcome) -> Outcome {
    let stream = capped(device, Some(12_000 + 400 * width as u64))?;
    check(&stream)?;
    peak_within_cap(&stream).map(drop)
}

/// Every rule and call, through growth or into a table that overflows.
fn exercise(device: &Device, shape: Shape, options: TableOptions) -> Outcome {
    under_a_cap(device, shape.key_bytes + shape.value_bytes, |stream| {
        let mut subject = Subject::new(stream, shape, options, 1)?;
        let random = &mut subject.random.fork();
        let rules = [&[OnDuplicate::Any], rules(shape), &[OnDuplicate::First]].concat();
        for (turn, on_duplicate) in (1..).zip(rules) {
            let (keys, mask) = (hot(random, 2501, 900 * turn), maybe_mask(random, 2501));
            let rows =
                Rows { mask: mask.as_deref(), on_duplicate, varied: turn > 2, ..Rows::new(&keys) };
            subject.insert(rows).map_err(|stop| stop.within(format!("{on_duplicate:?}")))?;
            subject.find(rows)?;
            subject.erase(Rows { keys: &drawn(random, 2501, 9000), ..rows })?;
        }
        subject.export()?;
        subject.save_and_load()?;
        subject.find_all()
    })
}

fn packed_batches_equal_the_model(device: &Device) -> Outcome {
    each(&[Shape::numbers(7, DType::F32), Shape::index(0).with_nulls(&[8, 1, 2])], |shape| {
        exercise(device, shape, seeded(1))
    })?;
    exercise(device, Shape::map(8, 21), seeded(2).capacity(1200).fixed())
}

fn every_shape_equals_the_model(device: &Device) -> Outcome {
    let shapes = [
        Shape::set(3),
        Shape::index(7),
        Shape::index(33),
        Shape::map(3, 5),
        Shape::map(255, 254),
        Shape::numbers(0, DType::I64).with_nulls(&[4, 1, 2]),
        Shape::numbers(17, DType::F64),
    ];
    each(&shapes, |shape| {
        exercise(device, shape, seeded(3))?;
        exercise(device, shape, seeded(4).capacity(3000).fixed())
    })
}

fn groups_and_shards_equal_the_model(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(5);
    each(&key_shapes(), |shape| {
        under_a_cap(device, shape.key_bytes, |stream| {
            for (shards, among) in [(None, 1), (None, 500), (Some(1), 9), (Some(300), 1 << 40)] {
                let (keys, mask) = (hot(random, 2501, among), maybe_mask(random, 2501));
                groups::check(stream, random, shape, &keys, mask.as_deref(), shards)?;
            }
            groups::check(stream, random, shape, &[1; 2501], Some(&[false; 2501]), None)
        })
    })
}

fn many_groups_equal_the_model(device: &Device) -> Outcome {
    let (random, stream) = (&mut Rng::with_seed(6), capped(device, Some(200_000))?);
    for shards in [None, Some(70_000)] {
        let keys = hot(random, 100_003, 1 << 40);
        groups::check(&stream, random, Shape::index(7), &keys, None, shards)?;
    }
    peak_within_cap(&stream).map(drop)
}

fn joins_equal_the_model(device: &Device) -> Outcome {
    let (random, [narrow, _, _, odd, _, nullable]) = (&mut Rng::with_seed(7), key_shapes());
    for (shape, nulls_equal) in [(narrow, false), (odd, false), (nullable, false), (nullable, true)]
    {
        under_a_cap(device, shape.key_bytes, |stream| {
            let (keys, mask) = (drawn(random, 4001, 3000), maybe_mask(random, 4001));
            let right = Right::new(stream, random, shape, &keys, mask.as_deref(), nulls_equal)?;
            let left = drawn(random, 2501, 4000);
            KINDS.into_iter().try_for_each(|kind| right.probe(random, &left, kind))
        })
        .map_err(|stop| stop.within(shape))?;
    }
    Ok(())
}

fn a_float_sum_keeps_its_bits(device: &Device) -> Outcome {
    same_sums(device, |value| value as f32)?;
    same_sums(device, |value| value)
}

/// The values differ so much in size that any other grouping of them is rounded otherwise.
fn same_sums<F: Pod>(device: &Device, narrow: fn(f64) -> F) -> Outcome {
    let random = &mut Rng::with_seed(8);
    let keys = [hot(random, 1500, 40), drawn(random, 2700, 900)].concat();
    let [low, high] =
        [0, 32].map(|shift| Vec::from_iter(keys.iter().map(|key| (key >> shift) as u32)));
    let mut draw = |_| narrow((random.f64() - 0.5) * 2f64.powi(random.i32(-9..9)));
    let values = Vec::from_iter(keys.iter().map(&mut draw));
    let mask = Vec::from_iter(keys.iter().map(|_| random.u8(..9) > 0));
    let sum = |stream: &Stream| -> Outcome<Vec<u64>> {
        let mut map = Map::<u64, F>::new(stream)?;
        let options = || Insert::new().on_duplicate(OnDuplicate::Sum);
        map.insert_with(&keys, &values, options())?;
        map.insert_with(&Columns::new(&low).and(&high), &values, options().mask(&mask))?;
        Ok(map.find(&keys)?.0.iter().map(|sum| word(bytes_of(sum))).collect())
    };
    let want = sum(device.as_ref())?;
    under_a_cap(device, 30, |stream| same_rows("a sum", &sum(stream)?, &want))
}
