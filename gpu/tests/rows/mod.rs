//! When the operations on rows wait and how much they launch, and a scan of three levels.

use bytemuck::{Zeroable, cast_slice, pod_collect_to_vec};
use hashaccel_core::DType;
use hashaccel_core::op::{CountPairs, EmitPairs, GroupRows, JoinKind, Matches, Op, ReserveSlots};
use hashaccel_shaders::sort::SCAN_TILE;

use crate::rig::{Rig, SEEN, Seen};

/// What came of a reservation in buckets of one slot.
struct Reserved {
    /// Each row's bucket, if it was placed.
    buckets: Vec<Option<u32>>,
    waits: u32,
    /// The kernel of each.
    launches: Vec<&'static str>,
}

fn reserve(rig: &Rig, fill: &[u32], start: &[u32], step: u32, max_probes: u32) -> Reserved {
    let (array, rows) = (|words: &[u32]| rig.array(cast_slice(words)), start.len());
    let mut op = ReserveSlots {
        rows: rows as u64,
        buckets: fill.len() as u32,
        bucket_size: 1,
        max_probes,
        placed_bytes: 4,
        fill: array(fill),
        start: array(start),
        step: array(&vec![step; rows]),
        bucket: array(start),
        placed: array(start),
        faults: array(&[0]),
        ..Default::default()
    };
    SEEN.take();
    rig.submit(0, Op::ReserveSlots(&mut op)).unwrap();
    let seen = SEEN.take();
    let words = |at| pod_collect_to_vec::<u8, u32>(&rig.download(at, 4 * rows as u64).unwrap());
    let placed = words(op.bucket).into_iter().zip(words(op.placed));
    let buckets = placed.map(|(bucket, placed)| (placed == 1).then_some(bucket)).collect();
    Reserved {
        buckets,
        waits: seen.waits,
        launches: seen.launches.iter().map(|launch| launch.1).collect(),
    }
}

/// A device whose cap is the least that the manual gives for a reservation of this size.
fn short_of_scratch(settings: &str, rows: u64, buckets: u64) -> Rig {
    let rig = Rig::with(settings).unwrap();
    rig.cap_scratch((2080 + 16 * rows.div_ceil(128) + buckets.div_ceil(8)).next_multiple_of(16));
    rig
}

/// Full buckets, but for some.
fn open_at(buckets: usize, open: &[usize]) -> Vec<u32> {
    (0..buckets).map(|bucket| u32::from(!open.contains(&bucket))).collect()
}

pub fn slots_wait_under_a_watchdog_only_if_the_worst_case_is_too_long_to_queue(rig: &Rig) {
    let queued = reserve(rig, &open_at(1 << 16, &[32_767, 32_768]), &[0, 0, 1], 1, 1 << 15);
    assert_eq!((queued.buckets, queued.waits), (vec![None, None, Some(32_767)], 0));
    // At an ordinary load, one wait shows that no row is left.
    let ordinary = reserve(rig, &[0; 1 << 16], &[7, 7, 8], 1, 1 << 16);
    assert_eq!((ordinary.buckets, ordinary.waits), (vec![Some(7), Some(9), Some(8)], 1));
    // These rows take many launches a window, which is too many only past 1,024 probes.
    for (max_probes, waits) in [(1024, 0), (1025, 1)] {
        let start = Vec::from_iter(0..1 << 16);
        assert_eq!(reserve(rig, &[0; 1 << 16], &start, 1, max_probes).waits, waits);
    }
    // Short of scratch, a launch takes 512 steps here. Each may serve one tile of 128 rows in one round.
    for (tiles, max_probes, waits) in
        [(100, 1024, 0), (100, 1025, 1), (5, 1 << 14, 0), (6, 1 << 14, 1)]
    {
        let (rig, start) = (&short_of_scratch("", 128 * tiles, 1 << 14), 0..128 * tiles as u32);
        let walked = reserve(rig, &[0; 1 << 14], &Vec::from_iter(start), 1, max_probes);
        assert!(walked.launches.contains(&"slots_walk") && !walked.buckets.contains(&None));
        assert_eq!(walked.waits, waits, "{tiles} tiles, {max_probes} probes");
    }
}

/// Rows that go most of the way round the buckets, and rows that never meet a free one.
fn far_and_never(settings: &str, buckets: u32) -> [Reserved; 2] {
    let (rig, open) = (&Rig::with(settings).unwrap(), [(buckets / 3) | 1, buckets - 99]);
    let fill = open_at(buckets as usize, &open.map(|bucket| bucket as usize));
    let far = reserve(rig, &fill, &[5, 9, 5], 1, buckets);
    assert_eq!(far.buckets, [Some(open[1]), Some(open[0]), None]);
    // An even step from an even start never meets those buckets.
    let never = reserve(rig, &fill, &[4; 1000], 2, buckets);
    assert_eq!(never.buckets, [None; 1000]);
    [far, never]
}

/// With as many buckets as lavapipe's limit on loops allows, which the setting does not lift.
pub fn slots_never_wait_without_a_watchdog(_: &Rig) {
    for Reserved { waits, launches, .. } in far_and_never("watchdog=off", 1 << 17) {
        assert!(waits == 0 && launches.len() < 20, "{waits} waits and {launches:?}");
    }
    let rig = &short_of_scratch("watchdog=off", 1000, 1 << 20);
    let start = Vec::from_iter((0..1000).map(|row| 2 * row));
    let Reserved { buckets, waits, launches } =
        reserve(rig, &open_at(1 << 20, &[1]), &start, 2, 1 << 20);
    assert!(waits == 0 && launches.len() < 25, "{waits} waits and {launches:?}");
    assert_eq!(buckets, [None; 1000]);
}

pub fn idle_rounds_take_few_launches(_: &Rig) {
    let [far, never] = far_and_never("", 1 << 20).map(|reserved| reserved.launches.len());
    assert!(far < 100 && never < 20, "{far} and {never}");
    // Short of scratch, rows with two starts take two steps a round, and not one for each tile.
    let start = Vec::from_iter((0..4096).map(|row| row & 2048));
    let rig = &short_of_scratch("", 4096, 1 << 16);
    let Reserved { buckets, launches, .. } = reserve(rig, &[0; 1 << 16], &start, 1, 1 << 16);
    assert!(buckets.into_iter().eq((0..4096).map(Some)) && launches.len() < 20, "{launches:?}");
    // Rows with many starts learn early that their cycles are full.
    let start = Vec::from_iter((0..4096).map(|row| 2 * row));
    let Reserved { buckets, launches, .. } =
        reserve(rig, &open_at(1 << 16, &[1]), &start, 2, 1 << 16);
    assert!(buckets == [None; 4096] && launches.len() < 6, "{launches:?}");
}

/// The bounds that the manual gives. lavapipe allows only 65,535 workgroups a launch.
pub fn slots_do_not_wait_within_the_stated_bounds(_: &Rig) {
    for (settings, most_slots, most_probes) in [
        ("", 1 << 15, 1 << 31),
        ("limits=integrated", 1 << 17, 1 << 29),
        ("limits=discrete", 1 << 20, 1 << 31),
        ("limits=large", 1 << 20, 1 << 31),
    ] {
        let rig = &Rig::with(settings).unwrap();
        // No kernel runs, so the arrays need not exist.
        let waits = |bucket_size, max_probes, rows| {
            let op = ReserveSlots { buckets: 1 << 24, placed_bytes: 4, ..Default::default() };
            SEEN.set(Seen { is_dry: true, ..Seen::default() });
            let mut op = ReserveSlots { rows, bucket_size, max_probes, ..op };
            rig.submit(0, Op::ReserveSlots(&mut op)).unwrap();
            SEEN.take().waits
        };
        for size in [1, 3, 17, 31] {
            for probes in [1025, most_slots / size] {
                let rows = most_probes / u64::from(probes);
                assert_eq!(waits(size, probes, rows), 0, "{settings}: {size}, {probes}");
            }
        }
        assert_eq!(waits(1, 4 * most_slots, 1), 1, "{settings}");
        assert_eq!(waits(1, most_slots, 8 * most_probes / u64::from(most_slots)), 1, "{settings}");
    }
}

/// One thread's walk through all these buckets would take far longer than a survey of them.
pub fn a_lone_row_learns_early_that_every_bucket_is_full(_: &Rig) {
    const BUCKETS: u32 = 1 << 22;
    let rig = &Rig::with("watchdog=off").unwrap();
    let lone = reserve(rig, &vec![1; BUCKETS as usize], &[5], 1, BUCKETS);
    let early = lone.launches.iter().take_while(|&&name| name != "slots_survey");
    // Those windows end after 256 rounds.
    assert_eq!((early.filter(|&&name| name == "slots_bid").count(), lone.buckets), (2, vec![None]));
}

pub fn the_passes_refuse_to_group_2_to_the_32_rows(rig: &Rig) {
    let mut op = GroupRows { rows: 1 << 32, groups: 1, id_type: DType::I64, ..Default::default() };
    let error = rig.submit(0, Op::GroupRows(&mut op)).unwrap_err();
    assert!(error.message().contains("a GPU's limit is 2^32 - 1"), "{error}");
}

/// All the rows contend for a slot in every round of a whole window.
pub fn the_hardest_window_stays_within_a_drivers_loops(rig: &Rig) {
    let crowd = reserve(rig, &[0; 4096], &[0; 2100], 1, 4096);
    assert!(crowd.buckets.into_iter().eq((0..2100).map(Some)));
}

pub fn pairs_are_counted_past_32_bits_and_through_every_level_of_the_scan(_: &Rig) {
    const MATCHES: u64 = 5000;
    let (rig, rows) = (&Rig::with("").unwrap(), u64::from(SCAN_TILE).pow(2) + 1500);
    let matches = Matches {
        rows,
        kind: JoinKind::INNER,
        id_type: DType::I32,
        ids: rig.array(&vec![0; 4 * rows as usize]),
        offsets: rig.array(cast_slice(&[0, MATCHES as i32])),
        members: rig.array(cast_slice(&(0..MATCHES as i32).collect::<Vec<_>>())),
        notes: rig.array(&vec![0xff; 8 * (rows as usize + 1)]),
        ..Matches::zeroed()
    };
    let mut count = CountPairs { matches, ..Default::default() };
    rig.submit(0, Op::CountPairs(&mut count)).unwrap();
    assert_eq!(count.pairs, rows * MATCHES);
    for row in [1, SCAN_TILE.into(), rows - 1500, rows - 1] {
        let (left, first) = (rig.array(&[0; 32]), row * MATCHES - 1);
        let (right, row_type) = (left + 16, DType::I64);
        let mut emit =
            EmitPairs { matches, first, pairs: 2, row_type, left, right, ..Default::default() };
        rig.submit(0, Op::EmitPairs(&mut emit)).unwrap();
        let pairs = pod_collect_to_vec::<u8, u64>(&rig.download(left, 32).unwrap());
        assert_eq!(pairs, [row - 1, row, MATCHES - 1, 0]);
    }
}
