//! What a forward kernel of a backend's own, in CUDA C++, shares with the portable ones.

use hashaccel_core::Tensor;

use crate::Kernel;
use crate::attention::{Call, declarations};
use crate::declare::{Shared, shared};

shared! {
    /// A call with its outputs, for a kernel that writes them itself.
    #[expect(missing_docs)]
    struct OwnForward {
        call: Call,
        /// The operation's `out`.
        result: Tensor,
        stats: Tensor,
        lse: Tensor,
        sinks: Tensor,
        heads: u32,
        queries: u32,
        /// 1 if the queries are packed.
        is_packed: u32,
        /// Zero.
        reserved: u32,
    }
}

/// A kernel whose `sources` follow [`OwnForward`], the warp's instructions, and the portable code for
/// masks, scores and softmax. They declare its entry and its parameter. It has no SPIR-V.
pub const fn forward(
    name: &'static str,
    threads: u32,
    specialized: &'static [(&'static str, &'static [u32])],
    sources: &'static [&'static str],
) -> Kernel {
    Kernel { name, threads, spirv: &[], specialized, declarations, arguments, sources }
}

fn arguments(text: &mut String) {
    OwnForward::declare(text);
    *text += concat!(
        include_str!("../kernels/prelude/warp.cuh"),
        include_str!("../kernels/tensor.glsl"),
        include_str!("../kernels/plan/pairs.glsl"),
        include_str!("../kernels/plan/tiles.glsl"),
        include_str!("../kernels/attention/elements.glsl"),
        include_str!("../kernels/attention/softmax.glsl"),
        include_str!("../kernels/attention/scores.glsl"),
    );
}
