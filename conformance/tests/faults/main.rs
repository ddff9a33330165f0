//! Makes everything fail in turn: allocations, submissions, devices and plugins.
//!
//! The slower benches try a seeded sample of each operation's steps. With `HASHACCEL_SOAK` set, they
//! try them all.

/// Lists functions with their names.
macro_rules! named {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), $test)),*] };
}

mod attention;
#[path = "../common/mod.rs"]
mod common;
mod cuda;
mod driver;
mod operation;
mod plugins;
mod reserved;
mod simulator;
mod tables;
mod trap;
mod turns;
mod vulkan;
mod wrapped;

use std::process::ExitCode;
use std::sync::Arc;

use hashaccel::{ErrorKind, Result, Stream};
use hashaccel_conformance::{Outcome, Stop, required};
use libtest_mimic::Arguments;

use crate::turns::{Bench, Failure, fail_in_turn};

const ALL: usize = usize::MAX;

const CPU: Bench = Bench {
    name: "cpu",
    open: || on("cpu/threads=1"),
    held: trap::host_bytes,
    rows: 6000,
    takes: |_| true,
};
const STAGED: Bench = Bench { name: "staged", open: || on("staged/threads=1"), ..CPU };
const SORTED: Bench = Bench { name: "sorted", open: || on("cpu/threads=1/sort=always"), ..CPU };
/// Enough rows to wake the threads.
const THREADS: Bench = Bench { name: "threads", open: || on("cpu/threads=3"), rows: 72_000, ..CPU };
/// Enough rows for blocks of 2 MiB, which the CPU maps.
const MAPPED: Bench = Bench { name: "mapped", rows: 250_000, ..THREADS };

/// Each failure, where it is tried, and in how many turns of each operation unless all are asked for.
const PLAN: [(Failure, Bench, usize); 21] = [
    (Failure::Shortage, CPU, ALL),
    (Failure::Shortage, STAGED, ALL),
    (Failure::Shortage, SORTED, 2),
    (Failure::Shortage, THREADS, 2),
    (Failure::RefusedMapping, MAPPED, 2),
    (Failure::Shortage, vulkan::BENCH, 2),
    (Failure::RefusedSubmission, vulkan::BENCH, 2),
    (Failure::FailedWait, vulkan::BENCH, 0),
    (Failure::Shortage, vulkan::PARTITIONED, 0),
    (Failure::RefusedSubmission, vulkan::PARTITIONED, 0),
    (Failure::Shortage, cuda::BENCH, 1),
    (Failure::RefusedSubmission, cuda::BENCH, 1),
    (Failure::FailedWait, cuda::BENCH, 1),
    (Failure::Loss, cuda::BENCH, 0),
    (Failure::Unknown, cuda::BENCH, 1),
    (Failure::Shortage, cuda::LENT, 0),
    (Failure::RefusedSubmission, cuda::LENT, 1),
    (Failure::FailedWait, cuda::LENT, 0),
    (Failure::Loss, cuda::LENT, 1),
    (Failure::Loss, STAGED, 4),
    (Failure::Panic, STAGED, 4),
];

fn main() -> ExitCode {
    let (operations, mut trials) = (Arc::new(operation::all()), Vec::new());
    for (failure, bench, sample) in PLAN {
        let sample = if operation::is_soak() { ALL } else { sample };
        let runs = |operation| sample == ALL || sample > 0 && operation::is_distinct(operation);
        let taken = operations.iter().enumerate().filter(|(_, it)| runs(it) && (bench.takes)(it));
        for (number, operation) in taken {
            let (name, operations) =
                (format!("{}::{failure:?}::{}", bench.name, operation.name), operations.clone());
            trials.push(common::trial(name, move || {
                is_present(bench)?;
                fail_in_turn(bench, &operations[number], failure, sample);
                Ok(())
            }));
        }
    }
    for (area, bench, tests) in [
        ("plugins", CPU, plugins::TESTS),
        ("vulkan", vulkan::BENCH, vulkan::TESTS),
        ("cuda", cuda::BENCH, cuda::TESTS),
    ] {
        trials.extend(tests.iter().map(|&(name, test)| {
            common::trial(format!("{area}::{name}"), move || is_present(bench).map(|()| test()))
        }));
    }
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let conclusion = libtest_mimic::run(&arguments, trials);
    cuda::close();
    conclusion.exit_code()
}

/// A new device, since each attempt closes its own.
fn on(name: &str) -> Result<Stream> {
    Stream::new(&wrapped::open(name)?)
}

fn is_present(bench: Bench) -> Outcome {
    let is_required = required().iter().any(|word| bench.name.starts_with(word));
    (bench.open)().map(drop).map_err(|reason| match reason.kind() {
        ErrorKind::Unavailable if !is_required => Stop::Skipped(reason.to_string()),
        _ => reason.into(),
    })
}
