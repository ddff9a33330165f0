//! The process that a backend belongs to.
//!
//! A GPU's driver has threads and mappings that a forked child lacks, and calling it there may hang.
//! So only the CPU backend is called in a child of the process that first used it.

use std::ffi::CStr;

use hashaccel_core::plugin::PluginTable;
use hashaccel_core::{Result, ensure};

use crate::fork::{self, Mutex};

/// The [generation](fork::generation) that first used a backend, unless any may use it.
#[derive(Clone, Copy, Debug)]
pub struct Origin(Option<u64>);

impl Origin {
    /// Claims the backend for this process, if none has yet.
    pub fn of(table: &'static PluginTable) -> Self {
        // By name, since a linked backend and its plugin share one driver.
        static USED: Mutex<Vec<(&CStr, u64)>> = Mutex::new(Vec::new());
        // SAFETY: a table's name is constant text.
        let name = unsafe { CStr::from_ptr(table.name) };
        if name == c"cpu" {
            return Self(None);
        }
        let mut used = USED.lock();
        if !used.iter().any(|known| known.0 == name) {
            used.push((name, fork::generation()));
        }
        Self(used.iter().find(|known| known.0 == name).map(|known| known.1))
    }

    pub fn is_here(self) -> bool {
        self.0.is_none_or(|generation| generation == fork::generation())
    }

    pub fn check(self) -> Result<()> {
        ensure!(
            self.is_here(),
            Unavailable,
            "this process was forked after the backend was first used, and only `cpu` works after \
             that; use `cpu` here, or start the process afresh, as Python's `spawn` method does"
        );
        Ok(())
    }
}
