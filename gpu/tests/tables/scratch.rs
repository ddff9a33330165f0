//! What reserving scratch promises.

use hashaccel_core::DType;
use hashaccel_core::op::{
    Clear, CreateTable, Find, Insert, OnDuplicate, Op, TableKind, TableScratch,
};

use super::Job;
use crate::rig::{Rig, SEEN};

pub fn once_it_is_reserved_a_fixed_table_neither_allocates_nor_loads_nor_waits(_: &Rig) {
    use OnDuplicate as Rule;
    let all = [Rule::FIRST, Rule::ANY, Rule::LAST, Rule::SUM, Rule::MIN, Rule::MAX, Rule::COUNT];
    // The most scratch goes to a reduction, to `last`, to tidying, and to an erase.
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
