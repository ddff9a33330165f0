//! Prints the CPU backend beside its peers, with each target. Arguments choose the cases whose names
//! contain them all. `HASHACCEL_DEVICE` can add settings, as in `cpu/isa=avx2`, and `HASHACCEL_ROUNDS`
//! sets the rounds of which the median is taken. `HASHACCEL_SCALE` shrinks the cases.

mod peers;

use std::process::ExitCode;

use hashaccel::{Device, DeviceKind};
use hashaccel_benches::tables::Work;
use hashaccel_benches::{Case, measure, rows, scale};
use hashaccel_conformance::{Outcome, Stop};
use peers::Contender;

/// Tables of fewer entries are in cache, and too small to share between threads.
const LARGE: usize = 1_000_000;
const TWO_THREADS_TARGET: f64 = 1.6;

/// Each column's title and width.
const COLUMNS: [(&str, usize); 6] = [
    ("Case", 58),
    ("Peer", 27),
    ("hashaccel", 14),
    ("To the peer", 20),
    ("To it on huge pages", 19),
    ("Two threads to one", 19),
];

/// The ratio to the peer that a case must reach on this device, if any.
fn target(case: &Case, device: &Device) -> Option<f64> {
    match case {
        _ if let Some((.., share)) = case.baseline() => Some(share),
        Case::Table(case) if case.entries < LARGE => Some(1.0),
        Case::Table(case) if case.width > 8 => Some(2.0),
        Case::Table(case) => {
            Some(if matches!(case.work, Work::FindAbsent | Work::Sum) { 2.0 } else { 3.0 })
        }
        Case::Rows(case) => (case.work == rows::Work::TpchJoin).then_some(2.0),
        Case::Attention(case) => case.target(device.label().contains("bf16")),
    }
}

fn judged(ratio: f64, target: Option<f64>) -> String {
    match target {
        Some(target) => {
            let verdict = if ratio >= target { "meets" } else { "MISSES" };
            format!("{ratio:.2}x ({verdict} {}x)", (target * 100.0).round() / 100.0)
        }
        None => format!("{ratio:.2}x"),
    }
}

fn compare(case: &Case, device: &Device, rounds: usize, is_whole: bool) -> Outcome<Vec<String>> {
    Contender::Peer.is_installed(case)?;
    let mut jobs =
        Contender::all(case).iter().map(|side| side.prepare(case)).collect::<Outcome<Vec<_>>>()?;
    let times = measure(&mut jobs, rounds)?;
    let ratio = |slow: usize, fast: usize| times[slow].as_secs_f64() / times[fast].as_secs_f64();
    let mut cells = vec![
        format!("{} {}", Contender::Peer.name(case), case.figure(times[0])),
        case.figure(times[1]),
        judged(ratio(0, 1), target(case, device).filter(|_| is_whole)),
    ];
    if let Case::Table(table) = case
        && table.entries >= LARGE
        && times.len() > 2
    {
        cells.push(judged(ratio(3, 1), None));
        let is_plain = table.width <= 8 && table.work != Work::Sum;
        cells.push(judged(ratio(1, 2), (is_plain && is_whole).then_some(TWO_THREADS_TARGET)));
    }
    if matches!(case, Case::Rows(_)) && times.len() > 2 {
        cells.extend([judged(ratio(3, 1), None), judged(ratio(1, 2), None)]);
    }
    Ok(cells)
}

fn print_row(first: &str, rest: &[String]) {
    print!("| {first:<WIDEST$} |", WIDEST = COLUMNS[0].1);
    for (at, (_, width)) in COLUMNS[1..].iter().enumerate() {
        print!(" {:<width$} |", rest.get(at).map_or("", String::as_str));
    }
    println!();
}

fn main() -> Outcome<ExitCode> {
    let words: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let rounds =
        std::env::var("HASHACCEL_ROUNDS").ok().and_then(|text| text.parse().ok()).unwrap_or(7);
    let (device, scale) = (Device::open(&peers::cpu())?, scale()?);

    let mut cases = Case::all(DeviceKind::Cpu);
    cases.retain(|case| words.iter().all(|word| case.name().contains(word)));
    if cases.is_empty() {
        return Err(Stop::Failed(format!("no case has all of {words:?} in its name")));
    }

    println!("{device}; medians of {rounds}. Tables: one thread each. Attention: two each.\n");
    print_row(COLUMNS[0].0, &COLUMNS.map(|(title, _)| title.to_owned())[1..]);
    print_row(&"-".repeat(COLUMNS[0].1), &COLUMNS.map(|(_, width)| "-".repeat(width))[1..]);
    let mut status = ExitCode::SUCCESS;
    for case in cases.iter().map(|case| case.scaled(scale)) {
        let row = compare(&case, &device, rounds, scale == 1.0).unwrap_or_else(|stop| match stop {
            Stop::Skipped(reason) => vec![format!("skipped: {reason}")],
            Stop::Failed(cause) => {
                status = ExitCode::FAILURE;
                vec![format!("FAILED: {cause}")]
            }
        });
        print_row(&case.name(), &row);
    }
    Ok(status)
}
