//! Sizing and reserving the scratch of groups, partitions, joins and slot reservations.

use hashaccel_core::op::{GroupScratch, MAX_WIDTH, Pack, SlotsScratch};
use hashaccel_core::{DType, Result, ensure};

use super::batch::{I32_IDS, check_width, padded, scratch_bytes};
use super::group::{check_rows, check_shards};
use super::scratch::reserve_window;
use super::slots::check_bucket_size;
use crate::{Device, Stream};

/// The calls that [`Stream::reserve_scratch`] readies a stream for, by their shapes alone. Each number of
/// rows is the most that a call has. An option that does not apply to the calls has no effect.
///
/// ```
/// use hashaccel::{Device, Stream, Work, group};
///
/// let (stream, work) = (Stream::new(&Device::auto()?)?, Work::group(1000, 8));
/// stream.reserve_scratch(work)?;
/// group(&stream, &[7u64; 1000])?;
/// assert_eq!(stream.scratch_usage()?.peak, stream.scratch_bytes(work)?);
/// # Ok::<(), hashaccel::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Work {
    calls: Calls,
    columns: bool,
    nulls: bool,
    ids: bool,
}

#[derive(Clone, Copy, Debug)]
enum Calls {
    Sorting(Sorting),
    Slots { rows: u64, buckets: u64, bucket_size: u32 },
}

/// A group; a partition, which has `shards`; or a join, which has `left_rows` and groups its right side.
#[derive(Clone, Copy, Debug, Default)]
struct Sorting {
    rows: u64,
    left_rows: Option<u64>,
    key_bytes: u64,
    shards: Option<u64>,
}

impl Work {
    /// Calls of [`group`](crate::group).
    pub fn group(rows: u64, key_bytes: u64) -> Self {
        Self::of(Calls::Sorting(Sorting { rows, key_bytes, ..Default::default() }))
    }

    /// Calls of [`partition`](crate::partition), among exactly so many shards.
    pub fn partition(rows: u64, key_bytes: u64, shards: u64) -> Self {
        Self::of(Calls::Sorting(Sorting { rows, key_bytes, shards: Some(shards), left_rows: None }))
    }

    /// Joins of any kind: making a [`JoinTable`](crate::JoinTable), and probing it.
    pub fn join(left_rows: u64, right_rows: u64, key_bytes: u64) -> Self {
        let (rows, left_rows) = (right_rows, Some(left_rows));
        Self::of(Calls::Sorting(Sorting { rows, left_rows, key_bytes, shards: None }))
    }

    /// Calls of [`reserve_slots`](crate::reserve_slots).
    pub fn slots(rows: u64, buckets: u64, bucket_size: u32) -> Self {
        Self::of(Calls::Slots { rows, buckets, bucket_size })
    }

    /// Their keys may come as [`Columns`](crate::Columns), which need room to be packed.
    pub fn columns(self) -> Self {
        Self { columns: true, ..self }
    }

    /// Their keys may come as columns that have nulls.
    pub fn nulls(self) -> Self {
        Self { nulls: true, ..self.columns() }
    }

    /// Each group or partition has an output of [`ids`](crate::Grouping::ids), which are otherwise
    /// kept in scratch.
    pub fn ids(self) -> Self {
        Self { ids: true, ..self }
    }

    fn of(calls: Calls) -> Self {
        Self { calls, columns: false, nulls: false, ids: false }
    }

    /// The most bytes of a packed key: as it is, and with a bit for each column's nulls.
    fn widths(&self, key_bytes: u64) -> Result<[u64; 2]> {
        check_width("a key", key_bytes)?;
        let most_columns = key_bytes.min(Pack::MAX_COLUMNS as u64);
        let null_bytes = if self.nulls { most_columns.div_ceil(8) } else { 0 };
        Ok([padded(key_bytes), padded(key_bytes + null_bytes).min(MAX_WIDTH.into())])
    }

    /// The runtime's share of a group, a partition or a join.
    fn own_bytes(&self, Sorting { rows, left_rows, key_bytes, shards }: Sorting) -> Result<u64> {
        let packs = self.columns || !key_bytes.is_multiple_of(4);
        let [plain, with_nulls] =
            self.widths(key_bytes)?.map(|width| if packs { width } else { 0 });
        let Some(left_rows) = left_rows else {
            let keys = scratch_bytes(rows, if shards.is_some() { plain } else { with_nulls })?;
            return Ok(keys + scratch_bytes(rows, if self.ids { 0 } else { 8 })?);
        };
        // A join flags the rows that have nulls, unless those are equal.
        let side = |rows| -> Result<u64> {
            let flagged = scratch_bytes(rows, plain)? + scratch_bytes(rows, self.nulls.into())?;
            Ok(flagged.max(scratch_bytes(rows, with_nulls)?))
        };
        let ids = scratch_bytes(rows, if rows < I32_IDS { 4 } else { 8 })?;
        Ok(side(left_rows)?.max(side(rows)? + ids))
    }

    fn scratch_of_sorting(&self, stream: &Stream, sorting: Sorting, reserve: bool) -> Result<u64> {
        let Sorting { rows, left_rows, key_bytes, shards } = sorting;
        let (own, probes) = (self.own_bytes(sorting)?, left_rows.unwrap_or(0));
        shards.map_or(Ok(()), check_shards)?;
        let most = rows.max(probes);
        ensure!(most < 1 << 56, OutOfMemory, "no device has room for {most} rows");
        check_rows(stream, DType::I64, rows)?;
        if most == 0 {
            return Ok(0);
        }
        let (widths, shards) = (self.widths(key_bytes)?, shards.unwrap_or(0) as u32);
        let backend = |reserve: bool| {
            let op = GroupScratch {
                rows,
                probes,
                shards,
                reserve: reserve.into(),
                ..Default::default()
            };
            // An index of wider keys may take more, or less.
            widths.into_iter().try_fold(0, |most, width| {
                // SAFETY: the operation has no addresses, and its sizes were checked.
                let sized =
                    unsafe { stream.submit(GroupScratch { key_bytes: width as u32, ..op }) };
                sized.map(|sized| sized.bytes.max(most))
            })
        };
        // Sizing comes first in any case, so that what the backend refuses changes nothing.
        let wanted = backend(false)?;
        if !reserve {
            return Ok(wanted.saturating_add(own));
        }
        let piece = |most: u64| {
            let (rows, left_rows) = (rows.min(most), left_rows.map(|rows| rows.min(most)));
            self.own_bytes(Sorting { rows, left_rows, ..sorting })
        };
        let own = reserve_window(stream, most, piece, wanted)?;
        Ok(backend(true)? + own)
    }
}

fn scratch_of_slots(
    stream: &Stream,
    rows: u64,
    buckets: u64,
    bucket_size: u32,
    reserve: bool,
) -> Result<u64> {
    ensure!(rows < 1 << 32, Unsupported, "rows is {rows}; the limit for slots is 2^32 - 1");
    ensure!(
        buckets.is_power_of_two() && buckets <= 1 << 31,
        InvalidArgument,
        "buckets is {buckets}; it must be a power of two, up to 2^31"
    );
    check_bucket_size(bucket_size)?;
    if rows == 0 {
        return Ok(0);
    }
    let (buckets, reserve) = (buckets as u32, reserve.into());
    let op = SlotsScratch { rows, buckets, bucket_size, reserve, ..Default::default() };
    // SAFETY: the operation has no addresses, and its sizes were checked.
    Ok(unsafe { stream.submit(op)? }.bytes)
}

impl Stream {
    /// The bytes that [`reserve_scratch`](Self::reserve_scratch) would have it hold, if it had no cap.
    pub fn scratch_bytes(&self, work: Work) -> Result<u64> {
        self.scratch_for(work, false)
    }

    /// Readies it for these calls, which then take no further scratch, whatever their keys.
    ///
    /// The scratch stays until a [cap](Self::set_scratch_cap) has no room for it, and serves other
    /// kinds of call too. Under a cap, this takes what fits.
    pub fn reserve_scratch(&self, work: Work) -> Result<()> {
        self.scratch_for(work, true).map(drop)
    }

    /// The bytes that the work needs. With `reserve`, it then holds them, or as many as its cap allows.
    #[doc(hidden)]
    pub fn scratch_for(&self, work: Work, reserve: bool) -> Result<u64> {
        match work.calls {
            Calls::Sorting(sorting) => work.scratch_of_sorting(self, sorting, reserve),
            Calls::Slots { rows, buckets, bucket_size } => {
                scratch_of_slots(self, rows, buckets, bucket_size, reserve)
            }
        }
    }
}

impl Device {
    /// That of the default stream: see [`Stream::scratch_bytes`].
    pub fn scratch_bytes(&self, work: Work) -> Result<u64> {
        self.as_ref().scratch_bytes(work)
    }

    /// Readies the default stream: see [`Stream::reserve_scratch`].
    pub fn reserve_scratch(&self, work: Work) -> Result<()> {
        self.as_ref().reserve_scratch(work)
    }
}
