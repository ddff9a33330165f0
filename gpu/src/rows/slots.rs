//! Reserves slots, a window of rounds at a time.
//!
//! The host does not see how many rows are left, so it queues windows as if all of them tried every
//! bucket allowed. Those with no rows end at once. Without a watchdog a few ever longer windows cover
//! any call. With one, a launch's work is bounded, so the launches to queue grow as rows times
//! probes, and where they are too many the host waits to learn which are needed.

use hashaccel_core::op::ReserveSlots;
use hashaccel_core::{Address, Result};
use hashaccel_shaders::slots::{self as kernels, CELL_BYTES, SCOUT_ROUNDS, SURVEY_BUCKETS};

use crate::device::Device;
use crate::stream::{Grid, Passes, groups_for};

/// Up to this many rounds are queued for any number of rows.
const QUEUED_ROUNDS: u32 = 1024;

/// More are queued if that takes no more commands than this, most of which will have nothing to do.
const QUEUED_COMMANDS: u64 = 160;

/// A window's commands, beside its bidding: an award, a survey, and zeroing for both.
const WINDOW_COMMANDS: u64 = 4;

/// The first window places every row at any ordinary load.
const FIRST_WINDOW: u32 = 32;

/// Each window ends up to this many times as late as the one before. Rows that can never be placed
/// are only stopped between windows.
const WINDOW_GROWTH: u32 = 8;

/// A thread's probes come one after another, so a window with fewer rows than this takes no less time.
const BUSY_ROWS: u32 = 1 << 12;

/// The scratch of a call that has no cap.
pub fn scratch_bytes(op: &ReserveSlots) -> u64 {
    CELL_BYTES * u64::from(cell_count(op)) + 2 * list_bytes(op) + 4 + cycle_bytes(op)
}

/// Loads every kernel that a call may launch.
pub fn prepare(passes: &mut Passes<'_>) -> Result<()> {
    passes.prepare::<kernels::Start>(&[])?;
    passes.prepare::<kernels::Bid>(&[])?;
    passes.prepare::<kernels::Award>(&[])?;
    passes.prepare::<kernels::Survey>(&[])?;
    if passes.device.has_watchdog {
        passes.prepare::<kernels::Scout>(&[])?;
    }
    Ok(())
}

pub unsafe fn reserve_slots(passes: &mut Passes<'_>, op: &ReserveSlots) -> Result<()> {
    let waits = must_wait(&passes.device, op);
    let mut reservation = Reservation::new(passes, op)?;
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
    fn new(passes: &mut Passes<'_>, op: &'a ReserveSlots) -> Result<Self> {
        prepare(passes)?;
        let address = passes.scratch(scratch_bytes(op))?;
        let (waiting, count) = (op.rows as u32, cell_count(op));
        let (cell_bytes, list_bytes) = (CELL_BYTES * u64::from(count), list_bytes(op));
        let soonest = address + cell_bytes + 2 * list_bytes;
        Ok(Self {
            op,
            buckets: kernels::Buckets {
                fill: op.fill,
                starts: op.start,
                steps: op.step,
                open_cycles: 0,
                count: op.buckets,
                size: op.bucket_size,
            },
            cells: kernels::Cells { address, count, row_bits: u32::BITS - waiting.leading_zeros() },
            lists: [address + cell_bytes, address + cell_bytes + list_bytes],
            open_cycles: soonest + 4,
            soonest,
            round: 0,
            waiting,
            probes: 0,
        })
    }

    fn outputs(&self) -> kernels::Outputs {
        let &ReserveSlots { bucket, slot, placed, placed_bytes, .. } = self.op;
        kernels::Outputs { bucket, slot, placed, placed_bytes: placed_bytes.into() }
    }

    unsafe fn start(&self, passes: &mut Passes<'_>) -> Result<()> {
        let &ReserveSlots { rows, buckets, start: starts, active: flags, faults, .. } = self.op;
        let (outputs, flag_bytes, list) =
            (self.outputs(), self.op.active_bytes.into(), self.lists[0]);
        let start =
            kernels::Start { outputs, rows, starts, flags, flag_bytes, buckets, list, faults };
        // SAFETY: the operation's arrays, and its scratch.
        unsafe {
            passes.zero(self.cells.address, CELL_BYTES * u64::from(self.cells.count))?;
            passes.launch(&[], groups_for(rows), &start)
        }
    }

    unsafe fn run_window(&mut self, passes: &mut Passes<'_>) -> Result<()> {
        let &mut Self { op, buckets, cells, lists: [list, next_list], round: first_round, .. } =
            self;
        let rounds = window_at(&passes.device, op, first_round);
        let grid = long_threads(&passes.device, self.waiting.into(), rounds);
        let end_round = first_round + rounds;
        let bid = kernels::Bid { buckets, cells, list, next_list, first_round, end_round };
        let (outputs, fill, occupancy) = (self.outputs(), op.fill, op.occupancy);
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
        let count = u64::from(self.op.buckets);
        self.probes += coming;
        if self.probes < count / 4 {
            return Ok(());
        }
        (self.probes, self.buckets.open_cycles) = (0, self.open_cycles);
        let survey = kernels::Survey { buckets: self.buckets, list: self.lists[0] };
        // SAFETY: as in `start`.
        unsafe {
            passes.zero(self.open_cycles, cycle_bytes(self.op))?;
            passes.launch(&[], groups_for(count.div_ceil(SURVEY_BUCKETS.into())), &survey)
        }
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

/// A bit per bucket, in whole words.
fn cycle_bytes(op: &ReserveSlots) -> u64 {
    4 * u64::from(op.buckets.div_ceil(32))
}

/// Launches of threads that may each try `rounds` buckets, short enough for any watchdog.
fn long_threads(device: &Device, threads: u64, rounds: u32) -> Grid {
    let most =
        if device.has_watchdog { (device.sizes.slot_work / rounds).max(8) } else { u32::MAX };
    Grid { launch_groups: most.min(device.sizes.groups), ..Grid::of(groups_for(threads)) }
}
