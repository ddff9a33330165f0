//! What only Vulkan's driver can show: its own shortages, a lost device, and the size of submissions.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;

use hashaccel::*;

use crate::common::fails;
use crate::driver::{self, BLOCKS, LARGEST, MOST_FILLED, MOST_GROUPS};
use crate::operation;
use crate::tables::keys;
use crate::trap::{Point, Trap};
use crate::turns::{Bench, fail_opening};

// These stay open, to keep their kernels.
static SMALL: LazyLock<Result<Device>> = LazyLock::new(|| driver::open("vulkan/limits=small"));
static IN_PARTS: LazyLock<Result<Device>> =
    LazyLock::new(|| driver::open("vulkan/limits=small/partition=always"));

pub const BENCH: Bench = Bench {
    name: "vulkan",
    open: || Stream::new(&SMALL.clone()?),
    held: || buffers_after(&SMALL),
    rows: 6000,
    takes: |_| true,
};
pub const PARTITIONED: Bench = Bench {
    name: "partitioned",
    open: || Stream::new(&IN_PARTS.clone()?),
    held: || buffers_after(&IN_PARTS),
    takes: |it| it.is_one_of(&["any", "queued", "find"]),
    ..BENCH
};

pub const TESTS: &[(&str, fn())] = named![
    opening_survives_each_failure,
    results_come_back_with_no_new_staging_buffer,
    reserved_scratch_outlives_a_failed_allocation,
    an_erase_loads_its_kernels_before_it_changes_anything,
    reserving_scratch_loads_the_kernels_that_pack,
    reserved_attention_neither_allocates_nor_waits,
    reserved_partitions_and_slots_allocate_nothing,
    one_refused_submission_is_made_again,
    a_lost_device_says_so_and_opens_again,
    every_operation_is_cut_into_short_submissions,
    many_buffers_take_few_allocations,
    input_past_the_largest_allocation_is_refused_before_any_work,
];

/// The buffers that exist once a device's work is done.
fn buffers_after(device: &Result<Device>) -> u64 {
    device.as_ref().unwrap().wait().unwrap();
    driver::buffers(Point::Memory)
}

/// A device that has loaded no kernel, and copied nothing.
fn fresh() -> Result<Device> {
    driver::open("vulkan/limits=floor")
}

fn held() -> [u64; 3] {
    [driver::buffers(Point::Memory), driver::buffers(Point::Staging), BLOCKS.load(SeqCst)]
}

fn opening_survives_each_failure() {
    fail_opening(fresh, held, &[Point::Memory, Point::Staging, Point::Block, Point::Submission]);
}

/// A download comes after the change whose results it brings, so it must not fail for want of memory.
fn results_come_back_with_no_new_staging_buffer() {
    let (device, words) = (fresh().unwrap(), Vec::from_iter(0..1_500_001u32));
    let copy = || Buffer::from_slice(&device, &words)?.to_vec();
    let (copied, refusals) = Trap::always(&[Point::Staging]).around(copy);
    assert!(copied.unwrap() == words && refusals > 0);
}

fn reserved_scratch_outlives_a_failed_allocation() {
    let stream = (BENCH.open)().unwrap();
    let options = TableOptions::new().capacity(100).fixed();
    let mut set = Set::<[u8; 4]>::with_options(&stream, options).unwrap();
    let batch = Buffer::from_slice(&stream, &keys(0..100)).unwrap();
    set.reserve_scratch(100).unwrap();

    LARGEST.store(2 * set.scratch_bytes(100).unwrap(), SeqCst);
    let result = set.reserve_scratch(4000);
    LARGEST.store(u64::MAX, SeqCst);
    assert_eq!(result.unwrap_err().kind(), ErrorKind::OutOfMemory);

    let insert = || set.insert_with(&batch, Insert::new());
    assert_eq!(Trap::always(&[Point::Memory]).around(insert), (Ok(()), 0));
    assert_eq!(set.len(), Ok(100));
}

/// Keys and values that the runtime packs, and values that it unpacks.
type Odd = Map<[u8; 7], [u8; 5]>;

fn an_erase_loads_its_kernels_before_it_changes_anything() {
    let mut map = Odd::new(&fresh().unwrap()).unwrap();
    let (batch, values, mut removed) = (keys(0..50), keys(50..100), [[0; 5]; 50]);
    map.insert(&batch, &values).unwrap();
    // Each turn loads one kernel more.
    let trap = Trap { skip: 1, ..Trap::always(&[Point::Kernel]) };
    let mut failures = 0;
    while let (Err(error), _) =
        trap.around(|| map.erase_with(&batch, Erase::new().values(&mut removed[..])))
    {
        assert_eq!((error.kind(), map.len()), (ErrorKind::OutOfMemory, Ok(50)), "{error}");
        failures += 1;
    }
    assert!(failures > 0 && removed[..] == values && map.len() == Ok(0));
}

fn reserving_scratch_loads_the_kernels_that_pack() {
    let device = fresh().unwrap();
    let mut map = Odd::with_options(&device, TableOptions::new().capacity(50).fixed()).unwrap();
    let (batch, mut values) = (keys(0..50), keys(50..100));
    map.reserve_scratch(50).unwrap();
    let calls = || {
        map.insert(&batch, &values)?;
        map.erase_with(&batch[..9], Erase::new().values(&mut values[..9]))?;
        Ok::<_, Error>(map.find(&batch)?.0[9..] == values[9..])
    };
    assert_eq!(Trap::always(&[Point::Kernel]).around(calls), (Ok(true), 0));
}

fn one_refused_submission_is_made_again() {
    let mut set = Set::<u32>::new(SMALL.as_ref().unwrap()).unwrap();
    for skip in 0..8 {
        let trap = Trap { points: &[Point::Submission], skip, times: 1 };
        let (new, submissions) = trap.around(|| set.insert(&[skip as u32; 2]));
        assert!(new == Ok(vec![true, false]) && submissions > skip);
    }
}

fn a_lost_device_says_so_and_opens_again() {
    let (other, before) = (Buffer::from_slice(SMALL.as_ref().unwrap(), &[7u32]).unwrap(), held());
    let device = fresh().unwrap();
    let (mut buffer, mut set) =
        (Buffer::<u32>::zeros(&device, 1).unwrap(), Set::<u32>::new(&device).unwrap());
    let (first, _) = Trap::always(&[Point::Loss]).around(|| buffer.write(0, &[1]));
    for result in
        [first, device.wait(), set.reserve(0), set.len().map(drop), buffer.to_vec().map(drop)]
    {
        fails(result, ErrorKind::DeviceFailed, "are lost, so open it again");
    }
    let again = fresh().unwrap();
    assert_eq!(Buffer::from_slice(&again, &[3u32]).unwrap().to_vec(), Ok(vec![3]));
    drop((device, buffer, set, again));
    assert!(held().iter().zip(before).all(|(now, before)| *now <= before), "memory is leaked");
    assert_eq!(other.to_vec(), Ok(vec![7]));
}

/// The small sizes allow 23 workgroups, which most of the operations would pass if they were not cut.
fn every_operation_is_cut_into_short_submissions() {
    let (mut operations, mut cut) = (operation::all(), 0);
    operations.retain(operation::is_distinct);
    for operation in &operations {
        let mut subject = (operation.start)(&(BENCH.open)().unwrap(), BENCH.rows);
        MOST_GROUPS.store(0, SeqCst);
        subject.call().unwrap();
        let groups = MOST_GROUPS.load(SeqCst);
        assert!(groups <= 23, "{} submits {groups} workgroups at once", operation.name);
        cut += usize::from(groups == 23);
    }
    assert!(cut > operations.len() / 2, "only {cut} operations are large enough to cut");

    MOST_FILLED.store(0, SeqCst);
    Buffer::<u8>::zeros(&fresh().unwrap(), 257 << 20).unwrap();
    assert_eq!(MOST_FILLED.load(SeqCst), 256 << 20);
}

/// A driver need allow only 4,096.
fn many_buffers_take_few_allocations() {
    let (device, before) = (fresh().unwrap(), BLOCKS.load(SeqCst));
    let _held = Vec::from_iter((0..4200).map(|_| Buffer::<u8>::zeros(&device, 4096).unwrap()));
    assert!(BLOCKS.load(SeqCst) - before <= 2);
}

fn input_past_the_largest_allocation_is_refused_before_any_work() {
    let device = fresh().unwrap();
    let mut map = Map::<u64, u64>::new(&device).unwrap();
    // These pages are never touched.
    let (huge, long) = (vec![0u64; (1 << 27) + 1], [1, 1, 1 << 23, 8]);
    let calls = || {
        [
            Buffer::<u8>::zeros(&device, (1 << 30) + 1).map(drop),
            Set::<u64>::with_capacity(&device, 1 << 27).map(drop),
            map.reserve(1 << 26),
            map.insert_with(&huge, &huge, Insert::new()),
            partition(&device, &huge, 2).map(drop),
            Plan::new(&device, Mask::new().causal(), long, long).map(drop),
        ]
    };
    let (results, submissions) = Trap::never(&[Point::Submission]).around(calls);
    assert_eq!(submissions, 0);
    for result in results {
        fails(result, ErrorKind::OutOfMemory, "allocation is 1073741824 bytes");
    }
    assert_eq!(map.len(), Ok(0));
}

/// Waits are not trapped, since each submission looks at the queue's progress.
fn reserved_attention_neither_allocates_nor_waits() {
    let (stream, points) =
        (Stream::new(&fresh().unwrap()).unwrap(), &[Point::Memory, Point::Staging, Point::Kernel]);
    crate::reserved::attention_neither_allocates_nor_waits(&stream, points);
}

fn reserved_partitions_and_slots_allocate_nothing() {
    crate::reserved::partitions_and_slots_allocate_nothing(
        &Stream::new(&fresh().unwrap()).unwrap(),
    );
}
