//! Where devices come from.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use hashaccel_core::plugin::{Open, PluginTable};
use hashaccel_core::{DeviceClass, Error, Result, Text, ensure, error};

use super::driver::{Driver, Plugin, Request};
use super::{Device, known_answer, loader};
use crate::fork::{Lazy, Mutex};

/// This project's backends, in the order that `auto` tries them.
const OURS: [&str; 3] = ["cuda", "vulkan", "cpu"];

/// What [`Device::open`] uses.
pub(super) static DEFAULT: Lazy<Backends> = Lazy::new(Backends::default);

/// A source of devices. [`Device::open`] uses the default one, which is all that most programs need.
///
/// The default has the backends that this crate's features link in, and loads any other from
/// [`search_path`](Self::search_path). The backend `NAME` is the file `libhashaccel_NAME.so`. It is
/// loaded when first needed and never unloaded.
#[derive(Debug)]
pub struct Backends {
    folders: Vec<PathBuf>,
    /// Each backend that was asked for, or why it could not be loaded.
    plugins: Mutex<HashMap<String, Result<Plugin>>>,
    /// The open devices by name, so that opening one twice gives the same device.
    open: Mutex<HashMap<String, Weak<Driver>>>,
}

/// A device that opened, or the reason why a device or a whole backend did not.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The device's name, or the backend's if it has no device.
    pub name: String,
    /// The device, or why it is absent and what to install.
    pub device: Result<Device>,
}

impl Default for Backends {
    fn default() -> Self {
        let linked: &[(&str, &'static PluginTable)] = &[
            #[cfg(feature = "cuda")]
            ("cuda", &hashaccel_cuda::PLUGIN),
            #[cfg(feature = "vulkan")]
            ("vulkan", &hashaccel_vulkan::PLUGIN),
            #[cfg(feature = "cpu")]
            ("cpu", &hashaccel_cpu::PLUGIN),
        ];
        // SAFETY: `plugin_table!` made these tables.
        let link = |all: Self, &(name, table): &(&str, _)| unsafe { all.with_linked(name, table) };
        linked.iter().fold(Self::from_plugins(Self::search_path()), link)
    }
}

impl Backends {
    /// The plugins in these folders and nothing else, whatever is linked in. Earlier folders win.
    pub fn from_plugins(folders: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        // An empty path has no absolute form, so it is never taken for the working directory.
        let absolute = |folder: PathBuf| std::path::absolute(folder).ok();
        let folders = folders.into_iter().map(Into::into).filter_map(absolute).collect();
        Self { folders, plugins: Mutex::default(), open: Mutex::default() }
    }

    /// The folders in `HASHACCEL_PLUGIN_PATH`, then the folder of the file that holds this library.
    pub fn search_path() -> Vec<PathBuf> {
        let listed = std::env::var_os("HASHACCEL_PLUGIN_PATH").unwrap_or_default();
        let listed = std::env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty());
        listed.chain(loader::own_folder()).collect()
    }

    /// Adds a backend that is part of the program.
    ///
    /// # Safety
    /// The table keeps the rules of the `Backend` trait.
    #[doc(hidden)]
    pub unsafe fn with_linked(self, name: &str, table: &'static PluginTable) -> Self {
        self.plugins.lock().insert(name.to_owned(), Ok(Plugin { table, path: None }));
        self
    }

    /// Opens a device by name, as [`Device::open`] does.
    pub fn open(&self, name: &str) -> Result<Device> {
        if name != "auto" {
            return self.open_named(name);
        }
        match std::env::var("HASHACCEL_DEVICE") {
            Ok(name) if !name.is_empty() && name != "auto" => {
                self.open_named(&name).map_err(|cause| {
                    Error::new(cause.kind(), format!("HASHACCEL_DEVICE is `{name}`: {cause}"))
                })
            }
            _ => self.open_fastest(),
        }
    }

    /// Tries to open every device of every backend, as [`devices`](crate::devices) does.
    pub fn devices(&self) -> Vec<Listing> {
        let mut listings = Vec::new();
        for backend in self.names() {
            for ordinal in 0.. {
                let name = format!("{backend}:{ordinal}");
                match self.plugin(&backend).and_then(|plugin| plugin.describe(ordinal)) {
                    Ok(Some(_)) => listings.push(Listing { device: self.open_named(&name), name }),
                    Ok(None) if ordinal > 0 => break,
                    absent => {
                        let cause = absent.err().unwrap_or(error!(Unavailable, "it has no device"));
                        let name = if ordinal == 0 { backend } else { name };
                        listings.push(Listing { name, device: Err(cause) });
                        break;
                    }
                }
            }
        }
        listings
    }

    fn names(&self) -> Vec<String> {
        let mut others: BTreeSet<_> =
            self.folders.iter().flat_map(|at| loader::names_in(at)).collect();
        let plugins = self.plugins.lock();
        others.extend(
            plugins.iter().filter(|(_, found)| found.is_ok()).map(|(name, _)| name.clone()),
        );
        others.retain(|name| !OURS.contains(&name.as_str()));
        OURS.into_iter().map(str::to_owned).chain(others).collect()
    }

    fn plugin(&self, backend: &str) -> Result<Plugin> {
        let load = || loader::load(backend, &self.folders);
        self.plugins.lock().entry(backend.to_owned()).or_insert_with(load).clone()
    }

    pub(super) fn request(&self, name: &str) -> Result<Request> {
        let (backend, ordinal, settings) = parse(name).ok_or_else(|| {
            error!(
                InvalidArgument,
                "`{name}` is not a device's name; try auto, cpu, vulkan or cuda, with an optional :N"
            )
        })?;
        ensure!(
            settings.len() < 256,
            InvalidArgument,
            "a device's settings must be under 256 bytes"
        );
        let known = self.names();
        ensure!(
            known.iter().any(|name| name == backend),
            Unavailable,
            "there is no backend or plugin named `{backend}`; try auto, {}",
            known.join(", ")
        );
        let separator = if settings.is_empty() { "" } else { "/" };
        let name = format!("{backend}:{ordinal}{separator}{settings}");
        let open =
            Open { ordinal: ordinal.into(), settings: Text::new(settings), ..Open::default() };
        Ok(Request { plugin: self.plugin(backend)?, name, open })
    }

    fn open_named(&self, name: &str) -> Result<Device> {
        let request = self.request(name)?;
        let sound = |open: &HashMap<String, Weak<Driver>>, name: &str| {
            open.get(name).and_then(Weak::upgrade).filter(|driver| !driver.has_failed())
        };
        let known = sound(&self.open.lock(), &request.name);
        // Not under the lock: a driver that starts may install fork handlers, and so wait for a fork.
        let driver = known.map_or_else(|| Driver::open(request, None).map(Arc::new), Ok)?;
        let mut open = self.open.lock();
        open.retain(|_, driver| driver.strong_count() > 0);
        let first = sound(&open, &driver.name).unwrap_or_else(|| driver.clone());
        open.insert(first.name.clone(), Arc::downgrade(&first));
        drop(open);
        Device::on(first)
    }

    /// Opens what `auto` does without `HASHACCEL_DEVICE`.
    #[doc(hidden)]
    pub fn open_fastest(&self) -> Result<Device> {
        let mut passed_over = Vec::new();
        for backend in OURS {
            match self.open_if_fit(backend) {
                Ok(device) => return Ok(Device { passed_over: passed_over.into(), ..device }),
                Err(cause) => {
                    passed_over.push(Error::new(cause.kind(), format!("{backend}: {cause}")))
                }
            }
        }
        let reasons: Vec<_> = passed_over.iter().map(Error::message).collect();
        Err(error!(Unavailable, "no device is available. {}", reasons.join(". ")))
    }

    fn open_if_fit(&self, backend: &str) -> Result<Device> {
        let class = self.plugin(backend)?.describe(0)?.map(|description| description.class);
        ensure!(
            class != Some(DeviceClass::SOFTWARE_GPU),
            Unavailable,
            "it is a software driver, which is slower than the CPU backend; name it to use it"
        );
        let device = self.open_named(backend)?;
        if class != Some(DeviceClass::CPU) {
            known_answer::ask(&device)?;
        }
        Ok(device)
    }
}

/// Splits `backend[:ordinal][/settings]`.
fn parse(name: &str) -> Option<(&str, u32, &str)> {
    let (device, settings) = name.split_once('/').unwrap_or((name, ""));
    let (backend, ordinal) = device.split_once(':').unwrap_or((device, "0"));
    (loader::is_backend_name(backend) && !settings.contains('\0')).then_some((
        backend,
        ordinal.parse().ok()?,
        settings,
    ))
}
