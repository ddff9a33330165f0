//! What every table does, whatever its kind and widths.

use hashaccel::{Device, Map, OnDuplicate, Set, TableOptions};

use super::concurrency::*;
use super::shape::{Shape, distinct, drawn, each, key, scaled, seeded};
use super::subject::{Rows, Subject};
use crate::{Outcome, list_cases, require, same_rows};

list_cases!("tables":
    quick [
        only_unmasked_keys_are_stored,
        no_key_or_value_is_reserved,
        the_first_row_of_a_key_is_the_new_one,
        any_reports_and_stores_the_same_row,
        a_table_takes_exactly_its_capacity_without_growing,
        a_full_fixed_table_refuses_whole_keys_and_resumes_after_reserve,
        growth_keeps_values_and_ids,
        an_impossible_capacity_is_an_error_and_loses_nothing,
        the_scalar_probe_finds_every_key_in_the_bytes,
        a_fault_is_reported_once_by_its_own_stream,
        calls_on_one_table_keep_their_order_across_streams,
        erases_and_inserts_need_no_wait_between_them,
    ]
    long [
        batches_around_every_block_size_are_whole,
        forced_hashes_lose_no_key,
        the_scalar_probe_follows_colliding_keys_across_the_table,
        patterned_and_hot_keys_equal_the_model,
        the_export_order_of_one_table_does_not_crowd_another,
        large_batches_equal_the_model,
        a_large_fixed_table_overflows_cleanly,
        a_roomy_table_finds_its_few_keys_among_misses,
        a_large_map_takes_at_most_1_3_times_its_entries,
        threads_share_a_device_and_a_table,
        threads_share_the_right_side_of_a_join,
    ]
);

fn only_unmasked_keys_are_stored(device: &Device) -> Outcome {
    let keys: Vec<u64> = (0..100).collect();
    each(&Shape::ALL, |shape| {
        let mut subject = Subject::new(device, shape, seeded(1).capacity(140).fixed(), 1)?;
        let masks: [fn(usize) -> bool; 4] =
            [|_| false, |row| row % 3 != 1, |row| row == 97, |_| true];
        for keeps in masks {
            let mask: Vec<bool> = (0..100).map(keeps).collect();
            subject.insert(Rows { mask: Some(&mask), ..Rows::new(&keys) })?;
            subject.find(Rows::new(&keys))?;
            subject.find(Rows { mask: Some(&mask), ..Rows::new(&keys) })?;
        }
        Ok(())
    })
}

fn no_key_or_value_is_reserved(device: &Device) -> Outcome {
    const MAX: u64 = u64::MAX;
    let halves =
        (1..200).flat_map(|half| [half << 32, half, half << 32 | MAX >> 32, MAX << 32 | half]);
    let keys: Vec<u64> =
        [0, 1, MAX, MAX - 1, MAX - 2, 1 << 63, 1 << 31].into_iter().chain(halves).collect();
    each(&Shape::ALL, |shape| {
        for (value, on_duplicate) in [(0, OnDuplicate::First), (MAX, OnDuplicate::Any)] {
            let mut subject = Subject::new(device, shape, seeded(value).capacity(1000), value)?;
            let values = vec![value; keys.len()];
            for rows in [0, 1, 5, keys.len()] {
                subject.insert(Rows {
                    values: Some(&values),
                    on_duplicate,
                    ..Rows::new(&keys[..rows])
                })?;
                subject.find(Rows::new(&keys))?;
            }
            subject.reserve(3000)?;
            subject.find(Rows::new(&keys))?;
            subject.export()?;
            subject.clear()?;
            subject.insert(Rows::new(&[1]))?;
            subject.find(Rows::new(&keys))?;
        }
        Ok(())
    })
}

fn the_first_row_of_a_key_is_the_new_one(device: &Device) -> Outcome {
    let keys: Vec<u64> = (0..37_500).map(|row| row % 7500).collect();
    each(&Shape::ALL, |shape| {
        let mut subject = Subject::new(device, shape, seeded(2), 2)?;
        subject.insert(Rows::new(&keys))?;
        subject.insert(Rows::new(&[7499, 7500, 7500, 0, 7501]))?;
        subject.find_all()
    })
}

fn any_reports_and_stores_the_same_row(device: &Device) -> Outcome {
    each(&Shape::ALL, |shape| {
        for capacity in [0, 20_000] {
            let mut subject = Subject::new(device, shape, seeded(3).capacity(capacity), 3)?;
            for among in [3, 700, 4000] {
                let keys = drawn(&mut subject.random, 3000, among);
                subject.insert(Rows::new(&keys).on_duplicate(OnDuplicate::Any))?;
            }
            subject.find_all()?;
        }
        Ok(())
    })
}

fn a_table_takes_exactly_its_capacity_without_growing(device: &Device) -> Outcome {
    each(&Shape::ALL, |shape| {
        for (capacity, load) in [(0, 0.8), (1, 0.95), (15, 0.95), (140, 0.5), (3001, 0.95)] {
            let options = seeded(capacity).capacity(capacity).load(load);
            let keys = distinct(0..capacity).repeat(3);
            let growing = Subject::new(device, shape, options, capacity)?;
            for mut subject in [growing, Subject::new(device, shape, options.fixed(), capacity)?] {
                subject.find(Rows::new(&[0, 1]))?;
                subject.insert_and_find(&keys)?;
                same_rows(
                    "length and capacity",
                    &[subject.len(), subject.capacity()],
                    &[capacity; 2],
                )?;
            }
        }
        Ok(())
    })
}

/// Overfills a fixed table, then completes the job.
pub fn overflow(mut subject: Subject, keys: &[u64], on_duplicate: OnDuplicate) -> Outcome {
    let (capacity, rows) = (subject.capacity(), Rows::new(keys).on_duplicate(on_duplicate));
    subject.insert(Rows::new(&keys[..capacity as usize / 2]))?;
    require!(subject.insert(rows)?.contains(&true), "no row was refused at capacity {capacity}");
    subject.find(Rows::new(keys))?;
    let refused = subject.insert(rows)?;
    same_rows("the capacity", &[subject.capacity()], &[capacity])?;

    subject.reserve(keys.len() as u64)?;
    let again = subject.insert(Rows { mask: Some(&refused), ..rows })?;
    require!(!again.contains(&true), "a row was refused after reserve");
    subject.find(Rows::new(keys))
}

fn a_full_fixed_table_refuses_whole_keys_and_resumes_after_reserve(device: &Device) -> Outcome {
    each(&Shape::ALL, |shape| {
        for (capacity, on_duplicate) in
            [(0, OnDuplicate::First), (8, OnDuplicate::Any), (300, OnDuplicate::First)]
        {
            let mut subject = Subject::new(
                device,
                shape,
                seeded(4).load(0.95).capacity(capacity).fixed(),
                capacity,
            )?;
            let keys = drawn(&mut subject.random, 2000, 1000);
            overflow(subject, &keys, on_duplicate)?;
        }
        Ok(())
    })
}

fn a_large_fixed_table_overflows_cleanly(device: &Device) -> Outcome {
    each(&[Shape::map(4, 4), Shape::index(8), Shape::map(12, 4)], |shape| {
        let capacity = scaled(device, 150_003);
        let mut subject = Subject::new(device, shape, seeded(5).capacity(capacity).fixed(), 5)?;
        let keys = drawn(&mut subject.random, capacity as usize * 8 / 3, 2 * capacity);
        overflow(subject, &keys, OnDuplicate::First)
    })
}

fn growth_keeps_values_and_ids(device: &Device) -> Outcome {
    each(&Shape::ALL, |shape| {
        let mut subject = Subject::new(device, shape, seeded(6), 6)?;
        for len in [1, 64, 65, 700, 9000] {
            subject.insert(Rows::new(&distinct(subject.len() / 2..len)))?;
            subject.find_all()?;
            let capacity = subject.capacity();
            require!(
                (len..=64.max(4 * len)).contains(&capacity),
                "{len} keys grew it to {capacity}"
            );
        }
        Ok(())
    })
}

fn an_impossible_capacity_is_an_error_and_loses_nothing(device: &Device) -> Outcome {
    each(&Shape::MAIN, |shape| {
        let mut subject = Subject::new(device, shape, seeded(7), 7)?;
        subject.insert(Rows::new(&distinct(0..100)))?;
        for capacity in [1 << 50, u64::MAX] {
            let made = Subject::new(device, shape, seeded(7).capacity(capacity), 7);
            require!(made.is_err(), "a table of capacity {capacity} was made");
            require!(
                subject.table.reserve(None, capacity).is_err(),
                "{capacity} keys were reserved"
            );
        }
        subject.insert_and_find(&distinct(0..200))
    })
}

fn the_scalar_probe_finds_every_key_in_the_bytes(device: &Device) -> Outcome {
    each(&Shape::ALL, |shape| {
        let mut subject = Subject::new(device, shape, seeded(8).capacity(5000).load(0.95), 8)?;
        subject.insert(Rows::new(&distinct(0..2500).repeat(2)))?;
        subject.insert(Rows::new(&distinct(2500..5000)).on_duplicate(OnDuplicate::Any))?;
        subject.check_bytes()?;
        subject.insert(Rows::new(&distinct(4000..9500)))?;
        subject.check_bytes()
    })
}

fn batches_around_every_block_size_are_whole(device: &Device) -> Outcome {
    each(&Shape::MAIN, |shape| {
        let mut subject = Subject::new(device, shape, seeded(9), 9)?;
        for rows in (1..=12).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]) {
            let keys = distinct(subject.len()..subject.len() + rows);
            subject.insert(Rows::new(&keys))?;
            subject.find(Rows::new(&keys))?;
        }
        Ok(())
    })
}

fn forced_hashes_lose_no_key(device: &Device) -> Outcome {
    each(&Shape::ALL, |shape| {
        for (hash, capacity) in [(0, 0), (0x8000_0000, 1200), (u64::MAX, 500)] {
            let options = TableOptions::new().constant_hash(hash).capacity(capacity).load(0.95);
            let mut subject = Subject::new(device, shape, options, hash)?;
            subject.insert_and_find(&distinct(0..300).repeat(2))?;
            let keys = distinct(100..capacity.max(400));
            subject.insert(Rows::new(&keys).on_duplicate(OnDuplicate::Any))?;
            subject.find(Rows::new(&distinct(0..1300)))?;
        }
        Ok(())
    })
}

fn the_scalar_probe_follows_colliding_keys_across_the_table(device: &Device) -> Outcome {
    each(&[Shape::map(8, 8), Shape::map(4, 4), Shape::index(12)], |shape| {
        let options = TableOptions::new().constant_hash(0x1234_5678_9abc_def1).capacity(30_000);
        let mut subject = Subject::new(device, shape, options, 12)?;
        subject.insert(Rows::new(&distinct(0..700)))?;
        // No bucket of 64 bytes holds more than 16 keys.
        let statistics = subject.statistics()?;
        subject.check_bytes()?;
        require!(statistics.max_probes >= 700 / 16, "700 keys of one hash have {statistics:?}");
        Ok(())
    })
}

fn patterned_and_hot_keys_equal_the_model(device: &Device) -> Outcome {
    each(&[Shape::map(8, 8), Shape::map(4, 4), Shape::index(8), Shape::set(16)], |shape| {
        let high = 8 * shape.key_bytes.min(8) as u32 - 17;
        let hot = |row: u64| if key(row) >> 32 < (1 << 32) * 38 / 100 { 0 } else { row };
        let patterns: [&dyn Fn(u64) -> u64; 4] = [&|row| row, &|row| row << high, &|_| 5, &hot];
        for (seed, pattern) in (0..).zip(patterns) {
            let mut subject = Subject::new(device, shape, seeded(seed), seed)?;
            let keys: Vec<u64> = (0..100_000).map(pattern).collect();
            subject.insert(Rows::new(&keys))?;
            subject.find(Rows::new(&keys))?;
            // Random keys take under 1.3 at any default load.
            let probes = subject.statistics()?.mean_probes;
            require!(probes < 2.0, "the keys of pattern {seed} take {probes:.2} probes each");
        }
        Ok(())
    })
}

fn the_export_order_of_one_table_does_not_crowd_another(device: &Device) -> Outcome {
    let mut larger = Set::<u64>::new(device)?;
    larger.insert(&distinct(0..200_000))?;
    // A growing table would end well spread, however slow it was on the way.
    let mut set = Set::<u64>::with_options(device, TableOptions::new().capacity(40_000).load(0.8))?;
    set.insert(&larger.keys()?[..40_000])?;
    let probes = set.statistics()?.mean_probes;
    require!(probes < 2.0, "its keys take {probes:.2} probes each");
    Ok(())
}

fn large_batches_equal_the_model(device: &Device) -> Outcome {
    let (rows, among) = (scaled(device, 600_003) as usize, scaled(device, 1_000_000));
    each(&[Shape::map(8, 8), Shape::index(4), Shape::set(4), Shape::index(12)], |shape| {
        let options = if shape.key_bytes >= 8 {
            seeded(10).capacity(among / 2).load(0.95)
        } else {
            seeded(10)
        };
        let mut subject = Subject::new(device, shape, options, 10)?;
        let keys = drawn(&mut subject.random, rows, among);
        subject.insert(Rows::new(&keys))?;
        let keys = drawn(&mut subject.random, rows / 2 + 6, among);
        let mask: Vec<bool> = keys.iter().map(|_| subject.random.u8(..) > 40).collect();
        let rows = Rows { mask: Some(&mask), on_duplicate: OnDuplicate::Any, ..Rows::new(&keys) };
        subject.find(rows)?;
        subject.insert(rows)?;
        subject.find_all()
    })
}

fn a_roomy_table_finds_its_few_keys_among_misses(device: &Device) -> Outcome {
    each(&Shape::MAIN, |shape| {
        let mut subject = Subject::new(device, shape, seeded(11).capacity(2_000_000), 11)?;
        for _ in 0..2 {
            let keys = drawn(&mut subject.random, 5000, 50_000);
            subject.insert(Rows::new(&keys))?;
            subject.find(Rows::new(&distinct(0..50_000)))?;
            subject.clear()?;
        }
        Ok(())
    })
}

fn a_large_map_takes_at_most_1_3_times_its_entries(device: &Device) -> Outcome {
    const KEYS: u64 = (1 << 20) + 1;
    let narrow = Map::<u32, u32>::with_capacity(device, KEYS)?.bytes()?;
    let wide = Map::<u64, u64>::with_capacity(device, KEYS)?.bytes()?;
    for (bytes, entry) in [(narrow, 8), (wide, 16)] {
        let ratio = bytes as f64 / (KEYS * entry) as f64;
        require!(
            (1.0..=1.3).contains(&ratio),
            "it takes {ratio:.3} times its {entry}-byte entries"
        );
    }
    Ok(())
}
