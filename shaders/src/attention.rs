//! The portable kernels of attention.
//!
//! Each result, be it the output or a gradient, is made by a [`Sweep`]: [`FORWARD`] or [`BACKWARD`]
//! leaves sums in scratch, and [`FINISH`] joins them and writes the result. Fields without a comment
//! are as in the operations.

use hashaccel_core::op::fault;
use hashaccel_core::plan::Layout;
use hashaccel_core::{Address, DType, Tensor};

use crate::THREADS;
use crate::declare::{constants, shared};
use crate::kernel::kernels;
use crate::plan::TILE;

/// The threads of a team, which share rows.
pub const LANES: u32 = 8;

/// The teams of a workgroup.
pub const TEAMS: u32 = THREADS / LANES;

/// The values of `QUADS`, in order: the groups of four features that a thread sums for each row.
pub const QUADS: [u32; 2] = [2, MOST_QUADS];

/// The largest of [`QUADS`].
pub const MOST_QUADS: u32 = 4;

/// The values of `ALIGNED`: the type of all operands, if in each of them every four features are
/// adjacent and aligned as a whole, or else zero.
const ALIGNED: [u32; 4] = [0, DType::F32.0, DType::F16.0, DType::BF16.0];

/// The values of `TYPE`, which is that of all operands.
pub(crate) const HALVES: [u32; 2] = [DType::F16.0, DType::BF16.0];

/// The values of [`DECODE`]'s `ROWS`, which is [`Sweep::rows`].
const DECODE_ROWS: [u32; 2] = [4, LANES];

/// The terms that a workgroup of [`TOTAL`] adds up.
pub const TOTAL_TERMS: u32 = 32 * THREADS;

/// What [`REGROUP`] writes for a tile of keys.
pub const REGROUPING_BYTES: u32 = 16 + 4 * TILE;

/// What a sweep makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The output.
    Out,
    /// The gradient of Q.
    Dq,
    /// That of K.
    Dk,
    /// That of V.
    Dv,
    /// That of the dense bias.
    Dbias,
}

shared! {
    /// How one result is shared out among workgroups.
    ///
    /// The result is cut into tiles `[entries][heads][query_tiles][key_tiles]`, where an axis that is
    /// summed over has length 1. Each tile has `splits` adjacent workgroups, which take turns at its
    /// *steps*: the tiles of the scores that it is summed over.
    struct Sweep {
        /// The tile of the result that this grid starts at.
        first_work: u64,
        /// Scratch, `f32 [group][rows][4 * quads]`.
        sums: Address,
        /// Scratch, `f32 [group][2][rows]`: forward's peaks and weights.
        parts: Address,
        /// Scratch, `u32 [group]`: whether a workgroup has saved anything.
        flags: Address,
        /// Scratch, [`REGROUPING_BYTES`] per tile of the grid, or zero if keys stay in their places.
        regrouping: Address,
        /// A [`Target`].
        target: u32,
        /// The tiles along the heads.
        heads: u32,
        /// The tiles along the queries.
        query_tiles: u32,
        /// The tiles along the keys.
        key_tiles: u32,
        /// The heads whose queries share a tile.
        tile_heads: u32,
        /// The heads that a tile is summed over.
        summed_heads: u32,
        /// The batch entries that a tile is summed over.
        summed_entries: u32,
        /// The query heads that share a head of the plan.
        heads_per_plan: u32,
        /// The plan's heads among `summed_heads`.
        plan_heads: u32,
        /// The plan's entries among `summed_entries`.
        plan_entries: u32,
        /// The most steps of any tile in this grid.
        steps: u32,
        /// The workgroups of a tile.
        splits: u32,
        /// The steps that a workgroup sums from zero together: at most 32.
        run_steps: u32,
        /// The runs of one launch.
        pass_runs: u32,
        /// The rows that a workgroup saves: a multiple of 4.
        rows: u32,
        /// The quads of each.
        quads: u32,
        /// The feature that they start at.
        first_feature: u32,
        /// Zero.
        reserved: u32,
    }

    /// What turns products into scores.
    #[expect(missing_docs)]
    struct Scoring {
        bias: Tensor,
        slopes: Tensor,
        /// The query heads that share a head of the bias.
        heads_per_bias: u32,
        scale: f32,
        softcap: f32,
        /// Zero with no softcap.
        inverse_softcap: f32,
    }

    /// What both [`FORWARD`] and [`BACKWARD`] take.
    #[expect(missing_docs)]
    struct Call {
        /// As the kernels of [`plan`](crate::plan) take it.
        plan: Layout,
        sweep: Sweep,
        scoring: Scoring,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        dout: Tensor,
        page_table: Tensor,
        faults: Address,
        pages: u64,
        page_size: u32,
        /// The query heads that share a KV head.
        heads_per_kv: u32,
        head_size: u32,
        value_size: u32,
    }

    /// Scratch with a quad for each query: its peak, the inverse of its sum, and `dout . out`.
    struct RowNotes {
        /// The first quad.
        quads: Address,
        /// The quads from one head to the next.
        head_step: u64,
        /// The quads from one batch entry to the next: zero if they are packed.
        entry_step: u64,
    }

    /// The arguments of [`FORWARD`].
    #[expect(missing_docs)]
    struct Forward {
        call: Call,
    }

    /// The arguments of [`DECODE`], which are those of [`FORWARD`].
    #[expect(missing_docs)]
    struct Decode {
        call: Call,
    }

    /// The arguments of [`BACKWARD`].
    #[expect(missing_docs)]
    struct Backward {
        call: Call,
        notes: RowNotes,
    }

    /// The arguments of [`REGROUP`].
    #[expect(missing_docs)]
    struct Regroup {
        plan: Layout,
        sweep: Sweep,
        /// The tiles of the grid.
        tiles: u64,
    }

    /// The arguments of [`FINISH`].
    #[expect(missing_docs)]
    struct Finish {
        plan: Layout,
        sweep: Sweep,
        /// `[entries, heads, positions, features]`. The bias's gradient has keys for features.
        result: Tensor,
        stats: Tensor,
        lse: Tensor,
        sinks: Tensor,
        positions: u32,
        features: u32,
        /// 1 if each entry has the start and length of its [`Bounds`](hashaccel_core::plan::Bounds).
        is_packed: u32,
        /// The saved rows that are added up for a row of the result.
        summed_rows: u32,
        /// The teams that share a row: a power of two, up to [`TEAMS`].
        ways: u32,
        /// The workgroups for each tile of the result.
        work_groups: u32,
        /// What a gradient is multiplied by.
        factor: f32,
        /// Zero.
        reserved: u32,
    }

    /// The arguments of [`PREPARE`].
    #[expect(missing_docs)]
    struct Prepare {
        plan: Layout,
        notes: RowNotes,
        /// The operation's `out`.
        result: Tensor,
        dout: Tensor,
        stats: Tensor,
        sinks: Tensor,
        /// An `f32` beside each note, for that query's share of its sink's gradient, or zero.
        sink_terms: Address,
        heads: u32,
        /// The workgroups for each head of an entry.
        plane_groups: u32,
        value_size: u32,
        /// Zero.
        reserved: u32,
    }

    /// The arguments of [`TOTAL`].
    struct Total {
        /// `f32 [line][count]`.
        terms: Address,
        /// The terms of a line.
        count: u64,
        /// Output: `[line, pieces]` of `F32`.
        totals: Tensor,
        /// `count` over [`TOTAL_TERMS`], rounded up.
        pieces: u32,
        /// Zero.
        reserved: u32,
    }

    /// The arguments of [`MERGE`].
    #[expect(missing_docs)]
    struct Merge {
        a: Tensor,
        a_stats: Tensor,
        b: Tensor,
        b_stats: Tensor,
        /// The operation's `out`.
        result: Tensor,
        stats: Tensor,
        lse: Tensor,
        batch: u32,
        heads: u32,
        queries: u32,
        value_size: u32,
    }
}

kernels! {
    /// The sweep that makes the output.
    FORWARD = "attention_forward"(Forward), &[("ALIGNED", &ALIGNED), ("QUADS", &QUADS)], [
        "tensor", "plan/pairs", "plan/tiles", "attention/elements", "attention/softmax",
        "attention/scores", "attention/teams", "attention/sweep", "attention/rows",
        "attention/tile", "attention/runs", "attention/operands", "attention/sums",
        "attention/products", "attention/forward", "attention/attend"
    ];
    /// The sweep that makes any one gradient but the sinks'.
    BACKWARD = "attention_backward"(Backward), &[("ALIGNED", &ALIGNED), ("QUADS", &QUADS)], [
        "tensor", "plan/pairs", "plan/tiles", "attention/elements", "attention/softmax",
        "attention/scores", "attention/teams", "attention/sweep", "attention/rows",
        "attention/tile", "attention/runs", "attention/operands", "attention/sums",
        "attention/products", "attention/notes", "attention/backward"
    ];
    /// The same as [`FORWARD`] for `f16` and `bf16`, where a tile has at most `ROWS` rows.
    DECODE = "attention_decode"(Decode), &[("TYPE", &HALVES), ("ROWS", &DECODE_ROWS)], [
        "tensor", "plan/pairs", "plan/tiles", "attention/elements", "attention/softmax",
        "attention/scores", "attention/teams", "attention/sweep", "attention/rows",
        "attention/tile", "attention/runs", "attention/operands", "attention/octets",
        "attention/decode", "attention/attend"
    ];
    /// Fills [`Sweep::regrouping`]: a workgroup per tile of the grid.
    REGROUP = "attention_regroup"(Regroup), &[], [
        "plan/pairs", "plan/tiles", "attention/teams", "attention/sweep", "attention/regroup"
    ];
    /// Writes the result of a grid of a sweep: a lane per quad, and [`Finish::ways`] teams per row.
    FINISH = "attention_finish"(Finish), &[], [
        "tensor", "plan/pairs", "plan/tiles", "attention/elements", "attention/softmax",
        "attention/teams", "attention/sweep", "attention/finish"
    ];
    /// Fills backward's [`RowNotes`]: a thread per query.
    PREPARE = "attention_prepare"(Prepare), &[], [
        "tensor", "plan/pairs", "attention/elements", "attention/softmax", "attention/notes",
        "attention/prepare"
    ];
    /// One level of a sum: a workgroup per piece of each line.
    TOTAL = "attention_total"(Total), &[], ["tensor", "attention/elements", "attention/total"];
    /// Joins two results: a team per row.
    MERGE = "attention_merge"(Merge), &[],
        ["tensor", "attention/elements", "attention/softmax", "attention/teams", "attention/merge"];
}

pub(crate) fn declarations(text: &mut String) {
    crate::plan::declarations(text);
    *text += &constants! {
        LANES: u32 = LANES;
        TEAMS: u32 = TEAMS;
        MOST_QUADS: u32 = MOST_QUADS;
        TOTAL_TERMS: u32 = TOTAL_TERMS;
        REGROUPING_BYTES: u32 = REGROUPING_BYTES;
        PAGE_FAULT: u32 = fault::PAGE;
        OUT: u32 = Target::Out;
        DQ: u32 = Target::Dq;
        DK: u32 = Target::Dk;
        DV: u32 = Target::Dv;
        DBIAS: u32 = Target::Dbias;
    };
}
