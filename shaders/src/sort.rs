//! The kernels of prefix sums, and of the radix sort that is built on them.
//!
//! Neither lets a workgroup wait for another: one launch leaves each workgroup's totals, and a later
//! one reads their sums.

use hashaccel_core::Address;

use crate::THREADS;
use crate::declare::{Shared, constants, shared};
use crate::kernel::kernels;

/// The elements of a workgroup of [`SCAN`].
pub const SCAN_TILE: u32 = 8 * THREADS;

/// The pairs of a workgroup of the sort.
pub const SORT_SPAN: u32 = 16 * THREADS;

/// The most bits of a key that one pass sorts by.
pub const DIGIT_BITS: u32 = 8;

shared! {
    /// The arguments of [`SCAN`].
    struct ScanTiles {
        /// The elements, and one more for their total.
        values: Address,
        /// How many are summed.
        count: u64,
        /// A `u64` for each workgroup, or zero if there is only one.
        tiles: Address,
        /// 4 or 8.
        element_bytes: u32,
        /// 1 to write only each tile's total to `tiles`. 0 to scan, from the sums that are there.
        only_totals: u32,
    }

    /// One pass of the sort.
    struct Pass {
        /// Each a `u32` key and then a `u32` row.
        pairs: Address,
        /// A `u32` for each digit and span.
        counts: Address,
        /// The number of pairs.
        count: u32,
        /// The number of workgroups.
        spans: u32,
        /// The lowest bit of the digit.
        shift: u32,
        /// The values that a digit has: a power of two.
        digits: u32,
    }

    /// The arguments of [`COUNT`].
    struct CountDigits {
        /// The pass.
        pass: Pass,
    }

    /// The arguments of [`MOVE`].
    struct MovePairs {
        /// The pass, whose counts have been scanned.
        pass: Pass,
        /// Output: the pairs.
        sorted: Address,
    }
}

kernels! {
    /// Sums or scans each tile of an array.
    SCAN = "scan_tiles"(ScanTiles), &[], ["scan/workgroup", "scan/tiles"];
    /// Counts each span's digits.
    COUNT = "sort_count"(CountDigits), &[], ["sort/digits", "sort/count"];
    /// Moves each span's pairs to their places, keeping their order within a digit.
    MOVE = "sort_move"(MovePairs), &[], ["sort/digits", "sort/ranks", "sort/move"];
}

fn declarations(text: &mut String) {
    Pass::declare(text);
    *text += &constants! {
        SCAN_ELEMENTS: u32 = SCAN_TILE / THREADS;
        SORT_SPAN: u32 = SORT_SPAN;
        MOST_DIGITS: u32 = 1 << DIGIT_BITS;
    };
}
