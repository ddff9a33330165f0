//! What reserving scratch promises.

use hashaccel_core::DType;
use hashaccel_core::op::{
    CapScratch, Clear, CountScratch, CreateTable, Find, Insert, OnDuplicate, Op, ScratchStatus,
    TableKind, TableScratch,
};

use super::Job;
use crate::rig::{Rig, SEEN, Seen};

pub fn what_is_reserved_outlasts_other_calls_but_not_a_lower_cap(rig: &Rig) {
    const CAP: u64 = 100_000;
    let job = Job::map(4, 4, OnDuplicate::SUM);
    let table = rig.table(CreateTable { flags: CreateTable::FIXED, ..job.create(4000) });
    let [mut small, mut large] = [300, 4000].map(|rows| job.insert(rig, table, &vec![1; rows]));
    let held = || {
        let mut status = ScratchStatus::default();
        rig.submit(0, Op::ScratchStatus(&mut status)).unwrap();
        status.held
    };
    let count = |taken, returned| {
        rig.submit(0, Op::CountScratch(&mut CountScratch { taken, returned, ..Default::default() }))
    };
    rig.cap_scratch(CAP);
    let mut scratch = TableScratch { table, rows: small.rows, reserve: 1, ..Default::default() };
    rig.submit(0, Op::TableScratch(&mut scratch)).unwrap();
    let reserved = scratch.bytes;

    // A larger batch replaces the scratch, and the runtime can then have all but the reserved part.
    rig.submit(0, Op::Insert(&mut large)).unwrap();
    assert!(held() > 2 * reserved);
    count(CAP - reserved + 1, 0).unwrap_err();
    count(CAP - reserved, 0).unwrap();
    count(0, CAP - reserved).unwrap();
    SEEN.take();
    rig.submit(0, Op::Insert(&mut small)).unwrap();
    assert_eq!(SEEN.take().allocations, 0);

    rig.submit(0, Op::Insert(&mut large)).unwrap();
    for (cap, left) in [(reserved, reserved), (reserved - 1, 0)] {
        rig.cap_scratch(cap);
        assert_eq!(held(), left);
    }
}

pub fn no_failed_allocation_loses_what_is_reserved(rig: &Rig) {
    let job = Job::map(4, 4, OnDuplicate::SUM);
    let table = rig.table(CreateTable { flags: CreateTable::FIXED, ..job.create(4000) });
    let [small, mut large] = [300, 4000].map(|rows| job.insert(rig, table, &vec![1; rows]));
    let mut scratch = TableScratch { table, rows: small.rows, reserve: 1, ..Default::default() };
    rig.submit(0, Op::TableScratch(&mut scratch)).unwrap();
    let fails_and_keeps_it = |op: Op<'_>| {
        SEEN.set(Seen { most_allocations: Some(0), ..Seen::default() });
        rig.submit(0, op).unwrap_err();
        rig.submit(0, Op::Insert(&mut { small })).unwrap();
        SEEN.take();
    };
    // The scratch can neither grow, nor then shrink to make room.
    fails_and_keeps_it(Op::Insert(&mut large));
    rig.cap_scratch(100_000);
    rig.submit(0, Op::Insert(&mut large)).unwrap();
    let taken = 100_000 - scratch.bytes;
    fails_and_keeps_it(Op::CountScratch(&mut CountScratch { taken, ..Default::default() }));
    fails_and_keeps_it(Op::CapScratch(&mut CapScratch {
        cap: scratch.bytes,
        ..Default::default()
    }));
}

pub fn once_it_is_reserved_a_fixed_table_neither_allocates_nor_loads_nor_waits(_: &Rig) {
    use OnDuplicate as Rule;
    let all = [Rule::FIRST, Rule::ANY, Rule::LAST, Rule::SUM, Rule::MIN, Rule::MAX, Rule::COUNT];
    // The most scratch goes to a reduction, to `last`, to the free ids, and to an erase.
    for (job, rules, capacity, rows) in [
        (Job::map(4, 8, Rule::FIRST), &all[..], 6000, 5000),
        (Job::map(4, 256, Rule::FIRST), &all[..3], 100, 1),
        (Job::index(8), &all[..1], 30_000, 300),
        (Job::index(12), &all[..1], 100, 300),
    ] {
        let rig = &Rig::open().unwrap();
        let table = rig.table(CreateTable { flags: CreateTable::FIXED, ..job.create(capacity) });
        let numbers = Vec::from_iter(0..rows);
        let inserts: Vec<Insert> =
            rules.iter().map(|&rule| Job { rule, ..job }.insert(rig, table, &numbers)).collect();
        let mut erase = job.erase(rig, table, &numbers);
        let result_bytes = if job.kind == TableKind::MAP { job.value_bytes } else { 8 };
        let values = rig.array(&vec![0; (rows * result_bytes) as usize]);
        let (keys, rows, id_type) = (erase.keys, rows.into(), DType::I64);
        let mut find =
            Find { table, keys, rows, values, id_type, missing: [7; _], ..Default::default() };

        let mut scratch = TableScratch { table, rows, ..Default::default() };
        SEEN.take();
        rig.submit(0, Op::TableScratch(&mut scratch)).unwrap();
        assert_eq!(SEEN.take().allocations, 0);
        rig.submit(0, Op::TableScratch(&mut TableScratch { reserve: 1, ..scratch })).unwrap();
        assert_eq!(SEEN.take().allocated_bytes, scratch.bytes);

        // Enough erases for the table to be tidied.
        for insert in inserts.iter().cycle().take(inserts.len() + (capacity / 7 / rows) as usize) {
            rig.submit(0, Op::Insert(&mut { *insert })).unwrap();
            rig.submit(0, Op::Find(&mut find)).unwrap();
            rig.submit(0, Op::Erase(&mut erase)).unwrap();
        }
        rig.submit(0, Op::Clear(&mut Clear { table, ..Default::default() })).unwrap();
        rig.submit(0, Op::Insert(&mut { inserts[1 % inserts.len()] })).unwrap();
        let seen = SEEN.take();
        assert_eq!((seen.allocations, seen.loads, seen.waits), (0, 0, 0), "{job:?}");
        assert!(seen.launches.iter().any(|launch| launch.1 == "table_tidy"), "{job:?}");
        assert_eq!(rig.status(table).0, rows.min(capacity));
    }
}
