//! The arrays that calls take and return, on the host or on a device.

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{CheckedBitPattern, NoUninit, Zeroable};
use hashaccel_core::{Address, DType, Result, ensure, error};

use crate::device::driver::Driver;
use crate::sealed::Sealed;
use crate::{Buffer, Stream};

/// What an array can hold: `bool`, or any [plain data](bytemuck::Pod).
pub trait Element: NoUninit + CheckedBitPattern + Zeroable {}

impl<T: NoUninit + CheckedBitPattern + Zeroable> Element for T {}

/// The types of ids, lengths and offsets: `i64` and `i32`.
pub trait Id: Element + Sealed {
    #[doc(hidden)]
    const DTYPE: DType;
}

impl Sealed for i32 {}
impl Id for i32 {
    const DTYPE: DType = DType::I32;
}

impl Sealed for i64 {}
impl Id for i64 {
    const DTYPE: DType = DType::I64;
}

/// Where an array lives, which decides the type of a call's results.
pub trait Place: Copy + Sealed {
    /// An owned array in this place.
    type Array<T: Element>;

    /// An array for a call to fill.
    #[doc(hidden)]
    fn allocate<T: Element>(stream: &Stream, len: usize) -> Result<Self::Array<T>>;

    #[doc(hidden)]
    fn as_sink<T: Element>(array: &mut Self::Array<T>) -> RawArray<'_>;

    #[doc(hidden)]
    fn truncate<T: Element>(array: &mut Self::Array<T>, len: usize);
}

/// Host memory: results are `Vec`s.
#[derive(Clone, Copy, Debug)]
pub enum Host {}

/// A device's memory: results are [`Buffer`]s.
#[derive(Clone, Copy, Debug)]
pub enum OnDevice {}

impl Sealed for Host {}
impl Place for Host {
    type Array<T: Element> = Vec<T>;

    fn allocate<T: Element>(_: &Stream, len: usize) -> Result<Vec<T>> {
        zeroed_vec(len)
    }

    fn as_sink<T: Element>(array: &mut Vec<T>) -> RawArray<'_> {
        Sink::into_raw(array)
    }

    fn truncate<T: Element>(array: &mut Vec<T>, len: usize) {
        array.truncate(len);
    }
}

impl Sealed for OnDevice {}
impl Place for OnDevice {
    type Array<T: Element> = Buffer<T>;

    fn allocate<T: Element>(stream: &Stream, len: usize) -> Result<Buffer<T>> {
        Buffer::unwritten(stream, len)
    }

    fn as_sink<T: Element>(array: &mut Buffer<T>) -> RawArray<'_> {
        Sink::into_raw(array)
    }

    fn truncate<T: Element>(array: &mut Buffer<T>, len: usize) {
        array.truncate(len);
    }
}

/// An array that a call reads: `&[T]`, `&[T; N]`, `&Vec<T>`, `&Buffer<T>` or [`Slice`](crate::Slice).
pub trait Source<'a, T>: Sealed {
    /// Where it lives.
    type Place: Place;

    #[doc(hidden)]
    fn into_raw(self) -> RawArray<'a>;
}

/// An array that a call writes, of exactly the length needed: `&mut [T]`, `&mut [T; N]`,
/// `&mut Vec<T>`, `&mut Buffer<T>` or [`SliceMut`](crate::SliceMut).
pub trait Sink<'a, T>: Sealed {
    #[doc(hidden)]
    fn into_raw(self) -> RawArray<'a>;
}

macro_rules! host_arrays {
    ($($array:ty $(where $length:ident)?,)*) => {$(
        impl<T $(, const $length: usize)?> Sealed for &$array {}
        impl<'a, T: Element $(, const $length: usize)?> Source<'a, T> for &'a $array {
            type Place = Host;

            fn into_raw(self) -> RawArray<'a> {
                // SAFETY: the borrow lasts for `'a`, and a source is only read.
                unsafe { RawArray::host(self.as_ptr().cast_mut().cast(), size_of_val(&self[..]) as u64) }
            }
        }

        impl<T $(, const $length: usize)?> Sealed for &mut $array {}
        impl<'a, T: Element $(, const $length: usize)?> Sink<'a, T> for &'a mut $array {
            fn into_raw(self) -> RawArray<'a> {
                let bytes = size_of_val(&self[..]) as u64;
                // SAFETY: the unique borrow lasts for `'a`.
                unsafe { RawArray::host(self.as_mut_ptr().cast(), bytes) }
            }
        }
    )*};
}

host_arrays! {
    [T],
    [T; N] where N,
    Vec<T>,
}

/// Borrowed bytes on the host or on a device.
///
/// It does not know whether they may be written, so the calls that take one as an output are `unsafe`.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct RawArray<'a> {
    /// The device that holds them, or `None` for the host.
    pub(crate) driver: Option<&'a Driver>,
    pub(crate) address: Address,
    pub(crate) bytes: u64,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> RawArray<'a> {
    /// # Safety
    /// The bytes can be read for `'a`, and nothing else writes them.
    pub unsafe fn host(start: *mut u8, bytes: u64) -> Self {
        Self { driver: None, address: start as Address, bytes, borrow: PhantomData }
    }

    pub(crate) fn device(driver: &'a Driver, address: Address, bytes: u64) -> Self {
        Self { driver: Some(driver), address, bytes, borrow: PhantomData }
    }

    /// No bytes, on the stream's device, so that a call does not wait on their account.
    pub fn empty(stream: &'a Stream) -> Self {
        Self::device(stream.driver(), 0, 0)
    }

    /// Whether they share a byte. The CPU's buffers are host memory too.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let on_host = |array: &Self| array.driver.is_none_or(Driver::is_host);
        self.address.max(other.address)
            < (self.address + self.bytes).min(other.address + other.bytes)
            && on_host(self) == on_host(other)
    }

    /// A part of it. Errors call the array `name`.
    pub fn part(self, name: &str, bytes: Range<u64>) -> Result<Self> {
        ensure!(
            bytes.start <= bytes.end && bytes.end <= self.bytes,
            InvalidArgument,
            "{name} needs bytes {bytes:?} of its array, which has {}",
            self.bytes
        );
        Ok(Self { address: self.address + bytes.start, bytes: bytes.end - bytes.start, ..self })
    }
}

/// `vec![0; len]`, but a failed allocation is an error.
pub(crate) fn zeroed_vec<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let failed = || {
        error!(OutOfMemory, "could not allocate {len} times {} bytes on the host", size_of::<T>())
    };
    let layout = Layout::array::<T>(len).map_err(|_| failed())?;
    if layout.size() == 0 {
        return Ok((0..len).map(|_| T::zeroed()).collect());
    }
    // SAFETY: the size is not zero.
    let start = unsafe { alloc::alloc_zeroed(layout) };
    if start.is_null() {
        return Err(failed());
    }
    #[cfg(target_os = "linux")]
    ask_for_huge_pages(start, layout.size());
    // SAFETY: the memory has the layout of `len` elements, and zero is a valid `T`.
    Ok(unsafe { Vec::from_raw_parts(start.cast(), len, len) })
}

/// On small pages, first touching a large result can cost as much as computing it.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(start: *mut u8, bytes: usize) {
    const HUGE: usize = 2 << 20;
    let skipped = start.addr().next_multiple_of(HUGE) - start.addr();
    if bytes >= 2 * HUGE {
        let (start, bytes) = (start.wrapping_add(skipped), (bytes - skipped) / HUGE * HUGE);
        // SAFETY: this advice changes no memory's contents, and may be refused.
        unsafe { libc::madvise(start.cast(), bytes, libc::MADV_HUGEPAGE) };
    }
}
