//! What a table does, one row at a time.

use std::collections::BTreeSet;

use hashaccel::{DType, OnDuplicate};
use hashbrown::DefaultHashBuilder;
use indexmap::map::{Entry, IndexMap};
use smallvec::SmallVec;

use super::shape::Shape;
use crate::guarded::word;

type Bytes = SmallVec<[u8; 16]>;

pub struct Model {
    shape: Shape,
    /// Each key's payload: its value, its id as an `i64`, or no bytes.
    entries: IndexMap<Bytes, Bytes, DefaultHashBuilder>,
    /// The ids that were given out, and erased since.
    free: BTreeSet<u64>,
}

/// What one row of an insert did.
pub struct Inserted {
    pub is_new: bool,
    /// For `Min` and `Max`, whether it added its key or changed its value.
    pub improves: bool,
    /// For an index, its key's id.
    pub id: i64,
}

impl Model {
    pub fn new(shape: Shape) -> Self {
        Self { shape, entries: IndexMap::default(), free: BTreeSet::new() }
    }

    pub fn len(&self) -> u64 {
        self.entries.len() as u64
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.entries.get(key).map(|payload| &payload[..])
    }

    /// Every key and its payload, in an order that follows from the calls alone.
    pub fn items(&self) -> Vec<(&[u8], &[u8])> {
        self.entries.iter().map(|(key, payload)| (&key[..], &payload[..])).collect()
    }

    /// Inserts one row. A row that counts has the value 1.
    pub fn insert(&mut self, key: &[u8], value: &[u8], rule: OnDuplicate) -> Inserted {
        let len = self.len();
        let stored = match self.entries.entry(Bytes::from_slice(key)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let id = self.free.pop_first().unwrap_or(len);
                let payload = if self.shape.is_index() { &id.to_le_bytes() } else { value };
                entry.insert(Bytes::from_slice(payload));
                return Inserted { is_new: true, improves: true, id: id as i64 };
            }
        };
        let before = word(stored);
        match rule {
            OnDuplicate::First | OnDuplicate::Any => {}
            OnDuplicate::Last => stored.copy_from_slice(value),
            _ => {
                let reduced = reduce(self.shape.value_type, rule, before, word(value));
                stored.copy_from_slice(&reduced.to_le_bytes()[..value.len()]);
            }
        }
        Inserted { is_new: false, improves: word(stored) != before, id: before as i64 }
    }

    /// Gives the payload that the key had.
    pub fn erase(&mut self, key: &[u8]) -> Option<Bytes> {
        let payload = self.entries.swap_remove(key)?;
        self.free.extend(self.shape.is_index().then(|| word(&payload)));
        Some(payload)
    }
}

/// The bits of a value after a row, from the bits of both.
fn reduce(dtype: DType, rule: OnDuplicate, stored: u64, row: u64) -> u64 {
    if matches!(rule, OnDuplicate::Sum | OnDuplicate::Count) {
        return match dtype {
            DType::F32 | DType::F64 => float_bits(dtype, float(dtype, stored) + float(dtype, row)),
            _ => stored.wrapping_add(row),
        };
    }
    let order = match dtype {
        DType::I32 => (row as i32).cmp(&(stored as i32)),
        DType::I64 => (row as i64).cmp(&(stored as i64)),
        DType::U32 | DType::U64 => row.cmp(&stored),
        _ if float(dtype, row).is_nan() => return stored,
        _ if float(dtype, stored).is_nan() => return row,
        _ => float(dtype, row).total_cmp(&float(dtype, stored)),
    };
    let improves = if rule == OnDuplicate::Min { order.is_lt() } else { order.is_gt() };
    if improves { row } else { stored }
}

/// The `f32` or `f64` with these bits.
pub fn float(dtype: DType, bits: u64) -> f64 {
    if dtype == DType::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

/// The bits of the nearest `f32` or `f64`.
pub fn float_bits(dtype: DType, number: f64) -> u64 {
    if dtype == DType::F32 { (number as f32).to_bits().into() } else { number.to_bits() }
}
