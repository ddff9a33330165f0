//! Joins.

use hashaccel_core::{Result, error};
use runtime::raw::RawMatches;
use runtime::{JoinKind, JoinOptions, JoinTable, Probe};

use super::rows::{Rows, hashaccel_rows, id_type};
use crate::array::hashaccel_array;
use crate::boundary::{
    check_flags, create, destroy, give, guard, hashaccel_status, optional, plain_data, read,
    required,
};
use crate::device::{hashaccel_stream, stream_of};

/// A left row gives a pair with each right row that has its key.
pub const HASHACCEL_JOIN_INNER: u32 = 0;
/// The same, or one pair with -1 if there is none.
pub const HASHACCEL_JOIN_LEFT: u32 = 1;
/// A left row gives a pair with the first right row that has its key, if there is any.
pub const HASHACCEL_JOIN_SEMI: u32 = 2;
/// A left row gives a pair with -1, if no right row has its key.
pub const HASHACCEL_JOIN_ANTI: u32 = 3;

/// For hashaccel_join_options.flags: a null matches a null. Both sides must then have columns of the
/// same widths. Without it, nulls match nothing.
pub const HASHACCEL_JOIN_NULLS_EQUAL: u32 = 1;

/// The right side of a join, grouped by key. Any number of left sides may probe it, also at once.
pub struct hashaccel_join_table(JoinTable);

/// A join that is counted. Its pairs are in order of left row and then right row, and can be taken whole
/// or in pieces. It needs neither side's keys, and may outlive its join table.
pub struct hashaccel_matches(RawMatches);

/// How to make a join table.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_join_options {
    /// The size of this struct.
    pub size: u64,
    /// HASHACCEL_JOIN_NULLS_EQUAL, or 0.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

/// Pairs of row numbers. Each output is optional, and both have one length.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_pair_outputs {
    /// The size of this struct.
    pub size: u64,
    /// Each pair's left row.
    pub left: hashaccel_array,
    /// Each pair's right row, or -1.
    pub right: hashaccel_array,
    /// The type of both: HASHACCEL_I64, which is the default, or HASHACCEL_I32.
    pub id_dtype: u32,
    /// Zero.
    pub reserved: u32,
}

plain_data!(hashaccel_join_options = 16, hashaccel_pair_outputs = 80);

/// # Safety
/// The conventions.
unsafe fn build(
    stream: *const hashaccel_stream,
    right: *const hashaccel_rows,
    options: *const hashaccel_join_options,
) -> Result<JoinTable> {
    // SAFETY: the caller's promise.
    let (stream, given) = unsafe { (stream_of(stream)?, optional(options, "options")?) };
    // SAFETY: the caller's promise.
    let right = unsafe { Rows::read(stream, right, 0)? }.without_values("a join")?;
    check_flags("options", given.flags, given.reserved, HASHACCEL_JOIN_NULLS_EQUAL)?;
    let mut options = right.mask.map_or(JoinOptions::new(), |mask| JoinOptions::new().mask(mask));
    if given.flags & HASHACCEL_JOIN_NULLS_EQUAL != 0 {
        options = options.nulls_equal();
    }
    JoinTable::from_raw(stream, right.keys(), options)
}

/// # Safety
/// The conventions.
unsafe fn probe(
    stream: *const hashaccel_stream,
    table: &JoinTable,
    left: *const hashaccel_rows,
    kind: u32,
) -> Result<RawMatches> {
    let kind = match kind {
        HASHACCEL_JOIN_INNER => JoinKind::Inner,
        HASHACCEL_JOIN_LEFT => JoinKind::Left,
        HASHACCEL_JOIN_SEMI => JoinKind::Semi,
        HASHACCEL_JOIN_ANTI => JoinKind::Anti,
        _ => {
            return Err(error!(
                InvalidArgument,
                "kind is {kind}; it must be from INNER (0) to ANTI (3)"
            ));
        }
    };
    // SAFETY: the caller's promise.
    let stream = unsafe { stream_of(stream)? };
    // SAFETY: the caller's promise.
    let left = unsafe { Rows::read(stream, left, 0)? }.without_values("a join")?;
    let options = Probe::new().stream(stream);
    table.probe_raw(left.keys(), kind, left.mask.map_or(options, |mask| options.mask(mask)))
}

/// Groups the right side of a join, and waits. Masked rows take no part. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_join_table_create(
    stream: *const hashaccel_stream,
    right: *const hashaccel_rows,
    options: *const hashaccel_join_options,
    table: *mut *mut hashaccel_join_table,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe { create(table, || build(stream, right, options).map(hashaccel_join_table)) }
}

/// Looks the left side's keys up for a join of this kind, such as HASHACCEL_JOIN_INNER, and waits for the
/// number of pairs. A masked row gives no pair, in any kind of join.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_join_table_probe(
    stream: *const hashaccel_stream,
    table: *const hashaccel_join_table,
    left: *const hashaccel_rows,
    kind: u32,
    matches: *mut *mut hashaccel_matches,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(matches, || {
            probe(stream, &required(table, "table")?.0, left, kind).map(hashaccel_matches)
        })
    }
}

/// Frees a join table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_join_table_destroy(table: *mut hashaccel_join_table) {
    // SAFETY: the conventions.
    unsafe { destroy(table) }
}

/// Makes a join table of `right` with the default options, and probes it once with `left`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_join(
    stream: *const hashaccel_stream,
    left: *const hashaccel_rows,
    right: *const hashaccel_rows,
    kind: u32,
    matches: *mut *mut hashaccel_matches,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(matches, || {
            probe(stream, &build(stream, right, std::ptr::null())?, left, kind)
                .map(hashaccel_matches)
        })
    }
}

/// Gives the number of a join's pairs, none of which has been made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_matches_get_count(
    matches: *const hashaccel_matches,
    pairs: *mut u64,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        required(pairs, "pairs")?;
        give(pairs, required(matches, "matches")?.0.len());
        Ok(())
    })
}

/// Fills the outputs with the pairs from `first` on, of which there must be as many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_matches_write(
    stream: *const hashaccel_stream,
    matches: *const hashaccel_matches,
    first: u64,
    outputs: *const hashaccel_pair_outputs,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let (stream, outputs) = (stream_of(stream)?, read(outputs, "outputs")?);
        check_flags("outputs", 0, outputs.reserved, 0)?;
        let (left, right) = (outputs.left.get("left")?, outputs.right.get("right")?);
        required(matches, "matches")?.0.write(
            Some(stream),
            first,
            id_type(outputs.id_dtype)?,
            left,
            right,
        )
    })
}

/// Frees a join's matches once the work queued on them is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_matches_destroy(matches: *mut hashaccel_matches) {
    // SAFETY: the conventions.
    unsafe { destroy(matches) }
}
