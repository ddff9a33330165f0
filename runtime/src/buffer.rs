//! Arrays in a device's memory.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;
use hashaccel_core::op::{Api, WrapBuffer};
use hashaccel_core::{Result, ensure, error};

use crate::array::{RawArray, zeroed_vec};
use crate::call::{check_address, check_device};
use crate::device::driver::{Allocation, Owner};
use crate::sealed::Sealed;
use crate::{Element, OnDevice, Sink, Source, Stream};

/// An array in a device's memory. Calls that take only buffers queue their work, and do not wait.
///
/// A buffer is read and written on the stream that it was made with. Once dropped, it is freed after
/// the work queued on it.
///
/// ```
/// use hashaccel::{Buffer, Device, Set};
///
/// let device = Device::auto()?;
/// let keys = Buffer::from_slice(&device, &[4u32, 4, 5])?;
/// let new: Buffer<bool> = Set::new(&device)?.insert(&keys)?;
/// assert_eq!(new.to_vec()?, [true, false, true]);
/// # Ok::<(), hashaccel::Error>(())
/// ```
pub struct Buffer<T> {
    memory: Allocation,
    stream: Stream,
    len: usize,
    /// Whether its stream was recording when it was made.
    is_recorded: bool,
    element: PhantomData<T>,
}

/// Recorded work writes a call's results at every run, even those that the caller had no use for.
impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        if self.is_recorded {
            let Allocation { ref driver, address, bytes, .. } = self.memory;
            let owner = std::mem::replace(&mut self.memory.owner, Owner::Caller);
            self.stream.retire(Allocation { driver: driver.clone(), address, bytes, owner });
        }
    }
}

/// A part of a [`Buffer`], for a call to read.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a, T>(RawArray<'a>, PhantomData<&'a [T]>);

/// A part of a [`Buffer`], for a call to write.
#[derive(Debug)]
pub struct SliceMut<'a, T>(RawArray<'a>, PhantomData<&'a mut [T]>);

impl<T: Element> Buffer<T> {
    /// A buffer of `len` zeros.
    pub fn zeros(stream: &impl AsRef<Stream>, len: usize) -> Result<Self> {
        let buffer = Self::unwritten(stream.as_ref(), len)?;
        // SAFETY: these are the allocation's own bytes.
        unsafe { buffer.stream.zero(buffer.memory.address, buffer.memory.bytes)? };
        Ok(buffer)
    }

    /// A copy of `values`. Like every call on a host array, it waits.
    pub fn from_slice(stream: &impl AsRef<Stream>, values: &[T]) -> Result<Self> {
        let mut buffer = Self::unwritten(stream.as_ref(), values.len())?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    pub(crate) fn unwritten(stream: &Stream, len: usize) -> Result<Self> {
        let memory = Allocation::new(stream.driver(), Self::bytes_of(len)?)?;
        let is_recorded = stream.is_recording()?;
        Ok(Self { memory, stream: stream.clone(), len, is_recorded, element: PhantomData })
    }

    /// Borrows the caller's `len` elements at a CUDA device pointer, or on the CPU at a host pointer.
    ///
    /// # Safety
    /// The parts that calls are given are the device's memory, and hold valid elements if they are
    /// read. Until those calls' work is done, they stay allocated, and other work on them is ordered
    /// with it.
    pub unsafe fn from_address(
        stream: &impl AsRef<Stream>,
        address: u64,
        len: usize,
    ) -> Result<Self> {
        let (stream, bytes) = (stream.as_ref().clone(), Self::bytes_of(len)?);
        ensure!(
            address.checked_add(bytes).is_some(),
            InvalidArgument,
            "{bytes} bytes at {address:#x} would end past the last address"
        );
        let memory =
            Allocation { driver: stream.driver().clone(), address, bytes, owner: Owner::Caller };
        Ok(Self { memory, stream, len, is_recorded: false, element: PhantomData })
    }

    /// Borrows `len` elements of the caller's `VkBuffer`, from the byte at `offset` on.
    ///
    /// # Safety
    /// As for [`from_address`](Self::from_address). The buffer is of the device, and is bound. Its size
    /// is a multiple of 4 that covers the elements, and its usage includes `SHADER_DEVICE_ADDRESS`,
    /// `STORAGE_BUFFER`, `TRANSFER_SRC` and `TRANSFER_DST`.
    pub unsafe fn from_vulkan(
        stream: &impl AsRef<Stream>,
        buffer: u64,
        offset: u64,
        len: usize,
    ) -> Result<Self> {
        ensure!(buffer != 0, InvalidArgument, "the VkBuffer is null");
        let (stream, bytes) = (stream.as_ref().clone(), Self::bytes_of(len)?);
        let wrap =
            WrapBuffer { api: Api::VULKAN, raw: buffer, offset, bytes, ..Default::default() };
        // SAFETY: the caller's promise.
        let WrapBuffer { address, loan, .. } = unsafe { stream.submit(wrap)? };
        let memory = Allocation {
            driver: stream.driver().clone(),
            address,
            bytes,
            owner: Owner::Lender(loan),
        };
        Ok(Self { memory, stream, len, is_recorded: false, element: PhantomData })
    }

    fn bytes_of(len: usize) -> Result<u64> {
        let size = size_of::<T>();
        let bytes = (len as u64).checked_mul(size as u64);
        bytes.ok_or_else(|| error!(OutOfMemory, "no device has {len} times {size} bytes"))
    }

    /// Where the caller's own kernels find it: a CUDA device pointer, a `VkDeviceAddress`, or a host
    /// pointer. Their work must be done before the buffer is dropped.
    pub fn address(&self) -> u64 {
        self.memory.address
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Copies `values` to the elements from `start` on, and waits.
    pub fn write(&mut self, start: usize, values: &[T]) -> Result<()> {
        let part = self.part(start..start.saturating_add(values.len()))?;
        // SAFETY: the buffer is borrowed uniquely.
        unsafe { write(&self.stream, part, bytemuck::cast_slice(values)) }
    }

    /// [Waits](Stream::wait), and copies the elements from `start` on to `values`, even if it then
    /// returns a fault.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()>
    where
        T: Pod,
    {
        let part = self.part(start..start.saturating_add(values.len()))?;
        read(&self.stream, part, bytemuck::cast_slice_mut(values))
    }

    /// [Waits](Stream::wait), and copies the buffer to the host. After a fault, call it again.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let (whole, mut bits) = (self.part(..)?, zeroed_vec::<T::Bits>(self.len)?);
        // SAFETY: `bits` has as many zeroed bytes as the buffer, and any bytes are valid for it.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(bits.as_mut_ptr().cast(), whole.bytes as usize)
        };
        read(&self.stream, whole, bytes)?;
        ensure!(
            bits.iter().all(T::is_valid_bit_pattern),
            InvalidArgument,
            "the buffer does not hold valid values; wait for the stream that writes it first"
        );
        let mut bits = ManuallyDrop::new(bits);
        // SAFETY: `T::Bits` has the layout of `T`, and every element is a valid `T`.
        Ok(unsafe { Vec::from_raw_parts(bits.as_mut_ptr().cast(), bits.len(), bits.capacity()) })
    }

    /// The elements in `range`, for a call to read.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        Ok(Slice(self.part(range)?, PhantomData))
    }

    /// The elements in `range`, for a call to write.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        Ok(SliceMut(self.part(range)?, PhantomData))
    }

    fn whole(&self) -> RawArray<'_> {
        let bytes = self.len as u64 * size_of::<T>() as u64;
        RawArray::device(&self.memory.driver, self.memory.address, bytes)
    }

    fn part(&self, range: impl RangeBounds<usize>) -> Result<RawArray<'_>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        ensure!(
            start <= end && end <= self.len,
            InvalidArgument,
            "the range {start}..{end} is not within a buffer of {} elements",
            self.len
        );
        let size = size_of::<T>() as u64;
        self.whole().part("the range", start as u64 * size..end as u64 * size)
    }
}

/// Copies `from` to a device's array of the same size, and waits.
///
/// # Safety
/// `to` may be written.
pub unsafe fn write(stream: &Stream, to: RawArray<'_>, from: &[u8]) -> Result<()> {
    check_copy(stream, &to, from)?;
    if !from.is_empty() {
        // SAFETY: the ends are of one size, as just checked.
        unsafe { stream.upload(to.address, from.as_ptr(), to.bytes)? };
    }
    stream.finish()
}

/// Copies a device's array to `to`, of the same size, and then reports the stream's faults.
pub fn read(stream: &Stream, from: RawArray<'_>, to: &mut [u8]) -> Result<()> {
    check_copy(stream, &from, to)?;
    if !to.is_empty() {
        // SAFETY: the ends are of one size, as just checked.
        unsafe { stream.read(to.as_mut_ptr(), from.address, from.bytes)? };
    }
    stream.wait()
}

fn check_copy(stream: &Stream, device: &RawArray<'_>, host: &[u8]) -> Result<()> {
    let driver = device.driver.ok_or_else(|| error!(InvalidArgument, "a copy needs a buffer"))?;
    let host = host.into_raw();
    ensure!(
        device.bytes == host.bytes,
        InvalidArgument,
        "a copy has {} bytes on the device and {} on the host",
        device.bytes,
        host.bytes
    );
    check_address("the copy", device)?;
    ensure!(!device.overlaps(&host), InvalidArgument, "the two ends of the copy overlap");
    check_device("the buffer", driver, stream)
}

impl<T> Sealed for &Buffer<T> {}
impl<'a, T: Element> Source<'a, T> for &'a Buffer<T> {
    type Place = OnDevice;

    fn into_raw(self) -> RawArray<'a> {
        self.whole()
    }
}

impl<T> Sealed for Slice<'_, T> {}
impl<'a, T: Element> Source<'a, T> for Slice<'a, T> {
    type Place = OnDevice;

    fn into_raw(self) -> RawArray<'a> {
        self.0
    }
}

impl<T> Sealed for &mut Buffer<T> {}
impl<'a, T: Element> Sink<'a, T> for &'a mut Buffer<T> {
    fn into_raw(self) -> RawArray<'a> {
        self.whole()
    }
}

impl<T> Sealed for SliceMut<'_, T> {}
impl<'a, T: Element> Sink<'a, T> for SliceMut<'a, T> {
    fn into_raw(self) -> RawArray<'a> {
        self.0
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = &self.memory.driver.name;
        f.debug_struct("Buffer").field("device", device).field("len", &self.len).finish()
    }
}
