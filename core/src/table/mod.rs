//! How a table lies in memory, the same on every backend.
//!
//! ```text
//! table    | bucket 0 | bucket 1 | … | zero bucket | a byte of marks per bucket | records |
//! bucket   | key 0 | key 1 | … |  (gap)  | payload 0 | payload 1 | … |   64 bytes
//! record   | key | value |
//! ```
//!
//! A slot is empty when its key is 0, so zeroed memory is an empty table. The key 0 is not lost by
//! that: it lives alone in the *zero bucket*, stored as 1 (see [`Layout::locate`]). The payload is a
//! map's value, an index's id as a `u32`, or nothing.
//!
//! A table whose key or value has over 8 bytes is *wide*. It has a record for each key of its capacity,
//! and its buckets are those of a map from a key's [tag](Hasher::tag) to its record's number, in which
//! tags may repeat. An index's id is that number. A record that no slot names may hold anything.
//!
//! A key takes the first empty slot along its [`Probe`] sequence, and sets its [`mark`] on each full
//! bucket that it passes. A lookup goes on from a bucket only while the key's mark is set there, so
//! nearly every miss ends at the first bucket. Until a key is erased only full buckets have marks,
//! so those of a bucket with an empty slot need not be read.
//!
//! Erasing empties a slot, and leaves the marks. From then on only marks end a lookup, and an insert
//! must follow them to the end before it takes the first empty slot. A backend may move keys to earlier
//! slots and set the marks afresh whenever it likes.

mod contents;
mod hash;
mod layout;
mod probe;
mod scalar;

pub use hash::Hasher;
pub use layout::{BUCKET_BYTES, Layout, MAX_LOAD, MAX_RECORDS, MAX_REGION_BITS, Spec};
pub use probe::{
    FAR_MULTIPLIER, FAR_PROBES, MARK_SHIFT, NEAR_PROBES, PAGE_BUCKETS, PAGE_PROBES, Probe,
    STEP_SHIFT, mark,
};
pub use scalar::Table;
