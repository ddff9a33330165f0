//! A table whose widths are chosen at run time: making it, and the calls that take no rows.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashaccel_core::op::{self, CreateTable, TableKind, TableStatus};
use hashaccel_core::table::{MAX_LOAD, Table};
use hashaccel_core::{DType, Handle, Result, ensure, error};

use super::batch::{check_width, padded};
use super::change::interrupted;
use crate::array::zeroed_vec;
use crate::call::check_device;
use crate::fork::RwLock;
use crate::{Stream, TableOptions};

/// What a table holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Schema {
    pub kind: TableKind,
    pub key_bytes: u64,
    /// Zero unless it is a map.
    pub value_bytes: u64,
    pub key_type: DType,
    pub value_type: DType,
}

impl Schema {
    /// Keys and values that are only bytes, unless the options give their types.
    pub fn new(kind: TableKind, key_bytes: u64, value_bytes: u64) -> Self {
        Self { kind, key_bytes, value_bytes, key_type: DType::U8, value_type: DType::U8 }
    }

    /// With the types that `options` gives, and checked.
    pub(super) fn with_types(self, options: &TableOptions) -> Result<Self> {
        let key_type = options.key_type.unwrap_or(self.key_type);
        let value_type = options.value_type.unwrap_or(self.value_type);
        check_elements("a key", self.key_bytes, key_type)?;
        match self.kind {
            TableKind::MAP => check_elements("a value", self.value_bytes, value_type)?,
            TableKind::SET | TableKind::INDEX => {
                ensure!(
                    self.value_bytes == 0,
                    InvalidArgument,
                    "value_bytes is {}, but only a map has values",
                    self.value_bytes
                );
                ensure!(
                    value_type == DType::U8,
                    InvalidArgument,
                    "value_type is {value_type:?}, but only a map has values"
                );
            }
            TableKind(code) => {
                return Err(error!(
                    InvalidArgument,
                    "kind is {code}; it must be a set, a map or an index"
                ));
            }
        }
        Ok(Self { key_type, value_type, ..self })
    }
}

fn check_elements(what: &str, bytes: u64, dtype: DType) -> Result<()> {
    check_width(what, bytes)?;
    ensure!(
        bytes.is_multiple_of(dtype.bytes() as u64),
        InvalidArgument,
        "{what} has {bytes} bytes, which is not a whole number of its type, {dtype:?}"
    );
    Ok(())
}

/// A table's size, and the work that its lookups take, in buckets of 64 bytes.
///
/// The probe lengths vary with the seed, the device and the release.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct TableStatistics {
    /// The keys that it holds.
    pub len: u64,
    /// The keys that it takes without growing.
    pub capacity: u64,
    /// The bytes of device memory that it owns.
    pub bytes: u64,
    /// The mean probes that it takes to find one of its keys, or 0 if it is empty.
    pub mean_probes: f64,
    /// The most probes that it takes to find any of them.
    pub max_probes: u64,
    /// An estimate of the mean probes that it takes to miss an absent key.
    pub mean_miss_probes: f64,
}

/// A set, map or index. Any number of threads may use it; those that change it take turns.
#[derive(Debug)]
#[doc(hidden)]
pub struct RawTable {
    stream: Stream,
    pub(super) handle: Handle,
    pub(super) schema: Schema,
    pub(super) options: TableOptions,
    /// Whether a snapshot is still filling it, so that a failure drops it.
    pub(super) is_loading: bool,
    /// Held uniquely while the table is changed.
    pub(super) bound: RwLock<Bound>,
}

/// What the host knows of an index's ids without waiting.
#[derive(Debug)]
pub(super) struct Bound {
    /// They are all under this. A reader may lower it.
    pub ids: AtomicU64,
    /// They always will be under this, until `reserve`.
    pub limit: u64,
}

impl Bound {
    pub fn after(&self, rows: u64) -> u64 {
        self.ids.load(Relaxed).saturating_add(rows).min(self.limit)
    }
}

#[doc(hidden)]
impl RawTable {
    pub fn new(stream: &Stream, schema: Schema, options: TableOptions) -> Result<Self> {
        let schema = schema.with_types(&options)?;
        let TableOptions { capacity, fixed, load, seed, constant_hash, .. } = options;
        if let Some(load) = load {
            ensure!(
                load > 0.0 && load <= MAX_LOAD,
                InvalidArgument,
                "load is {load}; it must be over 0 and at most {MAX_LOAD}"
            );
        }
        let create = CreateTable {
            kind: schema.kind,
            flags: (fixed as u32 * CreateTable::FIXED)
                | (constant_hash as u32 * CreateTable::CONSTANT_HASH),
            key_bytes: padded(schema.key_bytes) as u32,
            value_bytes: padded(schema.value_bytes) as u32,
            capacity,
            load: load.unwrap_or(0.0),
            seed: seed.unwrap_or_else(|| RandomState::new().hash_one(0)),
            ..Default::default()
        };
        // SAFETY: the operation has no addresses, and its fields were checked.
        let handle = unsafe { stream.submit(create)? }.table;
        let bound =
            RwLock::new(Bound { ids: 0.into(), limit: if fixed { capacity } else { u64::MAX } });
        Ok(Self { stream: stream.clone(), handle, schema, options, is_loading: false, bound })
    }

    /// The stream of calls that name none.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn schema(&self) -> Schema {
        self.schema
    }

    pub fn is_fixed(&self) -> bool {
        self.options.fixed
    }

    /// Waits for the table's work, and gives its length, capacity and bytes.
    pub fn status(&self, stream: Option<&Stream>) -> Result<TableStatus> {
        let stream = self.on(stream)?;
        let _shared = self.bound.read();
        self.read_status(stream)
    }

    /// Waits for the table's work, and visits all of it.
    pub fn statistics(&self, stream: Option<&Stream>) -> Result<TableStatistics> {
        let stream = self.on(stream)?;
        let _shared = self.bound.read();
        let TableStatus { len, capacity, bytes, .. } = self.read_status(stream)?;
        // SAFETY: the table is alive, and nothing changes it now.
        let probes = unsafe {
            stream.submit(op::MeasureProbes { table: self.handle, ..Default::default() })?
        };
        Ok(TableStatistics {
            len,
            capacity,
            bytes,
            mean_probes: probes.total as f64 / len.max(1) as f64,
            max_probes: probes.longest,
            mean_miss_probes: probes.per_miss,
        })
    }

    /// Raises the capacity to at least `capacity`.
    pub fn reserve(&self, stream: Option<&Stream>, capacity: u64) -> Result<()> {
        let (stream, mut bound) = (self.on(stream)?, self.bound.write());
        // SAFETY: the table is alive, and locked.
        unsafe {
            stream.submit(op::Reserve { table: self.handle, capacity, ..Default::default() })?
        };
        if self.is_fixed() {
            // Replays of recorded inserts may have filled it.
            bound.ids = bound.limit.into();
        }
        bound.limit = bound.limit.max(capacity);
        Ok(())
    }

    pub fn clear(&self, stream: Option<&Stream>) -> Result<()> {
        let (stream, mut bound) = (self.on(stream)?, self.bound.write());
        // SAFETY: the table is alive, and locked.
        unsafe { stream.submit(op::Clear { table: self.handle, ..Default::default() }) }
            .map_err(|cause| interrupted(cause, "clear the table again before any other use"))?;
        if !stream.is_recording()? {
            bound.ids = 0.into();
        }
        Ok(())
    }

    /// A copy of the table's bytes, if its backend has the layout of `hashaccel-core`.
    pub fn inspect(&self) -> Result<Table<Vec<u8>>> {
        let _shared = self.bound.read();
        let inspect = op::InspectTable { table: self.handle, ..Default::default() };
        // SAFETY: the table is alive, and nothing changes it now.
        let op::InspectTable { address, layout, hasher, .. } =
            unsafe { self.stream.submit(inspect)? };
        let mut bytes = zeroed_vec::<u8>(layout.bytes() as usize)?;
        // SAFETY: both ends span the layout's bytes.
        unsafe { self.stream.download(bytes.as_mut_ptr(), address, layout.bytes())? };
        Ok(Table { layout, hasher, bytes })
    }

    /// The stream of a call.
    pub(super) fn on<'a>(&'a self, stream: Option<&'a Stream>) -> Result<&'a Stream> {
        let stream = stream.unwrap_or(&self.stream);
        check_device("the table", self.stream.driver(), stream)?;
        Ok(stream)
    }

    /// The caller holds the lock.
    pub(super) fn read_status(&self, stream: &Stream) -> Result<TableStatus> {
        // SAFETY: the table is alive, and nothing changes it now.
        unsafe { stream.submit(TableStatus { table: self.handle, ..Default::default() }) }
    }

    /// Refuses what only another kind of table has.
    pub(super) fn check_kind(&self, values: bool, ids: bool) -> Result<()> {
        ensure!(
            !values || self.schema.kind == TableKind::MAP,
            InvalidArgument,
            "values were given, but only a map has values"
        );
        ensure!(
            !ids || self.schema.kind == TableKind::INDEX,
            InvalidArgument,
            "ids were asked for, but only an index has ids"
        );
        Ok(())
    }
}

impl Drop for RawTable {
    fn drop(&mut self) {
        // SAFETY: this is the table's one owner.
        let _ = unsafe {
            self.stream.submit(op::DestroyTable { table: self.handle, ..Default::default() })
        };
    }
}
