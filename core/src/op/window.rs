//! A batch that is packed a piece at a time, for want of scratch.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{Column, Pack, RowMask, Unpack};
use crate::Address;

/// Has a backend pack a batch itself, because the whole of it does not fit the stream's
/// [cap](super::CapScratch). A backend that has no cap never gets one.
///
/// An array of the operation that this names a source for is only room for `rows` rows, at a multiple
/// of 16. The backend fills it with whichever rows it works on next, as often as it likes. The batch
/// is still one, so its answers and what a failure leaves are as they would be without a window.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    /// The most rows of a piece. If it is zero, so is every field, and the arrays are whole.
    pub rows: u64,
    /// A host pointer to the [`Column`]s of the keys, as in [`Pack`].
    pub columns: u64,
    /// How many there are, or 0 if the keys are whole.
    pub column_count: u32,
    /// As in [`Pack`].
    pub null_bits: u32,
    /// The values without their padding, or zero if they are whole. An insert reads them, and an
    /// erase writes them.
    pub values: Address,
    /// The bytes of one of those.
    pub value_bytes: u64,
}

impl Window {
    /// The most rows that can be worked on at once.
    pub fn most_rows(&self) -> u64 {
        if self.rows == 0 { u64::MAX } else { self.rows }
    }

    /// Where these rows of the operation's `keys` are, once it has had `pack` run, if need be. A key
    /// has `bytes` with its padding.
    ///
    /// # Safety
    /// The columns are there.
    pub unsafe fn keys<E>(
        &self,
        (keys, bytes): (Address, u64),
        rows: Range<u64>,
        pack: impl FnOnce(&Pack) -> Result<(), E>,
    ) -> Result<Address, E> {
        let Self { columns, column_count, null_bits, .. } = *self;
        if column_count == 0 {
            return Ok(skip(keys, rows.start * bytes));
        }
        let op = Pack { packed: keys, packed_bytes: bytes, ..Default::default() };
        // SAFETY: the caller's promise.
        unsafe { Pack { columns, column_count, null_bits, ..op }.piece(rows, pack) }.map(|()| keys)
    }

    /// The same for an insert's `values`.
    pub fn values<E>(
        &self,
        (values, bytes): (Address, u64),
        rows: Range<u64>,
        pack: impl FnOnce(&Pack) -> Result<(), E>,
    ) -> Result<Address, E> {
        let column =
            Column { address: self.values, bytes: self.value_bytes, validity: RowMask::zeroed() };
        let (columns, column_count) = (&raw const column as u64, (self.values != 0).into());
        let as_keys = Self { columns, column_count, null_bits: 0, ..*self };
        // SAFETY: that column.
        unsafe { as_keys.keys((values, bytes), rows, pack) }
    }

    /// Where these rows of an erase's `values` go, and what must run once they are written.
    pub fn results(
        &self,
        (values, bytes): (Address, u64),
        rows: Range<u64>,
    ) -> (Address, Option<Unpack>) {
        if self.values == 0 {
            return (skip(values, rows.start * bytes), None);
        }
        let (out, bytes) = (self.values + rows.start * self.value_bytes, self.value_bytes);
        let rows = rows.end - rows.start;
        (values, Some(Unpack { rows, bytes, packed: values, out, ..Default::default() }))
    }
}

impl Pack {
    /// Hands `run` the operation that packs only these rows, into the start of the outputs.
    ///
    /// # Safety
    /// The columns are there.
    pub unsafe fn piece<T>(&self, rows: Range<u64>, run: impl FnOnce(&Self) -> T) -> T {
        let count = self.column_count as usize;
        // SAFETY: the caller's promise.
        let whole = unsafe { core::slice::from_raw_parts(self.columns as *const Column, count) };
        let mut columns = [Column::zeroed(); Self::MAX_COLUMNS];
        for (column, &Column { address, bytes, validity }) in columns.iter_mut().zip(whole) {
            let address = address + rows.start * bytes;
            *column = Column { address, bytes, validity: validity.skip(rows.start) };
        }
        let (columns, mask) = (columns.as_ptr() as u64, self.mask.skip(rows.start));
        run(&Self { rows: rows.end - rows.start, columns, mask, ..*self })
    }
}

/// An array that is absent stays so.
fn skip(array: Address, bytes: u64) -> Address {
    if array == 0 { 0 } else { array + bytes }
}
