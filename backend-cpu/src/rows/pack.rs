//! Lays columns side by side, and takes a row's padding off again.

use std::ops::{BitOr, Range, Shl};

use hashaccel_core::op::{Column, Pack, Unpack};

use super::{BLOCK, in_parts, input, kept, output, pieces};
use crate::Cpu;
use crate::table::rows::{Bits, low_bits};

/// The packed bytes that each column is laid into before the next: they stay in the nearest cache.
const STRIP_BYTES: usize = 16 << 10;

pub unsafe fn pack(cpu: &Cpu, op: &Pack) {
    // SAFETY: the caller's promise.
    let columns = unsafe { input::<Column>(op.columns, 0..op.column_count as usize) };
    let strip_rows = (STRIP_BYTES / op.packed_bytes as usize / BLOCK).max(1) * BLOCK;
    let has_nulls = columns.iter().any(|column| column.validity.address != 0);
    in_parts(cpu, op.rows as usize, |part| {
        for strip in pieces(part, strip_rows) {
            // SAFETY: the caller's promise; each part has rows of its own.
            unsafe {
                if op.packed != 0 {
                    lay_out(op, columns, strip.clone());
                }
                if has_nulls || op.complete != 0 {
                    pieces(strip, BLOCK).for_each(|block| mark_nulls(op, columns, block));
                }
            }
        }
    });
}

/// Writes these rows as if none had a null.
unsafe fn lay_out(op: &Pack, columns: &[Column], rows: Range<usize>) {
    let width = op.packed_bytes as usize;
    let is_number = |column: &Column| matches!(column.bytes, 1 | 2 | 4);
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            4 if columns.iter().all(is_number) => return shift_in::<u32>(op, columns, rows),
            8 if columns.iter().all(is_number) => return shift_in::<u64>(op, columns, rows),
            _ => {}
        }
        let mut to = (op.packed as *mut u8).add(rows.start * width);
        if columns.iter().map(|column| column.bytes).sum::<u64>() < op.packed_bytes {
            to.write_bytes(0, rows.len() * width);
        }
        for column in columns {
            let bytes = column.bytes as usize;
            let from = (column.address as *const u8).add(rows.start * bytes);
            Strided { from, from_step: bytes, to, to_step: width, bytes }.copy(rows.len());
            to = to.add(bytes);
        }
    }
}

/// A packed row that is one integer.
trait Word:
    Copy + From<u8> + From<u16> + From<u32> + BitOr<Output = Self> + Shl<u32, Output = Self>
{
}

impl Word for u32 {}
impl Word for u64 {}

/// Builds rows of one word with shifts, which unlike strided stores can be vectorized.
unsafe fn shift_in<W: Word>(op: &Pack, columns: &[Column], rows: Range<usize>) {
    #[inline(always)]
    fn add<W: Word>(words: &mut [W], values: impl Iterator<Item = W>, shift: u32) {
        match shift {
            0 => words.iter_mut().zip(values).for_each(|(word, value)| *word = value),
            _ => words
                .iter_mut()
                .zip(values)
                .for_each(|(word, value)| *word = *word | value << shift),
        }
    }
    // SAFETY: the caller's promise. A column's elements are read as bytes, at any alignment.
    unsafe {
        let (words, mut shift) = (output::<W>(op.packed, rows.clone()), 0);
        for &Column { address, bytes, .. } in columns {
            let rows = rows.clone();
            match bytes {
                1 => add(words, input::<u8>(address, rows).iter().map(|&x| x.into()), shift),
                2 => add(
                    words,
                    input(address, rows).iter().map(|&x| u16::from_le_bytes(x).into()),
                    shift,
                ),
                _ => add(
                    words,
                    input(address, rows).iter().map(|&x| u32::from_le_bytes(x).into()),
                    shift,
                ),
            }
            shift += 8 * bytes as u32;
        }
    }
}

/// Zeroes a block's nulls and sets their bits, and reports which rows are complete.
unsafe fn mark_nulls(op: &Pack, columns: &[Column], block: Range<usize>) {
    let width = op.packed_bytes as usize;
    let bits_start = columns.iter().map(|column| column.bytes as usize).sum::<usize>();
    // SAFETY: the caller's promise.
    unsafe {
        let (mut complete, mut start) = (kept(op.mask, block.clone()), 0);
        for (number, column) in columns.iter().enumerate() {
            let valid = kept(column.validity, block.clone());
            let end = start + column.bytes as usize;
            for row in Bits(if op.packed == 0 { 0 } else { !valid & low_bits(block.len()) }) {
                let first = (block.start + row) * width;
                let row = output::<u8>(op.packed, first..first + width);
                row[start..end].fill(0);
                if op.null_bits != 0 {
                    row[bits_start + number / 8] |= 1 << (number % 8);
                }
            }
            (complete, start) = (complete & valid, end);
        }
        if op.complete != 0 {
            // The last block may fill the room that follows the rows.
            let eights = output(op.complete, block.start / 8..block.end.div_ceil(8));
            eights.iter_mut().zip(complete.to_le_bytes()).for_each(|(to, bits)| *to = flags(bits));
        }
    }
}

/// A byte of 0 or 1 for each bit.
fn flags(bits: u8) -> [u8; 8] {
    const ONES: u64 = u64::MAX / 255;
    let own_bits = (u64::from(bits) * ONES) & 0x8040_2010_0804_0201;
    ((own_bits + 0x7f * ONES) >> 7 & ONES).to_le_bytes()
}

pub unsafe fn unpack(cpu: &Cpu, op: &Unpack) {
    let (bytes, width) = (op.bytes as usize, op.bytes.next_multiple_of(4) as usize);
    if op.out == 0 {
        return;
    }
    // SAFETY: the caller's promise; each part has rows of its own.
    in_parts(cpu, op.rows as usize, |rows| unsafe {
        let from = (op.packed as *const u8).add(rows.start * width);
        let to = (op.out as *mut u8).add(rows.start * bytes);
        Strided { from, from_step: width, to, to_step: bytes, bytes }.copy(rows.len());
    });
}

/// A copy of `bytes` from each row of one array to the same row of another.
#[derive(Clone, Copy)]
struct Strided {
    from: *const u8,
    from_step: usize,
    to: *mut u8,
    to_step: usize,
    bytes: usize,
}

impl Strided {
    /// # Safety
    /// Both arrays have these rows, and do not overlap.
    unsafe fn copy(self, rows: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.bytes {
                1 => self.copy_in::<1>(rows),
                2..4 => self.copy_in::<2>(rows),
                4..8 => self.copy_in::<4>(rows),
                8..16 => self.copy_in::<8>(rows),
                _ => self.copy_in::<16>(rows),
            }
        }
    }

    /// Moves `N` bytes at a time, which a row has at least. Its last move may overlap the one before.
    unsafe fn copy_in<const N: usize>(self, rows: usize) {
        let last = self.bytes - N;
        // SAFETY: the caller's promise.
        let step = |row: usize, byte: usize| unsafe {
            let from = self.from.add(row * self.from_step + byte);
            from.copy_to_nonoverlapping(self.to.add(row * self.to_step + byte), N);
        };
        match last {
            0 => (0..rows).for_each(|row| step(row, 0)),
            _ if last <= N => {
                (0..rows).for_each(|row| [0, last].into_iter().for_each(|byte| step(row, byte)))
            }
            _ => (0..rows).for_each(|row| {
                (0..last).step_by(N).chain([last]).for_each(|byte| step(row, byte));
            }),
        }
    }
}
