//! Attention's sweeps with their products on matrix units, for `f16` and `bf16`.
//!
//! They are the text of [`FORWARD`](crate::attention::FORWARD) and
//! [`BACKWARD`](crate::attention::BACKWARD) with other products, and take the same arguments. Each is
//! in one language only, and needs features that a device may lack.

use hashaccel_core::DType;

use crate::attention::{Backward, Forward, HALVES, QUADS, declarations};
use crate::kernel::declare_arguments;
use crate::{Kernel, THREADS};

/// The shapes of cooperative matrix that kernels can be made for, the best first.
pub const SHAPES: [u32; 5] =
    [shape(16, 16, 16), shape(16, 8, 16), shape(8, 16, 16), shape(8, 8, 16), shape(8, 8, 8)];

/// A product's shape, as a kernel's constant.
pub const fn shape(rows: u8, columns: u8, terms: u8) -> u32 {
    u32::from_le_bytes([rows, columns, terms, 0])
}

/// The sizes of subgroup that they can be made for.
pub const SUBGROUPS: [u32; 4] = [8, 16, 32, 64];

/// The shared memory that the kernels for `f16` fit in.
pub const SHARED_BYTES: u32 = 32 << 10;
/// The same for `bf16`.
pub const BF16_SHARED_BYTES: u32 = 33 << 10;

macro_rules! text {
    ($($file:literal),*) => { concat!($(include_str!(concat!("../kernels/", $file))),*) };
}

/// What comes before the matrix units, and what comes after them.
const TILES: &str = text!(
    "tensor.glsl",
    "plan/pairs.glsl",
    "plan/tiles.glsl",
    "attention/elements.glsl",
    "attention/softmax.glsl",
    "attention/scores.glsl",
    "attention/teams.glsl",
    "attention/sweep.glsl",
    "attention/rows.glsl",
    "attention/tile.glsl",
    "attention/runs.glsl",
    "attention/operands.glsl",
    "attention/octets.glsl",
    "attention/sums.glsl",
    "attention/panels.glsl"
);
const PRODUCTS: &str = text!("attention/matrices.glsl");

/// Forward and backward.
macro_rules! sweeps {
    ($name:literal, $spirv:ident, $specialized:expr, $defines:literal, $units:expr) => {
        [
            &Kernel {
                name: concat!("attention_forward_", $name),
                threads: THREADS,
                spirv: $spirv!("forward_", $name),
                specialized: $specialized,
                declarations,
                arguments: declare_arguments::<Forward>,
                sources: &[
                    $defines,
                    TILES,
                    $units,
                    PRODUCTS,
                    text!("attention/forward.glsl", "attention/attend.glsl"),
                ],
            },
            &Kernel {
                name: concat!("attention_backward_", $name),
                threads: THREADS,
                spirv: $spirv!("backward_", $name),
                specialized: $specialized,
                declarations,
                arguments: declare_arguments::<Backward>,
                sources: &[
                    $defines,
                    TILES,
                    $units,
                    PRODUCTS,
                    text!("attention/notes.glsl", "attention/backward.glsl"),
                ],
            },
        ]
    };
}

macro_rules! committed {
    ($($name:literal),*) => { include_bytes!(concat!("../spirv/attention_", $($name,)* ".spv")) };
}

macro_rules! absent {
    ($($name:literal),*) => {
        &[]
    };
}

/// Forward and backward in CUDA, from sm_80 on. Their constants are the type and `QUADS`.
pub static MMA: [&Kernel; 2] = sweeps!(
    "mma",
    absent,
    &[("TYPE", &HALVES), ("QUADS", &QUADS)],
    "#define WARP_TEAMS\n",
    text!("prelude/warp.cuh", "prelude/mma.cuh")
);

/// The same in SPIR-V, for `f16`. Their further constants are one of [`SHAPES`] and one of
/// [`SUBGROUPS`], which must be the size of all their subgroups.
pub static COOPERATIVE_F16: [&Kernel; 2] = sweeps!(
    "cooperative_f16",
    committed,
    &[("TYPE", &[DType::F16.0]), ("QUADS", &QUADS), ("SHAPE", &SHAPES), ("SUBGROUP", &SUBGROUPS)],
    "",
    text!("prelude/cooperative.glsl")
);

/// Likewise, for `bf16`.
pub static COOPERATIVE_BF16: [&Kernel; 2] = sweeps!(
    "cooperative_bf16",
    committed,
    &[("TYPE", &[DType::BF16.0]), ("QUADS", &QUADS), ("SHAPE", &SHAPES), ("SUBGROUP", &SUBGROUPS)],
    "#define BFLOAT\n",
    text!("prelude/cooperative.glsl")
);
