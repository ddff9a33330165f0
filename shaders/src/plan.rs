//! The kernels that build a plan.

use std::mem::offset_of;

use hashaccel_core::Address;
use hashaccel_core::plan::Row;

use crate::declare::{constants, shared};
use crate::kernel::kernels;

shared! {
    /// The arguments of [`ROWS`].
    struct FinishRows {
        /// The plan's `rows`.
        rows: Address,
        /// How many there are.
        count: u64,
    }
}

kernels! {
    /// Finishes the summary of each row of tiles: a thread per row.
    ROWS = "plan_rows"(FinishRows), &[], ["plan/rows"];
}

fn constants() -> String {
    constants! {
        ROW_BYTES: u32 = size_of::<Row>();
        ROW_FIRST: u32 = offset_of!(Row, first);
    }
}
