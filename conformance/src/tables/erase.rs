//! Erasing, the ids that it frees, and that it leaves no lasting cost.

use hashaccel::raw::{RawErase, RawInsert, RawKeys};
use hashaccel::{Buffer, Device, DeviceKind, OnDuplicate, Source, TableOptions};

use super::shape::{Shape, distinct, drawn, each, hot, scaled, seeded};
use super::subject::{Rows, Subject};
use crate::{Outcome, list_cases, require, same_rows};

list_cases!("tables::erase":
    quick [
        the_first_of_equal_erases_succeeds,
        an_erased_slot_does_not_duplicate_a_key,
        new_keys_take_the_lowest_free_ids,
        a_full_fixed_table_takes_as_many_keys_as_were_erased,
    ]
    long [
        large_erases_equal_the_model,
        a_table_held_under_its_capacity_never_fills_or_grows,
        probes_stay_short_through_any_number_of_erases,
    ]
);

fn the_first_of_equal_erases_succeeds(device: &Device) -> Outcome {
    let extremes = [0, u64::MAX, 0, u64::MAX - 1, u64::MAX];
    each(&Shape::ALL, |shape| {
        let mut subject = Subject::new(device, shape, seeded(1), 1)?;
        subject.erase(Rows::new(&extremes))?;
        subject.insert(Rows::new(&[&extremes, &distinct(0..700)[..]].concat()))?;
        let keys = [drawn(&mut subject.random, 1500, 1000), extremes.to_vec()].concat();
        let mask = Vec::from_iter((0..keys.len()).map(|row| row % 3 == 1));
        subject.erase(Rows::new(&[]))?;
        subject.erase(Rows { mask: Some(&mask), ..Rows::new(&keys) })?;
        subject.find(Rows::new(&keys))?;
        subject.erase(Rows::new(&keys))?;
        subject.export()?;
        subject.insert_and_find(&keys)
    })
}

/// Every key collides, so an erase leaves a hole on the way to the keys behind it.
fn an_erased_slot_does_not_duplicate_a_key(device: &Device) -> Outcome {
    let keys = distinct(1..61);
    each(&Shape::MAIN, |shape| {
        for (hash, rule) in [(0, OnDuplicate::First), (u64::MAX, OnDuplicate::Any)] {
            // There is room for every row, and there are few erases for the capacity.
            let options = TableOptions::new().constant_hash(hash).capacity(1000);
            let mut subject = Subject::new(device, shape, options, hash)?;
            subject.insert(Rows::new(&keys[..20]))?;
            subject.insert(Rows::new(&keys[20..]))?;
            subject.erase(Rows::new(&keys[..3]))?;
            subject.insert(Rows::new(&keys[57..]).on_duplicate(rule))?;
            subject.erase(Rows::new(&keys[57..]))?;
            subject.find(Rows::new(&keys))?;
            subject.insert(Rows::new(&keys.repeat(2)).on_duplicate(rule))?;
            subject.export()?;
        }
        Ok(())
    })
}

fn new_keys_take_the_lowest_free_ids(device: &Device) -> Outcome {
    each(&[4, 8, 12].map(Shape::index), |shape| {
        let mut subject = Subject::new(device, shape, seeded(2).capacity(5000), 2)?;
        let mut keys = distinct(0..5000);
        subject.insert(Rows::new(&keys))?;
        // The highest ids go too, which shortens the export.
        subject.erase(Rows::new(&keys[4900..]))?;
        subject.random.shuffle(&mut keys);
        subject.erase(Rows::new(&keys[..900]))?;
        subject.export()?;
        subject.insert(Rows::new(&distinct(5000..5003).repeat(2)))?;
        subject.erase(Rows::new(&distinct(5001..5002)))?;
        subject.reserve(5001)?;
        subject.insert(Rows::new(&distinct(4800..5400)))?;
        subject.erase(Rows::new(&keys[800..1500]))?;
        subject.save_and_load()?;
        // This batch uses up the free ids, and then makes the table grow.
        subject.insert(Rows::new(&distinct(5000..8000)))?;
        subject.export()?;
        subject.erase(Rows::new(&distinct(0..8000)))?;
        subject.export()?;
        subject.insert(Rows::new(&keys[..70]))?;
        subject.erase(Rows::new(&keys[5..9]))?;
        subject.clear()?;
        subject.insert_and_find(&keys[100..170])
    })
}

fn a_full_fixed_table_takes_as_many_keys_as_were_erased(device: &Device) -> Outcome {
    each(&Shape::MAIN, |shape| {
        let mut subject =
            Subject::new(device, shape, seeded(3).capacity(140).load(0.95).fixed(), 3)?;
        for round in 0..4 {
            // The subject fails any refusal short of the capacity.
            let keys = distinct(300 * round..300 * round + 400);
            require!(subject.insert(Rows::new(&keys))?.contains(&true), "no row was refused");
            subject.find(Rows::new(&distinct(0..1500)))?;
            subject.erase(Rows::new(&distinct(0..300 * round + 40 * round + 1)))?;
        }
        subject.check_bytes()
    })
}

fn large_erases_equal_the_model(device: &Device) -> Outcome {
    each(&[Shape::map(4, 4), Shape::index(8), Shape::map(16, 8)], |shape| {
        let mut subject = Subject::new(device, shape, seeded(4).capacity(130_000).load(0.9), 4)?;
        let random = &mut subject.random.fork();
        subject.insert(Rows::new(&distinct(0..130_000)))?;
        subject.erase(Rows::new(&hot(random, 150_001, 200_000)))?;
        subject.insert(Rows::new(&drawn(random, 70_001, 200_000)))?;
        subject.erase(Rows::new(&drawn(random, 40_001, 200_000)))?;
        subject.find(Rows::new(&distinct(0..200_000)))?;
        subject.check_bytes()
    })
}

/// 99 keys at a capacity of 100, through 100,000 pairs of an erase and an insert.
fn a_table_held_under_its_capacity_never_fills_or_grows(device: &Device) -> Outcome {
    const PAIRS: usize = 100_000;
    let numbers = distinct(0..99 + PAIRS as u64);
    let tables = [(Shape::map(4, 4), true), (Shape::index(8), false), (Shape::set(12), true)];
    for (shape, is_fixed) in tables {
        let options = seeded(5).capacity(100).load(0.95);
        let options = if is_fixed { options.fixed() } else { options };
        let (table, width) = (Subject::new(device, shape, options, 5)?.table, shape.key_bytes);
        let packed = shape.keys(&numbers);
        let buffer = Buffer::from_slice(device, &packed)?;
        let part = |first: usize, rows: usize| buffer.slice(first * width..(first + rows) * width);
        let keys = |first, rows| {
            part(first, rows).map(|part| RawKeys::array(part.into_raw(), width as u64))
        };
        let insert = |first, rows| {
            let values = shape.is_map().then_some(part(first, rows)?.into_raw());
            // SAFETY: there are no outputs.
            unsafe { table.insert(keys(first, rows)?, values, RawInsert::default()) }
        };
        insert(0, 99)?;
        let before = table.status(None)?;

        // The map takes every pair, and on the CPU one at a time. The rest go mostly in batches.
        let (mut done, pairs) = (0, if shape.is_map() { PAIRS } else { PAIRS / 10 });
        let singles = if shape.is_map() && device.kind() == DeviceKind::Cpu { pairs } else { 100 };
        while done < pairs {
            let rows = if done < singles { 1 } else { 97.min(pairs - done) };
            // SAFETY: there are no outputs.
            unsafe { table.erase(keys(done, rows)?, RawErase::default())? };
            insert(99 + done, rows)?;
            done += rows;
        }
        device.wait()?;
        let after = table.status(None)?;
        let (got, want) = ([after.len, after.capacity, after.bytes], [99, 100, before.bytes]);
        same_rows("length, capacity and bytes", &got, &want).map_err(|stop| stop.within(shape))?;

        let mut erased = vec![false; 200];
        let options =
            RawErase { erased: Some(hashaccel::Sink::into_raw(&mut erased)), ..Default::default() };
        // SAFETY: the output is this function's own.
        unsafe { table.erase(keys(pairs - 101, 200)?, options)? };
        same_rows("held at the end", &erased, &Vec::from_iter((0..200).map(|row| row >= 101)))?;
    }
    Ok(())
}

/// Probes stand for time, which the contract lets rise by half.
fn probes_stay_short_through_any_number_of_erases(device: &Device) -> Outcome {
    [0.8, 0.95].into_iter().try_for_each(|load| {
        churn(device, load).map_err(|stop| stop.within(format!("load {load}")))
    })
}

fn churn(device: &Device, load: f64) -> Outcome {
    const KEYS: usize = 8000;
    each(&[Shape::map(8, 8), Shape::index(4), Shape::set(16)], |shape| {
        let options = seeded(6).capacity(KEYS as u64 + 1).load(load);
        let mut subject = Subject::new(device, shape, options, 6)?;
        let (mut held, mut next) = (distinct(0..KEYS as u64), KEYS as u64);
        subject.insert(Rows::new(&held))?;
        let fresh = subject.statistics()?;
        while next < KEYS as u64 + scaled(device, 3 * KEYS as u64) {
            subject.random.shuffle(&mut held);
            // Small batches show the table just before it is tidied, and large ones just after.
            let most = KEYS >> subject.random.u32(2..7);
            let rows = subject.random.usize(1..most);
            subject.erase(Rows::new(&held[..rows]))?;
            held[..rows].copy_from_slice(&distinct(next..next + rows as u64));
            next += rows as u64;
            subject.insert(Rows::new(&held[..rows]))?;
            let now = subject.statistics()?;
            require!(
                now.bytes == fresh.bytes
                    && now.mean_probes <= 1.5 * fresh.mean_probes
                    && now.mean_miss_probes <= 1.5 * fresh.mean_miss_probes,
                "after {next} inserts it has {now:?}, and at first had {fresh:?}"
            );
        }
        subject.find_all()?;
        subject.check_bytes()
    })
}
