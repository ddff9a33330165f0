//! Putting NaN and infinities where they must have no effect.

use fastrand::Rng;

use super::dense::rows;
use super::draw::pick;
use super::{Dense, Problem, Sizes};

fn junk(random: &mut Rng) -> f64 {
    pick(random, &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY])
}

/// Spoils the rows of a tensor that are not `used`, which is told each one's entry and position.
pub fn rows_unless(dense: &mut Dense, random: &mut Rng, used: impl Fn(usize, usize) -> bool) {
    for row in rows(dense.shape).filter(|&[entry, _, position]| !used(entry, position)) {
        dense.row_mut(row).fill_with(|| junk(random));
    }
}

/// What backward too must bear: junk in the bias of masked pairs, and in Q, K and V past the lengths.
pub fn bias_and_padding(problem: &mut Problem, random: &mut Rng) {
    if let Some(mut bias) = problem.bias.clone() {
        let mut is_used = vec![false; bias.values.len()];
        for row @ [entry, head, i] in rows(problem.sizes.out()) {
            for j in problem.kept(row) {
                is_used[problem.position(&bias, [entry, head, i, j])] = true;
            }
        }
        // The top k would choose an infinity.
        let chooses = problem.mask.top_k.is_some() && problem.mask.top_k_bias.is_none();
        for (value, _) in bias.values.iter_mut().zip(is_used).filter(|(_, used)| !used) {
            *value = if chooses { f64::NAN } else { junk(random) };
        }
        problem.bias = Some(bias);
    }
    let lengths: Vec<_> = (0..problem.sizes.batch).map(|entry| problem.lengths(entry)).collect();
    rows_unless(&mut problem.q, random, |entry, i| i < lengths[entry].0);
    for dense in [&mut problem.k, &mut problem.v] {
        let sharing = lengths.len() / dense.shape[0];
        let has = |entry: usize, j| lengths[entry..][..sharing].iter().any(|&(_, keys)| j < keys);
        rows_unless(dense, random, has);
    }
}

/// The same, and junk in K and V at the keys that a few chosen rows do not keep. Rows that do keep one
/// become unspecified.
pub fn forward(problem: &mut Problem, random: &mut Rng) {
    let Sizes { queries, keys, .. } = problem.sizes;
    let chosen = [0; 3].map(|_| random.usize(..queries));
    let mut is_used = vec![false; keys];
    for row in rows(problem.sizes.out()).filter(|[.., i]| chosen.contains(i)) {
        problem.row(row).pairs.iter().for_each(|pair| is_used[pair.key] = true);
    }
    bias_and_padding(problem, random);
    for dense in [&mut problem.k, &mut problem.v] {
        rows_unless(dense, random, |_, j| is_used[j]);
    }
}
