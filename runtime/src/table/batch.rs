//! The arrays of one call on rows: their checks, and packing them into the whole words that backends
//! take.

use bytemuck::Zeroable;
use hashaccel_core::op::{self, MAX_WIDTH, Pack, Unpack};
use hashaccel_core::{Address, DType, Result, ensure, error};
use smallvec::SmallVec;

use super::{RawColumn, RawKeys, RowMask};
use crate::Stream;
use crate::array::RawArray;
use crate::call::{Access, Call};
use crate::fork::MutexGuard;
use crate::stream::{Loan, Packing};

/// The number of ids or row numbers that an `i32` can hold.
pub const I32_IDS: u64 = 1 << 31;

/// What becomes of nulls in keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nulls {
    /// They count as zeros.
    Zeros,
    /// A key has a bit for each column, after its fields.
    Bits,
}

/// A batch's keys and mask, as a backend takes them.
#[derive(Clone, Copy)]
pub struct PackedKeys {
    pub address: Address,
    /// The bytes of a key, before its padding.
    pub bytes: u64,
    /// The rows to look up.
    pub mask: op::RowMask,
    /// The rows that take part.
    pub given: op::RowMask,
}

/// The arrays of one call, each with an element per row.
pub struct Batch<'a> {
    pub call: Call<'a>,
    pub rows: u64,
    /// What errors call the array that gave `rows`.
    first: &'static str,
    /// The stream's reserved memory for packed rows, and the bytes of it in use.
    reserved: Option<(MutexGuard<'a, Packing>, u64)>,
    /// Whether that may be used.
    may_lock: bool,
    /// The scratch that it has allocated.
    loan: Loan<'a>,
    /// The padded outputs, to be unpacked once they are written.
    unpacks: SmallVec<[Unpack; 2]>,
}

impl<'a> Batch<'a> {
    /// A batch with the rows of the array that errors call `first`.
    pub fn new(stream: &'a Stream, first: &'static str, rows: u64) -> Self {
        let (call, loan, unpacks) = (Call::new(stream), Loan::new(stream), SmallVec::new());
        Self { call, rows, first, reserved: None, may_lock: true, loan, unpacks }
    }

    /// The batch of a call that has locked its table already. It leaves the stream's reserved memory
    /// alone, since other calls lock that before their table.
    pub fn under_lock(stream: &'a Stream, first: &'static str, rows: u64) -> Self {
        Self { may_lock: false, ..Self::new(stream, first, rows) }
    }

    /// The same call, whose next arrays have other rows.
    pub fn with_rows(self, first: &'static str, rows: u64) -> Self {
        Self { first, rows, ..self }
    }

    /// A batch with the rows of these keys, whose shape it checks.
    pub fn of(stream: &'a Stream, keys: &RawKeys<'_>) -> Result<Self> {
        let (columns, most) = (keys.columns(), Pack::MAX_COLUMNS);
        ensure!(
            (1..=most).contains(&columns.len()),
            InvalidArgument,
            "keys has {} columns; it must have 1 to {most}",
            columns.len()
        );
        let rows = keys.rows();
        for (number, &RawColumn { array: RawArray { bytes, .. }, width, .. }) in
            columns.iter().enumerate()
        {
            let name = || match keys {
                RawKeys::One(_) => "keys".into(),
                RawKeys::Columns(_) => format!("key column {number}"),
            };
            ensure!(width > 0, InvalidArgument, "a row of {} has no bytes", name());
            ensure!(
                bytes.is_multiple_of(width),
                InvalidArgument,
                "{} has {bytes} bytes, which is not a whole number of {width}-byte keys",
                name()
            );
            ensure!(
                bytes / width == rows,
                InvalidArgument,
                "{} has {} rows, but key column 0 has {rows}",
                name(),
                bytes / width
            );
        }
        check_width("a key", keys.width())?;
        Ok(Self::new(stream, "keys", rows))
    }

    /// The keys that [`of`](Self::of) checked, and the mask. With `complete`, the mask also leaves out
    /// the rows that have a null.
    pub fn keys(
        &mut self,
        keys: &RawKeys<'a>,
        nulls: Nulls,
        mask: Option<RowMask<'a>>,
        complete: bool,
    ) -> Result<PackedKeys> {
        let (given, columns) = (self.mask("mask", mask)?, keys.columns());
        let null_bits = nulls == Nulls::Bits;
        let bytes = keys.width() + null_bits as u64 * keys.null_bytes();
        check_width("a key, with its bits for nulls,", bytes)?;
        if let ([RawColumn { array, width, validity: None }], Nulls::Zeros) = (columns, nulls) {
            let address = self.input("keys", Some(*array), *width)?;
            return Ok(PackedKeys { address, bytes, mask: given, given });
        }
        let mut inputs = [op::Column::zeroed(); Pack::MAX_COLUMNS];
        for (input, column) in inputs.iter_mut().zip(columns) {
            *input = op::Column {
                address: self.call.array("keys", column.array, Access::Read, 1)?,
                bytes: column.width,
                validity: self.mask("validity", column.validity)?,
            };
        }
        let packed_bytes = padded(bytes);
        let pack = Pack {
            null_bits: null_bits.into(),
            mask: given,
            packed: self.scratch(packed_bytes)?,
            complete: if complete && keys.is_nullable() { self.scratch(1)? } else { 0 },
            ..Default::default()
        };
        self.pack(&inputs[..columns.len()], packed_bytes, pack)?;
        let mask = if pack.complete == 0 { given } else { byte_mask(pack.complete) };
        Ok(PackedKeys { address: pack.packed, bytes, mask, given })
    }

    /// Keys or values to read.
    pub fn input(
        &mut self,
        name: &'static str,
        array: Option<RawArray<'a>>,
        width: u64,
    ) -> Result<Address> {
        let address = self.data(name, array, width, Access::Read)?;
        if address == 0 || padded(width) == width {
            return Ok(address);
        }
        let column = op::Column { address, bytes: width, validity: byte_mask(0) };
        let pack = Pack { packed: self.scratch(padded(width))?, ..Default::default() };
        self.pack(&[column], padded(width), pack)?;
        Ok(pack.packed)
    }

    /// Keys or values to write.
    pub fn output(
        &mut self,
        name: &'static str,
        array: Option<RawArray<'a>>,
        width: u64,
    ) -> Result<Address> {
        let out = self.data(name, array, width, Access::Write)?;
        if out == 0 || padded(width) == width {
            return Ok(out);
        }
        let packed = self.scratch(padded(width))?;
        let rows = self.rows;
        self.unpacks.push(Unpack { rows, bytes: width, packed, out, ..Default::default() });
        Ok(packed)
    }

    /// An output of flags.
    pub fn flags(&mut self, name: &'static str, array: Option<RawArray<'a>>) -> Result<Address> {
        self.numbers(name, array, 1, Access::Write)
    }

    /// An output of ids.
    pub fn ids(&mut self, ids: Option<(RawArray<'a>, DType)>) -> Result<(Address, DType)> {
        let Some((array, dtype)) = ids else { return Ok((0, DType::I64)) };
        Ok((self.numbers("ids", Some(array), id_bytes(dtype)?, Access::Write)?, dtype))
    }

    /// An array that is aligned wherever it lies.
    pub fn numbers(
        &mut self,
        name: &'static str,
        array: Option<RawArray<'a>>,
        width: u64,
        access: Access,
    ) -> Result<Address> {
        let Some(array) = array else { return Ok(0) };
        self.check_rows(name, &array, width)?;
        self.call.array(name, array, access, width)
    }

    /// Numbers to read and write.
    pub fn updated(
        &mut self,
        name: &'static str,
        array: RawArray<'a>,
        width: u64,
    ) -> Result<Address> {
        self.check_rows(name, &array, width)?;
        self.call.updated(name, array, width)
    }

    /// Keys or values as they are. They are only bytes, so on the host they may lie anywhere.
    pub fn data(
        &mut self,
        name: &'static str,
        array: Option<RawArray<'a>>,
        width: u64,
        access: Access,
    ) -> Result<Address> {
        let Some(array) = array else { return Ok(0) };
        self.check_rows(name, &array, width)?;
        let alignment = match width {
            _ if array.driver.is_none() || padded(width) != width => 1,
            8 => 8,
            _ => 4,
        };
        self.call.array(name, array, access, alignment)
    }

    pub fn mask(&mut self, name: &'static str, mask: Option<RowMask<'a>>) -> Result<op::RowMask> {
        let Some(RowMask { array, first_bit: Some(first_bit) }) = mask else {
            return self.numbers(name, mask.map(|mask| mask.array), 1, Access::Read).map(byte_mask);
        };
        let (first_byte, first_bit) =
            if self.rows == 0 { (0, 0) } else { (first_bit / 8, first_bit % 8) };
        let used =
            array.part(name, first_byte..first_byte + (first_bit + self.rows).div_ceil(8))?;
        let address = self.call.array(name, used, Access::Read, 1)?;
        Ok(op::RowMask { address, is_bitmap: 1, first_bit: first_bit as u32 })
    }

    /// Memory for `width` bytes a row, until the call ends: the stream's, if enough is reserved.
    pub fn scratch(&mut self, width: u64) -> Result<Address> {
        let (bytes, stream) = (scratch_bytes(self.rows, width)?, self.call.stream());
        if !self.may_lock {
            return self.allocate(bytes);
        }
        let (reserved, used) = self.reserved.get_or_insert_with(|| (stream.packing(), 0));
        let Packing { memory, is_recorded } = &mut **reserved;
        match memory {
            Some(memory) if bytes <= memory.bytes - *used => {
                *is_recorded |= self.call.is_recording()?;
                *used += bytes;
                Ok(memory.address + *used - bytes)
            }
            _ => {
                // With nothing of the stream's in use, other threads' calls need not wait for this.
                self.reserved.take_if(|(_, used)| *used == 0);
                self.allocate(bytes)
            }
        }
    }

    /// Scratch of the call's own.
    pub fn allocate(&mut self, bytes: u64) -> Result<Address> {
        self.loan.add(bytes)?;
        let address = self.call.allocate(bytes)?;
        if self.call.is_recording()? {
            self.loan.keep();
        }
        Ok(address)
    }

    /// Submits `pack` for these columns of the batch.
    pub fn pack(&self, columns: &[op::Column], packed_bytes: u64, pack: Pack) -> Result<()> {
        let (rows, column_count) = (self.rows, columns.len() as u32);
        let pack =
            Pack { rows, columns: columns.as_ptr() as u64, column_count, packed_bytes, ..pack };
        // SAFETY: the columns and outputs have these rows.
        if rows > 0 { unsafe { self.call.stream().submit(pack) }.map(drop) } else { Ok(()) }
    }

    /// Submits the call's work, unless it has no rows.
    pub fn run(self, submit: impl FnOnce() -> Result<()>) -> Result<()> {
        let (stream, unpacks) = (self.call.stream(), &self.unpacks);
        if self.rows == 0 {
            return Ok(());
        }
        self.call.run(|| {
            submit()?;
            // SAFETY: `output` sized both ends.
            unpacks.iter().try_for_each(|&unpack| unsafe { stream.submit(unpack) }.map(drop))
        })
    }

    /// The same for work that may raise a fault, and has no [`output`](Self::output).
    pub fn run_with_faults(self, submit: impl FnOnce(Address) -> Result<()>) -> Result<()> {
        if self.rows == 0 { Ok(()) } else { self.call.run_with_faults(submit) }
    }

    fn check_rows(&self, name: &str, array: &RawArray<'_>, width: u64) -> Result<()> {
        let (bytes, rows, first) = (array.bytes, self.rows, self.first);
        ensure!(
            bytes.is_multiple_of(width),
            InvalidArgument,
            "{name} has {bytes} bytes, but needs {width} for each of the {rows} rows of {first}"
        );
        ensure!(
            bytes / width == rows,
            InvalidArgument,
            "{name} has {} rows, but {first} has {rows}",
            bytes / width
        );
        Ok(())
    }
}

/// The bytes of a key or value as backends see it.
pub fn padded(width: u64) -> u64 {
    width.next_multiple_of(4)
}

/// The bytes that [`Batch::scratch`] takes.
pub fn scratch_bytes(rows: u64, width: u64) -> Result<u64> {
    let bytes = rows.checked_mul(width).filter(|&bytes| bytes < 1 << 60);
    let bytes = bytes.ok_or_else(|| error!(OutOfMemory, "no device has room for {rows} rows"))?;
    Ok(bytes.next_multiple_of(64))
}

pub fn byte_mask(address: Address) -> op::RowMask {
    op::RowMask { address, is_bitmap: 0, first_bit: 0 }
}

pub fn check_width(what: &str, bytes: u64) -> Result<()> {
    ensure!(
        (1..=MAX_WIDTH.into()).contains(&bytes),
        InvalidArgument,
        "{what} has {bytes} bytes; it must have 1 to {MAX_WIDTH}"
    );
    Ok(())
}

/// The bytes of an id or row number of this type.
pub fn id_bytes(dtype: DType) -> Result<u64> {
    let is_id = dtype == DType::I64 || dtype == DType::I32;
    ensure!(is_id, InvalidArgument, "ids are {dtype:?}; they must be i64 or i32");
    Ok(dtype.bytes() as u64)
}

/// Refuses a type that cannot count to `rows`, the rows of `what`.
pub fn check_row_type(dtype: DType, what: &str, rows: u64) -> Result<()> {
    ensure!(
        id_bytes(dtype)? == 8 || rows < I32_IDS,
        InvalidArgument,
        "row numbers are i32, but {what} has {rows} rows; ask for i64"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn i32_row_numbers_are_refused_only_where_an_offset_would_overflow() {
        assert!(check_row_type(DType::I32, "keys", i32::MAX as u64).is_ok());
        assert!(check_row_type(DType::I32, "keys", 1 << 31).is_err());
        assert!(check_row_type(DType::I64, "keys", 1 << 31).is_ok());
    }
}
