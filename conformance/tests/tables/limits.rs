//! Input past a limit on counts is refused before any of it is read, or any memory goes to it.

use std::fmt::Debug;
use std::ptr::null_mut;

use bytemuck::cast_slice_mut;
use hashaccel::*;
use hashaccel_core::DeviceClass;

use crate::common::fails;
use crate::spy::{self, largest_allocation};

/// Gives `call` so many zeros, which take no memory unless they are touched.
#[track_caller]
fn refuses<T: Debug>(
    bytes: usize,
    (kind, text): (ErrorKind, &str),
    call: impl FnOnce(&mut [u8]) -> Result<T>,
) {
    let (access, flags) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
    );
    let mut is_touched = 0;
    // SAFETY: the mapping is new, and is borrowed only until it is unmapped.
    let (result, largest) = unsafe {
        let start = libc::mmap(null_mut(), bytes, access, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED, "{bytes} bytes of addresses cannot be had");
        let seen = largest_allocation(|| call(std::slice::from_raw_parts_mut(start.cast(), bytes)));
        assert_eq!((libc::mincore(start, 1, &mut is_touched), libc::munmap(start, bytes)), (0, 0));
        seen
    };
    fails(result, kind, text);
    assert!(is_touched & 1 == 0, "the input was read");
    assert!(largest < 4096, "{largest} bytes were allocated");
}

#[test]
fn a_gpu_refuses_to_group_2_to_the_32_rows() {
    let device = spy::device(DeviceClass::GPU);
    let limit = (ErrorKind::Unsupported, "4294967296 rows to group; a GPU's limit is 2^32 - 1");
    refuses(1 << 32, limit, |keys| group(&device, &*keys));
    refuses(1 << 32, limit, |keys| partition(&device, &*keys, 2));
    refuses(1 << 32, limit, |keys| JoinTable::new(&device, &*keys));
}

#[test]
fn i32_row_numbers_are_refused_for_2_to_the_31_rows() {
    let (device, options) = (spy::device(DeviceClass::CPU), Grouping::<i32>::default());
    let limit = (ErrorKind::InvalidArgument, "keys has 2147483648 rows; ask for i64");
    refuses(1 << 31, limit, |keys| group_with(&device, &*keys, options));
}

#[test]
fn a_reservation_refuses_2_to_the_32_rows_or_buckets() {
    let device = spy::device(DeviceClass::GPU);
    let limit = (ErrorKind::Unsupported, "4294967296 rows; the limit is 2^32 - 1");
    refuses(4 << 32, limit, |zeros| {
        let rows: &[u32] = cast_slice_mut(zeros);
        reserve_slots(&device, Buckets::new(1, &mut [0]), rows, rows)
    });
    refuses(4 << 32, limit, |zeros| {
        let rows: &[u32] = cast_slice_mut(zeros);
        reserve_slots_with(&device, Buckets::new(1, &mut [0]), rows, rows, Reservation::new())
    });
    let limit =
        (ErrorKind::InvalidArgument, "4294967296 buckets; it must have a power of two, up to 2^31");
    refuses(4 << 32, limit, |zeros| {
        let fill: &mut [u32] = cast_slice_mut(zeros);
        reserve_slots(&device, Buckets::new(1, fill), &[0], &[1])
    });
}

#[test]
fn a_probe_that_could_make_2_to_the_63_pairs_is_refused() {
    let right = JoinTable::new(&spy::device(DeviceClass::GPU), &vec![0u8; 1 << 22]).unwrap();
    let limit = (ErrorKind::Unsupported, "could make 2^63 pairs");
    // The second product does not fit in 64 bits.
    for rows in [1 << 41, 1 << 42] {
        refuses(rows, limit, |left| right.probe(&*left, JoinKind::Inner));
    }
}
