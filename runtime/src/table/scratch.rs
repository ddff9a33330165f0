//! Sizing and reserving the scratch of a table's calls.

use hashaccel_core::Result;
use hashaccel_core::op::TableScratch;

use super::RawTable;
use super::batch::{padded, scratch_bytes};
use crate::Stream;

/// The batches that scratch is for. The rows of the largest convert into one.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Batches<'a> {
    rows: u64,
    columns: bool,
    stream: Option<&'a Stream>,
}

impl<'a> Batches<'a> {
    /// Batches of up to this many rows.
    pub fn new(rows: u64) -> Self {
        Self { rows, columns: false, stream: None }
    }

    /// Their keys may come as [`Columns`](crate::Columns), which need room to be packed.
    pub fn columns(self) -> Self {
        Self { columns: true, ..self }
    }

    /// They run on this stream, in place of the one that the table was made with.
    pub fn stream(self, stream: &'a Stream) -> Self {
        Self { stream: Some(stream), ..self }
    }
}

impl From<u64> for Batches<'_> {
    fn from(rows: u64) -> Self {
        Self::new(rows)
    }
}

#[doc(hidden)]
impl RawTable {
    /// The bytes of scratch that such batches need. With `reserve`, the stream then holds them, or
    /// as many as its cap allows.
    pub fn scratch(&self, batches: Batches<'_>, reserve: bool) -> Result<u64> {
        let (stream, rows) = (self.on(batches.stream)?, batches.rows);
        let packed = |width: u64, always: bool| {
            scratch_bytes(rows, if always || padded(width) != width { padded(width) } else { 0 })
        };
        let packing = packed(self.schema.key_bytes, batches.columns)?
            + packed(self.schema.value_bytes, false)?;
        if reserve {
            stream.reserve_packing(packing)?;
        }
        let _shared = self.bound.read();
        let scratch = TableScratch {
            table: self.handle,
            rows,
            reserve: reserve.into(),
            ..Default::default()
        };
        // SAFETY: the table is alive, and nothing changes it now.
        Ok(unsafe { stream.submit(scratch)? }.bytes.saturating_add(packing))
    }
}
