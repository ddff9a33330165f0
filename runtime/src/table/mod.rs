//! Hash tables that work on whole batches.

mod options;
mod raw;
mod typed;

pub use options::{Find, Insert, OnDuplicate, RowMask, TableOptions};
pub use raw::{RawFind, RawInsert, RawTable};
pub use typed::{Index, Map, Set};
