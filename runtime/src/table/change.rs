//! What an error says of a table that its call may have changed.

use std::cell::Cell;

use hashaccel_core::{Error, ErrorKind, Result, error};

/// What comes between a cause and the table's state.
const LEAD: &str = ". If the device still works, ";

/// One call that changes a table.
#[derive(Default)]
pub struct Change {
    is_submitted: Cell<bool>,
}

impl Change {
    /// Takes the backend's answer to the operation that makes the change.
    pub fn submitted<T>(&self, result: Result<T>) -> Result<()> {
        self.is_submitted.set(result.is_ok());
        let state = "part of the batch may have been applied, and no other key has changed";
        result.map(drop).map_err(|cause| interrupted(cause, state))
    }

    /// Takes the result of the whole call. Callers may repeat a call that ran out of memory, so a
    /// failure after the change is never of that kind.
    pub fn finished(&self, result: Result<()>) -> Result<()> {
        result.map_err(|cause| match cause.kind() {
            ErrorKind::OutOfMemory | ErrorKind::DeviceFailed if self.is_submitted.get() => {
                error!(
                    DeviceFailed,
                    "{cause}{LEAD}the whole batch was applied, but its outputs are incomplete"
                )
            }
            _ => cause,
        })
    }
}

/// Adds the table's `state` to an error that may have stopped an operation half way.
pub fn interrupted(cause: Error, state: &str) -> Error {
    match cause.kind() {
        ErrorKind::DeviceFailed => {
            error!(DeviceFailed, "{cause}{LEAD}{state}")
        }
        _ => cause,
    }
}

/// The message without the state, for a table that the caller never gets.
pub fn cause_alone(error: &Error) -> &str {
    error.message().split_once(LEAD).map_or(error.message(), |(cause, _)| cause)
}
