//! The gradients that many jobs add to.

use hashaccel_core::{Address, DType, Result, Tensor, error};

use crate::attention::call::Call;
use crate::attention::kernels::Strip;
use crate::attention::share::share_rows;
use crate::attention::vector::MOST_LANES;
use crate::memory::Memory;
use crate::scratch::Spare;
use crate::threads::Threads;

/// A gradient as rows of `f32`: the caller's own tensor if it is that, and otherwise a copy.
pub struct Sum<'a> {
    call: &'a Call<'a>,
    given: &'a Tensor,
    /// Its stride is zero along an axis of size one, so it broadcasts as the gradient does.
    pub sums: Tensor,
    copy: Option<Memory>,
    shape: [usize; 4],
    /// Whether its rows are packed keys.
    packed: bool,
}

impl<'a> Sum<'a> {
    /// Writes nothing yet. It is `None` if the gradient is absent.
    pub fn new(
        call: &'a Call<'a>,
        given: &'a Tensor,
        shape: [u64; 4],
        packed: bool,
        spare: &Spare,
    ) -> Result<Option<Self>> {
        if !given.is_present() {
            return Ok(None);
        }
        let [batch, heads, length, size] = shape;
        let shape = shape.map(|size| size as usize);
        let mut sum = Self { call, given, sums: *given, copy: None, shape, packed };
        if given.dtype != DType::F32 || (given.strides[3] != 1 && size != 1) {
            let ends = call.plan.pairs.bounds.iter().map(|it| it.kv_start as u64 + it.keys as u64);
            let (batch, length) =
                if packed { (1, ends.max().unwrap_or(0)) } else { (batch, length) };
            // The last row is read in whole vectors.
            let bytes = [batch, heads, length, size].into_iter().try_fold(4, u64::checked_mul);
            let bytes = bytes.and_then(|bytes| bytes.checked_add(4 * MOST_LANES as u64));
            let bytes =
                bytes.ok_or_else(|| error!(OutOfMemory, "a gradient is too large for f32"))?;
            let copy = spare.memory(bytes)?;
            let strides = [(batch, heads * length * size), (heads, length * size), (length, size)];
            let [entry, head, row] =
                strides.map(|(count, step)| if count == 1 { 0 } else { step as i64 });
            let strides = [entry, head, row, 1];
            let address = copy.as_ptr() as Address;
            sum.sums = Tensor { address, strides, dtype: DType::F32, reserved: 0 };
            sum.copy = Some(copy);
        }
        Ok(Some(sum))
    }

    /// Where a row's sums start.
    pub fn row(&self, index: [usize; 4]) -> Address {
        self.sums.at(self.place(index))
    }

    fn place(&self, [entry, head, row, _]: [usize; 4]) -> [usize; 4] {
        let start = if self.packed { self.call.bounds(entry).kv_start as usize } else { 0 };
        [entry, head, start + row, 0]
    }

    /// Gives each row that is to be written to one thread.
    fn each_row(&self, threads: &Threads, work: impl Fn([usize; 4]) + Sync) {
        let is_ours = |&[entry, _, row, _]: &[usize; 4]| {
            !self.packed || row < self.call.bounds(entry).keys as usize
        };
        share_rows(threads, self.shape, |rows| rows.filter(is_ours).for_each(&work));
    }

    /// Sets the sums to zero.
    ///
    /// # Safety
    /// The gradient lies in host memory, and no job is running.
    pub unsafe fn start(&self, threads: &Threads) {
        if self.copy.is_none() {
            // SAFETY: the caller's promise.
            self.each_row(threads, |index| unsafe {
                (self.row(index) as *mut f32).write_bytes(0, self.shape[3])
            });
        }
    }

    /// Leaves the sums in the caller's tensor.
    ///
    /// # Safety
    /// As for [`Self::start`].
    pub unsafe fn finish(&self, threads: &Threads) {
        let strip = Strip::new(self.given, self.shape[3]);
        let words = strip.length.next_multiple_of(MOST_LANES);
        if self.copy.is_some() {
            // SAFETY: the caller's promise, and the copy has room for those words.
            self.each_row(threads, |index| unsafe {
                let row = std::slice::from_raw_parts(self.row(index) as *const f32, words);
                (self.call.kernels.write)(strip, self.given.at(self.place(index)), row, 1.0)
            });
        }
    }
}
