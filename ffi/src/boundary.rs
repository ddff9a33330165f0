//! Statuses and messages, and the one wrapper that keeps errors and panics from crossing into C.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytemuck::Pod;
use hashaccel_core::plugin::panic_text;
use hashaccel_core::{ErrorKind, Result, ensure, error, sized};

/// Zero for success, or what went wrong. Later releases may add codes.
pub type hashaccel_status = i32;

/// The call succeeded.
pub const HASHACCEL_OK: hashaccel_status = 0;
/// An argument is not allowed.
pub const HASHACCEL_INVALID_ARGUMENT: hashaccel_status = 1;
/// The device, or this release, lacks the feature or is past one of its limits.
pub const HASHACCEL_UNSUPPORTED: hashaccel_status = 2;
/// An allocation failed. Every table still holds what it held.
pub const HASHACCEL_OUT_OF_MEMORY: hashaccel_status = 3;
/// A fixed table refused some rows. Every output was still written.
pub const HASHACCEL_TABLE_FULL: hashaccel_status = 4;
/// The device, its driver or its plugin is absent or could not be opened.
pub const HASHACCEL_UNAVAILABLE: hashaccel_status = 5;
/// The device or its driver failed while working.
pub const HASHACCEL_DEVICE_FAILED: hashaccel_status = 6;
/// A fault in hashaccel or in a plugin.
pub const HASHACCEL_INTERNAL: hashaccel_status = 7;
/// A file could not be read or written.
pub const HASHACCEL_IO: hashaccel_status = 8;
/// A file is not a snapshot, or not as it was saved.
pub const HASHACCEL_DAMAGED: hashaccel_status = 9;

const _: () = assert!(
    HASHACCEL_INVALID_ARGUMENT == ErrorKind::InvalidArgument as i32
        && HASHACCEL_UNSUPPORTED == ErrorKind::Unsupported as i32
        && HASHACCEL_OUT_OF_MEMORY == ErrorKind::OutOfMemory as i32
        && HASHACCEL_TABLE_FULL == ErrorKind::TableFull as i32
        && HASHACCEL_UNAVAILABLE == ErrorKind::Unavailable as i32
        && HASHACCEL_DEVICE_FAILED == ErrorKind::DeviceFailed as i32
        && HASHACCEL_INTERNAL == ErrorKind::Internal as i32
        && HASHACCEL_IO == ErrorKind::Io as i32
        && HASHACCEL_DAMAGED == ErrorKind::Damaged as i32
);

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn hashaccel_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The message of the last call that failed on this thread, valid until the next one does. Never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn hashaccel_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs the body of a function.
pub fn guard(body: impl FnOnce() -> Result<()>) -> hashaccel_status {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        Err(error!(Internal, "hashaccel panicked: {}", panic_text(&*panic)))
    });
    let Err(error) = result else { return HASHACCEL_OK };
    let _ = LAST_ERROR.try_with(|message| message.replace(c_string(error.message())));
    error.kind() as hashaccel_status
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

/// # Safety
/// `pointer` is null, or valid for `'a`.
pub unsafe fn required<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    ensure!(pointer.is_aligned(), InvalidArgument, "{name} is misaligned");
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or_else(|| error!(InvalidArgument, "{name} is null"))
}

/// # Safety
/// `pointer` is null, or text that ends in a zero byte and is valid for `'a`.
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: the caller's promise.
    unsafe { required(pointer, name).map(|_| CStr::from_ptr(pointer)) }
}

/// A struct of the header.
pub trait Plain: Pod {
    /// Its size in the release that introduced it. No program has a header with a shorter one.
    const FIRST_SIZE: u64;
}

/// Reads a struct that is headed by its size.
///
/// # Safety
/// As for [`sized::read`].
pub unsafe fn read<T: Plain>(pointer: *const T, name: &str) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe { check_size(pointer, name).and_then(|()| sized::read(pointer, name)) }
}

/// The same, with the defaults for null.
///
/// # Safety
/// As for [`sized::read`].
pub unsafe fn optional<T: Plain>(pointer: *const T, name: &str) -> Result<T> {
    // SAFETY: the caller's promise.
    if pointer.is_null() { Ok(T::zeroed()) } else { unsafe { read(pointer, name) } }
}

/// Fills in a struct that is headed by its size.
///
/// # Safety
/// As for [`sized::write`].
pub unsafe fn write<T: Plain>(pointer: *mut T, value: &T, name: &str) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { check_size(pointer, name).and_then(|()| sized::write(pointer, value, name)) }
}

/// Catches the size of a pointer given for the size of a struct, which would drop its fields unseen.
///
/// # Safety
/// `pointer` is null, or readable for 8 bytes.
pub unsafe fn check_size<T: Plain>(pointer: *const T, name: &str) -> Result<()> {
    // SAFETY: the caller's promise.
    let size = unsafe { sized::stated_size(pointer, name)? } as u64;
    ensure!(
        size >= T::FIRST_SIZE,
        InvalidArgument,
        "{name}.size is {size}; set it to the size of the struct, which is at least {}",
        T::FIRST_SIZE
    );
    Ok(())
}

/// A field whose flag says whether it is given. Without the flag it is a mistake to set it.
pub fn flagged<T: Default + PartialEq>(flag: u32, value: T, name: &str) -> Result<Option<T>> {
    ensure!(
        flag != 0 || value == T::default(),
        InvalidArgument,
        "{name} is set, but not the flag that says so"
    );
    Ok((flag != 0).then_some(value))
}

/// Refuses the flags that this release does not know, and a reserved field that is in use.
pub fn check_flags(name: &str, flags: u32, reserved: u32, known: u32) -> Result<()> {
    ensure!(reserved == 0, Unsupported, "{name}.reserved is {reserved}; this release needs 0");
    ensure!(
        flags & !known == 0,
        Unsupported,
        "{name}.flags is {flags:#x}; this release knows {known:#x}"
    );
    Ok(())
}

/// Gives a number to a caller who wants it.
///
/// # Safety
/// `out` is null or writable.
pub unsafe fn give(out: *mut u64, number: u64) {
    if !out.is_null() {
        // SAFETY: the caller's promise.
        unsafe { out.write_unaligned(number) };
    }
}

/// The body of a function that makes a handle.
///
/// # Safety
/// `out` is null or writable.
pub unsafe fn create<T>(out: *mut *mut T, make: impl FnOnce() -> Result<T>) -> hashaccel_status {
    guard(|| {
        ensure!(!out.is_null(), InvalidArgument, "the pointer for the new handle is null");
        let handle = Box::into_raw(Box::new(make()?));
        // SAFETY: the caller's promise.
        unsafe { out.write_unaligned(handle) };
        Ok(())
    })
}

/// # Safety
/// `handle` is null, or came from [`create`] and is not used again.
pub unsafe fn destroy<T>(handle: *mut T) {
    if !handle.is_null() && handle.is_aligned() {
        // SAFETY: the caller's promise.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(unsafe { Box::from_raw(handle) })));
    }
}

/// Lets structs of integers and pointers be copied as bytes. Each size is written as that of the first
/// release, plus what later ones have added.
macro_rules! plain_data {
    ($($name:ty = $first:literal $(+ $added:literal)*),* $(,)?) => {$(
        // The size is the sum of the fields' sizes, and part of the ABI.
        const _: () = assert!(size_of::<$name>() == $first $(+ $added)*);
        impl $crate::boundary::Plain for $name {
            const FIRST_SIZE: u64 = $first;
        }
        // SAFETY: any bytes are valid integers and raw pointers, and the size shows no padding.
        unsafe impl bytemuck::Zeroable for $name {}
        // SAFETY: as for `Zeroable`.
        unsafe impl bytemuck::Pod for $name {}
    )*};
}
pub(crate) use plain_data;
