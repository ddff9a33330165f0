//! Reads and checks the keys and values of a table of any width.

use alloc::string::String;
use alloc::{format, vec};

use super::Table;
use super::hash::widen;
use crate::op::TableKind;

impl<B: AsRef<[u8]>> Table<B> {
    /// A key's value in a map, its id as a little-endian `u32` in an index, or no bytes in a set.
    /// Keys and values are padded to whole words.
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.place_of(key).map(|place| self.item(place).1)
    }

    /// Every key with what [`get`](Self::get) gives for it, in the order of their slots.
    pub fn items(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.places().map(|place| self.item(place))
    }

    /// Counts the keys, or says what is wrong. Each is stored once, where a lookup reaches it, and
    /// any id or record is its own and under the capacity. Call it first on bytes that are in doubt:
    /// the other methods panic at a record that is not there.
    pub fn check(&self) -> Result<u64, String> {
        let layout = &self.layout;
        if layout.is_wide() || layout.kind == TableKind::INDEX {
            let mut taken = vec![false; layout.capacity as usize];
            for (_, number) in self.entries() {
                match taken.get_mut(number as usize) {
                    None => return Err(format!("id or record {number} is past the capacity")),
                    Some(true) => return Err(format!("two slots name id or record {number}")),
                    Some(taken) => *taken = true,
                }
            }
        }
        self.places().try_fold(0, |count, place| {
            let key = self.item(place).0;
            match self.place_of(key) {
                Some(found) if found == place => Ok(count + 1),
                Some(_) => Err(format!("the key {key:02x?} is stored twice")),
                None => {
                    Err(format!("a lookup does not reach the key {key:02x?} in slot {place:?}"))
                }
            }
        })
    }

    fn place_of(&self, key: &[u8]) -> Option<(u32, u32)> {
        let short = if self.layout.is_wide() { self.hasher.tag(key).into() } else { widen(key) };
        self.place(short, |place| self.item(place).0 == key)
    }

    fn item(&self, (bucket, slot): (u32, u32)) -> (&[u8], &[u8]) {
        let layout = &self.layout;
        let payload = self.slice(self.payload_bytes(bucket, slot));
        if !layout.is_wide() {
            let key = self.slice(self.key_bytes(bucket, slot));
            return (if bucket == layout.buckets() { &[0; 8][..key.len()] } else { key }, payload);
        }
        let at = layout.records_offset() + widen(payload) * u64::from(layout.record_bytes);
        let record = self.slice((at as usize, layout.record_bytes as usize));
        let (key, value) = record.split_at(layout.record_key_bytes as usize);
        (key, if layout.kind == TableKind::INDEX { payload } else { value })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::CreateTable;
    use crate::table::{Hasher, Spec};

    #[test]
    fn wide_keys_that_share_a_tag_are_told_apart_and_damage_is_named() {
        let kind = TableKind::MAP;
        let op = CreateTable { kind, key_bytes: 12, value_bytes: 4, ..Default::default() };
        let layout = Spec::new(&op).layout(3).unwrap();
        let table = |slots: [u32; 4], second_key: u32| {
            let mut words = vec![0u32; layout.bytes() as usize / 4];
            [words[0], words[8], words[2], words[10]] = slots;
            let records = [1, 2, 3, 40, second_key, 2, 3, 50];
            words[layout.records_offset() as usize / 4..][..8].copy_from_slice(&records);
            let bytes = bytemuck::cast_slice::<_, u8>(&words).to_vec();
            Table { layout, hasher: Hasher::constant(0), bytes }
        };
        let sound = table([1, 0, 1, 1], 9);
        let get = |first: u32| sound.get(bytemuck::bytes_of(&[first, 2, 3])).map(widen);
        assert_eq!([1, 9, 5].map(get), [Some(40), Some(50), None]);
        assert_eq!((sound.check(), sound.items().count()), (Ok(2), 2));
        for (slots, second_key, cause) in [
            ([1, 0, 1, 3], 9, "past the capacity"),
            ([1, 0, 1, 0], 9, "two slots"),
            ([1, 0, 1, 1], 1, "stored twice"),
            ([1, 0, 2, 1], 9, "does not reach"),
        ] {
            assert!(table(slots, second_key).check().unwrap_err().contains(cause), "{cause}");
        }
    }
}
