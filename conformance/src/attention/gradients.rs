//! The backward pass, by the definition.

use fastrand::Rng;
use hashaccel_core::DType;

use super::compare::{Errors, add_scaled, dot};
use super::dense::rows;
use super::{Dense, Problem, Sizes};
use crate::{Outcome, require};

/// The gradients' names, in the order of every array of them.
pub const GRADIENTS: [&str; 5] = ["dq", "dk", "dv", "dbias", "dsinks"];

/// The gradients that a device gave, in the shapes of [`Problem::gradient_shapes`].
pub type Gradients = [Option<Dense>; 5];

/// What a backward pass takes, beside its problem.
#[derive(Clone, Debug)]
pub struct Backward {
    /// The gradient of the output. The reference spends no time on its rows of zeros.
    pub dout: Dense,
    /// The type of each gradient that is wanted.
    pub wanted: [Option<DType>; 5],
    /// Whether they must repeat bit for bit.
    pub deterministic: bool,
}

impl Backward {
    /// Every gradient that the problem has, in its input's type, from a normally distributed one.
    pub fn normal(problem: &Problem, random: &mut Rng) -> Self {
        let Problem { q, k, v, bias, sinks, .. } = problem;
        let inputs = [Some(q), Some(k), Some(v), bias.as_ref(), sinks.as_ref()];
        Self {
            dout: Dense::normal(problem.sizes.out(), q.dtype, 1.0, random),
            wanted: inputs.map(|input| input.map(|input| input.dtype)),
            deterministic: false,
        }
    }
}

/// One gradient of the reference.
pub struct Gradient {
    pub values: Dense,
    /// Whether any kept pair adds to an element. The others are exactly zero.
    reached: Vec<bool>,
    /// The sum of the squares of the terms that may cancel, each of which a device rounds.
    terms: f64,
}

impl Gradient {
    /// Adds `factor * row` from the element at `start` on. `rounded` is the part of `factor` that may cancel.
    fn add(&mut self, start: usize, factor: f64, rounded: f64, row: &[f64]) {
        add_scaled(&mut self.values.values[start..], factor, row);
        self.reached[start..][..row.len()].fill(true);
        self.terms += rounded * rounded * dot(row, row);
    }

    fn add_to_row(
        &mut self,
        [entry, head, at]: [usize; 3],
        factor: f64,
        rounded: f64,
        row: &[f64],
    ) {
        self.add(self.values.position([entry, head, at, 0]), factor, rounded, row);
    }

    /// Where terms cancel, the error is relative to `share` of their size.
    fn check(&self, got: &Dense, tolerance: f64, share: f64) -> Outcome {
        let mut errors = Errors::default();
        for index in rows(self.values.shape) {
            errors.add(index, got.row(index), self.values.row(index))?;
        }
        let stray = (0..got.values.len()).find(|&at| !self.reached[at] && got.values[at] != 0.0);
        require!(stray.is_none(), "element {stray:?} is not zero, but no kept pair reaches it");
        // Against a reference of zeros, as for dQ with one key, the tolerance is absolute.
        let is_zero = self.values.values.iter().all(|&value| value == 0.0);
        errors.check(tolerance, if is_zero { 0.0 } else { self.terms * share * share })
    }
}

impl Problem {
    /// The shapes of the gradients. K and V have one for each entry, and the bias one for each key.
    pub fn gradient_shapes(&self) -> [[usize; 4]; 5] {
        let Sizes { batch, heads, kv_heads, keys, head_size, value_size, .. } = self.sizes;
        let bias =
            self.bias.as_ref().map(|Dense { shape, .. }| [shape[0], shape[1], shape[2], keys]);
        [
            self.q.shape,
            [batch, kv_heads, keys, head_size],
            [batch, kv_heads, keys, value_size],
            bias.unwrap_or_default(),
            [1, 1, 1, heads],
        ]
    }

    /// The gradients of the sum of `dout * out`.
    pub(super) fn gradients(&self, dout: &Dense) -> [Gradient; 5] {
        let mut all = self.gradient_shapes().map(|shape| {
            let values = Dense::zeros(shape, DType::F32);
            Gradient { reached: vec![false; values.values.len()], values, terms: 0.0 }
        });
        let [dq, dk, dv, dbias, dsinks] = &mut all;
        for index @ [entry, head, i] in rows(self.sizes.out()) {
            let dout = dout.row(index);
            if i >= self.lengths(entry).0 || dout.iter().all(|&value| value == 0.0) {
                continue;
            }
            let row = self.row(index);
            let delta = dot(dout, &row.out);
            for pair in &row.pairs {
                let key = [entry, self.kv_head(head), pair.key];
                let dscore = pair.weight * (dot(dout, self.v.row(key)) - delta);
                let (rounded, slope) = (pair.weight * delta, pair.slope);
                dq.add_to_row(index, dscore * slope, rounded * slope, self.k.row(key));
                dk.add_to_row(key, dscore * slope, rounded * slope, self.q.row(index));
                dv.add_to_row(key, pair.weight, pair.weight, dout);
                if self.bias.is_some() {
                    let at = self.position(&dbias.values, [entry, head, i, pair.key]);
                    dbias.add(at, dscore, rounded, &[1.0]);
                }
            }
            dsinks.add(head, -row.sink_weight * delta, row.sink_weight * delta, &[1.0]);
        }
        all
    }

    /// Checks the gradients that are given.
    pub fn check_gradients(&self, dout: &Dense, got: &Gradients) -> Outcome {
        for ((name, want), got) in GRADIENTS.iter().zip(self.gradients(dout)).zip(got) {
            let Some(got) = got else { continue };
            require!(got.shape == want.values.shape, "{name} has shape {:?}", got.shape);
            // An output in 16 bits is rounded before backward reads it, and any weight has the error of
            // its score. Differences of `f32` products have neither.
            let is_exact = self.q.dtype == DType::F32 && ["dq", "dk", "dbias"].contains(name);
            let share = if is_exact { 1.0 / 16.0 } else { 1.0 / 4.0 };
            want.check(got, 2.5 * self.tolerance(), share).map_err(|stop| stop.within(name))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::draw;
    use super::*;

    fn input(problem: &mut Problem, which: usize) -> Option<&mut Dense> {
        let Problem { q, k, v, bias, sinks, .. } = problem;
        [Some(q), Some(k), Some(v), bias.as_mut(), sinks.as_mut()].into_iter().nth(which)?
    }

    #[test]
    fn the_gradients_equal_finite_differences() {
        const STEP: f64 = 1e-5;
        let mut moved = [0; 5];
        for seed in 0..150 {
            let random = &mut Rng::with_seed(seed);
            let mut problem = draw::problem_within(7, 9, random);
            // The choice of the top k has no gradient, so it must not move with the bias.
            if problem.mask.top_k.is_some() && problem.mask.top_k_bias.is_none() {
                problem.mask.top_k_bias = problem.bias.clone();
            }
            let dout = Backward::normal(&problem, random).dout;
            let loss = |problem: &Problem| -> f64 {
                rows(dout.shape).map(|row| dot(dout.row(row), &problem.answer(row))).sum()
            };
            for (which, gradient) in problem.gradients(&dout).iter().enumerate() {
                let Some(original) = input(&mut problem, which).cloned() else { continue };
                let direction = Dense::normal(original.shape, DType::F32, 1.0, random);
                let [ahead, behind] = [STEP, -STEP].map(|step| {
                    let mut problem = problem.clone();
                    let values = &mut input(&mut problem, which).unwrap().values;
                    add_scaled(values, step, &direction.values);
                    loss(&problem)
                });
                let elements = super::super::dense::indices(gradient.values.shape);
                let got: f64 = elements.map(|at| gradient.values.at(at) * direction.at(at)).sum();
                let want = (ahead - behind) / (2.0 * STEP);
                let name = GRADIENTS[which];
                assert!(
                    (got - want).abs() <= 1e-6 * want.abs().max(1.0),
                    "seed {seed}: {name} gives {got}, and differences {want}"
                );
                moved[which] += usize::from(want.abs() > 0.01);
            }
        }
        assert!(moved.iter().all(|&count| count >= 10), "too few problems moved: {moved:?}");
    }
}
