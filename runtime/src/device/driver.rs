//! An open device, behind its backend's table of C functions.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use bytemuck::Zeroable;
use hashaccel_core::op::{Operation, ReleaseBuffer};
use hashaccel_core::plugin::{Message, Open, PluginTable};
use hashaccel_core::{Address, Description, DeviceClass, Error, ErrorKind, Handle, Result, error};

use super::allocator::Lent;
use super::origin::Origin;
use crate::fork::{Mutex, Pass};
use crate::stream::Packing;

/// A backend, linked or loaded.
#[derive(Clone, Debug)]
pub struct Plugin {
    pub table: &'static PluginTable,
    /// The file that it was loaded from.
    pub path: Option<PathBuf>,
}

impl Plugin {
    pub fn describe(&self, ordinal: u32) -> Result<Option<Description>> {
        Origin::of(self.table).check()?;
        let mut description = blank_description();
        // SAFETY: both pointers are writable, and the description is headed by its size.
        checked(|text| unsafe { (self.table.describe)(ordinal, &mut description, text) })?;
        Ok((description.class.0 != 0).then_some(description))
    }

    /// # Safety
    /// As for `Backend::ask`.
    pub unsafe fn ask<O: Operation>(&self, mut op: O) -> Result<O> {
        Origin::of(self.table).check()?;
        let at = (&raw mut op).cast();
        // SAFETY: the caller's promise.
        checked(|text| unsafe { (self.table.ask)(O::CODE, at, text) })?;
        Ok(op)
    }
}

/// A device that is yet to be opened.
pub struct Request {
    pub plugin: Plugin,
    pub name: String,
    pub open: Open,
}

#[derive(Debug)]
pub struct Driver {
    pub plugin: Plugin,
    /// Such as `vulkan:0`, with any settings.
    pub name: String,
    pub description: Description,
    /// That of the default stream, which all openings share, as they do the backend's scratch.
    pub packing: Mutex<Weak<Mutex<Packing>>>,
    device: *mut c_void,
    failed: AtomicBool,
    /// The first `Internal` error. It may have come from a release, which reports nothing.
    first_fault: OnceLock<Error>,
    origin: Origin,
    /// The caller's, which the backend uses until it has closed.
    _allocator: Option<Lent>,
}

// SAFETY: `device` is a `Backend`, which is `Send` and `Sync`.
unsafe impl Send for Driver {}
// SAFETY: as for `Send`.
unsafe impl Sync for Driver {}

impl Driver {
    pub fn open(request: Request, allocator: Option<Lent>) -> Result<Self> {
        let Request { plugin, name, mut open } = request;
        let origin = Origin::of(plugin.table);
        origin.check()?;
        open.allocator = allocator.as_ref().map_or(open.allocator, Lent::functions);
        let (mut device, mut description) = (null_mut(), blank_description());
        // SAFETY: the pointers are valid, and the structs are headed by their sizes.
        checked(|text| unsafe { (plugin.table.open)(&open, &mut device, &mut description, text) })?;
        Ok(Self {
            plugin,
            name,
            description,
            packing: Mutex::default(),
            device,
            failed: AtomicBool::new(false),
            first_fault: OnceLock::new(),
            origin,
            _allocator: allocator,
        })
    }

    /// Whether host pointers are this device's addresses.
    pub fn is_host(&self) -> bool {
        self.description.class == DeviceClass::CPU
    }

    /// Whether the device has failed in a way that opening it again might mend.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    /// Submits `op`, and returns it with its outputs set.
    ///
    /// # Safety
    /// As for `Backend::submit`.
    pub unsafe fn submit<O: Operation>(&self, stream: Handle, mut op: O) -> Result<O> {
        let _pass = Pass::new();
        let (submit, at) = (self.plugin.table.submit, (&raw mut op).cast());
        // SAFETY: the caller's promise.
        self.call(|text| unsafe { submit(self.device, stream, O::CODE, at, text) })?;
        Ok(op)
    }

    /// # Safety
    /// The stream is alive.
    pub unsafe fn wait(&self, stream: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        self.call(|text| unsafe { (self.plugin.table.wait)(self.device, stream, text) })
    }

    fn call(&self, function: impl FnOnce(*mut Message) -> i32) -> Result<()> {
        self.origin.check().and_then(|()| checked(function)).map_err(|cause| {
            if matches!(cause.kind(), ErrorKind::DeviceFailed | ErrorKind::Internal) {
                self.failed.store(true, Relaxed);
            }
            if cause.kind() == ErrorKind::Internal {
                self.first_fault.get_or_init(|| cause.clone());
            }
            let first = self.first_fault.get().filter(|_| cause.kind() == ErrorKind::DeviceFailed);
            let earlier = first.map(|first| format!(" (earlier, {first})")).unwrap_or_default();
            Error::new(cause.kind(), format!("{}: {cause}{earlier}", self.name))
        })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if self.origin.is_here() {
            // SAFETY: all that was made on the device holds this driver, so none of it is left.
            unsafe { (self.plugin.table.close)(self.device) }
        }
    }
}

/// Device memory, with any contents at first.
#[derive(Debug)]
pub struct Allocation {
    pub driver: Arc<Driver>,
    pub address: Address,
    /// Unless it is the caller's, at least what was asked for, and a multiple of 16.
    pub bytes: u64,
    pub owner: Owner,
}

/// Who frees an [`Allocation`].
#[derive(Debug)]
pub enum Owner {
    Backend,
    Caller,
    /// The caller, by a loan that the backend knows of.
    Lender(Handle),
}

impl Allocation {
    pub fn new(driver: &Arc<Driver>, bytes: u64) -> Result<Self> {
        let rounded = bytes.max(1).checked_next_multiple_of(16).filter(|&n| n <= i64::MAX as u64);
        let bytes = rounded.ok_or_else(|| error!(OutOfMemory, "no device has {bytes} bytes"))?;
        let _pass = Pass::new();
        let (allocate, mut address) = (driver.plugin.table.allocate, 0);
        // SAFETY: the device is open, and the pointers are writable.
        driver.call(|text| unsafe { allocate(driver.device, bytes, &mut address, text) })?;
        Ok(Self { driver: driver.clone(), address, bytes, owner: Owner::Backend })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (driver, _pass) = (&*self.driver, Pass::new());
        match self.owner {
            _ if !driver.origin.is_here() => {}
            // SAFETY: the address came from this device, and is freed once.
            Owner::Backend => unsafe { (driver.plugin.table.free)(driver.device, self.address) },
            Owner::Caller => {}
            Owner::Lender(loan) => {
                // SAFETY: the loan came from this device, and ends once.
                let _ = unsafe { driver.submit(0, ReleaseBuffer { loan, ..Default::default() }) };
            }
        }
    }
}

fn blank_description() -> Description {
    Description { size: size_of::<Description>() as u64, ..Description::zeroed() }
}

fn checked(function: impl FnOnce(*mut Message) -> i32) -> Result<()> {
    let mut text = MaybeUninit::<Message>::zeroed();
    match function(text.as_mut_ptr()) {
        0 => Ok(()),
        // SAFETY: any bytes are a `Message`.
        code => Err(Error::new(ErrorKind::from_code(code), unsafe { text.assume_init() }.as_str())),
    }
}
