//! Results over parts of the keys, for calls whose rows are too few to occupy many threads.

use hashaccel_core::Result;

use super::call::Call;
use super::kernels::Features;
use crate::memory::Memory;

/// One row of the output, before its division.
pub struct Outcome<'a> {
    pub largest: f32,
    pub total: f32,
    pub sums: &'a Features,
}

/// For each row of the output and each part: `largest`, `total`, then the sums.
pub struct Parts(Memory);

impl Parts {
    pub fn new(call: &Call<'_>) -> Result<Self> {
        let op = call.op;
        let records = op.batch * op.heads * op.queries * call.parts as u64;
        Memory::zeroed(records * (2 + op.value_size) * 4).map(Self)
    }

    fn record(
        &self,
        call: &Call<'_>,
        [entry, head, query, _]: [usize; 4],
        part: usize,
    ) -> *mut [f32] {
        let (op, words) = (call.op, 2 + call.op.value_size as usize);
        let row = (entry * op.heads as usize + head) * op.queries as usize + query;
        let start = self.0.as_ptr().cast::<f32>().wrapping_add((row * call.parts + part) * words);
        std::ptr::slice_from_raw_parts_mut(start, words)
    }

    /// Keeps one part of a row.
    ///
    /// # Safety
    /// The row and part are the call's, and no other thread has them.
    pub unsafe fn put(&self, call: &Call<'_>, index: [usize; 4], part: usize, row: &Outcome<'_>) {
        // SAFETY: the caller's promise.
        let (head, sums) = unsafe { &mut *self.record(call, index, part) }.split_at_mut(2);
        head.copy_from_slice(&[row.largest, row.total]);
        sums.copy_from_slice(&row.sums[..sums.len()]);
    }

    /// Joins the parts of a row in their order, and writes it.
    ///
    /// # Safety
    /// The row is the call's, its parts have all been put, and the output is writable.
    pub unsafe fn finish(&self, call: &Call<'_>, index: [usize; 4]) {
        // SAFETY: the caller's promise.
        let records = (0..call.parts).map(|part| unsafe { &*self.record(call, index, part) });
        let largest = records.clone().fold(f32::MIN, |largest, record| largest.max(record[0]));
        let (mut total, mut sums): (f32, Features) = (0.0, [0.0; _]);
        for record in records {
            let weight = (record[0] - largest).exp();
            total += weight * record[1];
            sums.iter_mut().zip(&record[2..]).for_each(|(sum, part)| *sum += weight * part);
        }
        // SAFETY: the caller's promise.
        unsafe { call.write(index, &Outcome { largest, total, sums: &sums }) };
    }
}
