//! Attention, held to a reference in `f64`.

// The problem and its reference.
mod answer;
mod compare;
mod dense;
mod gradients;
mod kept;
mod problem;
// Making problems, and running them.
mod draw;
mod draw_mask;
mod laid;
mod solve;
mod spoil;
mod staged;
mod stored;
// The cases.
mod aligned;
mod backward;
mod extremes;
mod far;
mod forward;
mod known;
mod merge;
mod paths;
mod plan;
mod scratch;
mod serving;

pub use dense::{Arrangement, Dense};
pub use gradients::{Backward, GRADIENTS, Gradients};
pub use hashaccel_core::DType;
pub use problem::{Diagonal, MaskParts, Packing, Pages, Problem, Sizes};
pub use staged::Staged;

pub(crate) const AREAS: [&[crate::Case]; 11] = [
    known::CASES,
    plan::CASES,
    forward::CASES,
    extremes::CASES,
    aligned::CASES,
    serving::CASES,
    merge::CASES,
    backward::CASES,
    paths::CASES,
    far::CASES,
    scratch::CASES,
];
