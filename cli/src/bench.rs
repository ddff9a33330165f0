//! `hashaccel bench`.

use hashaccel::{Backends, DeviceKind};
use hashaccel_benches::{Case, measure};
use hashaccel_conformance::Stop;

use crate::Failure;
use crate::devices::summary;
use crate::progress::Progress;

/// A software GPU would take an hour at full size.
const SOFTWARE_SCALE: f64 = 0.125;

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as cpu, cuda or vulkan:1
    #[arg(default_value = "auto")]
    device: String,
    /// Run only the cases whose names contain this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Use this share of each case's rows or length [default: 1, or 0.125 on a software GPU]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    scale: Option<f64>,
    /// Report the median of this many rounds
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&share| share > 0.0 && share <= 1.0)
        .ok_or("it must be over 0 and at most 1")
}

pub fn run(backends: &Backends, arguments: &Arguments) -> Result<(), Failure> {
    let device = backends.open(&arguments.device)?;
    let scale = arguments.scale.unwrap_or(if device.kind() == DeviceKind::SoftwareGpu {
        SOFTWARE_SCALE
    } else {
        1.0
    });
    let only = arguments.only.as_deref().unwrap_or("");
    let scaled = Case::all(device.kind()).into_iter().map(|case| case.scaled(scale));
    let cases: Vec<Case> = scaled.filter(|case| case.name().contains(only)).collect();
    if cases.is_empty() {
        return Err(Failure::Message(format!("no case has `{only}` in its name")));
    }

    let progress = Progress::new(cases.len());
    progress.print(&format!("{}: {}", device.name(), summary(&device)))?;
    progress
        .print(&format!("Medians of {} rounds, with each answer checked.\n", arguments.rounds))?;
    if cfg!(debug_assertions) {
        progress.print("This is a debug build; time one made with --release.\n")?;
    }
    let width = cases.iter().map(|case| case.name().len()).max().unwrap_or(0);
    let mut result = Ok(());
    for case in cases {
        let name = case.name();
        let times = progress
            .step(&name, || measure(&mut [case.prepare(&device)?], arguments.rounds.into()));
        let figure = times.map(|times| case.figure(times[0])).unwrap_or_else(|stop| match stop {
            Stop::Skipped(reason) => format!("skipped: {reason}"),
            Stop::Failed(cause) => {
                result = Err(Failure::Reported);
                format!("FAILED: {cause}")
            }
        });
        progress.print(&format!("{name:<width$}  {figure:>17}"))?;
    }
    result
}
