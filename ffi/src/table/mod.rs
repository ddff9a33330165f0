//! Hash tables: making them, and the calls that take no rows.

mod calls;
mod group;
mod join;
mod rows;
mod slots;

use std::ffi::c_char;
use std::path::Path;

use hashaccel_core::op::TableKind;
use hashaccel_core::{DType, Result};
use runtime::raw::{RawExport, RawTable, Schema};
use runtime::{Batches, TableOptions};

use crate::array::hashaccel_array;
use crate::boundary::{
    check_flags, create, destroy, flagged, give, guard, hashaccel_status, optional, plain_data,
    read, required, text, write,
};
use crate::device::{hashaccel_stream, stream_of};
use crate::scratch::reserves;

/// A table of keys alone.
pub const HASHACCEL_SET: u32 = 1;
/// A table with a value for each key.
pub const HASHACCEL_MAP: u32 = 2;
/// A table with an id for each key. New keys take the lowest free ids, in row order.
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
/// For hashaccel_table_options.flags, alone, in hashaccel_table_load: the options give only the kind and
/// the types to expect, and the rest is as it was saved.
pub const HASHACCEL_TABLE_AS_SAVED: u32 = 4;

/// For hashaccel_table_reserve_scratch: keys may come as columns, which need room to be packed.
pub const HASHACCEL_SCRATCH_COLUMNS: u32 = 1;
/// For each function that reserves scratch: only give the size, as without a cap.
pub const HASHACCEL_SCRATCH_SIZE_ONLY: u32 = 2;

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
    /// The bytes of a key: 1 to 256.
    pub key_bytes: u64,
    /// For a map, the bytes of a value: 1 to 256.
    pub value_bytes: u64,
    /// The distinct keys that it takes without growing. It is not rounded up.
    pub capacity: u64,
    /// The share of slots in use at capacity, up to 0.95. By default 0.8, or less for a small table.
    pub load: f64,
    /// The seed of its hash, which changes no answer.
    pub seed: u64,
    /// The type of the numbers in a key, for snapshots. By default HASHACCEL_U8.
    pub key_dtype: u32,
    /// The same for a map's values. Sums, minima, maxima and counts need it.
    pub value_dtype: u32,
}

/// What a table holds, and its size.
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
    /// HASHACCEL_SET, HASHACCEL_MAP or HASHACCEL_INDEX.
    pub kind: u32,
    /// HASHACCEL_TABLE_FIXED, or 0.
    pub flags: u32,
    /// The bytes of a key.
    pub key_bytes: u64,
    /// The bytes of a map's value, or 0.
    pub value_bytes: u64,
    /// The type of the numbers in a key.
    pub key_dtype: u32,
    /// The type of the numbers in a map's value, or 0.
    pub value_dtype: u32,
}

/// The work that a table's lookups take, in buckets of 64 bytes. It varies with the seed, the device
/// and the release.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_probe_lengths {
    /// The size of this struct.
    pub size: u64,
    /// The mean to find one of its keys, or 0 if it is empty.
    pub mean: f64,
    /// The most to find any of them.
    pub max: u64,
    /// An estimate of the mean to miss an absent key.
    pub mean_miss: f64,
}

/// An output that is too short, as when another thread has inserted since the rows were counted, is
/// no error. The export then gives its rows, and writes no array.
pub const HASHACCEL_EXPORT_IF_ROOM: u32 = 1;

/// The outputs of an export, each optional. They may be longer than its rows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_export_outputs {
    /// The size of this struct.
    pub size: u64,
    /// Each row's key. A free id's is zeros.
    pub keys: hashaccel_array,
    /// From a map: each row's value.
    pub values: hashaccel_array,
    /// From an index: a byte for each id, 1 if a key has it and else 0.
    pub live: hashaccel_array,
    /// 0, or HASHACCEL_EXPORT_IF_ROOM.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

plain_data!(
    hashaccel_table_options = 64,
    hashaccel_table_info = 64,
    hashaccel_probe_lengths = 32,
    hashaccel_export_outputs = 112,
);

impl hashaccel_table_options {
    fn schema(&self) -> Schema {
        let dtype = |code| if code == 0 { DType::U8 } else { DType(code) };
        let sizes = Schema::new(TableKind(self.kind), self.key_bytes, self.value_bytes);
        Schema { key_type: dtype(self.key_dtype), value_type: dtype(self.value_dtype), ..sizes }
    }

    fn options(&self) -> Result<TableOptions> {
        check_flags("options", self.flags, 0, HASHACCEL_TABLE_FIXED | HASHACCEL_TABLE_SEEDED)?;
        let mut options = TableOptions::new().capacity(self.capacity);
        if self.flags & HASHACCEL_TABLE_FIXED != 0 {
            options = options.fixed();
        }
        if self.load != 0.0 {
            options = options.load(self.load);
        }
        if let Some(seed) = flagged(self.flags & HASHACCEL_TABLE_SEEDED, self.seed, "seed")? {
            options = options.seed(seed);
        }
        Ok(options)
    }
}

/// # Safety
/// As for [`text`].
unsafe fn path_of<'a>(path: *const c_char) -> Result<&'a Path> {
    // SAFETY: the caller's promise.
    let path = unsafe { text(path, "path")? };
    #[cfg(unix)]
    let path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes());
    #[cfg(not(unix))]
    let path =
        path.to_str().map_err(|_| hashaccel_core::error!(InvalidArgument, "path is not UTF-8"))?;
    Ok(Path::new(path))
}

/// Makes an empty table on the stream's device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_create(
    stream: *const hashaccel_stream,
    options: *const hashaccel_table_options,
    table: *mut *mut hashaccel_table,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(table, || {
            let (stream, given) = (stream_of(stream)?, read(options, "options")?);
            RawTable::new(stream, given.schema(), given.options()?).map(hashaccel_table)
        })
    }
}

/// Makes a table of a snapshot that was saved on any device.
///
/// With NULL for `options` it is whatever was saved, with its capacity and load, and fixed if it was.
/// Otherwise the file must hold what they describe, and their capacity is raised to what it needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_load(
    stream: *const hashaccel_stream,
    path: *const c_char,
    options: *const hashaccel_table_options,
    table: *mut *mut hashaccel_table,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(table, || {
            let given = (!options.is_null()).then(|| read(options, "options")).transpose()?;
            let schema = given.map(|given| given.schema());
            let options = given.filter(|given| given.flags != HASHACCEL_TABLE_AS_SAVED);
            let options = options.map(|given| given.options()).transpose()?;
            RawTable::load(stream_of(stream)?, path_of(path)?, schema, options).map(hashaccel_table)
        })
    }
}

/// Waits as hashaccel_stream_wait does, and writes a snapshot: a safetensors file. An old file is
/// replaced atomically, or left whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_save(
    stream: *const hashaccel_stream,
    table: *const hashaccel_table,
    path: *const c_char,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe { required(table, "table")?.0.save(Some(stream_of(stream)?), path_of(path)?) })
}

/// Waits as hashaccel_stream_wait does, copies out what the table holds, and gives the rows of that.
/// Either of `outputs` and `rows` may be NULL.
///
/// A set or map has a row for each key, in no specified order. An index has a row for each id, up to
/// the highest that is live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_export(
    stream: *const hashaccel_stream,
    table: *const hashaccel_table,
    outputs: *const hashaccel_export_outputs,
    rows: *mut u64,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let (table, outputs) = (&required(table, "table")?.0, optional(outputs, "outputs")?);
        check_flags("outputs", outputs.flags, outputs.reserved, HASHACCEL_EXPORT_IF_ROOM)?;
        let schema = table.schema();
        let arrays = [
            ("keys", outputs.keys.get("keys")?, schema.key_bytes),
            ("values", outputs.values.get("values")?, schema.value_bytes),
            ("live", outputs.live.get("live")?, 1),
        ];
        let exported = table.export(Some(stream_of(stream)?), |rows| {
            let [keys, values, live] = arrays.map(|(name, array, width)| {
                array.map(|array| array.part(name, 0..rows * width)).transpose()
            });
            let used = || Ok(RawExport { keys: keys?, values: values?, live: live? });
            let if_room = outputs.flags & HASHACCEL_EXPORT_IF_ROOM != 0;
            used().or_else(|short| if if_room { Ok(RawExport::default()) } else { Err(short) })
        })?;
        give(rows, exported);
        Ok(())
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

/// Readies the stream for the table's batches of up to `rows` rows, and gives the bytes of scratch that
/// those need, unless `bytes` is NULL. `flags` has any of HASHACCEL_SCRATCH_COLUMNS and _SIZE_ONLY.
///
/// After that, calls on buffers neither allocate nor wait, while the table is fixed and keeps its capacity.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_reserve_scratch(
    stream: *const hashaccel_stream,
    table: *const hashaccel_table,
    rows: u64,
    flags: u32,
    bytes: *mut u64,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let reserves = reserves(flags, HASHACCEL_SCRATCH_COLUMNS)?;
        let batches = Batches::new(rows).stream(stream_of(stream)?);
        let batches =
            if flags & HASHACCEL_SCRATCH_COLUMNS == 0 { batches } else { batches.columns() };
        give(bytes, required(table, "table")?.0.scratch(batches, reserves)?);
        Ok(())
    })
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

/// Waits as hashaccel_stream_wait does, and describes the table even after a fault.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_get_info(
    stream: *const hashaccel_stream,
    table: *const hashaccel_table,
    info: *mut hashaccel_table_info,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let (stream, table) = (stream_of(stream)?, &required(table, "table")?.0);
        let (status, schema) = (table.status(Some(stream))?, table.schema());
        let known = hashaccel_table_info {
            size: 0,
            length: status.len,
            capacity: status.capacity,
            bytes: status.bytes,
            kind: schema.kind.0,
            flags: if table.is_fixed() { HASHACCEL_TABLE_FIXED } else { 0 },
            key_bytes: schema.key_bytes,
            value_bytes: schema.value_bytes,
            key_dtype: schema.key_type.0,
            value_dtype: if schema.kind == TableKind::MAP { schema.value_type.0 } else { 0 },
        };
        write(info, &known, "info")?;
        stream.wait()
    })
}

/// Waits for the table's work, and visits all of it to measure its probes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_get_probe_lengths(
    stream: *const hashaccel_stream,
    table: *const hashaccel_table,
    lengths: *mut hashaccel_probe_lengths,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let known = required(table, "table")?.0.statistics(Some(stream_of(stream)?))?;
        let (mean, max, mean_miss) = (known.mean_probes, known.max_probes, known.mean_miss_probes);
        write(lengths, &hashaccel_probe_lengths { size: 0, mean, max, mean_miss }, "lengths")
    })
}

/// Frees a table once the work queued on it is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_table_destroy(table: *mut hashaccel_table) {
    // SAFETY: the conventions.
    unsafe { destroy(table) }
}
