//! The gradients that many jobs add to.

use hashaccel_core::{Address, DType, Result, Tensor, error};

use crate::attention::call::Call;
use crate::attention::kernels::Strip;
use crate::attention::share::share_rows;
use crate::attention::vector::MOST_LANES;
use crate::scratch::{Lease, Piece};
use crate::threads::Threads;

/// A gradient as rows of `f32`: the caller's own tensor if it is that, and otherwise a copy.
pub struct Sum<'a> {
    call: &'a Call<'a>,
    given: &'a Tensor,
    /// Its stride is zero along an axis of size one, so it broadcasts as the gradient does.
    pub sums: Tensor,
    copy: Option<Piece>,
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
        lease: &mut Lease<'_>,
    ) -> Result<Option<Self>> {
        if !given.is_present() {
            return Ok(None);
        }
        let [batch, heads, length, size] = shape;
        let shape = shape.map(|size| size as usize);
        let mut sum = Self { call, given, sums: *given, copy: None, shape, packed };
        if Self::is_copied(given, size) {
            let ends = call.plan.pairs.bounds.iter().map(|it| it.kv_start as u64 + it.keys as u64);
            let (batch, length) =
                if packed { (1, ends.max().unwrap_or(0)) } else { (batch, length) };
            let copy = lease.take(Self::bytes(given, [batch, heads, length, size])?)?;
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

    fn is_copied(given: &Tensor, features: u64) -> bool {
        given.is_present()
            && (given.dtype != DType::F32 || (given.strides[3] != 1 && features != 1))
    }

    /// The scratch for a gradient whose rows lie in this shape.
    pub fn bytes(given: &Tensor, shape: [u64; 4]) -> Result<u64> {
        if !Self::is_copied(given, shape[3]) {
            return Ok(0);
        }
        let bytes =
            shape.into_iter().try_fold(4, u64::checked_mul).filter(|&bytes| bytes < 1 << 60);
        let bytes = bytes.ok_or_else(|| error!(OutOfMemory, "a gradient is too large for f32"))?;
        // The last row is read in whole vectors.
        Ok(Lease::padded(bytes + 4 * MOST_LANES as u64))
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
        if !matches!(self.copy, Some(Piece::Own(_))) {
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
