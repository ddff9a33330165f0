//! Copying out what a table holds.

use hashaccel_core::Result;
use hashaccel_core::op::{CountExport, Export};

use super::RawTable;
use super::batch::Batch;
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
        let _shared = self.bound.read();
        let rows = self.count_export(stream)?;
        let RawExport { keys, values, live } = outputs(rows)?;
        self.check_kind(values.is_some(), live.is_some())?;

        let mut batch = Batch::under_lock(stream, "the table", rows);
        let export = Export {
            table: self.handle,
            rows,
            keys: batch.output("keys", keys, self.schema.key_bytes)?,
            values: batch.output("values", values, self.schema.value_bytes)?,
            live: batch.flags("live", live)?,
            ..Default::default()
        };
        if export.keys | export.values | export.live != 0 {
            // SAFETY: nothing changes the table now, and the arrays were checked against the rows.
            batch.run(|| unsafe { stream.submit(export) }.map(drop))?;
        }
        Ok(rows)
    }

    /// Waits for the rows of an export. The caller holds the lock.
    pub(super) fn count_export(&self, stream: &Stream) -> Result<u64> {
        // SAFETY: the table is alive, and nothing changes it now.
        Ok(unsafe { stream.submit(CountExport { table: self.handle, ..Default::default() })? }.rows)
    }
}
