//! The passes that change values, once all of a batch's keys are in the table.
//!
//! A new key has its first row's value by then, which that row leaves as it is a second time. For a
//! sum it has the value that adding leaves as it is.

use std::ops::Range;

use hashaccel_core::op::{Insert, OnDuplicate};
use hashaccel_core::{Address, DType, Result};
use hashaccel_shaders::table::{self as kernels, ANY_SHAPE, GATHER_TILES};

use super::chunk::{Needs, Rows, Scratch, Standing};
use super::{Table, sums};
use crate::stream::{Grid, Passes, groups_for};

pub fn changes_values(rule: OnDuplicate) -> bool {
    !matches!(rule, OnDuplicate::FIRST | OnDuplicate::ANY)
}

pub fn sums(rule: OnDuplicate) -> bool {
    matches!(rule, OnDuplicate::SUM | OnDuplicate::COUNT)
}

/// Zero, or for floats -0.
pub fn start_of_sum(value_type: DType) -> u64 {
    if is_float(value_type) { 1 << (8 * value_type.bytes() - 1) } else { 0 }
}

/// Where it is noted which rows added their key. `won` needs to know, and can hold that meanwhile.
pub fn added_flags(op: &Insert) -> Address {
    if op.new == 0 { op.won } else { op.new }
}

/// The zeroed part has the accumulators.
pub fn needs(rows: Rows, rule: OnDuplicate) -> Needs {
    Needs::with_sites(rows, if rule == OnDuplicate::LAST { 0 } else { 16 * u64::from(rows.count) })
}

/// The first chunk, and the rows of its pieces. A float sum is rounded after each chunk, so a cap
/// cuts those into [pieces](sums) instead of making them shorter.
fn first_chunk(passes: &Passes<'_>, op: &Insert) -> (Rows, Option<Rows>) {
    let (whole, rule) = (Rows::first(passes, op.rows), op.on_duplicate);
    if sums(rule) && is_float(op.value_type) {
        let piece = sums::first_piece(passes, op, whole);
        return (whole, (piece.count < whole.count).then_some(piece));
    }
    (whole.within(&op.window).within_cap(passes, |rows| needs(rows, rule).bytes()), None)
}

/// Loads the kernels of an insert's update, and gives the bytes of its scratch.
pub fn prepare_for(passes: &mut Passes<'_>, op: &Insert) -> Result<u64> {
    let (chunk, piece) = first_chunk(passes, op);
    prepare(passes, op.on_duplicate, chunk.end() < op.rows && op.won != 0, piece.is_some())?;
    Ok(piece.map_or(needs(chunk, op.on_duplicate), sums::needs).bytes())
}

/// Loads the kernels that adding keys does not use.
pub fn prepare(
    passes: &mut Passes<'_>,
    rule: OnDuplicate,
    confirms: bool,
    meets: bool,
) -> Result<()> {
    if rule != OnDuplicate::LAST {
        passes.prepare::<kernels::Gather>(&ANY_SHAPE)?;
        if confirms {
            passes.prepare::<kernels::Confirm>(&ANY_SHAPE)?;
        }
        if meets {
            passes.prepare::<kernels::Meet>(&ANY_SHAPE)?;
        }
    }
    passes.prepare::<kernels::Commit>(&ANY_SHAPE)
}

/// Runs these of the passes that reduce each key's rows.
pub unsafe fn gather(
    passes: &mut Passes<'_>,
    update: kernels::Update,
    which: Range<u32>,
) -> Result<()> {
    let groups = groups_for(update.rows.into()).div_ceil(GATHER_TILES.into());
    let grid = Grid { passes: which.len() as u32, ..Grid::of(groups) };
    // SAFETY: the caller's promise.
    unsafe {
        passes.launch_grid(
            &ANY_SHAPE,
            grid,
            &kernels::Gather { update, first_pass: which.start.into() },
        )
    }
}

fn is_float(value_type: DType) -> bool {
    matches!(value_type, DType::F32 | DType::F64)
}

impl Table {
    pub(super) unsafe fn update(&self, passes: &mut Passes<'_>, op: &Insert) -> Result<()> {
        if !changes_values(op.on_duplicate) {
            return Ok(());
        }
        let (first, piece) = first_chunk(passes, op);
        // SAFETY: the caller's promise.
        first.until(op.rows).try_for_each(|rows| unsafe {
            match piece {
                Some(piece) => self.sum_in_pieces(passes, op, rows, piece.count),
                None => self.update_chunk(passes, op, rows),
            }
        })?;
        for rows in first.until(op.rows).filter(|rows| op.won != 0 && rows.end() < op.rows) {
            // SAFETY: the table's memory, and these rows of the operation's arrays.
            unsafe {
                let (chunk, values) = self.load(passes, op, rows)?;
                let confirm =
                    kernels::Confirm { table: self.view(), chunk, values, won: rows.of(op.won, 1) };
                passes.launch(&ANY_SHAPE, rows.groups(), &confirm)?;
            }
        }
        Ok(())
    }

    unsafe fn update_chunk(&self, passes: &mut Passes<'_>, op: &Insert, rows: Rows) -> Result<()> {
        let gatherings = match op.on_duplicate {
            OnDuplicate::LAST => 0,
            OnDuplicate::MIN | OnDuplicate::MAX => self.spec.payload_bytes / 4 + 1,
            _ => u32::from(is_float(op.value_type)) + 1,
        };
        let (added, won) = (rows.of(added_flags(op), 1), rows.of(op.won, 1));
        // SAFETY: the table's memory, the scratch, and these rows of the operation's arrays.
        unsafe {
            let update = self.elect_for_update(passes, op, needs(rows, op.on_duplicate))?;
            gather(passes, update, 0..gatherings)?;
            passes.launch(&ANY_SHAPE, rows.groups(), &kernels::Commit { update, added, won })
        }
    }

    pub(super) unsafe fn elect_for_update(
        &self,
        passes: &mut Passes<'_>,
        op: &Insert,
        needs: Needs,
    ) -> Result<kernels::Update> {
        let standing = Standing::Stored { last_wins: op.on_duplicate == OnDuplicate::LAST };
        // SAFETY: the caller's promise.
        let (chunk, values) = unsafe { self.load(passes, op, needs.rows)? };
        // SAFETY: the caller's promise.
        let Scratch { summary, election, zeroed: accumulators, other: sites } =
            unsafe { self.elect(passes, needs, chunk, op.mask, standing)? };
        Ok(kernels::Update {
            table: self.view(),
            values,
            summary,
            election,
            sites,
            accumulators,
            rows: chunk.rows,
            rule: op.on_duplicate.0,
            is_float: is_float(op.value_type).into(),
            is_signed: matches!(op.value_type, DType::I32 | DType::I64).into(),
        })
    }
}
