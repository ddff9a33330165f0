//! Sizing and reserving the scratch of the operations on rows.

use hashaccel_core::Result;
use hashaccel_core::op::{GroupRows, GroupScratch, SlotsScratch};

use super::{group, slots};
use crate::{Cpu, table};

pub fn of_group(cpu: &Cpu, op: &mut GroupScratch) -> Result<()> {
    let most = op.sort();
    let mut sort = group::scratch_bytes(cpu, &most);
    let mut index = 0;
    if let Some(create) = op.index() {
        index = table::scratch::of_index(cpu, &create, op)?;
        // Fewer groups may have more bins, and none have more than these.
        let groups = most.groups.min(group::MOST_BINS as u64);
        sort += group::scratch_bytes(cpu, &GroupRows { groups, ..most });
    }
    op.bytes = index + cpu.spare.provide(sort, 0, op.reserve)?;
    Ok(())
}

pub fn of_slots(cpu: &Cpu, op: &mut SlotsScratch) -> Result<()> {
    op.bytes = cpu.spare.provide(slots::scratch_bytes(&op.reservation()), 0, op.reserve)?;
    Ok(())
}
