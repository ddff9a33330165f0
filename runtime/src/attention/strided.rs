//! A tensor whose type is chosen at run time: the checks on its strides, and its way to the device.

use hashaccel_core::{DType, Result, Tensor, ensure, error};

use crate::array::{RawArray, zeroed_vec};
use crate::call::{Access, Call};

/// Stands for a copy on the device that a dry call does not make, and is aligned as that would be.
const NOWHERE: u64 = 64;

/// What a call does with a tensor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    Read,
    /// Writes every element.
    Write,
    /// Reads and writes it, or leaves some elements as they were.
    Update,
}

impl Usage {
    /// Of an output, which has `rows` if it is packed. Rows outside every sequence are left alone.
    pub fn of_output(rows: Option<u64>) -> Self {
        if rows.is_some() { Self::Update } else { Self::Write }
    }
}

/// Four axes over an array. A tensor of fewer axes has leading sizes of 1.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct RawTensor<'a> {
    pub array: RawArray<'a>,
    pub dtype: DType,
    pub shape: [u64; 4],
    /// In elements.
    pub strides: [i64; 4],
    /// The element of `array` that is `[0, 0, 0, 0]`.
    pub start: u64,
    /// Whether the array must hold the tensor and nothing else.
    pub exact: bool,
}

impl<'a> RawTensor<'a> {
    /// A tensor that fills its array, last axis fastest.
    pub fn packed(array: RawArray<'a>, dtype: DType, shape: [u64; 4]) -> Self {
        Self { array, dtype, shape, strides: packed_strides(shape), start: 0, exact: true }
    }

    /// The shape, with 1 for each axis along which one element repeats.
    pub(super) fn distinct_shape(&self) -> [u64; 4] {
        if self.shape.contains(&0) {
            return self.shape;
        }
        std::array::from_fn(|axis| if self.strides[axis] == 0 { 1 } else { self.shape[axis] })
    }

    pub(super) fn check_type(&self, name: &str, allowed: &[DType]) -> Result<()> {
        let names = || allowed.iter().map(|dtype| format!("{dtype:?}")).collect::<Vec<_>>();
        ensure!(
            allowed.contains(&self.dtype),
            InvalidArgument,
            "{name} is {:?}; it must be {}",
            self.dtype,
            names().join(" or ")
        );
        Ok(())
    }

    /// Checks that the shape is `[batch or 1, length]`.
    pub(super) fn check_per_entry(&self, name: &str, batch: u64, length: u64) -> Result<()> {
        ensure!(
            self.shape == [1, 1, batch, length] || self.shape == [1, 1, 1, length],
            InvalidArgument,
            "{name} has shape {:?}; it must be [{batch} or 1, {length}]",
            self.trimmed_shape(2)
        );
        Ok(())
    }

    /// The shape without the leading ones that pad it, down to `axes` axes.
    pub(super) fn trimmed_shape(&self, axes: usize) -> &[u64] {
        &self.shape[self.shape.iter().take(4 - axes).take_while(|&&size| size == 1).count()..]
    }

    /// The distinct elements of an integer tensor of up to two axes, last axis fastest. There are none
    /// unless it is a valid one in host memory.
    pub(super) fn host_integers(&self) -> impl Iterator<Item = i64> {
        let is_readable = self.array.driver.is_none()
            && [DType::I32, DType::I64].contains(&self.dtype)
            && self.array.address.is_multiple_of(self.dtype.bytes() as u64);
        let [.., rows, columns] = self.distinct_shape().map(|size| size as usize);
        let located = is_readable.then(|| self.locate("").ok()).flatten();
        located.filter(|(span, _)| span.bytes > 0).into_iter().flat_map(move |(_, tensor)| {
            // SAFETY: the host array's type, bounds and alignment were just checked.
            let element = move |row, column| unsafe { tensor.integer([0, 0, row, column]) };
            (0..rows).flat_map(move |row| (0..columns).map(move |column| element(row, column)))
        })
    }

    /// Checks the tensor against its array. Gives the bytes that it spans, and itself where it lies.
    /// Its type has been checked.
    pub(super) fn locate(&self, name: &str) -> Result<(RawArray<'a>, Tensor)> {
        let Self { array, dtype, shape, strides, start, exact } = *self;
        let size = dtype.bytes() as u64;
        let held = array.bytes / size;
        ensure!(
            !exact || (elements(shape) == Some(held) && array.bytes.is_multiple_of(size)),
            InvalidArgument,
            "{name} has shape {shape:?}, but its array has {} bytes, or {held} elements",
            array.bytes
        );
        if shape.contains(&0) {
            return Ok((array.part(name, 0..0)?, Tensor { dtype, ..Tensor::ABSENT }));
        }
        let reach = |axis: usize| (shape[axis] - 1) as i128 * strides[axis] as i128;
        let end = |side: fn(i128, i128) -> i128| {
            (0..4).fold(start as i128, |at, axis| at.saturating_add(side(reach(axis), 0)))
        };
        let (first, last) = (end(i128::min), end(i128::max));
        ensure!(
            first >= 0 && last < held as i128,
            InvalidArgument,
            "{name} has shape {shape:?} and strides {strides:?}, which reach elements {first} to \
             {last} of an array of {held}"
        );
        let strides = std::array::from_fn(|axis| if shape[axis] == 1 { 0 } else { strides[axis] });
        let tensor = Tensor { address: array.address + start * size, strides, dtype, reserved: 0 };
        Ok((array.part(name, first as u64 * size..(last as u64 + 1) * size)?, tensor))
    }

    /// Checks that the tensor has this shape and one of these types, and adds it to a call.
    pub(super) fn add_exactly(
        &self,
        call: &mut Call<'a>,
        name: &'static str,
        shape: &[u64],
        types: &[DType],
        usage: Usage,
    ) -> Result<Tensor> {
        self.check_type(name, types)?;
        let given = self.trimmed_shape(shape.len());
        ensure!(
            given == shape,
            InvalidArgument,
            "{name} has shape {given:?}; it must be {shape:?}"
        );
        self.add_last_axes(call, name, shape.len(), usage)
    }

    /// Adds a tensor of fewer axes. They are the last ones here, and the first for the device.
    pub(super) fn add_last_axes(
        &self,
        call: &mut Call<'a>,
        name: &'static str,
        axes: usize,
        usage: Usage,
    ) -> Result<Tensor> {
        let mut tensor = self.add_to(call, name, usage)?;
        tensor.strides.rotate_right(axes);
        Ok(tensor)
    }

    /// Adds the tensor to a call, and gives it as the device will see it. Its type has been checked.
    pub(super) fn add_to(
        &self,
        call: &mut Call<'a>,
        name: &'static str,
        usage: Usage,
    ) -> Result<Tensor> {
        let (span, tensor) = self.locate(name)?;
        let (size, shape) = (self.dtype.bytes() as u64, self.distinct_shape());
        let access = if usage == Usage::Read { Access::Read } else { Access::Write };
        if usage != Usage::Read && span.bytes > 0 {
            self.check_elements_are_distinct(name)?;
        }
        // Elements that overlap, as in a sliding window, can be more than can be counted.
        let packed_bytes = elements(shape).and_then(|count| count.checked_mul(size));
        let packed_bytes =
            packed_bytes.filter(|&bytes| bytes < span.bytes && call.must_stage(&span));
        let packed = packed_strides(shape);
        let strides = std::array::from_fn(|axis| if shape[axis] == 1 { 0 } else { packed[axis] });
        let at = move |address: u64| Tensor { address, strides, ..tensor };
        if call.is_dry && span.bytes > 0 && call.must_stage(&span) {
            call.admit(name, span, access, size)?;
            let whole = Tensor { address: NOWHERE + (tensor.address - span.address), ..tensor };
            return Ok(packed_bytes.map_or(whole, |_| at(NOWHERE)));
        }
        let Some(bytes) = packed_bytes else {
            let first = call.array(name, span, access, size)?;
            if usage == Usage::Update && span.bytes > 0 && call.must_stage(&span) {
                // SAFETY: the array is borrowed, and `first` is the call's own copy of it.
                unsafe { call.stream().upload(first, span.address as *const u8, span.bytes)? };
            }
            let address = if first == 0 { 0 } else { first + (tensor.address - span.address) };
            return Ok(Tensor { address, ..tensor });
        };

        // The host tensor has gaps. They are not the call's to read or write, and may be huge.
        call.admit(name, span, access, size)?;
        let mut copy = zeroed_vec::<u8>(bytes as usize)?;
        let host = copy.as_mut_ptr();
        if usage != Usage::Write {
            // SAFETY: `locate` checked the host's elements, and `copy` holds them packed.
            unsafe { copy_elements(shape, &tensor, &at(host as u64)) };
        }
        if usage == Usage::Read {
            // SAFETY: `copy` spans `bytes`.
            return unsafe { call.stage_input(host, bytes) }.map(at);
        }
        let device = call.stage_output(bytes, move |stream, device| {
            let host = copy.as_mut_ptr();
            // SAFETY: as for reading, and an output may be written.
            unsafe {
                stream.download(host, device, bytes)?;
                copy_elements(shape, &at(host as u64), &tensor);
            }
            Ok(())
        })?;
        if usage == Usage::Update {
            // SAFETY: both ends span `bytes`, and the call keeps `copy` until it ends.
            unsafe { call.stream().upload(device, host, bytes)? };
        }
        Ok(at(device))
    }

    /// Accepts the layouts in which each axis steps over all of the faster ones.
    fn check_elements_are_distinct(&self, name: &str) -> Result<()> {
        let mut axes: [_; 4] =
            std::array::from_fn(|i| (self.strides[i].unsigned_abs(), self.shape[i]));
        axes.sort_unstable();
        let mut spanned = 1;
        for (stride, size) in axes.into_iter().filter(|&(_, size)| size > 1) {
            if stride < spanned {
                let Self { shape, strides, .. } = self;
                return Err(error!(
                    InvalidArgument,
                    "{name} has shape {shape:?} and strides {strides:?}, by which its elements may overlap"
                ));
            }
            spanned += stride * (size - 1);
        }
        Ok(())
    }
}

/// The number of elements of a shape, unless that overflows.
pub(super) fn elements(shape: [u64; 4]) -> Option<u64> {
    if shape.contains(&0) { Some(0) } else { shape.into_iter().try_fold(1, u64::checked_mul) }
}

fn packed_strides(shape: [u64; 4]) -> [i64; 4] {
    let product = |sizes: &[u64]| sizes.iter().fold(1u64, |all, &size| all.saturating_mul(size));
    std::array::from_fn(|axis| product(&shape[axis + 1..]).min(i64::MAX as u64) as i64)
}

/// # Safety
/// Both tensors have this shape and lie apart in host memory, and `to` may be written.
unsafe fn copy_elements(shape: [u64; 4], from: &Tensor, to: &Tensor) {
    let [batch, heads, rows, columns] = shape.map(|size| size as usize);
    let run = if from.strides[3] == 1 && to.strides[3] == 1 { columns } else { 1 };
    for row in 0..batch * heads * rows {
        for column in (0..columns).step_by(run) {
            let index = [row / rows / heads, row / rows % heads, row % rows, column];
            let (source, target) = (from.at(index) as *const u8, to.at(index) as *mut u8);
            // SAFETY: the caller's promise.
            unsafe { target.copy_from_nonoverlapping(source, run * from.dtype.bytes()) };
        }
    }
}
