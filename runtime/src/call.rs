//! One call's arrays: the checks that all of them get, and carrying host arrays to a GPU and back.

use std::sync::atomic::AtomicU32;

use hashaccel_core::{Address, Result, ensure};
use smallvec::SmallVec;

use crate::Stream;
use crate::array::RawArray;
use crate::device::driver::{Allocation, Driver};
use crate::stream::report;

/// Whether a call reads or writes an array.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// The work that is left once the device is done: bringing one output back.
type Return<'a> = Box<dyn FnOnce(&Stream) -> Result<()> + 'a>;

pub struct Call<'a> {
    stream: &'a Stream,
    /// Inline, so that a table's call on device arrays allocates nothing.
    arrays: SmallVec<[(&'static str, RawArray<'a>, Access); 16]>,
    /// Whether any array is the host's, so that the call waits and reports its own faults.
    waits: bool,
    /// The stream's answer, once it has been asked.
    is_recording: Option<bool>,
    /// Whether it is only checked and described, so that no tensor is copied to the device.
    pub is_dry: bool,
    staged: Vec<Allocation>,
    returns: Vec<Return<'a>>,
}

impl<'a> Call<'a> {
    pub fn new(stream: &'a Stream) -> Self {
        Self {
            stream,
            arrays: SmallVec::new(),
            waits: false,
            is_recording: None,
            is_dry: false,
            staged: Vec::new(),
            returns: Vec::new(),
        }
    }

    pub fn stream(&self) -> &'a Stream {
        self.stream
    }

    /// Whether the call is only noted, to run later. That cannot change while it is made.
    pub fn is_recording(&mut self) -> Result<bool> {
        let answer = self.is_recording.map_or_else(|| self.stream.is_recording(), Ok)?;
        Ok(*self.is_recording.insert(answer))
    }

    /// Adds an array that is used whole, and gives its address on the device, or 0 if it is empty.
    pub fn array(
        &mut self,
        name: &'static str,
        array: RawArray<'a>,
        access: Access,
        alignment: u64,
    ) -> Result<Address> {
        self.admit(name, array, access, alignment)?;
        if array.bytes == 0 {
            return Ok(0);
        }
        if !self.must_stage(&array) {
            return Ok(array.address);
        }
        let (host, bytes) = (array.address, array.bytes);
        if access == Access::Read {
            // SAFETY: the array is borrowed.
            return unsafe { self.stage_input(host as *const u8, bytes) };
        }
        self.stage_output(bytes, move |stream, device| {
            // SAFETY: both ends span `bytes`, and an output may be written.
            unsafe { stream.download(host as *mut u8, device, bytes) }
        })
    }

    /// The same for an array that is both read and written.
    pub fn updated(
        &mut self,
        name: &'static str,
        array: RawArray<'a>,
        alignment: u64,
    ) -> Result<Address> {
        let device = self.array(name, array, Access::Write, alignment)?;
        if device != 0 && self.must_stage(&array) {
            // SAFETY: both ends span the array's bytes.
            unsafe { self.stream.upload(device, array.address as *const u8, array.bytes)? };
        }
        Ok(device)
    }

    /// Refuses an array now that [`admit`](Self::admit) would refuse later.
    pub fn check(
        &mut self,
        name: &'static str,
        array: RawArray<'a>,
        access: Access,
        alignment: u64,
    ) -> Result<()> {
        let admitted = self.arrays.len();
        self.admit(name, array, access, alignment).map(|()| self.arrays.truncate(admitted))
    }

    /// Checks an array's device and alignment, and that it and the call's outputs do not overlap.
    pub fn admit(
        &mut self,
        name: &'static str,
        array: RawArray<'a>,
        access: Access,
        alignment: u64,
    ) -> Result<()> {
        match array.driver {
            Some(driver) => check_device(name, driver, self.stream)?,
            None if self.waits => {}
            None => {
                ensure!(
                    !self.is_recording()?,
                    Unsupported,
                    "{name} is host memory, so the call cannot be recorded; pass a buffer"
                );
                self.waits = true;
            }
        }
        if array.bytes == 0 {
            return Ok(());
        }
        check_address(name, &array)?;
        ensure!(
            array.address.is_multiple_of(alignment),
            InvalidArgument,
            "{name} is misaligned: it must start at a multiple of {alignment} bytes"
        );
        for (other_name, other, other_access) in &self.arrays {
            ensure!(
                (access, *other_access) == (Access::Read, Access::Read) || !array.overlaps(other),
                InvalidArgument,
                "{name} overlaps {other_name}; an output needs memory of its own"
            );
        }
        self.arrays.push((name, array, access));
        Ok(())
    }

    /// Whether the device cannot reach the array where it is.
    pub fn must_stage(&self, array: &RawArray<'_>) -> bool {
        array.driver.is_none() && !self.stream.driver().is_host()
    }

    /// Copies host bytes to the device, for the length of the call.
    ///
    /// # Safety
    /// `host` can be read for `bytes`, which is not zero.
    pub unsafe fn stage_input(&mut self, host: *const u8, bytes: u64) -> Result<Address> {
        let device = self.allocate(bytes)?;
        // SAFETY: the caller's promise, and the allocation spans `bytes`.
        unsafe { self.stream.upload(device, host, bytes)? };
        Ok(device)
    }

    /// Makes room for an output on the device. If the call runs, `bring_back` gets its address.
    pub fn stage_output(
        &mut self,
        bytes: u64,
        bring_back: impl FnOnce(&Stream, Address) -> Result<()> + 'a,
    ) -> Result<Address> {
        let device = self.allocate(bytes)?;
        self.returns.push(Box::new(move |stream| bring_back(stream, device)));
        Ok(device)
    }

    /// Submits the call's work, which cannot raise a fault.
    pub fn run(self, submit: impl FnOnce() -> Result<()>) -> Result<()> {
        submit()?;
        self.complete()
    }

    /// Submits the call's work, with a word for its faults.
    pub fn run_with_faults(self, submit: impl FnOnce(Address) -> Result<()>) -> Result<()> {
        let stream = self.stream;
        if !self.waits {
            return stream.with_faults(submit);
        }
        // The call has a word of its own, so that it reports no other thread's fault.
        if stream.driver().is_host() {
            let faults = AtomicU32::new(0);
            self.run(|| submit(faults.as_ptr() as Address))?;
            return report(faults.into_inner());
        }
        let faults = Allocation::new(stream.driver(), 4)?;
        // SAFETY: the word is this call's own.
        unsafe { stream.zero(faults.address, 4)? };
        self.run(|| submit(faults.address))?;
        // SAFETY: as above.
        report(unsafe { stream.read_word(faults.address)? })
    }

    fn complete(self) -> Result<()> {
        if self.waits {
            self.stream.finish()?;
        }
        self.returns.into_iter().try_for_each(|bring_back| bring_back(self.stream))
    }

    /// Device memory, for the length of the call. If that is recorded, the stream keeps it.
    pub fn allocate(&mut self, bytes: u64) -> Result<Address> {
        let memory = Allocation::new(self.stream.driver(), bytes)?;
        let address = memory.address;
        if self.is_recording()? {
            self.stream.retire(memory);
        } else {
            self.staged.push(memory);
        }
        Ok(address)
    }
}

/// Refuses bytes at a null pointer, which a wrapped buffer can name, and a backend takes as absent.
pub fn check_address(name: &str, array: &RawArray<'_>) -> Result<()> {
    ensure!(array.address != 0 || array.bytes == 0, InvalidArgument, "{name} is at address 0");
    Ok(())
}

/// Refuses an argument that belongs to another device than the stream does.
pub fn check_device(name: &str, owner: &Driver, stream: &Stream) -> Result<()> {
    let driver: &Driver = stream.driver();
    let twice = if owner.name == driver.name { ", opened separately" } else { "" };
    ensure!(
        std::ptr::eq(owner, driver),
        InvalidArgument,
        "{name} is on {}, but the call is on {}{twice}",
        owner.name,
        driver.name
    );
    Ok(())
}
