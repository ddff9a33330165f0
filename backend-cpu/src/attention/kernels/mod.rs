//! The inner loops, each written once over [`Vector`], and the buffers that they work on.
//!
//! Queries lie along the lanes of the vectors. So the softmax never looks across lanes, and both
//! products only broadcast single words of K and V, which therefore need no transposing:
//!
//! ```text
//! scores[key][lane]    =  Σ feature  keys[key][feature]   * queries[feature][lane]
//! sums[feature][lane] +=  Σ key      values[key][feature] * weights[key][lane]
//! ```
//!
//! Backward uses the first for the weights' gradients too, and the second for dQ. dK and dV sum over
//! the lanes, so for them features lie along the vectors, and the weights are what is broadcast:
//!
//! ```text
//! dv[key][feature]    +=  Σ lane     weights[key][lane]   * dout[lane][feature]
//! ```
//!
//! # Safety
//! Every kernel requires the instructions of its vector and format, which [`Kernels::choose`] sees to.
//! Lanes past a panel's count, and features past a head's size, hold anything and affect nothing.

mod element;
mod few;
mod format;
mod functions;
mod gradient;
mod products;
mod rows;
#[cfg(target_arch = "x86_64")]
mod scheduled;
mod scores;
mod softmax;

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256, __m512};

use hashaccel_core::{Address, DType};

pub use self::few::{GROUP, Rows, Weighing};
use self::format::{Format, Single};
pub use self::gradient::{Gradients, Known};
pub use self::products::Product;
pub use self::rows::{Strip, clear};
pub use self::scores::{Alibi, Scoring};
pub use self::softmax::Statistics;
use super::prefetch::Prefetch;
use super::vector::{MOST_LANES, Vector};
use crate::isa::Isa;

/// The lanes of a panel, each a row of the output: three of the widest vectors.
pub const PANEL: usize = 48;
/// The keys of a tile of the plan.
pub const TILE_KEYS: usize = 128;
/// The keys that are loaded or skipped together, and the rows that one product makes.
pub const BLOCK: usize = 8;
/// The words of features in one product. Their queries stay in the first-level cache, and shorter
/// chains of sums round less.
const DEPTH: usize = 128;
/// The largest head size and a cache line, so that a column does not fall into a few cache sets.
const PITCH: usize = 256 + MOST_LANES;
/// The rows of a strip: one for each key, and a cache line, for the same reason.
const STRIP: usize = TILE_KEYS + 2;

/// A word for each lane of a panel.
pub type Lanes = [f32; PANEL];
/// The words of one row of a tensor.
pub type Features = [f32; PITCH];
/// For each block of features, every key's. A product then reads its values from start to end.
pub type Strips = [[[f32; BLOCK]; STRIP]; 256 / BLOCK];
/// For each 32 keys of a tile, each lane's bits for those that it keeps.
pub type Kept = [[u32; PANEL]; TILE_KEYS / 32];
/// Reads a strip from each of some starts into a row, and says whether all was finite.
pub type Read = unsafe fn(Strip, &[Address], &mut [Features]) -> bool;

/// The kernels for one instruction set and operand format.
pub struct Kernels {
    /// The lanes of a vector.
    pub lanes: usize,
    /// The operands in a word: 1 `f32`, or 2 `bf16`.
    pub packed: usize,
    pub read: Read,
    /// As `read`, for Q and K: the words are operands, packed along the features.
    pub read_operands: Read,
    pub write: unsafe fn(Strip, Address, &[f32], f32),
    pub add: unsafe fn(&[Features], usize, &[Address]),
    pub to_lanes: unsafe fn(&[Features], &mut [Lanes]),
    pub from_lanes: unsafe fn(&[Lanes], &mut [Features]),
    pub to_strips: unsafe fn(&mut [Features; BLOCK], (usize, usize), &mut Strips),
    score: unsafe fn(&mut Product<'_>),
    pub penalize: unsafe fn(&Alibi<'_>, &mut [Lanes]),
    pub soften: unsafe fn(&Scoring<'_>, &mut [Lanes], &mut Statistics),
    pub weigh: unsafe fn(&mut Product<'_, BLOCK>),
    pub score_few: unsafe fn(Rows<'_>, &[Features], &mut [Lanes], &mut Prefetch),
    pub accumulate_few: unsafe fn(&mut Weighing<'_>) -> bool,
    pub steps_of_few: fn(usize) -> usize,
    /// This and the rest are for backward, whose operands are never packed.
    pub mean: unsafe fn(&[Lanes], &[Lanes], usize, &mut Lanes),
    pub differentiate: unsafe fn(&Scoring<'_>, &Known, &mut Gradients<'_>),
    pub accumulate: unsafe fn(&mut Product<'_>),
    pub collect: unsafe fn(&mut Product<'_, PANEL, PITCH>),
}

impl Kernels {
    const fn new<V: Vector, F: Format<V>>() -> Self {
        Self {
            lanes: V::LANES,
            packed: F::PACKED,
            read: rows::read::<V>,
            read_operands: if F::PACKED == 1 { rows::read::<V> } else { rows::read_pairs },
            write: rows::write::<V>,
            add: rows::add::<V>,
            to_lanes: rows::to_lanes::<V>,
            from_lanes: rows::from_lanes::<V>,
            to_strips: rows::to_strips::<V, F>,
            score: products::score::<V, F>,
            penalize: scores::penalize::<V>,
            soften: softmax::soften::<V, F>,
            weigh: products::weigh::<V, F>,
            score_few: few::score::<V>,
            accumulate_few: few::accumulate::<V>,
            steps_of_few: few::steps::<V>,
            mean: gradient::mean::<V>,
            differentiate: gradient::differentiate::<V>,
            accumulate: products::accumulate::<V>,
            collect: products::collect::<V>,
        }
    }

    /// The fastest kernels for inputs of this type, in panels of at most `lanes`.
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub fn choose(isa: Isa, dtype: DType, lanes: usize) -> &'static Self {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 | Isa::Avx512 => {
                let single = &const { Self::new::<__m512, Single>() };
                if isa == Isa::Avx512Bf16 && dtype == DType::BF16 && !single.are_few(lanes) {
                    &const { Self::new::<__m512, format::Pairs<format::Native>>() }
                } else {
                    single
                }
            }
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => &const { Self::new::<__m256, Single>() },
            Isa::Portable => &const { Self::new::<[f32; 4], Single>() },
        }
    }

    /// The kernels for pairs of `bf16`, for any processor with AVX-512.
    #[cfg(all(test, target_arch = "x86_64"))]
    pub const EMULATED_BF16: Self =
        Self::new::<__m512, format::Pairs<format::emulated::Emulated>>();

    /// `result[key][lane]`: the product of `rows[key]` with the lane's column, over `size` features.
    pub unsafe fn multiply(
        &self,
        (rows, columns): (&[Features], &[Lanes]),
        (size, lanes): (usize, usize),
        result: &mut [Lanes],
        prefetch: &mut Prefetch,
    ) {
        let words = size.div_ceil(self.packed);
        for first in (0..words).step_by(DEPTH) {
            let (left, right) = (rows, &columns[first..words.min(first + DEPTH)]);
            let carry = (first > 0).then_some(&[1.0; PANEL]);
            // SAFETY: the caller's promise of the instructions.
            unsafe {
                (self.score)(&mut Product { left, first, right, carry, result, lanes, prefetch })
            };
        }
    }

    /// Whether panels of these lanes would leave most of a vector idle, and so go to [`few`].
    pub fn are_few(&self, lanes: usize) -> bool {
        self.packed == 1 && lanes.next_multiple_of(GROUP) <= self.lanes / 2
    }
}
