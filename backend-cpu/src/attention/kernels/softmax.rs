//! From products to weights: a step of the running softmax.

use super::functions::exp;
use super::{BLOCK, Format, Lanes, PANEL, Scoring, Vector};

/// The state of each lane's softmax.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Statistics {
    /// The largest score so far. It is never minus infinity, so subtracting it makes no NaN.
    pub largest: Lanes,
    /// The sum of `exp(score - largest)`.
    pub total: Lanes,
    /// The factor by which the last step shrank all earlier weights.
    pub carry: Lanes,
}

impl Statistics {
    /// Before any key.
    pub const START: Self =
        Self { largest: [f32::MIN; PANEL], total: [0.0; PANEL], carry: [0.0; PANEL] };
}

/// Replaces whole blocks of products with their weights, packed as operands.
pub unsafe fn soften<V: Vector, F: Format<V>>(
    scoring: &Scoring<'_>,
    rows: &mut [Lanes],
    statistics: &mut Statistics,
) {
    assert!(scoring.lanes <= PANEL);
    // SAFETY: a panel is a whole number of vectors.
    unsafe {
        F::enter(
            #[inline(always)]
            || {
                for vector in 0..scoring.lanes.div_ceil(V::LANES) {
                    let lane = vector * V::LANES;
                    let [largest, total, carry] = [
                        statistics.largest.as_mut_ptr().add(lane),
                        statistics.total.as_mut_ptr().add(lane),
                        statistics.carry.as_mut_ptr().add(lane),
                    ];
                    let before = V::load(largest);
                    let now = match scoring.softcap {
                        Some(_) => score::<V, true>(scoring, rows, lane, before),
                        None => score::<V, false>(scoring, rows, lane, before),
                    };
                    let shrink = exp(before.sub(now));
                    now.store(largest);
                    shrink.store(carry);
                    V::load(total).mul_add(shrink, weigh::<V, F>(rows, lane, now)).store(total);
                }
            },
        )
    }
}

/// Makes the scores of one vector of lanes, and returns the largest of them and `largest`.
#[inline(always)]
unsafe fn score<V: Vector, const CAPPED: bool>(
    scoring: &Scoring<'_>,
    rows: &mut [Lanes],
    lane: usize,
    mut largest: V,
) -> V {
    // SAFETY: the caller's promise that a vector starts at `lane`.
    unsafe {
        for (block, rows) in rows.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
            let [scores, _] = scoring.block::<V, CAPPED>(block, rows, lane);
            for (score, row) in scores.iter().zip(rows) {
                score.store(row.as_mut_ptr().add(lane));
            }
            let [a, b, c, d, e, f, g, h] = scores;
            largest = largest.max(a.max(b).max(c.max(d)).max(e.max(f).max(g.max(h))));
        }
        largest
    }
}

/// Makes the weights of one vector of lanes, and returns their sum as the product will see them.
#[inline(always)]
unsafe fn weigh<V: Vector, F: Format<V>>(rows: &mut [Lanes], lane: usize, largest: V) -> V {
    // SAFETY: the caller's promise that a vector starts at `lane`.
    unsafe {
        let mut total = V::splat(0.0);
        for rows in rows.as_chunks_mut::<4>().0 {
            let mut weights = [total; 4];
            for (weight, row) in weights.iter_mut().zip(&*rows) {
                *weight = exp(V::load(row.as_ptr().add(lane)).sub(largest));
            }
            for word in 0..4 / F::PACKED {
                let packed = F::pack(&weights[word * F::PACKED..]);
                packed.store(rows[word * F::PACKED].as_mut_ptr().add(lane));
                total = F::dot(total, packed, V::splat(F::ONES));
            }
        }
        total
    }
}
