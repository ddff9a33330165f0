//! What the suite cannot see from above: when the passes allocate, launch, wait and order streams,
//! and what they do when something fails or a loop is cut. They run on Vulkan, through a spy.

mod attention;
#[expect(dead_code, reason = "the rest is for the backends' tests")]
mod launcher;
mod masks;
mod plans;
mod rig;

use std::process::ExitCode;

use bytemuck::cast_slice;
use hashaccel_core::ErrorKind;
use hashaccel_core::op::{CreateTable, Find, Insert, OnDuplicate, Op, TableKind};
use hashaccel_core::table::{BUCKET_BYTES, Probe, Table};
use hashaccel_shaders::table as kernels;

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
use crate::rig::{Rig, SEEN, Seen};

fn main() -> ExitCode {
    macro_rules! trials {
        ($($test:ident),*) => {
            vec![$(launcher::trial(stringify!($test), "vulkan", Rig::open, |rig| $test(&rig))),*]
        };
    }
    let trials = trials![
        failed_growth_restores_every_byte,
        a_kernel_that_fails_to_load_leaves_the_table_alone,
        a_kernel_that_fails_to_load_leaves_the_plan_alone,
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
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}

fn failed_growth_restores_every_byte(rig: &Rig) {
    // In chunks of 4001 rows: two that fit, then one growth, and another.
    let keys: Vec<u64> = (0..9000).map(|row| row % 1900).chain(1900..9000).collect();
    for (key_bytes, value_bytes) in [(4, 4), (4, 8), (8, 4), (8, 8)] {
        // Some keys have an empty low word, and some an empty high word.
        let spread = |key: &u64| (key << (32 * (key % 2 * (key_bytes as u64 / 8)))).to_le_bytes();
        let bytes: Vec<u8> =
            keys.iter().flat_map(|key| spread(key)[..key_bytes].to_vec()).collect();
        let (kind, key_bytes) = (TableKind::MAP, key_bytes as u32);
        let create = CreateTable { kind, key_bytes, value_bytes, ..Default::default() };
        let table = rig.table(CreateTable { capacity: 2000, load: 0.95, ..create });
        let values = rig.array(cast_slice(&keys));
        let batch = Insert { table, values, keys: rig.array(&bytes), ..rig.insert(keys.len()) };
        rig.submit(0, Op::Insert(&mut Insert { rows: 1500, ..batch })).unwrap();
        let before = (rig.status(table), rig.bytes(table).bytes);

        let mut failures = 0;
        loop {
            SEEN.set(Seen { most_allocations: Some(failures), ..Seen::default() });
            let inserted = rig.submit(0, Op::Insert(&mut { batch }));
            SEEN.take();
            let Err(error) = inserted else { break };
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert!((rig.status(table), rig.bytes(table).bytes) == before, "failure {failures}");
            failures += 1;
        }
        assert!(failures >= 3, "only {failures} allocations could fail");
        assert_eq!(rig.status(table), (9000, 16_000));
        let after = rig.bytes(table);
        assert!((0..9000).all(|key| after.find(u64::from_le_bytes(spread(&key))).is_some()));
    }
}

fn a_kernel_that_fails_to_load_leaves_the_table_alone(_: &Rig) {
    let always = [&kernels::ELECT, &kernels::COUNT, &kernels::RANK, &kernels::PLACE];
    let growing = [&always[..], &[&kernels::REHASH, &kernels::CHECKPOINT]].concat();
    for (capacity, needed) in [(9000, &always[..]), (5000, &growing)] {
        let rig = Rig::open().unwrap();
        let keys = rig.array(cast_slice(&(0..9000).collect::<Vec<u32>>()));
        let table = rig.table(CreateTable { capacity, ..set() });
        let mut batch = Insert { table, keys, ..rig.insert(9000) };
        let before = (rig.status(table), rig.bytes(table).bytes);
        for kernel in needed {
            SEEN.set(Seen { broken_kernel: Some(kernel.name), ..Seen::default() });
            rig.submit(0, Op::Insert(&mut batch)).unwrap_err();
            assert_eq!(SEEN.take().launches, [], "{}", kernel.name);
            assert!((rig.status(table), rig.bytes(table).bytes) == before, "{}", kernel.name);
        }
        rig.submit(0, Op::Insert(&mut batch)).unwrap();
        assert_eq!(rig.status(table).0, 9000);
    }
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
