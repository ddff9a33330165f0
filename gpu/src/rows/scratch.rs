//! Sizing and reserving the scratch of the operations on rows.

use hashaccel_core::Result;
use hashaccel_core::op::{GroupScratch, SlotsScratch};
use hashaccel_shaders::rows::{HashToShards, PackColumn, WritePiece};

use super::{group_scratch_bytes, prepare_grouping, slots};
use crate::scan::Scan;
use crate::stream::Passes;
use crate::table;

pub fn of_group(passes: &mut Passes<'_>, op: &mut GroupScratch) -> Result<()> {
    let mut bytes = group_scratch_bytes(&op.sort())?;
    if let Some(create) = op.index() {
        let counting = Scan { count: op.probes, element_bytes: 8 }.scratch_bytes();
        bytes = bytes.max(counting).max(table::scratch::of_index(passes, &create, op)?);
    } else if op.reserve != 0 {
        passes.prepare::<PackColumn>(&[])?;
        passes.prepare::<HashToShards>(&[])?;
        passes.prepare::<WritePiece>(&[])?;
        prepare_grouping(passes)?;
    }
    op.bytes = passes.provide(bytes, 0, op.reserve)?;
    Ok(())
}

pub fn of_slots(passes: &mut Passes<'_>, op: &mut SlotsScratch) -> Result<()> {
    if op.reserve != 0 {
        slots::prepare(passes)?;
    }
    op.bytes = passes.provide(slots::scratch_bytes(&op.reservation()), 0, op.reserve)?;
    Ok(())
}
