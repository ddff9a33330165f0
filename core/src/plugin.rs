//! A [`Backend`] as a table of C functions, which is how the runtime calls it, linked or loaded.
//!
//! Only integers, pointers and C functions cross. Each side frees what it allocated. A function that
//! can fail returns 0, or an [`ErrorKind`](crate::ErrorKind) after it has filled in the [`Message`].

use alloc::boxed::Box;
use alloc::string::String;
use core::any::Any;
use core::ffi::{CStr, c_char, c_void};
use core::marker::PhantomData;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::foreign::{Allocator, Vulkan};
use crate::{
    Address, Backend, Description, Handle, OpenOptions, Result, Text, ensure, error, op, sized,
};

/// The version of [`PluginTable`]. New operations and new fields at the end do not change it.
pub const ABI_VERSION: u64 = 1;

/// The one symbol that a plugin exports: an [`Entry`].
pub const ENTRY_SYMBOL: &str = "hashaccel_plugin";

/// Returns the plugin's table, which lives for ever.
pub type Entry = unsafe extern "C" fn() -> *const PluginTable;

/// Room for the text of an error.
pub type Message = Text<2048>;

/// The argument of [`PluginTable::open`].
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Open {
    /// The size of this struct.
    pub size: u64,
    /// Which of the backend's devices.
    pub ordinal: u64,
    /// Its [`Settings`](crate::Settings).
    pub settings: Text<256>,
    /// [`OpenOptions::allocator`], or all zero.
    pub allocator: Allocator,
    /// [`OpenOptions::vulkan`], or all zero.
    pub vulkan: Vulkan,
}

impl Default for Open {
    /// All zero, but for the size.
    fn default() -> Self {
        Self { size: size_of::<Self>() as u64, ..bytemuck::Zeroable::zeroed() }
    }
}

/// The methods of [`Backend`]. A `device` is what `open` gave.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PluginTable {
    /// The size of this struct.
    pub size: u64,
    /// [`ABI_VERSION`].
    pub abi_version: u64,
    /// The backend's name in lowercase letters, digits and `_`, ended by a zero byte.
    pub name: *const c_char,
    /// [`Backend::describe`]. Past the last device, `description` is left as it was.
    pub describe:
        unsafe extern "C" fn(ordinal: u32, description: *mut Description, *mut Message) -> i32,
    /// [`Backend::open`].
    pub open: unsafe extern "C" fn(
        *const Open,
        device: *mut *mut c_void,
        description: *mut Description,
        *mut Message,
    ) -> i32,
    /// Drops the backend.
    pub close: unsafe extern "C" fn(device: *mut c_void),
    /// [`Backend::allocate`].
    pub allocate:
        unsafe extern "C" fn(device: *mut c_void, bytes: u64, *mut Address, *mut Message) -> i32,
    /// [`Backend::free`].
    pub free: unsafe extern "C" fn(device: *mut c_void, Address),
    /// [`Backend::submit`], of an [`Operation`](op::Operation)'s code and struct.
    pub submit: unsafe extern "C" fn(
        device: *mut c_void,
        stream: Handle,
        code: u32,
        op: *mut c_void,
        *mut Message,
    ) -> i32,
    /// [`Backend::wait`].
    pub wait: unsafe extern "C" fn(device: *mut c_void, stream: Handle, *mut Message) -> i32,
    /// [`Backend::ask`].
    pub ask: unsafe extern "C" fn(code: u32, op: *mut c_void, *mut Message) -> i32,
}

// SAFETY: `name` points to constant text, and the rest are functions.
unsafe impl Sync for PluginTable {}
// SAFETY: as for `Sync`.
unsafe impl Send for PluginTable {}

/// Makes the [`PluginTable`] of a [`Backend`], in a crate that has `std`:
/// `pub static PLUGIN: PluginTable = plugin_table!(c"name", Type);`
///
/// A panic in the backend becomes an error that keeps its text, and closes that device. The backend
/// is then asked only to release what it holds.
#[macro_export]
macro_rules! plugin_table {
    ($name:expr, $backend:ty) => {{
        struct Unwind;
        impl $crate::plugin::Catch for Unwind {
            fn catch<T>(work: impl FnOnce() -> T) -> ::std::thread::Result<T> {
                ::std::panic::catch_unwind(::std::panic::AssertUnwindSafe(work))
            }
        }
        $crate::plugin::PluginTable::of::<$backend, Unwind>($name)
    }};
}

/// Exports a static [`PluginTable`] from a `cdylib`, which makes that a plugin.
#[macro_export]
macro_rules! export_plugin {
    ($table:path) => {
        /// The plugin's entry point.
        #[unsafe(no_mangle)]
        pub extern "C" fn hashaccel_plugin() -> *const $crate::plugin::PluginTable {
            &$table
        }
    };
}

/// `catch_unwind`, which this crate cannot name.
#[doc(hidden)]
pub trait Catch {
    fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Box<dyn Any + Send>>;
}

/// The text that a panic was raised with.
#[doc(hidden)]
pub fn panic_text(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

impl PluginTable {
    #[doc(hidden)]
    pub const fn of<B: Backend, C: Catch>(name: &'static CStr) -> Self {
        Self {
            size: size_of::<Self>() as u64,
            abi_version: ABI_VERSION,
            name: name.as_ptr(),
            describe: Device::<B, C>::describe,
            open: Device::<B, C>::open,
            close: Device::<B, C>::close,
            allocate: Device::<B, C>::allocate,
            free: Device::<B, C>::free,
            submit: Device::<B, C>::submit,
            wait: Device::<B, C>::wait,
            ask: Device::<B, C>::ask,
        }
    }
}

/// What a `device` pointer points to. Its functions trust their pointers as the table's caller must.
struct Device<B, C> {
    backend: B,
    panicked: AtomicBool,
    catch: PhantomData<C>,
}

/// What a backend is called for. It still releases after a panic, or the process would lose the
/// memory of its tables for good.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Work,
    Release,
}

impl Purpose {
    fn of(code: u32) -> Self {
        use op::{DestroyPlan, DestroyStream, DestroyTable, Operation, ReleaseBuffer};
        match code {
            DestroyPlan::CODE | DestroyStream::CODE | DestroyTable::CODE | ReleaseBuffer::CODE => {
                Self::Release
            }
            _ => Self::Work,
        }
    }
}

impl<B: Backend, C: Catch> Device<B, C> {
    fn caught(work: impl FnOnce() -> Result<()>, on_panic: impl FnOnce()) -> Result<()> {
        C::catch(work).unwrap_or_else(|payload| {
            on_panic();
            let text = panic_text(&*payload);
            Err(error!(
                Internal,
                "the backend panicked: {text}; report it, and open the device again"
            ))
        })
    }

    unsafe fn with(
        device: *mut c_void,
        purpose: Purpose,
        work: impl FnOnce(&B) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: `device` came from `open`, and has not been closed.
        let this = unsafe { &*device.cast::<Self>() };
        ensure!(
            purpose == Purpose::Release || !this.panicked.load(Relaxed),
            DeviceFailed,
            "the device was closed by an earlier panic in its backend; open it again"
        );
        Self::caught(|| work(&this.backend), || this.panicked.store(true, Relaxed))
    }

    unsafe extern "C" fn describe(ordinal: u32, out: *mut Description, text: *mut Message) -> i32 {
        let describe = || match B::describe(ordinal)? {
            // SAFETY: `out` is headed by its size.
            Some(description) => unsafe { sized::write(out, &description, "description") },
            None => Ok(()),
        };
        // SAFETY: `text` is writable.
        unsafe { status(Self::caught(describe, || ()), text) }
    }

    unsafe extern "C" fn open(
        open: *const Open,
        device: *mut *mut c_void,
        out: *mut Description,
        text: *mut Message,
    ) -> i32 {
        // SAFETY: `open` and `out` are headed by their sizes, and `device` is writable.
        let open = || unsafe {
            let open = sized::read(open, "open")?;
            let ordinal = u32::try_from(open.ordinal).unwrap_or(u32::MAX);
            let (backend, description) = B::open(OpenOptions {
                allocator: open.allocator.allocate.map(|_| open.allocator),
                vulkan: (open.vulkan.device != 0).then_some(open.vulkan),
                ..OpenOptions::new(ordinal, open.settings.as_str())
            })?;
            sized::write(out, &description, "description")?;
            let this = Self { backend, panicked: AtomicBool::new(false), catch: PhantomData };
            device.write(Box::into_raw(Box::new(this)).cast());
            Ok(())
        };
        // SAFETY: `text` is writable.
        unsafe { status(Self::caught(open, || ()), text) }
    }

    unsafe extern "C" fn close(device: *mut c_void) {
        // SAFETY: `device` came from `open`, and is closed once.
        let this = unsafe { Box::from_raw(device.cast::<Self>()) };
        let _ = C::catch(|| drop(this));
    }

    unsafe extern "C" fn allocate(
        device: *mut c_void,
        bytes: u64,
        address: *mut Address,
        text: *mut Message,
    ) -> i32 {
        // SAFETY: `device` is open, and the other pointers are writable.
        unsafe {
            let allocate = |backend: &B| backend.allocate(bytes).map(|at| address.write(at));
            status(Self::with(device, Purpose::Work, allocate), text)
        }
    }

    unsafe extern "C" fn free(device: *mut c_void, address: Address) {
        // SAFETY: the caller keeps the rules of `Backend::free`.
        let _ = unsafe {
            Self::with(device, Purpose::Release, |backend| {
                backend.free(address);
                Ok(())
            })
        };
    }

    unsafe extern "C" fn submit(
        device: *mut c_void,
        stream: Handle,
        code: u32,
        op: *mut c_void,
        text: *mut Message,
    ) -> i32 {
        // SAFETY: the caller keeps the rules of `Backend::submit`.
        unsafe {
            let submit =
                |backend: &B| op::dispatch(code, op.cast(), &mut |op| backend.submit(stream, op));
            status(Self::with(device, Purpose::of(code), submit), text)
        }
    }

    unsafe extern "C" fn ask(code: u32, op: *mut c_void, text: *mut Message) -> i32 {
        // SAFETY: the caller keeps the rules of `Backend::ask`.
        unsafe {
            let ask = || op::dispatch(code, op.cast(), &mut |op| B::ask(op));
            status(Self::caught(ask, || ()), text)
        }
    }

    unsafe extern "C" fn wait(device: *mut c_void, stream: Handle, text: *mut Message) -> i32 {
        // SAFETY: the caller keeps the rules of `Backend::wait`.
        unsafe { status(Self::with(device, Purpose::Work, |backend| backend.wait(stream)), text) }
    }
}

/// # Safety
/// `text` is writable.
unsafe fn status(result: Result<()>, text: *mut Message) -> i32 {
    let Err(error) = result else { return 0 };
    // SAFETY: the caller's promise.
    unsafe { text.write(Message::new(error.message())) };
    error.kind() as i32
}
