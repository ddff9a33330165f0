//! The kernels that build a plan, in the order of their launches.
//!
//! They take the plan as a [`Layout`] whose sections start at addresses instead of offsets. A kernel
//! that only reads one includes `plan/pairs` and `plan/tiles`.

use std::mem::offset_of;

use hashaccel_core::op::fault;
use hashaccel_core::plan::{
    Bounds, Column, DIGIT_BITS, IdRange, Layout, NO_KEY, NO_QUERY, Row, SpanRange, Spans,
    TILES_PER_WORD, Tile,
};
use hashaccel_core::{Address, DType, Mask, MaskShape, Tensor};

use crate::declare::{Shared, constants, mirror, shared};
use crate::kernel::kernels;

/// The queries of a tile, and its keys.
pub const TILE: u32 = 64;
/// A *stretch* is the keys of a row of tiles that one workgroup classifies or lists. With this many, no
/// mask takes a thread through 65,535 turns of loops.
pub const SHORTEST_STRETCH: u32 = 1 << 15;
/// The most keys of a stretch, for which shared memory holds 12 KiB.
pub const LONGEST_STRETCH: u32 = 1 << 20;
/// The rows of tiles that one thread of [`COLUMNS`] goes through.
pub const COLUMN_ROWS: u32 = 256;
/// The bytes of one query's search for its top-k threshold.
pub const SEARCH_BYTES: u32 = 16 + (4 << DIGIT_BITS);

mirror! {
    Bounds as Bounds {
        queries: u32, keys: u32, low: i32, high: i32, q_start: u32, kv_start: u32, offset: i64,
    }
    MaskShape as MaskShape {
        batch: u64, heads: u64, queries: u64, keys: u64, segments: u64, span_heads: u64,
        keep_batch: u64, keep_heads: u64, keep_queries: u64, keep_keys: u64,
        block_batch: u64, block_heads: u64, block_queries: u64, block_keys: u64,
        top_k: u64, top_k_heads: u64, top_k_queries: u64,
    }
    Mask as Mask {
        flags: u64, left: u64, right: u64, offset: i64, offsets: Tensor,
        q_lengths: Tensor, kv_lengths: Tensor, q_starts: Tensor, kv_starts: Tensor,
        q_rows: u64, kv_rows: u64, q_segments: Tensor, kv_segments: Tensor,
        span_starts: Tensor, span_ends: Tensor, keep: Tensor, keep_heads: u64,
        keep_bits: Tensor, keep_bits_heads: u64, key_starts: Tensor, blocks: Tensor,
        top_k_bias: Tensor,
    }
    Layout as Plan {
        shape: MaskShape, tile_queries: u32, tile_keys: u32, query_tiles: u32, key_tiles: u32,
        state_words: u32, key_words: u32, bit_words: u32, block_rows: u32, block_words: u32,
        list_keys: u32, bounds: u64, key_starts: u64, q_ids: u64, kv_ids: u64, q_ranges: u64,
        kv_ranges: u64, spans: u64, span_ranges: u64, bits: u64, blocks: u64, ranks: u64,
        thresholds: u64, chosen: u64, rows: u64, columns: u64, states: u64, lists: u64, bytes: u64,
    }
}

shared! {
    /// The arguments of [`BOUNDS`].
    struct ResolveBounds {
        /// The sizes of the mask.
        shape: MaskShape,
        /// The mask.
        mask: Mask,
        /// The plan's section.
        bounds: Address,
        /// The plan's section.
        key_starts: Address,
        /// The word for faults.
        faults: Address,
    }

    /// The arguments of [`KEYS`].
    struct CopyKeys {
        /// The plan.
        plan: Layout,
        /// As in its mask.
        q_segments: Tensor,
        /// As in its mask.
        kv_segments: Tensor,
        /// As in its mask.
        span_starts: Tensor,
        /// As in its mask.
        span_ends: Tensor,
        /// As in its mask.
        top_k_bias: Tensor,
        /// The most heads of those parts.
        heads: u32,
        /// The workgroups for each batch entry and head.
        plane_groups: u32,
    }

    /// The arguments of [`RANGES`].
    struct FindRanges {
        /// The plan.
        plan: Layout,
        /// The heads of its spans, or 1.
        heads: u32,
        /// The workgroups for each batch entry and head.
        plane_groups: u32,
    }

    /// The arguments of [`BITS`].
    struct PackBits {
        /// A byte per column, or absent.
        bytes: Tensor,
        /// A bit per column, or absent.
        bits: Tensor,
        /// `u32 [batch][heads][rows][words]`: the columns that both keep.
        result: Address,
        /// The heads of the result that share one of `bytes`.
        bytes_sharing: u32,
        /// The same for `bits`.
        bits_sharing: u32,
        /// A size of the result.
        batch: u32,
        /// A size of the result.
        heads: u32,
        /// A size of the result.
        rows: u32,
        /// A size of the result.
        words: u32,
        /// The columns of a row.
        columns: u32,
        /// Zero.
        reserved: u32,
    }

    /// One step of top-k, for some rows of tiles.
    struct Selection {
        /// The plan, with no `top_k_heads`: so it keeps what the other parts do.
        plan: Layout,
        /// The mask's `top_k_bias`.
        bias: Tensor,
        /// [`SEARCH_BYTES`] for each of the [`TILE`] queries of each row.
        searches: Address,
        /// The first row.
        first_row: u64,
        /// How many there are.
        rows: u32,
        /// The heads of the plan that share one of the bias.
        sharing: u32,
        /// 1 if all queries have the same bias, or else 0.
        is_per_key: u32,
        /// Where the digit starts that this step finds.
        shift: u32,
    }

    /// The arguments of [`COUNT`].
    struct CountDigits {
        /// The step.
        selection: Selection,
        /// The workgroups for each row.
        stretches: u32,
        /// Zero.
        reserved: u32,
    }

    /// The arguments of [`ADVANCE`].
    struct AdvanceSearches {
        /// The step.
        selection: Selection,
    }

    /// The arguments of [`CHOOSE`].
    struct ChoosePairs {
        /// The last step.
        selection: Selection,
    }

    /// The arguments of [`STATES`].
    struct Classify {
        /// The plan, whose `rows` and `states` are zero.
        plan: Layout,
        /// For each workgroup, two `u32` that are zero: the keys that any query keeps, and that all do.
        /// Zero itself if the plan has no lists.
        counts: Address,
        /// The workgroups for each row.
        stretches: u32,
        /// The keys of each: a power of two.
        stretch_keys: u32,
    }

    /// The arguments of [`COLUMNS`].
    struct FindColumns {
        /// The plan's section.
        states: Address,
        /// The plan's section, which is zero.
        columns: Address,
        /// Its batch entries times its heads.
        planes: u64,
        /// As in its layout.
        query_tiles: u32,
        /// As in its layout.
        key_tiles: u32,
        /// As in its layout.
        state_words: u32,
        /// Zero.
        reserved: u32,
    }

    /// The arguments of [`FINISH`].
    struct FinishPlan {
        /// The plan's section.
        rows: Address,
        /// Its elements.
        row_count: u64,
        /// The plan's section.
        columns: Address,
        /// Its elements.
        column_count: u64,
        /// As in its layout.
        list_keys: u64,
    }

    /// The arguments of [`LISTS`].
    struct ListKeys {
        /// The plan.
        plan: Layout,
        /// As [`STATES`] left them.
        counts: Address,
        /// The workgroups for each row.
        stretches: u32,
        /// The keys of each.
        stretch_keys: u32,
    }
}

kernels! {
    /// Fills `bounds` and `key_starts`: a thread per batch entry.
    BOUNDS = "plan_bounds"(ResolveBounds), &[], ["tensor", "plan/bounds"];
    /// Fills the ids, `spans` and `ranks`: a thread per position.
    KEYS = "plan_keys"(CopyKeys), &[], ["tensor", "plan/pairs", "plan/ranks", "plan/keys"];
    /// Fills the ranges of ids and spans: a thread per tile or group.
    RANGES = "plan_ranges"(FindRanges), &[], ["plan/pairs", "plan/band", "plan/ranges"];
    /// Fills `bits` or `blocks`: a thread per word.
    BITS = "plan_bits"(PackBits), &[], ["tensor", "plan/bits"];
    /// Counts a digit for each search: a thread per word, and whole workgroups per row of tiles.
    COUNT = "plan_count"(CountDigits), &[],
        ["tensor", "plan/pairs", "plan/band", "plan/ranks", "plan/search", "plan/count"];
    /// Takes that digit, and fills `thresholds`: a thread per search.
    ADVANCE = "plan_advance"(AdvanceSearches), &[],
        ["tensor", "plan/pairs", "plan/band", "plan/ranks", "plan/search", "plan/advance"];
    /// Fills `chosen`: a thread per word of each search.
    CHOOSE = "plan_choose"(ChoosePairs), &[],
        ["tensor", "plan/pairs", "plan/band", "plan/ranks", "plan/search", "plan/choose"];
    /// Fills `states`, and sums up `rows`: a workgroup per stretch of a row of tiles.
    STATES = "plan_states"(Classify), &[], ["plan/pairs", "plan/tiles", "plan/band", "plan/states"];
    /// Sums up `columns`: a thread per word of `states` for [`COLUMN_ROWS`] rows.
    COLUMNS = "plan_columns"(FindColumns), &[], ["plan/columns"];
    /// Finishes `rows` and `columns`: a thread for one of each.
    FINISH = "plan_finish"(FinishPlan), &[], ["plan/finish"];
    /// Fills `lists`, with the workgroups of [`STATES`].
    LISTS = "plan_lists"(ListKeys), &[], ["plan/pairs", "plan/tiles", "plan/band", "plan/lists"];
}

pub(crate) fn declarations(text: &mut String) {
    Bounds::declare(text);
    *text += &constants! {
        F32: u32 = DType::F32.0;
        F16: u32 = DType::F16.0;
        I32: u32 = DType::I32.0;
        TILE: u32 = TILE;
        TILES_PER_WORD: u32 = TILES_PER_WORD;
        EMPTY: u32 = Tile::Empty;
        PARTIAL: u32 = Tile::Partial;
        FULL: u32 = Tile::Full;
        HAS_LEFT: u64 = Mask::LEFT;
        HAS_RIGHT: u64 = Mask::RIGHT;
        BOTTOM_RIGHT: u64 = Mask::BOTTOM_RIGHT;
        LARGEST_OFFSET: i64 = Mask::LARGEST_OFFSET;
        Q_LENGTH_FAULT: u32 = fault::Q_LENGTH;
        KV_LENGTH_FAULT: u32 = fault::KV_LENGTH;
        Q_START_FAULT: u32 = fault::Q_START;
        KV_START_FAULT: u32 = fault::KV_START;
        KEY_START_FAULT: u32 = fault::KEY_START;
        NO_QUERY: i64 = NO_QUERY;
        NO_KEY: i64 = NO_KEY;
        LARGEST_ID: i64 = i64::MAX;
        BOUNDS_BYTES: u32 = size_of::<Bounds>();
        RANGE_BYTES: u32 = size_of::<IdRange>();
        RANGE_LEAST: u32 = offset_of!(IdRange, least);
        RANGE_GREATEST: u32 = offset_of!(IdRange, greatest);
        RANGE_HAS_NEGATIVE: u32 = offset_of!(IdRange, has_negative);
        SPANS_BYTES: u32 = size_of::<Spans>();
        SPANS_ENDS: u32 = offset_of!(Spans, ends);
        SPAN_RANGE_BYTES: u32 = size_of::<SpanRange>();
        FIRST_START: u32 = offset_of!(SpanRange, first_start) / 4;
        LAST_START: u32 = offset_of!(SpanRange, last_start) / 4;
        FIRST_END: u32 = offset_of!(SpanRange, first_end) / 4;
        LAST_END: u32 = offset_of!(SpanRange, last_end) / 4;
        ROW_BYTES: u32 = size_of::<Row>();
        ROW_FIRST: u32 = offset_of!(Row, first);
        ROW_END: u32 = offset_of!(Row, end);
        ROW_PARTIAL: u32 = offset_of!(Row, partial);
        ROW_FULL: u32 = offset_of!(Row, full);
        ROW_LISTED: u32 = offset_of!(Row, listed);
        ROW_COMMON: u32 = offset_of!(Row, common);
        LEAST_SAVED: u32 = Row::LEAST_SAVED;
        SAVED_ONE_IN: u32 = Row::SAVED_ONE_IN;
        COLUMN_BYTES: u32 = size_of::<Column>();
        COLUMN_FIRST: u32 = offset_of!(Column, first);
        COLUMN_END: u32 = offset_of!(Column, end);
        COLUMN_ROWS: u32 = COLUMN_ROWS;
        LONGEST_STRETCH: u32 = LONGEST_STRETCH;
        DIGIT_BITS: u32 = DIGIT_BITS;
        SEARCH_BYTES: u32 = SEARCH_BYTES;
    };
}
