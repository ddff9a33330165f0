//! Every path against a model that takes one row at a time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use hashaccel_core::op::{CreateTable, Find, Insert, RowMask, TableKind, fault};
use hashaccel_core::{Backend, DType, ErrorKind, OpenOptions, Result, table};

use super::rows::Column;
use super::{Table, find, insert};
use crate::Cpu;
use crate::isa::Isa;
use crate::memory::LARGEST;

const SHAPES: [(TableKind, u32, u32); 8] = [
    (TableKind::MAP, 8, 8),
    (TableKind::INDEX, 8, 0),
    (TableKind::SET, 4, 0),
    (TableKind::MAP, 4, 4),
    (TableKind::MAP, 4, 8),
    (TableKind::MAP, 8, 4),
    (TableKind::SET, 8, 0),
    (TableKind::INDEX, 4, 0),
];

fn cpu(isa: Isa, threads: usize) -> Cpu {
    Cpu::open(OpenOptions::new(0, &format!("isa={isa}/threads={threads}"))).unwrap().0
}

fn best(threads: usize) -> Cpu {
    cpu(Isa::choose(None).unwrap(), threads)
}

fn create((kind, key_bytes, value_bytes): (TableKind, u32, u32), capacity: u64) -> CreateTable {
    CreateTable { kind, key_bytes, value_bytes, capacity, seed: capacity, ..Default::default() }
}

/// An array at an odd address, with a guard row at its end.
struct Array {
    bytes: Vec<u8>,
    width: usize,
}

impl Array {
    const FILL: u8 = 0xa5;

    fn output(rows: usize, width: usize) -> Self {
        Self { bytes: vec![Self::FILL; 1 + (rows + 1) * width], width }
    }

    fn input(words: &[u64], width: usize) -> Self {
        let mut array = Self::output(words.len(), width);
        let column = Column::new(array.address(), width);
        // SAFETY: the array has these rows.
        words.iter().enumerate().for_each(|(row, &word)| unsafe { column.report(row, word) });
        array
    }

    fn address(&mut self) -> u64 {
        if self.width == 0 { 0 } else { self.bytes[1..].as_mut_ptr() as u64 }
    }

    #[track_caller]
    fn assert_holds(&self, words: impl Iterator<Item = u64>) {
        if self.width > 0 {
            let expected = Self::input(&words.collect::<Vec<_>>(), self.width);
            let wrong = self.bytes.iter().zip(&expected.bytes).position(|(a, b)| a != b);
            assert_eq!(wrong.map(|byte| (byte - 1) / self.width), None, "the first wrong row");
        }
    }
}

/// A table beside its model. Masks, values and the choice of outputs are drawn for each call.
struct Pair<'a> {
    cpu: &'a Cpu,
    table: Table,
    model: HashMap<u64, u64>,
    random: Rng,
}

impl<'a> Pair<'a> {
    fn new(cpu: &'a Cpu, op: CreateTable) -> Self {
        let random = Rng::with_seed(op.seed ^ (op.key_bytes + 16 * op.value_bytes) as u64);
        Self { cpu, table: Table::new(cpu, &op).unwrap(), model: HashMap::new(), random }
    }

    /// Keys drawn from `distinct` scattered ones, 0 among them.
    fn keys(&mut self, rows: usize, distinct: u64) -> Vec<u64> {
        let shift = 64 - 8 * self.table.spec.key_bytes;
        let key = |_| self.random.u64(..distinct).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift;
        (0..rows).map(key).collect()
    }

    /// A mask of any form, with its bytes and the rows that it keeps.
    fn mask(&mut self, rows: usize) -> (RowMask, Vec<u8>, Vec<bool>) {
        let byte = |_| if self.random.u8(..4) == 0 { 0 } else { self.random.u8(..) };
        let bytes: Vec<u8> = (0..rows + 1).map(byte).collect();
        let (address, is_bitmap, first_bit) = match self.random.u8(..4) {
            0 => (bytes.as_ptr() as u64, 0, 0),
            1 => (bytes.as_ptr() as u64, 1, self.random.u32(..8)),
            _ => (0, 0, 0),
        };
        let mask = RowMask { address, is_bitmap, first_bit };
        // SAFETY: the bytes cover every row.
        (mask, bytes, (0..rows).map(|row| unsafe { mask.keeps(row) }).collect())
    }

    fn output(&mut self, rows: usize, width: usize) -> Array {
        Array::output(rows, if self.random.u8(..5) == 0 { 0 } else { width })
    }

    fn insert(&mut self, keys: &[u64]) -> Result<()> {
        let (spec, rows, capacity) = (self.table.spec, keys.len(), self.table.capacity());
        let (index, id_type) = (self.table.is_index(), [DType::I32, DType::I64][rows % 2]);
        let width = self.table.value_bytes(id_type);
        let bits = ((1u128 << (8 * spec.payload_bytes)) - 1) as u64;
        let values: Vec<u64> = (0..rows).map(|_| self.random.u64(..) & bits).collect();
        let (mask, _bytes, kept) = self.mask(rows);
        let mut inputs =
            [Array::input(keys, spec.key_bytes as usize), Array::input(&values, width)];
        let mut outputs = [if index { width } else { 0 }, 1, 1].map(|w| self.output(rows, w));
        let mut faults = 0u32;
        let op = Insert {
            rows: rows as u64,
            keys: inputs[0].address(),
            values: if index { 0 } else { inputs[1].address() },
            mask,
            id_type,
            ids: outputs[0].address(),
            new: outputs[1].address(),
            refused: outputs[2].address(),
            faults: &raw mut faults as u64,
            ..Default::default()
        };
        // SAFETY: the arrays have these rows.
        unsafe { insert::insert(self.cpu, &mut self.table, &op)? };

        let step = |row: usize| {
            let len = self.model.len() as u64;
            match self.model.get(&keys[row]) {
                _ if !kept[row] => [!0, 0, 0],
                Some(&id) => [id, 0, 0],
                None if spec.fixed && len == capacity => [!0, 0, 1],
                None => {
                    self.model.insert(keys[row], if index { len } else { values[row] });
                    [len, 1, 0]
                }
            }
        };
        let expected: Vec<[u64; 3]> = (0..rows).map(step).collect();
        (0..3).for_each(|at| outputs[at].assert_holds(expected.iter().map(|row| row[at])));
        assert_eq!(faults, fault::TABLE_FULL * expected.iter().any(|row| row[2] == 1) as u32);
        assert_eq!(self.table.len, self.model.len() as u64);
        assert_eq!(self.table.capacity(), spec.grown(capacity, self.table.len)?.capacity);
        Ok(())
    }

    fn find(&mut self, keys: &[u64]) {
        let (rows, missing) = (keys.len(), self.random.u64(..));
        let id_type = [DType::I32, DType::I64][rows % 2];
        let (mask, _bytes, kept) = self.mask(rows);
        let mut input = Array::input(keys, self.table.spec.key_bytes as usize);
        let [mut values, mut found] =
            [self.table.value_bytes(id_type), 1].map(|w| self.output(rows, w));
        let op = Find {
            rows: rows as u64,
            keys: input.address(),
            mask,
            id_type,
            values: values.address(),
            missing: [missing; 32],
            found: found.address(),
            ..Default::default()
        };
        // SAFETY: the arrays have these rows.
        unsafe { find::find(self.cpu, &self.table, &op) };
        let masked = if self.table.is_index() { !0 } else { 0 };
        let stored = |row: usize| self.model.get(&keys[row]).copied();
        let value = |row: usize| if kept[row] { stored(row).unwrap_or(missing) } else { masked };
        values.assert_holds((0..rows).map(value));
        found.assert_holds((0..rows).map(|row| (kept[row] && stored(row).is_some()).into()));
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: those are the table's bytes.
        unsafe {
            std::slice::from_raw_parts(self.table.store.memory.as_ptr(), self.table.store.bytes())
        }
    }

    /// Inserts and looks up batches of these lengths, and then reads the bytes as `core` does.
    fn exercise(&mut self, batches: &[usize], distinct: u64) {
        for &rows in batches {
            let keys = self.keys(rows, distinct);
            self.insert(&keys).unwrap();
            let keys = self.keys(rows, 2 * distinct);
            self.find(&keys);
        }
        let view = &self.table.store.view;
        let scalar = table::Table { layout: view.layout, hasher: view.hasher, bytes: self.bytes() };
        assert!(self.model.iter().all(|(&key, &payload)| scalar.find(key) == Some(payload)));
        assert_eq!(scalar.entries().count(), self.model.len());
        assert!(scalar.marks_are_on_full_buckets());
    }
}

#[test]
fn every_kernel_matches_the_model() {
    for cpu in Isa::available().map(|isa| cpu(isa, 1)) {
        for shape in SHAPES {
            for (capacity, load) in [(0, 0.0), (140, 0.95), (5000, 0.95), (5000, 0.01)] {
                let op = CreateTable { load, ..create(shape, capacity) };
                Pair::new(&cpu, op).exercise(&[1, 63, 64, 65, 129, 4000, 9001, 2], 5000);
            }
        }
    }
}

#[test]
fn threads_change_no_answer() {
    for (cpu, shapes) in [(best(2), &SHAPES[..]), (best(7), &SHAPES[..2])] {
        for &shape in shapes {
            for (capacity, distinct) in [(0, 1 << 30), (60_000, 60_000), (0, 3)] {
                let op = CreateTable { load: 0.95, ..create(shape, capacity) };
                let rows = 40_000 * cpu.threads.count();
                Pair::new(&cpu, op).exercise(&[rows + 1, 70_000], distinct);
            }
        }
    }
}

#[test]
fn rare_misses_among_hits_in_a_large_full_table_are_answered() {
    for cpu in Isa::available().map(|isa| cpu(isa, 1)) {
        let mut pair = Pair::new(&cpu, CreateTable { load: 0.95, ..create(SHAPES[0], 70_000) });
        while pair.model.len() < 69_000 {
            let keys = pair.keys(1000, 1 << 40);
            pair.insert(&keys).unwrap();
        }
        let mut keys: Vec<u64> = pair.model.keys().copied().collect();
        keys.sort_unstable();
        keys.iter_mut().step_by(100).for_each(|key| *key ^= 1);
        (0..4).for_each(|_| pair.find(&keys));
    }
}

#[test]
fn the_filter_drops_no_key_as_hits_and_misses_take_turns() {
    for cpu in Isa::available().map(|isa| cpu(isa, 1)).chain([best(3)]) {
        for shape in SHAPES {
            let mut pair = Pair::new(&cpu, create(shape, 30_000));
            let mut stored = pair.keys(70_000, 1 << 30);
            stored[0] = 0;
            pair.insert(&stored).unwrap();
            let view = pair.table.store.view;
            assert_eq!(view.filter != 0, view.layout.slots <= 8);
            let mut keys = pair.keys(100_001, 1 << 30);
            keys.iter_mut().step_by(7).zip(&stored).for_each(|(key, hit)| *key = *hit);
            keys[10_000..20_000].copy_from_slice(&stored[..10_000]);
            pair.find(&keys);
            pair.find(&keys[..600]);
        }
    }
}

#[test]
fn rows_that_leave_their_regions_keep_their_order() {
    let cpu = best(3);
    for &shape in &SHAPES[..3] {
        for seed in [0, 0x8000_0000, u64::MAX] {
            let op = CreateTable { flags: CreateTable::CONSTANT_HASH, seed, ..create(shape, 0) };
            Pair::new(&cpu, op).exercise(&[1, 300, 3000], 1000);
        }
        // Repeats of one key let the chunks reach several threads before the colliding keys come.
        let flags = CreateTable::CONSTANT_HASH;
        let mut pair = Pair::new(&cpu, CreateTable { flags, ..create(shape, 100_000) });
        let mut keys = vec![7; 120_000];
        let colliding = pair.keys(3000, 1000);
        keys[70_000..].iter_mut().step_by(16).zip(colliding).for_each(|(at, key)| *at = key);
        pair.insert(&keys).unwrap();
        pair.exercise(&[100], 1000);
    }
}

#[test]
fn a_fixed_table_refuses_exactly_the_keys_past_its_capacity() {
    for cpu in [best(1), best(3)] {
        for &shape in &SHAPES[..3] {
            for (capacity, rows) in [(0, 100), (1, 100), (8, 1000), (140, 5000), (70_000, 200_000)]
            {
                let op = CreateTable { flags: CreateTable::FIXED, ..create(shape, capacity) };
                Pair::new(&cpu, op).exercise(&[rows, rows / 2 + 1], capacity + capacity / 8 + 3);
            }
        }
    }
}

#[test]
fn failed_growth_leaves_the_bytes_as_they_were() {
    for cpu in [best(1), best(3)] {
        for &shape in &SHAPES[..3] {
            for (held, growths) in [(0, 0), (0, 1), (1, 1), (30_000, 0), (30_000, 1)] {
                let mut pair = Pair::new(&cpu, CreateTable { load: 0.95, ..create(shape, 70_000) });
                pair.exercise(&[40_000, held][..2 * held.min(1)], held as u64 + 1);
                let before = (pair.bytes().to_vec(), pair.table.len, pair.table.capacity());
                let mut keys = pair.keys(400_000, 1 << 30);
                keys[5] = 0;

                let largest = pair.table.spec.layout(70_000 << growths).unwrap();
                LARGEST.set(largest.bytes() + super::filter::bytes(&largest));
                let result = pair.insert(&keys);
                LARGEST.set(u64::MAX);
                assert_eq!(result.unwrap_err().kind(), ErrorKind::OutOfMemory);
                assert!(before == (pair.bytes().to_vec(), pair.table.len, pair.table.capacity()));
                pair.exercise(&[5000], 1 << 30);
            }
        }
    }
}

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[test]
fn a_fixed_table_allocates_nothing_once_its_scratch_exists() {
    // A thread registers with `parking_lot` when it first sleeps.
    parking_lot::Condvar::new().wait_for(&mut parking_lot::Mutex::new(()).lock(), Duration::ZERO);
    let cpu = best(3);
    let op = CreateTable { flags: CreateTable::FIXED, ..create(SHAPES[1], 100_000) };
    let (mut table, mut faults) = (Table::new(&cpu, &op).unwrap(), 0u32);
    let keys: Vec<u64> = (0..200_000).collect();
    let (keys, faults) = (keys.as_ptr() as u64, &raw mut faults as u64);
    let mut allocations = |rows| {
        let before = ALLOCATIONS.get();
        // SAFETY: there are that many keys.
        unsafe {
            let op = Insert { rows, keys, faults, ..Default::default() };
            insert::insert(&cpu, &mut table, &op).unwrap();
            find::find(&cpu, &table, &Find { rows, keys, ..Default::default() });
        }
        ALLOCATIONS.get() - before
    };
    allocations(40_000);
    assert_eq!([10, 200_000].map(allocations), [0, 0]);
    assert_eq!(table.len, 100_000);
}
