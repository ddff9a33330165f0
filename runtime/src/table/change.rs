//! What an error says of a table that its call may have changed.

use std::cell::Cell;

use hashaccel_core::{Error, ErrorKind, Result, error};

use super::RawTable;

/// One call that changes a table.
pub struct Change {
    /// Whether the caller has the table after a failure, and so needs to know its state.
    is_kept: bool,
    is_submitted: Cell<bool>,
}

impl Change {
    pub fn of(table: &RawTable) -> Self {
        Self { is_kept: !table.is_loading, is_submitted: Cell::new(false) }
    }

    /// Takes the backend's answer to the operation that makes the change.
    pub fn submitted<T>(&self, result: Result<T>) -> Result<()> {
        self.is_submitted.set(result.is_ok());
        let state = "part of the batch may have been applied, and no other key has changed";
        result
            .map(drop)
            .map_err(|cause| if self.is_kept { interrupted(cause, state) } else { cause })
    }

    /// Takes the result of the whole call. Callers may repeat a call that ran out of memory, so a
    /// failure after the change is never of that kind.
    pub fn finished(&self, result: Result<()>) -> Result<()> {
        let is_changed = self.is_kept && self.is_submitted.get();
        result.map_err(|cause| match cause.kind() {
            ErrorKind::OutOfMemory | ErrorKind::DeviceFailed if is_changed => {
                with_state(&cause, "the whole batch was applied, but its outputs are incomplete")
            }
            _ => cause,
        })
    }
}

/// Adds the table's `state` to an error that may have stopped an operation half way.
pub fn interrupted(cause: Error, state: &str) -> Error {
    if cause.kind() == ErrorKind::DeviceFailed { with_state(&cause, state) } else { cause }
}

fn with_state(cause: &Error, state: &str) -> Error {
    error!(DeviceFailed, "{cause}. If the device still works, {state}")
}
