//! Sorting rows by their keys: into a group for each key, or among shards.

use std::marker::PhantomData;

use hashaccel_core::{DType, Result, ensure};

use super::RawKeys;
use super::batch::{Batch, I32_IDS, Nulls, check_row_type, id_bytes};
use super::numbering::{Numbering, Source};
use super::window::Lane;
use crate::array::RawArray;
use crate::call::Access;
use crate::{Host, Id, Keys, Place, RowMask, Sink, Stream};

/// Row numbers in groups: those of group `g` are `rows[offsets[g]..offsets[g + 1]]`, in order.
#[derive(Debug)]
#[non_exhaustive]
pub struct Groups<P: Place = Host, I: Id = i64> {
    /// Where each group starts in `rows`, and then where the last one ends.
    pub offsets: P::Array<I>,
    /// Every row that took part, once; and then any [padding](Grouping::padded).
    pub rows: P::Array<I>,
}

/// The options of [`group_with`] and [`partition_with`], whose numbers are of type `I`.
#[derive(Debug)]
#[must_use]
pub struct Grouping<'a, I = i64> {
    mask: Option<RowMask<'a>>,
    ids: Option<RawArray<'a>>,
    is_padded: bool,
    numbers: PhantomData<I>,
}

impl<I> Default for Grouping<'_, I> {
    fn default() -> Self {
        Self { mask: None, ids: None, is_padded: false, numbers: PhantomData }
    }
}

impl Grouping<'_> {
    /// Every row, and `i64` numbers. For `i32`, start from `Grouping::<i32>::default()`.
    pub fn new() -> Self {
        Self::default()
    }
}

impl<'a, I: Id> Grouping<'a, I> {
    /// Only these rows take part.
    pub fn mask(self, mask: impl Into<RowMask<'a>>) -> Self {
        Self { mask: Some(mask.into()), ..self }
    }

    /// Output: each row's group or shard, or -1 if it was masked.
    pub fn ids(self, ids: impl Sink<'a, I>) -> Self {
        Self { ids: Some(ids.into_raw()), ..self }
    }

    /// Ends [`Groups::rows`] with a -1 for each masked row. Its length is then known, so a partition
    /// need not wait for it.
    pub fn padded(self) -> Self {
        Self { is_padded: true, ..self }
    }

    fn run<P: Place>(
        self,
        stream: &Stream,
        keys: RawKeys<'_>,
        shards: Option<u64>,
    ) -> Result<Groups<P, I>> {
        let Self { mask, ids, is_padded, .. } = self;
        check_rows(stream, I::DTYPE, keys.rows())?;
        let mut rows = P::allocate(stream, keys.rows() as usize)?;
        let mut offsets = P::allocate(stream, 0)?;
        let members = Some(P::as_sink(&mut rows));
        let options = RawGrouping {
            mask,
            ids,
            members,
            offsets: None,
            row_type: I::DTYPE,
            shards,
            count_rows: !is_padded,
        };
        let place = &mut offsets;
        // SAFETY: the outputs were just made, or came from a `Sink`.
        let (_, kept) = unsafe {
            raw_group(stream, keys, options, move |groups| {
                *place = P::allocate(stream, groups as usize + 1)?;
                Ok(Some(P::as_sink(place)))
            })?
        };
        P::truncate(&mut rows, kept as usize);
        Ok(Groups { offsets, rows })
    }
}

/// Each distinct key's rows, with the groups in order of first appearance. Nulls equal each other.
///
/// It waits for the number of groups.
///
/// ```
/// let device = hashaccel::Device::auto()?;
/// let groups = hashaccel::group(&device, &[7u64, 3, 7, 7, 3, 9])?;
/// assert_eq!(groups.offsets, [0, 3, 5, 6]);
/// assert_eq!(groups.rows, [0, 2, 3, 1, 4, 5]);
/// # Ok::<(), hashaccel::Error>(())
/// ```
pub fn group<'a, K: Keys<'a>>(stream: &impl AsRef<Stream>, keys: K) -> Result<Groups<K::Place>> {
    group_with(stream, keys, Grouping::new())
}

/// [`group`], with options.
pub fn group_with<'a, K: Keys<'a>, I: Id>(
    stream: &impl AsRef<Stream>,
    keys: K,
    options: Grouping<'_, I>,
) -> Result<Groups<K::Place, I>> {
    options.run(stream.as_ref(), keys.into_keys(), None)
}

/// Splits rows among `shards` groups, which may be empty, and keeps their order.
///
/// On every machine and in every release, a key goes to the shard `(h >> 32) * shards >> 32`, where
/// `h` is the XXH64 of its bytes with seed 0. A null counts as zeros, and has no bit of its own.
pub fn partition<'a, K: Keys<'a>>(
    stream: &impl AsRef<Stream>,
    keys: K,
    shards: u64,
) -> Result<Groups<K::Place>> {
    partition_with(stream, keys, shards, Grouping::new())
}

/// [`partition`], with options. With a mask, it waits for the number of rows, unless they are
/// [padded](Grouping::padded).
pub fn partition_with<'a, K: Keys<'a>, I: Id>(
    stream: &impl AsRef<Stream>,
    keys: K,
    shards: u64,
    options: Grouping<'_, I>,
) -> Result<Groups<K::Place, I>> {
    options.run(stream.as_ref(), keys.into_keys(), Some(shards))
}

/// The options of a group or partition.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct RawGrouping<'a> {
    pub mask: Option<RowMask<'a>>,
    /// The type of every output.
    pub row_type: DType,
    /// Output: each row's group.
    pub ids: Option<RawArray<'a>>,
    /// Output, with an element per row: the groups' rows, and then -1s.
    pub members: Option<RawArray<'a>>,
    /// Output, with room for one more than the shards, or than the rows of a grouping.
    pub offsets: Option<RawArray<'a>>,
    /// For a partition.
    pub shards: Option<u64>,
    /// Whether to wait for the number of rows that a mask keeps.
    pub count_rows: bool,
}

/// Groups or partitions. It gives the number of groups, and the rows that took part if they were to be
/// counted. If the options have no offsets, `exact_offsets` may make them from the number of groups.
///
/// # Safety
/// The outputs may be written.
#[doc(hidden)]
pub unsafe fn raw_group<'a>(
    stream: &'a Stream,
    keys: RawKeys<'a>,
    options: RawGrouping<'a>,
    exact_offsets: impl FnOnce(u64) -> Result<Option<RawArray<'a>>>,
) -> Result<(u64, u64)> {
    let RawGrouping { mask, row_type: id_type, shards, .. } = options;
    let mut batch = Batch::of(stream, &keys)?;
    let (rows, width) = (batch.rows(), id_bytes(id_type)?);
    check_rows(stream, id_type, rows)?;
    if options.count_rows && mask.is_some() {
        stream.refuse_recording("returning the rows that a mask keeps")?;
    }
    shards.map_or(Ok(()), check_shards)?;
    let room =
        options.offsets.map(|array| array.part("offsets", 0..(shards.unwrap_or(rows) + 1) * width));
    let room = room.transpose()?;
    let members = batch.numbers("rows", options.members, width, Access::Write)?;
    let ids = match batch.numbers("ids", options.ids, width, Access::Write)? {
        0 => batch.window.lane(width),
        given => Lane::Whole(given, width),
    };
    let nulls = if shards.is_none() && keys.is_nullable() { Nulls::Bits } else { Nulls::Zeros };
    let packed = batch.keys(&keys, nulls, mask, false)?;
    // Numbering writes the ids, so every check comes before it.
    room.map_or(Ok(()), |array| batch.call.check("offsets", array, Access::Write, width))?;
    batch.open()?;
    let numbering = Numbering { stream, keys: packed, ids, id_type };
    let (index, groups) = match shards {
        Some(shards) => (None, shards),
        None => {
            // SAFETY: the keys and ids have the window's rows.
            let (index, groups) = unsafe { numbering.index(&mut batch.window, 0)? };
            (numbering.keep_if_needed(&mut batch.window, index)?, groups)
        }
    };
    let source = match (shards, &index) {
        (Some(_), _) => Source::Shards,
        (None, Some(index)) => Source::Index(index),
        (None, None) => Source::Written,
    };
    let offsets = match room.map_or_else(|| exact_offsets(groups), |array| Ok(Some(array)))? {
        Some(array) => {
            let used = array.part("offsets", 0..(groups + 1) * width)?;
            batch.call.array("offsets", used, Access::Write, width)?
        }
        None if members == 0 && !options.count_rows => {
            // Only ids are wanted, so nothing is sorted.
            batch.call.run(|| {
                let Some(shards) = shards else { return Ok(()) };
                // SAFETY: the keys and ids have the window's rows.
                batch.window.each(|piece| unsafe { numbering.assign(piece, shards) })
            })?;
            return Ok((groups, rows));
        }
        None => batch.allocate((groups + 1) * width)?,
    };

    let mut kept = rows.to_le_bytes();
    // SAFETY: every array was checked against the rows or the groups.
    batch.call.run(|| unsafe {
        if rows == 0 {
            return stream.zero(offsets, (groups + 1) * width);
        }
        numbering.sort(&mut batch.window, source, groups, [offsets, members])?;
        if options.count_rows && mask.is_some() {
            stream.download(kept.as_mut_ptr(), offsets + groups * width, width)?;
        }
        Ok(())
    })?;
    Ok((groups, u64::from_le_bytes(kept)))
}

pub(super) fn check_shards(shards: u64) -> Result<()> {
    let most = I32_IDS - 1;
    ensure!(
        (1..=most).contains(&shards),
        InvalidArgument,
        "shards is {shards}; it must be 1 to {most}"
    );
    Ok(())
}

/// Refuses more rows than can be grouped, before any memory or time goes to them.
pub(super) fn check_rows(stream: &Stream, row_type: DType, rows: u64) -> Result<()> {
    check_row_type(row_type, "keys", rows)?;
    ensure!(
        stream.driver().is_host() || rows < 1 << 32,
        Unsupported,
        "keys has {rows} rows to group; a GPU's limit is 2^32 - 1"
    );
    Ok(())
}
