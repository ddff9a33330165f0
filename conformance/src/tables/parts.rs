//! Batches that a GPU may take through a table part by part: those for which a table has room.

use hashaccel::{Device, OnDuplicate, TableOptions};

use super::shape::{Shape, each, seeded};
use super::subject::{Rows, Subject};
use crate::{Outcome, list_cases};

list_cases!("tables::parts":
    quick [
        a_crowded_table_keeps_the_first_row_of_each_key,
        frequent_keys_do_not_hide_the_rest,
        keys_that_share_a_hash_all_find_a_place,
        every_inline_table_answers_in_row_order,
    ]
    long [a_table_of_many_parts_equals_the_model]
);

const BUILT: [Shape; 2] = [Shape::map(4, 4), Shape::map(8, 8)];

/// Inserts under each rule, with and without a mask, and with any of the outputs.
fn insert_in_turns(
    subject: &mut Subject,
    turns: usize,
    keys: impl Fn(&mut Subject) -> Vec<u64>,
) -> Outcome {
    for turn in 0..turns {
        let keys = keys(subject);
        let mask = Vec::from_iter(keys.iter().map(|_| subject.random.u8(..4) != 0));
        let on_duplicate = if turn % 3 == 1 { OnDuplicate::Any } else { OnDuplicate::First };
        let mask = (turn % 4 == 2).then_some(&mask[..]);
        let rows = Rows { mask, on_duplicate, varied: true, ..Rows::new(&keys) };
        subject.insert(rows)?;
        subject.find(rows)?;
    }
    subject.find_all()?;
    subject.check_bytes()
}

/// As many rows as there is room for, of keys under `end`.
fn filling(subject: &mut Subject, end: u64) -> Vec<u64> {
    (subject.len()..subject.capacity()).map(|_| subject.random.u64(..end)).collect()
}

fn a_crowded_table_keeps_the_first_row_of_each_key(device: &Device) -> Outcome {
    each(&BUILT, |shape| {
        for (seed, capacity) in [3, 40, 700, 9000].into_iter().enumerate() {
            let options = seeded(seed as u64).capacity(capacity).load(0.95);
            let mut subject = Subject::new(device, shape, options, seed as u64)?;
            // The second time, stored keys lie beyond holes.
            for _ in 0..2 {
                insert_in_turns(&mut subject, 4, |subject| filling(subject, 2 * capacity))?;
                subject.erase(Rows::new(&Vec::from_iter(0..capacity / 60 + 1)))?;
            }
        }
        Ok(())
    })
}

fn frequent_keys_do_not_hide_the_rest(device: &Device) -> Outcome {
    each(&BUILT, |shape| {
        let mut subject = Subject::new(device, shape, seeded(5).capacity(40_000), 5)?;
        insert_in_turns(&mut subject, 4, |subject| {
            let hot = subject.len();
            let key = |row| if row % 4 == 0 { subject.random.u64(..20_000) } else { hot };
            (0..13_000).map(key).collect()
        })
    })
}

fn keys_that_share_a_hash_all_find_a_place(device: &Device) -> Outcome {
    each(&BUILT, |shape| {
        let options = TableOptions::new().capacity(600).constant_hash(u64::MAX / 3);
        let mut subject = Subject::new(device, shape, options, 6)?;
        insert_in_turns(&mut subject, 3, |subject| filling(subject, 500))
    })
}

fn every_inline_table_answers_in_row_order(device: &Device) -> Outcome {
    let keys = Vec::from_iter((0..4100).map(|row| row * row % 1999));
    let mask = Vec::from_iter((0..keys.len()).map(|row| row % 5 != 0));
    each(&Shape::ALL[2..8], |shape| {
        let mut subject = Subject::new(device, shape, seeded(7), 7)?;
        subject.insert(Rows::new(&Vec::from_iter(0..1000)))?;
        subject.find(Rows::new(&keys))?;
        subject.find(Rows { mask: Some(&mask), varied: true, ..Rows::new(&keys) })
    })
}

fn a_table_of_many_parts_equals_the_model(device: &Device) -> Outcome {
    each(&BUILT, |shape| {
        let mut subject = Subject::new(device, shape, seeded(8).capacity(60_000).load(0.1), 8)?;
        let keys =
            |subject: &mut Subject| (0..9000).map(|_| subject.random.u64(..30_000)).collect();
        insert_in_turns(&mut subject, 3, keys)
    })
}
