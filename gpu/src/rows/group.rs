//! Sorts row numbers by their ids: all at once, or a piece at a time.

use hashaccel_core::op::{GroupRows, GroupStep};
use hashaccel_core::{Result, error};
use hashaccel_shaders::rows as kernels;

use crate::scan::Scan;
use crate::sort::Sort;
use crate::stream::{Grid, Passes, groups_for};

fn sort_of(&GroupRows { rows, groups, first_row, .. }: &GroupRows) -> Result<Sort> {
    let end = first_row.saturating_add(rows);
    u32::try_from(end).map_err(|_| {
        error!(Unsupported, "there are {end} rows to group; a GPU's limit is 2^32 - 1")
    })?;
    Ok(Sort { count: rows as u32, key_bits: u32::BITS - (groups as u32).leading_zeros() })
}

/// It reads only the rows and the groups, and never falls as either rises.
pub fn group_scratch_bytes(op: &GroupRows) -> Result<u64> {
    sort_of(op).map(|sort| sort.bytes() + sort.scratch_bytes())
}

pub fn prepare_grouping(passes: &mut Passes<'_>) -> Result<()> {
    passes.prepare::<kernels::GroupKeys>(&[])?;
    passes.prepare::<kernels::WriteGroups>(&[])?;
    Sort::prepare(passes)
}

pub unsafe fn group_rows(passes: &mut Passes<'_>, op: &GroupRows) -> Result<()> {
    let &GroupRows { rows, ids, offsets, members, step, first_row, .. } = op;
    let (groups, id_bytes, sort) = (op.groups as u32, op.id_type.bytes() as u32, sort_of(op)?);
    // The last group's count is never summed: the total of the others takes its place.
    let starts = Scan { count: op.groups.saturating_sub(1), element_bytes: id_bytes };
    let summing = if step == GroupStep::WHOLE { 0 } else { starts.scratch_bytes() };
    let pairs = passes.scratch(group_scratch_bytes(op)?.max(summing))?;
    // SAFETY: the caller's promise, and that scratch.
    unsafe {
        match step {
            _ if first_row > 0 => {}
            GroupStep::COUNT => passes.zero(offsets, (op.groups + 1) * u64::from(id_bytes))?,
            GroupStep::PLACE if groups > 0 => {
                starts.run(passes, offsets + u64::from(id_bytes), pairs)?
            }
            _ => {}
        }
        let keys = kernels::GroupKeys { ids, pairs, rows, groups, id_bytes };
        passes.launch(&[], groups_for(rows), &keys)?;
        let pairs = sort.run(passes, pairs, pairs + sort.bytes())?;
        let to = kernels::WriteGroups { pairs, offsets, members, rows, groups, id_bytes };
        if step == GroupStep::WHOLE {
            return passes.launch(&[], groups_for(rows.max(op.groups + 1)), &to);
        }
        let piece =
            kernels::WritePiece { to, first_row, places: (step == GroupStep::PLACE).into() };
        passes.launch_grid(&[], Grid { passes: 2, ..Grid::of(groups_for(rows)) }, &piece)
    }
}
