//! Bulk hash tables, and attention with any mask and bias, on CUDA, Vulkan and the CPU.
//!
//! The same calls give the same answers on every [`Device`].
//!
//! ```
//! use hashaccel::{Device, Map};
//!
//! let device = Device::auto()?;
//! let mut prices = Map::<u64, u32>::new(&device)?;
//! prices.insert(&[7, 0, 7], &[70, 5, 99])?;
//! let (values, found) = prices.find(&[0, 7, 8])?;
//! assert_eq!((values, found), (vec![5, 70, 0], vec![true, true, false]));
//! # Ok::<(), hashaccel::Error>(())
//! ```
//!
//! - Tables: [`Set`], [`Map`] and [`Index`]; and [`group`], [`join`], [`partition`] and
//!   [`reserve_slots`].
//! - Attention: [`Attention`] over [`Tensor`]s, with a [`Mask`] or its [`Plan`], and a [`Bias`];
//!   forward, backward and [`merge`].
//! - Arrays: every call takes host slices, and then waits for its result; or [`Buffer`]s, and then
//!   only queues work on a [`Stream`]. Results are of the kind that came in.
//!
//! The features `cpu`, `vulkan` and `cuda`, all on by default, link those backends in. Others are
//! loaded as plugins: see [`Backends`].

mod array;
mod attention;
mod buffer;
mod call;
mod device;
mod fork;
mod stream;
mod table;

pub use array::{Element, Host, Id, OnDevice, Place, Sink, Source};
pub use attention::{
    Attended, AttendedView, Attention, AttentionPath, Bias, Flag, Float, Gradients, Mask, Offset,
    Outputs, Plan, PlanOptions, Tensor, TensorMut, Tile, TileMap, Tiles, merge, merge_in_place,
    merge_into,
};
pub use buffer::{Buffer, Slice, SliceMut};
pub use device::{
    Allocator, Backends, Device, DeviceKind, Listing, VulkanDevice, VulkanRequirements, devices,
};
pub use half::{bf16, f16};
pub use hashaccel_core::{DType, Error, ErrorKind, Result};
pub use stream::{ScratchUsage, Stream};
pub use table::{
    Batches, Buckets, Columns, Erase, Find, Grouping, Groups, Index, Insert, JoinKind, JoinOptions,
    JoinTable, Keys, KeysOf, Map, Matches, OnDuplicate, Probe, Reservation, RowMask, Set, SlotFlag,
    Slots, TableOptions, TableStatistics, Work, group, group_with, join, join_count, partition,
    partition_with, reserve_slots, reserve_slots_with,
};

/// The interface under the typed one, where widths and types are chosen at run time.
///
/// It serves this project's C library and tests, and is outside the promise of compatibility.
#[doc(hidden)]
pub mod raw {
    pub use crate::array::RawArray;
    pub use crate::attention::{
        Masking, RawAttended, RawAttention, RawBias, RawGradients, RawMask, RawOffset, RawOutputs,
        RawTensor, raw_merge,
    };
    pub use crate::buffer::{read, write};
    pub use crate::fork::{Mutex, RwLock};
    pub use crate::table::{
        RawColumn, RawErase, RawExport, RawFind, RawGrouping, RawInsert, RawKeys, RawMatches,
        RawSlots, RawTable, Schema, raw_group as group, raw_reserve_slots as reserve_slots,
    };
}

mod sealed {
    /// Keeps a public trait's implementations to this crate, so that it can gain items.
    pub trait Sealed {}
}

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tables.md")]
struct TablesManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/attention.md")]
struct AttentionManual;
