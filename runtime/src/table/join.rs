//! Joins: the right side grouped once, and left rows matched against it.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use hashaccel_core::op::{self, CountPairs, EmitPairs, Pack};
use hashaccel_core::{Address, DType, Result, ensure};

use super::batch::{Batch, I32_IDS, Nulls, byte_mask, check_row_type, id_bytes, scratch_bytes};
use super::group::check_rows;
use super::numbering::{Numbering, Source};
use super::window::Lane;
use super::{RawKeys, RawTable};
use crate::array::RawArray;
use crate::call::{Access, check_device};
use crate::device::driver::Allocation;
use crate::{Host, Id, Keys, Place, RowMask, Sink, Stream};

/// The pairs of row numbers that a join gives for each left row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinKind {
    /// One with each right row that has its key.
    #[default]
    Inner,
    /// The same, or one with -1 if there is none.
    Left,
    /// One with the first right row that has its key, if there is any.
    Semi,
    /// One with -1, if no right row has its key.
    Anti,
}

/// The left and the right row of each pair.
type Pairs<P, I = i64> = (<P as Place>::Array<I>, <P as Place>::Array<I>);

/// Joins two batches on their keys. It gives each pair's left row and right row, in order of left row
/// and then right row. Nulls match nothing.
///
/// For row masks, several left sides or a result in pieces, use a [`JoinTable`].
///
/// ```
/// use hashaccel::{Device, JoinKind, join};
///
/// let (left, right) = join(&Device::auto()?, &[5u32, 6, 7], &[7u32, 5, 5], JoinKind::Left)?;
/// assert_eq!(left, [0, 0, 1, 2]);
/// assert_eq!(right, [1, 2, -1, 0]);
/// # Ok::<(), hashaccel::Error>(())
/// ```
pub fn join<'a, 'b, L: Keys<'a>>(
    stream: &impl AsRef<Stream>,
    left: L,
    right: impl Keys<'b>,
    kind: JoinKind,
) -> Result<Pairs<L::Place>> {
    let matches = JoinTable::new(stream, right)?.probe(left, kind)?;
    matches.pairs()
}

/// The number of pairs that [`join`] would give, without making them.
pub fn join_count<'a, 'b>(
    stream: &impl AsRef<Stream>,
    left: impl Keys<'a>,
    right: impl Keys<'b>,
    kind: JoinKind,
) -> Result<u64> {
    Ok(JoinTable::new(stream, right)?.probe(left, kind)?.len())
}

/// How to make a [`JoinTable`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct JoinOptions<'a> {
    mask: Option<RowMask<'a>>,
    nulls_equal: bool,
}

impl<'a> JoinOptions<'a> {
    /// Every row, and nulls that match nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only these right rows take part.
    pub fn mask(self, mask: impl Into<RowMask<'a>>) -> Self {
        Self { mask: Some(mask.into()), ..self }
    }

    /// A null matches a null, as with SQL's `IS NOT DISTINCT FROM`. Both sides must then have columns
    /// of the same widths.
    pub fn nulls_equal(self) -> Self {
        Self { nulls_equal: true, ..self }
    }
}

/// The options of [`JoinTable::probe_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Probe<'a> {
    mask: Option<RowMask<'a>>,
    stream: Option<&'a Stream>,
}

impl<'a> Probe<'a> {
    /// Every row.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only these left rows take part. The others give no pair, in any kind of join.
    pub fn mask(self, mask: impl Into<RowMask<'a>>) -> Self {
        Self { mask: Some(mask.into()), ..self }
    }

    /// Runs on this stream, in place of the one that the table was made with.
    pub fn stream(self, stream: &'a Stream) -> Self {
        Self { stream: Some(stream), ..self }
    }
}

/// The right side of a join, grouped by key. Any number of left sides may probe it, also at once.
///
/// ```
/// use hashaccel::{Device, JoinKind, JoinTable};
///
/// let right = JoinTable::new(&Device::auto()?, &[1u8; 1000])?;
/// let matches = right.probe(&[1u8; 1000], JoinKind::Inner)?;
/// assert_eq!(matches.len(), 1_000_000);
/// assert_eq!(matches.piece::<i32>(999..1001)?, (vec![0, 1], vec![999, 0]));
/// # Ok::<(), hashaccel::Error>(())
/// ```
#[derive(Debug)]
pub struct JoinTable {
    index: RawTable,
    /// The bytes of a key's fields.
    width: u64,
    /// Where nulls are equal, the width of each column.
    columns: Option<Vec<u64>>,
    nulls: Nulls,
    right: Arc<Right>,
}

#[derive(Debug)]
struct Right {
    rows: u64,
    id_type: DType,
    /// Absent if every group has one row.
    offsets: Option<Allocation>,
    /// Absent if each row is a group of its own.
    members: Option<Allocation>,
}

impl JoinTable {
    /// Groups the right side's keys, on a [`Device`](crate::Device) or a [`Stream`], and waits.
    pub fn new<'a>(stream: &impl AsRef<Stream>, right: impl Keys<'a>) -> Result<Self> {
        Self::with_options(stream, right, JoinOptions::new())
    }

    /// The same, with options.
    pub fn with_options<'a>(
        stream: &impl AsRef<Stream>,
        right: impl Keys<'a>,
        options: JoinOptions<'_>,
    ) -> Result<Self> {
        Self::from_raw(stream.as_ref(), right.into_keys(), options)
    }

    /// Looks the left side's keys up, and waits for the number of pairs.
    pub fn probe<'a, L: Keys<'a>>(&self, left: L, kind: JoinKind) -> Result<Matches<L::Place>> {
        self.probe_with(left, kind, Probe::new())
    }

    /// The same, with options.
    pub fn probe_with<'a, L: Keys<'a>>(
        &self,
        left: L,
        kind: JoinKind,
        options: Probe<'_>,
    ) -> Result<Matches<L::Place>> {
        Ok(Matches(self.probe_raw(left.into_keys(), kind, options)?, PhantomData))
    }

    #[doc(hidden)]
    pub fn from_raw(stream: &Stream, keys: RawKeys<'_>, options: JoinOptions<'_>) -> Result<Self> {
        let mut batch = Batch::of(stream, &keys)?;
        // No index holds so many keys that rows past the limit would not need grouping.
        check_rows(stream, DType::I64, batch.rows())?;
        let JoinOptions { mask, nulls_equal } = options;
        let nulls = if nulls_equal && keys.is_nullable() { Nulls::Bits } else { Nulls::Zeros };
        let packed = batch.keys(&keys, nulls, mask, nulls == Nulls::Zeros)?;
        let (rows, id_type) =
            (batch.rows(), if batch.rows() < I32_IDS { DType::I32 } else { DType::I64 });
        let width = id_bytes(id_type)?;
        let numbering = Numbering { stream, keys: packed, ids: batch.window.lane(width), id_type };
        batch.open()?;
        // A right side's keys are most often distinct, so the index starts with room for every row.
        let capacity = rows.min(I32_IDS);
        // SAFETY: the keys and ids have these rows.
        let (index, groups) = unsafe { numbering.index(&mut batch.window, capacity)? };

        let mut right = Right { rows, id_type, offsets: None, members: None };
        if groups < rows {
            let allocate = |elements: u64| Allocation::new(stream.driver(), elements * width);
            let (offsets, members) = (allocate(groups + 1)?, allocate(rows)?);
            let (outputs, mut kept) = ([offsets.address, members.address], [0; 8]);
            // SAFETY: each array was sized for its part.
            unsafe {
                numbering.sort(&mut batch.window, Source::Index(&index), groups, outputs)?;
                // This also waits, as a probe may come on any stream.
                stream.download(kept.as_mut_ptr(), offsets.address + groups * width, width)?;
            }
            // A mask often leaves keys that are distinct, whose probes then need no offsets.
            right.offsets = (u64::from_le_bytes(kept) > groups).then_some(offsets);
            right.members = Some(members);
        }
        let columns = nulls_equal.then(|| widths(&keys));
        Ok(Self { index, width: keys.width(), columns, nulls, right: Arc::new(right) })
    }

    #[doc(hidden)]
    pub fn probe_raw(
        &self,
        keys: RawKeys<'_>,
        kind: JoinKind,
        options: Probe<'_>,
    ) -> Result<RawMatches> {
        let stream = self.index.on(options.stream)?;
        stream.refuse_recording("probing a join")?;
        let mut batch = Batch::of(stream, &keys)?;
        let (rows, id_type) = (batch.rows(), self.right.id_type);
        self.check_left(&keys)?;
        let packed = batch.keys(&keys, self.nulls, options.mask, self.nulls == Nulls::Zeros)?;

        // One allocation holds the notes, then the ids, then a copy of the mask where pairs depend on it.
        let copies_mask = options.mask.is_some() && matches!(kind, JoinKind::Left | JoinKind::Anti);
        let (notes, ids) = (scratch_bytes(rows + 1, 8)?, scratch_bytes(rows, id_bytes(id_type)?)?);
        let bytes = notes + ids + scratch_bytes(rows, copies_mask.into())?;
        let memory = Allocation::new(stream.driver(), bytes)?;
        let (notes, ids, kept) =
            (memory.address, memory.address + notes, memory.address + notes + ids);
        let [offsets, members] = self.right.addresses();
        let kind = match kind {
            JoinKind::Inner => op::JoinKind::INNER,
            JoinKind::Left => op::JoinKind::LEFT,
            JoinKind::Semi => op::JoinKind::SEMI,
            JoinKind::Anti => op::JoinKind::ANTI,
        };
        let mask = byte_mask(if copies_mask { kept } else { 0 });
        let matches = op::Matches { rows, kind, id_type, ids, mask, offsets, members, notes };
        let numbering =
            Numbering { stream, keys: packed, ids: Lane::Whole(ids, id_bytes(id_type)?), id_type };

        let mut pairs = 0;
        // SAFETY: nothing changes the index, and each array was sized for its part.
        batch.run(|window| unsafe {
            window.each(|piece| numbering.look_up(piece, &self.index))?;
            if copies_mask {
                // Packing a column that has no nulls reports just the mask.
                let column = op::Column { address: notes, bytes: 4, validity: byte_mask(0) };
                let (columns, mask) = (&raw const column as u64, packed.given);
                let pack =
                    Pack { rows, columns, column_count: 1, packed_bytes: 4, ..Default::default() };
                stream.submit(Pack { mask, complete: kept, ..pack })?;
            }
            pairs =
                window.fit(|_| stream.submit(CountPairs { matches, ..Default::default() }))?.pairs;
            Ok(())
        })?;
        let (stream, right) = (stream.clone(), self.right.clone());
        Ok(RawMatches { stream, right, _memory: memory, matches, pairs })
    }

    fn check_left(&self, keys: &RawKeys<'_>) -> Result<()> {
        let (width, rows) = (keys.width(), (keys.rows(), self.right.rows));
        ensure!(
            width == self.width,
            InvalidArgument,
            "a left key has {width} bytes, but a right key has {}",
            self.width
        );
        if let Some(right) = &self.columns {
            let left = widths(keys);
            ensure!(
                left == *right,
                InvalidArgument,
                "the left columns have {left:?} bytes, but the right have {right:?}; where nulls are equal they must agree"
            );
        }
        ensure!(
            rows.0.checked_mul(rows.1).is_some_and(|pairs| pairs < 1 << 63),
            Unsupported,
            "{} left rows and {} right rows could make 2^63 pairs; probe with fewer at a time",
            rows.0,
            rows.1
        );
        Ok(())
    }
}

fn widths(keys: &RawKeys<'_>) -> Vec<u64> {
    keys.columns().iter().map(|column| column.width).collect()
}

impl Right {
    fn addresses(&self) -> [Address; 2] {
        [&self.offsets, &self.members].map(|array| array.as_ref().map_or(0, |array| array.address))
    }
}

/// A join that is counted, and whose pairs can be taken whole or in pieces. They are in order of left
/// row and then right row, and live in the place `P`.
///
/// It holds about 12 bytes of device memory for each left row, and needs neither side's keys.
#[derive(Debug)]
pub struct Matches<P = Host>(RawMatches, PhantomData<P>);

impl<P: Place> Matches<P> {
    /// The number of pairs.
    pub fn len(&self) -> u64 {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every pair's left row and right row.
    pub fn pairs(&self) -> Result<Pairs<P>> {
        self.piece(0..self.len())
    }

    /// Every pair's left row, which is all that a semi or anti join is usually for.
    pub fn left_rows(&self) -> Result<P::Array<i64>> {
        let mut left = P::allocate(&self.0.stream, self.len() as usize)?;
        // SAFETY: the output was just made.
        unsafe { self.0.write(None, 0, DType::I64, Some(P::as_sink(&mut left)), None)? };
        Ok(left)
    }

    /// The left rows and right rows of these pairs.
    pub fn piece<I: Id>(&self, pairs: Range<u64>) -> Result<Pairs<P, I>> {
        self.0.check_piece(&pairs)?;
        let allocate = || P::allocate(&self.0.stream, (pairs.end - pairs.start) as usize);
        let (mut left, mut right) = (allocate()?, allocate()?);
        let sinks = (Some(P::as_sink(&mut left)), Some(P::as_sink(&mut right)));
        // SAFETY: the outputs were just made.
        unsafe { self.0.write(None, pairs.start, I::DTYPE, sinks.0, sinks.1)? };
        Ok((left, right))
    }

    /// Fills two arrays of one length with the pairs from `first` on.
    pub fn write_piece<'a, I: Id>(
        &self,
        first: u64,
        left: impl Sink<'a, I>,
        right: impl Sink<'a, I>,
    ) -> Result<()> {
        self.write_piece_on(&self.0.stream, first, left, right)
    }

    /// The same on another stream than the one that probed, such as one that records.
    pub fn write_piece_on<'a, I: Id>(
        &self,
        stream: &impl AsRef<Stream>,
        first: u64,
        left: impl Sink<'a, I>,
        right: impl Sink<'a, I>,
    ) -> Result<()> {
        let (left, right) = (Some(left.into_raw()), Some(right.into_raw()));
        // SAFETY: both outputs came from a `Sink`.
        unsafe { self.0.write(Some(stream.as_ref()), first, I::DTYPE, left, right) }
    }
}

/// Any [`Matches`].
#[derive(Debug)]
#[doc(hidden)]
pub struct RawMatches {
    stream: Stream,
    right: Arc<Right>,
    _memory: Allocation,
    matches: op::Matches,
    pairs: u64,
}

#[doc(hidden)]
#[expect(clippy::len_without_is_empty, reason = "only the typed interface is public")]
impl RawMatches {
    pub fn len(&self) -> u64 {
        self.pairs
    }

    /// Writes as many pairs as the outputs hold, from `first` on.
    ///
    /// # Safety
    /// The outputs may be written.
    pub unsafe fn write(
        &self,
        stream: Option<&Stream>,
        first: u64,
        row_type: DType,
        left: Option<RawArray<'_>>,
        right: Option<RawArray<'_>>,
    ) -> Result<()> {
        let stream = stream.unwrap_or(&self.stream);
        check_device("the join", self.stream.driver(), stream)?;
        let width = id_bytes(row_type)?;
        let pairs = left.or(right).map_or(0, |array| array.bytes / width);
        self.check_piece(&(first..first.saturating_add(pairs)))?;
        check_row_type(row_type, "the left side", left.map_or(0, |_| self.matches.rows))?;
        check_row_type(row_type, "the right side", right.map_or(0, |_| self.right.rows))?;

        let mut batch = Batch::new(stream, "left", pairs);
        let left = batch.numbers("left", left, width, Access::Write)?;
        let right = batch.numbers("right", right, width, Access::Write)?;
        let (matches, op) = (self.matches, EmitPairs::default());
        let emit = EmitPairs { matches, first, pairs, row_type, left, right, ..op };
        // SAFETY: the join is counted and alive, and the outputs hold these pairs.
        batch.run(|_| unsafe { stream.submit(emit) }.map(drop))
    }

    fn check_piece(&self, pairs: &Range<u64>) -> Result<()> {
        ensure!(
            pairs.start <= pairs.end && pairs.end <= self.pairs,
            InvalidArgument,
            "the pairs {pairs:?} were asked for, but the join has {}",
            self.pairs
        );
        Ok(())
    }
}
