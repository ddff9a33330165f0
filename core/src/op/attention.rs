//! Attention, and the plans that drive it.

use bytemuck::{Pod, Zeroable};

use crate::{Address, Bias, Handle, Mask, MaskShape, Tensor};

/// Allocates a plan for masks of one shape, any size of which may be zero.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CreatePlan {
    /// The size of this struct.
    pub size: u64,
    /// *Out*: the new plan, never zero. It is built before it is used.
    pub plan: Handle,
    /// The sizes of its masks.
    pub shape: MaskShape,
}

/// Destroys a plan once the work queued on it is done.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct DestroyPlan {
    /// The size of this struct.
    pub size: u64,
    /// The plan.
    pub plan: Handle,
}

/// Compiles a mask into a plan of its shape, replacing what that held, with no wait.
///
/// The plan keeps no address of the mask's.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BuildPlan {
    /// The size of this struct.
    pub size: u64,
    /// The plan.
    pub plan: Handle,
    /// The word for faults.
    pub faults: Address,
    /// The mask.
    pub mask: Mask,
}

/// Waits for a plan, and counts its tiles. It does not change the plan.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CountTiles {
    /// The size of this struct.
    pub size: u64,
    /// The plan.
    pub plan: Handle,
    /// *Out*: the queries of a tile.
    pub tile_queries: u64,
    /// *Out*: the keys of a tile.
    pub tile_keys: u64,
    /// *Out*: the tiles that keep no pair.
    pub empty: u64,
    /// *Out*: the tiles that keep some pairs.
    pub partial: u64,
    /// *Out*: the tiles that keep every pair within the lengths.
    pub full: u64,
    /// *Out*: the bytes of device memory that the plan owns.
    pub bytes: u64,
}

/// Attention forward: `out = softmax(scale * q k' + bias) v` over the pairs that the plan keeps.
///
/// `q`, `k` and `v` are all `F32`, all `F16` or all `BF16`, and sums are in `f32`. A row with no pair
/// kept is zero. What is masked has no effect, even NaN or infinity in `k`, `v` or the bias. The
/// result repeats bit for bit. Every size is under 2³¹, and only `keys` may be zero.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Attend {
    /// The size of this struct.
    pub size: u64,
    /// A built plan with these queries and keys, whose batch is 1 or this one, and whose heads are 1,
    /// `kv_heads` or `heads`. It is not changed.
    pub plan: Handle,
    /// The batch entries.
    pub batch: u64,
    /// The query heads, a multiple of `kv_heads`.
    pub heads: u64,
    /// The heads of `k` and `v`. Query head `h` uses `h / (heads / kv_heads)`.
    pub kv_heads: u64,
    /// The queries of each entry.
    pub queries: u64,
    /// The keys of each entry.
    pub keys: u64,
    /// The features of `q` and `k`, up to 256.
    pub head_size: u64,
    /// The features of `v` and `out`, up to 256.
    pub value_size: u64,
    /// The factor on each product, finite and of any sign.
    pub scale: f32,
    /// Zero.
    pub reserved: u32,
    /// `[batch, heads, queries, head_size]`.
    pub q: Tensor,
    /// `[batch, kv_heads, keys, head_size]`.
    pub k: Tensor,
    /// `[batch, kv_heads, keys, value_size]`.
    pub v: Tensor,
    /// Output: `[batch, heads, queries, value_size]`, in `F32` or the type of `q`. It overlaps neither
    /// itself nor an input, and the bytes between its elements are left alone.
    pub out: Tensor,
    /// What is added to the scores.
    pub bias: Bias,
}
