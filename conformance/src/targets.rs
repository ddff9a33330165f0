//! The devices to check, and what it means when one is absent.

use hashaccel::{Backends, Device};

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

/// Every device, and every backend that has none. What is absent is skipped unless it is required.
pub fn targets(backends: &Backends) -> Vec<Target> {
    /// Words that name what other tests need, and not a backend.
    const TOOLS: [&str; 2] = ["nvrtc", "cc"];

    let (listings, required) = (backends.devices(), required());
    let names = |word: &str, device: &str| device == word || device.split(':').next() == Some(word);
    let is_met =
        |word: &str| listings.iter().any(|found| found.device.is_ok() && names(word, &found.name));
    let unmet: Vec<&String> =
        required.iter().filter(|word| !TOOLS.contains(&word.as_str()) && !is_met(word)).collect();

    let mut targets = Vec::new();
    for listing in &listings {
        let device = listing.device.clone().map_err(|reason| {
            match unmet.iter().any(|word| names(word, &listing.name)) {
                true => Stop::Failed(format!("HASHACCEL_REQUIRE names it, but {reason}")),
                false => Stop::Skipped(reason.to_string()),
            }
        });
        targets.push(Target { name: listing.name.clone(), device });
    }
    for word in
        unmet.into_iter().filter(|word| !listings.iter().any(|found| names(word, &found.name)))
    {
        let device =
            Err(Stop::Failed("HASHACCEL_REQUIRE names it, but there is no such device".into()));
        targets.push(Target { name: word.clone(), device });
    }
    targets
}
