//! The interface between the runtime and a kind of device.

use alloc::vec::Vec;

use bytemuck::{Pod, Zeroable};

use crate::foreign::{Allocator, Vulkan};
use crate::op::Op;
use crate::{Result, Text, ensure, error};

/// A byte's place in a device's memory. Adding to it moves within an allocation. Zero is "none".
pub type Address = u64;

/// A table, plan or stream that a backend owns. Zero is "none", or the default stream.
pub type Handle = u64;

/// One open device. Every method may be called from several threads at once.
///
/// The runtime checks every argument before it calls a backend, which therefore reports only what a
/// caller cannot foresee. It frees or destroys all that it made before it drops the backend.
pub trait Backend: Send + Sync + Sized + 'static {
    /// Describes the device with this ordinal, or gives `None` past the last. The fastest is 0.
    ///
    /// A backend with no device at all fails with the reason, and with what to install.
    fn describe(ordinal: u32) -> Result<Option<Description>>;

    /// Opens a device, and describes it as the settings left it. An unknown setting is an error.
    fn open(options: OpenOptions<'_>) -> Result<(Self, Description)>;

    /// Allocates `bytes`, a positive multiple of 16, at a multiple of 64, with any contents.
    fn allocate(&self, bytes: u64) -> Result<Address>;

    /// Frees an allocation once the work queued so far, on any stream, is done.
    ///
    /// # Safety
    /// `address` came from [`allocate`](Self::allocate), and is not used again.
    unsafe fn free(&self, address: Address);

    /// Queues an operation behind the stream's earlier ones. Its output fields are set on return.
    ///
    /// Operations on one table or plan take effect in the order of their submission, even from
    /// different streams. Ordering other memory between streams is up to the program.
    ///
    /// An operation that fails with `OutOfMemory` leaves its table or plan as it was. One that stops
    /// half way fails with `DeviceFailed`.
    ///
    /// # Safety
    /// The stream and the operation's handles are alive, its addresses span what its fields say, and
    /// it keeps the rules in its documentation. While an operation that changes a table or plan is
    /// being submitted, no other operation on that object is.
    unsafe fn submit(&self, stream: Handle, op: Op<'_>) -> Result<()>;

    /// Returns once the stream's work is done.
    ///
    /// # Safety
    /// The stream is alive.
    unsafe fn wait(&self, stream: Handle) -> Result<()>;

    /// Answers an operation that needs no open device.
    ///
    /// # Safety
    /// The operation keeps the rules in its documentation.
    unsafe fn ask(op: Op<'_>) -> Result<()> {
        Err(op.unsupported())
    }
}

/// Which device to open, and how.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct OpenOptions<'a> {
    /// Which of the backend's devices.
    pub ordinal: u32,
    /// The rest of its name.
    pub settings: Settings<'a>,
    pub(crate) allocator: Option<Allocator>,
    pub(crate) vulkan: Option<Vulkan>,
}

impl<'a> OpenOptions<'a> {
    /// These, and the defaults for the rest.
    pub fn new(ordinal: u32, settings: &'a str) -> Self {
        Self { ordinal, settings: Settings(settings), ..Self::default() }
    }

    /// Where all device memory is to come from. Only the backend `cuda` is given one.
    pub fn allocator(&self) -> Option<Allocator> {
        self.allocator
    }

    /// The device to use in place of the ordinal's. Only the backend `vulkan` is given one.
    pub fn vulkan(&self) -> Option<Vulkan> {
        self.vulkan
    }
}

/// The broad kind of a device, by which `auto` ranks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct DeviceClass(pub u32);

impl DeviceClass {
    /// The host's own processors. Such a device's addresses are host pointers.
    pub const CPU: Self = Self(1);
    /// Graphics or compute hardware.
    pub const GPU: Self = Self(2);
    /// A GPU driver that runs on the host's processors, such as lavapipe.
    pub const SOFTWARE_GPU: Self = Self(3);
}

/// What a device is.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Description {
    /// The size of this struct.
    pub size: u64,
    /// Its broad kind.
    pub class: DeviceClass,
    /// Zero.
    pub reserved: u32,
    /// The bytes of memory that it has, or 0 if that is unknown.
    pub memory: u64,
    /// Its name and driver, for people.
    pub label: Text<256>,
    /// [`Settings`] that each select other code than the default, separated by spaces. The
    /// conformance suite runs once more for each.
    pub variants: Text<256>,
}

impl Description {
    /// A description with these fields.
    pub fn new(class: DeviceClass, memory: u64, label: &str, variants: &str) -> Self {
        let (label, variants) = (Text::new(label), Text::new(variants));
        Self { size: size_of::<Self>() as u64, class, reserved: 0, memory, label, variants }
    }
}

/// The part of a device's name that is its backend's to read: `isa=avx2/threads=1`, or nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings<'a>(pub &'a str);

impl<'a> Settings<'a> {
    /// The last value given for each of `keys`. Any other key is an error.
    pub fn values<const N: usize>(self, keys: [&str; N]) -> Result<[Option<&'a str>; N]> {
        let mut values = [None; N];
        for setting in self.0.split('/').filter(|setting| !setting.is_empty()) {
            let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
            let place = keys.iter().position(|&known| known == key).ok_or_else(|| {
                let known = if N == 0 { Vec::from(["none"]) } else { Vec::from(keys) };
                error!(
                    InvalidArgument,
                    "the device has no setting `{key}`; it has: {}",
                    known.join(", ")
                )
            })?;
            ensure!(
                !value.is_empty(),
                InvalidArgument,
                "the setting `{key}` needs `=` and a value"
            );
            values[place] = Some(value);
        }
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::Settings;

    #[test]
    fn settings_are_read_by_key() {
        let values = Settings("b=1/a=x/b=2").values(["a", "b", "c"]);
        assert_eq!(values, Ok([Some("x"), Some("2"), None]));
    }

    #[test]
    fn a_bad_setting_is_named() {
        let message = |text| Settings(text).values(["isa", "threads"]).unwrap_err();
        assert!(message("is=1").message().ends_with("`is`; it has: isa, threads"));
        assert!(message("isa").message().contains("`isa` needs"));
    }
}
