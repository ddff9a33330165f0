//! What is left when an allocation, a kernel or a launch is refused.

use std::collections::BTreeSet;

use hashaccel_core::ErrorKind;
use hashaccel_core::op::{Insert, MeasureProbes, OnDuplicate, Op};

use super::{Job, contents};
use crate::rig::{Rig, SEEN, Seen};

/// Runs an operation under a spy, and says whether it passed. It may fail only by the spy's refusal.
fn passes(rig: &Rig, spy: Seen, op: Op<'_>) -> bool {
    SEEN.set(spy);
    let result = rig.submit(0, op);
    SEEN.take();
    result.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::OutOfMemory)).is_ok()
}

pub fn a_failed_allocation_leaves_keys_values_and_ids_as_they_were(rig: &Rig) {
    // In chunks of 4001 rows: two that fit, then one growth, and another.
    let numbers: Vec<u32> = (0..9000).map(|row| row % 1900).chain(1900..9000).collect();
    for job in [
        Job::map(4, 4, OnDuplicate::SUM),
        Job::map(8, 8, OnDuplicate::MAX),
        Job::map(8, 20, OnDuplicate::LAST),
        Job::index(8),
        Job::index(12),
    ] {
        let [table, twin] = [(); 2].map(|()| job.worn_table(rig, 2000));
        let (batch, before) = (job.insert(rig, table, &numbers), contents(rig, table));
        let mut failures = 0;
        let spy = |most| Seen { most_allocations: Some(most), ..Seen::default() };
        while !passes(rig, spy(failures), Op::Insert(&mut { batch })) {
            assert!(contents(rig, table) == before, "{job:?}, failure {failures}");
            assert_eq!(rig.status(table).1, 2000);
            failures += 1;
        }
        assert!(failures >= 3, "only {failures} allocations could fail");
        assert_eq!(rig.status(table), (9000, 16_000));
        rig.submit(0, Op::Insert(&mut Insert { table: twin, ..batch })).unwrap();
        assert!(contents(rig, table) == contents(rig, twin), "{job:?}");
    }
}

pub fn a_kernel_that_fails_to_load_leaves_the_table_alone(_: &Rig) {
    let numbers = Vec::from_iter((0..9000).map(|row| row % 5500));
    // In the order in which they are loaded, since the spy breaks only those that are not.
    let growing = [
        "table_gather",
        "table_confirm",
        "table_commit",
        "table_roll_back",
        "table_occupancy",
        "table_rehash",
        "table_copy",
    ];
    let reusing = ["table_free_ids", "scan_tiles"];
    let first = ["table_elect", "table_count", "table_rank", "table_place"];
    for (job, is_worn, capacity, of_insert, of_erase) in [
        (Job::map(4, 4, OnDuplicate::MAX), true, 5000, &growing[..], &["table_tidy"][..]),
        (Job::index(4), true, 11_000, &reusing, &["table_tidy", "table_copy"]),
        (Job::index(4), false, 9000, &first, &["table_remove"]),
    ] {
        let rig = &Rig::open().unwrap();
        let table =
            if is_worn { job.worn_table(rig, capacity) } else { rig.table(job.create(capacity)) };
        let (mut insert, mut erase) =
            (job.insert(rig, table, &numbers), job.erase(rig, table, &numbers[..3000]));
        for (needed, erases, len) in [(of_insert, false, 5500), (of_erase, true, 2500)] {
            let before = contents(rig, table);
            let mut attempt = |broken_kernel| {
                let op = if erases { Op::Erase(&mut erase) } else { Op::Insert(&mut insert) };
                passes(rig, Seen { broken_kernel, ..Seen::default() }, op)
            };
            for &name in needed {
                assert!(!attempt(Some(name)) && contents(rig, table) == before, "{name}");
            }
            assert!(attempt(None));
            assert_eq!(contents(rig, table).len(), len);
        }
    }
}

pub fn a_refused_launch_leaves_a_table_that_can_finish_the_job(rig: &Rig) {
    // Several chunks, several launches for each pass, and keys for both claim words.
    let numbers = Vec::from_iter(0..4400);
    let spy = |most| Seen { most_launches: Some(most), ..Seen::default() };
    for (job, capacity) in [(Job::index(8), 4400), (Job::index(12), 4300)] {
        let table = rig.table(job.create(capacity));
        let (insert, erase) =
            (job.insert(rig, table, &numbers), job.erase(rig, table, &numbers[500..]));
        let mut refusals = 0;
        while !passes(rig, spy(refusals), Op::Insert(&mut { insert })) {
            contents(rig, table);
            refusals += 1;
        }
        let ids = contents(rig, table).into_values().map(|id| bytemuck::pod_read_unaligned(&id));
        assert!(BTreeSet::<u32>::from_iter(ids).into_iter().eq(0..4400));

        let mut kept = contents(rig, table);
        let held = kept.clone();
        kept.retain(|key, _| key.as_chunks().0.iter().all(|&word| u32::from_le_bytes(word) < 500));
        for refusals in 0..16 {
            passes(rig, spy(refusals), Op::Erase(&mut { erase }));
            let left = contents(rig, table);
            assert!(kept.keys().all(|key| left.contains_key(key)));
            assert!(left.iter().all(|(key, id)| held[key] == *id));
        }
        assert!(contents(rig, table) == kept);
    }
}

pub fn tidying_allocates_nothing_and_may_stop_after_any_launch(rig: &Rig) {
    let job = Job::map(8, 8, OnDuplicate::FIRST);
    let table = rig.table(job.create(1500));
    rig.submit(0, Op::Insert(&mut job.insert(rig, table, &Vec::from_iter(0..1500)))).unwrap();
    // Too few erases to call for tidying, and then enough, which find no key.
    rig.submit(0, Op::Erase(&mut job.erase(rig, table, &Vec::from_iter(0..20)))).unwrap();
    let (erase, held) = (job.erase(rig, table, &[0; 100]), contents(rig, table));
    let probes = || {
        let mut probes = MeasureProbes { table, ..Default::default() };
        rig.submit(0, Op::MeasureProbes(&mut probes)).unwrap();
        probes.total
    };
    let (before, mut refusals) = (probes(), 0);
    let spy =
        |most| Seen { most_allocations: Some(0), most_launches: Some(most), ..Seen::default() };
    while !passes(rig, spy(refusals), Op::Erase(&mut { erase })) {
        assert!(contents(rig, table) == held && refusals < 20, "refusal {refusals}");
        refusals += 1;
    }
    assert!(
        contents(rig, table) == held && refusals > 8 && probes() < before,
        "{refusals} refusals"
    );
}
