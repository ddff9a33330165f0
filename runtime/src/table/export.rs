//! Copying out what a table holds.

use hashaccel_core::Result;
use hashaccel_core::op::{CountExport, Export};

use super::RawTable;
use super::batch::{Batch, padded};
use super::window::{MOST_COSTLY_PIECES, Piece};
use crate::Stream;
use crate::array::RawArray;

/// The outputs of an export, each with exactly its rows.
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct RawExport<'a> {
    pub keys: Option<RawArray<'a>>,
    pub values: Option<RawArray<'a>>,
    pub live: Option<RawArray<'a>>,
}

#[doc(hidden)]
impl RawTable {
    /// [Waits](Stream::wait), gives `outputs` the number of rows, and fills the arrays that it returns.
    ///
    /// # Safety
    /// The outputs may be written.
    pub unsafe fn export<'a>(
        &'a self,
        stream: Option<&'a Stream>,
        outputs: impl FnOnce(u64) -> Result<RawExport<'a>>,
    ) -> Result<u64> {
        let stream = self.on(stream)?;
        stream.wait()?;
        let mut batch = Batch::new(stream, "the table", 0);
        if [self.schema.key_bytes, self.schema.value_bytes]
            .iter()
            .any(|&width| padded(width) != width)
        {
            batch.window.lock();
        }
        let _shared = self.bound.read();
        let rows = self.count_export(stream)?;
        let RawExport { keys, values, live } = outputs(rows)?;
        self.check_kind(values.is_some(), live.is_some())?;

        let mut batch = batch.with_rows("the table", rows);
        batch.window.most_pieces = MOST_COSTLY_PIECES;
        let is_wanted = keys.or(values).or(live).is_some();
        let keys = batch.output("keys", keys, self.schema.key_bytes)?;
        let values = batch.output("values", values, self.schema.value_bytes)?;
        let live = batch.flags("live", live)?;
        let export = |piece: &Piece<'_>| {
            let export = Export {
                table: self.handle,
                first_row: piece.first,
                rows: piece.rows,
                keys: piece.at(keys),
                values: piece.at(values),
                live: piece.flags(live),
                ..Default::default()
            };
            // SAFETY: nothing changes the table now, and the arrays were checked against the rows.
            unsafe { stream.submit(export) }.map(drop)
        };
        if is_wanted {
            batch.run(|window| window.each(export))?;
        }
        Ok(rows)
    }

    /// Waits for the rows of an export. The caller holds the lock.
    pub(super) fn count_export(&self, stream: &Stream) -> Result<u64> {
        // SAFETY: the table is alive, and nothing changes it now.
        Ok(unsafe { stream.submit(CountExport { table: self.handle, ..Default::default() })? }.rows)
    }
}
