//! Insert, find and erase on a table whose widths are chosen at run time.

use std::sync::atomic::Ordering::Relaxed;

use hashaccel_core::op::{self, MAX_WIDTH, TableKind};
use hashaccel_core::{DType, Result, ensure};

use super::batch::{Batch, I32_IDS, Nulls, PackedKeys};
use super::change::Change;
use super::raw::Bound;
use super::window::{Lane, MOST_COSTLY_PIECES};
use super::{RawKeys, RawTable, Schema};
use crate::array::RawArray;
use crate::{OnDuplicate, RowMask, Stream};

/// The fields of [`Insert`](crate::Insert).
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct RawInsert<'a> {
    pub mask: Option<RowMask<'a>>,
    pub on_duplicate: OnDuplicate,
    pub new: Option<RawArray<'a>>,
    pub refused: Option<RawArray<'a>>,
    pub won: Option<RawArray<'a>>,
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

/// The fields of [`Erase`](crate::Erase).
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct RawErase<'a> {
    pub mask: Option<RowMask<'a>>,
    pub erased: Option<RawArray<'a>>,
    pub values: Option<RawArray<'a>>,
    pub ids: Option<(RawArray<'a>, DType)>,
    pub stream: Option<&'a Stream>,
}

#[doc(hidden)]
impl RawTable {
    /// # Safety
    /// The outputs may be written.
    pub unsafe fn insert(
        &self,
        keys: RawKeys<'_>,
        values: Option<RawArray<'_>>,
        options: RawInsert<'_>,
    ) -> Result<()> {
        let stream = self.on(options.stream)?;
        self.check_kind(values.is_some(), options.ids.is_some())?;
        let (on_duplicate, value_type) = self.rule(&options)?;
        let (mut batch, keys) = self.batch(stream, &keys, options.mask)?;
        let (rows, counts) = (batch.rows(), options.on_duplicate == OnDuplicate::Count);
        ensure!(
            values.is_none() || !counts,
            InvalidArgument,
            "values were given, but on_duplicate is Count, which takes none"
        );
        ensure!(
            values.is_some() || counts || self.schema.kind != TableKind::MAP || rows == 0,
            InvalidArgument,
            "values is absent, but a map needs a value for each key"
        );
        let (ids, id_type) = batch.ids(options.ids)?;
        let values = batch.values(values, self.schema.value_bytes)?;
        let is_float = matches!(value_type, DType::F32 | DType::F64);
        if on_duplicate == op::OnDuplicate::SUM && is_float && !stream.driver().is_host() {
            // A GPU goes over the rows once for each piece.
            batch.window.most_pieces = MOST_COSTLY_PIECES;
        }
        let insert = op::Insert {
            table: self.handle,
            rows,
            mask: keys.given,
            on_duplicate,
            value_type,
            id_type,
            new: batch.flags("is_new", options.new)?,
            refused: batch.flags("refused", options.refused)?,
            won: batch.flags("won", options.won)?,
            ..Default::default()
        };
        let change = Change::of(self);
        change.finished(batch.run_with_faults(|window, faults| {
            let mut bound = self.bound.write();
            if id_type == DType::I32 && bound.after(rows) > I32_IDS {
                bound.ids = self.count_export(stream)?.into();
                check_i32_ids(bound.after(rows))?;
            }
            bound.ids = bound.after(rows).into();
            window.at_once(|whole, window| {
                let [keys, values, ids] = [keys.lane, values, ids].map(|lane| whole.at(lane));
                let insert = op::Insert { keys, values, ids, faults, window, ..insert };
                // SAFETY: the table is locked, and the arrays were checked against the rows.
                change.submitted(unsafe { stream.submit(insert) })
            })
        }))
    }

    /// # Safety
    /// The outputs may be written.
    pub unsafe fn find(&self, keys: RawKeys<'_>, options: RawFind<'_>) -> Result<()> {
        let stream = self.on(options.stream)?;
        self.check_kind(
            options.values.is_some() || options.missing.is_some(),
            options.ids.is_some() || options.missing_id.is_some(),
        )?;
        let (mut batch, keys) = self.batch(stream, &keys, options.mask)?;
        let (values, id_type) = self.payloads(&mut batch, options.values, options.ids)?;
        let (table, missing) = (self.handle, self.missing(&options, id_type)?);
        let found = batch.flags("found", options.found)?;
        batch.run(|window| {
            let bound = self.bound.read();
            self.check_ids_fit(stream, &bound, id_type)?;
            window.each(|piece| {
                let ((keys, mask), values, found) =
                    (keys.of(piece), piece.at(values), piece.flags(found));
                let find =
                    op::Find { table, rows: piece.rows, id_type, missing, ..Default::default() };
                // SAFETY: nothing changes the table now, and the arrays were checked against the rows.
                unsafe { stream.submit(op::Find { keys, mask, values, found, ..find }) }.map(drop)
            })
        })
    }

    /// # Safety
    /// The outputs may be written.
    pub unsafe fn erase(&self, keys: RawKeys<'_>, options: RawErase<'_>) -> Result<()> {
        let stream = self.on(options.stream)?;
        self.check_kind(options.values.is_some(), options.ids.is_some())?;
        let (mut batch, keys) = self.batch(stream, &keys, options.mask)?;
        let (values, id_type) = self.payloads(&mut batch, options.values, options.ids)?;
        let erase = op::Erase {
            table: self.handle,
            rows: batch.rows(),
            mask: keys.given,
            id_type,
            erased: batch.flags("erased", options.erased)?,
            ..Default::default()
        };
        let change = Change::of(self);
        change.finished(batch.run(|window| {
            let bound = self.bound.write();
            self.check_ids_fit(stream, &bound, id_type)?;
            window.at_once(|whole, window| {
                let (keys, values) = (whole.at(keys.lane), whole.at(values));
                // SAFETY: the table is locked, and the arrays were checked against the rows.
                change.submitted(unsafe {
                    stream.submit(op::Erase { keys, values, window, ..erase })
                })
            })
        }))
    }

    /// Starts a call on keys that must pack to the table's width.
    fn batch<'a>(
        &self,
        stream: &'a Stream,
        keys: &RawKeys<'a>,
        mask: Option<RowMask<'a>>,
    ) -> Result<(Batch<'a>, PackedKeys)> {
        let mut batch = Batch::of(stream, keys)?;
        let (fields, ours) = (keys.width(), self.schema.key_bytes);
        let with_bits = fields + keys.null_bytes();
        let nulls = if with_bits == ours { Nulls::Bits } else { Nulls::Zeros };
        ensure!(
            nulls == Nulls::Bits || !keys.is_nullable(),
            InvalidArgument,
            "keys that may be null pack to {with_bits} bytes, with a bit for each column, but the table's keys have {ours}"
        );
        ensure!(
            nulls == Nulls::Bits || fields == ours,
            InvalidArgument,
            "the keys pack to {fields} bytes, but the table's keys have {ours}"
        );
        let packed = batch.keys(keys, nulls, mask, false)?;
        Ok((batch, packed))
    }

    /// The output of a map's values or an index's ids.
    fn payloads<'a>(
        &self,
        batch: &mut Batch<'a>,
        values: Option<RawArray<'a>>,
        ids: Option<(RawArray<'a>, DType)>,
    ) -> Result<(Lane, DType)> {
        match self.schema.kind {
            TableKind::INDEX => batch.ids(ids),
            _ => Ok((batch.output("values", values, self.schema.value_bytes)?, DType::I64)),
        }
    }

    /// What a backend does with duplicates, and the type that it reduces.
    fn rule(&self, options: &RawInsert<'_>) -> Result<(op::OnDuplicate, DType)> {
        use OnDuplicate::*;
        let (Schema { kind, value_bytes, value_type, .. }, rule) =
            (self.schema, options.on_duplicate);
        ensure!(
            options.won.is_none() || matches!(rule, Min | Max),
            InvalidArgument,
            "won was asked for, but on_duplicate is {rule:?}; only Min and Max report it"
        );
        ensure!(
            matches!(rule, First | Any) || kind == TableKind::MAP,
            InvalidArgument,
            "on_duplicate is {rule:?}, but only a map has values; it must be First or Any"
        );
        let reduction = match rule {
            Any if kind != TableKind::INDEX => return Ok((op::OnDuplicate::ANY, DType(0))),
            First | Any => return Ok((op::OnDuplicate::FIRST, DType(0))),
            Last => return Ok((op::OnDuplicate::LAST, DType(0))),
            Sum => op::OnDuplicate::SUM,
            Min => op::OnDuplicate::MIN,
            Max => op::OnDuplicate::MAX,
            Count => op::OnDuplicate::COUNT,
        };
        let numbers = [DType::I32, DType::U32, DType::I64, DType::U64, DType::F32, DType::F64];
        let allowed = if rule == Count { &numbers[..4] } else { &numbers };
        ensure!(
            allowed.contains(&value_type) && value_bytes == value_type.bytes() as u64,
            InvalidArgument,
            "on_duplicate is {rule:?}, but a value is {value_bytes} bytes of {value_type:?}; it must be one number, of a type in {allowed:?}"
        );
        Ok((reduction, value_type))
    }

    fn check_ids_fit(&self, stream: &Stream, bound: &Bound, id_type: DType) -> Result<()> {
        if id_type == DType::I32 && bound.ids.load(Relaxed) > I32_IDS {
            let ids = self.count_export(stream)?;
            bound.ids.store(ids, Relaxed);
            check_i32_ids(ids)?;
        }
        Ok(())
    }

    fn missing(&self, options: &RawFind<'_>, id_type: DType) -> Result<Missing> {
        let mut missing = Missing::default();
        if self.schema.kind == TableKind::INDEX {
            let id = options.missing_id.unwrap_or(-1);
            let fits = id_type != DType::I32 || i32::try_from(id).is_ok();
            ensure!(fits, InvalidArgument, "missing_id is {id}, which i32 ids cannot hold");
            missing[0] = id as u64;
        } else if let Some(value) = options.missing {
            ensure!(
                value.len() as u64 == self.schema.value_bytes,
                InvalidArgument,
                "missing has {} bytes, but a value has {}",
                value.len(),
                self.schema.value_bytes
            );
            bytemuck::bytes_of_mut(&mut missing)[..value.len()].copy_from_slice(value);
        }
        Ok(missing)
    }
}

type Missing = [u64; MAX_WIDTH as usize / 8];

fn check_i32_ids(ids: u64) -> Result<()> {
    ensure!(
        ids <= I32_IDS,
        InvalidArgument,
        "ids are i32, but the index could have {ids} of them after this call; ask for i64 ids"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn i32_ids_are_refused_only_where_they_could_overflow() {
        let growing = Bound { ids: (I32_IDS - 10).into(), limit: u64::MAX };
        assert!(check_i32_ids(growing.after(10)).is_ok());
        assert!(check_i32_ids(growing.after(11)).is_err());
        assert!(check_i32_ids(Bound { ids: 5.into(), limit: 100 }.after(u64::MAX)).is_ok());
    }

    #[cfg(feature = "cpu")]
    #[test]
    fn one_count_of_the_ids_serves_later_lookups() -> Result<()> {
        let (device, schema) =
            (crate::Device::open("cpu")?, crate::raw::Schema::new(TableKind::INDEX, 4, 0));
        let table = RawTable::new(device.as_ref(), schema, crate::TableOptions::new())?;
        // As after that many rows whose keys have all been erased.
        table.bound.write().ids = (I32_IDS + 1).into();
        table.check_ids_fit(device.as_ref(), &table.bound.read(), DType::I32)?;
        assert_eq!(table.bound.read().after(0), 0);
        Ok(())
    }
}
