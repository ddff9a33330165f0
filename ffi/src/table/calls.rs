//! Insert, find and erase.

use hashaccel_core::{DType, Result, error};
use runtime::raw::{RawArray, RawErase, RawFind, RawInsert, RawTable};
use runtime::{OnDuplicate, Stream};

use super::hashaccel_table;
use super::rows::{Rows, hashaccel_rows, id_type};
use crate::array::hashaccel_array;
use crate::boundary::{
    check_flags, flagged, guard, hashaccel_status, optional, plain_data, required,
};
use crate::device::{hashaccel_stream, stream_of};

/// Nothing. The first row of a new key is the one reported as new, and its value is stored.
pub const HASHACCEL_ON_DUPLICATE_FIRST: u32 = 0;
/// Nothing. Any one row of a new key is, which can be faster. An index takes this as FIRST.
pub const HASHACCEL_ON_DUPLICATE_ANY: u32 = 1;
/// Replaces the value. This and the rest are for maps.
pub const HASHACCEL_ON_DUPLICATE_LAST: u32 = 2;
/// Adds to the value, which is one 32- or 64-bit number of the table's value_dtype. Integers wrap. On
/// one device, float sums of the same batches repeat bit for bit.
pub const HASHACCEL_ON_DUPLICATE_SUM: u32 = 3;
/// Keeps the lesser of such values. -0 is less than +0, and any number replaces a NaN.
pub const HASHACCEL_ON_DUPLICATE_MIN: u32 = 4;
/// Keeps the greater, likewise.
pub const HASHACCEL_ON_DUPLICATE_MAX: u32 = 5;
/// Adds one to a 32- or 64-bit integer that starts from zero. The rows have no values.
pub const HASHACCEL_ON_DUPLICATE_COUNT: u32 = 6;

/// For hashaccel_find_options.flags: `missing_id` is given.
pub const HASHACCEL_FIND_MISSING_ID: u32 = 1;

/// The outputs of a batch, each optional, with an element per row. A flag is a byte, 0 or 1.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_row_outputs {
    /// The size of this struct.
    pub size: u64,
    /// From an insert: whether the row added its key.
    pub is_new: hashaccel_array,
    /// From an insert: whether a full, fixed table refused the row. All rows of a key share one fate.
    pub refused: hashaccel_array,
    /// From an insert with MIN or MAX: for each key that the batch added or improved, the first row
    /// with its final value.
    pub won: hashaccel_array,
    /// From a find: whether the row's key is there.
    pub found: hashaccel_array,
    /// From an erase: whether the row removed its key. Of the rows with one key, the first does.
    pub erased: hashaccel_array,
    /// From a map: the value that a find found or an erase removed, or zero.
    pub values: hashaccel_array,
    /// From an index: the row's id, or the id that it freed, or -1.
    pub ids: hashaccel_array,
    /// The type of `ids`: HASHACCEL_I64, which is the default, or HASHACCEL_I32.
    pub id_dtype: u32,
    /// Zero.
    pub reserved: u32,
}

/// The options of an insert.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_insert_options {
    /// The size of this struct.
    pub size: u64,
    /// What a row does to a key that is already there: one of HASHACCEL_ON_DUPLICATE_FIRST and the rest.
    pub on_duplicate: u32,
    /// Zero.
    pub reserved: u32,
}

/// The options of a find. They do not apply to masked rows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_find_options {
    /// The size of this struct.
    pub size: u64,
    /// For a map, host memory with the value for a key that is not there, in place of zero.
    pub missing_value: *const std::ffi::c_void,
    /// For an index, the id for a key that is not there, in place of -1.
    pub missing_id: i64,
    /// HASHACCEL_FIND_MISSING_ID, or 0.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

plain_data!(
    hashaccel_row_outputs = 240,
    hashaccel_insert_options = 16,
    hashaccel_find_options = 32
);

/// What all three calls take.
struct Batch<'a> {
    stream: &'a Stream,
    table: &'a RawTable,
    rows: Rows<'a>,
    ids: Option<(RawArray<'a>, DType)>,
    outputs: hashaccel_row_outputs,
}

impl Batch<'_> {
    /// Reads the arguments of `call`, which writes ids and the outputs in `written`.
    ///
    /// # Safety
    /// The conventions.
    unsafe fn read(
        (call, written): (&str, &[&str]),
        stream: *const hashaccel_stream,
        table: *const hashaccel_table,
        rows: *const hashaccel_rows,
        outputs: *const hashaccel_row_outputs,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let (stream, table) = (stream_of(stream)?, &required(table, "table")?.0);
            let rows = Rows::read(stream, rows, table.schema().key_bytes)?;
            let outputs = optional(outputs, "outputs")?;
            check_flags("outputs", 0, outputs.reserved, 0)?;
            let all = [
                ("is_new", outputs.is_new),
                ("refused", outputs.refused),
                ("won", outputs.won),
                ("found", outputs.found),
                ("erased", outputs.erased),
                ("values", outputs.values),
            ];
            if let Some((name, _)) =
                all.iter().find(|(name, array)| array.bytes != 0 && !written.contains(name))
            {
                return Err(error!(
                    InvalidArgument,
                    "outputs.{name} is given, but {call} does not use it"
                ));
            }
            let ids = outputs.ids.get("ids")?.zip(Some(id_type(outputs.id_dtype)?));
            Ok(Self { stream, table, rows, ids, outputs })
        }
    }
}

/// Adds a batch's keys. `options` and `outputs` may be NULL.
///
/// After HASHACCEL_TABLE_FULL, reserving more and sending the refused rows again completes the job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_insert(
    stream: *const hashaccel_stream,
    table: *mut hashaccel_table,
    rows: *const hashaccel_rows,
    options: *const hashaccel_insert_options,
    outputs: *const hashaccel_row_outputs,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let call = ("an insert", &["is_new", "refused", "won"][..]);
        let Batch { stream, table, rows, ids, outputs } =
            Batch::read(call, stream, table, rows, outputs)?;
        let options = optional(options, "options")?;
        check_flags("options", 0, options.reserved, 0)?;
        let on_duplicate = match options.on_duplicate {
            HASHACCEL_ON_DUPLICATE_FIRST => OnDuplicate::First,
            HASHACCEL_ON_DUPLICATE_ANY => OnDuplicate::Any,
            HASHACCEL_ON_DUPLICATE_LAST => OnDuplicate::Last,
            HASHACCEL_ON_DUPLICATE_SUM => OnDuplicate::Sum,
            HASHACCEL_ON_DUPLICATE_MIN => OnDuplicate::Min,
            HASHACCEL_ON_DUPLICATE_MAX => OnDuplicate::Max,
            HASHACCEL_ON_DUPLICATE_COUNT => OnDuplicate::Count,
            other => {
                return Err(error!(
                    InvalidArgument,
                    "on_duplicate is {other}; it must be from FIRST (0) to COUNT (6)"
                ));
            }
        };
        let options = RawInsert {
            mask: rows.mask,
            on_duplicate,
            new: outputs.is_new.get("is_new")?,
            refused: outputs.refused.get("refused")?,
            won: outputs.won.get("won")?,
            ids,
            stream: Some(stream),
        };
        table.insert(rows.keys(), rows.values, options)
    })
}

/// Looks a batch's keys up. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_find(
    stream: *const hashaccel_stream,
    table: *const hashaccel_table,
    rows: *const hashaccel_rows,
    options: *const hashaccel_find_options,
    outputs: *const hashaccel_row_outputs,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let call = ("a find", &["found", "values"][..]);
        let Batch { stream, table, rows, ids, outputs } =
            Batch::read(call, stream, table, rows, outputs)?;
        let (rows, options) = (rows.without_values(call.0)?, optional(options, "options")?);
        check_flags("options", options.flags, options.reserved, HASHACCEL_FIND_MISSING_ID)?;
        let missing = std::ptr::slice_from_raw_parts(
            options.missing_value.cast(),
            table.schema().value_bytes as usize,
        );
        let options = RawFind {
            mask: rows.mask,
            found: outputs.found.get("found")?,
            values: outputs.values.get("values")?,
            missing: missing.as_ref(),
            ids,
            missing_id: flagged(
                options.flags & HASHACCEL_FIND_MISSING_ID,
                options.missing_id,
                "missing_id",
            )?,
            stream: Some(stream),
        };
        table.find(rows.keys(), options)
    })
}

/// Removes a batch's keys. `outputs` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_erase(
    stream: *const hashaccel_stream,
    table: *mut hashaccel_table,
    rows: *const hashaccel_rows,
    outputs: *const hashaccel_row_outputs,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let call = ("an erase", &["erased", "values"][..]);
        let Batch { stream, table, rows, ids, outputs } =
            Batch::read(call, stream, table, rows, outputs)?;
        let rows = rows.without_values(call.0)?;
        let options = RawErase {
            mask: rows.mask,
            erased: outputs.erased.get("erased")?,
            values: outputs.values.get("values")?,
            ids,
            stream: Some(stream),
        };
        table.erase(rows.keys(), options)
    })
}
