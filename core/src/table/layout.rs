//! The sizes of a table, from its capacity.

use bytemuck::{Pod, Zeroable};

use super::Hasher;
use crate::op::{CreateTable, TableKind};
use crate::{Result, ensure};

/// A bucket is one cache line on a CPU, and costs a GPU no more to read than a quarter of it does.
pub const BUCKET_BYTES: usize = 64;

/// The highest load that a caller may set.
pub const MAX_LOAD: f64 = 0.95;

/// A region is at most 32 KiB, which fits a core's cache and a workgroup's shared memory.
pub const MAX_REGION_BITS: u32 = 9;

/// With its marks, and the filter that the CPU keeps beside it, a large map then takes just under 1.3
/// times the bytes of its entries.
const DEFAULT_LOAD: f64 = 0.81;

/// By default a table is kept at this load until it reaches [`SMALL_BUCKETS`]. Its memory is too
/// little to matter, and in cache the second probes are most of the time.
const SMALL_LOAD: f64 = 0.3;
const SMALL_BUCKETS: u64 = 8192;

/// Bucket numbers are `u32`, the zero bucket's included.
const MAX_BUCKETS: u64 = (1 << 32) - (1 << MAX_REGION_BITS);

/// Ids are stored as `u32`.
const MAX_IDS: u64 = u32::MAX as u64;

/// The records of the largest wide table. A backend may give the numbers from here up other meanings.
pub const MAX_RECORDS: u32 = 0xff00_0000;

/// All that stays the same while a table grows.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub kind: TableKind,
    pub key_bytes: u32,
    /// 0 for a set, and 4 for an index.
    pub payload_bytes: u32,
    /// A fixed table refuses, in row order, the new keys that would take it past its capacity.
    pub fixed: bool,
    pub load: Option<f64>,
    pub hasher: Hasher,
}

impl Spec {
    pub fn new(op: &CreateTable) -> Self {
        let constant = op.flags & CreateTable::CONSTANT_HASH != 0;
        Self {
            kind: op.kind,
            key_bytes: op.key_bytes,
            payload_bytes: if op.kind == TableKind::INDEX { 4 } else { op.value_bytes },
            fixed: op.flags & CreateTable::FIXED != 0,
            load: (op.load > 0.0).then_some(op.load),
            hasher: if constant { Hasher::constant(op.seed) } else { Hasher::new(op.seed) },
        }
    }

    /// Whether keys and values lie in records, with a tag and a record's number in each slot.
    pub fn is_wide(&self) -> bool {
        self.key_bytes > 8 || self.payload_bytes > 8
    }

    /// The layout for exactly this capacity.
    pub fn layout(&self, capacity: u64) -> Result<Layout> {
        let most = self.max_capacity();
        ensure!(
            capacity <= most,
            Unsupported,
            "a capacity of {capacity} is past the limit of {most} keys for this kind of table, at a load of {:?}",
            self.load.unwrap_or(DEFAULT_LOAD)
        );
        let at_load = |load: f64| (capacity as f64 / (load * self.slots() as f64)) as u64 + 1;
        let buckets = match self.load {
            Some(load) => at_load(load),
            None => at_load(DEFAULT_LOAD).max(at_load(SMALL_LOAD).min(SMALL_BUCKETS)),
        };
        // At least 8 regions, so rounding up to whole ones adds an eighth at the very most.
        let region_bits = (buckets / 8).max(1).ilog2().min(MAX_REGION_BITS);
        let (key_bytes, payload_bytes) = self.slot_bytes();
        let value_bytes = if self.kind == TableKind::MAP { self.payload_bytes } else { 0 };
        let if_wide = |bytes| if self.is_wide() { bytes } else { 0 };
        Ok(Layout {
            capacity,
            regions: buckets.div_ceil(1 << region_bits) as u32,
            region_bits,
            key_bytes,
            payload_bytes,
            slots: self.slots(),
            payload_offset: BUCKET_BYTES as u32 - self.slots() * payload_bytes,
            kind: self.kind,
            record_key_bytes: if_wide(self.key_bytes),
            record_value_bytes: if_wide(value_bytes),
            record_bytes: if_wide(self.key_bytes + value_bytes),
        })
    }

    /// The layout that a table of this capacity grows into when it must hold `len` keys. Growing in
    /// steps ends where growing at once does, so every backend reports the same capacity.
    pub fn grown(&self, capacity: u64, len: u64) -> Result<Layout> {
        let mut grown = capacity;
        while grown < len {
            grown = grown.saturating_mul(2).max(64);
        }
        self.layout(grown.min(self.max_capacity()).max(len))
    }

    /// The bytes of a slot's key, and of its payload.
    pub fn slot_bytes(&self) -> (u32, u32) {
        if self.is_wide() { (4, 4) } else { (self.key_bytes, self.payload_bytes) }
    }

    fn slots(&self) -> u32 {
        let (key_bytes, payload_bytes) = self.slot_bytes();
        BUCKET_BYTES as u32 / (key_bytes + payload_bytes)
    }

    fn max_capacity(&self) -> u64 {
        let slots = (MAX_BUCKETS - 2) * self.slots() as u64;
        let most = (slots as f64 * self.load.unwrap_or(DEFAULT_LOAD)) as u64;
        match self.kind {
            _ if self.is_wide() => most.min(MAX_RECORDS.into()),
            TableKind::INDEX => most.min(MAX_IDS),
            _ => most,
        }
    }
}

/// The sizes of one table's memory. It has more slots than its capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub capacity: u64,
    /// A region is a run of buckets that holds nearly all probes of the keys that start in it.
    pub regions: u32,
    /// A region has `1 << region_bits` buckets.
    pub region_bits: u32,
    /// The bytes of a slot's key. In a wide table that is a tag, and its payload a record's number.
    pub key_bytes: u32,
    pub payload_bytes: u32,
    /// The slots of a bucket.
    pub slots: u32,
    /// Where a bucket's payloads start. They end with the bucket.
    pub payload_offset: u32,
    pub kind: TableKind,
    /// This and the rest are zero unless the table is wide.
    pub record_key_bytes: u32,
    /// Zero unless it is a map.
    pub record_value_bytes: u32,
    /// Their sum.
    pub record_bytes: u32,
}

impl Layout {
    /// The buckets that probes visit, which is also the number of the zero bucket.
    #[inline(always)]
    pub fn buckets(&self) -> u32 {
        self.regions << self.region_bits
    }

    /// Where the marks start.
    #[inline(always)]
    pub fn marks_offset(&self) -> u64 {
        (self.buckets() as u64 + 1) * BUCKET_BYTES as u64
    }

    #[inline(always)]
    pub fn is_wide(&self) -> bool {
        self.record_bytes != 0
    }

    /// Where the marks end and the records start, a multiple of 64.
    #[inline(always)]
    pub fn records_offset(&self) -> u64 {
        self.marks_offset() + (self.buckets() as u64 + 1).next_multiple_of(64)
    }

    /// The bytes of the whole table, a multiple of 64.
    pub fn bytes(&self) -> u64 {
        self.records_offset() + (self.capacity * self.record_bytes as u64).next_multiple_of(64)
    }

    /// The first bucket for a hash: its upper half picks the region, and its lowest bits the bucket.
    #[inline(always)]
    pub fn home(&self, hash: u64) -> u32 {
        let region = (((hash >> 32) * self.regions as u64) >> 32) as u32;
        region << self.region_bits | hash as u32 & ((1 << self.region_bits) - 1)
    }

    /// A key's first bucket, and what a slot holds for it. The zero bucket is never full, so the
    /// key 0 needs no other special care.
    #[inline(always)]
    pub fn locate(&self, key: u64, hash: u64) -> (u32, u64) {
        if key == 0 { (self.buckets(), 1) } else { (self.home(hash), key) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(kind: TableKind, bytes: u32, load: f64) -> Spec {
        let value_bytes = if kind == TableKind::MAP { bytes } else { 0 };
        Spec::new(&CreateTable { kind, key_bytes: bytes, value_bytes, load, ..Default::default() })
    }

    #[test]
    fn a_large_map_takes_at_most_1_3_times_its_entries() {
        for bytes in [4, 8] {
            for capacity in (0..40).map(|step| (200_000.0 * 1.27f64.powi(step)) as u64) {
                let layout = spec(TableKind::MAP, bytes, 0.0).layout(capacity).unwrap();
                assert!(layout.bytes() as f64 <= 1.3 * (capacity * 2 * bytes as u64) as f64);
            }
        }
    }

    #[test]
    fn every_capacity_leaves_a_slot_free() {
        for load in [0.0, 0.01, MAX_LOAD] {
            let spec = spec(TableKind::MAP, 8, load);
            for capacity in (0..3000).chain([spec.max_capacity()]) {
                let layout = spec.layout(capacity).unwrap();
                assert!(layout.buckets() as u64 * layout.slots as u64 > capacity);
                assert!(layout.buckets() < u32::MAX);
            }
            assert!(spec.layout(spec.max_capacity() + 1).is_err());
        }
    }

    #[test]
    fn growing_in_steps_ends_where_growing_at_once_does() {
        let spec = spec(TableKind::INDEX, 4, 0.0);
        for (start, len) in [(0, 1), (0, 5000), (140, 141), (140, 99_999), (7, MAX_IDS)] {
            let mut capacity = start;
            while capacity < len {
                capacity = spec.grown(capacity, capacity + 1).unwrap().capacity;
            }
            assert_eq!(spec.grown(start, len).unwrap().capacity, capacity);
        }
        assert!(spec.grown(MAX_IDS, MAX_IDS + 1).is_err());
    }
}
