//! The kernels that take a large batch through an inline table a *part* at a time. A part is a power
//! of two of adjacent buckets.
//!
//! [`COUNT`] and [`MOVE`] split rows by a digit of their part, and keep their order within it. An insert
//! sorts by the whole part so, and [`BUILD`] gives each part to one workgroup. A lookup splits once, runs
//! [`FIND`](crate::table::FIND) on the moved keys, and then [`RESTORE`].

use hashaccel_core::Address;
use hashaccel_core::op::RowMask;

use crate::THREADS;
use crate::declare::{constants, shared};
use crate::kernel::kernels;
use crate::sort::DIGIT_BITS;
use crate::table::{Chunk, GENERAL, Table, bucket_kernels};

/// The rows of a workgroup of a split.
pub const SPLIT_SPAN: u32 = 16 * THREADS;

/// A part of [`BUILD`] has at most `1 << PART_SLOT_BITS` slots, each with a word of shared memory, and
/// at most a region.
pub const PART_SLOT_BITS: u32 = 11;

/// The most rows that [`BUILD`] takes for one part, so that a frequent key does not fall to one
/// workgroup.
pub const RUN_ROWS: u32 = 2 << PART_SLOT_BITS;

/// The shapes that [`BUILD`] has. Their buckets have a power of two of slots.
pub const BUILT_SHAPES: [u32; 2] = [11, 22];

shared! {
    /// One split of rows.
    struct Split {
        /// The table.
        table: Table,
        /// A key per row.
        keys: Address,
        /// A `u32` for each digit and span, and one for their total.
        counts: Address,
        /// The number of rows.
        rows: u32,
        /// The number of workgroups.
        spans: u32,
        /// The digit's lowest bit, in the number of a key's first bucket.
        shift: u32,
        /// The values that a digit has: a power of two.
        digits: u32,
    }

    /// The arguments of [`COUNT`].
    struct CountRows {
        /// The split.
        split: Split,
    }

    /// The arguments of [`MOVE`].
    struct MoveRows {
        /// The split, whose counts have been scanned.
        split: Split,
        /// A map's values, or zero.
        values: Address,
        /// A `u32` per row, or zero if the rows count from 0.
        numbers: Address,
        /// Output.
        to_keys: Address,
        /// Output, if there are values.
        to_values: Address,
        /// Output, or zero.
        to_numbers: Address,
        /// Output, or zero: a `u32` for where each row went.
        places: Address,
    }

    /// Rows that are sorted by part.
    struct Runs {
        /// The table.
        table: Table,
        /// A key per row.
        keys: Address,
        /// Each row's number in the mask and the bitmaps, or zero if that is its place.
        numbers: Address,
        /// The rows that take part.
        mask: RowMask,
        /// Each part's first row as a `u32`, and then the end.
        starts: Address,
        /// Output, zeroed: a bit for each row that is left to the direct passes.
        spilled: Address,
        /// The number of rows.
        rows: u32,
        /// 1 if the table is known to have no key.
        is_empty: u32,
    }

    /// The arguments of [`BOUNDS`].
    struct BoundRuns {
        /// The rows, whose starts are an output.
        runs: Runs,
    }

    /// The arguments of [`BUILD`].
    struct BuildParts {
        /// The rows, for all of which the table has room.
        runs: Runs,
        /// Their values.
        values: Address,
        /// Output, zeroed, or zero: a bit for each row that added its key.
        added: Address,
    }

    /// The arguments of [`FLAGS`].
    struct AddFlags {
        /// A byte per row.
        flags: Address,
        /// The rows to set too.
        more: RowMask,
        /// The number of rows.
        rows: u64,
    }

    /// The arguments of [`RESTORE`].
    struct Restore {
        /// The table.
        table: Table,
        /// The rows.
        chunk: Chunk,
        /// Those that take part.
        mask: RowMask,
        /// Where each went.
        places: Address,
        /// The values or ids there.
        moved_results: Address,
        /// The flags there, if they are wanted.
        moved_found: Address,
        /// Output: values or ids.
        results: Address,
        /// Output, or zero.
        found: Address,
    }
}

bucket_kernels! {
    /// Counts each span's digits.
    COUNT = "parts_count"(CountRows), GENERAL,
        ["table/parts/homes", "table/parts/spans", "table/parts/count"];
    /// Moves each span's rows to their places.
    MOVE = "parts_move"(MoveRows), GENERAL,
        ["scan/workgroup", "sort/ranks", "table/parts/homes", "table/parts/spans", "table/parts/move"];
    /// Finds each part's rows, and spills those past [`RUN_ROWS`], in two passes.
    BOUNDS = "parts_bounds"(BoundRuns), GENERAL,
        ["row_mask", "table/parts/homes", "table/parts/runs", "table/parts/bounds"];
    /// Adds each part's new keys, with the values of their first rows: a workgroup per part.
    BUILD = "parts_build"(BuildParts), &[("SHAPE", &BUILT_SHAPES)],
        ["row_mask", "table/blocks", "table/parts/homes", "table/parts/runs", "table/parts/build"];
    /// Sets more of a batch's flags.
    FLAGS = "parts_flags"(AddFlags), GENERAL, ["row_mask", "table/rows", "table/parts/flags"];
    /// Puts the answers of a lookup back in row order.
    RESTORE = "parts_restore"(Restore), GENERAL, ["row_mask", "table/rows", "table/parts/restore"];
}

fn declarations(text: &mut String) {
    crate::table::declarations(text);
    *text += &constants! {
        SPLIT_SPAN: u32 = SPLIT_SPAN;
        MOST_DIGITS: u32 = 1 << DIGIT_BITS;
        PART_SLOT_BITS: u32 = PART_SLOT_BITS;
        PART_MARK_WORDS: u32 = (1 << hashaccel_core::table::MAX_REGION_BITS) / 4;
        RUN_ROWS: u32 = RUN_ROWS;
    };
}
