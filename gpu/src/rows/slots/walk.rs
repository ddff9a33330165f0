//! Runs the rounds with a bit per row, in one workgroup that serves a tile of rows at each step.
//!
//! A launch takes so many steps, and leaves its place for the next.

use hashaccel_core::Result;
use hashaccel_core::op::ReserveSlots;
use hashaccel_shaders::THREADS;
use hashaccel_shaders::slots::{self as kernels, PROGRESS_BYTES};

use super::{
    BUSY_ROWS, QUEUED_COMMANDS, QUEUED_ROUNDS, buckets, cycle_bytes, is_worth_a_survey, outputs,
    prepare, start, survey,
};
use crate::stream::{Passes, groups_for};

/// The first launch has the steps of this many rounds, and `SPARE_STEPS` more. That is enough at any
/// ordinary load.
const FIRST_ROUNDS: u64 = 4;
const SPARE_STEPS: u64 = 64;

/// Each survey comes this many times as late as the one before, and so does the end of each launch
/// that no watchdog shortens. Rows that can never be placed are only stopped by a survey.
const GROWTH: u64 = 4;

/// A step takes about as long as a thread's bids for this many slots.
const STEP_BIDS: u32 = 4;

pub fn scratch_bytes(op: &ReserveSlots) -> u64 {
    PROGRESS_BYTES + done_bytes(op) + cycle_bytes(op.buckets)
}

/// A bit per row, in whole tiles.
fn done_bytes(op: &ReserveSlots) -> u64 {
    groups_for(op.rows) * u64::from(THREADS / 8)
}

pub unsafe fn run(passes: &mut Passes<'_>, op: &ReserveSlots) -> Result<()> {
    let progress = passes.scratch(scratch_bytes(op))?;
    prepare(passes)?;
    let &ReserveSlots { occupancy, max_probes, .. } = op;
    let (buckets, outputs, rows) = (buckets(op), outputs(op), op.rows as u32);
    let mut walk =
        kernels::Walk { buckets, outputs, occupancy, progress, steps: 0, rows, max_probes };
    let (done, tiles) = (progress + PROGRESS_BYTES, groups_for(op.rows));

    // No round takes more steps than there are tiles.
    let worst = tiles * u64::from(max_probes);
    let (has_watchdog, bids) = (passes.device.has_watchdog, passes.device.sizes.slot_bids);
    let most = if has_watchdog { (bids / STEP_BIDS).into() } else { u64::MAX };
    let waits = max_probes > QUEUED_ROUNDS && worst.div_ceil(most) > QUEUED_COMMANDS;

    let (mut taken, mut due) = (0, FIRST_ROUNDS * tiles + SPARE_STEPS);
    // SAFETY: the caller's promise, and that scratch.
    unsafe {
        passes.zero(progress, PROGRESS_BYTES + done_bytes(op))?;
        start(passes, op, progress, done)?;
        loop {
            walk.steps = most.min(due - taken);
            passes.launch(&[], 1, &walk)?;
            taken += walk.steps;
            if taken >= worst || waits && passes.read::<u64>(progress)? == 0 {
                return Ok(());
            }
            if taken == due {
                due *= GROWTH;
                if is_worth_a_survey(op, (due - taken).saturating_mul(BUSY_ROWS.into())) {
                    walk.buckets.open_cycles = done + done_bytes(op);
                    survey(passes, walk.buckets, progress)?;
                }
            }
        }
    }
}
