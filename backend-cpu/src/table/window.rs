//! Takes a batch in the pieces that its window allows. Without a window, it is one piece.

use std::convert::Infallible;
use std::ops::Range;

use hashaccel_core::Address;
use hashaccel_core::op::{Pack, Window};

use super::rows::{Column, Rows};
use crate::Cpu;
use crate::rows::{pack, unpack};

/// Its unsafe methods need the arrays to keep the rules of their operation, and each voids what it
/// gave before.
#[derive(Clone, Copy)]
pub struct Pieces<'a> {
    pub cpu: &'a Cpu,
    pub window: &'a Window,
}

impl<'a> Pieces<'a> {
    #[cfg(test)]
    pub fn whole(cpu: &'a Cpu) -> Self {
        let window = &Window {
            rows: 0,
            columns: 0,
            column_count: 0,
            null_bits: 0,
            values: 0,
            value_bytes: 0,
        };
        Self { cpu, window }
    }

    /// Those of a batch's first `rows`.
    pub fn of(self, rows: usize) -> impl Iterator<Item = Range<usize>> {
        crate::rows::pieces(0..rows, self.window.most_rows().min(rows.max(1) as u64) as usize)
    }

    pub unsafe fn rows(self, rows: Rows, piece: Range<usize>) -> Rows {
        let sliced = rows.slice(piece.start, piece.len());
        // SAFETY: the caller's promise.
        let Ok(keys) =
            unsafe { self.window.keys(array(rows.keys), wide(piece), |op| self.pack(op)) };
        Rows { keys: Column::new(keys, rows.keys.width), ..sliced }
    }

    /// An insert's values.
    pub unsafe fn values(self, values: Column, piece: Range<usize>) -> Column {
        // SAFETY: the caller's promise.
        let Ok(at) = self.window.values(array(values), wide(piece), |op| unsafe { self.pack(op) });
        Column::new(at, values.width)
    }

    /// Has `write` fill in a piece of an erase's values.
    pub unsafe fn results(self, values: Column, piece: Range<usize>, write: impl FnOnce(Column)) {
        let (at, rest) = self.window.results(array(values), wide(piece));
        write(Column::new(at, values.width));
        // SAFETY: the caller's promise.
        rest.inspect(|op| unsafe { unpack(self.cpu, op) });
    }

    unsafe fn pack(self, op: &Pack) -> Result<(), Infallible> {
        // SAFETY: the caller's promise.
        unsafe { pack(self.cpu, op) };
        Ok(())
    }
}

fn array(column: Column) -> (Address, u64) {
    (column.at(0) as Address, column.width as u64)
}

fn wide(rows: Range<usize>) -> Range<u64> {
    rows.start as u64..rows.end as u64
}
