//! The devices to check, and what it means when one is absent.

use std::fmt::Display;

use hashaccel::{Backends, Device, ErrorKind, Listing};

use crate::{Outcome, Stop};

/// A device to check, or why it is skipped or has already failed.
#[derive(Clone, Debug)]
pub struct Target {
    /// The device's name, or its backend's.
    pub name: String,
    /// The device.
    pub device: Outcome<Device>,
}

impl From<Device> for Target {
    fn from(device: Device) -> Self {
        Self { name: device.name().to_owned(), device: Ok(device) }
    }
}

impl Target {
    /// This target, then the same device with each of its other code paths.
    pub fn with_variants(self, backends: &Backends) -> Vec<Self> {
        let names = self.device.as_ref().map(Device::variants).unwrap_or_default();
        let open = |name: String| Self { device: backends.open(&name).map_err(Stop::from), name };
        [self].into_iter().chain(names.into_iter().map(open)).collect()
    }
}

/// The words of `HASHACCEL_REQUIRE`: the backends and tools whose absence is a failure.
pub fn required() -> Vec<String> {
    let list = std::env::var("HASHACCEL_REQUIRE").unwrap_or_default();
    list.split(',').map(str::trim).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Every device, and every backend that has none. What is absent is skipped unless it is required,
/// and what is there but broken has failed.
pub fn targets(backends: &Backends) -> Vec<Target> {
    let target = |Listing { name, device, .. }| {
        let device = device.map_err(|reason| match reason.kind() {
            ErrorKind::Unavailable => Stop::Skipped(reason.to_string()),
            _ => reason.into(),
        });
        Target { name, device }
    };
    with_required(backends.devices().into_iter().map(target).collect())
}

/// Makes a failure of each required backend that has no device among the targets.
pub fn with_required(mut targets: Vec<Target>) -> Vec<Target> {
    /// Words that name what other tests need, and not a backend.
    const TOOLS: [&str; 2] = ["nvrtc", "cc"];

    for word in required().into_iter().filter(|word| !TOOLS.contains(&word.as_str())) {
        let is_named = |target: &Target| {
            let rest = target.name.strip_prefix(&word);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/']))
        };
        if targets.iter().any(|target| is_named(target) && target.device.is_ok()) {
            continue;
        }
        let failed =
            |why: &dyn Display| Stop::Failed(format!("HASHACCEL_REQUIRE names it, but {why}"));
        match targets.iter_mut().find(|target| is_named(target)) {
            Some(target) => target.device = target.device.clone().map_err(|stop| failed(&stop)),
            None => {
                let device = Err(failed(&"it is not among the devices checked"));
                targets.push(Target { name: word, device });
            }
        }
    }
    targets
}
