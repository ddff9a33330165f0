//! The portable kernel of attention.

use hashaccel_core::plan::Layout;
use hashaccel_core::{Address, DType, Tensor};

use crate::THREADS;
use crate::declare::shared;
use crate::kernel::kernels;
use crate::plan::declarations;

/// The features of V that a workgroup covers for each of `VALUE_QUADS`.
pub const QUAD_FEATURES: u32 = 32;

/// The values of `VALUE_QUADS`, in order: the groups of four features that a thread sums per query.
pub const VALUE_QUADS: [u32; 3] = [1, 2, 4];

/// The bytes in which a workgroup keeps its sums and its place from one run to the next.
pub const fn state_bytes(value_quads: u32) -> u32 {
    THREADS * (3 + 4 * value_quads) * 16
}

shared! {
    /// The arguments of [`FORWARD`]. Those without a comment of their own are as in the operation.
    #[expect(missing_docs)]
    struct Forward {
        /// As the kernels of [`plan`](crate::plan) take it.
        plan: Layout,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        /// The operation's `out`.
        result: Tensor,
        bias: Tensor,
        /// [`state_bytes`] for each workgroup, if a row may have several runs.
        state: Address,
        /// The tile of queries of workgroup 0, counted over all batch entries and heads.
        first_work: u64,
        heads: u32,
        kv_heads: u32,
        bias_heads: u32,
        head_size: u32,
        /// The features of `v` and `result`, which `VALUE_QUADS` covers.
        value_size: u32,
        scale: f32,
        /// The key tiles that are summed from zero together. Empty ones do not count.
        run_tiles: u32,
        /// The key tiles that a pass visits in each row: whole runs.
        pass_tiles: u32,
        /// 1 if `result` is packed, as `PACKED` says of the inputs.
        result_packed: u32,
        /// [`state_bytes`], for this variant.
        state_bytes: u32,
    }
}

kernels! {
    /// Attention forward: a workgroup per tile of queries.
    ///
    /// `PACKED` says that in Q, K and V every four features are adjacent, and aligned as a whole.
    FORWARD = "attention_forward"(Forward),
        &[
            ("DTYPE", &[DType::F32.0, DType::F16.0, DType::BF16.0]),
            ("VALUE_QUADS", &VALUE_QUADS),
            ("PACKED", &[0, 1]),
        ],
        ["tensor", "plan/pairs", "attention/elements", "attention/tile", "attention/forward"];
}
