//! The passes that change values, once all of a batch's keys are in the table.
//!
//! A new key has its first row's value by then, which that row leaves as it is a second time. For a
//! sum it has the value that adding leaves as it is.

use hashaccel_core::op::{Insert, OnDuplicate};
use hashaccel_core::{Address, DType, Result};
use hashaccel_shaders::table::{self as kernels, ANY_SHAPE, GATHER_TILES};

use super::Table;
use super::chunk::{Needs, Rows, Scratch, Standing};
use crate::stream::{Grid, Passes};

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

/// The first chunk. A float sum is rounded after each, so a cap may not cut those.
pub fn first_chunk(passes: &Passes<'_>, op: &Insert) -> Rows {
    let (whole, rule) = (Rows::first(passes, op.rows), op.on_duplicate);
    if sums(rule) && is_float(op.value_type) {
        return whole;
    }
    whole.within_cap(passes, |rows| needs(rows, rule).bytes())
}

/// Loads the kernels that adding keys does not use.
pub fn prepare(passes: &mut Passes<'_>, rule: OnDuplicate, confirms: bool) -> Result<()> {
    if rule != OnDuplicate::LAST {
        passes.prepare::<kernels::Gather>(&ANY_SHAPE)?;
        if confirms {
            passes.prepare::<kernels::Confirm>(&ANY_SHAPE)?;
        }
    }
    passes.prepare::<kernels::Commit>(&ANY_SHAPE)
}

fn is_float(value_type: DType) -> bool {
    matches!(value_type, DType::F32 | DType::F64)
}

impl Table {
    pub(super) unsafe fn update(&self, passes: &mut Passes<'_>, op: &Insert) -> Result<()> {
        if !changes_values(op.on_duplicate) {
            return Ok(());
        }
        let first = first_chunk(passes, op);
        for rows in first.until(op.rows) {
            // SAFETY: the caller's promise.
            unsafe { self.update_chunk(passes, op, rows)? };
        }
        for rows in first.until(op.rows).filter(|rows| op.won != 0 && rows.end() < op.rows) {
            let confirm = kernels::Confirm {
                table: self.view(),
                chunk: self.chunk(rows, op.keys, 0, op.id_type),
                values: rows.of(op.values, self.spec.payload_bytes),
                won: rows.of(op.won, 1),
            };
            // SAFETY: the table's memory, and these rows of the operation's arrays.
            unsafe { passes.launch(&ANY_SHAPE, rows.groups(), &confirm)? };
        }
        Ok(())
    }

    unsafe fn update_chunk(&self, passes: &mut Passes<'_>, op: &Insert, rows: Rows) -> Result<()> {
        let (rule, chunk) = (op.on_duplicate, self.chunk(rows, op.keys, 0, op.id_type));
        let standing = Standing::Stored { last_wins: rule == OnDuplicate::LAST };
        // SAFETY: the caller's promise.
        let Scratch { summary, election, zeroed: accumulators, other: sites } =
            unsafe { self.elect(passes, needs(rows, rule), chunk, op.mask, standing)? };
        let update = kernels::Update {
            table: self.view(),
            values: rows.of(op.values, self.spec.payload_bytes),
            summary,
            election,
            sites,
            accumulators,
            rows: rows.count,
            rule: rule.0,
            is_float: is_float(op.value_type).into(),
            is_signed: matches!(op.value_type, DType::I32 | DType::I64).into(),
        };
        let gatherings = match rule {
            OnDuplicate::LAST => 0,
            OnDuplicate::MIN | OnDuplicate::MAX => self.spec.payload_bytes / 4 + 1,
            _ => update.is_float + 1,
        };
        let grid =
            Grid { passes: gatherings, ..Grid::of(rows.groups().div_ceil(GATHER_TILES.into())) };
        let commit =
            kernels::Commit { update, added: rows.of(added_flags(op), 1), won: rows.of(op.won, 1) };
        // SAFETY: the table's memory, the scratch, and these rows of the operation's arrays.
        unsafe {
            passes.launch_grid(&ANY_SHAPE, grid, &kernels::Gather { update })?;
            passes.launch(&ANY_SHAPE, rows.groups(), &commit)
        }
    }
}
