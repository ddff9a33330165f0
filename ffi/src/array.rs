//! Buffers, and the arrays and tensors that calls take.

use std::ffi::c_void;
use std::ptr::null;

use hashaccel_core::{DType, Result, ensure, error};
use runtime::raw::{self, RawArray, RawTensor};
use runtime::{Buffer, Source, Stream};

use crate::boundary::{
    check_flags, create, destroy, guard, hashaccel_status, plain_data, required,
};
use crate::device::{hashaccel_stream, stream_of};

/// IEEE single precision.
pub const HASHACCEL_F32: u32 = 1;
/// IEEE half precision.
pub const HASHACCEL_F16: u32 = 2;
/// The upper half of a float.
pub const HASHACCEL_BF16: u32 = 3;
/// int32_t.
pub const HASHACCEL_I32: u32 = 4;
/// int64_t.
pub const HASHACCEL_I64: u32 = 5;
/// A byte, true unless it is zero.
pub const HASHACCEL_BOOL: u32 = 6;
/// double.
pub const HASHACCEL_F64: u32 = 7;
/// uint32_t.
pub const HASHACCEL_U32: u32 = 8;
/// uint64_t.
pub const HASHACCEL_U64: u32 = 9;
/// int8_t.
pub const HASHACCEL_I8: u32 = 10;
/// uint8_t.
pub const HASHACCEL_U8: u32 = 11;
/// int16_t.
pub const HASHACCEL_I16: u32 = 12;
/// uint16_t.
pub const HASHACCEL_U16: u32 = 13;

const _: () = assert!(
    HASHACCEL_F32 == DType::F32.0
        && HASHACCEL_F16 == DType::F16.0
        && HASHACCEL_BF16 == DType::BF16.0
        && HASHACCEL_I32 == DType::I32.0
        && HASHACCEL_I64 == DType::I64.0
        && HASHACCEL_BOOL == DType::BOOL.0
        && HASHACCEL_F64 == DType::F64.0
        && HASHACCEL_U32 == DType::U32.0
        && HASHACCEL_U64 == DType::U64.0
        && HASHACCEL_I8 == DType::I8.0
        && HASHACCEL_U8 == DType::U8.0
        && HASHACCEL_I16 == DType::I16.0
        && HASHACCEL_U16 == DType::U16.0
);

/// For hashaccel_tensor.flags: `strides` and `start` are given.
pub const HASHACCEL_TENSOR_STRIDED: u32 = 1;

/// Memory on a device.
pub struct hashaccel_buffer(pub(crate) Buffer<u8>);

/// Bytes in a buffer or in host memory. All zero means that the array is not given.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_array {
    /// The buffer, or NULL for host memory.
    pub buffer: *const hashaccel_buffer,
    /// The host memory, which must be writable if the array is an output; or NULL for a buffer.
    pub host: *const c_void,
    /// The array's first byte, from the start of either.
    pub offset: u64,
    /// The array's length in bytes.
    pub bytes: u64,
}

/// An array with a type and a shape. All zero means that the tensor is not given.
///
/// For attention the axes are [batch, head, position, feature], and fewer name the last ones.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_tensor {
    /// The memory, aligned for the type. Without strides the tensor fills it, last axis fastest.
    pub array: hashaccel_array,
    /// HASHACCEL_F32, or another of the types.
    pub dtype: u32,
    /// The number of axes, up to 4.
    pub rank: u32,
    /// The size of each axis.
    pub shape: [u64; 4],
    /// The elements from one index to the next on each axis: any numbers, for an input.
    pub strides: [i64; 4],
    /// The element of the array at which every index is 0.
    pub start: u64,
    /// HASHACCEL_TENSOR_STRIDED, or 0.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

plain_data!(hashaccel_array = 32, hashaccel_tensor = 120);

impl hashaccel_array {
    /// The array, if it is given.
    ///
    /// # Safety
    /// Its buffer or its host memory is valid for `'a`.
    pub unsafe fn get<'a>(&self, name: &str) -> Result<Option<RawArray<'a>>> {
        let Self { buffer, host, offset, bytes } = *self;
        let end = offset.checked_add(bytes).filter(|&end| end <= i64::MAX as u64);
        let end = end.ok_or_else(|| {
            error!(InvalidArgument, "{name} has an impossible offset of {offset} and {bytes} bytes")
        })?;
        let whole = match (buffer.is_null(), host.is_null()) {
            (true, true) if bytes == 0 => return Ok(None),
            (true, false) => {
                check_host(name, host, end)?;
                // SAFETY: the caller's promise.
                unsafe { RawArray::host(host.cast_mut().cast(), end) }
            }
            // SAFETY: the caller's promise.
            (false, true) => unsafe { required(buffer, name)? }.0.into_raw(),
            _ => {
                return Err(error!(
                    InvalidArgument,
                    "{name} must have either a buffer or host memory"
                ));
            }
        };
        whole.part(name, offset..end).map(Some)
    }

    /// The same for an array that must be given, though a null pointer may stand for no bytes.
    ///
    /// # Safety
    /// As for [`Self::get`].
    pub unsafe fn get_or_empty<'a>(&self, name: &str, stream: &'a Stream) -> Result<RawArray<'a>> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.get(name)? }.unwrap_or(RawArray::empty(stream)))
    }
}

impl hashaccel_tensor {
    /// The tensor, if it is given.
    ///
    /// # Safety
    /// As for [`hashaccel_array::get`].
    pub unsafe fn get<'a>(&self, name: &str, stream: &'a Stream) -> Result<Option<RawTensor<'a>>> {
        if bytemuck::bytes_of(self).iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        check_flags(name, self.flags, self.reserved, HASHACCEL_TENSOR_STRIDED)?;
        let rank = self.rank as usize;
        ensure!(rank <= 4, InvalidArgument, "{name} has a rank of {rank}; it must be at most 4");
        ensure!(
            (rank..4).all(|axis| self.shape[axis] == 0 && self.strides[axis] == 0),
            InvalidArgument,
            "{name} has sizes or strides past its rank of {rank}; set rank to the number of axes"
        );
        let (mut shape, mut strides) = ([1; 4], [0; 4]);
        shape[4 - rank..].copy_from_slice(&self.shape[..rank]);
        strides[4 - rank..].copy_from_slice(&self.strides[..rank]);
        // SAFETY: the caller's promise.
        let packed = RawTensor::packed(
            unsafe { self.array.get_or_empty(name, stream)? },
            DType(self.dtype),
            shape,
        );
        if self.flags & HASHACCEL_TENSOR_STRIDED != 0 {
            return Ok(Some(RawTensor { strides, start: self.start, exact: false, ..packed }));
        }
        ensure!(
            strides == [0; 4] && self.start == 0,
            InvalidArgument,
            "{name} has strides or a start, but not the flag HASHACCEL_TENSOR_STRIDED"
        );
        Ok(Some(packed))
    }

    /// The same for a tensor that must be given.
    ///
    /// # Safety
    /// As for [`hashaccel_array::get`].
    pub unsafe fn require<'a>(&self, name: &str, stream: &'a Stream) -> Result<RawTensor<'a>> {
        // SAFETY: the caller's promise.
        unsafe { self.get(name, stream)? }
            .ok_or_else(|| error!(InvalidArgument, "{name} is not given"))
    }
}

/// An array in host memory.
#[unsafe(no_mangle)]
pub extern "C" fn hashaccel_host_array(host: *const c_void, bytes: u64) -> hashaccel_array {
    hashaccel_array { buffer: null(), host, offset: 0, bytes }
}

/// An array in a buffer.
#[unsafe(no_mangle)]
pub extern "C" fn hashaccel_buffer_array(
    buffer: *const hashaccel_buffer,
    offset: u64,
    bytes: u64,
) -> hashaccel_array {
    hashaccel_array { buffer, host: null(), offset, bytes }
}

/// Makes a buffer on the stream's device, and queues setting it to zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_buffer_create(
    stream: *const hashaccel_stream,
    bytes: u64,
    buffer: *mut *mut hashaccel_buffer,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(buffer, || Buffer::zeros(stream_of(stream)?, bytes as usize).map(hashaccel_buffer))
    }
}

/// Copies from the host to a buffer, and waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_buffer_write(
    stream: *const hashaccel_stream,
    buffer: *mut hashaccel_buffer,
    offset: u64,
    host: *const c_void,
    bytes: u64,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let (device, host) = ends_of_copy(buffer, offset, host, bytes)?;
        raw::write(stream_of(stream)?, device, &*host)
    })
}

/// Waits as hashaccel_stream_wait does, and copies from a buffer to the host even after a fault.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_buffer_read(
    stream: *const hashaccel_stream,
    buffer: *const hashaccel_buffer,
    offset: u64,
    host: *mut c_void,
    bytes: u64,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let (device, host) = ends_of_copy(buffer, offset, host, bytes)?;
        raw::read(stream_of(stream)?, device, &mut *host)
    })
}

/// Frees a buffer once the work queued on it is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_buffer_destroy(buffer: *mut hashaccel_buffer) {
    // SAFETY: the conventions.
    unsafe { destroy(buffer) }
}

/// Refuses host memory that no object could have.
fn check_host(name: &str, host: *const c_void, bytes: u64) -> Result<()> {
    ensure!(
        bytes <= i64::MAX as u64 && (host as u64).checked_add(bytes).is_some(),
        InvalidArgument,
        "{name} has {bytes} bytes at {host:p}, which would end past the last address"
    );
    Ok(())
}

/// # Safety
/// `buffer` is null, or valid for `'a`.
unsafe fn ends_of_copy<'a>(
    buffer: *const hashaccel_buffer,
    offset: u64,
    host: *const c_void,
    bytes: u64,
) -> Result<(RawArray<'a>, *mut [u8])> {
    // SAFETY: the caller's promise.
    let whole = unsafe { required(buffer, "buffer")? }.0.into_raw();
    let device = whole.part("the copy", offset..offset.saturating_add(bytes))?;
    ensure!(!host.is_null() || bytes == 0, InvalidArgument, "host is null");
    check_host("host", host, bytes)?;
    let start = if bytes == 0 { std::ptr::dangling_mut() } else { host.cast_mut().cast() };
    Ok((device, std::ptr::slice_from_raw_parts_mut(start, bytes as usize)))
}
