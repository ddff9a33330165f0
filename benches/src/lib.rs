//! The benchmark cases of hashaccel, for `hashaccel bench` and the comparisons with peers.
//!
//! This crate is outside the promise of compatibility.

pub mod attention;
pub mod rows;
pub mod tables;

use std::time::Duration;

use hashaccel::{Device, DeviceKind};
use hashaccel_conformance::{Outcome, Place, Stop};

/// Work whose inputs are in place.
pub trait Job {
    /// Wakes the threads and warms the caches, after another job has had its turn.
    fn warm_up(&mut self) -> Outcome {
        Ok(())
    }

    /// Does the work once, and says how long that took.
    fn run(&mut self) -> Outcome<Duration>;

    /// Checks what the last run gave.
    fn check(&mut self) -> Outcome;
}

/// Something to time.
#[derive(Clone, Copy, Debug)]
pub enum Case {
    /// A call on a table.
    Table(tables::Case),
    /// A join, a group or a partition.
    Rows(rows::Case),
    /// A call of attention.
    Attention(attention::Case),
}

impl Case {
    /// The cases for this kind of device. A software GPU gets those of the CPU.
    pub fn all(kind: DeviceKind) -> Vec<Self> {
        let (tables, attention) = match kind {
            DeviceKind::Gpu => (tables::for_gpu(), attention::for_gpu()),
            _ => (tables::for_cpu(), attention::for_cpu()),
        };
        let rows = rows::all(if kind == DeviceKind::Gpu { 100_000_000 } else { 10_000_000 });
        tables
            .into_iter()
            .map(Self::Table)
            .chain(rows.into_iter().map(Self::Rows))
            .chain(attention.into_iter().map(Self::Attention))
            .collect()
    }

    /// The same case with this share of its rows or its length.
    pub fn scaled(self, share: f64) -> Self {
        let scale = |size: usize| ((size as f64 * share) as usize).max(1);
        match self {
            Self::Table(case) => Self::Table(case.scaled(scale)),
            Self::Rows(case) => Self::Rows(case.scaled(scale)),
            Self::Attention(case) => Self::Attention(case.scaled(scale)),
        }
    }

    /// For a case that is held to an easier one and not to a peer: that one, its name, and the share of
    /// its rows per second that this one must reach.
    pub fn baseline(&self) -> Option<(Self, &'static str, f64)> {
        match self {
            Self::Table(case) => {
                case.baseline().map(|(case, name, share)| (Self::Table(case), name, share))
            }
            Self::Rows(case) => case.unskewed().map(|case| (Self::Rows(case), "uniform keys", 1.0)),
            Self::Attention(_) => None,
        }
    }

    /// What it is, with its sizes.
    pub fn name(&self) -> String {
        match self {
            Self::Table(case) => format!("tables: {case}"),
            Self::Rows(case) => format!("rows: {case}"),
            Self::Attention(case) => format!("attention: {case}"),
        }
    }

    /// Makes the inputs, and puts them where the device works on them.
    pub fn prepare(&self, device: &Device) -> Outcome<Box<dyn Job>> {
        match self {
            Self::Table(case) => case.prepare(device),
            Self::Rows(case) => case.prepare(device),
            Self::Attention(case) => case.prepare(device),
        }
    }

    /// A time as it is reported: rows per second for tables, and milliseconds for attention.
    pub fn figure(&self, time: Duration) -> String {
        match self {
            Self::Table(tables::Case { rows, .. }) | Self::Rows(rows::Case { rows, .. }) => {
                format!("{:.1} M rows/s", *rows as f64 / time.as_secs_f64() / 1e6)
            }
            Self::Attention(_) => format!("{:.3} ms", time.as_secs_f64() * 1e3),
        }
    }
}

/// The median time of each job, with its result checked.
///
/// The jobs take turns, so that a machine's drift affects them alike. A first round warms up and is
/// not counted, and a short job is repeated within each round.
pub fn measure(jobs: &mut [Box<dyn Job>], rounds: usize) -> Outcome<Vec<Duration>> {
    const ROUND: Duration = Duration::from_millis(30);
    let mut times = vec![Vec::new(); jobs.len()];
    for round in 0..=rounds.max(1) {
        for (job, times) in jobs.iter_mut().zip(&mut times) {
            job.warm_up()?;
            let (start, mut total, mut runs) = (std::time::Instant::now(), Duration::ZERO, 0);
            while runs == 0 || start.elapsed() < ROUND {
                (total, runs) = (total + job.run()?, runs + 1);
            }
            times.extend((round > 0).then_some(total / runs));
        }
    }
    jobs.iter_mut().try_for_each(|job| job.check())?;
    times.iter_mut().for_each(|times| times.sort_unstable());
    Ok(times.iter().map(|times| times[times.len() / 2]).collect())
}

/// The share of each case's rows or length that `HASHACCEL_SCALE` asks for, or else 1.
pub fn scale() -> Outcome<f64> {
    let Ok(text) = std::env::var("HASHACCEL_SCALE") else { return Ok(1.0) };
    let share = text.parse().ok().filter(|&share| share > 0.0 && share <= 1.0);
    share.ok_or_else(|| Stop::Failed("HASHACCEL_SCALE must be over 0 and at most 1".into()))
}

/// How long `work` takes.
pub fn time(work: impl FnOnce() -> Outcome) -> Outcome<Duration> {
    let start = std::time::Instant::now();
    work().map(|()| start.elapsed())
}

/// Where a device's users keep their arrays.
fn place(device: &Device) -> Place {
    if device.kind() == DeviceKind::Cpu { Place::Host } else { Place::Device }
}

/// A count as people write it: `20M`, `10k`.
fn count(number: usize) -> String {
    match [(1_000_000, "M"), (1000, "k")].into_iter().find(|(unit, _)| number.is_multiple_of(*unit))
    {
        Some((unit, suffix)) => format!("{}{suffix}", number / unit),
        None => number.to_string(),
    }
}
