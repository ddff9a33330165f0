//! From products to scores: scale, softcap, bias and mask.

use super::functions::tanh;
use super::{BLOCK, Kept, Lanes, PANEL, Vector};

/// What turns the products of a run of keys into scores.
pub struct Scoring<'a> {
    /// The lanes in use.
    pub lanes: usize,
    pub scale: f32,
    pub softcap: Option<f32>,
    /// A row for each key of the run.
    pub bias: Option<&'a [Lanes]>,
    /// The pairs of the tile that are kept, unless all are.
    pub kept: Option<&'a Kept>,
    /// The place in the tile of the run's first key, a multiple of [`BLOCK`].
    pub first: usize,
}

impl Scoring<'_> {
    /// For the vector at `lane` of each key in a block of the run: its scores, and their derivatives
    /// by the products. `CAPPED` says whether there is a softcap.
    #[inline(always)]
    pub(super) unsafe fn block<V: Vector, const CAPPED: bool>(
        &self,
        block: usize,
        products: &[Lanes; BLOCK],
        lane: usize,
    ) -> [[V; BLOCK]; 2] {
        // SAFETY: the caller's promise that a vector starts at `lane`.
        unsafe {
            let scale = V::splat(self.scale);
            let (mut scores, mut slopes) = ([scale; BLOCK], [scale; BLOCK]);
            for (score, row) in scores.iter_mut().zip(products) {
                *score = V::load(row.as_ptr().add(lane)).mul(scale);
            }
            if CAPPED && let Some(cap) = self.softcap {
                let inverse = V::splat(cap.recip());
                for (score, slope) in scores.iter_mut().zip(&mut slopes) {
                    let share = tanh(score.mul(inverse));
                    *score = share.mul(V::splat(cap));
                    *slope = V::splat(1.0).sub(share.mul(share)).mul(scale);
                }
            }
            if let Some(bias) = self.bias {
                for (score, bias) in scores.iter_mut().zip(&bias.as_chunks::<BLOCK>().0[block]) {
                    let bias = V::load(bias.as_ptr().add(lane));
                    *score = score.add(bias).mask_by_bias(bias);
                }
            }
            if let Some(kept) = self.kept {
                let first = self.first + block * BLOCK;
                let words = V::load(kept[first / 32].as_ptr().add(lane).cast());
                for (key, score) in scores.iter_mut().enumerate() {
                    *score = score.mask_by_bit(words, ((first + key) % 32) as u32);
                }
            }
            [scores, slopes]
        }
    }
}

/// ALiBi for a tile. Queries and keys are placed from any one point, near which they are exact.
pub struct Alibi<'a> {
    /// The lanes in use.
    pub lanes: usize,
    pub slopes: &'a Lanes,
    /// The key on each lane's diagonal.
    pub diagonals: &'a Lanes,
    pub keys: &'a [f32],
    /// Whether the rows hold a bias to add to.
    pub adds: bool,
}

/// Puts `-slope * |diagonal - key|` into each key's row.
pub unsafe fn penalize<V: Vector>(alibi: &Alibi<'_>, rows: &mut [Lanes]) {
    assert!(alibi.lanes <= PANEL);
    // SAFETY: a panel is a whole number of vectors.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for lane in (0..alibi.lanes).step_by(V::LANES) {
                    let slope = V::load(alibi.slopes.as_ptr().add(lane));
                    let diagonal = V::load(alibi.diagonals.as_ptr().add(lane));
                    for (&key, row) in alibi.keys.iter().zip(&mut *rows) {
                        let (key, at) = (V::splat(key), row.as_mut_ptr().add(lane));
                        let bias = if alibi.adds { V::load(at) } else { V::splat(0.0) };
                        key.sub(diagonal).min(diagonal.sub(key)).mul_add(slope, bias).store(at);
                    }
                }
            },
        )
    }
}
