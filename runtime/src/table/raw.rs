//! A table whose widths are chosen at run time, and every check on its arguments.

use std::hash::{BuildHasher, RandomState};

use hashaccel_core::op::{self, CreateTable, TableKind, TableStatus};
use hashaccel_core::table::{MAX_LOAD, Table};
use hashaccel_core::{Address, DType, Handle, Result, ensure, error};
use parking_lot::RwLock;

use crate::array::{RawArray, zeroed_vec};
use crate::call::{Access, Call, check_device};
use crate::{OnDuplicate, RowMask, Stream, TableOptions};

/// The number of ids that an `i32` can hold.
const I32_IDS: u64 = 1 << 31;

/// The fields of [`Insert`](crate::Insert).
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct RawInsert<'a> {
    pub mask: Option<RowMask<'a>>,
    pub on_duplicate: OnDuplicate,
    pub new: Option<RawArray<'a>>,
    pub refused: Option<RawArray<'a>>,
    pub ids: Option<(RawArray<'a>, DType)>,
    pub stream: Option<&'a Stream>,
}

/// The fields of [`Find`](crate::Find).
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct RawFind<'a> {
    pub mask: Option<RowMask<'a>>,
    pub found: Option<RawArray<'a>>,
    pub values: Option<RawArray<'a>>,
    pub missing: Option<&'a [u8]>,
    pub ids: Option<(RawArray<'a>, DType)>,
    pub missing_id: Option<i64>,
    pub stream: Option<&'a Stream>,
}

/// A set, map or index. Any number of threads may use it; those that change it take turns.
#[derive(Debug)]
#[doc(hidden)]
pub struct RawTable {
    stream: Stream,
    handle: Handle,
    kind: TableKind,
    key_bytes: u64,
    value_bytes: u64,
    /// Held uniquely while the table is changed.
    bound: RwLock<Bound>,
}

/// What the host knows of a table's length without waiting.
#[derive(Debug)]
struct Bound {
    /// It holds no more keys than this.
    len: u64,
    /// It never will hold more than this, until `reserve`.
    limit: u64,
}

impl Bound {
    fn after(&self, rows: u64) -> u64 {
        self.len.saturating_add(rows).min(self.limit)
    }
}

#[doc(hidden)]
impl RawTable {
    pub fn new(
        stream: &Stream,
        kind: TableKind,
        key_bytes: u64,
        value_bytes: u64,
        options: TableOptions,
    ) -> Result<Self> {
        check_width("a key", key_bytes)?;
        match kind {
            TableKind::MAP => check_width("a value", value_bytes)?,
            TableKind::SET | TableKind::INDEX => {
                ensure!(
                    value_bytes == 0,
                    InvalidArgument,
                    "value_bytes is {value_bytes}, but only a map has values"
                )
            }
            TableKind(code) => {
                return Err(error!(
                    InvalidArgument,
                    "kind is {code}; it must be a set, a map or an index"
                ));
            }
        }
        let TableOptions { capacity, fixed, load, seed, constant_hash } = options;
        if let Some(load) = load {
            ensure!(
                load > 0.0 && load <= MAX_LOAD,
                InvalidArgument,
                "load is {load}; it must be over 0 and at most {MAX_LOAD}"
            );
        }
        let create = CreateTable {
            kind,
            flags: (fixed as u32 * CreateTable::FIXED)
                | (constant_hash as u32 * CreateTable::CONSTANT_HASH),
            key_bytes: key_bytes as u32,
            value_bytes: value_bytes as u32,
            capacity,
            load: load.unwrap_or(0.0),
            seed: seed.unwrap_or_else(|| RandomState::new().hash_one(0)),
            ..Default::default()
        };
        // SAFETY: the operation has no addresses, and its fields were checked.
        let handle = unsafe { stream.submit(create)? }.table;
        let bound = RwLock::new(Bound { len: 0, limit: if fixed { capacity } else { u64::MAX } });
        Ok(Self { stream: stream.clone(), handle, kind, key_bytes, value_bytes, bound })
    }

    /// The stream of calls that name none.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The bytes of a value, or 0 unless it is a map.
    pub fn value_bytes(&self) -> u64 {
        self.value_bytes
    }

    /// Waits for the table's work, and gives its length, capacity and bytes.
    pub fn status(&self, stream: Option<&Stream>) -> Result<TableStatus> {
        let stream = self.on(stream)?;
        let _shared = self.bound.read();
        self.read_status(stream)
    }

    /// Raises the capacity to at least `capacity`.
    pub fn reserve(&self, stream: Option<&Stream>, capacity: u64) -> Result<()> {
        let (stream, mut bound) = (self.on(stream)?, self.bound.write());
        // SAFETY: the table is alive, and locked.
        unsafe {
            stream.submit(op::Reserve { table: self.handle, capacity, ..Default::default() })?
        };
        bound.limit = bound.limit.max(capacity);
        Ok(())
    }

    pub fn clear(&self, stream: Option<&Stream>) -> Result<()> {
        let (stream, mut bound) = (self.on(stream)?, self.bound.write());
        // SAFETY: the table is alive, and locked.
        unsafe { stream.submit(op::Clear { table: self.handle, ..Default::default() })? };
        bound.len = 0;
        Ok(())
    }

    /// # Safety
    /// The outputs may be written.
    pub unsafe fn insert(
        &self,
        keys: RawArray<'_>,
        values: Option<RawArray<'_>>,
        options: RawInsert<'_>,
    ) -> Result<()> {
        let stream = self.on(options.stream)?;
        self.check_outputs(values.is_some(), options.ids.is_some())?;
        let mut batch = Batch::new(stream, keys, self.key_bytes)?;
        let rows = batch.rows;
        ensure!(
            values.is_some() || self.kind != TableKind::MAP || rows == 0,
            InvalidArgument,
            "values is absent, but a map needs a value for each key"
        );
        let any = options.on_duplicate == OnDuplicate::Any && self.kind != TableKind::INDEX;
        let (ids, id_type) = batch.ids(options.ids)?;
        let insert = op::Insert {
            table: self.handle,
            rows,
            keys: batch.data("keys", Some(keys), self.key_bytes, Access::Read)?,
            values: batch.data("values", values, self.value_bytes, Access::Read)?,
            mask: batch.mask(options.mask)?,
            on_duplicate: if any { op::OnDuplicate::ANY } else { op::OnDuplicate::FIRST },
            id_type,
            ids,
            new: batch.data("is_new", options.new, 1, Access::Write)?,
            refused: batch.data("refused", options.refused, 1, Access::Write)?,
            ..Default::default()
        };
        if rows == 0 {
            return Ok(());
        }
        batch.call.run_with_faults(|faults| {
            let mut bound = self.bound.write();
            if id_type == DType::I32 && bound.after(rows) > I32_IDS {
                bound.len = self.read_status(stream)?.len;
                check_i32_ids(bound.after(rows))?;
            }
            bound.len = bound.after(rows);
            // SAFETY: the table is locked, and the arrays were checked against the rows.
            unsafe { stream.submit(op::Insert { faults, ..insert }) }.map(drop)
        })
    }

    /// # Safety
    /// The outputs may be written.
    pub unsafe fn find(&self, keys: RawArray<'_>, options: RawFind<'_>) -> Result<()> {
        let stream = self.on(options.stream)?;
        self.check_outputs(
            options.values.is_some() || options.missing.is_some(),
            options.ids.is_some() || options.missing_id.is_some(),
        )?;
        let mut batch = Batch::new(stream, keys, self.key_bytes)?;
        let (ids, id_type) = batch.ids(options.ids)?;
        let values = batch.data("values", options.values, self.value_bytes, Access::Write)?;
        let find = op::Find {
            table: self.handle,
            rows: batch.rows,
            keys: batch.data("keys", Some(keys), self.key_bytes, Access::Read)?,
            mask: batch.mask(options.mask)?,
            id_type,
            values: if self.kind == TableKind::INDEX { ids } else { values },
            missing: [self.missing(&options, id_type)?; 32],
            found: batch.data("found", options.found, 1, Access::Write)?,
            ..Default::default()
        };
        if find.rows == 0 {
            return Ok(());
        }
        batch.call.run(|| {
            let bound = self.bound.read();
            if id_type == DType::I32 && bound.len > I32_IDS {
                check_i32_ids(self.read_status(stream)?.len)?;
            }
            // SAFETY: nothing changes the table now, and the arrays were checked against the rows.
            unsafe { stream.submit(find) }.map(drop)
        })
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

    fn on<'a>(&'a self, stream: Option<&'a Stream>) -> Result<&'a Stream> {
        let stream = stream.unwrap_or(&self.stream);
        check_device("the table", self.stream.driver(), stream)?;
        Ok(stream)
    }

    /// The caller holds the lock.
    fn read_status(&self, stream: &Stream) -> Result<TableStatus> {
        // SAFETY: the table is alive, and nothing changes it now.
        unsafe { stream.submit(TableStatus { table: self.handle, ..Default::default() }) }
    }

    fn check_outputs(&self, values: bool, ids: bool) -> Result<()> {
        ensure!(
            !values || self.kind == TableKind::MAP,
            InvalidArgument,
            "values were given, but only a map has values"
        );
        ensure!(
            !ids || self.kind == TableKind::INDEX,
            InvalidArgument,
            "ids were asked for, but only an index has ids"
        );
        Ok(())
    }

    fn missing(&self, options: &RawFind<'_>, id_type: DType) -> Result<u64> {
        if self.kind == TableKind::INDEX {
            let id = options.missing_id.unwrap_or(-1);
            let fits = id_type != DType::I32 || i32::try_from(id).is_ok();
            ensure!(fits, InvalidArgument, "missing_id is {id}, which i32 ids cannot hold");
            return Ok(id as u64);
        }
        let mut word = [0; 8];
        if let Some(value) = options.missing {
            ensure!(
                value.len() as u64 == self.value_bytes,
                InvalidArgument,
                "missing has {} bytes, but a value has {}",
                value.len(),
                self.value_bytes
            );
            word[..value.len()].copy_from_slice(value);
        }
        Ok(u64::from_le_bytes(word))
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

fn check_width(what: &str, bytes: u64) -> Result<()> {
    ensure!(
        (1..=256).contains(&bytes),
        InvalidArgument,
        "{what} has {bytes} bytes; it must have 4 or 8"
    );
    ensure!(
        bytes == 4 || bytes == 8,
        Unsupported,
        "{what} has {bytes} bytes; this release takes 4 or 8"
    );
    Ok(())
}

fn check_i32_ids(ids: u64) -> Result<()> {
    ensure!(
        ids <= I32_IDS,
        InvalidArgument,
        "ids are i32, but the index could have {ids} keys after this call; ask for i64 ids"
    );
    Ok(())
}

/// The arrays of one call, each with an element per row.
struct Batch<'a> {
    call: Call<'a>,
    rows: u64,
}

impl<'a> Batch<'a> {
    fn new(stream: &'a Stream, keys: RawArray<'_>, width: u64) -> Result<Self> {
        ensure!(
            keys.bytes.is_multiple_of(width),
            InvalidArgument,
            "keys has {} bytes, which is not a whole number of {width}-byte keys",
            keys.bytes
        );
        Ok(Self { call: Call::new(stream), rows: keys.bytes / width })
    }

    /// Keys, values or flags. They are only bytes, so on the host they may lie anywhere.
    fn data(
        &mut self,
        name: &'static str,
        array: Option<RawArray<'a>>,
        width: u64,
        access: Access,
    ) -> Result<Address> {
        let Some(array) = array else { return Ok(0) };
        self.check_rows(name, &array, width)?;
        self.call.array(name, array, access, if array.driver.is_some() { width } else { 1 })
    }

    fn ids(&mut self, ids: Option<(RawArray<'a>, DType)>) -> Result<(Address, DType)> {
        let Some((array, dtype)) = ids else { return Ok((0, DType::I64)) };
        let is_id = dtype == DType::I64 || dtype == DType::I32;
        ensure!(is_id, InvalidArgument, "ids are {dtype:?}; they must be i64 or i32");
        let width = dtype.bytes() as u64;
        self.check_rows("ids", &array, width)?;
        Ok((self.call.array("ids", array, Access::Write, width)?, dtype))
    }

    fn mask(&mut self, mask: Option<RowMask<'a>>) -> Result<op::RowMask> {
        let Some(RowMask { array, first_bit: Some(first_bit) }) = mask else {
            let address = self.data("mask", mask.map(|mask| mask.array), 1, Access::Read)?;
            return Ok(op::RowMask { address, is_bitmap: 0, first_bit: 0 });
        };
        let (first_byte, first_bit) =
            if self.rows == 0 { (0, 0) } else { (first_bit / 8, first_bit % 8) };
        let used =
            array.part("mask", first_byte..first_byte + (first_bit + self.rows).div_ceil(8))?;
        let address = self.call.array("mask", used, Access::Read, 1)?;
        Ok(op::RowMask { address, is_bitmap: 1, first_bit: first_bit as u32 })
    }

    fn check_rows(&self, name: &str, array: &RawArray<'_>, width: u64) -> Result<()> {
        let (bytes, rows) = (array.bytes, self.rows);
        ensure!(
            bytes.is_multiple_of(width),
            InvalidArgument,
            "{name} has {bytes} bytes, but needs {width} for each of the {rows} keys"
        );
        ensure!(
            bytes / width == rows,
            InvalidArgument,
            "{name} has {} rows, but keys has {rows}",
            bytes / width
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn i32_ids_are_refused_only_where_they_could_overflow() {
        let growing = Bound { len: I32_IDS - 10, limit: u64::MAX };
        assert!(check_i32_ids(growing.after(10)).is_ok());
        assert!(check_i32_ids(growing.after(11)).is_err());
        assert!(check_i32_ids(Bound { len: 5, limit: 100 }.after(u64::MAX)).is_ok());
    }
}
