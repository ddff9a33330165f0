//! The operations on rows that need no table.
//!
//! The unsafe functions here trust their operation, as `Backend::submit` does.

mod group;
pub mod scratch;
mod slots;

pub use group::*;
use hashaccel_core::Result;
use hashaccel_core::op::{AssignShards, Column, CountPairs, EmitPairs, Matches, Pack, Unpack};
use hashaccel_shaders::rows as kernels;
pub use slots::reserve_slots;

use crate::scan::Scan;
use crate::stream::{Passes, groups_for};

/// A launch for each column keeps the arguments small enough to need no memory.
pub unsafe fn pack(passes: &mut Passes<'_>, op: &Pack) -> Result<()> {
    // SAFETY: the caller's promise.
    let columns = unsafe {
        std::slice::from_raw_parts(op.columns as *const Column, op.column_count as usize)
    };
    if op.packed != 0 {
        // SAFETY: the caller's promise.
        unsafe { lay_out(passes, op, columns)? };
    }
    if op.complete != 0 {
        let validities = columns.iter().map(|column| column.validity);
        let masks = [op.mask].into_iter().chain(validities.filter(|mask| mask.address != 0));
        for (number, mask) in masks.enumerate() {
            let is_first = (number == 0).into();
            let keep = kernels::KeepFlags { mask, rows: op.rows, flags: op.complete, is_first };
            // SAFETY: the caller's promise, which includes room up to a whole word.
            unsafe { passes.launch(&[], groups_for(op.rows.div_ceil(4)), &keep)? };
        }
    }
    Ok(())
}

unsafe fn lay_out(passes: &mut Passes<'_>, op: &Pack, columns: &[Column]) -> Result<()> {
    if op.null_bits != 0 || columns.iter().any(|column| column.bytes % 4 != 0) {
        // SAFETY: the caller's promise.
        unsafe { passes.zero(op.packed, op.rows * op.packed_bytes)? };
    }
    let first_null_bit = 8 * columns.iter().map(|column| column.bytes as u32).sum::<u32>();
    let mut start = 0;
    for (null_bit, column) in (first_null_bit..).zip(columns) {
        let end = start + column.bytes as u32;
        let pack = kernels::PackColumn {
            column: column.address,
            validity: column.validity,
            rows: op.rows,
            packed_rows: op.packed,
            packed_bytes: op.packed_bytes as u32,
            start,
            bytes: end - start,
            null_bit: if op.null_bits == 0 { 0 } else { null_bit },
        };
        let words = u64::from(end.div_ceil(4) - start / 4);
        // SAFETY: the caller's promise.
        unsafe { passes.launch(&[], groups_for(op.rows * words), &pack)? };
        start = end;
    }
    Ok(())
}

pub unsafe fn unpack(passes: &mut Passes<'_>, op: &Unpack) -> Result<()> {
    let &Unpack { rows, bytes, packed: packed_rows, out: unpacked, .. } = op;
    let words = if unpacked == 0 { 0 } else { (unpacked % 4 + rows * bytes).div_ceil(4) };
    let unpack = kernels::UnpackRows { packed_rows, unpacked, rows, bytes };
    // SAFETY: the caller's promise.
    unsafe { passes.launch(&[], groups_for(words), &unpack) }
}

pub unsafe fn assign_shards(passes: &mut Passes<'_>, op: &AssignShards) -> Result<()> {
    let &AssignShards { rows, keys, key_bytes, shards, mask, ids, .. } = op;
    let id_bytes = op.id_type.bytes() as u64;
    let hash = kernels::HashToShards { keys, mask, rows, key_bytes, shards, ids, id_bytes };
    // SAFETY: the caller's promise.
    unsafe { passes.launch(&[], groups_for(rows), &hash) }
}

pub unsafe fn count_pairs(passes: &mut Passes<'_>, op: &mut CountPairs) -> Result<()> {
    let Matches { rows, mask, notes, .. } = op.matches;
    let scan = Scan { count: rows, element_bytes: 8 };
    let scratch = passes.scratch(scan.scratch_bytes())?;
    // SAFETY: the caller's promise, and that scratch.
    unsafe {
        passes.launch(
            &[],
            groups_for(rows),
            &kernels::CountJoin { join: join(&op.matches), mask },
        )?;
        scan.run(passes, notes, scratch)?;
        op.pairs = passes.read(notes + 8 * rows)?;
    }
    Ok(())
}

pub unsafe fn emit_pairs(passes: &mut Passes<'_>, op: &EmitPairs) -> Result<()> {
    let &EmitPairs { first, pairs, left, right, .. } = op;
    let (join, members, row_bytes) =
        (join(&op.matches), op.matches.members, op.row_type.bytes() as u64);
    let emit = kernels::EmitJoin { join, members, first, pairs, left, right, row_bytes };
    // SAFETY: the caller's promise.
    unsafe { passes.launch(&[], groups_for(pairs), &emit) }
}

fn join(&Matches { rows, kind, id_type, ids, offsets, notes, .. }: &Matches) -> kernels::Join {
    kernels::Join { rows, ids, offsets, notes, id_bytes: id_type.bytes() as u32, kind: kind.0 }
}
