//! Plugins, devices and streams.

use std::ffi::{CString, c_char};
use std::path::PathBuf;
use std::ptr::null;
use std::sync::Arc;

use hashaccel_core::{Result, error};
use runtime::raw::Mutex;
use runtime::{Backends, Device, DeviceKind, Stream};

use crate::boundary::{
    c_string, create, destroy, guard, hashaccel_status, plain_data, required, text, write,
};

/// The host's own processors, which use host arrays with no copy.
pub const HASHACCEL_DEVICE_CPU: u32 = 1;
/// Graphics or compute hardware.
pub const HASHACCEL_DEVICE_GPU: u32 = 2;
/// A GPU driver that runs on the host's processors, such as lavapipe.
pub const HASHACCEL_DEVICE_SOFTWARE_GPU: u32 = 3;

/// An open CPU or GPU.
pub struct hashaccel_device {
    pub(crate) device: Device,
    default_stream: hashaccel_stream,
    info: Info,
}

/// A queue of work on a device, run in order. Calls on one table or plan keep their order across
/// streams. Before one stream uses a buffer that another has work on, wait for the other.
pub struct hashaccel_stream {
    stream: Stream,
    is_default: bool,
}

impl From<Device> for hashaccel_device {
    fn from(device: Device) -> Self {
        let default_stream = hashaccel_stream { stream: device.as_ref().clone(), is_default: true };
        Self { info: Info::new(device.name(), Ok(&device)), default_stream, device }
    }
}

impl From<Stream> for hashaccel_stream {
    fn from(stream: Stream) -> Self {
        Self { stream, is_default: false }
    }
}

/// The devices that opened, and the reason for each device or backend that did not.
pub struct hashaccel_device_list(Vec<Info>);

/// A device, or why it is absent. The text lives as long as the handle that it came from.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_device_info {
    /// The size of this struct.
    pub size: u64,
    /// Such as "vulkan:0"; or the backend's name, if it has no device.
    pub name: *const c_char,
    /// Its hardware and driver, for people. NULL if it is absent.
    pub label: *const c_char,
    /// The plugin file that its backend came from. NULL if it is absent.
    pub plugin: *const c_char,
    /// Why it is absent, and what to install. NULL if it opened.
    pub reason: *const c_char,
    /// The bytes of memory that it has, or 0 if that is unknown.
    pub memory: u64,
    /// HASHACCEL_DEVICE_CPU, _GPU or _SOFTWARE_GPU. Zero if it is absent.
    pub kind: u32,
    /// Zero.
    pub reserved: u32,
}

plain_data!(hashaccel_device_info = 56);

/// Owns the text of a [`hashaccel_device_info`].
#[derive(Default)]
struct Info {
    name: CString,
    label: Option<CString>,
    plugin: Option<CString>,
    reason: Option<CString>,
    memory: u64,
    kind: u32,
}

impl Info {
    fn new(name: &str, device: Result<&Device, &runtime::Error>) -> Self {
        let name = c_string(name);
        match device {
            Err(reason) => {
                Self { name, reason: Some(c_string(reason.message())), ..Self::default() }
            }
            Ok(device) => Self {
                name,
                label: Some(c_string(device.label())),
                plugin: device.plugin().map(|path| c_string(&path.to_string_lossy())),
                reason: None,
                memory: device.memory().unwrap_or(0),
                kind: match device.kind() {
                    DeviceKind::Cpu => HASHACCEL_DEVICE_CPU,
                    DeviceKind::SoftwareGpu => HASHACCEL_DEVICE_SOFTWARE_GPU,
                    _ => HASHACCEL_DEVICE_GPU,
                },
            },
        }
    }

    /// # Safety
    /// `out` is null, or writable for the size that it states.
    unsafe fn write(&self, out: *mut hashaccel_device_info) -> Result<()> {
        let pointer = |text: &Option<CString>| text.as_ref().map_or(null(), |text| text.as_ptr());
        let info = hashaccel_device_info {
            size: 0,
            name: self.name.as_ptr(),
            label: pointer(&self.label),
            plugin: pointer(&self.plugin),
            reason: pointer(&self.reason),
            memory: self.memory,
            kind: self.kind,
            reserved: 0,
        };
        // SAFETY: the caller's promise.
        unsafe { write(out, &info, "info") }
    }
}

/// The folders that the program has named, and the backends found with them so far.
static PLUGINS: Mutex<(Vec<PathBuf>, Option<Arc<Backends>>)> = Mutex::new((Vec::new(), None));

/// Only plugins, even where Cargo has linked backends in for another crate's sake.
pub fn backends() -> Arc<Backends> {
    let (folders, backends) = &mut *PLUGINS.lock();
    let search = || Backends::from_plugins(folders.iter().cloned().chain(Backends::search_path()));
    backends.get_or_insert_with(|| Arc::new(search())).clone()
}

/// Adds a folder in which to look for plugins, for the devices opened from now on.
///
/// The backend NAME is the file libhashaccel_NAME.so. It is loaded when first needed: from these
/// folders in order, then from those in HASHACCEL_PLUGIN_PATH, then from beside this library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_add_plugin_folder(folder: *const c_char) -> hashaccel_status {
    guard(|| {
        // SAFETY: the conventions.
        let folder = unsafe { text(folder, "folder")? };
        #[cfg(unix)]
        let folder =
            <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(folder.to_bytes());
        #[cfg(not(unix))]
        let folder = &*folder.to_string_lossy();
        let absolute = std::path::absolute(folder).ok().filter(|folder| folder.is_dir());
        let absolute =
            absolute.ok_or_else(|| error!(InvalidArgument, "{folder:?} is not a folder"))?;
        let (folders, backends) = &mut *PLUGINS.lock();
        folders.push(absolute);
        *backends = None;
        Ok(())
    })
}

/// Tries to open every device of every backend, and lists the results.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_device_list_create(
    list: *mut *mut hashaccel_device_list,
) -> hashaccel_status {
    let info = |listing: runtime::Listing| Info::new(&listing.name, listing.device.as_ref());
    // SAFETY: the conventions.
    unsafe {
        create(list, || {
            Ok(hashaccel_device_list(backends().devices().into_iter().map(info).collect()))
        })
    }
}

/// The number of entries in a list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_device_list_length(list: *const hashaccel_device_list) -> u64 {
    // SAFETY: the conventions.
    unsafe { required(list, "list") }.map_or(0, |list| list.0.len() as u64)
}

/// Describes one entry of a list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_device_list_get(
    list: *const hashaccel_device_list,
    index: u64,
    info: *mut hashaccel_device_info,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let all = &required(list, "list")?.0;
        let past =
            || error!(InvalidArgument, "index is {index}, but the list has {} entries", all.len());
        all.get(index as usize).ok_or_else(past)?.write(info)
    })
}

/// Frees a list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_device_list_destroy(list: *mut hashaccel_device_list) {
    // SAFETY: the conventions.
    unsafe { destroy(list) }
}

/// Opens "cpu", "vulkan" or "cuda", with an optional ":N" and settings, as in "cpu/threads=4".
///
/// "auto" or NULL opens the device that HASHACCEL_DEVICE names, or else the fastest one present.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_device_open(
    name: *const c_char,
    device: *mut *mut hashaccel_device,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(device, || {
            backends()
                .open(&text(name, "name").unwrap_or(c"auto").to_string_lossy())
                .map(Into::into)
        })
    }
}

/// Describes an open device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_device_get_info(
    device: *const hashaccel_device,
    info: *mut hashaccel_device_info,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe { required(device, "device")?.info.write(info) })
}

/// The device's default stream, which is valid until this handle is destroyed. NULL for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_device_stream(
    device: *const hashaccel_device,
) -> *const hashaccel_stream {
    // SAFETY: the conventions.
    unsafe { required(device, "device") }.map_or(null(), |device| &device.default_stream)
}

/// Destroys the handle. The device closes once all that was made on it is gone too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_device_destroy(device: *mut hashaccel_device) {
    // SAFETY: the conventions.
    unsafe { destroy(device) }
}

/// Makes a stream, whose work may overlap that of the device's others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_stream_create(
    device: *const hashaccel_device,
    stream: *mut *mut hashaccel_stream,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe { create(stream, || Stream::new(&required(device, "device")?.device).map(Into::into)) }
}

/// Waits for the work queued so far, and returns a fault that it raised, once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_stream_wait(
    stream: *const hashaccel_stream,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe { stream_of(stream) }?.wait())
}

/// Destroys a stream. For a device's default stream it does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_stream_destroy(stream: *mut hashaccel_stream) {
    // SAFETY: the conventions.
    unsafe {
        if required(stream, "stream").is_ok_and(|stream| !stream.is_default) {
            destroy(stream);
        }
    }
}

/// # Safety
/// As for [`required`].
pub unsafe fn stream_of<'a>(stream: *const hashaccel_stream) -> Result<&'a Stream> {
    // SAFETY: the caller's promise.
    Ok(&unsafe { required(stream, "stream") }?.stream)
}
