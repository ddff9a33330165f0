//! Reserves slots: by [`windows`] of rounds, or by a [`walk`] where scratch is short.
//!
//! The host does not see how many rows are left, so it queues launches as if all of them tried every
//! bucket allowed. Those with no rows end at once. Without a watchdog a few ever longer launches cover
//! any call. With one, a launch's work is bounded, so the launches to queue grow as rows times
//! probes, and where they are too many the host waits to learn which are needed.

mod walk;
mod windows;

use hashaccel_core::op::ReserveSlots;
use hashaccel_core::{Address, Result};
use hashaccel_shaders::slots::{self as kernels, SURVEY_BUCKETS};
pub use windows::scratch_bytes;

use crate::stream::{Passes, groups_for};

/// Up to this many rounds are queued for any number of rows.
const QUEUED_ROUNDS: u32 = 1024;

/// More are queued if that takes no more commands than this, most of which will have nothing to do.
const QUEUED_COMMANDS: u64 = 160;

/// A thread's probes come one after another, so fewer rows than this take no less time.
const BUSY_ROWS: u32 = 1 << 12;

/// Loads every kernel that a call may launch.
pub fn prepare(passes: &mut Passes<'_>) -> Result<()> {
    windows::prepare(passes, passes.device.has_watchdog)?;
    passes.prepare::<kernels::Walk>(&[])
}

pub unsafe fn reserve_slots(passes: &mut Passes<'_>, op: &ReserveSlots) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        if scratch_bytes(op) <= passes.scratch_room().max(walk::scratch_bytes(op)) {
            windows::run(passes, op)
        } else {
            walk::run(passes, op)
        }
    }
}

/// The buckets, before any survey.
fn buckets(op: &ReserveSlots) -> kernels::Buckets {
    let &ReserveSlots { fill, start: starts, step: steps, buckets: count, .. } = op;
    kernels::Buckets { fill, starts, steps, open_cycles: 0, count, size: op.bucket_size }
}

fn outputs(op: &ReserveSlots) -> kernels::Outputs {
    let &ReserveSlots { bucket, slot, placed, placed_bytes, .. } = op;
    kernels::Outputs { bucket, slot, placed, placed_bytes: placed_bytes.into() }
}

/// Reports every row as not placed. See [`kernels::Start`] for `list` and `done`.
unsafe fn start(
    passes: &mut Passes<'_>,
    op: &ReserveSlots,
    list: Address,
    done: Address,
) -> Result<()> {
    let &ReserveSlots { rows, buckets, start: starts, active: flags, faults, .. } = op;
    let (outputs, flag_bytes) = (outputs(op), op.active_bytes.into());
    let start =
        kernels::Start { outputs, rows, starts, flags, flag_bytes, buckets, list, done, faults };
    // SAFETY: the caller's promise.
    unsafe { passes.launch(&[], groups_for(rows), &start) }
}

/// Whether so many probes cost as much as looking at every bucket.
fn is_worth_a_survey(op: &ReserveSlots, probes: u64) -> bool {
    probes >= u64::from(op.buckets) / 4
}

/// Writes the buckets' `open_cycles`, unless the list is empty.
unsafe fn survey(passes: &mut Passes<'_>, buckets: kernels::Buckets, list: Address) -> Result<()> {
    let threads = buckets.count.div_ceil(SURVEY_BUCKETS);
    // SAFETY: the caller's promise.
    unsafe {
        passes.zero(buckets.open_cycles, cycle_bytes(buckets.count))?;
        passes.launch(&[], groups_for(threads.into()), &kernels::Survey { buckets, list })
    }
}

/// A bit per bucket, in whole words.
fn cycle_bytes(buckets: u32) -> u64 {
    4 * u64::from(buckets.div_ceil(32))
}
