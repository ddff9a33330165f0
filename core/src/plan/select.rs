//! Top-k: finding each query's threshold.
//!
//! A key's *value* is `rank << 32 | key`, where its rank orders the biases as integers. Values differ,
//! so a query keeps exactly the keys whose values reach some threshold. That is found a digit at a
//! time, from the top, by counting the values that share the digits found so far. This needs no memory
//! that grows with the keys, and neighbouring queries share nearly all of the counting.

use super::band::Band;
use super::bits::{bits_where, ones, run_of_bits};
use crate::{DType, Tensor};

/// The bits of a digit.
pub const DIGIT_BITS: u32 = 5;
const DIGITS: usize = 1 << DIGIT_BITS;

/// The least value of a key that may be kept: rank 0 stands for NaN and minus infinity.
const LEAST_VALUE: u64 = 1 << 32;

/// Where each digit starts, from the top, but for those that are zero in the values of all keys.
pub fn digit_shifts(keys: u64) -> impl Iterator<Item = u32> {
    let shifts = (0..u64::BITS).step_by(DIGIT_BITS as usize).rev();
    shifts.filter(move |&shift| shift + DIGIT_BITS > 32 || keys.saturating_sub(1) >> shift != 0)
}

/// The keys of a word whose values reach a threshold.
#[inline(always)]
pub fn at_least(ranks: &[u32; 32], key: impl Fn(usize) -> u32, threshold: u64) -> u32 {
    let (rank, first) = ((threshold >> 32) as u32, threshold as u32);
    bits_where(|n| (ranks[n] > rank) | (ranks[n] == rank) & (key(n) >= first))
}

/// The ranks of one word of the row of a bias that starts at `index`, which has `keys` keys.
///
/// # Safety
/// Those keys lie in readable host memory, and the word starts among them.
#[inline]
pub unsafe fn read_ranks(bias: &Tensor, index: [usize; 3], keys: usize, word: usize) -> [u32; 32] {
    #[inline(always)]
    unsafe fn read<T: Copy>(first: *const T, stride: isize, count: usize) -> [T; 32] {
        // SAFETY: the caller's promise, for keys under `count`.
        unsafe {
            match stride == 1 && count >= 32 {
                true => first.cast::<[T; 32]>().read(),
                false => {
                    core::array::from_fn(|n| *first.offset(n.min(count - 1) as isize * stride))
                }
            }
        }
    }
    let first = bias.at([index[0], index[1], index[2], 32 * word]);
    let (stride, count) = (bias.strides[3] as isize, keys - 32 * word);
    // SAFETY: the caller's promise.
    let mut ranks = unsafe {
        match bias.dtype {
            DType::F32 => read(first as *const u32, stride, count),
            _ => read(first as *const u16, stride, count).map(|half| u32::from(half) << 16),
        }
    };
    let infinity = if bias.dtype == DType::F16 { 0x7c00_0000 } else { 0x7f80_0000 };
    for rank in &mut ranks {
        let size = (*rank & 0x7fff_ffff) as i32;
        let signed = if (*rank as i32) < 0 { -size } else { size };
        *rank = if size > infinity || signed == -infinity { 0 } else { signed as u32 ^ 1 << 31 };
    }
    ranks
}

/// One query's search.
#[derive(Clone, Copy)]
struct Search {
    /// The digits found so far.
    low: u64,
    /// How many of the values that have those digits are kept, or 0 once that is all of them.
    wanted: u32,
}

impl Search {
    /// A value's digit, if it has those found so far.
    #[inline]
    fn digit(&self, value: u64, shift: u32) -> Option<usize> {
        let digit = (value ^ self.low) >> shift;
        (digit < DIGITS as u64).then_some(digit as usize)
    }

    /// Takes the next digit, given how many values have each, and says whether they were enough.
    #[inline]
    fn advance(&mut self, shift: u32, count_of: impl Fn(usize) -> u32) -> bool {
        for digit in (0..DIGITS).rev() {
            let count = count_of(digit);
            if count >= self.wanted {
                self.low |= (digit as u64) << shift;
                self.wanted = if count == self.wanted { 0 } else { self.wanted };
                return true;
            }
            self.wanted -= count;
        }
        self.wanted = 0;
        false
    }
}

/// The searches of a band's queries, of which there are at most `N`.
pub struct Selector<const N: usize> {
    searches: [Search; N],
    counts: [[u32; DIGITS]; N],
}

impl<const N: usize> Selector<N> {
    pub fn new() -> Self {
        Self { searches: [Search { low: 0, wanted: 0 }; _], counts: [[0; _]; _] }
    }

    /// Writes the threshold of each query of a band, which knows all parts but top-k, and whose
    /// queries share the ranks that `ranks_of` gives for each word.
    #[inline]
    pub fn select(
        &mut self,
        band: &Band<'_>,
        ranks_of: impl Fn(usize) -> [u32; 32],
        thresholds: &mut [u64],
    ) {
        let top_k = band.matrix.layout.shape.top_k as usize;
        let thresholds = &mut thresholds[..band.queries.len()];
        if top_k == 0 || band.reach.len() <= top_k {
            return thresholds.fill(if top_k == 0 { u64::MAX } else { LEAST_VALUE });
        }
        let mut floor = guess_floor(band, &ranks_of, top_k);
        while !self.search(band, &ranks_of, floor) {
            floor = LEAST_VALUE;
        }
        for (threshold, search) in thresholds.iter_mut().zip(&self.searches) {
            *threshold = search.low.max(floor);
        }
    }

    /// Settles the searches among the values from `floor` up, unless that is too high for a query.
    #[inline]
    fn search(
        &mut self,
        band: &Band<'_>,
        ranks_of: impl Fn(usize) -> [u32; 32],
        floor: u64,
    ) -> bool {
        let (wanted, queries) = (band.matrix.layout.shape.top_k as u32, band.queries.len());
        let (searches, counts) = (&mut self.searches[..queries], &mut self.counts[..queries]);
        searches.fill(Search { low: 0, wanted });
        for shift in digit_shifts(band.matrix.bounds.keys.into()) {
            let lows = searches.iter().filter(|search| search.wanted != 0).map(|search| search.low);
            let Some(lows) = lows.clone().min().zip(lows.max()) else { break };
            let shared = count(band, &ranks_of, searches, lows, (floor, shift), counts);
            let mut are_enough = true;
            for (search, own) in searches.iter_mut().zip(&mut *counts) {
                if search.wanted != 0 {
                    are_enough &= search.advance(shift, |digit| shared[digit] + own[digit]);
                    own.fill(0);
                }
            }
            if !are_enough && floor != LEAST_VALUE {
                return false;
            }
        }
        true
    }
}

/// A value that most keys lie under, and probably no threshold does, from a sample of the ranks.
#[inline]
fn guess_floor(band: &Band<'_>, ranks_of: impl Fn(usize) -> [u32; 32], top_k: usize) -> u64 {
    const WORDS: usize = 16;
    let (first, words) = (band.reach.start.div_ceil(32), band.reach.len() / 32);
    let expected = (top_k as u64 * WORDS as u64 / words.max(1) as u64) as usize;
    let above = expected + expected / 4 + 12;
    if words < 4 * WORDS || above > 32 * WORDS / 2 {
        return LEAST_VALUE;
    }
    let mut sample: [_; WORDS] = core::array::from_fn(|n| ranks_of(first + n * (words / WORDS)));
    let (_, rank, _) = sample.as_flattened_mut().select_nth_unstable(32 * WORDS - 1 - above);
    (u64::from(*rank) << 32).max(LEAST_VALUE)
}

/// Counts the next digits for the open searches, the least and greatest of whose `low` are given. It
/// returns the counts that they all share, and adds the rest to each one's own.
#[inline]
fn count(
    band: &Band<'_>,
    ranks_of: impl Fn(usize) -> [u32; 32],
    searches: &[Search],
    (least, greatest): (u64, u64),
    (floor, shift): (u64, u32),
    counts: &mut [[u32; DIGITS]],
) -> [u32; DIGITS] {
    let last = greatest | ((DIGITS as u64 - 1) << shift) | !(u64::MAX << shift);
    let first_rank = (least.max(floor) >> 32) as u32;
    let more_ranks = (last >> 32) as u32 - first_rank;
    let (together, mut shared) = (Search { low: least, wanted: 1 }, [0; DIGITS]);
    let tied = match least >> 32 == last >> 32 {
        true => least as u32 as usize..(last as u32).saturating_add(1) as usize,
        false => 0..usize::MAX,
    };
    band.visit_words(|word, known| {
        let keys = run_of_bits(&tied, word);
        if keys == 0 {
            return;
        }
        let ranks = ranks_of(word);
        let near = keys & bits_where(|n| ranks[n].wrapping_sub(first_rank) <= more_ranks);
        if near == 0 {
            return;
        }
        let tally = |keys: u32, search: &Search, counts: &mut [u32; DIGITS]| {
            let values = ones(keys).map(|n| u64::from(ranks[n]) << 32 | (32 * word + n) as u64);
            values
                .filter_map(|value| search.digit(value, shift))
                .for_each(|digit| counts[digit] += 1);
        };
        let cover = known.unwrap_or_else(|| band.cover(word));
        let (mut all, mixed) = (near & cover.all, near & cover.mixed());
        if least == greatest {
            tally(core::mem::take(&mut all), &together, &mut shared);
        }
        if all | mixed == 0 {
            return;
        }
        for ((query, search), counts) in band.queries.clone().zip(searches).zip(&mut *counts) {
            if search.wanted != 0 {
                let some = if mixed == 0 { 0 } else { mixed & band.matrix.word(query, word) };
                tally(all | some, search, counts);
            }
        }
    });
    shared
}
