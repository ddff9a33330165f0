//! Plans: masks compiled for one device.

use bytemuck::{Pod, Zeroable};

use crate::{Address, Handle, Mask, MaskShape};

/// Allocates a plan, with all the memory that building it will need.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CreatePlan {
    /// The size of this struct.
    pub size: u64,
    /// *Out*: the new plan, never zero. It is built before it is used.
    pub plan: Handle,
    /// The sizes of its largest mask. Its batch, queries and keys may be zero.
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

/// Compiles a mask into a plan, replacing what that held, with no allocation and no wait.
///
/// The plan then has this shape, acts as one that was made for it, and keeps no address of the mask's.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BuildPlan {
    /// The size of this struct.
    pub size: u64,
    /// The plan.
    pub plan: Handle,
    /// The word for faults.
    pub faults: Address,
    /// The sizes of the mask, which the shape that the plan was made for
    /// [holds](MaskShape::check_holds).
    pub shape: MaskShape,
    /// The mask.
    pub mask: Mask,
}

/// Waits for a plan, and counts its tiles. It does not change the plan.
///
/// Every tile of the matrix is empty, partial, full or scattered. Attention forward computes the
/// partial, full and listed ones.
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
    /// *Out*: the tiles that keep pairs, in a row of tiles whose kept keys are listed instead.
    pub scattered: u64,
    /// *Out*: the tiles that those lists make.
    pub listed: u64,
    /// *Out*: the bytes of device memory that the plan owns.
    pub bytes: u64,
}

/// Waits for a plan, and gives the state of each tile of one matrix. It does not change the plan.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct MapTiles {
    /// The size of this struct.
    pub size: u64,
    /// The plan.
    pub plan: Handle,
    /// A batch entry of the plan's shape.
    pub entry: u64,
    /// A head of the plan's shape.
    pub head: u64,
    /// Output, in host memory: `[⌈queries / tile_queries⌉][⌈keys / tile_keys⌉]` bytes, each one of the
    /// constants here. [`CountTiles`] gives the sizes, and what the states mean.
    pub host: Address,
}

impl MapTiles {
    /// An empty tile.
    pub const EMPTY: u8 = 0;
    /// A partial tile.
    pub const PARTIAL: u8 = 1;
    /// A full tile.
    pub const FULL: u8 = 2;
    /// A scattered tile.
    pub const SCATTERED: u8 = 3;
}
