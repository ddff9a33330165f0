//! Slot reservation, for callers who keep their own bucket arrays.

use hashaccel_core::op::ReserveSlots;
use hashaccel_core::{Address, Result, ensure};

use super::batch::Batch;
use crate::array::RawArray;
use crate::call::Access;
use crate::{Element, Host, Place, Sink, Source, Stream};

/// The types of a reservation's flags: `bool`, or a `u32` that is true unless it is zero.
pub trait SlotFlag: Element + sealed::Flag {}

mod sealed {
    pub trait Flag {}
}

impl sealed::Flag for bool {}
impl SlotFlag for bool {}
impl sealed::Flag for u32 {}
impl SlotFlag for u32 {}

/// The caller's buckets, which a reservation updates in place. Their number is a power of two.
#[derive(Debug)]
pub struct Buckets<'a> {
    fill: RawArray<'a>,
    occupancy: Option<RawArray<'a>>,
    size: u32,
}

impl<'a> Buckets<'a> {
    /// Buckets of `size` slots, 1 to 32, with each one's slots in use. One past `size` counts as full.
    pub fn new(size: u32, fill: impl Sink<'a, u32>) -> Self {
        Self { fill: fill.into_raw(), occupancy: None, size }
    }

    /// A word for each bucket, `2^fill - 1`, in which each slot taken sets its bit.
    pub fn occupancy(self, occupancy: impl Sink<'a, u32>) -> Self {
        Self { occupancy: Some(occupancy.into_raw()), ..self }
    }
}

/// Where each row was placed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Slots<P: Place = Host> {
    /// Its bucket, or its start if it was not placed.
    pub bucket: P::Array<u32>,
    /// Its slot in that bucket, or 0.
    pub slot: P::Array<u32>,
    /// Whether it was placed.
    pub placed: P::Array<bool>,
}

/// The options and outputs of [`reserve_slots_with`]. Each output has an element per row.
#[derive(Debug, Default)]
#[must_use]
pub struct Reservation<'a>(RawSlots<'a>);

impl<'a> Reservation<'a> {
    /// Every row, any number of probes, and no outputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only these rows take part.
    pub fn active<F: SlotFlag>(self, active: impl Source<'a, F>) -> Self {
        Self(RawSlots { active: Some((active.into_raw(), size_of::<F>() as u16)), ..self.0 })
    }

    /// A row tries at most this many buckets, its start included: from 1 to their number.
    pub fn max_probes(self, max_probes: u64) -> Self {
        Self(RawSlots { max_probes: Some(max_probes), ..self.0 })
    }

    /// Output: the row's bucket, or its start if it was not placed.
    pub fn bucket(self, bucket: impl Sink<'a, u32>) -> Self {
        Self(RawSlots { bucket: Some(bucket.into_raw()), ..self.0 })
    }

    /// Output: the row's slot in that bucket, or 0.
    pub fn slot(self, slot: impl Sink<'a, u32>) -> Self {
        Self(RawSlots { slot: Some(slot.into_raw()), ..self.0 })
    }

    /// Output: whether the row was placed.
    pub fn placed<F: SlotFlag>(self, placed: impl Sink<'a, F>) -> Self {
        Self(RawSlots { placed: Some((placed.into_raw(), size_of::<F>() as u16)), ..self.0 })
    }
}

/// Gives each row a slot in the caller's own buckets, the same on every device.
///
/// It runs in rounds. The rows that wait at a bucket take its next free slots in row order, and the
/// rest move to `(bucket + step) mod buckets`, until no row can be placed. A row whose start is out of
/// range counts as not active, and that is a [fault](Stream::wait).
///
/// ```
/// use hashaccel::{Buckets, Device, reserve_slots};
///
/// let mut fill = [1, 0];
/// let slots = reserve_slots(&Device::auto()?, Buckets::new(2, &mut fill), &[0, 0, 1], &[1, 1, 1])?;
/// assert_eq!((slots.bucket, slots.slot), (vec![0, 1, 1], vec![1, 1, 0]));
/// assert_eq!(fill, [2, 2]);
/// # Ok::<(), hashaccel::Error>(())
/// ```
pub fn reserve_slots<'a, S: Source<'a, u32>>(
    stream: &impl AsRef<Stream>,
    buckets: Buckets<'_>,
    start: S,
    step: impl Source<'a, u32>,
) -> Result<Slots<S::Place>> {
    let (stream, start) = (stream.as_ref(), start.into_raw());
    let rows = rows_of(&start)? as usize;
    let mut slots = Slots::<S::Place> {
        bucket: S::Place::allocate(stream, rows)?,
        slot: S::Place::allocate(stream, rows)?,
        placed: S::Place::allocate(stream, rows)?,
    };
    let outputs = RawSlots {
        bucket: Some(S::Place::as_sink(&mut slots.bucket)),
        slot: Some(S::Place::as_sink(&mut slots.slot)),
        placed: Some((S::Place::as_sink(&mut slots.placed), 1)),
        ..Default::default()
    };
    // SAFETY: the outputs were just made.
    unsafe { raw_reserve_slots(stream, buckets, start, step.into_raw(), outputs)? };
    Ok(slots)
}

/// [`reserve_slots`] with options, which writes only the outputs that those name.
pub fn reserve_slots_with<'a>(
    stream: &impl AsRef<Stream>,
    buckets: Buckets<'_>,
    start: impl Source<'a, u32>,
    step: impl Source<'a, u32>,
    options: Reservation<'_>,
) -> Result<()> {
    let (start, step) = (start.into_raw(), step.into_raw());
    // SAFETY: every output came from a `Sink`.
    unsafe { raw_reserve_slots(stream.as_ref(), buckets, start, step, options.0) }
}

/// The fields of [`Reservation`]. Flags come with their bytes: 1 or 4.
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct RawSlots<'a> {
    pub active: Option<(RawArray<'a>, u16)>,
    pub max_probes: Option<u64>,
    pub bucket: Option<RawArray<'a>>,
    pub slot: Option<RawArray<'a>>,
    pub placed: Option<(RawArray<'a>, u16)>,
}

#[doc(hidden)]
impl<'a> Buckets<'a> {
    /// # Safety
    /// The arrays may be written.
    pub unsafe fn from_raw(size: u32, fill: RawArray<'a>, occupancy: Option<RawArray<'a>>) -> Self {
        Self { fill, occupancy, size }
    }
}

/// # Safety
/// The outputs may be written.
#[doc(hidden)]
pub unsafe fn raw_reserve_slots(
    stream: &Stream,
    Buckets { fill, occupancy, size }: Buckets<'_>,
    start: RawArray<'_>,
    step: RawArray<'_>,
    options: RawSlots<'_>,
) -> Result<()> {
    let (buckets, rows) = (fill.bytes / 4, rows_of(&start)?);
    let max_probes = options.max_probes.unwrap_or(buckets);
    check_bucket_size(size)?;
    ensure!(
        buckets.is_power_of_two() && buckets <= 1 << 31,
        InvalidArgument,
        "fill has {buckets} buckets; it must have a power of two, up to 2^31"
    );
    ensure!(
        (1..=buckets).contains(&max_probes),
        InvalidArgument,
        "max_probes is {max_probes}; it must be from 1 to the {buckets} buckets"
    );

    let mut batch = Batch::new(stream, "fill", buckets);
    let fill = batch.updated("fill", fill, 4)?;
    let occupancy = occupancy.map_or(Ok(0), |array| batch.updated("occupancy", array, 4))?;
    let mut batch = batch.with_rows("start", rows);
    let (active, active_bytes) = flags(&mut batch, "active", options.active, Access::Read)?;
    let (placed, placed_bytes) = flags(&mut batch, "placed", options.placed, Access::Write)?;
    let reserve = ReserveSlots {
        rows,
        buckets: buckets as u32,
        bucket_size: size,
        max_probes: max_probes as u32,
        active_bytes,
        placed_bytes,
        fill,
        occupancy,
        start: batch.numbers("start", Some(start), 4, Access::Read)?,
        step: batch.numbers("step", Some(step), 4, Access::Read)?,
        active,
        bucket: batch.numbers("bucket", options.bucket, 4, Access::Write)?,
        slot: batch.numbers("slot", options.slot, 4, Access::Write)?,
        placed,
        ..Default::default()
    };
    batch.run_with_faults(|_, faults| {
        // SAFETY: the arrays were checked against the rows or the buckets.
        unsafe { stream.submit(ReserveSlots { faults, ..reserve }) }.map(drop)
    })
}

pub(super) fn check_bucket_size(size: u32) -> Result<()> {
    ensure!((1..=32).contains(&size), InvalidArgument, "bucket_size is {size}; it must be 1 to 32");
    Ok(())
}

fn rows_of(start: &RawArray<'_>) -> Result<u64> {
    let rows = start.bytes / 4;
    ensure!(rows < 1 << 32, Unsupported, "start has {rows} rows; the limit is 2^32 - 1");
    Ok(rows)
}

fn flags<'a>(
    batch: &mut Batch<'a>,
    name: &'static str,
    flags: Option<(RawArray<'a>, u16)>,
    access: Access,
) -> Result<(Address, u16)> {
    let bytes = flags.map_or(1, |flags| flags.1);
    ensure!(
        bytes == 1 || bytes == 4,
        InvalidArgument,
        "a flag of {name} has {bytes} bytes, not 1 or 4"
    );
    Ok((batch.numbers(name, flags.map(|flags| flags.0), bytes.into(), access)?, bytes))
}
