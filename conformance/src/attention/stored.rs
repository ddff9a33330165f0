//! From tensors with an axis for the batch to the packed and paged ones that a device gets, and back.

use std::borrow::Cow;
use std::ops::Range;

use super::dense::rows;
use super::{Dense, Problem};

/// How the positions of Q, or of K, and of the tensors like it are stored.
#[derive(Clone, Debug, Default)]
pub struct Positions {
    /// If they are packed, how many there are, and those of each entry.
    packed: Option<(usize, Vec<Range<usize>>)>,
}

impl Positions {
    /// Those of the queries, and of the keys.
    pub fn of(problem: &Problem) -> [Self; 2] {
        let packings = [&problem.mask.packed_queries, &problem.mask.packed_keys];
        std::array::from_fn(|side| {
            let sequence = |entry| problem.sequences(entry)[side].clone();
            let sequences = || (0..problem.sizes.batch).map(sequence).collect();
            Self { packed: packings[side].as_ref().map(|packing| (packing.rows, sequences())) }
        })
    }

    /// The shape in which a tensor of this one is stored.
    pub fn shape(&self, shape: [usize; 4]) -> [usize; 4] {
        self.packed.as_ref().map_or(shape, |&(rows, _)| [1, shape[1], rows, shape[3]])
    }

    /// Where a row is stored, if it is.
    pub fn find(&self, index @ [entry, head, position]: [usize; 3]) -> Option<[usize; 3]> {
        let Some((_, sequences)) = &self.packed else { return Some(index) };
        sequences[entry].clone().nth(position).map(|position| [0, head, position])
    }

    /// A tensor as it is stored, with NaN outside the sequences.
    pub fn store<'a>(&self, dense: &'a Dense) -> Cow<'a, Dense> {
        let Some((_, sequences)) = &self.packed else { return Cow::Borrowed(dense) };
        Cow::Owned(scatter(dense, sequences.len(), self.shape(dense.shape), |row| self.find(row)))
    }
}

impl Problem {
    /// K or V as it is stored, with NaN outside the sequences and in unused pages.
    pub(super) fn store_keys<'a>(&self, dense: &'a Dense, keys: &Positions) -> Cow<'a, Dense> {
        let Some(pages) = &self.pages else { return keys.store(dense) };
        let shape = [pages.count, dense.shape[1], pages.size, dense.shape[3]];
        Cow::Owned(scatter(dense, self.sizes.batch, shape, |[entry, head, key]| {
            pages.of(entry, key).map(|page| [page, head, key % pages.size])
        }))
    }
}

fn scatter(
    dense: &Dense,
    batch: usize,
    shape: [usize; 4],
    place: impl Fn([usize; 3]) -> Option<[usize; 3]>,
) -> Dense {
    let mut stored = Dense::of(shape, dense.dtype, &[f64::NAN]);
    for row in rows([batch, dense.shape[1], dense.shape[2], 1]) {
        if let Some(place) = place(row) {
            stored.row_mut(place).copy_from_slice(dense.row(row));
        }
    }
    stored
}
