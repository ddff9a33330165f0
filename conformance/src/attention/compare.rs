//! How far an array is from its reference.

use crate::{Outcome, require};

/// The squared errors of the rows seen so far.
#[derive(Default)]
pub struct Errors {
    errors: f64,
    norms: f64,
    pub rows: f64,
    /// The error, index and norm of the worst.
    worst: (f64, [usize; 3], f64),
}

impl Errors {
    /// Fails at once on NaN or infinity.
    pub fn add(&mut self, index: [usize; 3], got: &[f64], want: &[f64]) -> Outcome {
        let error: f64 = got.iter().zip(want).map(|(got, want)| (got - want).powi(2)).sum();
        require!(error.is_finite(), "row {index:?} is {got:?}, not {want:?}");
        let norm = dot(want, want);
        (self.errors, self.norms, self.rows) =
            (self.errors + error, self.norms + norm, self.rows + 1.0);
        if error > self.worst.0 {
            self.worst = (error, index, norm);
        }
        Ok(())
    }

    /// Holds the relative L2 error to `tolerance`. The reference's squared norm counts as at least `floor`,
    /// and where both are zero the error is absolute.
    pub fn check(&self, tolerance: f64, floor: f64) -> Outcome {
        let relative = |error: f64, norm: f64| (error / if norm > 0.0 { norm } else { 1.0 }).sqrt();
        let (norms, (error, index, norm)) = (self.norms.max(floor), self.worst);
        let all = relative(self.errors, norms);
        require!(
            all <= tolerance,
            "the error is {all:.2e}, over {tolerance:e}; row {index:?} is worst"
        );
        // One wrong row among thousands could hide in the total.
        let one = relative(error, norm.max(norms / self.rows));
        require!(one <= 10.0 * tolerance, "the error of row {index:?} alone is {one:.2e}");
        Ok(())
    }
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `sums += factor * terms`.
pub fn add_scaled(sums: &mut [f64], factor: f64, terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}
