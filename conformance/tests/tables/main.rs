//! What the conformance suite cannot show of tables: bad arguments, files, memory, what holds
//! between devices, and that the suite itself catches faults.

mod arguments;
#[path = "../common/mod.rs"]
mod common;
mod damaged_files;
#[cfg(target_os = "linux")]
mod limits;
mod memory;
mod planted_faults;
mod snapshots;
mod spy;
mod threads;
