//! Attention with any mask and bias.
//!
//! Each typed builder fills in a `Raw` struct, which the C library fills in too. The checks are on those.

mod backward;
mod bias;
mod forward;
mod inputs;
mod mask;
mod merge;
mod outputs;
mod parts;
mod path;
mod plan;
mod scores;
mod scratch;
mod sequences;
mod strided;
mod tensor;
mod tiles;

pub use backward::{Gradients, RawGradients};
pub use bias::{Bias, RawBias};
pub use forward::Attention;
pub use inputs::{Masking, RawAttention};
pub use mask::{Mask, Offset, RawMask, RawOffset};
pub use merge::{merge, merge_in_place, merge_into, raw_merge};
pub use outputs::{Attended, AttendedView, Outputs, RawAttended, RawOutputs};
pub use path::AttentionPath;
pub use plan::{Plan, PlanOptions};
pub use strided::RawTensor;
pub use tensor::{Flag, Float, Tensor, TensorMut};
pub use tiles::{Tile, TileMap, Tiles};
