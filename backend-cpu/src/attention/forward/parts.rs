//! Results over parts of the keys, for calls whose rows are too few to occupy many threads.

use hashaccel_core::Result;
use hashaccel_core::op::Attend;

use crate::attention::kernels::Features;
use crate::attention::output::Outcome;
use crate::scratch::{Lease, Piece};

/// For each row of the output and each part: `largest`, `total`, then the sums.
pub struct Parts<'a> {
    op: &'a Attend,
    count: usize,
    memory: Piece,
}

impl<'a> Parts<'a> {
    pub fn new(op: &'a Attend, count: usize, lease: &mut Lease<'_>) -> Result<Self> {
        Ok(Self { op, count, memory: lease.take(Self::bytes(op, count))? })
    }

    /// A call of one part needs none.
    pub fn bytes(op: &Attend, count: usize) -> u64 {
        let records = if count > 1 { op.batch * op.heads * op.queries * count as u64 } else { 0 };
        Lease::padded(records * (2 + op.value_size) * 4)
    }

    fn record(&self, [entry, head, query, _]: [usize; 4], part: usize) -> *mut [f32] {
        let (op, words) = (self.op, 2 + self.op.value_size as usize);
        let row = (entry * op.heads as usize + head) * op.queries as usize + query;
        let first = self.memory.as_ptr().cast::<f32>();
        let start = first.wrapping_add((row * self.count + part) * words);
        std::ptr::slice_from_raw_parts_mut(start, words)
    }

    /// Keeps one part of a row.
    ///
    /// # Safety
    /// The row and part are the call's, and no other thread has them.
    pub unsafe fn put(&self, index: [usize; 4], part: usize, row: Outcome<'_>) {
        // SAFETY: the caller's promise.
        let (head, sums) = unsafe { &mut *self.record(index, part) }.split_at_mut(2);
        head.copy_from_slice(&[row.largest, row.total]);
        sums.copy_from_slice(&row.sums[..sums.len()]);
    }

    /// Joins the parts of a row in their order.
    ///
    /// # Safety
    /// The row is the call's, and its parts have all been put.
    pub unsafe fn join(&self, index: [usize; 4], emit: impl FnOnce(Outcome<'_>)) {
        // SAFETY: the caller's promise.
        let records = (0..self.count).map(|part| unsafe { &*self.record(index, part) });
        let largest = records.clone().fold(f32::MIN, |largest, record| largest.max(record[0]));
        let (mut total, mut sums): (f32, Features) = (0.0, [0.0; _]);
        for record in records {
            let weight = (record[0] - largest).exp();
            total += weight * record[1];
            sums.iter_mut().zip(&record[2..]).for_each(|(sum, part)| *sum += weight * part);
        }
        emit(Outcome { largest, total, sums: &sums });
    }
}
