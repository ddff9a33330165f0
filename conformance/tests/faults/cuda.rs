//! The CUDA backend over a driver that fails.
//!
//! Each attempt opens the device anew, so that it must load kernels and make staging buffers. When
//! the device closes, the simulator ends the process if anything of any kind is left.

use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use hashaccel::*;

use crate::common::{fails, plugins};
use crate::operation::is_distinct;
use crate::simulator::{Simulator, simulator};
use crate::tables::keys;
use crate::trap::{Point, Trap};
use crate::turns::{Bench, fail_opening};

const SMALL: &str = "cuda/limits=small";
/// CUDA's name for each thread's own stream, which takes the most calls to borrow.
const PER_THREAD: *mut c_void = 2 as _;

/// Vulkan's bench takes the same passes through several chunks, so a few workgroups are enough.
pub const BENCH: Bench = Bench {
    name: "cuda",
    open: || Stream::new(&watched(own)?),
    held: close,
    rows: 600,
    takes: |_| true,
};
/// With the caller's allocator, which takes the path of a card without pools, and the caller's stream.
pub const LENT: Bench = Bench {
    name: "cuda_lent",
    // SAFETY: that stream always exists, and is never captured.
    open: || unsafe { Stream::from_cuda(&watched(lent)?, PER_THREAD) },
    takes: is_distinct,
    ..BENCH
};

pub const TESTS: &[(&str, fn())] = named![
    opening_survives_each_failure,
    a_lost_context_says_so_and_spares_other_devices,
    work_that_is_neither_ordered_nor_finished_loses_the_device,
    closing_frees_nothing_that_work_may_still_use,
    later_frees_do_not_put_off_an_earlier_one,
    a_failed_read_writes_nothing_later,
    a_long_read_needs_no_more_page_locked_memory,
    a_reserved_table_takes_a_wide_missing_value_with_no_allocation_or_wait,
    reserved_attention_neither_allocates_nor_waits,
    reserved_partitions_and_slots_allocate_nothing,
];

/// The bench's device, and the allocations that it had when it was new.
static WATCHED: Mutex<Option<(Device, u64)>> = Mutex::new(None);
/// The allocations that [`Lender`]s have not got back.
static LOANS: AtomicU64 = AtomicU64::new(0);

struct Lender(Simulator);

// SAFETY: the memory is the driver's, in the current context.
unsafe impl Allocator for Lender {
    fn allocate(&self, bytes: u64) -> Option<u64> {
        let mut address = 0;
        // SAFETY: the address is writable.
        let is_made = unsafe { (self.0.allocate)(&mut address, bytes) } == 0;
        LOANS.fetch_add(is_made.into(), SeqCst);
        is_made.then_some(address)
    }

    unsafe fn free(&self, address: u64, _: u64) {
        LOANS.fetch_sub(1, SeqCst);
        // SAFETY: the caller's promise.
        unsafe { (self.0.free)(address) };
    }
}

fn own() -> Result<Device> {
    simulator().and_then(|_| plugins().open(SMALL))
}

fn lent() -> Result<Device> {
    plugins().open_with_allocator(SMALL, Lender(simulator()?))
}

fn watched(open: fn() -> Result<Device>) -> Result<Device> {
    close();
    let device = open()?;
    *WATCHED.lock().unwrap() = Some((device.clone(), allocations()));
    Ok(device)
}

fn allocations() -> u64 {
    (simulator().unwrap().allocations)().into()
}

/// Closes the bench's device. Counts what it still held if it worked, and else what it never returned.
pub fn close() -> u64 {
    let Some((device, at_first)) = WATCHED.lock().unwrap().take() else {
        return LOANS.load(SeqCst);
    };
    // The first count finishes the work, and the wait then collects what that work held.
    allocations();
    let kept = device.wait().map_or(0, |()| allocations() - at_first);
    drop(device);
    kept + LOANS.load(SeqCst)
}

fn opening_survives_each_failure() {
    close();
    for open in [own, lent, || plugins().open("cuda:1")] {
        let points = &[Point::Memory, Point::Staging, Point::Handle];
        fail_opening(open, || (allocations(), LOANS.load(SeqCst)), points);
    }
}

fn a_lost_context_says_so_and_spares_other_devices() {
    close();
    let seven = |name| Buffer::from_slice(&plugins().open(name).unwrap(), &[7u32]).unwrap();
    let (mut buffer, others) = (seven("cuda:0"), [seven("cuda:1"), seven("cpu")]);
    let (device, before) = (lent().unwrap(), LOANS.load(SeqCst));
    let set = Set::<u32>::new(&device).unwrap();
    assert!(LOANS.load(SeqCst) > before);

    let (first, _) = Trap::always(&[Point::Loss]).around(|| buffer.write(0, &[1]));
    let later = [buffer.to_vec().map(drop), device.wait(), set.len().map(drop), own().map(drop)];
    for result in [first].into_iter().chain(later) {
        fails(result, ErrorKind::DeviceFailed, "lost, so open it again in a new process");
    }
    assert!(others.iter().all(|other| other.to_vec() == Ok(vec![7])));
    drop((buffer, device, set));
    assert_eq!(LOANS.load(SeqCst), 0);
}

fn work_that_is_neither_ordered_nor_finished_loses_the_device() {
    close();
    let device = own().unwrap();
    let (busy, kept) =
        (Buffer::<u8>::zeros(&device, 64).unwrap(), Buffer::<u8>::zeros(&device, 64).unwrap());
    Trap::always(&[Point::Submission, Point::Wait]).around(|| drop(busy));
    fails(kept.to_vec(), ErrorKind::DeviceFailed, "lost, so open it again");
    assert_eq!(Buffer::from_slice(&own().unwrap(), &[3u32]).unwrap().to_vec(), Ok(vec![3]));
}

/// The simulator ends the process if work runs without its memory, its staging or its kernel.
fn closing_frees_nothing_that_work_may_still_use() {
    close();
    let (other, refusals) = (own().unwrap(), &[Point::Submission, Point::Wait]);
    let mut last = Buffer::<u32>::zeros(&other, 1).unwrap();

    // The driver refuses to order or finish anything while the device closes.
    let device = own().unwrap();
    let mut set =
        Set::<u32>::with_options(&device, TableOptions::new().capacity(9).fixed()).unwrap();
    let batch = Buffer::from_slice(&device, &[1, 2]).unwrap();
    set.insert_with(&batch, Insert::new()).unwrap();
    Trap::always(refusals).around(|| drop((set, batch, device)));
    allocations();

    // It takes work on the caller's stream, and then refuses to mark or finish that.
    let device = own().unwrap();
    // SAFETY: that stream always exists, and is never captured.
    let stream = unsafe { Stream::from_cuda(&device, PER_THREAD) }.unwrap();
    let mut buffer = Buffer::<u32>::zeros(&stream, 1).unwrap();
    let (written, _) = Trap { skip: 3, ..Trap::always(refusals) }.around(|| buffer.write(0, &[1]));
    fails(written, ErrorKind::DeviceFailed, "neither order nor finish");
    drop((buffer, stream, device));
    allocations();

    // Only the loss of the context takes back what they leaked.
    Trap::always(&[Point::Loss]).around(|| last.write(0, &[1])).0.unwrap_err();
}

fn later_frees_do_not_put_off_an_earlier_one() {
    close();
    let device = lent().unwrap();
    let streams = [(); 2].map(|()| Stream::new(&device).unwrap());
    streams.iter().chain([device.as_ref()]).try_for_each(Stream::wait).unwrap();
    let before = LOANS.load(SeqCst);
    streams.iter().for_each(|stream| drop(Buffer::<u32>::zeros(stream, 1).unwrap()));
    assert_eq!(LOANS.load(SeqCst), before + 2);
    for (stream, left) in streams.iter().zip([1, 0]) {
        stream.wait().unwrap();
        assert_eq!(LOANS.load(SeqCst), before + left);
    }
}

fn a_long_read_needs_no_more_page_locked_memory() {
    let numbers = Vec::from_iter(0..1_200_001u32);
    let buffer = Buffer::from_slice(&(BENCH.open)().unwrap(), &numbers).unwrap();
    // With one short buffer, then a long one, and then two.
    for skip in [0, 1, 1] {
        let (read, _) = Trap { skip, ..Trap::always(&[Point::Staging]) }.around(|| buffer.to_vec());
        assert!(read.unwrap() == numbers);
    }
}

fn a_failed_read_writes_nothing_later() {
    let buffer = Buffer::from_slice(&(LENT.open)().unwrap(), &[7u32]).unwrap();
    let mut host = [0];
    for skip in 0.. {
        let trap = Trap { skip, ..Trap::always(&[Point::Wait]) };
        if trap.around(|| buffer.read(0, &mut host)).0.is_ok() {
            break;
        }
        host = [0];
        // This finishes all work.
        allocations();
        assert_eq!(*std::hint::black_box(&host), [0], "{trap:?}");
    }
    assert_eq!(host, [7]);
}

fn a_reserved_table_takes_a_wide_missing_value_with_no_allocation_or_wait() {
    type Wide = [u8; 24];
    let stream = (BENCH.open)().unwrap();
    let options = TableOptions::new().capacity(9).fixed();
    let map = Map::<[u8; 4], Wide>::with_options(&stream, options).unwrap();
    let batch = Buffer::from_slice(&stream, &keys(0..2)).unwrap();
    let mut found = [(); 2].map(|()| Buffer::<Wide>::zeros(&stream, 2).unwrap());
    let missing: [Wide; 2] = [std::array::from_fn(|at| at as u8), [255; 24]];
    map.reserve_scratch(2).unwrap();

    let points = &[Point::Memory, Point::Staging, Point::Kernel, Point::Handle, Point::Wait];
    let finds = || {
        found.iter_mut().zip(missing).try_for_each(|(found, missing)| {
            map.find_with(&batch, Find::new().values(found).missing(missing))
        })
    };
    assert_eq!(Trap::always(points).around(finds), (Ok(()), 0));
    assert_eq!(found.map(|found| found.to_vec().unwrap()), missing.map(|value| vec![value; 2]));
}

fn reserved_attention_neither_allocates_nor_waits() {
    let points = &[Point::Memory, Point::Staging, Point::Kernel, Point::Handle, Point::Wait];
    crate::reserved::attention_neither_allocates_nor_waits(&(BENCH.open)().unwrap(), points);
}

fn reserved_partitions_and_slots_allocate_nothing() {
    crate::reserved::partitions_and_slots_allocate_nothing(&(BENCH.open)().unwrap());
}
