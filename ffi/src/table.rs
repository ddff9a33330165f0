//! Hash tables.

use hashaccel_core::op::TableKind;
use hashaccel_core::{DType, Result, ensure, error};
use runtime::raw::{RawArray, RawFind, RawInsert, RawTable};
use runtime::{OnDuplicate, RowMask, Stream, TableOptions};

use crate::array::hashaccel_array;
use crate::boundary::{
    check_flags, create, destroy, flagged, guard, hashaccel_status, optional, plain_data, read,
    required, write,
};
use crate::device::{hashaccel_stream, stream_of};

/// A table of keys alone.
pub const HASHACCEL_SET: u32 = 1;
/// A table with a value for each key.
pub const HASHACCEL_MAP: u32 = 2;
/// A table with an id for each key: 0, 1, 2, ... in order of first appearance.
pub const HASHACCEL_INDEX: u32 = 3;

const _: () = assert!(
    HASHACCEL_SET == TableKind::SET.0
        && HASHACCEL_MAP == TableKind::MAP.0
        && HASHACCEL_INDEX == TableKind::INDEX.0
);

/// For hashaccel_table_options.flags: the table refuses new keys when it is full, and does not grow.
pub const HASHACCEL_TABLE_FIXED: u32 = 1;
/// For hashaccel_table_options.flags: `seed` is given. Otherwise the table draws its own.
pub const HASHACCEL_TABLE_SEEDED: u32 = 2;

/// For hashaccel_rows.flags: `mask` is an Arrow validity bitmap, lowest bit first.
pub const HASHACCEL_ROWS_BITMAP: u32 = 1;

/// The first row of a new key is the one reported as new, and its value is stored.
pub const HASHACCEL_ON_DUPLICATE_FIRST: u32 = 0;
/// Any one row of a new key is, which can be faster. An index takes this as FIRST.
pub const HASHACCEL_ON_DUPLICATE_ANY: u32 = 1;

/// For hashaccel_find_options.flags: `missing_id` is given.
pub const HASHACCEL_FIND_MISSING_ID: u32 = 1;

/// A set, a map or an index. Lookups on it may overlap, and calls that change it take turns.
pub struct hashaccel_table(RawTable);

/// How to make a table. Keys are compared as bytes, and no key or value is reserved.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_table_options {
    /// The size of this struct.
    pub size: u64,
    /// HASHACCEL_SET, HASHACCEL_MAP or HASHACCEL_INDEX.
    pub kind: u32,
    /// Any of HASHACCEL_TABLE_FIXED and HASHACCEL_TABLE_SEEDED.
    pub flags: u32,
    /// The bytes of a key: 4 or 8.
    pub key_bytes: u64,
    /// For a map, the bytes of a value: 4 or 8.
    pub value_bytes: u64,
    /// The distinct keys that it takes without growing. It is not rounded up.
    pub capacity: u64,
    /// The share of slots in use at capacity, up to 0.95. By default 0.8, or less for a small table.
    pub load: f64,
    /// The seed of its hash, which changes no answer.
    pub seed: u64,
}

/// The size of a table.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_table_info {
    /// The size of this struct.
    pub size: u64,
    /// The keys that it holds.
    pub length: u64,
    /// The keys that it takes without growing.
    pub capacity: u64,
    /// The bytes of device memory that it owns.
    pub bytes: u64,
}

/// A batch, which acts as if its rows ran one at a time, in order.
///
/// Keys and values in a buffer start at a multiple of their width. On the host they may lie anywhere.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_rows {
    /// The size of this struct.
    pub size: u64,
    /// A key per row. Its length gives the number of rows.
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
}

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
    /// From a find: whether the row's key is there.
    pub found: hashaccel_array,
    /// From a find in a map: the row's value.
    pub values: hashaccel_array,
    /// From an index: the row's id, or -1.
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
    /// HASHACCEL_ON_DUPLICATE_FIRST or _ANY. Neither changes a key that is already there.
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
    hashaccel_table_options = 56,
    hashaccel_table_info = 32,
    hashaccel_rows = 120,
    hashaccel_row_outputs = 176,
    hashaccel_insert_options = 16,
    hashaccel_find_options = 32,
);

/// What insert and find both take.
struct Batch<'a> {
    stream: &'a Stream,
    table: &'a RawTable,
    keys: RawArray<'a>,
    values: Option<RawArray<'a>>,
    mask: Option<RowMask<'a>>,
    ids: Option<(RawArray<'a>, DType)>,
    outputs: hashaccel_row_outputs,
}

impl Batch<'_> {
    /// # Safety
    /// The conventions.
    unsafe fn read(
        stream: *const hashaccel_stream,
        table: *const hashaccel_table,
        rows: *const hashaccel_rows,
        outputs: *const hashaccel_row_outputs,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let (stream, table) = (stream_of(stream)?, &required(table, "table")?.0);
            let (rows, outputs) = (read(rows, "rows")?, optional(outputs, "outputs")?);
            check_flags("rows", rows.flags, rows.reserved, HASHACCEL_ROWS_BITMAP)?;
            check_flags("outputs", 0, outputs.reserved, 0)?;
            let first_bit =
                flagged(rows.flags & HASHACCEL_ROWS_BITMAP, rows.mask_first_bit, "mask_first_bit")?;
            let id_type = if outputs.id_dtype == 0 { DType::I64 } else { DType(outputs.id_dtype) };
            Ok(Self {
                stream,
                table,
                keys: rows.keys.get_or_empty("keys", stream)?,
                values: rows.values.get("values")?,
                mask: rows.mask.get("mask")?.map(|mask| RowMask::from_raw(mask, first_bit)),
                ids: outputs.ids.get("ids")?.map(|ids| (ids, id_type)),
                outputs,
            })
        }
    }
}

/// Refuses the arrays that a call would leave unused.
fn check_unused(call: &str, arrays: &[(&str, &hashaccel_array)]) -> Result<()> {
    match arrays.iter().find(|(_, array)| array.bytes != 0) {
        Some((name, _)) => {
            Err(error!(InvalidArgument, "{name} is given, but {call} does not use it"))
        }
        None => Ok(()),
    }
}

/// Makes an empty table on the stream's device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_create(
    stream: *const hashaccel_stream,
    options: *const hashaccel_table_options,
    table: *mut *mut hashaccel_table,
) -> hashaccel_status {
    let make = || {
        // SAFETY: the conventions.
        let (stream, given) = unsafe { (stream_of(stream)?, read(options, "options")?) };
        check_flags("options", given.flags, 0, HASHACCEL_TABLE_FIXED | HASHACCEL_TABLE_SEEDED)?;
        let mut options = TableOptions::new().capacity(given.capacity);
        if given.flags & HASHACCEL_TABLE_FIXED != 0 {
            options = options.fixed();
        }
        if given.load != 0.0 {
            options = options.load(given.load);
        }
        if let Some(seed) = flagged(given.flags & HASHACCEL_TABLE_SEEDED, given.seed, "seed")? {
            options = options.seed(seed);
        }
        RawTable::new(stream, TableKind(given.kind), given.key_bytes, given.value_bytes, options)
            .map(hashaccel_table)
    };
    // SAFETY: the conventions.
    unsafe { create(table, make) }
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
        let Batch { stream, table, keys, values, mask, ids, outputs } =
            Batch::read(stream, table, rows, outputs)?;
        check_unused(
            "an insert",
            &[("outputs.found", &outputs.found), ("outputs.values", &outputs.values)],
        )?;
        let options = optional(options, "options")?;
        check_flags("options", 0, options.reserved, 0)?;
        let on_duplicate = match options.on_duplicate {
            HASHACCEL_ON_DUPLICATE_FIRST => OnDuplicate::First,
            HASHACCEL_ON_DUPLICATE_ANY => OnDuplicate::Any,
            other => {
                return Err(error!(
                    InvalidArgument,
                    "on_duplicate is {other}; it must be FIRST (0) or ANY (1)"
                ));
            }
        };
        let (new, refused) = (outputs.is_new.get("is_new")?, outputs.refused.get("refused")?);
        table.insert(
            keys,
            values,
            RawInsert { mask, on_duplicate, new, refused, ids, stream: Some(stream) },
        )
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
        let Batch { stream, table, keys, values, mask, ids, outputs } =
            Batch::read(stream, table, rows, outputs)?;
        ensure!(
            values.is_none(),
            InvalidArgument,
            "rows.values is given, but a find writes outputs.values"
        );
        check_unused(
            "a find",
            &[("outputs.is_new", &outputs.is_new), ("outputs.refused", &outputs.refused)],
        )?;
        let options = optional(options, "options")?;
        check_flags("options", options.flags, options.reserved, HASHACCEL_FIND_MISSING_ID)?;
        let missing = std::ptr::slice_from_raw_parts(
            options.missing_value.cast(),
            table.value_bytes() as usize,
        );
        let options = RawFind {
            mask,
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
        table.find(keys, options)
    })
}

/// Raises the capacity, even of a fixed table, to `capacity` keys in all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_reserve(
    stream: *const hashaccel_stream,
    table: *mut hashaccel_table,
    capacity: u64,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe { required(table, "table")?.0.reserve(Some(stream_of(stream)?), capacity) })
}

/// Removes every key, and keeps the capacity.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_clear(
    stream: *const hashaccel_stream,
    table: *mut hashaccel_table,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe { required(table, "table")?.0.clear(Some(stream_of(stream)?)) })
}

/// Waits as hashaccel_stream_wait does, and gives the table's size even after a fault.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_get_info(
    stream: *const hashaccel_stream,
    table: *const hashaccel_table,
    info: *mut hashaccel_table_info,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let stream = stream_of(stream)?;
        let status = required(table, "table")?.0.status(Some(stream))?;
        let (length, capacity, bytes) = (status.len, status.capacity, status.bytes);
        write(info, &hashaccel_table_info { size: 0, length, capacity, bytes }, "info")?;
        stream.wait()
    })
}

/// Frees a table once the work queued on it is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_destroy(table: *mut hashaccel_table) {
    // SAFETY: the conventions.
    unsafe { destroy(table) }
}
