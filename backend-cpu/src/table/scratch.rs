//! The scratch of an index that a group or a join has yet to make.

use hashaccel_core::Result;
use hashaccel_core::op::{CreateTable, GroupScratch, TableScratch};

use super::Table;
use crate::Cpu;

/// Sizes or reserves it, for inserting the operation's rows and then finding its probes.
pub fn of_index(cpu: &Cpu, create: &CreateTable, op: &GroupScratch) -> Result<u64> {
    // Like a fixed table, an empty one has nothing to take back.
    let empty = CreateTable { flags: CreateTable::FIXED, capacity: 0, ..*create };
    let mut index = Table::new(cpu, &empty)?;
    // Only its sizes are read, so it needs no memory to match.
    index.store.view.layout = index.spec.layout(create.capacity)?;
    // An index sorts only lookups, and those take no other scratch.
    let mut scratch = TableScratch { rows: op.rows, reserve: op.reserve, ..Default::default() };
    index.scratch_sorting(cpu, &mut scratch, op.probes).map(|()| scratch.bytes)
}
