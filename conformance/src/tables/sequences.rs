//! Long random sequences of every call.

use hashaccel::{DType, Device, OnDuplicate, TableOptions};

use super::reductions::rules;
use super::shape::{Shape, drawn, each, maybe_mask, scaled, seeded};
use super::subject::{Rows, Subject};
use crate::{Outcome, Stop, list_cases};

list_cases!("tables::sequences":
    quick [a_short_sequence_equals_the_model]
    long [
        growing_tables_equal_the_model,
        fixed_tables_equal_the_model,
        tables_at_the_highest_load_equal_the_model,
        tables_with_a_constant_hash_equal_the_model,
    ]
);

/// Makes the suite's sequences this many times as long.
const LENGTH_VARIABLE: &str = "HASHACCEL_SOAK";

fn shapes() -> [Shape; 12] {
    [
        Shape::numbers(8, DType::I64),
        Shape::index(12),
        Shape::numbers(4, DType::F32),
        Shape::index(8),
        Shape::set(4),
        Shape::numbers(16, DType::F64),
        Shape::numbers(7, DType::U32),
        Shape::index(2),
        Shape::set(32),
        Shape::map(4, 19),
        Shape::map(70, 3),
        Shape::numbers(0, DType::U64).with_nulls(&[4, 1, 2]),
    ]
}

/// Runs `steps` calls on each table, with batches and key ranges of up to about `2^bits`.
fn run(device: &Device, shapes: &[Shape], options: TableOptions, steps: u64, bits: u32) -> Outcome {
    let times = std::env::var(LENGTH_VARIABLE).ok().and_then(|times| times.parse().ok());
    let steps = scaled(device, steps).saturating_mul(times.unwrap_or(1));
    each(shapes, |shape| {
        let mut subject = Subject::new(device, shape, options, steps ^ u64::from(bits) << 16)?;
        for step in 0..steps {
            random_call(&mut subject, bits).map_err(|stop| stop.within(format!("step {step}")))?;
        }
        subject.find_all()?;
        subject.export()
    })
}

fn random_call(subject: &mut Subject, bits: u32) -> Outcome {
    let random = &mut subject.random.fork();
    // The larger of two draws, so that most calls are large and some are tiny.
    let [most_rows, among] = [(); 2].map(|()| 1 << random.u32(..=bits).max(random.u32(..=bits)));
    let count = random.usize(..=most_rows);
    let (keys, mask) = (drawn(random, count, among as u64), maybe_mask(random, count));
    let choices = [&[OnDuplicate::First, OnDuplicate::Any], rules(subject.shape)].concat();
    let on_duplicate = choices[random.usize(..choices.len())];
    let rows = Rows { mask: mask.as_deref(), on_duplicate, varied: true, ..Rows::new(&keys) };
    let (name, outcome) = match random.u32(..50) {
        0 => ("clear", subject.clear()),
        1..3 => ("reserve", subject.reserve(random.u64(..subject.capacity() * 5 / 4 + 9))),
        3..5 => ("save and load", subject.save_and_load()),
        5..7 => ("export", subject.export()),
        7 => ("statistics", subject.statistics().map(drop)),
        8..10 => ("the bytes", subject.check_bytes()),
        10..19 => ("find", subject.find(rows)),
        19..29 => ("erase", subject.erase(rows)),
        _ => ("insert", subject.insert(rows).map(drop)),
    };
    match outcome {
        // A device may have a layout of its own, or no folder to write in, and still pass the rest.
        Err(Stop::Skipped(_)) => Ok(()),
        outcome => outcome.map_err(|stop| stop.within(format!("{name}, {on_duplicate:?}"))),
    }
}

fn a_short_sequence_equals_the_model(device: &Device) -> Outcome {
    run(device, &shapes()[..3], seeded(1), 120, 9)
}

fn growing_tables_equal_the_model(device: &Device) -> Outcome {
    run(device, &shapes(), seeded(2), 150, 13)
}

fn fixed_tables_equal_the_model(device: &Device) -> Outcome {
    run(device, &shapes(), seeded(3).capacity(300).fixed(), 90, 11)
}

/// The table is full, or nearly so, for most of the sequence.
fn tables_at_the_highest_load_equal_the_model(device: &Device) -> Outcome {
    run(device, &shapes()[..6], seeded(4).capacity(500).load(0.95).fixed(), 150, 12)?;
    run(device, &shapes()[3..9], seeded(5).load(0.95), 90, 12)
}

fn tables_with_a_constant_hash_equal_the_model(device: &Device) -> Outcome {
    let constant = |hash| TableOptions::new().constant_hash(hash).load(0.95);
    run(device, &shapes()[..6], constant(0x8000_0000), 120, 9)?;
    run(device, &shapes()[..6], constant(u64::MAX).capacity(100).fixed(), 90, 9)
}
