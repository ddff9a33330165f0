//! The two products for a few queries, as in decoding: features lie along the vectors, and each lane
//! of the panel has a row of `queries` and of `sums`. Scores and weights keep their usual layout.
//!
//! Each key is used so little that a copy would double the work, so its rows are read where they lie.

use hashaccel_core::{Address, DType};

use super::element::{Element, with_element};
use super::{BLOCK, Features, Lanes, PITCH, Prefetch, Vector};

/// The lanes that are computed together.
pub const GROUP: usize = 4;

/// Rows of K or of V, whose elements lie together.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub dtype: DType,
    /// The whole vectors in each.
    pub vectors: usize,
    pub starts: &'a [Address],
}

/// The scores of an even number of keys.
pub unsafe fn score<V: Vector>(
    keys: Rows<'_>,
    queries: &[Features],
    scores: &mut [Lanes],
    prefetch: &mut Prefetch,
) {
    assert!(keys.vectors * V::LANES <= PITCH);
    // SAFETY: the caller's promise that the keys are readable, and a query is as long, as just checked.
    unsafe {
        V::enter(
            #[inline(always)]
            || with_element!(keys.dtype, E => score_as::<V, E>(keys, queries, scores, prefetch)),
        )
    }
}

#[inline(always)]
unsafe fn score_as<V: Vector, E: Element>(
    keys: Rows<'_>,
    queries: &[Features],
    scores: &mut [Lanes],
    prefetch: &mut Prefetch,
) {
    for (starts, scores) in keys.starts.as_chunks::<2>().0.iter().zip(scores.as_chunks_mut::<2>().0)
    {
        prefetch.step();
        for (group, queries) in queries.as_chunks::<GROUP>().0.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe {
                let mut sums = [[V::splat(0.0); GROUP]; 2];
                for vector in 0..keys.vectors {
                    let at = vector * V::LANES;
                    for (sums, &start) in sums.iter_mut().zip(starts) {
                        let key: V = E::load((start as *const E::Bits).add(at));
                        for (sum, query) in sums.iter_mut().zip(queries) {
                            *sum = key.mul_add(V::load(query.as_ptr().add(at)), *sum);
                        }
                    }
                }
                scores[0].as_chunks_mut().0[group] = V::sums(sums[0]);
                scores[1].as_chunks_mut().0[group] = V::sums(sums[1]);
            }
        }
    }
}

/// `sums = before * carry + weights × values`, for whole blocks of keys.
pub struct Weighing<'a> {
    pub values: Rows<'a>,
    pub weights: &'a [Lanes],
    pub before: &'a [Features],
    pub carry: &'a Lanes,
    pub sums: &'a mut [Features],
    /// Takes [`steps`] for each block.
    pub prefetch: &'a mut Prefetch,
}

/// The vectors of features that are summed together, as registers allow.
const fn width<V: Vector>() -> usize {
    if V::ROWS == 8 { 4 } else { 2 }
}

/// The passes that [`accumulate`] makes over rows of so many vectors, for one group.
pub fn steps<V: Vector>(vectors: usize) -> usize {
    vectors / width::<V>() + vectors % width::<V>()
}

/// Returns whether all that it added was finite. If not, a masked value may have spoiled the sums.
pub unsafe fn accumulate<V: Vector>(weighing: &mut Weighing<'_>) -> bool {
    let Rows { dtype, vectors, .. } = weighing.values;
    assert!(vectors * V::LANES <= PITCH);
    // SAFETY: the caller's promise that the values are readable, and a sum is as long, as just checked.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                let mut faults = V::splat(0.0);
                for group in 0..weighing.sums.len() / GROUP {
                    let mut vector = 0;
                    while vector < vectors {
                        let count = if vector + width::<V>() <= vectors { width::<V>() } else { 1 };
                        faults = faults.or(with_element!(dtype, E => match count {
                            4 => columns::<V, E, 4>(weighing, group, vector),
                            2 => columns::<V, E, 2>(weighing, group, vector),
                            _ => columns::<V, E, 1>(weighing, group, vector),
                        }));
                        vector += count;
                    }
                }
                !V::sums([faults; 4])[0].is_nan()
            },
        )
    }
}

/// Makes `N` vectors of the sums of a group, and returns NaN in some lane unless all terms were finite.
#[inline(always)]
unsafe fn columns<V: Vector, E: Element, const N: usize>(
    weighing: &mut Weighing<'_>,
    group: usize,
    first: usize,
) -> V {
    let Weighing { values, weights, before, carry, sums, prefetch } = weighing;
    // SAFETY: the caller's promise.
    unsafe {
        let mut terms = [[V::splat(0.0); GROUP]; N];
        for (starts, weights) in values.starts.chunks(BLOCK).zip(weights.chunks(BLOCK)) {
            prefetch.step();
            for (&start, weights) in starts.iter().zip(weights) {
                let weights = &weights.as_chunks::<GROUP>().0[group];
                for (vector, terms) in terms.iter_mut().enumerate() {
                    let value: V =
                        E::load((start as *const E::Bits).add((first + vector) * V::LANES));
                    for (term, &weight) in terms.iter_mut().zip(weights) {
                        *term = value.mul_add(V::splat(weight), *term);
                    }
                }
            }
        }
        let mut faults = V::splat(0.0);
        let (before, carry) =
            (&before.as_chunks::<GROUP>().0[group], carry.as_chunks::<GROUP>().0[group]);
        let sums = &mut sums.as_chunks_mut::<GROUP>().0[group];
        for (vector, terms) in terms.iter().enumerate() {
            let at = (first + vector) * V::LANES;
            for (lane, &term) in terms.iter().enumerate() {
                let sum =
                    V::load(before[lane].as_ptr().add(at)).mul_add(V::splat(carry[lane]), term);
                sum.store(sums[lane].as_mut_ptr().add(at));
                faults = faults.or(term.sub(term));
            }
        }
        faults
    }
}
