//! What takes a whole process to show: kills, limits, forks, and memory over time.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod child;
#[path = "../common/mod.rs"]
mod common;
mod forks;
mod fuzz;
mod growth;
mod saves;
mod soak;

use hashaccel::{Backends, Device};
use hashaccel_conformance::{Stop, targets};

/// How many times as long the long forms run.
fn soak_factor() -> u64 {
    std::env::var("HASHACCEL_SOAK").ok().and_then(|times| times.parse().ok()).unwrap_or(1)
}

fn gpus(plugins: &Backends) -> Vec<Device> {
    let others = targets(plugins).into_iter().filter(|target| !target.name.starts_with("cpu"));
    let present = others.filter(|target| !matches!(target.device, Err(Stop::Skipped(_))));
    present.map(|target| target.device.unwrap()).collect()
}
