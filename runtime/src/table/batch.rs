//! The arrays of one call on rows: their checks, and packing them into the whole words that backends
//! take.

use hashaccel_core::op::{self, MAX_WIDTH, Pack};
use hashaccel_core::{Address, DType, Result, ensure, error};

use super::window::{Keys, Lane, Piece, Window};
use super::{RawColumn, RawKeys, RowMask};
use crate::Stream;
use crate::array::RawArray;
use crate::call::{Access, Call};
use crate::stream::Loan;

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
    pub lane: Lane,
    /// The bytes of a key, before its padding.
    pub bytes: u64,
    /// The rows that take part.
    pub given: op::RowMask,
    /// Flags for the rows to look up, if those are fewer.
    complete: Lane,
}

impl PackedKeys {
    /// A piece's keys, and its rows to look up.
    pub fn of(&self, piece: &Piece<'_>) -> (Address, op::RowMask) {
        let mask = match piece.at(self.complete) {
            0 => self.given.skip(piece.first),
            complete => byte_mask(complete),
        };
        (piece.at(self.lane), mask)
    }
}

/// The arrays of one call, each with an element per row.
pub struct Batch<'a> {
    pub call: Call<'a>,
    pub window: Window<'a>,
    /// What errors call the array that gave the rows.
    first: &'static str,
    /// The scratch that it has allocated beside the window.
    loan: Loan<'a>,
}

impl<'a> Batch<'a> {
    /// A batch with the rows of the array that errors call `first`.
    pub fn new(stream: &'a Stream, first: &'static str, rows: u64) -> Self {
        let (call, window) = (Call::new(stream), Window::new(stream, rows));
        Self { call, window, first, loan: Loan::new(stream) }
    }

    /// The same call, whose next arrays have other rows.
    pub fn with_rows(mut self, first: &'static str, rows: u64) -> Self {
        (self.first, self.window.rows) = (first, rows);
        self
    }

    pub fn rows(&self) -> u64 {
        self.window.rows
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
        if let ([RawColumn { array, width, validity: None }], Nulls::Zeros) = (columns, nulls)
            && padded(*width) == *width
        {
            let lane = Lane::Whole(self.data("keys", Some(*array), *width, Access::Read)?, *width);
            return Ok(PackedKeys { lane, bytes, given, complete: Lane::NONE });
        }
        let column = |column: &RawColumn<'a>| {
            Ok(op::Column {
                address: self.call.array("keys", column.array, Access::Read, 1)?,
                bytes: column.width,
                validity: self.mask("validity", column.validity)?,
            })
        };
        let columns = columns.iter().map(column).collect::<Result<_>>()?;
        let (packed_bytes, null_bits) = (padded(bytes), null_bits.into());
        let pack = Pack { null_bits, packed_bytes, mask: given, ..Default::default() };
        let lane = self.window.lane(packed_bytes);
        let complete =
            if complete && keys.is_nullable() { self.window.lane(1) } else { Lane::NONE };
        self.window.keys = Some(Keys { columns, pack, packed: lane, complete });
        Ok(PackedKeys { lane, bytes, given, complete })
    }

    /// Values to read.
    pub fn values(&mut self, array: Option<RawArray<'a>>, width: u64) -> Result<Lane> {
        let address = self.data("values", array, width, Access::Read)?;
        if address == 0 || padded(width) == width {
            return Ok(Lane::Whole(address, width));
        }
        let values = self.window.padded(address, width);
        Ok(self.window.values.insert(values).lane)
    }

    /// Keys or values to write.
    pub fn output(
        &mut self,
        name: &'static str,
        array: Option<RawArray<'a>>,
        width: u64,
    ) -> Result<Lane> {
        let address = self.data(name, array, width, Access::Write)?;
        if address == 0 || padded(width) == width {
            return Ok(Lane::Whole(address, width));
        }
        let output = self.window.padded(address, width);
        self.window.outputs.push(output);
        Ok(output.lane)
    }

    /// An output of flags.
    pub fn flags(&mut self, name: &'static str, array: Option<RawArray<'a>>) -> Result<Address> {
        self.numbers(name, array, 1, Access::Write)
    }

    /// An output of ids.
    pub fn ids(&mut self, ids: Option<(RawArray<'a>, DType)>) -> Result<(Lane, DType)> {
        let Some((array, dtype)) = ids else { return Ok((Lane::NONE, DType::I64)) };
        let width = id_bytes(dtype)?;
        Ok((Lane::Whole(self.numbers("ids", Some(array), width, Access::Write)?, width), dtype))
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
    fn data(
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
            if self.rows() == 0 { (0, 0) } else { (first_bit / 8, first_bit % 8) };
        let used =
            array.part(name, first_byte..first_byte + (first_bit + self.rows()).div_ceil(8))?;
        let address = self.call.array(name, used, Access::Read, 1)?;
        Ok(op::RowMask { address, is_bitmap: 1, first_bit: first_bit as u32 })
    }

    /// Opens the window, once it has all of its lanes.
    pub fn open(&mut self) -> Result<()> {
        self.window.open(|| self.call.is_recording())
    }

    /// Scratch of the call's own, for which the open window makes room if it must.
    pub fn allocate(&mut self, bytes: u64) -> Result<Address> {
        self.window.fit(|_| self.loan.add(bytes))?;
        let address = self.call.allocate(bytes)?;
        if self.call.is_recording()? {
            self.loan.keep();
        }
        Ok(address)
    }

    /// Submits the call's work, unless it has no rows.
    pub fn run(mut self, submit: impl FnOnce(&mut Window<'a>) -> Result<()>) -> Result<()> {
        self.open()?;
        if self.rows() == 0 { Ok(()) } else { self.call.run(|| submit(&mut self.window)) }
    }

    /// The same for work that may raise a fault.
    pub fn run_with_faults(
        mut self,
        submit: impl FnOnce(&mut Window<'a>, Address) -> Result<()>,
    ) -> Result<()> {
        self.open()?;
        if self.rows() == 0 {
            return Ok(());
        }
        self.call.run_with_faults(|faults| submit(&mut self.window, faults))
    }

    fn check_rows(&self, name: &str, array: &RawArray<'_>, width: u64) -> Result<()> {
        let (bytes, rows, first) = (array.bytes, self.rows(), self.first);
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

/// The bytes of a lane of a [`Window`].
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
