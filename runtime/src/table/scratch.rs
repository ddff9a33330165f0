//! Sizing and reserving the scratch of a table's calls.

use hashaccel_core::Result;
use hashaccel_core::meter::is_refusal;
use hashaccel_core::op::TableScratch;

use super::RawTable;
use super::batch::{padded, scratch_bytes};
use super::window::{LEAST_ROWS, share_of};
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
        let packing = |rows| {
            let packed = |width: u64, always: bool| {
                scratch_bytes(
                    rows,
                    if always || padded(width) != width { padded(width) } else { 0 },
                )
            };
            Ok(packed(self.schema.key_bytes, batches.columns)?
                + packed(self.schema.value_bytes, false)?)
        };
        let backend = |reserve: bool| {
            let _shared = self.bound.read();
            let (table, reserve) = (self.handle, reserve.into());
            // SAFETY: the table is alive, and nothing changes it now.
            unsafe { stream.submit(TableScratch { table, rows, reserve, ..Default::default() }) }
                .map(|scratch| scratch.bytes)
        };
        let (whole, wanted) = (packing(rows)?, backend(false)?);
        if !reserve {
            return Ok(wanted.saturating_add(whole));
        }
        // A backend cuts its own chunks, down to about this much.
        let own = reserve_window(stream, rows, packing, wanted.min(rows.max(16 << 10)))?;
        Ok(backend(true)?.saturating_add(own))
    }
}

/// Reserves the `bytes` of a window for so many rows, and gives them. If the cap has no room for that
/// `beside` the backend's share, it is for the pieces that a call would cut.
pub(super) fn reserve_window(
    stream: &Stream,
    mut rows: u64,
    bytes: impl Fn(u64) -> Result<u64>,
    beside: u64,
) -> Result<u64> {
    let cap = stream.scratch_cap()?.unwrap_or(u64::MAX);
    let most = if bytes(rows)?.saturating_add(beside) <= cap { cap } else { share_of(cap) };
    loop {
        let (bytes, is_least) = (bytes(rows)?, rows <= LEAST_ROWS);
        if bytes <= most || is_least {
            match stream.reserve_packing(bytes) {
                Err(error) if is_refusal(&error) && !is_least => {}
                reserved => return reserved.map(|()| bytes),
            }
        }
        rows = rows.div_ceil(2).max(LEAST_ROWS);
    }
}
