//! Prints the CPU backend beside its peers, with each target. Arguments choose the cases whose names
//! contain them all. `HASHACCEL_DEVICE` can add settings, as in `cpu/isa=avx2`, and `HASHACCEL_ROUNDS`
//! sets the rounds of which the median is taken.

mod peers;

use std::process::ExitCode;

use hashaccel::{Device, DeviceKind};
use hashaccel_benches::attention::Pattern;
use hashaccel_benches::tables::Work;
use hashaccel_benches::{Case, measure};
use hashaccel_conformance::attention::DType;
use hashaccel_conformance::{Outcome, Stop};
use peers::Contender;

/// Tables of fewer entries are in cache, and too small to share between threads.
const LARGE: usize = 1_000_000;
const TWO_THREADS_TARGET: f64 = 1.6;

/// The ratio to the peer that a case must reach on this device, if any.
fn target(case: &Case, device: &Device) -> Option<f64> {
    match case {
        Case::Table(case) if case.entries < LARGE => Some(1.0),
        Case::Table(case) => Some(if case.work == Work::FindAbsent { 2.0 } else { 3.0 }),
        Case::Attention(case) => {
            match (case.dtype == DType::F32, case.pattern == Pattern::Documents) {
                (true, documents) => Some(if documents { 8.0 } else { 1.3 }),
                (false, documents) => {
                    device.label().contains("bf16").then_some(if documents { 10.0 } else { 2.5 })
                }
            }
        }
    }
}

fn judged(ratio: f64, target: Option<f64>) -> String {
    match target {
        Some(target) => {
            format!("{ratio:.2}x ({} {target}x)", if ratio >= target { "meets" } else { "MISSES" })
        }
        None => format!("{ratio:.2}x"),
    }
}

fn compare(case: &Case, device: &Device, rounds: usize) -> Outcome<String> {
    Contender::Peer.is_installed(case)?;
    let mut jobs =
        Contender::all(case).iter().map(|side| side.prepare(case)).collect::<Outcome<Vec<_>>>()?;
    let times = measure(&mut jobs, rounds)?;
    let ratio = |slow: usize, fast: usize| times[slow].as_secs_f64() / times[fast].as_secs_f64();
    let two_threads = match case {
        Case::Table(case) => {
            judged(ratio(1, 2), (case.entries >= LARGE).then_some(TWO_THREADS_TARGET))
        }
        Case::Attention(_) => String::new(),
    };
    let (peer, ours) = (
        format!("{} {}", Contender::Peer.name(case), case.figure(times[0])),
        case.figure(times[1]),
    );
    Ok(format!(
        "{peer:<24} | {ours:>14} | {:<20} | {two_threads:<20}",
        judged(ratio(0, 1), target(case, device))
    ))
}

fn main() -> Result<ExitCode, hashaccel::Error> {
    let words: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let rounds =
        std::env::var("HASHACCEL_ROUNDS").ok().and_then(|text| text.parse().ok()).unwrap_or(7);
    let device = Device::open(&peers::cpu())?;

    println!("{device}; medians of {rounds}. Tables: one thread each. Attention: two each.\n");
    println!(
        "| {:<42} | {:<24} | {:>14} | {:<20} | {:<20} |",
        "Case", "Peer", "hashaccel", "Ratio", "Two threads to one"
    );
    println!("|{}|", [44, 26, 16, 22, 22].map(|width| "-".repeat(width)).join("|"));
    let mut status = ExitCode::SUCCESS;
    for case in Case::all(DeviceKind::Cpu)
        .iter()
        .filter(|case| words.iter().all(|word| case.name().contains(word)))
    {
        let row = compare(case, &device, rounds).unwrap_or_else(|stop| match stop {
            Stop::Skipped(reason) => format!("skipped: {reason}"),
            Stop::Failed(cause) => {
                status = ExitCode::FAILURE;
                format!("FAILED: {cause}")
            }
        });
        println!("| {:<42} | {row} |", case.name());
    }
    Ok(status)
}
