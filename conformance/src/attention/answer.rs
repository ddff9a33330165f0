//! The forward pass, by the definition.

use super::compare::{Errors, add_scaled, dot};
use super::dense::rows;
use super::{Dense, Problem};
use crate::{Outcome, require};

/// The softmax of one query.
pub struct Row {
    pub pairs: Vec<Pair>,
    pub largest: f64,
    pub sum: f64,
    /// The sink's share of the softmax.
    pub sink_weight: f64,
    /// It is NaN, and so unspecified, if the row keeps a NaN or an infinity.
    pub out: Vec<f64>,
}

/// A pair that neither the mask, the bias nor its page drops.
pub struct Pair {
    pub key: usize,
    score: f64,
    pub weight: f64,
    /// The score's derivative by the product of the query and the key.
    pub slope: f64,
}

impl Problem {
    pub(super) fn kv_head(&self, head: usize) -> usize {
        head / (self.sizes.heads / self.sizes.kv_heads)
    }

    pub(super) fn row(&self, index @ [entry, head, i]: [usize; 3]) -> Row {
        let (kv_head, diagonal) = (self.kv_head(head), i as i128 + self.offset(entry));
        let scale = self.scale.map_or(1.0 / (self.sizes.head_size as f64).sqrt(), f64::from);
        let alibi = self.alibi_slopes.as_ref().map_or(0.0, |all| all.at([0, 0, entry, head]));
        let pair = |key| {
            let dense = self.bias.as_ref().map(|bias| self.broadcast(bias, [entry, head, i, key]));
            let has_page = self.pages.as_ref().is_none_or(|pages| pages.of(entry, key).is_some());
            (has_page && dense != Some(f64::NEG_INFINITY)).then(|| {
                let product = scale * dot(self.q.row(index), self.k.row([entry, kv_head, key]));
                let (capped, slope) = match self.softcap.map(f64::from) {
                    Some(cap) if product.is_finite() => {
                        let tanh = (product / cap).tanh();
                        (cap * tanh, scale * (1.0 - tanh * tanh))
                    }
                    _ => (product, scale),
                };
                let bias = dense.unwrap_or(0.0) - alibi * (diagonal - key as i128).abs() as f64;
                Pair { key, score: capped + bias, weight: 0.0, slope }
            })
        };
        let mut pairs: Vec<Pair> = self.kept(index).into_iter().filter_map(pair).collect();

        let sink = self.sinks.as_ref().map_or(f64::NEG_INFINITY, |sinks| sinks.values[head]);
        let largest = pairs.iter().map(|pair| pair.score).fold(sink, f64::max);
        let of_sink = if sink.is_finite() { (sink - largest).exp() } else { 0.0 };
        let sum = of_sink + pairs.iter().map(|pair| (pair.score - largest).exp()).sum::<f64>();
        let mut out = vec![0.0; self.sizes.value_size];
        for pair in &mut pairs {
            pair.weight = (pair.score - largest).exp() / sum;
            add_scaled(&mut out, pair.weight, self.v.row([entry, kv_head, pair.key]));
        }
        if !pairs.iter().map(|pair| &pair.score).chain(&out).all(|value| value.is_finite()) {
            out.fill(f64::NAN);
        }
        Row { pairs, largest, sum, sink_weight: if sum > 0.0 { of_sink / sum } else { 0.0 }, out }
    }

    /// One row of the output. It is NaN, and so unspecified, if the row keeps a NaN or an infinity.
    pub fn answer(&self, index: [usize; 3]) -> Vec<f64> {
        self.row(index).out
    }

    /// Checks every `step`-th row of an output against [`answer`](Self::answer).
    pub fn check(&self, out: &Dense, step: usize) -> Outcome {
        self.check_rows(out, [None; 2], step)
    }

    /// The same, with the rows' statistics and their log-sum-exp, as `[batch, heads, queries, 2 and 1]`.
    pub fn check_rows(
        &self,
        out: &Dense,
        [stats, lse]: [Option<&Dense>; 2],
        step: usize,
    ) -> Outcome {
        let mut errors = Errors::default();
        for index @ [entry, _, i] in rows(self.sizes.out()).step_by(step) {
            let (got, want) = (out.row(index), self.row(index));
            if want.out[0].is_nan() {
                continue;
            }
            errors.add(index, got, &want.out)?;
            require!(
                !want.pairs.is_empty() || got == want.out,
                "row {index:?} keeps nothing, but is {got:?}"
            );
            if self.mask.packed_queries.is_none() || i < self.lengths(entry).0 {
                let [stats, lse] = [stats, lse].map(|given| given.map(|all| all.row(index)));
                self.check_statistics(&want, stats, lse)
                    .map_err(|stop| stop.within(format!("row {index:?}")))?;
            }
        }
        require!(errors.rows > 0.0 || out.values.is_empty(), "no row has a specified answer");
        errors.check(self.tolerance(), 0.0)
    }

    /// An error in a score is one in its weight, so each is held to the output's tolerance, or in
    /// `f32` to a row's.
    fn check_statistics(&self, want: &Row, stats: Option<&[f64]>, lse: Option<&[f64]>) -> Outcome {
        let near = |got: f64, want: f64| {
            let bound = self.tolerance().max(1e-4).max(1e-6 * want.abs());
            got == want || (want.is_finite() && (got - want).abs() <= bound)
        };
        if let Some(got @ &[largest, sum]) = stats {
            let both = [want.largest, want.sum];
            let is_right = match want.pairs.is_empty() {
                true => got == both,
                false => near(largest, want.largest) && near(sum.ln(), want.sum.ln()),
            };
            require!(is_right, "the statistics are {got:?}, not {both:?}");
        }
        if let Some(&[got]) = lse {
            let want = want.largest + want.sum.ln();
            require!(near(got, want), "the log-sum-exp is {got}, not {want}");
        }
        Ok(())
    }
}
