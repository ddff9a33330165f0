//! The operations on rows that need no table.
//!
//! The unsafe functions here trust their operation, as `Backend::submit` does.

mod group;
mod join;
mod pack;
pub mod scratch;
mod shards;
mod slots;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::slice;

use hashaccel_core::op::{Op, RowMask};
use hashaccel_core::{Address, DType, Result};

pub use self::pack::{pack, unpack};
use crate::Cpu;
use crate::table::rows::{Column, Rows};

/// The rows that one word of a mask covers.
const BLOCK: usize = 64;

/// Fewer rows than this are not worth another thread's waking.
const PART_ROWS: usize = 1 << 16;

/// # Safety
/// As for [`hashaccel_core::Backend::submit`].
pub unsafe fn submit(cpu: &Cpu, op: Op<'_>) -> Result<()> {
    let is_narrow = |dtype| dtype == DType::I32;
    // SAFETY: the caller's promise.
    unsafe {
        match op {
            Op::Pack(op) => pack(cpu, op),
            Op::Unpack(op) => unpack(cpu, op),
            Op::AssignShards(op) => shards::assign(cpu, op),
            Op::GroupRows(op) if is_narrow(op.id_type) => group::group::<i32>(cpu, op),
            Op::GroupRows(op) => group::group::<i64>(cpu, op),
            Op::CountPairs(op) if is_narrow(op.matches.id_type) => join::count::<i32>(cpu, op),
            Op::CountPairs(op) => join::count::<i64>(cpu, op),
            Op::EmitPairs(op) => match (is_narrow(op.matches.id_type), is_narrow(op.row_type)) {
                (true, true) => join::emit::<i32, i32>(cpu, op),
                (true, false) => join::emit::<i32, i64>(cpu, op),
                (false, true) => join::emit::<i64, i32>(cpu, op),
                (false, false) => join::emit::<i64, i64>(cpu, op),
            },
            Op::ReserveSlots(op) => slots::reserve(cpu, op)?,
            other => return Err(other.unsupported()),
        }
    }
    Ok(())
}

/// An id, a row's number or an offset; or -1 for none.
trait Number: Copy + Send + Sync {
    const NONE: Self;

    fn new(value: usize) -> Self;

    /// -1 gives `usize::MAX`.
    fn get(self) -> usize;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            const NONE: Self = -1;

            #[inline(always)]
            fn new(value: usize) -> Self {
                value as Self
            }

            #[inline(always)]
            fn get(self) -> usize {
                self as usize
            }
        }
    )*};
}

numbers!(i32, i64);

/// Some elements of an input.
///
/// # Safety
/// The array is aligned and has them, and nothing writes them while the result lives.
#[inline(always)]
unsafe fn input<'a, T>(array: Address, range: Range<usize>) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts((array as *const T).add(range.start), range.len()) }
}

/// Some elements of an output.
///
/// # Safety
/// The array is aligned and has them, and nothing else uses them while the result lives.
#[inline(always)]
unsafe fn output<'a, T>(array: Address, range: Range<usize>) -> &'a mut [T] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts_mut((array as *mut T).add(range.start), range.len()) }
}

/// A bit for each of these rows, set if the mask keeps it.
///
/// # Safety
/// They are 1 to [`BLOCK`] of the mask's rows.
#[inline(always)]
unsafe fn kept(mask: RowMask, rows: Range<usize>) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { Rows { mask, ..Rows::unmasked(rows.end, Column::NONE) }.kept(rows.start, rows.len()) }
}

/// Cuts a range into pieces of `size`, and perhaps a shorter one.
#[inline(always)]
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(size).map(move |start| start..end.min(start + size))
}

/// Shares `rows` out among the threads, in parts that start on a block.
fn in_parts(cpu: &Cpu, rows: usize, work: impl Fn(Range<usize>) + Sync) {
    let part = |part: usize| work(part * PART_ROWS..rows.min((part + 1) * PART_ROWS));
    cpu.threads.run(rows.div_ceil(PART_ROWS), &part);
}

/// Starts to load an element, which need not exist.
#[inline(always)]
fn prefetch<T>(array: *const T, index: usize) {
    crate::table::prefetch(array.wrapping_add(index).cast());
}
