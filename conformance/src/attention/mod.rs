//! Attention, held to a reference in `f64`.

mod cases;
mod dense;
mod draw;
mod extremes;
mod problem;
mod staged;

pub(crate) use cases::CASES;
pub use dense::{Arrangement, Dense};
pub(crate) use extremes::CASES as EXTREMES;
pub use hashaccel_core::DType;
pub use problem::{Diagonal, MaskParts, Problem, Sizes};
pub use staged::Staged;
