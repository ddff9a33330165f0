//! Tables: what a failure leaves, what erasing costs, what reserved scratch promises, and how sums
//! round.

mod churn;
mod failures;
mod parts;
mod scratch;
mod sums;

use std::collections::BTreeMap;

use bytemuck::cast_slice;
use hashaccel_core::op::{CreateTable, Erase, Insert, OnDuplicate, Op, TableKind};
use hashaccel_core::{DType, Handle};
use libtest_mimic::Trial;

use crate::launcher::trial;
use crate::rig::Rig;

pub fn trials() -> Vec<Trial> {
    macro_rules! trials {
        ($($test:path),*) => {
            vec![$(trial(concat!("tables::", stringify!($test)), "vulkan", Rig::open, |rig| $test(&rig))),*]
        };
    }
    trials![
        churn::probes_stay_short_at_the_highest_load_and_the_lowest_cap,
        failures::a_failed_allocation_leaves_keys_values_and_ids_as_they_were,
        failures::a_kernel_that_fails_to_load_leaves_the_table_alone,
        failures::a_refused_launch_leaves_a_table_that_can_finish_the_job,
        failures::tidying_allocates_nothing_and_may_stop_after_any_launch,
        parts::a_cap_cuts_a_batch_or_sends_it_direct_and_changes_no_value,
        parts::auto_follows_the_batch_and_the_cache_within_reserved_scratch,
        parts::the_parts_take_nearly_all_keys_and_leave_a_sound_table,
        scratch::what_is_reserved_outlasts_other_calls_but_not_a_lower_cap,
        scratch::no_failed_allocation_loses_what_is_reserved,
        scratch::once_it_is_reserved_a_fixed_table_neither_allocates_nor_loads_nor_waits,
        sums::two_floats_add_as_the_processor_adds_them,
        sums::the_order_of_a_chunks_rows_changes_no_bit
    ]
}

/// A kind of table, and a rule for its duplicates.
#[derive(Clone, Copy, Debug)]
struct Job {
    kind: TableKind,
    key_bytes: u32,
    value_bytes: u32,
    rule: OnDuplicate,
}

impl Job {
    const fn map(key_bytes: u32, value_bytes: u32, rule: OnDuplicate) -> Self {
        Self { kind: TableKind::MAP, key_bytes, value_bytes, rule }
    }

    const fn index(key_bytes: u32) -> Self {
        Self { kind: TableKind::INDEX, key_bytes, value_bytes: 0, rule: OnDuplicate::FIRST }
    }

    fn create(self, capacity: u64) -> CreateTable {
        let Self { kind, key_bytes, value_bytes, .. } = self;
        CreateTable { kind, key_bytes, value_bytes, capacity, load: 0.95, ..Default::default() }
    }

    /// A row for each number, which is in one word of its key, and zeros are in the others. Values
    /// rise from row to row.
    fn insert(self, rig: &Rig, table: Handle, numbers: &[u32]) -> Insert {
        let (key_words, value_words) = (self.key_bytes / 4, self.value_bytes / 4);
        let key = |&number: &u32| {
            (0..key_words).map(move |at| number * u32::from(at == number % key_words))
        };
        let keys: Vec<u32> = numbers.iter().flat_map(key).collect();
        let values: Vec<u32> = (1..=numbers.len() as u32 * value_words).collect();
        Insert {
            table,
            keys: rig.array(cast_slice(&keys)),
            values: if values.is_empty() { 0 } else { rig.array(cast_slice(&values)) },
            on_duplicate: self.rule,
            value_type: if value_words == 2 { DType::U64 } else { DType::U32 },
            won: if self.rule == OnDuplicate::MAX { rig.array(&vec![0; numbers.len()]) } else { 0 },
            ..rig.insert(numbers.len())
        }
    }

    fn erase(self, rig: &Rig, table: Handle, numbers: &[u32]) -> Erase {
        let Insert { keys, rows, .. } = self.insert(rig, table, numbers);
        Erase { table, keys, rows, ..Default::default() }
    }

    /// A table that got the numbers under 1500, and then lost every thirtieth.
    fn worn_table(self, rig: &Rig, capacity: u64) -> Handle {
        let table = rig.table(self.create(capacity));
        let insert = self.insert(rig, table, &Vec::from_iter(0..1500));
        rig.submit(
            0,
            Op::Insert(&mut Insert { on_duplicate: OnDuplicate::FIRST, won: 0, ..insert }),
        )
        .unwrap();
        let mut erase = self.erase(rig, table, &Vec::from_iter((0..1500).step_by(30)));
        rig.submit(0, Op::Erase(&mut erase)).unwrap();
        table
    }
}

/// Each key's value or id, once the table's bytes and its length are found to be sound.
fn contents(rig: &Rig, table: Handle) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let bytes = rig.bytes(table);
    assert_eq!(bytes.check(), Ok(rig.status(table).0));
    bytes.items().map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
}
