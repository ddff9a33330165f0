//! The kinds and widths of tables, and how the suite's numbers become their keys.

use std::fmt;
use std::ops::Range;

use fastrand::Rng;
use hashaccel::raw::Schema;
use hashaccel::{DType, Device, DeviceKind, TableOptions};
use hashaccel_core::op::TableKind;

use crate::Outcome;

/// A kind of table, with its keys and values.
#[derive(Clone, Copy)]
pub struct Shape {
    pub kind: TableKind,
    pub key_bytes: usize,
    pub value_bytes: usize,
    /// `U8`, unless a value is one number.
    pub value_type: DType,
    /// If keys may hold nulls, the bytes of each column. The bits for nulls make up the rest.
    pub nullable: &'static [usize],
}

impl Shape {
    /// The tuned widths, then a wide key, and odd widths that are padded.
    pub const ALL: [Self; 10] = [
        Self::map(8, 8),
        Self::map(4, 4),
        Self::index(8),
        Self::set(4),
        Self::map(8, 4),
        Self::map(4, 8),
        Self::index(4),
        Self::set(8),
        Self::index(12),
        Self::map(7, 10),
    ];

    /// Each kind, narrow and wide, for cases that take too long for them all.
    pub const MAIN: [Self; 5] =
        [Self::map(8, 8), Self::map(4, 4), Self::index(8), Self::set(4), Self::index(12)];

    pub const fn set(key_bytes: usize) -> Self {
        Self { kind: TableKind::SET, ..Self::map(key_bytes, 0) }
    }

    pub const fn index(key_bytes: usize) -> Self {
        Self { kind: TableKind::INDEX, ..Self::map(key_bytes, 0) }
    }

    pub const fn map(key_bytes: usize, value_bytes: usize) -> Self {
        Self { kind: TableKind::MAP, key_bytes, value_bytes, value_type: DType::U8, nullable: &[] }
    }

    /// A map whose values can be reduced.
    pub fn numbers(key_bytes: usize, value_type: DType) -> Self {
        Self { value_type, ..Self::map(key_bytes, value_type.bytes()) }
    }

    /// The same, with keys of these columns, which may hold nulls.
    pub fn with_nulls(self, nullable: &'static [usize]) -> Self {
        let key_bytes = nullable.iter().sum::<usize>() + nullable.len().div_ceil(8);
        Self { key_bytes, nullable, ..self }
    }

    pub fn is_map(&self) -> bool {
        self.kind == TableKind::MAP
    }

    pub fn is_index(&self) -> bool {
        self.kind == TableKind::INDEX
    }

    pub fn has_floats(&self) -> bool {
        self.value_type == DType::F32 || self.value_type == DType::F64
    }

    pub fn schema(&self) -> Schema {
        let sizes = Schema::new(self.kind, self.key_bytes as u64, self.value_bytes as u64);
        Schema { value_type: self.value_type, ..sizes }
    }

    /// The bytes of a key but for its bits for nulls.
    pub fn field_bytes(&self) -> usize {
        self.key_bytes - self.nullable.len().div_ceil(8)
    }

    /// A way to give a key's fields as columns: the bytes of each.
    pub fn columns(&self, random: &mut Rng) -> Vec<usize> {
        if !self.nullable.is_empty() {
            return self.nullable.to_vec();
        }
        let mut cuts: Vec<usize> = (0..3).map(|_| random.usize(..self.key_bytes)).collect();
        cuts.extend([0, self.key_bytes]);
        cuts.sort_unstable();
        cuts.dedup();
        cuts.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    /// The packed keys with these numbers. A quarter of the fields that may be null are.
    pub fn keys(&self, numbers: &[u64]) -> Vec<u8> {
        let mut keys = spell(numbers, self.key_bytes);
        if self.nullable.is_empty() {
            return keys;
        }
        for (key, &number) in keys.chunks_mut(self.key_bytes).zip(numbers) {
            let (mut fields, bits) = key.split_at_mut(self.field_bytes());
            bits.fill(0);
            let mut random = Rng::with_seed(number);
            for (column, &bytes) in self.nullable.iter().enumerate() {
                let field = fields.split_off_mut(..bytes).unwrap_or_default();
                if random.u8(..4) == 0 {
                    field.fill(0);
                    bits[column / 8] |= 1 << (column % 8);
                }
            }
        }
        keys
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key_bytes, value_bytes, value_type, nullable, .. } = *self;
        match (self.kind, value_type) {
            (TableKind::SET, _) => write!(f, "Set<{key_bytes} bytes>")?,
            (TableKind::INDEX, _) => write!(f, "Index<{key_bytes} bytes>")?,
            (_, DType::U8) => write!(f, "Map<{key_bytes} bytes, {value_bytes} bytes>")?,
            _ => write!(f, "Map<{key_bytes} bytes, {value_type:?}>")?,
        }
        if nullable.is_empty() { Ok(()) } else { write!(f, " with nulls in {nullable:?}") }
    }
}

/// Each number as `width` bytes. 0 is all zeros, and `u64::MAX` all ones.
///
/// Up to 8 bytes, those are its lowest. In more, it starts at a place of its own and wraps round, so
/// among the numbers under 512 there is, for every byte, a pair that differs only in that.
pub fn spell(numbers: &[u64], width: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(numbers.len() * width);
    for &number in numbers {
        let start = bytes.len();
        bytes.extend_from_slice(&number.to_le_bytes()[..width.min(8)]);
        if width > 8 {
            bytes.resize(start + width, (number as i64 >> 63) as u8);
            bytes[start..].rotate_right(number as u8 as usize % width);
        }
    }
    bytes
}

pub fn each(shapes: &[Shape], mut check: impl FnMut(Shape) -> Outcome) -> Outcome {
    shapes.iter().try_for_each(|&shape| check(shape).map_err(|stop| stop.within(shape)))
}

/// An amount of work, or a third of it on a software GPU, where it takes several times as long.
pub fn scaled(device: &Device, amount: u64) -> u64 {
    if device.kind() == DeviceKind::SoftwareGpu { amount / 3 } else { amount }
}

/// The suite names its seeds, so that a failure repeats.
pub fn seeded(seed: u64) -> TableOptions {
    TableOptions::new().seed(seed)
}

/// The key with this number. Keys differ in their low halves, and the number 0 is the key 0.
pub fn key(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

pub fn distinct(numbers: Range<u64>) -> Vec<u64> {
    numbers.map(key).collect()
}

pub fn drawn(random: &mut Rng, rows: usize, among: u64) -> Vec<u64> {
    (0..rows).map(|_| key(random.u64(..among))).collect()
}

/// Keys of which 38% are one and the same.
pub fn hot(random: &mut Rng, rows: usize, among: u64) -> Vec<u64> {
    (0..rows).map(|_| key(if random.u8(..100) < 38 { 1 } else { random.u64(..among) })).collect()
}

/// Half of the time, a mask that keeps some share of the rows.
pub fn maybe_mask(random: &mut Rng, rows: usize) -> Option<Vec<bool>> {
    let share = random.f32().sqrt();
    random.bool().then(|| (0..rows).map(|_| random.f32() < share).collect())
}
