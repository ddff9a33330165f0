//! The `hashaccel` program: list, check and time devices.

mod bench;
mod check;
mod devices;
mod progress;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use hashaccel::Backends;

/// Bulk hash tables, and attention with any mask and bias, on CUDA, Vulkan and the CPU.
#[derive(Parser)]
#[command(name = "hashaccel", version)]
struct Arguments {
    /// Use only the plugins in this folder, not the backends built in. May be repeated
    #[arg(long, value_name = "DIR", global = true)]
    plugins: Vec<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the devices that open, and why the others do not
    Devices,
    /// Run the conformance suite, to vet a device and its driver
    Check(check::Arguments),
    /// Time tables and attention on a device
    Bench(bench::Arguments),
}

/// Why a command did not succeed.
enum Failure {
    /// It has already said why.
    Reported,
    Message(String),
}

impl From<hashaccel::Error> for Failure {
    fn from(error: hashaccel::Error) -> Self {
        Self::Message(error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::Reported,
            _ => Self::Message(format!("could not write the output: {error}")),
        }
    }
}

fn main() -> ExitCode {
    let Err(failure) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    if let Failure::Message(message) = failure {
        let _ = writeln!(io::stderr(), "error: {message}");
    }
    ExitCode::FAILURE
}

fn run(Arguments { plugins, command }: Arguments) -> Result<(), Failure> {
    if let Some(folder) = plugins.iter().find(|folder| !folder.is_dir()) {
        return Err(Failure::Message(format!("--plugins {} is not a folder", folder.display())));
    }
    let backends =
        if plugins.is_empty() { Backends::default() } else { Backends::from_plugins(plugins) };
    match command {
        Command::Devices => devices::run(&backends),
        Command::Bench(arguments) => bench::run(&backends, &arguments),
        Command::Check(arguments) => check::run(&backends, &arguments),
    }
}
