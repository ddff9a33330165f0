//! One call of attention as plain data, and its answer by the definition.

use fastrand::Rng;
use hashaccel_core::DType;

use super::Dense;
use crate::{Outcome, require};

/// The sizes of a call.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are the axes of `hashaccel::Attention`")]
pub struct Sizes {
    pub batch: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub head_size: usize,
    pub value_size: usize,
}

impl Sizes {
    /// One batch entry with one head.
    pub fn single(queries: usize, keys: usize, head_size: usize) -> Self {
        Self { batch: 1, heads: 1, kv_heads: 1, queries, keys, head_size, value_size: head_size }
    }

    /// The shape of the output.
    pub fn out(&self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, self.value_size]
    }
}

/// The offset of a causal mask or a window.
#[derive(Clone, Debug)]
pub enum Diagonal {
    /// One rule for every batch entry.
    Shared(hashaccel::Offset),
    /// `[1, 1, 1, batch]`.
    PerEntry(Dense),
}

/// The parts of a mask, in the shapes that `hashaccel::Mask` takes.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "the fields are the methods of `hashaccel::Mask`")]
pub struct MaskParts {
    pub causal: bool,
    pub left: Option<u64>,
    pub right: Option<u64>,
    pub offset: Option<Diagonal>,
    pub q_lengths: Option<Dense>,
    pub kv_lengths: Option<Dense>,
    pub segments: Option<(Dense, Dense)>,
    pub keep: Option<Dense>,
}

/// All the inputs of a call.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are the arguments of `hashaccel::Attention`")]
pub struct Problem {
    pub sizes: Sizes,
    pub q: Dense,
    pub k: Dense,
    pub v: Dense,
    pub mask: MaskParts,
    pub bias: Option<Dense>,
    pub scale: Option<f32>,
    pub out_type: DType,
}

impl Problem {
    /// Normally distributed Q, K and V, with no mask and no bias.
    pub fn normal(sizes: Sizes, dtype: DType, random: &mut Rng) -> Self {
        let Sizes { batch, heads, kv_heads, queries, keys, head_size, value_size } = sizes;
        Self {
            sizes,
            q: Dense::normal([batch, heads, queries, head_size], dtype, 1.0, random),
            k: Dense::normal([batch, kv_heads, keys, head_size], dtype, 1.0, random),
            v: Dense::normal([batch, kv_heads, keys, value_size], dtype, 1.0, random),
            mask: MaskParts::default(),
            bias: None,
            scale: None,
            out_type: dtype,
        }
    }

    /// The query and KV lengths of a batch entry. One that is out of range counts as 0.
    pub fn lengths(&self, entry: usize) -> (usize, usize) {
        let length = |given: &Option<Dense>, most: usize| match given
            .as_ref()
            .map(|all| all.at([0, 0, 0, entry]))
        {
            None => most,
            Some(length) if (0.0..=most as f64).contains(&length) => length as usize,
            Some(_) => 0,
        };
        (
            length(&self.mask.q_lengths, self.sizes.queries),
            length(&self.mask.kv_lengths, self.sizes.keys),
        )
    }

    /// Whether the mask keeps a pair.
    pub fn keeps(&self, [entry, head, i, j]: [usize; 4]) -> bool {
        let (mask, (queries, keys)) = (&self.mask, self.lengths(entry));
        let offset = match &mask.offset {
            Some(Diagonal::Shared(hashaccel::Offset::BottomRight)) => {
                keys as i128 - queries as i128
            }
            Some(Diagonal::Shared(hashaccel::Offset::Keys(offset))) => *offset as i128,
            Some(Diagonal::PerEntry(offsets)) => offsets.at([0, 0, 0, entry]) as i128,
            _ => 0,
        };
        let past_diagonal = j as i128 - (i as i128 + offset);
        let same_segment = |(q_ids, kv_ids): &(Dense, Dense)| {
            let id = q_ids.at([0, 0, entry, i]);
            id >= 0.0 && id == kv_ids.at([0, 0, entry, j])
        };
        i < queries
            && j < keys
            && (!mask.causal || past_diagonal <= 0)
            && mask.left.is_none_or(|left| past_diagonal >= -(left as i128))
            && mask.right.is_none_or(|right| past_diagonal <= right as i128)
            && mask.segments.as_ref().is_none_or(same_segment)
            && mask
                .keep
                .as_ref()
                .is_none_or(|keep| self.broadcast(keep, [entry, head, i, j]) != 0.0)
    }

    /// One row of the output. It is NaN, and so unspecified, if the row keeps a NaN or an infinity.
    pub fn answer(&self, [entry, head, i]: [usize; 3]) -> Vec<f64> {
        let Sizes { heads, kv_heads, keys, head_size, value_size, .. } = self.sizes;
        let kv_head = head / (heads / kv_heads);
        let scale = self.scale.map_or(1.0 / (head_size as f64).sqrt(), f64::from);
        let query = self.q.row([entry, head, i]);

        let mut scores = Vec::new();
        for j in (0..keys).filter(|&j| self.keeps([entry, head, i, j])) {
            let bias =
                self.bias.as_ref().map_or(0.0, |bias| self.broadcast(bias, [entry, head, i, j]));
            if bias != f64::NEG_INFINITY {
                let product: f64 =
                    query.iter().zip(self.k.row([entry, kv_head, j])).map(|(q, k)| q * k).sum();
                scores.push((j, scale * product + bias));
            }
        }
        let largest = scores.iter().map(|&(_, score)| score).fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = scores.iter().map(|(_, score)| (score - largest).exp()).sum();
        let mut row = vec![0.0; value_size];
        for &(j, score) in &scores {
            let weight = if score.is_finite() { (score - largest).exp() / total } else { f64::NAN };
            row.iter_mut()
                .zip(self.v.row([entry, kv_head, j]))
                .for_each(|(sum, v)| *sum += weight * v);
        }
        if row.iter().any(|value| !value.is_finite()) {
            row.fill(f64::NAN);
        }
        row
    }

    /// Checks every `step`-th row of an output against [`answer`](Self::answer).
    pub fn check(&self, out: &Dense, step: usize) -> Outcome {
        let tolerance = match self.q.dtype {
            DType::F32 => 1e-5,
            DType::F16 => 1e-3,
            _ => 8e-3,
        };
        let Sizes { batch, heads, queries, .. } = self.sizes;
        let squares = |values: &mut dyn Iterator<Item = f64>| values.map(|x| x * x).sum::<f64>();
        let (mut errors, mut norms, mut rows, mut worst) = (0.0, 0.0, 0.0, (0.0, [0; 3], 0.0));
        for row in (0..batch * heads * queries).step_by(step) {
            let index = [row / queries / heads, row / queries % heads, row % queries];
            let (got, want) = (out.row(index), self.answer(index));
            if want[0].is_nan() {
                continue;
            }
            let error = squares(&mut got.iter().zip(&want).map(|(got, want)| got - want));
            let norm = squares(&mut want.iter().copied());
            let has_keys =
                (0..self.sizes.keys).any(|j| self.keeps([index[0], index[1], index[2], j]));
            require!(
                error.is_finite() && (has_keys || error == 0.0),
                "row {index:?} is {got:?}, not {want:?}"
            );
            (errors, norms, rows) = (errors + error, norms + norm, rows + 1.0);
            worst = if error > worst.0 { (error, index, norm) } else { worst };
        }
        require!(rows > 0.0 || out.values.is_empty(), "no row has a specified answer");
        let relative = |error: f64, norm: f64| (error / if norm > 0.0 { norm } else { 1.0 }).sqrt();
        let (all, (error, index, norm)) = (relative(errors, norms), worst);
        require!(
            all <= tolerance,
            "the error is {all:.2e}, over {tolerance:e}; row {index:?} is worst"
        );
        // One wrong row among thousands could hide in the total.
        let one = relative(error, norm.max(norms / rows));
        require!(one <= 10.0 * tolerance, "the error of row {index:?} alone is {one:.2e}");
        Ok(())
    }

    fn broadcast(&self, dense: &Dense, [entry, head, i, j]: [usize; 4]) -> f64 {
        dense.at([entry, head / (self.sizes.heads / dense.shape[1]), i, j])
    }
}
