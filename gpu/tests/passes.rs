//! What the suite cannot see from above: when the passes allocate, launch, wait and order streams,
//! and what they do when something fails or a loop is cut. They run on Vulkan, through a spy.

mod attention;
#[expect(dead_code, reason = "the rest is for the backends' tests")]
mod launcher;
mod plans;
mod rig;
mod rows;
mod tables;

use std::process::ExitCode;

use bytemuck::cast_slice;
use hashaccel_core::op::{CreateTable, Find, Insert, OnDuplicate, Op, TableKind};
use hashaccel_core::table::{BUCKET_BYTES, Probe, Table};

use crate::attention::{
    backward_skips_the_keys_that_no_list_holds, decoding_reads_each_key_once_in_many_workgroups,
    every_speed_gives_the_same_bits, launches_follow_the_reach_of_a_mask,
    launches_grow_with_the_speed, scratch_is_bounded_but_for_a_note_per_query,
};
use crate::plans::{
    a_kernel_that_fails_to_load_leaves_the_plan_alone, an_update_neither_allocates_nor_waits,
    the_device_makes_the_plan_that_core_does, the_hardest_tiles_stay_within_a_drivers_loops,
    the_launches_of_a_rule_grow_as_the_length_does,
};
use crate::rig::{Rig, SEEN};
use crate::rows::{
    a_lone_row_learns_early_that_every_bucket_is_full, idle_rounds_take_few_launches,
    pairs_are_counted_past_32_bits_and_through_every_level_of_the_scan,
    slots_do_not_wait_within_the_stated_bounds, slots_never_wait_without_a_watchdog,
    slots_wait_under_a_watchdog_only_if_the_worst_case_is_too_long_to_queue,
    the_hardest_window_stays_within_a_drivers_loops, the_passes_refuse_to_group_2_to_the_32_rows,
};

fn main() -> ExitCode {
    macro_rules! trials {
        ($($test:ident),*) => {
            vec![$(launcher::trial(stringify!($test), "vulkan", Rig::open, |rig| $test(&rig))),*]
        };
    }
    let mut trials = trials![
        a_kernel_that_fails_to_load_leaves_the_plan_alone,
        a_lone_row_learns_early_that_every_bucket_is_full,
        slots_do_not_wait_within_the_stated_bounds,
        the_passes_refuse_to_group_2_to_the_32_rows,
        idle_rounds_take_few_launches,
        pairs_are_counted_past_32_bits_and_through_every_level_of_the_scan,
        slots_never_wait_without_a_watchdog,
        slots_wait_under_a_watchdog_only_if_the_worst_case_is_too_long_to_queue,
        the_hardest_window_stays_within_a_drivers_loops,
        launches_follow_the_reach_of_a_mask,
        launches_grow_with_the_speed,
        every_speed_gives_the_same_bits,
        backward_skips_the_keys_that_no_list_holds,
        decoding_reads_each_key_once_in_many_workgroups,
        scratch_is_bounded_but_for_a_note_per_query,
        the_device_makes_the_plan_that_core_does,
        the_hardest_tiles_stay_within_a_drivers_loops,
        an_update_neither_allocates_nor_waits,
        the_launches_of_a_rule_grow_as_the_length_does,
        destroyed_readers_are_released_and_still_followed,
        only_a_table_that_may_grow_waits,
        a_stream_waits_only_for_the_users_that_it_conflicts_with,
        the_longest_probe_is_answered_or_reported
    ];
    trials.extend(tables::trials());
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}

fn destroyed_readers_are_released_and_still_followed(rig: &Rig) {
    let (table, keys) = (rig.table(CreateTable { capacity: 9, ..set() }), rig.array(&[1; 4]));
    let mut find = Find { table, keys, rows: 1, ..Default::default() };
    for _ in 0..50 {
        let stream = rig.create_stream();
        rig.submit(stream, Op::Find(&mut find)).unwrap();
        rig.destroy_stream(stream);
    }
    // Stream 1 is the one that follows those destroyed.
    let seen = SEEN.take();
    assert_eq!(seen.destroyed_streams, 50);
    assert!(seen.orders.into_iter().eq((2..52).flat_map(|reader| [(reader, 0), (1, reader)])));
    for orders in [&[(0, 1)][..], &[]] {
        rig.submit(0, Op::Insert(&mut Insert { table, keys, ..rig.insert(1) })).unwrap();
        assert_eq!(SEEN.take().orders, orders);
    }
}

fn only_a_table_that_may_grow_waits(rig: &Rig) {
    let keys = rig.array(cast_slice(&(0..5000).collect::<Vec<u32>>()));
    for on_duplicate in [OnDuplicate::FIRST, OnDuplicate::ANY] {
        for (flags, capacity, waits) in
            [(CreateTable::FIXED, 100, 0), (0, 15_000, 0), (0, 14_999, 1)]
        {
            let table = rig.table(CreateTable { flags, capacity, ..set() });
            let mut batch = Insert { table, keys, on_duplicate, ..rig.insert(5000) };
            let mut find = Find { table, keys, rows: 5000, ..Default::default() };
            rig.submit(0, Op::Insert(&mut batch)).unwrap();
            SEEN.take();
            for _ in 0..2 {
                rig.submit(0, Op::Insert(&mut batch)).unwrap();
                rig.submit(0, Op::Find(&mut find)).unwrap();
            }
            let seen = SEEN.take();
            assert_eq!((seen.waits, seen.allocations), (waits, 0), "capacity {capacity}");
            assert_eq!(rig.status(table), (capacity.min(5000), capacity));
        }
    }
}

fn a_stream_waits_only_for_the_users_that_it_conflicts_with(rig: &Rig) {
    let (table, keys) = (rig.table(CreateTable { capacity: 9, ..set() }), rig.array(&[1; 4]));
    let [a, b] = [(); 2].map(|()| rig.create_stream());
    let (mut insert, mut find) = (
        Insert { table, keys, ..rig.insert(1) },
        Find { table, keys, rows: 1, ..Default::default() },
    );
    let orders = |stream, op: Op<'_>| {
        rig.submit(stream, op).unwrap();
        SEEN.take().orders
    };
    // The spy calls them 2 and 3.
    assert_eq!(orders(a, Op::Insert(&mut insert)), [(2, 0)]);
    assert_eq!(orders(b, Op::Find(&mut find)), [(3, 2)]);
    assert_eq!(orders(b, Op::Find(&mut find)), []);
    assert_eq!(orders(0, Op::Find(&mut find)), [(0, 2)]);
    assert_eq!(orders(a, Op::Insert(&mut insert)), [(2, 3), (2, 0)]);
    assert_eq!(orders(a, Op::Find(&mut find)), []);
    // A destroyed writer is still followed itself.
    rig.destroy_stream(a);
    assert_eq!(orders(b, Op::Find(&mut find)), [(1, 2), (3, 2)]);
    rig.destroy_stream(b);
}

fn the_longest_probe_is_answered_or_reported(rig: &Rig) {
    let table = rig.table(CreateTable { capacity: 1_100_000, load: 0.95, ..set() });
    let Table { layout, hasher, mut bytes } = rig.bytes(table);
    // Every bucket is full and marked, and the key 7 is in one of the last that it visits.
    bytes.fill(0xff);
    let mut probe = Probe::new(layout.home(hasher.hash(7)), hasher.hash(7));
    assert!((0..70_000).all(|_| probe.advance(&layout)));
    bytes[probe.bucket() as usize * BUCKET_BYTES..][..4].copy_from_slice(&7u32.to_le_bytes());
    rig.upload(rig.inspect(table).address, &bytes);

    let (keys, found) = (rig.array(&7u32.to_le_bytes()), rig.array(&[0]));
    let mut find = Find { table, keys, found, rows: 1, ..Default::default() };
    rig.submit(0, Op::Find(&mut find)).unwrap();
    match rig.download(found, 1) {
        Ok(found) => assert_eq!(found, [1]),
        Err(error) => assert!(error.message().contains("stopped a kernel's loop"), "{error}"),
    }
}

fn set() -> CreateTable {
    CreateTable { kind: TableKind::SET, key_bytes: 4, ..Default::default() }
}
