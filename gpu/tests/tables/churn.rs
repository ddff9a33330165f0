//! What erasing costs in the long run.

use fastrand::Rng;
use hashaccel_core::op::{MeasureProbes, OnDuplicate, Op};

use super::{Job, contents};
use crate::rig::Rig;

/// With four slots to a bucket, batches too small to leave many holes at once, and scratch for no more
/// than those.
pub fn probes_stay_short_at_the_highest_load_and_the_lowest_cap(rig: &Rig) {
    const KEYS: u32 = 7780;
    const ROWS: u32 = 100;
    let (job, mut random) = (Job::map(8, 8, OnDuplicate::FIRST), Rng::with_seed(1));
    let (table, mut held) = (rig.table(job.create(KEYS.into())), Vec::from_iter(0..KEYS));
    let measure = || {
        let mut probes = MeasureProbes { table, ..Default::default() };
        rig.submit(0, Op::MeasureProbes(&mut probes)).unwrap();
        [probes.total as f64 / f64::from(KEYS), probes.per_miss]
    };
    rig.submit(0, Op::Insert(&mut job.insert(rig, table, &held))).unwrap();
    rig.cap_scratch(2500);
    let (fresh, mut later) = (measure(), Vec::new());
    for first in (KEYS..3 * KEYS).step_by(ROWS as usize) {
        random.shuffle(&mut held);
        let batch = &mut held[..ROWS as usize];
        rig.submit(0, Op::Erase(&mut job.erase(rig, table, batch))).unwrap();
        batch.copy_from_slice(&Vec::from_iter(first..first + ROWS));
        rig.submit(0, Op::Insert(&mut job.insert(rig, table, batch))).unwrap();
        later.extend((first >= 2 * KEYS).then(measure));
    }
    for (which, name) in ["hit", "miss"].into_iter().enumerate() {
        let mean = later.iter().map(|probes| probes[which]).sum::<f64>() / later.len() as f64;
        assert!(mean < 1.5 * fresh[which], "a {name} takes {mean}, and took {}", fresh[which]);
    }
    assert_eq!(contents(rig, table).len(), KEYS as usize);
}
