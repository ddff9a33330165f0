//! Hash tables that work on whole batches, and what is built on them.

mod batch;
mod calls;
mod change;
mod export;
mod group;
mod join;
mod keys;
mod numbering;
mod options;
mod raw;
mod scratch;
mod slots;
mod snapshot;
mod typed;
mod types;
mod window;
mod work;

pub use calls::{RawErase, RawFind, RawInsert};
pub use export::RawExport;
pub use group::{
    Grouping, Groups, RawGrouping, group, group_with, partition, partition_with, raw_group,
};
pub use join::{JoinKind, JoinOptions, JoinTable, Matches, Probe, RawMatches, join, join_count};
pub use keys::{Columns, Keys, KeysOf, RawColumn, RawKeys, RowMask};
pub use options::{Erase, Find, Insert, OnDuplicate, TableOptions};
pub use raw::{RawTable, Schema, TableStatistics};
pub use scratch::Batches;
pub use slots::{
    Buckets, RawSlots, Reservation, SlotFlag, Slots, raw_reserve_slots, reserve_slots,
    reserve_slots_with,
};
pub use typed::{Index, Map, Set};
pub use work::Work;
