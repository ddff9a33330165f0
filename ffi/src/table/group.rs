//! Groups and partitions.

use hashaccel_core::Result;
use runtime::raw::{self, RawGrouping};

use super::rows::{Rows, hashaccel_rows, id_type};
use crate::array::hashaccel_array;
use crate::boundary::{check_flags, give, guard, hashaccel_status, optional, plain_data};
use crate::device::{hashaccel_stream, stream_of};

/// Row numbers in groups: those of group g are rows[offsets[g]] up to rows[offsets[g + 1]], in order.
/// Each output is optional.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_group_outputs {
    /// The size of this struct.
    pub size: u64,
    /// Where each group starts, and then where the last ends. It has room for one more than the shards
    /// of a partition, or than the rows of a batch that is grouped. The rest is left alone.
    pub offsets: hashaccel_array,
    /// An element per row: the rows of the groups, and then -1 for each that is masked.
    pub rows: hashaccel_array,
    /// Each row's group, or -1.
    pub ids: hashaccel_array,
    /// The type of all three: HASHACCEL_I64, which is the default, or HASHACCEL_I32.
    pub id_dtype: u32,
    /// Zero.
    pub reserved: u32,
}

plain_data!(hashaccel_group_outputs = 112);

/// # Safety
/// The conventions.
unsafe fn run(
    stream: *const hashaccel_stream,
    rows: *const hashaccel_rows,
    shards: Option<u64>,
    outputs: *const hashaccel_group_outputs,
) -> Result<u64> {
    // SAFETY: the caller's promise.
    unsafe {
        let (stream, outputs) = (stream_of(stream)?, optional(outputs, "outputs")?);
        let rows = Rows::read(stream, rows, 0)?.without_values("a group or partition")?;
        check_flags("outputs", 0, outputs.reserved, 0)?;
        let options = RawGrouping {
            mask: rows.mask,
            row_type: id_type(outputs.id_dtype)?,
            ids: outputs.ids.get("ids")?,
            members: outputs.rows.get("rows")?,
            offsets: outputs.offsets.get("offsets")?,
            shards,
            count_rows: false,
        };
        Ok(raw::group(stream, rows.keys(), options, |_| Ok(None))?.0)
    }
}

/// Gives each distinct key's rows, with the groups in order of first appearance, and waits for their
/// number. Nulls equal each other. Either of `outputs` and `groups` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_group(
    stream: *const hashaccel_stream,
    rows: *const hashaccel_rows,
    outputs: *const hashaccel_group_outputs,
    groups: *mut u64,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe { run(stream, rows, None, outputs).map(|count| give(groups, count)) })
}

/// Splits rows among `shards` groups, from 1 to 2^31 - 1, and keeps their order.
///
/// On every machine and in every release, a key goes to the shard ((h >> 32) * shards) >> 32, where h is
/// the XXH64 of its bytes with seed 0. A null counts as zeros, and has no bit of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_partition(
    stream: *const hashaccel_stream,
    rows: *const hashaccel_rows,
    shards: u64,
    outputs: *const hashaccel_group_outputs,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe { run(stream, rows, Some(shards), outputs).map(drop) })
}
