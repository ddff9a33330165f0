//! Plain references for hashaccel, and the one seeded suite that every backend passes.
//!
//! `cargo test` and `hashaccel check` both run [`cases`]. This crate serves them and the benchmarks,
//! and is outside the promise of compatibility.

pub mod attention;
mod guarded;
mod memory;
mod reserved;
mod scratch;
mod storage;
mod tables;
mod targets;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use guarded::{Guarded, Place};
use hashaccel::Device;
use hashaccel_core::plugin::panic_text;
pub use targets::{Target, required, targets, with_required};

/// Why a case did not pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The device gave a wrong answer or an error.
    Failed(String),
    /// The case cannot run on this device, for this reason.
    Skipped(String),
}

/// How a case, or one step of it, ended.
pub type Outcome<T = ()> = Result<T, Stop>;

impl Stop {
    /// Says where the failure happened.
    pub fn within(self, context: impl fmt::Display) -> Self {
        match self {
            Self::Failed(cause) => Self::Failed(format!("{context}: {cause}")),
            skipped => skipped,
        }
    }
}

impl From<hashaccel::Error> for Stop {
    fn from(error: hashaccel::Error) -> Self {
        Self::Failed(format!("{error} ({:?})", error.kind()))
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Failed(text) | Self::Skipped(text)) = self;
        f.write_str(text)
    }
}

/// Fails the case unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if $condition {
        } else {
            return Err($crate::Stop::Failed(format!($($message)+)));
        }
    };
}

/// One behaviour that every device has.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The behaviour, such as `tables::no_key_or_value_is_reserved`.
    pub name: &'static str,
    /// Whether it takes much work, so that a quick check leaves it out.
    pub is_long: bool,
    check: fn(&Device) -> Outcome,
}

impl Case {
    /// Whether the case is run on a device of this name. One that forces a path is checked only where
    /// the path matters.
    pub fn applies_to(&self, device: &str) -> bool {
        if device.contains("/partition=always") {
            return tables::reaches_parts(self.name) || self.name.contains("reserved::a_join");
        }
        if device.contains("/sort=always") {
            return tables::checks_sorting(self);
        }
        let areas: &[&str] = match device.rsplit_once("/attention=") {
            None if self.name.starts_with("attention::aligned::") => return !device.contains('/'),
            None => return true,
            Some((_, path)) if path.starts_with("decode") => {
                &["known", "serving", "paths", "scratch"]
            }
            Some(_) => {
                &["known", "forward", "aligned", "serving", "backward", "paths", "far", "scratch"]
            }
        };
        areas.iter().any(|area| self.name.starts_with(&format!("attention::{area}::")))
    }

    /// Runs the case. A panic is a failure.
    pub fn run(&self, device: &Device) -> Outcome {
        let check = || (self.check)(device).and_then(|()| Ok(device.wait()?));
        catch_unwind(AssertUnwindSafe(check))
            .unwrap_or_else(|panic| Err(Stop::Failed(format!("panic: {}", panic_text(&*panic)))))
    }
}

/// Lists functions as the cases of one area.
macro_rules! list_cases {
    ($area:literal: quick [$($quick:ident),* $(,)?] long [$($long:ident),* $(,)?]) => {
        pub(crate) const CASES: &[$crate::Case] = &[
            $($crate::Case { name: concat!($area, "::", stringify!($quick)), is_long: false, check: $quick },)*
            $($crate::Case { name: concat!($area, "::", stringify!($long)), is_long: true, check: $long },)*
        ];
    };
}
use list_cases;

/// The whole suite.
pub fn cases() -> impl Iterator<Item = Case> {
    [memory::CASES, scratch::CASES, reserved::CASES]
        .into_iter()
        .chain(tables::AREAS)
        .chain(attention::AREAS)
        .flatten()
        .copied()
}

/// Fails at the first row where `got` is not `want`.
pub fn same_rows<T: PartialEq + fmt::Debug>(what: &str, got: &[T], want: &[T]) -> Outcome {
    require!(got.len() == want.len(), "{what} has {} rows, not {}", got.len(), want.len());
    let Some(row) = (0..got.len()).find(|&row| got[row] != want[row]) else { return Ok(()) };
    let (rows, got, want) = (got.len(), &got[row], &want[row]);
    Err(Stop::Failed(format!("{what} is {got:?} in row {row} of {rows}, not {want:?}")))
}

/// Skips the case if the backend lacks what it asks for, such as a layout that the suite can read.
fn inspected<T>(result: hashaccel::Result<T>) -> Outcome<T> {
    result.map_err(|error| match error.kind() {
        hashaccel::ErrorKind::Unsupported => Stop::Skipped(error.to_string()),
        _ => error.into(),
    })
}
