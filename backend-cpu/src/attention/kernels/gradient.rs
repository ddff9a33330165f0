//! The softmax's gradient, from the statistics that forward gave.

use super::functions::exp;
use super::{BLOCK, DEPTH, Lanes, PANEL, Scoring, Vector};

/// What backward knows of each lane's whole row.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Known {
    /// The largest score, which is finite.
    pub largest: Lanes,
    /// The weight of that score: one over the row's sum, or zero if it kept nothing.
    pub weight: Lanes,
    /// The weighted mean of the weights' gradients.
    pub mean: Lanes,
}

/// Whole blocks of rows, one for each key of a run.
pub struct Gradients<'a> {
    /// The products of queries and keys, which become the weights.
    pub weights: &'a mut [Lanes],
    /// The gradients of the weights, which become those of the products.
    pub products: &'a mut [Lanes],
    /// Takes the gradients of the scores, which are also the bias's.
    pub scores: Option<&'a mut [Lanes]>,
}

/// Takes the gradients of a run back through the softmax.
pub unsafe fn differentiate<V: Vector>(
    scoring: &Scoring<'_>,
    known: &Known,
    gradients: &mut Gradients<'_>,
) {
    assert!(scoring.lanes <= PANEL);
    // SAFETY: a panel is a whole number of vectors.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for lane in (0..scoring.lanes).step_by(V::LANES) {
                    match scoring.softcap {
                        Some(_) => vector::<V, true>(scoring, known, gradients, lane),
                        None => vector::<V, false>(scoring, known, gradients, lane),
                    }
                }
            },
        )
    }
}

#[inline(always)]
unsafe fn vector<V: Vector, const CAPPED: bool>(
    scoring: &Scoring<'_>,
    known: &Known,
    gradients: &mut Gradients<'_>,
    lane: usize,
) {
    let weights = gradients.weights.as_chunks_mut::<BLOCK>().0;
    let products = gradients.products.as_chunks_mut::<BLOCK>().0;
    // SAFETY: the caller's promise that a vector starts at `lane`.
    unsafe {
        let largest = V::load(known.largest.as_ptr().add(lane));
        let first = V::load(known.weight.as_ptr().add(lane));
        let mean = V::load(known.mean.as_ptr().add(lane));
        for (block, (weights, products)) in weights.iter_mut().zip(products).enumerate() {
            let [mut scores, slopes] = scoring.block::<V, CAPPED>(block, weights, lane);
            for key in 0..BLOCK {
                // Under a huge bias, a score that rounds up where forward's did not is far over it.
                let weight = exp(V::splat(0.0).min(scores[key].sub(largest))).mul(first);
                let product = products[key].as_mut_ptr().add(lane);
                weight.store(weights[key].as_mut_ptr().add(lane));
                scores[key] = V::load(product).sub(mean).mul(weight);
                scores[key].mul(slopes[key]).store(product);
            }
            if let Some(rows) = &mut gradients.scores {
                for (score, row) in scores.iter().zip(&mut rows.as_chunks_mut::<BLOCK>().0[block]) {
                    score.store(row.as_mut_ptr().add(lane));
                }
            }
        }
    }
}

/// Each lane's product of two columns, summed just as [`Kernels::multiply`](super::Kernels::multiply)
/// would. So where the output is one key's value, the mean cancels that key's gradient exactly.
pub unsafe fn mean<V: Vector>(out: &[Lanes], dout: &[Lanes], lanes: usize, means: &mut Lanes) {
    assert!(lanes <= PANEL);
    // SAFETY: a panel is a whole number of vectors.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for lane in (0..lanes).step_by(V::LANES) {
                    let mut total = V::splat(0.0);
                    for (out, dout) in out.chunks(DEPTH).zip(dout.chunks(DEPTH)) {
                        let mut sum = V::splat(0.0);
                        for (out, dout) in out.iter().zip(dout) {
                            let out = V::load(out.as_ptr().add(lane));
                            sum = out.mul_add(V::load(dout.as_ptr().add(lane)), sum);
                        }
                        total = total.add(sum);
                    }
                    total.store(means.as_mut_ptr().add(lane));
                }
            },
        )
    }
}
