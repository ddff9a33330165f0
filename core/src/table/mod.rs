//! How a table lies in memory, the same on every backend.
//!
//! ```text
//! table    | bucket 0 | bucket 1 | … | zero bucket | a byte of marks per bucket |
//! bucket   | key 0 | key 1 | … |  (gap)  | payload 0 | payload 1 | … |   64 bytes
//! ```
//!
//! A slot is empty when its key is 0, so zeroed memory is an empty table. The key 0 is not lost by
//! that: it lives alone in the *zero bucket*, stored as 1 (see [`Layout::locate`]). The payload is a
//! map's value, an index's id as a `u32`, or nothing.
//!
//! A key takes the first empty slot along its [`Probe`] sequence, and sets its [`mark`] on each full
//! bucket that it passes. A lookup goes on from a bucket only while the key's mark is set there, so
//! nearly every miss ends at the first bucket. Only a full bucket has marks, so the marks of a bucket
//! with an empty slot need not be read.

mod hash;
mod layout;
mod probe;
mod scalar;

pub use hash::Hasher;
pub use layout::{BUCKET_BYTES, Layout, MAX_LOAD, MAX_REGION_BITS, Spec};
pub use probe::{
    FAR_MULTIPLIER, FAR_PROBES, MARK_SHIFT, NEAR_PROBES, PAGE_BUCKETS, PAGE_PROBES, Probe,
    STEP_SHIFT, mark,
};
pub use scalar::Table;
