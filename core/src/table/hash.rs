//! The hash of a key.

use bytemuck::{Pod, Zeroable};

/// A table's hash function. A 4-byte key, or a tag, is hashed as a `u64` with zeros above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Hasher {
    /// Mixed into the key.
    pub seed: u64,
    /// The second multiplier: odd, or zero for a constant hash.
    pub multiplier: u64,
    /// XOR-ed into the result: zero, or the constant.
    pub constant: u64,
}

impl Hasher {
    /// The first multiplier.
    pub const MULTIPLIER: u64 = 0xd6e8_feb8_6659_fd93;

    /// The hash with this seed.
    pub fn new(seed: u64) -> Self {
        let unseeded = Self { seed: 0, multiplier: 0x9fb2_1c65_1e98_df25, constant: 0 };
        // Seeds 1 and 2 would otherwise only swap the places of neighbouring keys.
        Self { seed: unseeded.hash(seed ^ Self::MULTIPLIER), ..unseeded }
    }

    /// A hash that gives `hash` for every key.
    pub fn constant(hash: u64) -> Self {
        Self { seed: 0, multiplier: 0, constant: hash }
    }

    /// Two rounds of fold and multiply, which every SIMD unit and GPU has. Unless the hash is
    /// constant, each step can be undone, so no two keys share all 64 bits.
    #[inline(always)]
    pub fn hash(&self, key: u64) -> u64 {
        self.second_round(self.first_round(key))
    }

    /// Many keys are hashed faster a round at a time.
    #[inline(always)]
    pub fn first_round(&self, key: u64) -> u64 {
        fold(key ^ self.seed).wrapping_mul(Self::MULTIPLIER)
    }

    #[inline(always)]
    pub fn second_round(&self, x: u64) -> u64 {
        fold(fold(x).wrapping_mul(self.multiplier)) ^ self.constant
    }

    /// A secret for each 8 bytes of a wide key. They must not be linear in each other, or some
    /// differences between keys would cancel under every seed.
    #[inline(always)]
    pub fn secrets(&self) -> impl Iterator<Item = u64> + use<> {
        let mut secret = self.seed;
        core::iter::repeat_with(move || {
            secret = fold(secret.wrapping_add(Self::MULTIPLIER).wrapping_mul(Self::MULTIPLIER));
            secret
        })
    }

    /// The tag of a wide table's key. An odd number of words is padded with a zero word.
    pub fn tag(&self, key: &[u8]) -> u32 {
        let terms = key.chunks(8).zip(self.secrets());
        let terms = terms.map(|(pair, secret)| Self::term(widen(pair), secret));
        self.tag_of_sum(terms.fold(0, u64::wrapping_add))
    }

    /// What two words of a key add to its sum. This is the NH hash: under random secrets, any two
    /// keys have the same sum with a chance of at most 2⁻³².
    #[inline(always)]
    pub fn term(pair: u64, secret: u64) -> u64 {
        let word = |shift: u32| ((pair >> shift) as u32).wrapping_add((secret >> shift) as u32);
        u64::from(word(0)) * u64::from(word(32))
    }

    /// A tag is never 0. Under a constant hash it is always 1.
    #[inline(always)]
    pub fn tag_of_sum(&self, sum: u64) -> u32 {
        ((fold(sum).wrapping_mul(self.multiplier) >> 32) as u32).max(1)
    }
}

#[inline(always)]
fn fold(x: u64) -> u64 {
    x ^ x >> 32
}

/// Up to 8 little-endian bytes, as a number.
pub(super) fn widen(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    #[test]
    fn patterned_wide_keys_share_tags_no_more_than_random_ones() {
        // Of this many random keys, 0.5 pairs share a tag on average.
        const KEYS: u32 = 1 << 16;
        let patterns: [fn(u32) -> [u32; 7]; 8] = [
            |i| [i, 0, 0, 0, 0, 0, 0],
            |i| [0, 0, 0, 0, 0, 0, i << 16],
            |i| [i; 7],
            |i| [i, i.wrapping_neg(), 7, 0, 0, 0, 0],
            |i| [i & 255, 0, i >> 8, 0, 0, 0, 0],
            |i| [i << 24, i >> 8 << 24, 0, 0, 0, 0, 0],
            |i| [i, 0, i.wrapping_mul(2).wrapping_neg(), 0, i, 0, 0],
            |i| core::array::from_fn(|word| (i >> (3 * word) & 7) << 29),
        ];
        for (number, pattern) in patterns.into_iter().enumerate() {
            for hasher in (0..3).map(Hasher::new) {
                let tag = |i| hasher.tag(bytemuck::bytes_of(&pattern(i)));
                let mut tags: Vec<u32> = (0..KEYS).map(tag).collect();
                tags.sort_unstable();
                let shared = tags.windows(2).filter(|pair| pair[0] == pair[1]).count();
                assert!(shared < 8, "pattern {number}: {shared}");
            }
        }
        assert_eq!(Hasher::constant(9).tag(&[3; 12]), 1);
    }
}
