//! One key at a time over a table's bytes: the definition that the fast code is held to.

use super::hash::widen;
use super::{BUCKET_BYTES, Hasher, Layout, Probe, mark};

/// A table in `layout.bytes()` bytes.
///
/// The methods here work on slots, whose keys and payloads are little-endian, widened to `u64`.
/// [`get`](Self::get), [`items`](Self::items) and [`check`](Self::check) read tables of any width.
#[derive(Debug)]
pub struct Table<B> {
    pub layout: Layout,
    pub hasher: Hasher,
    pub bytes: B,
}

impl<B: AsRef<[u8]>> Table<B> {
    /// The key's payload.
    pub fn find(&self, key: u64) -> Option<u64> {
        self.place(key, |_| true).map(|(bucket, slot)| self.read(self.payload_bytes(bucket, slot)))
    }

    /// Every key with its payload, in the order of their slots.
    pub fn entries(&self) -> impl Iterator<Item = (u64, u64)> + '_ {
        self.places().map(|(bucket, slot)| {
            let stored = self.read(self.key_bytes(bucket, slot));
            let key = if bucket == self.layout.buckets() { 0 } else { stored };
            (key, self.read(self.payload_bytes(bucket, slot)))
        })
    }

    /// Whether only full buckets have marks, as is so until a key is erased.
    pub fn marks_are_on_full_buckets(&self) -> bool {
        (0..=self.layout.buckets()).all(|bucket| {
            self.bytes.as_ref()[self.marks_at(bucket)] == 0
                || self.slot_holding(bucket, 0).is_none()
        })
    }

    /// The bucket and slot of every entry.
    pub(super) fn places(&self) -> impl Iterator<Item = (u32, u32)> + '_ {
        let slots = |bucket| (0..self.layout.slots).map(move |slot| (bucket, slot));
        let all = (0..=self.layout.buckets()).flat_map(slots);
        all.filter(|&(bucket, slot)| self.read(self.key_bytes(bucket, slot)) != 0)
    }

    /// The bucket and slot of the key's first entry that is `wanted`.
    pub(super) fn place(
        &self,
        key: u64,
        wanted: impl Fn((u32, u32)) -> bool,
    ) -> Option<(u32, u32)> {
        let (mut probe, stored, mark) = self.start(key);
        loop {
            let bucket = probe.bucket();
            let holds = |slot| self.read(self.key_bytes(bucket, slot)) == stored;
            if let Some(slot) = (0..self.layout.slots).find(|&s| holds(s) && wanted((bucket, s))) {
                return Some((bucket, slot));
            }
            if self.bytes.as_ref()[self.marks_at(bucket)] & mark == 0
                || !probe.advance(&self.layout)
            {
                return None;
            }
        }
    }

    fn start(&self, key: u64) -> (Probe, u64, u8) {
        let hash = self.hasher.hash(key);
        let (home, stored) = self.layout.locate(key, hash);
        (Probe::new(home, hash), stored, mark(hash))
    }

    fn slot_holding(&self, bucket: u32, stored: u64) -> Option<u32> {
        (0..self.layout.slots).find(|&slot| self.read(self.key_bytes(bucket, slot)) == stored)
    }

    pub(super) fn key_bytes(&self, bucket: u32, slot: u32) -> (usize, usize) {
        let width = self.layout.key_bytes;
        (bucket as usize * BUCKET_BYTES + (slot * width) as usize, width as usize)
    }

    pub(super) fn payload_bytes(&self, bucket: u32, slot: u32) -> (usize, usize) {
        let width = self.layout.payload_bytes;
        let offset = self.layout.payload_offset + slot * width;
        (bucket as usize * BUCKET_BYTES + offset as usize, width as usize)
    }

    fn marks_at(&self, bucket: u32) -> usize {
        self.layout.marks_offset() as usize + bucket as usize
    }

    pub(super) fn slice(&self, (at, width): (usize, usize)) -> &[u8] {
        &self.bytes.as_ref()[at..at + width]
    }

    pub(super) fn read(&self, bytes: (usize, usize)) -> u64 {
        widen(self.slice(bytes))
    }
}

impl<B: AsRef<[u8]> + AsMut<[u8]>> Table<B> {
    /// Stores a key unless it is there. Says whether it was new, or `None` if every slot is taken.
    pub fn insert(&mut self, key: u64, payload: u64) -> Option<bool> {
        if self.find(key).is_some() {
            return Some(false);
        }
        let (mut probe, stored, mark) = self.start(key);
        loop {
            let bucket = probe.bucket();
            if let Some(slot) = self.slot_holding(bucket, 0) {
                self.write(self.key_bytes(bucket, slot), stored);
                self.write(self.payload_bytes(bucket, slot), payload);
                return Some(true);
            }
            let marks = self.marks_at(bucket);
            self.bytes.as_mut()[marks] |= mark;
            if !probe.advance(&self.layout) {
                return None;
            }
        }
    }

    /// Empties a key's slot, and gives its payload.
    pub fn erase(&mut self, key: u64) -> Option<u64> {
        let (bucket, slot) = self.place(key, |_| true)?;
        self.write(self.key_bytes(bucket, slot), 0);
        Some(self.read(self.payload_bytes(bucket, slot)))
    }

    /// Takes back the latest inserts, of these keys in any order, and leaves the bytes as they were
    /// before those. It visits the whole table.
    pub fn undo(&mut self, keys: impl Iterator<Item = u64>) {
        for key in keys {
            if let Some((bucket, slot)) = self.place(key, |_| true) {
                self.write(self.key_bytes(bucket, slot), 0);
                self.write(self.payload_bytes(bucket, slot), 0);
            }
        }
        // Keys share marks, so those of the keys that stay are set afresh.
        let marks = self.marks_at(0);
        self.bytes.as_mut()[marks..].fill(0);
        for bucket in 0..self.layout.buckets() {
            for slot in 0..self.layout.slots {
                let key = self.read(self.key_bytes(bucket, slot));
                let (mut probe, _, mark) = self.start(key);
                while key != 0 && probe.bucket() != bucket {
                    self.bytes.as_mut()[marks + probe.bucket() as usize] |= mark;
                    probe.advance(&self.layout);
                }
            }
        }
    }

    fn write(&mut self, (at, width): (usize, usize), word: u64) {
        self.bytes.as_mut()[at..at + width].copy_from_slice(&word.to_le_bytes()[..width]);
    }
}

#[cfg(test)]
mod tests {
    use std::vec;
    use std::vec::Vec;

    use super::*;
    use crate::op::{CreateTable, TableKind};
    use crate::table::Spec;

    fn map(capacity: u64, load: f64, hasher: Hasher) -> Table<Vec<u8>> {
        let kind = TableKind::MAP;
        let op = CreateTable { kind, key_bytes: 8, value_bytes: 8, load, ..Default::default() };
        let layout = Spec::new(&op).layout(capacity).unwrap();
        Table { layout, hasher, bytes: vec![0; layout.bytes() as usize] }
    }

    #[test]
    fn colliding_keys_reach_every_slot_and_a_full_table_still_answers() {
        for hash in [0, 0x8000_0000, u64::MAX] {
            for capacity in [0, 1, 7, 140, 1100] {
                let mut table = map(capacity, 0.95, Hasher::constant(hash));
                let slots = table.layout.buckets() as u64 * table.layout.slots as u64;
                for key in 0..=slots {
                    assert_eq!(table.insert(key, !key), Some(true));
                }
                assert_eq!(table.insert(u64::MAX, 0), None);
                assert_eq!(table.find(u64::MAX), None);
                assert!((0..=slots).all(|key| table.find(key) == Some(!key)));
                assert!(table.entries().all(|(key, payload)| payload == !key));
                assert_eq!(table.entries().count() as u64, slots + 1);
            }
        }
    }

    #[test]
    fn erased_slot_does_not_duplicate_a_key() {
        let mut table = map(20, 0.95, Hasher::constant(0));
        (1..=20).for_each(|key| _ = table.insert(key, !key));
        assert_eq!([table.erase(1), table.erase(1)], [Some(!1), None]);
        assert_eq!(table.insert(20, 0), Some(false));
        assert_eq!([table.erase(20), table.find(20)], [Some(!20), None]);
        assert_eq!(table.check(), Ok(18));
    }

    #[test]
    fn keys_in_the_slot_order_of_a_larger_table_with_the_same_seed_take_few_probes() {
        const KEYS: usize = 20_000;
        let (mut larger, mut table) =
            (map(80_000, 0.8, Hasher::new(1)), map(KEYS as u64, 0.8, Hasher::new(1)));
        (1..80_000).for_each(|key| _ = larger.insert(key, 0));
        let mut probes = 0;
        for (key, _) in larger.entries().take(KEYS) {
            table.insert(key, 0);
            let mut probe = table.start(key).0;
            while table.slot_holding(probe.bucket(), key).is_none() && probe.advance(&table.layout)
            {
                probes += 1;
            }
        }
        assert!(probes < 40 * KEYS, "{probes}");
    }

    #[test]
    fn patterned_keys_spread_like_random_ones() {
        const KEYS: u64 = 40_000;
        let mut random = fastrand::Rng::with_seed(1);
        let displaced = |seed, key: &mut dyn FnMut(u64) -> u64| {
            let mut table = map(KEYS, 0.8, Hasher::new(seed));
            let keys: Vec<u64> = (1..=KEYS).map(key).collect();
            keys.iter().for_each(|&key| _ = table.insert(key, 0));
            assert!(table.marks_are_on_full_buckets());
            let at_home = |key| table.slot_holding(table.start(key).0.bucket(), key).is_some();
            keys.iter().filter(|&&key| !at_home(key)).count() as f64
        };
        let expected = displaced(0, &mut |_| random.u64(..));
        for shift in (0..48).step_by(4) {
            for multiplier in [1u64, 1 << 32 | 1] {
                let found = displaced(shift, &mut |i| (i << shift).wrapping_mul(multiplier));
                assert!(found < 1.15 * expected, "shift {shift}: {found} against {expected}");
            }
        }
    }
}
