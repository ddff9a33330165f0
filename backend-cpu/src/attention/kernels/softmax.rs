//! From products to weights: scale, bias and mask, then a step of the running softmax.

use std::f32::consts::{LN_2, LOG2_E};

use super::{BLOCK, Format, Lanes, PANEL, TILE_KEYS, Vector};

/// What turns the products of a run of keys into scores.
pub struct Scoring<'a> {
    /// The lanes in use.
    pub lanes: usize,
    pub scale: f32,
    /// A row for each key of the run.
    pub bias: Option<&'a [Lanes]>,
    /// Each lane's bits for the keys of the tile, unless all are kept.
    pub kept: Option<&'a [[u32; PANEL]; TILE_KEYS / 32]>,
    /// The place in the tile of the run's first key, a multiple of [`BLOCK`].
    pub first: usize,
}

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
                    let now = score(scoring, rows, lane, before);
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
unsafe fn score<V: Vector>(
    scoring: &Scoring<'_>,
    rows: &mut [Lanes],
    lane: usize,
    mut largest: V,
) -> V {
    // SAFETY: the caller's promise that a vector starts at `lane`.
    unsafe {
        let scale = V::splat(scoring.scale);
        for (block, rows) in rows.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
            let mut scores = [scale; BLOCK];
            for (score, row) in scores.iter_mut().zip(&*rows) {
                *score = V::load(row.as_ptr().add(lane)).mul(scale);
            }
            if let Some(bias) = scoring.bias {
                for (score, bias) in scores.iter_mut().zip(&bias.as_chunks::<BLOCK>().0[block]) {
                    let bias = V::load(bias.as_ptr().add(lane));
                    *score = score.add(bias).mask_by_bias(bias);
                }
            }
            if let Some(kept) = scoring.kept {
                let first = scoring.first + block * BLOCK;
                let words = V::load(kept[first / 32].as_ptr().add(lane).cast());
                for (key, score) in scores.iter_mut().enumerate() {
                    *score = score.mask_by_bit(words, ((first + key) % 32) as u32);
                }
            }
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

/// Weights under 2 to the minus this are zero. They could not change a sum that holds a weight of one,
/// and their products with values would be denormal, which is slow.
const CUT: u32 = 80;

/// `eˣ` for `x ≤ 0`: exactly one at zero, zero past [`CUT`], and NaN for NaN.
///
/// With `x log₂e = n + f`, this is `2ⁿ` times a minimax polynomial for `2ᶠ` on ±½, good to 1e-7. The
/// power is built with `n + CUT` as its exponent's bits, so that it is zero by itself at the cut, and
/// the polynomial makes up for the smaller offset.
#[inline(always)]
unsafe fn exp<V: Vector>(x: V) -> V {
    #[expect(clippy::approx_constant, reason = "fitted along with the others")]
    const POLYNOMIAL: [f32; 6] =
        [0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0];
    const MAKE_UP: f32 = (1u64 << (127 - CUT)) as f32;
    // Adding this rounds to an integer, and leaves that plus `CUT` in the lowest bits.
    const ROUND: f32 = ((3 << 22) + CUT) as f32;
    // SAFETY: the caller's promise of the instructions.
    unsafe {
        let x = V::splat(-(CUT as f32) * LN_2).max(x);
        let rounded = x.mul_add(V::splat(LOG2_E), V::splat(ROUND));
        let fraction = x.mul_add(V::splat(LOG2_E), V::splat(ROUND).sub(rounded));
        let mut sum = V::splat(POLYNOMIAL[0] * MAKE_UP);
        for coefficient in &POLYNOMIAL[1..] {
            sum = sum.mul_add(fraction, V::splat(coefficient * MAKE_UP));
        }
        sum.mul(rounded.low_bits_as_exponent())
    }
}
