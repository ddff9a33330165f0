//! A stream's scratch.

use hashaccel_core::{Result, ensure, error};
use runtime::Work;

use crate::attention::{
    hashaccel_attention_gradients, hashaccel_attention_inputs, hashaccel_attention_options,
    with_attention,
};
use crate::boundary::{check_flags, give, guard, hashaccel_status, plain_data, read, write};
use crate::device::{hashaccel_stream, stream_of};
use crate::table::HASHACCEL_SCRATCH_SIZE_ONLY;

/// The cap of a stream that has none, as a new one does.
pub const HASHACCEL_NO_SCRATCH_CAP: u64 = 0xffff_ffff_ffff_ffff;

/// For hashaccel_work.kind: calls of hashaccel_group.
pub const HASHACCEL_WORK_GROUP: u32 = 1;
/// Calls of hashaccel_partition.
pub const HASHACCEL_WORK_PARTITION: u32 = 2;
/// Joins of any kind: making a hashaccel_join_table, and probing it.
pub const HASHACCEL_WORK_JOIN: u32 = 3;
/// Calls of hashaccel_reserve_slots.
pub const HASHACCEL_WORK_SLOTS: u32 = 4;

/// For hashaccel_work.flags: keys may come as columns, which need room to be packed.
pub const HASHACCEL_WORK_COLUMNS: u32 = 1;
/// For hashaccel_work.flags: keys may come as columns that have nulls.
pub const HASHACCEL_WORK_NULLS: u32 = 4;
/// For hashaccel_work.flags: each group or partition has an output of `ids`, which are otherwise kept
/// in scratch.
pub const HASHACCEL_WORK_IDS: u32 = 8;

/// The calls that scratch is for, by their shapes alone. A number that its kind does not use is zero.
///
/// A group or partition that has an output of `rows` and none of `offsets` takes scratch for them besides.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_work {
    /// The size of this struct.
    pub size: u64,
    /// HASHACCEL_WORK_GROUP, _PARTITION, _JOIN or _SLOTS.
    pub kind: u32,
    /// Any of HASHACCEL_WORK_COLUMNS, _NULLS and _IDS. One that does not apply has no effect.
    pub flags: u32,
    /// The most rows of a call. For a join, those of its left side.
    pub rows: u64,
    /// The most rows of a join's right side.
    pub right_rows: u64,
    /// The bytes of a key, for all but slots.
    pub key_bytes: u64,
    /// Those of a partition.
    pub shards: u64,
    /// For slots, the number of buckets.
    pub buckets: u64,
    /// For slots, those of one bucket.
    pub bucket_size: u32,
    /// Zero.
    pub reserved: u32,
}

/// The scratch of a stream, in bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_scratch_usage {
    /// The size of this struct.
    pub size: u64,
    /// The most that it may take, or HASHACCEL_NO_SCRATCH_CAP.
    pub cap: u64,
    /// What it holds now, reserved or left by earlier calls.
    pub held: u64,
    /// The most that it has held since its cap was last set.
    pub peak: u64,
}

plain_data!(hashaccel_work = 64, hashaccel_scratch_usage = 32);

impl hashaccel_work {
    fn get(mut self) -> Result<Work> {
        use std::mem::take;
        let known = HASHACCEL_WORK_COLUMNS | HASHACCEL_WORK_NULLS | HASHACCEL_WORK_IDS;
        check_flags("work", self.flags, self.reserved, known)?;
        let Self { kind, flags, rows, right_rows, key_bytes, shards, buckets, bucket_size, .. } =
            &mut self;
        let mut work = match *kind {
            HASHACCEL_WORK_GROUP => Work::group(*rows, take(key_bytes)),
            HASHACCEL_WORK_PARTITION => Work::partition(*rows, take(key_bytes), take(shards)),
            HASHACCEL_WORK_JOIN => Work::join(*rows, take(right_rows), take(key_bytes)),
            HASHACCEL_WORK_SLOTS => Work::slots(*rows, take(buckets), take(bucket_size)),
            _ => {
                return Err(error!(
                    InvalidArgument,
                    "work.kind is {kind}; it must be HASHACCEL_WORK_GROUP, _PARTITION, _JOIN or _SLOTS"
                ));
            }
        };
        for (name, left) in [
            ("right_rows", *right_rows),
            ("key_bytes", *key_bytes),
            ("shards", *shards),
            ("buckets", *buckets),
            ("bucket_size", (*bucket_size).into()),
        ] {
            ensure!(
                left == 0,
                InvalidArgument,
                "work.{name} is {left}; for this kind it must be 0"
            );
        }
        for (flag, option) in [
            (HASHACCEL_WORK_COLUMNS, Work::columns as fn(Work) -> Work),
            (HASHACCEL_WORK_NULLS, Work::nulls),
            (HASHACCEL_WORK_IDS, Work::ids),
        ] {
            work = if *flags & flag == 0 { work } else { option(work) };
        }
        Ok(work)
    }
}

/// Whether a function's flags ask for more than the size. It knows these others too.
pub(crate) fn reserves(flags: u32, others: u32) -> Result<bool> {
    let known = others | HASHACCEL_SCRATCH_SIZE_ONLY;
    ensure!(flags & !known == 0, Unsupported, "flags is {flags:#x}; this release knows {known:#x}");
    Ok(flags & HASHACCEL_SCRATCH_SIZE_ONLY == 0)
}

/// Limits the memory that calls on the stream work in, frees what is past that, and starts the peak
/// afresh. A call that is short of scratch takes a slower path, with the same results. If none fits,
/// it changes nothing, and its HASHACCEL_OUT_OF_MEMORY names the cap and the bytes needed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_stream_set_scratch_cap(
    stream: *const hashaccel_stream,
    bytes: u64,
) -> hashaccel_status {
    let cap = (bytes != HASHACCEL_NO_SCRATCH_CAP).then_some(bytes);
    // SAFETY: the conventions.
    guard(|| unsafe { stream_of(stream) }?.set_scratch_cap(cap))
}

/// Reports the stream's scratch. It does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_stream_get_scratch_usage(
    stream: *const hashaccel_stream,
    usage: *mut hashaccel_scratch_usage,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let runtime::ScratchUsage { cap, held, peak, .. } = stream_of(stream)?.scratch_usage()?;
        let cap = cap.unwrap_or(HASHACCEL_NO_SCRATCH_CAP);
        write(usage, &hashaccel_scratch_usage { size: 0, cap, held, peak }, "usage")
    })
}

/// Readies the stream for these calls, which then take no further scratch, and gives its bytes unless
/// `bytes` is NULL. Under a cap it takes what fits. `flags` is HASHACCEL_SCRATCH_SIZE_ONLY, or 0.
///
/// After that, a partition or a reservation of slots on buffers allocates no device memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_stream_reserve_scratch(
    stream: *const hashaccel_stream,
    work: *const hashaccel_work,
    flags: u32,
    bytes: *mut u64,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let work = read(work, "work")?.get()?;
        give(bytes, stream_of(stream)?.scratch_for(work, reserves(flags, 0)?)?);
        Ok(())
    })
}

/// The same for forward with these inputs and options, or for backward if `gradients` is not NULL. All
/// are checked, but nothing is copied, planned or written. It holds whatever the arrays later contain.
///
/// After that, such a call with a plan and on buffers neither allocates nor waits on a GPU, but for
/// backward with no keys at all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_attention_reserve_scratch(
    stream: *const hashaccel_stream,
    inputs: *const hashaccel_attention_inputs,
    options: *const hashaccel_attention_options,
    gradients: *const hashaccel_attention_gradients,
    flags: u32,
    bytes: *mut u64,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let (stream, reserves) = (stream_of(stream)?, reserves(flags, 0)?);
        let given = (!gradients.is_null()).then(|| read(gradients, "gradients")).transpose()?;
        with_attention(stream, inputs, options, |attention, flags| {
            let backward = given.map(|given| given.get(flags, stream)).transpose()?;
            give(bytes, attention.scratch(stream, backward, reserves)?);
            Ok(())
        })
    })
}
