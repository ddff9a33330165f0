//! A stable radix sort, from the lowest digit up.

use hashaccel_core::{Address, Result};
use hashaccel_shaders::sort::{CountDigits, DIGIT_BITS, MovePairs, Pass, SORT_SPAN};

use crate::scan::Scan;
use crate::stream::Passes;

/// Sorts pairs of a `u32` key and then a `u32` row, keeping the order of those with equal keys. It
/// neither waits nor allocates.
#[derive(Clone, Copy)]
pub struct Sort {
    /// The pairs.
    pub count: u32,
    /// The low bits of a key that are compared: 0 to 32.
    pub key_bits: u32,
}

impl Sort {
    pub fn prepare(passes: &mut Passes<'_>) -> Result<()> {
        passes.prepare::<CountDigits>(&[])?;
        passes.prepare::<MovePairs>(&[])?;
        Scan::prepare(passes)
    }

    /// A multiple of 16, which never falls as `count` or `key_bits` rises.
    pub fn scratch_bytes(self) -> u64 {
        let scan = self.scan(self.key_bits.min(DIGIT_BITS));
        self.bytes() + scan.bytes() + scan.scratch_bytes()
    }

    /// Returns where the sorted pairs are, which is `pairs` or `scratch`.
    ///
    /// # Safety
    /// `pairs` has the pairs, and `scratch` has its bytes. Both are multiples of 8.
    pub unsafe fn run(
        self,
        passes: &mut Passes<'_>,
        pairs: Address,
        scratch: Address,
    ) -> Result<Address> {
        let (count, spans, counts) = (self.count, self.spans(), scratch + self.bytes());
        let (mut pairs, mut sorted) = (pairs, scratch);
        for (shift, bits) in digits(if count > 1 { self.key_bits } else { 0 }) {
            let pass = Pass { pairs, counts, count, spans, shift, digits: 1 << bits };
            let scan = self.scan(bits);
            // SAFETY: the caller's promise.
            unsafe {
                passes.launch(&[], spans.into(), &CountDigits { pass })?;
                scan.run(passes, counts, counts + scan.bytes())?;
                passes.launch(&[], spans.into(), &MovePairs { pass, sorted })?;
            }
            (pairs, sorted) = (sorted, pairs);
        }
        Ok(pairs)
    }

    /// The pairs' bytes, up to a multiple of 16.
    pub fn bytes(self) -> u64 {
        (8 * u64::from(self.count)).next_multiple_of(16)
    }

    fn spans(self) -> u32 {
        self.count.div_ceil(SORT_SPAN)
    }

    /// The scan of one pass's counts.
    fn scan(self, digit_bits: u32) -> Scan {
        Scan { count: u64::from(self.spans()) << digit_bits, element_bytes: 4 }
    }
}

/// The lowest bit and the width of each pass's digit. Even digits make for longer runs of adjacent
/// writes than a last one that is short.
pub fn digits(key_bits: u32) -> impl Iterator<Item = (u32, u32)> {
    let passes = key_bits.div_ceil(DIGIT_BITS);
    let shift = move |pass: u32| (pass * key_bits).div_ceil(passes);
    (0..passes).map(move |pass| (shift(pass), shift(pass + 1) - shift(pass)))
}
