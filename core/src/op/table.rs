//! Hash tables.
//!
//! A batch acts as if its rows ran one at a time, in order. It has at least one row. Its arrays are
//! packed, and no output overlaps another array. Keys and values are whole 32-bit words: the runtime
//! [pads](super::Pack) other widths. On a GPU they are aligned to 8 if they have 8 bytes, and else
//! to 4; on the CPU they may have any alignment. Ids are aligned. An output whose address is zero is
//! not wanted, and every other is written for every row. Flags are bytes, 0 or 1.

use bytemuck::{Pod, Zeroable};

use super::Window;
use crate::{Address, DType, Handle};

/// The bytes of the widest key, and of the widest value.
pub const MAX_WIDTH: u32 = 256;

/// What a table holds for each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct TableKind(pub u32);

impl TableKind {
    /// Nothing but membership.
    pub const SET: Self = Self(1);
    /// A value.
    pub const MAP: Self = Self(2);
    /// An id. New keys take the lowest ids that no key has, in row order.
    pub const INDEX: Self = Self(3);
}

/// What a row does to a key that is already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct OnDuplicate(pub u32);

impl OnDuplicate {
    /// Nothing. The first row of a new key is the one reported and stored.
    pub const FIRST: Self = Self(0);
    /// Nothing. Any one row of a new key is reported and stored. Never given for an index.
    pub const ANY: Self = Self(1);
    /// Replaces the value. This and the rest are only for maps, and report a key's first row as new.
    pub const LAST: Self = Self(2);
    /// Adds to the value, which for a new key starts as its first row's. Integers wrap. The order
    /// of a float sum may follow from the batch and the device, and from nothing else.
    pub const SUM: Self = Self(3);
    /// Replaces a greater value, or a NaN, unless the row's is NaN. -0 is less than +0. A new key
    /// starts with its first row's value, even a NaN.
    pub const MIN: Self = Self(4);
    /// As [`Self::MIN`], but replaces a lesser value.
    pub const MAX: Self = Self(5);
    /// As [`Self::SUM`] of integers that are all 1. The batch has no values.
    pub const COUNT: Self = Self(6);
}

/// The rows of a batch that take part. The others change nothing, and report not new, not refused,
/// not found, value zero and id -1.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct RowMask {
    /// A byte per row, which takes part unless it is zero; or a bitmap. Zero if all rows take part.
    pub address: Address,
    /// 1 for a bitmap: a bit per row, lowest first.
    pub is_bitmap: u32,
    /// The bitmap's bit for row 0, under 8.
    pub first_bit: u32,
}

impl RowMask {
    /// The mask of the rows from `rows` on.
    #[inline]
    pub fn skip(self, rows: u64) -> Self {
        let bit = rows + u64::from(self.first_bit);
        match (self.address, self.is_bitmap) {
            (0, _) => self,
            (address, 0) => Self { address: address + rows, ..self },
            (address, _) => {
                Self { address: address + bit / 8, first_bit: (bit % 8) as u32, ..self }
            }
        }
    }

    /// Whether `row` takes part.
    ///
    /// # Safety
    /// The mask lies in readable host memory, and `row` is one of its rows.
    #[inline]
    pub unsafe fn keeps(&self, row: usize) -> bool {
        let bytes = self.address as *const u8;
        let bit = row + self.first_bit as usize;
        // SAFETY: the caller's promise.
        unsafe {
            match (self.address, self.is_bitmap) {
                (0, _) => true,
                (_, 0) => *bytes.add(row) != 0,
                _ => *bytes.add(bit / 8) >> (bit % 8) & 1 != 0,
            }
        }
    }
}

/// Makes an empty table.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CreateTable {
    /// The size of this struct.
    pub size: u64,
    /// What it holds.
    pub kind: TableKind,
    /// A sum of [`Self::FIXED`] and [`Self::CONSTANT_HASH`].
    pub flags: u32,
    /// The bytes of a key: a multiple of 4, up to [`MAX_WIDTH`].
    pub key_bytes: u32,
    /// The bytes of a map's value: a multiple of 4, up to [`MAX_WIDTH`]. Zero for other kinds.
    pub value_bytes: u32,
    /// The distinct keys that it takes without growing.
    pub capacity: u64,
    /// The share of its slots in use at capacity, up to 0.95. Zero for the default.
    pub load: f64,
    /// The seed of its hash.
    pub seed: u64,
    /// *Out*: the new table, never zero.
    pub table: Handle,
}

impl CreateTable {
    /// The table refuses new keys instead of growing.
    pub const FIXED: u32 = 1;
    /// Every key's hash is `seed`, so that tests can force collisions. A backend may ignore it.
    pub const CONSTANT_HASH: u32 = 2;
}

/// Destroys a table once the work queued on it is done.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct DestroyTable {
    /// The size of this struct.
    pub size: u64,
    /// The table.
    pub table: Handle,
}

/// Waits for a table's work, and reports its size. It does not change the table.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TableStatus {
    /// The size of this struct.
    pub size: u64,
    /// The table.
    pub table: Handle,
    /// *Out*: the keys that it holds.
    pub len: u64,
    /// *Out*: the keys that it takes without growing.
    pub capacity: u64,
    /// *Out*: the bytes of device memory that it owns.
    pub bytes: u64,
}

/// Waits for a table's work, and measures its probes, in units of the backend's choice such as
/// buckets. It may visit the whole table, and does not change it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct MeasureProbes {
    /// The size of this struct.
    pub size: u64,
    /// The table.
    pub table: Handle,
    /// *Out*: the probes that it takes to find every key once.
    pub total: u64,
    /// *Out*: the most that it takes to find any one.
    pub longest: u64,
    /// *Out*: an estimate of the mean that it takes to miss an absent key.
    pub per_miss: f64,
}

/// Sizes the scratch that the stream needs for a table, and can make it ready.
///
/// Once it is ready, no [`Insert`], [`Find`], [`Erase`] or [`Clear`] of up to `rows` rows on this
/// stream allocates or waits, unless the table could grow. It does not change the table.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TableScratch {
    /// The size of this struct.
    pub size: u64,
    /// The table.
    pub table: Handle,
    /// The rows of the largest batch.
    pub rows: u64,
    /// 1 to allocate the scratch, or 0 only to size it.
    pub reserve: u64,
    /// *Out*: its bytes.
    pub bytes: u64,
}

/// Raises a table's capacity, whether it is fixed or not. On failure the table is as it was.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Reserve {
    /// The size of this struct.
    pub size: u64,
    /// The table.
    pub table: Handle,
    /// The new capacity, exactly. A table that has as much already is left alone.
    pub capacity: u64,
}

/// Empties a table, which keeps its capacity. An index starts again from id 0.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Clear {
    /// The size of this struct.
    pub size: u64,
    /// The table.
    pub table: Handle,
}

/// Inserts a batch.
///
/// A table grows only for more distinct keys than its capacity, and this may wait only where the rows
/// could make it. If an allocation fails, the table holds the keys, values and ids that it held before the batch. A fixed
/// table refuses new keys instead, with all of their rows, and raises
/// [`TABLE_FULL`](super::fault::TABLE_FULL). Rows of keys that it holds still take effect.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Insert {
    /// The size of this struct.
    pub size: u64,
    /// The table.
    pub table: Handle,
    /// The rows of the batch.
    pub rows: u64,
    /// A key per row.
    pub keys: Address,
    /// For a map, a value per row, unless it counts.
    pub values: Address,
    /// The rows that take part.
    pub mask: RowMask,
    /// What a row does to a key that is already there.
    pub on_duplicate: OnDuplicate,
    /// The type of `ids`: `I64`, or `I32` where every id is known to fit.
    pub id_type: DType,
    /// Output, for an index: each row's id, or -1 if it was refused.
    pub ids: Address,
    /// Output: whether the row added its key.
    pub new: Address,
    /// Output: whether the row was refused.
    pub refused: Address,
    /// The word for faults.
    pub faults: Address,
    /// Output, for `MIN` and `MAX`: whether the row is the first of the batch with its key's final
    /// value, bit for bit, and the batch added that key or changed its value.
    pub won: Address,
    /// For `SUM`, `MIN`, `MAX` and `COUNT`, the type of a value: `I32`, `U32`, `F32`, `I64`, `U64` or
    /// `F64`. `COUNT` is never given a float.
    pub value_type: DType,
    /// Zero.
    pub reserved: u32,
    /// Under a cap, how to pack the keys and values.
    pub window: Window,
}

/// Looks a batch up. It does not change the table.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Find {
    /// The size of this struct.
    pub size: u64,
    /// The table.
    pub table: Handle,
    /// The rows of the batch.
    pub rows: u64,
    /// A key per row.
    pub keys: Address,
    /// The rows that take part.
    pub mask: RowMask,
    /// For an index, the type of `values`: `I64`, or `I32` where every id is known to fit.
    pub id_type: DType,
    /// Zero.
    pub reserved: u32,
    /// Output: each row's value in a map, or its id in an index.
    pub values: Address,
    /// Output: whether the row's key is there.
    pub found: Address,
    /// The value or id of a row that takes part and is not found, in the first bytes.
    pub missing: [u64; MAX_WIDTH as usize / 8],
}

/// Removes a batch of keys. Of the rows with one key, the first removes it.
///
/// It never waits, and leaves no lasting cost: a table takes new keys up to its capacity, at much the
/// same speed, after any number of erases. If it fails, the table holds what it held.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Erase {
    /// The size of this struct.
    pub size: u64,
    /// The table.
    pub table: Handle,
    /// The rows of the batch.
    pub rows: u64,
    /// A key per row.
    pub keys: Address,
    /// The rows that take part.
    pub mask: RowMask,
    /// For an index, the type of `values`: `I64`, or `I32` where every id is known to fit.
    pub id_type: DType,
    /// Zero.
    pub reserved: u32,
    /// Output: the value or id that the row removed. If it removed none, zero in a map and -1 in an
    /// index.
    pub values: Address,
    /// Output: whether the row removed its key.
    pub erased: Address,
    /// Under a cap, how to pack the keys and unpack the values.
    pub window: Window,
}

/// Waits for a table's work, and counts the rows of its [`Export`]. It does not change the table.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CountExport {
    /// The size of this struct.
    pub size: u64,
    /// The table.
    pub table: Handle,
    /// *Out*: the keys of a set or map. For an index, one more than the highest id that a key has, or
    /// 0 if it is empty.
    pub rows: u64,
}

/// Copies out what a table holds. It does not change the table.
///
/// A set or map gives its entries in an order that follows from the table alone. An index gives row `id` the key with that id, or zeros.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Export {
    /// The size of this struct.
    pub size: u64,
    /// The table.
    pub table: Handle,
    /// What [`CountExport`] gives, or under a [cap](super::CapScratch) perhaps fewer.
    pub rows: u64,
    /// Output: each row's key.
    pub keys: Address,
    /// Output, for a map: each row's value.
    pub values: Address,
    /// Output, for an index: whether a key has the row's id.
    pub live: Address,
    /// The row of the whole export with which the outputs start.
    pub first_row: u64,
}
