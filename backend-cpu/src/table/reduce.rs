//! What rows do to the values of keys that are there already.
//!
//! Every key takes its rows in order, so a float sum is that of one row at a time.

use std::hint::select_unpredictable;

use hashaccel_core::DType;
use hashaccel_core::op::{Insert, OnDuplicate, RowMask};

use super::Table;
use super::find::{Finder, in_parts};
use super::insert::Batch;
use super::kernel::{Lookup, Want};
use super::rows::{Column, Rows, Targets};
use crate::Cpu;

#[derive(Clone, Copy)]
pub struct Reduction {
    action: OnDuplicate,
    dtype: DType,
}

impl Reduction {
    /// Nothing for `FIRST` and `ANY`, which are the same here: the first row costs no more than any.
    pub fn of(op: &Insert) -> Option<Self> {
        let keeps = [OnDuplicate::FIRST, OnDuplicate::ANY].contains(&op.on_duplicate);
        (!keeps).then_some(Self { action: op.on_duplicate, dtype: op.value_type })
    }

    /// Applies rows of the batch to their targets: values of `width` bytes. For `MIN` and `MAX`, sets
    /// `won` for each row that improves a value, and counts those.
    ///
    /// # Safety
    /// The targets' words are the rows' values, if those have at most 8 bytes. No other thread
    /// touches the targets.
    pub unsafe fn apply(self, width: usize, batch: &Batch, targets: &Targets) -> usize {
        let (targets, values) = (&{ *targets }, batch.values);
        // SAFETY: the caller's promise.
        unsafe {
            match width {
                4 => self.apply_words::<4>(batch.won, targets),
                8 => self.apply_words::<8>(batch.won, targets),
                _ => {
                    targets.for_each(|index, place| {
                        if place != targets.sink() {
                            Column::new(place as u64, width)
                                .copy_in(0, values.at(targets.row(index)));
                        }
                    });
                    0
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn apply_words<const W: usize>(self, won: Column, targets: &Targets) -> usize {
        let (words, mut improved) = (targets.words.with_width(W), 0);
        let is_float = [DType::F32, DType::F64].contains(&self.dtype);
        // SAFETY: the caller's promise.
        unsafe {
            match self.action {
                OnDuplicate::LAST => update::<W>(targets, |i, _| words.read(i)),
                OnDuplicate::COUNT => update::<W>(targets, |_, old| old.wrapping_add(1)),
                OnDuplicate::SUM if is_float => update::<W>(targets, |i, old| match W {
                    4 => (f32::from_bits(old as u32) + f32::from_bits(words.read(i) as u32))
                        .to_bits()
                        .into(),
                    _ => (f64::from_bits(old) + f64::from_bits(words.read(i))).to_bits(),
                }),
                OnDuplicate::SUM => update::<W>(targets, |i, old| old.wrapping_add(words.read(i))),
                _ => {
                    let order = Order::new(self);
                    update::<W>(targets, |i, old| {
                        let new = words.read(i);
                        let better = order.prefers(new << (64 - 8 * W), old << (64 - 8 * W));
                        if won.is_some() && better && targets.place(i) != targets.sink() {
                            won.with_width(1).write(targets.row(i), 1);
                            improved += 1;
                        }
                        select_unpredictable(better, new, old)
                    })
                }
            }
        }
        improved
    }
}

/// Replaces each target's value with what `next` makes of its index and that value.
#[inline(always)]
unsafe fn update<const W: usize>(targets: &Targets, mut next: impl FnMut(usize, u64) -> u64) {
    // SAFETY: the caller's promise.
    unsafe {
        targets.for_each(|index, place| {
            let value = Column::at_pointer(place, W);
            value.write(0, next(index, value.read(0)));
        })
    }
}

/// Compares values of any type that lie at the top of a word, as unsigned numbers.
#[derive(Clone, Copy)]
struct Order {
    /// The bits to flip in every value, and those to flip as well in a negative one.
    flip: u64,
    flip_negative: u64,
    /// Any greater magnitude is NaN.
    infinity: u64,
}

impl Order {
    const SIGN: u64 = 1 << 63;

    fn new(Reduction { action, dtype }: Reduction) -> Self {
        let (sign, flip_negative, infinity) = match dtype {
            DType::F32 => (Self::SIGN, !Self::SIGN, u64::from(f32::INFINITY.to_bits()) << 32),
            DType::F64 => (Self::SIGN, !Self::SIGN, f64::INFINITY.to_bits()),
            DType::I32 | DType::I64 => (Self::SIGN, 0, u64::MAX),
            _ => (0, 0, u64::MAX),
        };
        Self {
            flip: if action == OnDuplicate::MAX { !sign } else { sign },
            flip_negative,
            infinity,
        }
    }

    #[inline(always)]
    fn prefers(self, new: u64, old: u64) -> bool {
        let rank = |x: u64| x ^ self.flip ^ (x as i64 >> 63) as u64 & self.flip_negative;
        let is_nan = |x: u64| x & !Self::SIGN > self.infinity;
        !is_nan(new) & (is_nan(old) | (rank(new) < rank(old)))
    }
}

/// Of the rows that added a key or improved its value, leaves `won` set for the last of each key.
/// Each of them was better than the one before, so only that one has the key's final value.
///
/// # Safety
/// The batch has been inserted.
pub unsafe fn settle_winners(cpu: &Cpu, table: &Table, batch: &Batch) {
    const PIECE: usize = 1024;
    let mask = RowMask { address: batch.won.at(0) as u64, is_bitmap: 0, first_bit: 0 };
    let batch = Batch { rows: Rows { mask, ..batch.rows }, ..*batch };
    in_parts(cpu, batch.rows.len, |start, len| {
        let (part, mut finder, mut room) =
            (batch.slice(start, len), Finder::unfiltered(table), Column::room());
        let finals =
            Column::new(Column::scratch::<u64, PIECE>(&mut room).at(0) as u64, batch.values.width);
        for start in (0..part.rows.len).step_by(PIECE) {
            let Batch { rows, values, won, .. } = part.slice(start, PIECE);
            // SAFETY: the caller's promise; each part has rows of its own.
            unsafe {
                if won.rows_without(rows.len, 0).next().is_none() {
                    continue;
                }
                finder.look_up(Lookup::new(rows, Want::Payload, finals, 0, Column::NONE));
                for row in won.rows_without(rows.len, 0) {
                    won.write(row, (finals.read(row) == values.read(row)).into());
                }
            }
        }
    });
}
