//! A case's keys and values, and its right answers. A key is known by a word, whatever its width.

use hashaccel_conformance::{Outcome, same_rows};
use hashbrown::HashMap;

use super::{Case, Work};

/// What a case's keys are like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    /// Random in every byte.
    Random,
    /// 0, 1, 2 and so on.
    Sequential,
    /// The same in all but their highest bits.
    HighBits,
    /// Random, but with one key in this percentage of the rows.
    Hot(u8),
    /// Random, in the order in which another table exports them.
    Exported,
}

impl Case {
    pub(super) fn value_width(&self) -> usize {
        self.width.min(8)
    }

    /// The bits of a value, and of the word for a key.
    fn word_bits(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.value_width())
    }

    /// The key with this number. Each step can be undone, so keys are distinct.
    pub(super) fn key(&self, number: usize) -> u64 {
        let bits = 8 * self.value_width() as u32;
        let round = |x: u64, odd: u64| (x ^ x >> (bits / 2)).wrapping_mul(odd) & self.word_bits();
        match self.keys {
            Keys::Sequential => number as u64,
            Keys::HighBits => (number as u64).reverse_bits() >> (64 - bits),
            _ => [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb, 1]
                .into_iter()
                .fold(number as u64 + 1, round),
        }
    }

    /// The 8 bytes of a key with this index.
    pub fn word(&self, key: u64, index: usize) -> u64 {
        match self.keys {
            Keys::Sequential if index > 0 => 0,
            Keys::HighBits if 8 * (index + 1) < self.width => 0,
            Keys::Sequential | Keys::HighBits => key,
            _ => key.wrapping_mul(0x9e37_79b9_7f4a_7c15u64.wrapping_pow(index as u32)),
        }
    }

    /// The value of a key, unless it is a sum.
    pub fn value(&self, key: u64) -> u64 {
        key >> 1 | 1
    }

    /// The value in each row of a batch.
    pub fn values(&self, batch: &[u64]) -> Vec<u64> {
        let value = |(&key, row)| if self.work == Work::Sum { row } else { self.value(key) };
        batch.iter().zip(1..).map(value).collect()
    }

    /// The keys that a map holds in the end, in the order in which they go in.
    pub fn stored(&self) -> Vec<u64> {
        (0..self.entries).map(|number| self.key(number)).collect()
    }

    /// The keys of the timed batch.
    pub fn batch(&self) -> Vec<u64> {
        let Self { entries, rows, .. } = *self;
        let number = |row: usize| match (self.work, self.keys) {
            (_, Keys::Hot(percent)) if 100 * row < usize::from(percent) * rows => 0,
            (Work::FindAbsent, _) => entries + row,
            (Work::TopUp, _) => entries - rows + row,
            _ => row % entries,
        };
        let mut keys: Vec<u64> = (0..rows).map(|row| self.key(number(row))).collect();
        if matches!(self.work, Work::FindPresent | Work::Ids | Work::Sum) {
            fastrand::Rng::with_seed(1).shuffle(&mut keys);
        }
        keys
    }

    /// Checks the table's length, and the value or id that each row of the batch has afterwards.
    pub fn check(&self, batch: &[u64], len: usize, got: &[u64]) -> Outcome {
        let mut held: HashMap<u64, u64> = HashMap::new();
        for (&key, value) in batch.iter().zip(self.values(batch)) {
            let next = held.len() as u64;
            match self.work {
                Work::Ids => _ = held.entry(key).or_insert(next),
                Work::Sum => *held.entry(key).or_insert(0) += value,
                _ => break,
            }
        }
        let answer = |key: &u64| match self.work {
            Work::FindAbsent => 0,
            Work::Ids | Work::Sum => held[key] & self.word_bits(),
            _ => self.value(*key),
        };
        same_rows(
            "the length",
            &[len],
            &[if held.is_empty() { self.entries } else { held.len() }],
        )?;
        same_rows("the answer", got, &batch.iter().map(answer).collect::<Vec<u64>>())
    }
}
