//! The paths that only large or unusual batches take, against plain definitions.

use bytemuck::Zeroable;
use fastrand::Rng;
use hashaccel_core::op::{
    CapScratch, CountPairs, EmitPairs, GroupRows, JoinKind, Matches, Op, ReserveSlots, RowMask,
};
use hashaccel_core::{Address, Backend, DType, OpenOptions};

use super::PART_ROWS;
use crate::Cpu;
use crate::memory::LARGEST;

fn open(threads: usize) -> Cpu {
    Cpu::open(OpenOptions::new(0, &format!("threads={threads}"))).unwrap().0
}

fn submit(cpu: &Cpu, op: Op<'_>) {
    // SAFETY: each test sizes its arrays as the operation asks.
    unsafe { cpu.submit(0, op) }.unwrap();
}

fn at<T>(array: &mut [T]) -> Address {
    array.as_mut_ptr() as Address
}

/// The offsets and the members.
fn group(cpu: &Cpu, ids: &mut [i32], groups: usize) -> (Vec<i32>, Vec<i32>) {
    let (mut offsets, mut members) = (vec![7; groups + 1], vec![7; ids.len()]);
    let mut op = GroupRows {
        rows: ids.len() as u64,
        groups: groups as u64,
        id_type: DType::I32,
        ids: at(ids),
        offsets: at(&mut offsets),
        members: at(&mut members),
        ..Default::default()
    };
    submit(cpu, Op::GroupRows(&mut op));
    (offsets, members)
}

#[test]
fn groups_are_the_same_with_any_bins_threads_and_memory() {
    const ROWS: usize = 3 * PART_ROWS + 5;
    let mut random = Rng::with_seed(1);
    for (groups, is_sorted) in
        [(1, false), (1024, false), (1025, false), (50_000, true), (1_000_003, false)]
    {
        let draw = |_| match random.u8(..10) {
            0 => -1,
            1..4 => groups / 2,
            _ => random.i32(0..groups),
        };
        let mut ids: Vec<i32> = (0..ROWS).map(draw).collect();
        if is_sorted {
            ids.sort_unstable();
        }
        let mut members: Vec<i32> =
            (0..ROWS as i32).filter(|&row| ids[row as usize] >= 0).collect();
        members.sort_by_key(|&row| ids[row as usize]);
        let start = |group| members.partition_point(|&row| ids[row as usize] < group) as i32;
        let offsets: Vec<i32> = (0..=groups).map(start).collect();
        members.resize(ROWS, -1);
        let want = (offsets, members);
        for (threads, memory) in [(1, u64::MAX), (3, u64::MAX), (3, 0)] {
            let cpu = open(threads);
            LARGEST.set(memory);
            let got = group(&cpu, &mut ids, groups as usize);
            LARGEST.set(u64::MAX);
            assert!(got == want, "{groups} groups, {threads} threads, {memory} bytes");
        }
    }
}

#[test]
fn any_piece_of_a_join_has_the_pairs_of_the_whole() {
    const ROWS: usize = PART_ROWS + 777;
    const GROUPS: i32 = 500;
    let (cpu, mut random) = (open(3), Rng::with_seed(2));
    // Stretches in which every row matches, some do, and hardly any does.
    let mut matches_at = |row: usize| random.u32(..1000) < [1000, 600, 1][row / 5000 % 3];
    let mut keep: Vec<bool> = (0..ROWS).map(|row| row % 15_000 < 5000 || row % 7 != 0).collect();
    let id = |row: usize| {
        if matches_at(row) && keep[row] { (row * row % 501) as i32 % GROUPS } else { -1 }
    };
    let mut ids: Vec<i32> = (0..ROWS).map(id).collect();
    let mut repeated: Vec<i32> =
        (0..GROUPS).flat_map(|id| vec![id; 1 + id as usize % 13]).collect();
    random.shuffle(&mut repeated);
    let mut single: Vec<i32> = (0..GROUPS).collect();
    let mut spaced: Vec<i32> = (0..GROUPS).flat_map(|id| [-1, id]).collect();

    for (right, shape) in
        [(&mut repeated, "repeated"), (&mut spaced, "spaced"), (&mut single, "single")]
    {
        let (mut offsets, mut members) = group(&cpu, right, GROUPS as usize);
        for kind in [JoinKind::INNER, JoinKind::LEFT, JoinKind::SEMI, JoinKind::ANTI] {
            let rights = |id: i32| match (usize::try_from(id), kind) {
                (Err(_), JoinKind::LEFT | JoinKind::ANTI) => &[-1][..],
                (Err(_), _) | (_, JoinKind::ANTI) => &[],
                (Ok(id), JoinKind::SEMI) => &members[offsets[id] as usize..][..1],
                (Ok(id), _) => &members[offsets[id] as usize..offsets[id + 1] as usize],
            };
            let pairs_of =
                |row: usize| rights(ids[row]).iter().map(move |&to| (row as i64, i64::from(to)));
            let want: Vec<(i64, i64)> =
                (0..ROWS).filter(|&row| keep[row]).flat_map(pairs_of).collect();

            let mut notes = vec![u128::MAX; ROWS / 2 + 1];
            let matches = Matches {
                rows: ROWS as u64,
                kind,
                id_type: DType::I32,
                ids: at(&mut ids),
                mask: RowMask { address: at(&mut keep), ..RowMask::zeroed() },
                offsets: if shape == "repeated" { at(&mut offsets) } else { 0 },
                members: if shape == "single" { 0 } else { at(&mut members) },
                notes: at(&mut notes),
            };
            let mut count = CountPairs { matches, ..Default::default() };
            submit(&cpu, Op::CountPairs(&mut count));
            assert_eq!(count.pairs, want.len() as u64, "{shape} {kind:?}");
            let mut piece = |_| {
                let first = random.usize(..want.len());
                first..want.len().min(first + random.usize(1..200))
            };
            for piece in std::iter::once(0..want.len()).chain((0..100).map(&mut piece)) {
                let got = emit(&cpu, matches, piece.start, piece.len());
                assert!(got == want[piece.clone()], "{shape} {kind:?} {piece:?}");
            }
        }
    }
}

/// Also checks that nothing is written past the pairs.
fn emit(cpu: &Cpu, matches: Matches, first: usize, pairs: usize) -> Vec<(i64, i64)> {
    let (mut left, mut right) = (vec![-7; pairs + 1], vec![-7; pairs + 1]);
    let mut op = EmitPairs {
        matches,
        first: first as u64,
        pairs: pairs as u64,
        row_type: DType::I64,
        left: at(&mut left),
        right: at(&mut right),
        ..Default::default()
    };
    submit(cpu, Op::EmitPairs(&mut op));
    assert_eq!((left.pop(), right.pop()), (Some(-7), Some(-7)));
    left.into_iter().zip(right).collect()
}

/// Each row's bucket and slot, if it gets one. They are the same with the least scratch.
fn reserve(
    fill: &mut [u32],
    size: u32,
    start: &mut [u32],
    step: &mut [u32],
) -> Vec<Option<(u32, u32)>> {
    let bits = 8 * start.len().div_ceil(64) as u64;
    let (floor, mut capped_fill) = (bits + bits.max(5120), fill.to_vec());
    let capped = reserve_under(floor, &mut capped_fill, size, start, step);
    let placed = reserve_under(u64::MAX, fill, size, start, step);
    assert!(capped == placed && capped_fill == fill, "the cap changed an answer");
    placed
}

fn reserve_under(
    cap: u64,
    fill: &mut [u32],
    size: u32,
    start: &mut [u32],
    step: &mut [u32],
) -> Vec<Option<(u32, u32)>> {
    let [mut bucket, mut slot, mut placed] = [(); 3].map(|()| vec![7u32; start.len()]);
    let mut op = ReserveSlots {
        rows: start.len() as u64,
        buckets: fill.len() as u32,
        bucket_size: size,
        max_probes: fill.len() as u32,
        placed_bytes: 4,
        fill: at(fill),
        start: at(start),
        step: at(step),
        bucket: at(&mut bucket),
        slot: at(&mut slot),
        placed: at(&mut placed),
        ..Default::default()
    };
    let cpu = &open(1);
    submit(cpu, Op::CapScratch(&mut CapScratch { cap, ..Default::default() }));
    submit(cpu, Op::ReserveSlots(&mut op));
    (0..start.len()).map(|row| (placed[row] == 1).then_some((bucket[row], slot[row]))).collect()
}

#[test]
fn convoys_get_the_slots_that_single_rows_would() {
    let mut random = Rng::with_seed(3);
    for _ in 0..100 {
        let (buckets, size, rows) = (64 << random.u8(..4), random.u32(1..5), random.usize(1..700));
        let (starts, steps) = (random.u32(1..30), random.u32(1..14));
        let mut fill: Vec<u32> = (0..buckets).map(|_| random.u32(..=2 * size)).collect();
        let mut start: Vec<u32> = (0..rows).map(|_| random.u32(..starts)).collect();
        let mut step: Vec<u32> = (0..rows).map(|_| random.u32(..=steps).wrapping_sub(4)).collect();
        let (mut want_fill, mut want) = (fill.clone(), vec![None; rows]);
        for (round, row) in (0..buckets).flat_map(|round| (0..rows).map(move |row| (round, row))) {
            let bucket = start[row].wrapping_add(step[row].wrapping_mul(round)) % buckets;
            let fill = &mut want_fill[bucket as usize];
            if want[row].is_none() && *fill < size {
                (want[row], *fill) = (Some((bucket, *fill)), *fill + 1);
            }
        }
        assert_eq!((reserve(&mut fill, size, &mut start, &mut step), fill), (want, want_fill));
    }
}

/// Row by row, this would take 2³⁷ probes.
#[test]
fn one_start_and_step_in_every_row_fills_the_buckets_in_turn() {
    const ROWS: usize = 1 << 19;
    let placed = reserve(&mut vec![0; ROWS], 1, &mut vec![0; ROWS], &mut vec![1; ROWS]);
    assert!((0..).zip(placed).all(|(row, placed)| placed == Some((row, 0))));
}

/// So would this, and no two neighbours have the same start.
#[test]
fn a_few_starts_in_turn_fill_the_buckets_that_follow_each() {
    const ROWS: u32 = 1 << 20;
    let mut start = Vec::from_iter((0..ROWS).map(|row| row % 4 * (ROWS / 4)));
    let placed = reserve(&mut vec![0; ROWS as usize], 1, &mut start, &mut vec![1; ROWS as usize]);
    let want = (0..).zip(start).map(|(row, start)| Some((start + row / 4, 0)));
    assert!(placed.into_iter().eq(want));
}

/// If each row went round its cycle, this would take 2³⁵ probes or more.
#[test]
fn rows_stop_where_their_own_cycles_are_full() {
    const ROWS: u32 = 1 << 17;
    for modulus in [1, 2, 16] {
        // Only the last bucket is free, and only if no row can meet it.
        let mut fill = vec![1; 1 << 22];
        fill[(1 << 22) - 1] = u32::from(modulus == 1);
        let mut start = Vec::from_iter((0..ROWS).map(|row| 2 * row));
        let mut step = Vec::from_iter((0..ROWS).map(|row| modulus * (2 * row + 1)));
        assert!(reserve(&mut fill, 1, &mut start, &mut step).iter().all(Option::is_none));
    }
}
