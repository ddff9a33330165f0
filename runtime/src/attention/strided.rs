//! A tensor whose type is chosen at run time: the checks on its strides, and its way to the device.

use hashaccel_core::{DType, Result, Tensor, ensure, error};

use crate::array::{RawArray, zeroed_vec};
use crate::call::{Access, Call};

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

    /// Adds the tensor to a call, and gives it as the device will see it. Its type has been checked.
    pub(super) fn add_to(
        &self,
        call: &mut Call<'a>,
        name: &'static str,
        access: Access,
    ) -> Result<Tensor> {
        let (span, tensor) = self.locate(name)?;
        let (size, shape) = (self.dtype.bytes() as u64, self.distinct_shape());
        if access == Access::Write && span.bytes > 0 {
            self.check_elements_are_distinct(name)?;
        }
        // Elements that overlap, as in a sliding window, can be more than can be counted.
        let packed_bytes = elements(shape).and_then(|count| count.checked_mul(size));
        let Some(bytes) =
            packed_bytes.filter(|&bytes| bytes < span.bytes && call.must_stage(&span))
        else {
            let first = call.array(name, span, access, size)?;
            let address = if first == 0 { 0 } else { first + (tensor.address - span.address) };
            return Ok(Tensor { address, ..tensor });
        };

        // The host tensor has gaps. They are not the call's to read or write, and may be huge.
        call.admit(name, span, access, size)?;
        let mut copy = zeroed_vec::<u8>(bytes as usize)?;
        let packed = packed_strides(shape);
        let strides = std::array::from_fn(|axis| if shape[axis] == 1 { 0 } else { packed[axis] });
        let at = move |address: u64| Tensor { address, strides, ..tensor };
        let address = match access {
            // SAFETY: `locate` checked the host's elements, and `copy` holds them packed.
            Access::Read => unsafe {
                copy_elements(shape, &tensor, &at(copy.as_mut_ptr() as u64));
                call.stage_input(copy.as_ptr(), bytes)?
            },
            Access::Write => call.stage_output(bytes, move |stream, device| {
                let host = copy.as_mut_ptr();
                // SAFETY: as for reading, and an output may be written.
                unsafe {
                    stream.download(host, device, bytes)?;
                    copy_elements(shape, &at(host as u64), &tensor);
                }
                Ok(())
            })?,
        };
        Ok(at(address))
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
