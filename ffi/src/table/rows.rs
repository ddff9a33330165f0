//! The rows of a batch.

use hashaccel_core::op::Pack;
use hashaccel_core::{DType, Result, ensure};
use runtime::raw::{RawArray, RawColumn, RawKeys};
use runtime::{RowMask, Stream};
use smallvec::SmallVec;

use crate::array::hashaccel_array;
use crate::boundary::{check_flags, flagged, plain_data, read, required};

/// For hashaccel_rows.flags: `mask` is an Arrow validity bitmap, lowest bit first.
pub const HASHACCEL_ROWS_BITMAP: u32 = 1;

/// For hashaccel_column.flags: `validity` has a byte per row, which is null if that is zero.
pub const HASHACCEL_COLUMN_VALIDITY_BYTES: u32 = 1;

/// One column of keys. Columns mean their packed form: each row's fields side by side, with no padding.
///
/// A table whose keys may hold nulls needs room for a bit per column, in whole bytes, after the fields.
/// A null's field is then zeros and its bit is set, lowest first, so nulls equal each other.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_column {
    /// A field per row.
    pub data: hashaccel_array,
    /// The bytes of a field.
    pub field_bytes: u64,
    /// Optional: an Arrow validity bitmap, lowest bit first, in which a null's bit is clear.
    pub validity: hashaccel_array,
    /// The bitmap's bit for row 0.
    pub validity_first_bit: u64,
    /// HASHACCEL_COLUMN_VALIDITY_BYTES, or 0.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

/// A batch, which acts as if its rows ran one at a time, in order.
///
/// In a buffer, keys and values of 8 bytes start at a multiple of 8, and those of other multiples of 4
/// at a multiple of 4. On the host they may lie anywhere.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_rows {
    /// The size of this struct.
    pub size: u64,
    /// A key per row, unless there are `columns`. Its length gives the number of rows.
    pub keys: hashaccel_array,
    /// To insert into a map, a value per row.
    pub values: hashaccel_array,
    /// Optional: a byte per row, which takes part unless that is zero. A masked row changes nothing,
    /// and reports not new, not found, value zero and id -1.
    pub mask: hashaccel_array,
    /// With HASHACCEL_ROWS_BITMAP, the bit of row 0.
    pub mask_first_bit: u64,
    /// HASHACCEL_ROWS_BITMAP, or 0.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
    /// The bytes of one of `keys`, 1 to 256. For a table's call, the table's by default.
    pub key_bytes: u64,
    /// The keys as columns, in place of `keys` and `key_bytes`.
    pub columns: *const hashaccel_column,
    /// How many there are, up to 32.
    pub column_count: u64,
}

plain_data!(hashaccel_column = 88, hashaccel_rows = 144);

/// A [`hashaccel_rows`] that has been read.
pub struct Rows<'a> {
    keys: RawKeys<'a>,
    columns: SmallVec<[RawColumn<'a>; 8]>,
    pub values: Option<RawArray<'a>>,
    pub mask: Option<RowMask<'a>>,
}

impl<'a> Rows<'a> {
    /// Reads rows whose keys have `key_bytes` unless they say otherwise.
    ///
    /// # Safety
    /// The conventions.
    pub unsafe fn read(
        stream: &'a Stream,
        rows: *const hashaccel_rows,
        key_bytes: u64,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let rows = read(rows, "rows")?;
            check_flags("rows", rows.flags, rows.reserved, HASHACCEL_ROWS_BITMAP)?;
            let first_bit =
                flagged(rows.flags & HASHACCEL_ROWS_BITMAP, rows.mask_first_bit, "mask_first_bit")?;
            let key_bytes = if rows.key_bytes == 0 { key_bytes } else { rows.key_bytes };
            let (count, most) = (rows.column_count, Pack::MAX_COLUMNS as u64);
            ensure!(
                count <= most,
                InvalidArgument,
                "column_count is {count}; it must be at most {most}"
            );
            if count == 0 {
                ensure!(
                    rows.columns.is_null(),
                    InvalidArgument,
                    "columns is set, but column_count is 0"
                );
                ensure!(key_bytes != 0, InvalidArgument, "key_bytes is 0; it must be 1 to 256");
            } else {
                let alone = rows.keys.bytes == 0 && rows.key_bytes == 0;
                ensure!(alone, InvalidArgument, "columns is given, and so is keys or key_bytes");
                required(rows.columns, "columns")?;
            }
            let columns = (0..count as usize).map(|at| (*rows.columns.add(at)).get(stream));
            Ok(Self {
                keys: RawKeys::array(rows.keys.get_or_empty("keys", stream)?, key_bytes),
                columns: columns.collect::<Result<_>>()?,
                values: rows.values.get("values")?,
                mask: rows.mask.get("mask")?.map(|mask| RowMask::from_raw(mask, first_bit)),
            })
        }
    }

    pub fn keys(&self) -> RawKeys<'_> {
        if self.columns.is_empty() { self.keys } else { RawKeys::Columns(&self.columns) }
    }

    /// Refuses values, which `call` would leave unused.
    pub fn without_values(self, call: &str) -> Result<Self> {
        ensure!(
            self.values.is_none(),
            InvalidArgument,
            "rows.values is given, but {call} does not read it"
        );
        Ok(self)
    }
}

impl hashaccel_column {
    /// # Safety
    /// As for [`hashaccel_array::get`].
    unsafe fn get<'a>(&self, stream: &'a Stream) -> Result<RawColumn<'a>> {
        check_flags("column", self.flags, self.reserved, HASHACCEL_COLUMN_VALIDITY_BYTES)?;
        let is_bitmap = self.flags & HASHACCEL_COLUMN_VALIDITY_BYTES == 0;
        ensure!(
            is_bitmap || self.validity_first_bit == 0,
            InvalidArgument,
            "validity_first_bit is set, but validity is not a bitmap"
        );
        // SAFETY: the caller's promise.
        let (array, validity) =
            unsafe { (self.data.get_or_empty("data", stream)?, self.validity.get("validity")?) };
        let first_bit = is_bitmap.then_some(self.validity_first_bit);
        let validity = validity.map(|array| RowMask::from_raw(array, first_bit));
        Ok(RawColumn { array, width: self.field_bytes, validity })
    }
}

/// The type of ids or row numbers that a field names.
pub fn id_type(dtype: u32) -> Result<DType> {
    let id_type = if dtype == 0 { DType::I64 } else { DType(dtype) };
    ensure!(
        [DType::I64, DType::I32].contains(&id_type),
        InvalidArgument,
        "id_dtype is {id_type:?}; it must be i64 or i32"
    );
    Ok(id_type)
}
