//! When the operations on rows wait and how much they launch, and a scan of three levels.

use bytemuck::{Zeroable, cast_slice, pod_collect_to_vec};
use hashaccel_core::DType;
use hashaccel_core::op::{CountPairs, EmitPairs, JoinKind, Matches, Op, ReserveSlots};
use hashaccel_shaders::sort::SCAN_TILE;

use crate::rig::{Rig, SEEN};

/// What came of a reservation in buckets of one slot.
struct Reserved {
    /// Each row's bucket, if it was placed.
    buckets: Vec<Option<u32>>,
    waits: u32,
    launches: usize,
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
    Reserved { buckets, waits: seen.waits, launches: seen.launches.len() }
}

/// Full buckets, but for some.
fn open_at(buckets: usize, open: &[usize]) -> Vec<u32> {
    (0..buckets).map(|bucket| u32::from(!open.contains(&bucket))).collect()
}

pub fn slots_wait_only_past_1024_probes_and_then_once_at_an_ordinary_load(rig: &Rig) {
    let queued = reserve(rig, &open_at(2048, &[1023, 1024]), &[0, 0, 1], 1, 1024);
    assert_eq!((queued.buckets, queued.waits), (vec![None, None, Some(1023)], 0));
    let ordinary = reserve(rig, &[0; 2048], &[7, 7, 8], 1, 1025);
    assert_eq!((ordinary.buckets, ordinary.waits), (vec![Some(7), Some(9), Some(8)], 1));
}

pub fn idle_rounds_take_few_launches(_: &Rig) {
    const BUCKETS: u32 = 1 << 20;
    let rig = &Rig::with("").unwrap();
    let fill = open_at(BUCKETS as usize, &[300_001, 900_001]);
    let far = reserve(rig, &fill, &[5, 9, 5], 1, BUCKETS);
    assert_eq!(far.buckets, [Some(900_001), Some(300_001), None]);
    // An even step from an even start never meets those buckets.
    let never = reserve(rig, &fill, &[4; 1000], 2, BUCKETS);
    assert_eq!(never.buckets, [None; 1000]);
    assert!(far.launches < 100 && never.launches < 20, "{} and {}", far.launches, never.launches);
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
