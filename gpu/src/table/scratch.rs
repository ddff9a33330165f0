//! The scratch of an index that a group or a join has yet to make.

use hashaccel_core::Result;
use hashaccel_core::op::{CreateTable, GroupScratch};
use hashaccel_core::table::Spec;

use super::Table;
use super::chunk::Rows;
use super::storage::Storage;
use crate::stream::Passes;

/// The bytes for inserting the operation's rows, and then finding its probes.
pub fn of_index(passes: &Passes<'_>, create: &CreateTable, op: &GroupScratch) -> Result<u64> {
    let spec = Spec::new(create);
    // Only its sizes are read, so it needs no memory to match.
    let storage =
        Storage { layout: spec.layout(create.capacity)?, memory: passes.device.allocate(0)? };
    let index = Table::empty(spec, storage);
    let adding = index.adding_needs(Rows::first(passes, op.rows), false).bytes();
    Ok(if op.probes == 0 {
        adding
    } else {
        adding.max(index.partitioning_bytes(passes, op.probes))
    })
}
