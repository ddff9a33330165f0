//! Slot reservation.

use runtime::Buckets;
use runtime::raw::{self, RawSlots};

use crate::array::hashaccel_array;
use crate::boundary::{check_flags, guard, hashaccel_status, optional, plain_data, read};
use crate::device::{hashaccel_stream, stream_of};

/// For the flags of hashaccel_slot_requests and hashaccel_slot_outputs: `active`, or `placed`, has a byte
/// per row.
pub const HASHACCEL_SLOTS_BYTE_FLAGS: u32 = 1;

/// The caller's buckets, which a reservation updates in place. The arrays are of uint32_t.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_buckets {
    /// The size of this struct.
    pub size: u64,
    /// Each bucket's slots in use, for a power of two of buckets. One past `bucket_size` counts as full.
    pub fill: hashaccel_array,
    /// Optional: a word for each bucket, 2^fill - 1, in which each slot taken sets its bit.
    pub occupancy: hashaccel_array,
    /// The slots of a bucket: 1 to 32.
    pub bucket_size: u32,
    /// Zero.
    pub reserved: u32,
}

/// The rows that want a slot. The arrays are of uint32_t.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_slot_requests {
    /// The size of this struct.
    pub size: u64,
    /// Each row's first bucket. One out of range counts as not active, and is a fault.
    pub start: hashaccel_array,
    /// Each row's step from one bucket to the next.
    pub step: hashaccel_array,
    /// Optional: the rows that take part, unless their element is zero.
    pub active: hashaccel_array,
    /// The buckets that a row tries, its start included. By default, and at most, their number.
    pub max_probes: u64,
    /// HASHACCEL_SLOTS_BYTE_FLAGS, or 0.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

/// Where each row was placed. Each output is optional, and of uint32_t.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_slot_outputs {
    /// The size of this struct.
    pub size: u64,
    /// The row's bucket, or its start if it was not placed.
    pub bucket: hashaccel_array,
    /// Its slot in that bucket, or 0.
    pub slot: hashaccel_array,
    /// 1 if it was placed, or else 0.
    pub placed: hashaccel_array,
    /// HASHACCEL_SLOTS_BYTE_FLAGS, or 0.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

plain_data!(hashaccel_buckets = 80, hashaccel_slot_requests = 120, hashaccel_slot_outputs = 112);

/// Gives each row a slot in the caller's own buckets, the same on every device. `outputs` may be NULL.
///
/// It runs in rounds. The rows that wait at a bucket take its next free slots in row order, and the rest
/// move to (bucket + step) mod buckets, until no row can be placed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_reserve_slots(
    stream: *const hashaccel_stream,
    buckets: *const hashaccel_buckets,
    requests: *const hashaccel_slot_requests,
    outputs: *const hashaccel_slot_outputs,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let (stream, buckets) = (stream_of(stream)?, read(buckets, "buckets")?);
        let (requests, outputs) = (read(requests, "requests")?, optional(outputs, "outputs")?);
        check_flags("buckets", 0, buckets.reserved, 0)?;
        check_flags("requests", requests.flags, requests.reserved, HASHACCEL_SLOTS_BYTE_FLAGS)?;
        check_flags("outputs", outputs.flags, outputs.reserved, HASHACCEL_SLOTS_BYTE_FLAGS)?;
        let flag_bytes = |flags: u32| if flags & HASHACCEL_SLOTS_BYTE_FLAGS == 0 { 4 } else { 1 };
        let options = RawSlots {
            active: requests.active.get("active")?.map(|array| (array, flag_bytes(requests.flags))),
            max_probes: (requests.max_probes != 0).then_some(requests.max_probes),
            bucket: outputs.bucket.get("bucket")?,
            slot: outputs.slot.get("slot")?,
            placed: outputs.placed.get("placed")?.map(|array| (array, flag_bytes(outputs.flags))),
        };
        let (fill, occupancy) =
            (buckets.fill.get_or_empty("fill", stream)?, buckets.occupancy.get("occupancy")?);
        raw::reserve_slots(
            stream,
            Buckets::from_raw(buckets.bucket_size, fill, occupancy),
            requests.start.get_or_empty("start", stream)?,
            requests.step.get_or_empty("step", stream)?,
            options,
        )
    })
}
