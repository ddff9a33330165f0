//! What the tests that go through the built libraries share.

#![allow(dead_code, reason = "each test program uses a part")]

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fmt::Debug;
use std::path::PathBuf;

use hashaccel::{Backends, Device, ErrorKind, Result};
use hashaccel_conformance::{Outcome, Stop};
use libtest_mimic::{Completion, Trial};

/// Cargo leaves the plugins and `libhashaccel.so` beside the test program.
pub fn built() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().to_owned()
}

pub fn library(name: &str) -> String {
    format!("{DLL_PREFIX}{name}{DLL_SUFFIX}")
}

/// The plugins alone, whatever Cargo has linked in.
pub fn plugins() -> Backends {
    Backends::from_plugins([built()])
}

pub fn cpu() -> Device {
    plugins().open("cpu").unwrap()
}

#[track_caller]
pub fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, text: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.message().contains(text), "{error:?}");
}

#[track_caller]
pub fn invalid<T: Debug>(result: Result<T>, text: &str) {
    fails(result, ErrorKind::InvalidArgument, text);
}

/// A test that may find that it must be skipped.
pub fn trial(name: String, test: impl FnOnce() -> Outcome + Send + 'static) -> Trial {
    Trial::ignorable_test(name, || match test() {
        Ok(()) => Ok(Completion::Completed),
        Err(Stop::Skipped(reason)) => Ok(Completion::ignored_with(format!("skipped: {reason}"))),
        Err(Stop::Failed(cause)) => Err(cause.into()),
    })
}
