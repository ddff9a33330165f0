//! Operations on rows that need no table. With an index, the runtime makes groups and joins of them.
//!
//! The rules for [tables' batches](super::Insert) hold here too: there is at least one row, unless a
//! field says otherwise, and an output whose address is zero is not wanted.

use bytemuck::{Pod, Zeroable};

use super::RowMask;
use crate::{Address, DType};

/// One input of [`Pack`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Column {
    /// `bytes` for each row, at any alignment.
    pub address: Address,
    /// At least 1.
    pub bytes: u64,
    /// The rows that are not null.
    pub validity: RowMask,
}

/// Lays columns side by side, and pads each row to whole words. It neither allocates nor waits.
///
/// ```text
/// row    | column 0 | column 1 | … | a bit per column, lowest first, set for a null | zeros |
/// ```
///
/// A null's own bytes become zeros. A masked row's packed bytes are unspecified.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Pack {
    /// The size of this struct.
    pub size: u64,
    /// The rows of every column.
    pub rows: u64,
    /// A host pointer to the [`Column`]s, which have been read when `submit` returns.
    pub columns: u64,
    /// How many there are: 1 to [`Self::MAX_COLUMNS`].
    pub column_count: u32,
    /// 1 if a row has the bits for nulls, in whole bytes, or else 0.
    pub null_bits: u32,
    /// The bytes of a packed row: the least multiple of 4 that holds it, up to
    /// [`MAX_WIDTH`](super::MAX_WIDTH).
    pub packed_bytes: u64,
    /// The rows that take part.
    pub mask: RowMask,
    /// Output: the packed rows, at a multiple of 16.
    pub packed: Address,
    /// Output, at a multiple of 16 and with room up to the next: whether the row takes part, and has
    /// no null.
    pub complete: Address,
}

impl Pack {
    /// The most columns of one key.
    pub const MAX_COLUMNS: usize = 32;
}

/// Copies the first bytes of each padded row. It neither allocates nor waits.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Unpack {
    /// The size of this struct.
    pub size: u64,
    /// The rows of both arrays.
    pub rows: u64,
    /// The bytes of a row of `out`. One of `packed` has the next multiple of 4.
    pub bytes: u64,
    /// The padded rows, at a multiple of 16.
    pub packed: Address,
    /// Output, at any alignment.
    pub out: Address,
}

/// Sends each key to the shard `(XXH64(key, seed 0) >> 32) * shards >> 32`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct AssignShards {
    /// The size of this struct.
    pub size: u64,
    /// The rows of the batch.
    pub rows: u64,
    /// A key per row, each padded to whole words, and aligned as for a table.
    pub keys: Address,
    /// The bytes of a key that are hashed: all but its padding.
    pub key_bytes: u32,
    /// At least 1, and under 2³¹.
    pub shards: u32,
    /// The rows that take part.
    pub mask: RowMask,
    /// The type of `ids`: `I64` or `I32`.
    pub id_type: DType,
    /// Zero.
    pub reserved: u32,
    /// Output: each row's shard, or -1.
    pub ids: Address,
}

/// How much of its work a [`GroupRows`] does.
///
/// Under a [cap](super::CapScratch), the rows may come in pieces. Every piece is then counted, in
/// order, and then every piece is placed, in order. In between, the outputs hold whatever the backend
/// likes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct GroupStep(pub u32);

impl GroupStep {
    /// All of it.
    pub const WHOLE: Self = Self(0);
    /// Counts a piece.
    pub const COUNT: Self = Self(1);
    /// Places a piece.
    pub const PLACE: Self = Self(2);
}

/// Sorts row numbers by their ids, keeping their order within an id. It does not wait.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct GroupRows {
    /// The size of this struct.
    pub size: u64,
    /// The rows of `ids`: those of the batch, or of a piece.
    pub rows: u64,
    /// The ids are under this, which is under 2³² and may be 0. A group may be empty.
    pub groups: u64,
    /// The type of all three arrays: `I64`, or `I32` where `rows` and `groups` fit.
    pub id_type: DType,
    /// What to do with the rows.
    pub step: GroupStep,
    /// Each row's group, or -1 for none.
    pub ids: Address,
    /// Output, always wanted: where each group starts in `members`, and then where the last ends.
    pub offsets: Address,
    /// Output, as long as the batch: the rows of group 0, those of group 1, and so on, and then -1s.
    pub members: Address,
    /// The batch's rows before this piece.
    pub first_row: u64,
}

/// The pairs that a join gives for a left row that takes part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct JoinKind(pub u32);

impl JoinKind {
    /// One with each of its matches.
    pub const INNER: Self = Self(0);
    /// As `INNER`, or one with -1 if it has no match.
    pub const LEFT: Self = Self(1);
    /// One with its first match, if it has any.
    pub const SEMI: Self = Self(2);
    /// One with -1, if it has no match.
    pub const ANTI: Self = Self(3);
}

/// The left rows of a join, each looked up among the groups of the right side, none of which is empty.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Matches {
    /// The left rows.
    pub rows: u64,
    /// Which pairs they give.
    pub kind: JoinKind,
    /// The type of `ids`, `offsets` and `members`: `I64` or `I32`.
    pub id_type: DType,
    /// Each left row's group, or -1 if it has no match or takes no part.
    pub ids: Address,
    /// The left rows that take part.
    pub mask: RowMask,
    /// As [`GroupRows`] writes them, or zero if every group has one row.
    pub offsets: Address,
    /// As [`GroupRows`] writes them, or zero if group `g` is just row `g`.
    pub members: Address,
    /// `8 * (rows + 1)` bytes at a multiple of 16, in which [`CountPairs`] leaves whatever
    /// [`EmitPairs`] needs.
    pub notes: Address,
}

/// Counts a join's pairs, which are known to be under 2⁶³, and waits for that.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CountPairs {
    /// The size of this struct.
    pub size: u64,
    /// The join.
    pub matches: Matches,
    /// *Out*: its pairs.
    pub pairs: u64,
}

/// Writes some of a counted join's pairs, which are in order of left row and then right row.
///
/// It does not wait, and its time follows the pairs written, however they fall on the left rows.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct EmitPairs {
    /// The size of this struct.
    pub size: u64,
    /// The join, as it was counted.
    pub matches: Matches,
    /// The first pair to write.
    pub first: u64,
    /// How many to write: at least 1, and none past the last.
    pub pairs: u64,
    /// The type of `left` and `right`: `I64`, or `I32` where every row number fits.
    pub row_type: DType,
    /// Zero.
    pub reserved: u32,
    /// Output: each pair's left row.
    pub left: Address,
    /// Output: each pair's right row, or -1.
    pub right: Address,
}

/// Reserves slots in the caller's own buckets. All arrays are `u32`, but for flags of one byte.
///
/// It runs in rounds. The rows that wait at a bucket take its next free slots in row order, and the
/// rest move to `(bucket + step) mod buckets`. It stops once no row can be placed.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ReserveSlots {
    /// The size of this struct.
    pub size: u64,
    /// The rows of the batch, under 2³².
    pub rows: u64,
    /// A power of two, up to 2³¹.
    pub buckets: u32,
    /// The slots of a bucket: 1 to 32.
    pub bucket_size: u32,
    /// The buckets that a row tries, its start included: 1 to `buckets`.
    pub max_probes: u32,
    /// The bytes of an element of `active`: 1 or 4.
    pub active_bytes: u16,
    /// The bytes of an element of `placed`: 1 or 4.
    pub placed_bytes: u16,
    /// Updated: each bucket's slots in use. One that is past `bucket_size` is full, and left alone.
    pub fill: Address,
    /// Updated, unless the address is zero: each slot taken sets its bit in its bucket's word.
    pub occupancy: Address,
    /// Each row's first bucket. One out of range counts as not active, and if it was active raises
    /// [`START_BUCKET`](super::fault::START_BUCKET).
    pub start: Address,
    /// Each row's step, which may be even or zero.
    pub step: Address,
    /// The rows that take part, unless their flag is zero. Zero if all do.
    pub active: Address,
    /// Output: each row's bucket, or its `start` if it was not placed.
    pub bucket: Address,
    /// Output: each row's slot, or 0.
    pub slot: Address,
    /// Output: whether the row was placed.
    pub placed: Address,
    /// The word for faults.
    pub faults: Address,
}
