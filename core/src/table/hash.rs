//! The hash of a key.

use bytemuck::{Pod, Zeroable};

/// A table's hash function. A 4-byte key is hashed as a `u64` with zeros above it.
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
        let fold = |x: u64| x ^ x >> 32;
        let x = fold(key ^ self.seed).wrapping_mul(Self::MULTIPLIER);
        fold(fold(x).wrapping_mul(self.multiplier)) ^ self.constant
    }
}
