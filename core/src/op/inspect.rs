//! Internal operations, by which the conformance suite holds a backend's bytes to this crate's
//! definition of them. They may change in any release, and a backend with other layouts lacks them.

use bytemuck::{Pod, Zeroable};

use crate::table::{Hasher, Layout};
use crate::{Address, Handle};

/// Waits for a table, and says where its bytes are until it next changes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct InspectTable {
    /// The size of this struct.
    pub size: u64,
    /// The table.
    pub table: Handle,
    /// *Out*: the first of `layout.bytes()` bytes.
    pub address: Address,
    /// *Out*: their layout.
    pub layout: Layout,
    /// *Out*: the table's hash.
    pub hasher: Hasher,
}

/// Waits for a plan, and says where its bytes are.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct InspectPlan {
    /// The size of this struct.
    pub size: u64,
    /// The plan.
    pub plan: Handle,
    /// *Out*: the first of `layout.bytes` bytes.
    pub address: Address,
    /// *Out*: their layout.
    pub layout: crate::plan::Layout,
}
