//! The kernels that reserve slots in a caller's buckets.
//!
//! [`START`] lists the rows. Then [`BID`] and [`AWARD`] run one *window* of rounds after another, each
//! on the list of the rows that still wait. [`SURVEY`] and [`SCOUT`] only save work: they find rows
//! that can never be placed, and rounds in which none is.
//!
//! Where scratch is short, [`WALK`] does the work of [`BID`] and [`AWARD`] with a bit per row.

use hashaccel_core::Address;
use hashaccel_core::op::fault;
use hashaccel_core::table::Hasher;

use crate::THREADS;
use crate::declare::{Shared, constants, shared};
use crate::kernel::kernels;

/// The bytes of one of the [`Cells`].
pub const CELL_BYTES: u64 = 16;

/// The buckets that a thread of [`SURVEY`] looks at, so that a survey with no rows left is a small launch.
pub const SURVEY_BUCKETS: u32 = 16;

/// The rounds that a thread of [`SCOUT`] looks through.
pub const SCOUT_ROUNDS: u32 = 128;

/// The bytes in which [`WALK`] keeps its place from one launch to the next.
pub const PROGRESS_BYTES: u64 = 32 + 16 * THREADS as u64;

shared! {
    /// The buckets, and the rows' routes through them.
    struct Buckets {
        /// Each bucket's slots in use.
        fill: Address,
        /// Each row's first bucket.
        starts: Address,
        /// Each row's step.
        steps: Address,
        /// What [`SURVEY`] leaves, a bit per bucket; or zero if it has not run.
        open_cycles: Address,
        /// The number of buckets.
        count: u32,
        /// The slots of one.
        size: u32,
    }

    /// A hash table of the slots that rows have bid for, so that scratch follows the rows and not
    /// the buckets. It starts as zeros.
    struct Cells {
        /// The first cell.
        address: Address,
        /// More than can be used.
        count: u32,
        /// The bits of a bid that hold its row: enough for the number of rows itself.
        row_bits: u32,
    }

    /// What is reported of each row. Any address may be zero.
    struct Outputs {
        /// Its bucket.
        bucket: Address,
        /// Its slot.
        slot: Address,
        /// Whether it was placed.
        placed: Address,
        /// The bytes of that flag: 1 or 4.
        placed_bytes: u64,
    }

    /// The arguments of [`START`].
    struct Start {
        /// The outputs.
        outputs: Outputs,
        /// The rows.
        rows: u64,
        /// Each one's first bucket.
        starts: Address,
        /// Whether each is active, or zero if all are.
        flags: Address,
        /// The bytes of that flag: 1 or 4.
        flag_bytes: u32,
        /// The number of buckets.
        buckets: u32,
        /// Output: an entry for every row; or with `done`, only the list's length.
        list: Address,
        /// Zero, or zeroed bits: those of the rows that take no part are set.
        done: Address,
        /// The word for faults.
        faults: Address,
    }

    /// The arguments of [`BID`].
    struct Bid {
        /// The buckets.
        buckets: Buckets,
        /// The cells.
        cells: Cells,
        /// Updated: each waiting row is replaced by the cell that its thread filled, if any.
        list: Address,
        /// An empty list, for the rows that still wait after these rounds.
        next_list: Address,
        /// The window's first round.
        first_round: u32,
        /// The round after its last.
        end_round: u32,
    }

    /// The arguments of [`AWARD`].
    struct Award {
        /// The outputs.
        outputs: Outputs,
        /// The cells.
        cells: Cells,
        /// Those that [`BID`] filled.
        list: Address,
        /// Updated: each bucket's slots in use.
        fill: Address,
        /// Updated, or zero: a bit for each of them.
        occupancy: Address,
    }

    /// The arguments of [`SURVEY`].
    struct Survey {
        /// The buckets, whose `open_cycles` are zeroed.
        buckets: Buckets,
        /// The rows that wait. If there are none, it does nothing.
        list: Address,
    }

    /// The arguments of [`SCOUT`].
    struct Scout {
        /// The buckets.
        buckets: Buckets,
        /// The rows that [`BID`] left waiting: at least one.
        list: Address,
        /// A zeroed `u32`, for the complement of the round that it finds.
        soonest: Address,
        /// The first round to look at.
        first_round: u32,
        /// The round after the last.
        end_round: u32,
    }

    /// The arguments of [`WALK`].
    struct Walk {
        /// The buckets, whose `fill` is updated.
        buckets: Buckets,
        /// The outputs.
        outputs: Outputs,
        /// Updated, or zero: a bit for each slot in use.
        occupancy: Address,
        /// Updated: [`PROGRESS_BYTES`], zeroed before they were the `list` of [`START`], and then its
        /// `done`. That list's length becomes zero when the call is over.
        progress: Address,
        /// The most steps to take. Each round takes no more than there are tiles of [`THREADS`] rows.
        steps: u64,
        /// The rows.
        rows: u32,
        /// The call's rounds.
        max_probes: u32,
    }
}

kernels! {
    /// Writes the outputs of a row that is not placed: a thread per row.
    START = "slots_start"(Start), &[], ["rows/numbers", "slots/lists", "slots/start"];
    /// Finds who gets which slot in a window of rounds: a thread per waiting row.
    BID = "slots_bid"(Bid), &[], ["rows/numbers", "slots/lists", "slots/routes", "slots/bid"];
    /// Gives those slots out: the same threads.
    AWARD = "slots_award"(Award), &[], ["rows/numbers", "slots/lists", "slots/give", "slots/award"];
    /// Finds which cycles of buckets have a free slot.
    SURVEY = "slots_survey"(Survey), &[],
        ["rows/numbers", "slots/lists", "slots/routes", "slots/survey"];
    /// Finds the first round in which a row meets a free slot.
    SCOUT = "slots_scout"(Scout), &[], ["rows/numbers", "slots/lists", "slots/routes", "slots/scout"];
    /// Runs rounds a tile of rows at a time: one workgroup.
    WALK = "slots_walk"(Walk), &[],
        ["rows/numbers", "slots/lists", "slots/routes", "slots/give", "slots/convoys", "slots/walk"];
}

fn declarations(text: &mut String) {
    Buckets::declare(text);
    *text += &constants! {
        CELL_BYTES: u32 = CELL_BYTES;
        CELL_MULTIPLIER: u64 = Hasher::MULTIPLIER;
        PROGRESS_BYTES: u32 = PROGRESS_BYTES;
        SCOUT_ROUNDS: u32 = SCOUT_ROUNDS;
        SURVEY_BUCKETS: u32 = SURVEY_BUCKETS;
        START_BUCKET: u32 = fault::START_BUCKET;
    };
}
