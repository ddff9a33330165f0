//! The two products for a few queries, as in decoding: features lie along the vectors, and each lane
//! of the panel has a row of `queries` and of `sums`. Scores and weights keep their usual layout.

use super::{BLOCK, Features, Lanes, PITCH, Prefetch, Vector};

/// The lanes that are computed together.
pub const GROUP: usize = 4;

/// The scores of an even number of keys. Both sides are zero from `size` to the end of its vector.
pub unsafe fn score<V: Vector>(
    keys: &[Features],
    queries: &[Features],
    size: usize,
    scores: &mut [Lanes],
    prefetch: &mut Prefetch,
) {
    assert!(size <= PITCH);
    // SAFETY: a row is a whole number of vectors.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for (keys, scores) in
                    keys.as_chunks::<2>().0.iter().zip(scores.as_chunks_mut::<2>().0)
                {
                    prefetch.step();
                    for (group, queries) in queries.as_chunks::<GROUP>().0.iter().enumerate() {
                        let mut sums = [[V::splat(0.0); GROUP]; 2];
                        for vector in 0..size.div_ceil(V::LANES) {
                            let at = vector * V::LANES;
                            for (sums, key) in sums.iter_mut().zip(keys) {
                                let key = V::load(key.as_ptr().add(at));
                                for (sum, query) in sums.iter_mut().zip(queries) {
                                    *sum = key.mul_add(V::load(query.as_ptr().add(at)), *sum);
                                }
                            }
                        }
                        scores[0].as_chunks_mut().0[group] = V::sums(sums[0]);
                        scores[1].as_chunks_mut().0[group] = V::sums(sums[1]);
                    }
                }
            },
        )
    }
}

/// `sums = sums * carry + weights × values`, over `size` features.
pub unsafe fn accumulate<V: Vector>(
    values: &[Features],
    size: usize,
    weights: &[Lanes],
    carry: &Lanes,
    sums: &mut [Features],
    prefetch: &mut Prefetch,
) {
    assert!(size.next_multiple_of(2 * V::LANES) <= PITCH);
    // SAFETY: every pair of vectors lies within a row, as just checked.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for (group, sums) in sums.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
                    for pair in 0..size.div_ceil(2 * V::LANES) {
                        let places = [2 * pair * V::LANES, (2 * pair + 1) * V::LANES];
                        let mut terms = [[V::splat(0.0); GROUP]; 2];
                        for (key, (value, weights)) in values.iter().zip(weights).enumerate() {
                            if key.is_multiple_of(BLOCK) {
                                prefetch.step();
                            }
                            let weights = &weights.as_chunks::<GROUP>().0[group];
                            for (terms, at) in terms.iter_mut().zip(&places) {
                                let value = V::load(value.as_ptr().add(*at));
                                for (term, &weight) in terms.iter_mut().zip(weights) {
                                    *term = value.mul_add(V::splat(weight), *term);
                                }
                            }
                        }
                        for (terms, at) in terms.iter().zip(&places) {
                            for (lane, sum) in sums.iter_mut().enumerate() {
                                let (sum, carry) =
                                    (sum.as_mut_ptr().add(*at), carry[group * GROUP + lane]);
                                V::load(sum).mul_add(V::splat(carry), terms[lane]).store(sum);
                            }
                        }
                    }
                }
            },
        )
    }
}
