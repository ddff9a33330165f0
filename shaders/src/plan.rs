//! The kernels that build a plan, in the order of their launches.
//!
//! They take the plan as a [`Layout`] whose sections start at addresses instead of offsets.

use std::mem::offset_of;

use hashaccel_core::op::fault;
use hashaccel_core::plan::{Bounds, IdRange, Layout, NO_KEY, NO_QUERY, Row, TILES_PER_WORD, Tile};
use hashaccel_core::{Address, DType, Mask, MaskShape, Tensor};

use crate::declare::{Shared, constants, mirror, shared};
use crate::kernel::kernels;

/// The queries of a tile, and its keys.
pub const TILE: u32 = 64;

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
        state_words: u32, bit_words: u32, bounds: u64, q_ids: u64, kv_ids: u64, q_ranges: u64,
        kv_ranges: u64, bits: u64, rows: u64, states: u64, bytes: u64,
    }
}

shared! {
    /// The arguments of [`BOUNDS`].
    struct ResolveBounds {
        /// The plan.
        plan: Layout,
        /// Its mask.
        mask: Mask,
        /// The word for faults.
        faults: Address,
    }

    /// The arguments of [`IDS`].
    struct ResolveIds {
        /// The plan.
        plan: Layout,
        /// As in its mask.
        q_segments: Tensor,
        /// As in its mask.
        kv_segments: Tensor,
    }

    /// The arguments of [`BITS`].
    struct PackBits {
        /// The plan.
        plan: Layout,
        /// As in its mask.
        keep: Tensor,
    }

    /// The arguments of [`STATES`].
    struct Classify {
        /// The plan, whose `rows` and `states` are zero.
        plan: Layout,
    }

    /// The arguments of [`ROWS`].
    struct FinishRows {
        /// The plan's `rows`.
        rows: Address,
        /// How many there are.
        count: u64,
    }
}

kernels! {
    /// Fills `bounds`: a thread per batch entry.
    BOUNDS = "plan_bounds"(ResolveBounds), &[], ["tensor", "plan/bounds"];
    /// Fills the ids and their ranges: a thread per tile of queries, and per tile of keys.
    IDS = "plan_ids"(ResolveIds), &[], ["tensor", "plan/pairs", "plan/ids"];
    /// Fills `bits`: a thread per word.
    BITS = "plan_bits"(PackBits), &[], ["tensor", "plan/bits"];
    /// Fills `states`: a thread per tile, and whole workgroups per row of tiles.
    STATES = "plan_states"(Classify), &[], ["plan/pairs", "plan/states"];
    /// Finishes `rows`: a thread per row of tiles.
    ROWS = "plan_rows"(FinishRows), &[], ["plan/rows"];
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
        NO_QUERY: i64 = NO_QUERY;
        NO_KEY: i64 = NO_KEY;
        LARGEST_ID: i64 = i64::MAX;
        BOUNDS_BYTES: u32 = size_of::<Bounds>();
        RANGE_BYTES: u32 = size_of::<IdRange>();
        RANGE_LEAST: u32 = offset_of!(IdRange, least);
        RANGE_GREATEST: u32 = offset_of!(IdRange, greatest);
        RANGE_HAS_NEGATIVE: u32 = offset_of!(IdRange, has_negative);
        ROW_BYTES: u32 = size_of::<Row>();
        ROW_FIRST: u32 = offset_of!(Row, first);
        ROW_END: u32 = offset_of!(Row, end);
        ROW_PARTIAL: u32 = offset_of!(Row, partial);
        ROW_FULL: u32 = offset_of!(Row, full);
    };
}
