//! `hashaccel check`.

use std::io::{self, Write};
use std::time::Instant;

use hashaccel::{Backends, Device};
use hashaccel_conformance::{Case, Stop, Target, cases, targets, with_required};

use crate::Failure;
use crate::devices::summary;
use crate::progress::Progress;

#[derive(clap::Args)]
#[command(
    after_help = "An absent backend is skipped, unless HASHACCEL_REQUIRE names it (as in cpu,vulkan)."
)]
pub struct Arguments {
    /// Such as cuda, vulkan:1 or auto [default: every device]
    device: Option<String>,
    /// Run only the cases whose names contain this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Leave out the long cases, and the device's other code paths
    #[arg(long)]
    quick: bool,
    /// Print each case that passes too
    #[arg(long, short)]
    verbose: bool,
}

#[derive(Default)]
struct Totals {
    passed: usize,
    failed: usize,
    skipped: usize,
}

pub fn run(backends: &Backends, arguments: &Arguments) -> Result<(), Failure> {
    let only = arguments.only.as_deref().unwrap_or("");
    let chosen: Vec<Case> = cases()
        .filter(|case| case.name.contains(only) && !(arguments.quick && case.is_long))
        .collect();
    if chosen.is_empty() {
        return Err(Failure::Message(format!("no case has `{only}` in its name")));
    }
    let mut targets = match &arguments.device {
        Some(name) => {
            let device = backends.open(name)?;
            for reason in device.passed_over() {
                writeln!(io::stdout(), "auto passed over {reason}")?;
            }
            // Naming one backend does not ask for the others, but `auto` may have fallen back.
            let named = vec![Target::from(device)];
            if name == "auto" { with_required(named) } else { named }
        }
        None => targets(backends),
    };
    // A name with settings asks for that one code path.
    if !arguments.quick && !arguments.device.as_ref().is_some_and(|name| name.contains('/')) {
        targets = targets.into_iter().flat_map(|target| target.with_variants(backends)).collect();
    }

    let chosen_for = |name: &str| -> Vec<Case> {
        chosen.iter().copied().filter(|case| case.applies_to(name)).collect()
    };
    targets.retain(|target| !chosen_for(&target.name).is_empty());
    let present = targets.iter().filter(|target| target.device.is_ok());
    let progress = Progress::new(present.map(|target| chosen_for(&target.name).len()).sum());
    let mut totals = Totals::default();
    for Target { name, device } in targets {
        match device {
            Ok(device) => {
                check(&device, &chosen_for(&name), arguments.verbose, &progress, &mut totals)?
            }
            Err(stop) => progress.print(&format!("{name}: {}", totals.stopped(&stop)))?,
        }
    }
    drop(progress);
    let Totals { passed, failed, skipped } = totals;
    writeln!(io::stdout(), "\n{passed} passed, {failed} failed, {skipped} skipped")?;
    match (passed, failed) {
        (0, 0) => Err(Failure::Message("nothing was checked".into())),
        (_, 0) => Ok(()),
        _ => Err(Failure::Reported),
    }
}

fn check(
    device: &Device,
    cases: &[Case],
    verbose: bool,
    progress: &Progress,
    totals: &mut Totals,
) -> io::Result<()> {
    progress.print(&format!("{}: {}", device.name(), summary(device)))?;
    let (start, before) = (Instant::now(), totals.passed);
    for case in cases {
        let start = Instant::now();
        match progress.step(case.name, || case.run(device)) {
            Ok(()) => {
                totals.passed += 1;
                if verbose {
                    progress.print(&format!(
                        "  {}: passed in {:.2?}",
                        case.name,
                        start.elapsed()
                    ))?;
                }
            }
            Err(stop) => progress.print(&format!("  {}: {}", case.name, totals.stopped(&stop)))?,
        }
    }
    progress.print(&format!(
        "  {} of {} cases passed in {:.1?}",
        totals.passed - before,
        cases.len(),
        start.elapsed()
    ))
}

impl Totals {
    /// Counts a failure or a skip, and words it.
    fn stopped(&mut self, stop: &Stop) -> String {
        let (count, word) = match stop {
            Stop::Failed(_) => (&mut self.failed, "FAILED"),
            Stop::Skipped(_) => (&mut self.skipped, "skipped"),
        };
        *count += 1;
        format!("{word}: {stop}")
    }
}
