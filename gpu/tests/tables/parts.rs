//! When the partitioned paths run, and how much they leave to the direct ones.

use hashaccel_core::op::{
    CapScratch, CreateTable, Find, Insert, OnDuplicate, Op, ScratchStatus, TableScratch,
};

use super::{Job, contents};
use crate::rig::{Rig, SEEN};

const JOBS: [Job; 2] = [Job::map(4, 4, OnDuplicate::ANY), Job::map(8, 8, OnDuplicate::FIRST)];

/// How often each of these kernels was launched since the last look.
fn launched<const N: usize>(names: [&str; N]) -> [usize; N] {
    let launches = SEEN.take().launches;
    names.map(|name| launches.iter().filter(|launch| launch.1 == name).count())
}

pub fn a_cap_cuts_a_batch_or_sends_it_direct_and_changes_no_value(_: &Rig) {
    let (job, numbers) = (JOBS[1], Vec::from_iter((0..9000).map(|row| row * 7 % 5003)));
    let run = |settings, cap| {
        let rig = &Rig::with(settings).unwrap();
        rig.submit(0, Op::CapScratch(&mut CapScratch { cap, ..Default::default() })).unwrap();
        let table = rig.table(job.create(9000));
        let mut insert = job.insert(rig, table, &numbers);
        rig.submit(0, Op::Insert(&mut insert)).unwrap();
        let values = rig.array(&[0; 8 * 9000]);
        let mut find = Find { table, keys: insert.keys, rows: 9000, values, ..Default::default() };
        rig.submit(0, Op::Find(&mut find)).unwrap();
        let mut status = ScratchStatus::default();
        rig.submit(0, Op::ScratchStatus(&mut status)).unwrap();
        assert!(status.peak <= cap);
        let counts = launched(["parts_build", "parts_restore"]);
        (counts, (contents(rig, table), rig.download(values, 8 * 9000).unwrap()))
    };
    let (counts, want) = run("", u64::MAX);
    assert_eq!(counts, [0, 0]);
    for (cap, want_counts) in [(u64::MAX, [1, 1]), (80_000, [4, 4]), (4000, [0, 0])] {
        let (counts, got) = run("partition=always", cap);
        assert_eq!(counts, want_counts, "{cap}");
        assert!(got == want, "{cap}");
    }
}

pub fn the_parts_take_nearly_all_keys_and_leave_a_sound_table(_: &Rig) {
    for job in JOBS {
        let rig = &Rig::with("partition=always").unwrap();
        let create = CreateTable { load: 0.8, ..job.create(20_000) };
        let (whole, cut) = (rig.table(create), rig.table(create));
        let mut insert = job.insert(rig, whole, &Vec::from_iter(0..20_000));
        SEEN.take();
        rig.submit(0, Op::Insert(&mut insert)).unwrap();
        let build = SEEN.take().launches.iter().position(|launch| launch.1 == "parts_build");
        // The direct passes are refused.
        SEEN.with_borrow_mut(|seen| seen.most_launches = Some(build.unwrap() + 1));
        rig.submit(0, Op::Insert(&mut Insert { table: cut, ..insert })).unwrap_err();
        SEEN.take();
        let (whole, cut) = (contents(rig, whole), contents(rig, cut));
        assert!(whole.len() == 20_000 && cut.len() > 19_800, "{job:?}: {}", cut.len());
        assert!(cut.iter().all(|(key, value)| whole[key] == *value), "{job:?}");
    }
}

pub fn auto_follows_the_batch_and_the_cache_within_reserved_scratch(_: &Rig) {
    const ROWS: u64 = 3_000_000;
    for (cache, rows, want) in [(1, ROWS, 1), (1, 1000, 0), (999, ROWS, 0)] {
        let rig = &Rig::with(&format!("partition=auto/cache={cache}")).unwrap();
        let job = JOBS[0];
        let table = rig.table(CreateTable { flags: CreateTable::FIXED, ..job.create(ROWS) });
        let mut insert = Insert { rows, ..job.insert(rig, table, &[1]) };
        let mut scratch = TableScratch { table, rows, reserve: 1, ..Default::default() };
        rig.submit(0, Op::TableScratch(&mut scratch)).unwrap();
        SEEN.take();
        // The arrays have one row, so nothing may run.
        SEEN.with_borrow_mut(|seen| seen.is_dry = true);
        rig.submit(0, Op::Insert(&mut insert)).unwrap();
        let mut find = Find { table, keys: insert.keys, rows, ..Default::default() };
        rig.submit(0, Op::Find(&mut find)).unwrap();
        assert_eq!(SEEN.with_borrow(|seen| (seen.allocations, seen.loads, seen.waits)), (0, 0, 0));
        assert_eq!(launched(["parts_build", "parts_restore"]), [want; 2], "{cache}, {rows}");
    }
}
