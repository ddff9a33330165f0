//! The one error type, from kernel to caller.

use alloc::string::String;
use core::fmt;

/// The result of anything that can fail.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// What went wrong, for programs to act on. The numbers are the status codes of the C interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(i32)]
pub enum ErrorKind {
    /// An argument is not allowed.
    InvalidArgument = 1,
    /// The device, or this release, lacks the feature or is past one of its limits.
    Unsupported = 2,
    /// An allocation failed, on the host or on the device.
    OutOfMemory = 3,
    /// A fixed table refused some rows.
    TableFull = 4,
    /// The device, its driver or its plugin is absent or could not be opened.
    Unavailable = 5,
    /// The device or its driver failed while working.
    DeviceFailed = 6,
    /// A fault in hashaccel or in a plugin, such as a panic.
    Internal = 7,
    /// A file could not be read or written.
    Io = 8,
    /// A file is not a snapshot, or not as it was saved.
    Damaged = 9,
}

impl ErrorKind {
    /// The kind with this status code. Codes from a later release count as [`Self::Internal`].
    pub fn from_code(code: i32) -> Self {
        use ErrorKind::*;
        [
            InvalidArgument,
            Unsupported,
            OutOfMemory,
            TableFull,
            Unavailable,
            DeviceFailed,
            Io,
            Damaged,
        ]
        .into_iter()
        .find(|&kind| kind as i32 == code)
        .unwrap_or(Internal)
    }
}

/// A failure: its [kind](Self::kind), and a message that says what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error with this kind and message.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The message, as `Display` prints it.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl core::error::Error for Error {}

/// Makes an [`Error`](struct@Error) from the name of an [`ErrorKind`] and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, $crate::__private::format!($($message)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if $condition {
        } else {
            return Err($crate::error!($($error)+));
        }
    };
}
