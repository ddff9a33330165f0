//! The conformance suite, on every device present and each of its code paths, through the plugins.

mod common;

use std::process::ExitCode;

use hashaccel_conformance::{Target, cases, require, targets};
use libtest_mimic::Arguments;

fn main() -> ExitCode {
    let plugins = common::plugins();
    let mut trials = Vec::new();
    for Target { name, device } in
        targets(&plugins).into_iter().flat_map(|target| target.with_variants(&plugins))
    {
        let device = match device {
            Ok(device) => device,
            Err(stop) => {
                trials.push(common::trial(name, || Err(stop)));
                continue;
            }
        };
        trials.extend(cases().filter(|case| case.applies_to(&name)).map(|case| {
            let device = device.clone();
            common::trial(format!("{name} {}", case.name), move || {
                require!(device.plugin().is_some(), "the backend is linked, not loaded");
                case.run(&device)
            })
        }));
    }
    // The cases of a device share its default stream, and so its faults. Each uses every core.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials).exit_code()
}
