//! Settles a window of rounds at a time, with a thread for each row that waits.

use hashaccel_core::op::ReserveSlots;
use hashaccel_core::{Address, Result};
use hashaccel_shaders::slots::{self as kernels, CELL_BYTES, SCOUT_ROUNDS};

use super::{
    BUSY_ROWS, QUEUED_COMMANDS, QUEUED_ROUNDS, buckets, cycle_bytes, is_worth_a_survey, outputs,
    start, survey,
};
use crate::device::Device;
use crate::stream::{Grid, Passes, groups_for};

/// A window's commands, beside its bidding: an award, a survey, and zeroing for both.
const WINDOW_COMMANDS: u64 = 4;

/// The first window places every row at any ordinary load.
const FIRST_WINDOW: u32 = 32;

/// Each window ends up to this many times as late as the one before. Rows that can never be placed
/// are only stopped between windows.
const WINDOW_GROWTH: u32 = 8;

/// The scratch of a call that has no cap.
pub fn scratch_bytes(op: &ReserveSlots) -> u64 {
    CELL_BYTES * u64::from(cell_count(op)) + 2 * list_bytes(op) + 4 + cycle_bytes(op.buckets)
}

pub fn prepare(passes: &mut Passes<'_>, waits: bool) -> Result<()> {
    passes.prepare::<kernels::Start>(&[])?;
    passes.prepare::<kernels::Bid>(&[])?;
    passes.prepare::<kernels::Award>(&[])?;
    passes.prepare::<kernels::Survey>(&[])?;
    if waits {
        passes.prepare::<kernels::Scout>(&[])?;
    }
    Ok(())
}

pub unsafe fn run(passes: &mut Passes<'_>, op: &ReserveSlots) -> Result<()> {
    let waits = must_wait(&passes.device, op);
    let mut reservation = Reservation::new(passes, op, waits)?;
    // SAFETY: the caller's promise.
    unsafe {
        reservation.start(passes)?;
        // At any ordinary load, a row tries about one bucket of the first window.
        reservation.survey_if_due(passes, op.rows)?;
        loop {
            reservation.run_window(passes)?;
            if reservation.round == op.max_probes {
                return Ok(());
            }
            let is_stalled = waits && !reservation.recount(passes)?;
            if reservation.waiting == 0 {
                return Ok(());
            }
            let rounds = window_at(&passes.device, op, reservation.round);
            let coming = u64::from(reservation.waiting.max(BUSY_ROWS)) * u64::from(rounds);
            reservation.survey_if_due(passes, coming)?;
            if is_stalled {
                reservation.skip_idle_rounds(passes)?;
            }
        }
    }
}

/// Whether the call's worst case is too many launches to queue.
fn must_wait(device: &Device, op: &ReserveSlots) -> bool {
    if !device.has_watchdog || op.max_probes <= QUEUED_ROUNDS {
        return false;
    }
    let (mut round, mut commands) = (0, 0);
    while round < op.max_probes && commands <= QUEUED_COMMANDS {
        let rounds = window_at(device, op, round);
        let Grid { groups, launch_groups, .. } = long_threads(device, op.rows, rounds);
        commands += WINDOW_COMMANDS + groups.div_ceil(launch_groups.into());
        round += rounds;
    }
    commands > QUEUED_COMMANDS
}

/// The length of the window that starts with this round.
fn window_at(device: &Device, op: &ReserveSlots, round: u32) -> u32 {
    let most = if device.has_watchdog { device.sizes.slot_bids / op.bucket_size } else { u32::MAX };
    round.saturating_mul(WINDOW_GROWTH - 1).max(FIRST_WINDOW).min(most).min(op.max_probes - round)
}

/// A call in progress. Its unsafe methods trust its operation.
struct Reservation<'a> {
    op: &'a ReserveSlots,
    buckets: kernels::Buckets,
    cells: kernels::Cells,
    /// The rows that wait, and room for those that will after the next window.
    lists: [Address; 2],
    open_cycles: Address,
    soonest: Address,
    /// The next round to run.
    round: u32,
    /// At least the length of the first list.
    waiting: u32,
    /// What rows have cost since the last survey, in buckets tried side by side.
    probes: u64,
}

impl<'a> Reservation<'a> {
    /// Gets all that could fail to be had, before any bucket changes.
    fn new(passes: &mut Passes<'_>, op: &'a ReserveSlots, waits: bool) -> Result<Self> {
        prepare(passes, waits)?;
        let address = passes.scratch(scratch_bytes(op))?;
        let (waiting, count) = (op.rows as u32, cell_count(op));
        let (cell_bytes, list_bytes) = (CELL_BYTES * u64::from(count), list_bytes(op));
        let soonest = address + cell_bytes + 2 * list_bytes;
        Ok(Self {
            op,
            buckets: buckets(op),
            cells: kernels::Cells { address, count, row_bits: u32::BITS - waiting.leading_zeros() },
            lists: [address + cell_bytes, address + cell_bytes + list_bytes],
            open_cycles: soonest + 4,
            soonest,
            round: 0,
            waiting,
            probes: 0,
        })
    }

    unsafe fn start(&self, passes: &mut Passes<'_>) -> Result<()> {
        // SAFETY: the operation's arrays, and its scratch.
        unsafe {
            passes.zero(self.cells.address, CELL_BYTES * u64::from(self.cells.count))?;
            start(passes, self.op, self.lists[0], 0)
        }
    }

    unsafe fn run_window(&mut self, passes: &mut Passes<'_>) -> Result<()> {
        let &mut Self { op, buckets, cells, lists: [list, next_list], round: first_round, .. } =
            self;
        let rounds = window_at(&passes.device, op, first_round);
        let grid = long_threads(&passes.device, self.waiting.into(), rounds);
        let end_round = first_round + rounds;
        let bid = kernels::Bid { buckets, cells, list, next_list, first_round, end_round };
        let (outputs, fill, occupancy) = (outputs(op), op.fill, op.occupancy);
        let award = kernels::Award { outputs, cells, list, fill, occupancy };
        // SAFETY: as in `start`.
        unsafe {
            passes.zero(next_list, 8)?;
            passes.launch_grid(&[], grid, &bid)?;
            passes.launch(&[], groups_for(self.waiting.into()), &award)?;
        }
        self.lists.reverse();
        self.round = end_round;
        Ok(())
    }

    /// Waits for the number of rows that are left, and tells whether that has fallen.
    unsafe fn recount(&mut self, passes: &Passes<'_>) -> Result<bool> {
        // SAFETY: the list's length.
        let waiting = unsafe { passes.read::<u64>(self.lists[0])? } as u32;
        Ok(waiting < std::mem::replace(&mut self.waiting, waiting))
    }

    /// Looking at every bucket is put off until the probes, with those to come, would cost as much.
    unsafe fn survey_if_due(&mut self, passes: &mut Passes<'_>, coming: u64) -> Result<()> {
        self.probes += coming;
        if !is_worth_a_survey(self.op, self.probes) {
            return Ok(());
        }
        (self.probes, self.buckets.open_cycles) = (0, self.open_cycles);
        // SAFETY: as in `start`.
        unsafe { survey(passes, self.buckets, self.lists[0]) }
    }

    /// Goes on to the first round in which a row meets a free slot. It looks no further than to twice
    /// the rounds so far, and never passes the last.
    unsafe fn skip_idle_rounds(&mut self, passes: &mut Passes<'_>) -> Result<()> {
        let &mut Self { buckets, lists: [list, _], soonest, round: first_round, .. } = self;
        let end_round = (2 * first_round).min(self.op.max_probes - 1);
        let scout = kernels::Scout { buckets, list, soonest, first_round, end_round };
        let stretches = (end_round - first_round).div_ceil(SCOUT_ROUNDS);
        let threads = u64::from(self.waiting) * u64::from(stretches);
        let grid = long_threads(&passes.device, threads, SCOUT_ROUNDS);
        // SAFETY: as in `start`.
        let found: u32 = unsafe {
            passes.zero(soonest, 4)?;
            passes.launch_grid(&[], grid, &scout)?;
            passes.read(soonest)?
        };
        self.round = end_round.min(!found);
        self.probes += u64::from(self.waiting) * u64::from(self.round - first_round);
        Ok(())
    }
}

/// Twice the slots that can be given out.
fn cell_count(op: &ReserveSlots) -> u32 {
    let slots = u64::from(op.buckets) * u64::from(op.bucket_size);
    u32::try_from(2 * op.rows.min(slots)).unwrap_or(u32::MAX)
}

fn list_bytes(op: &ReserveSlots) -> u64 {
    8 + 8 * op.rows.div_ceil(2)
}

/// Launches of threads that may each try `rounds` buckets, short enough for any watchdog.
fn long_threads(device: &Device, threads: u64, rounds: u32) -> Grid {
    let most =
        if device.has_watchdog { (device.sizes.slot_work / rounds).max(8) } else { u32::MAX };
    Grid { launch_groups: most.min(device.sizes.groups), ..Grid::of(groups_for(threads)) }
}
