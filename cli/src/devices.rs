//! `hashaccel devices`.

use std::io::{self, Write};

use hashaccel::{Backends, Device};

use crate::Failure;

pub fn run(backends: &Backends) -> Result<(), Failure> {
    let (listings, mut out) = (backends.devices(), io::stdout());
    for listing in &listings {
        match &listing.device {
            Ok(device) => writeln!(out, "{:<9} {}", listing.name, summary(device))?,
            Err(reason) => writeln!(out, "{:<9} unavailable: {reason}", listing.name)?,
        }
    }
    match backends.open("auto") {
        Ok(device) => {
            writeln!(out, "\nauto is {}", device.name())?;
            // An absent backend has been listed already.
            let opened = |reason: &&hashaccel::Error| {
                let backend = reason.message().split_inclusive(':').next().unwrap_or_default();
                listings
                    .iter()
                    .any(|listing| listing.device.is_ok() && listing.name.starts_with(backend))
            };
            for reason in device.passed_over().iter().filter(opened) {
                writeln!(out, "  passed over {reason}")?;
            }
        }
        Err(_) if listings.iter().all(|listing| listing.device.is_err()) => {
            writeln!(out, "\nno device is available")?;
        }
        Err(reason) => writeln!(out, "\nauto is unavailable: {reason}")?,
    }
    Ok(())
}

/// What a device is, and where its backend came from.
pub fn summary(device: &Device) -> String {
    let gibibytes = |bytes: u64| format!(", {:.1} GiB", bytes as f64 / (1u64 << 30) as f64);
    let memory = device.memory().map(gibibytes).unwrap_or_default();
    let origin =
        device.plugin().map_or("built in".into(), |path| format!("plugin {}", path.display()));
    format!("{}{memory} [{origin}]", device.label())
}
