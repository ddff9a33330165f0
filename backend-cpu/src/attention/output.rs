//! Writing finished rows, with their statistics.

use hashaccel_core::Tensor;

use super::kernels::{Features, Kernels, Strip};

/// One row of the output, before its division.
#[derive(Clone, Copy)]
pub struct Outcome<'a> {
    /// The largest score, which is finite even if there was none.
    pub largest: f32,
    /// The sum of `exp(score - largest)`.
    pub total: f32,
    /// The values, with those weights.
    pub sums: &'a Features,
}

impl Outcome<'static> {
    /// A row that kept nothing.
    pub const NOTHING: Self = Self { largest: f32::MIN, total: 0.0, sums: &[0.0; _] };
}

/// Where rows go. The statistics and the log-sum-exp may be absent.
pub struct Output<'a> {
    pub kernels: &'a Kernels,
    pub value_size: usize,
    pub out: &'a Tensor,
    pub stats: &'a Tensor,
    pub lse: &'a Tensor,
}

impl Output<'_> {
    /// Writes a row, with a sink that may be minus infinity.
    ///
    /// # Safety
    /// The row lies in host memory in each tensor, and no other thread has it.
    pub unsafe fn write(&self, index: [usize; 4], row: Outcome<'_>, sink: f32) {
        let Outcome { mut largest, mut total, sums } = row;
        let mut divisor = if total == 0.0 { 1.0 } else { total };
        if total == 0.0 {
            (largest, total) = (sink, f32::from(sink > f32::NEG_INFINITY));
        } else if sink > f32::NEG_INFINITY {
            // If this overflows, the sink has all the weight, and the row is rightly zero.
            divisor += (sink - largest).exp();
            total = if sink > largest { total * (largest - sink).exp() + 1.0 } else { divisor };
            largest = largest.max(sink);
        }
        let strip = Strip::new(self.out, self.value_size);
        // SAFETY: the caller's promise.
        unsafe {
            (self.kernels.write)(strip, self.out.at(index), sums, divisor);
            if self.stats.is_present() {
                let [first, second] = statistics(self.stats, index);
                (*first, *second) = (largest, total);
            }
            if self.lse.is_present() {
                *(self.lse.at(index) as *mut f32) = largest + total.ln();
            }
        }
    }
}

/// Where a row's largest score and its sum lie.
pub fn statistics(stats: &Tensor, [entry, head, query, _]: [usize; 4]) -> [*mut f32; 2] {
    [0, 1].map(|which| stats.at([entry, head, query, which]) as *mut f32)
}
