//! Every path against a model that takes one row at a time.

mod pair;
mod runs;
mod sorted;
mod stream;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use hashaccel_core::op::{CreateTable, Erase, Find, Insert, OnDuplicate, TableKind, TableScratch};
use hashaccel_core::table::Spec;
use hashaccel_core::{Backend, DType, ErrorKind, OpenOptions};

use self::pair::Pair;
use super::erase::{Removal, erase};
use super::store::Store;
use super::{Table, find, grow, insert};
use crate::Cpu;
use crate::isa::Isa;
use crate::memory::LARGEST;

type Shape = (TableKind, u32, u32);

/// Each size of slot, and each way to hash and copy a record. The first five cover each path.
const SHAPES: [Shape; 13] = [
    (TableKind::MAP, 8, 8),
    (TableKind::INDEX, 8, 0),
    (TableKind::INDEX, 12, 0),
    (TableKind::SET, 4, 0),
    (TableKind::MAP, 16, 8),
    (TableKind::MAP, 4, 4),
    (TableKind::MAP, 4, 8),
    (TableKind::MAP, 8, 4),
    (TableKind::SET, 8, 0),
    (TableKind::INDEX, 4, 0),
    (TableKind::SET, 32, 0),
    (TableKind::MAP, 4, 12),
    (TableKind::MAP, 36, 28),
];

fn cpu(isa: Isa, threads: usize) -> Cpu {
    Cpu::open(OpenOptions::new(0, &format!("isa={isa}/threads={threads}"))).unwrap().0
}

fn best(threads: usize) -> Cpu {
    cpu(Isa::choose(None).unwrap(), threads)
}

fn create((kind, key_bytes, value_bytes): Shape, capacity: u64) -> CreateTable {
    CreateTable { kind, key_bytes, value_bytes, capacity, seed: capacity, ..Default::default() }
}

/// Every reduction that a map with values of this width takes.
fn reductions(value_bytes: u32) -> Vec<(OnDuplicate, DType)> {
    let mut all = vec![(OnDuplicate::LAST, DType::U64)];
    let types = match value_bytes {
        4 => [DType::U32, DType::I32, DType::F32],
        8 => [DType::U64, DType::I64, DType::F64],
        _ => return all,
    };
    for action in [OnDuplicate::MIN, OnDuplicate::SUM, OnDuplicate::MAX] {
        all.extend(types.map(|dtype| (action, dtype)));
    }
    all.push((OnDuplicate::COUNT, types[1]));
    all
}

#[test]
fn every_kernel_matches_the_model() {
    for cpu in Isa::available().map(|isa| cpu(isa, 1)) {
        for shape in SHAPES {
            for (capacity, load) in [(0, 0.0), (140, 0.95), (3000, 0.95), (3000, 0.05)] {
                let op = CreateTable { load, ..create(shape, capacity) };
                let mut pair = Pair::new(&cpu, op);
                pair.exercise(&[1, 63, 64, 65, 129, 2000, 5001, 2], 3000);
                pair.churn(&[1, 65, 2001], 3000);
            }
        }
    }
}

#[test]
fn threads_change_no_answer() {
    for (cpu, shapes) in [(best(2), &SHAPES[..8]), (best(7), &SHAPES[1..3])] {
        for &shape in shapes {
            for (capacity, distinct) in [(0, 1 << 30), (60_000, 60_000), (0, 3)] {
                let op = CreateTable { load: 0.95, ..create(shape, capacity) };
                let rows = 40_000 * cpu.threads.count();
                let mut pair = Pair::new(&cpu, op);
                pair.exercise(&[rows + 1], distinct);
                pair.churn(&[70_000], distinct);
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
fn rare_hits_among_misses_in_a_small_table_are_answered() {
    for cpu in Isa::available().map(|isa| cpu(isa, 1)) {
        // The seeds give the bucket to which the key 0 hashes each number of keys.
        for (shape, seed) in SHAPES.into_iter().flat_map(|shape| (0..24).map(move |at| (shape, at)))
        {
            let mut pair = Pair::new(&cpu, CreateTable { seed, load: 0.45, ..create(shape, 500) });
            let mut stored = pair.keys(500, 1 << 30);
            stored[0] = u64::from(seed % 8 == 0);
            pair.insert(&stored).unwrap();
            let mut keys = pair.keys(1500 + seed as usize, 1 << 30);
            keys.iter_mut().step_by(40).zip(&stored).for_each(|(key, hit)| *key = *hit);
            keys[1] = 0;
            keys[1300..1400].copy_from_slice(&stored[..100]);
            (0..2).for_each(|_| pair.find(&keys));
            pair.find(&keys[..1000]);
            pair.erase(&stored[..100]);
            pair.find(&keys);
        }
    }
}

#[test]
fn the_filter_drops_no_key_as_hits_and_misses_take_turns() {
    for cpu in Isa::available().map(|isa| cpu(isa, 1)).chain([best(3)]) {
        for &shape in &SHAPES[..10] {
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
            pair.erase(&stored[5000..]);
            pair.find(&keys);
        }
    }
}

#[test]
fn rows_that_leave_their_regions_keep_their_order() {
    let cpu = best(3);
    for &shape in &SHAPES[..4] {
        for seed in [0, 0x8000_0000, u64::MAX] {
            let op = CreateTable { flags: CreateTable::CONSTANT_HASH, seed, ..create(shape, 0) };
            let mut pair = Pair::new(&cpu, op);
            pair.exercise(&[1, 300, 3000], 1000);
            pair.churn(&[10, 2000], 1000);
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
        for &shape in &SHAPES[..4] {
            for (capacity, rows) in [(0, 100), (1, 100), (8, 1000), (140, 5000), (70_000, 200_000)]
            {
                let op = CreateTable { flags: CreateTable::FIXED, ..create(shape, capacity) };
                let (mut pair, distinct) = (Pair::new(&cpu, op), capacity + capacity / 8 + 3);
                if shape.0 == TableKind::MAP {
                    pair.reduction = (OnDuplicate::MAX, DType::I64);
                }
                pair.exercise(&[rows], distinct);
                pair.churn(&[rows / 2 + 1], 2 * distinct);
            }
        }
    }
}

#[test]
fn the_widest_keys_and_values_match_the_model() {
    let cpu = best(1);
    let mut pair = Pair::new(&cpu, create((TableKind::MAP, 256, 256), 0));
    pair.churn(&[1, 1500, 1500], 1000);
    pair.clear();
    pair.churn(&[100], 1000);
}

#[test]
fn wide_keys_that_share_tags_are_told_apart() {
    for cpu in [best(1), best(3)] {
        for shape in [SHAPES[2], SHAPES[4], SHAPES[12]] {
            let mut pair = Pair::new(&cpu, create(shape, 0));
            pair.shares_tags = true;
            if shape.0 == TableKind::MAP {
                pair.reduction.0 = OnDuplicate::LAST;
            }
            pair.exercise(&[3000, 100_000], 50_000);
            pair.churn(&[3000, 60_001], 50_000);
        }
    }
}

#[test]
fn reductions_take_their_rows_in_order() {
    let (one, three) = (best(1), best(3));
    for shape in [SHAPES[0], SHAPES[4], SHAPES[5], SHAPES[11], (TableKind::MAP, 12, 4)] {
        for (number, reduction) in reductions(shape.2).into_iter().enumerate() {
            // A growing table takes short batches in two passes, and is copied for long ones.
            for (capacity, distinct) in [(0, 5), (0, 1500), (5000, 3000)] {
                let mut pair = Pair::new(&one, create(shape, capacity));
                pair.reduction = reduction;
                pair.exercise(&[1, 2000, 65, 900, 900, 6000], distinct);
                pair.churn(&[1000], distinct);
            }
            if number % 5 == 0 || reduction.0 == OnDuplicate::COUNT {
                let mut pair = Pair::new(&three, create(shape, 70_000));
                pair.reduction = reduction;
                pair.exercise(&[65_000, 34_000, 34_000, 100_000], 110_000);
            }
        }
    }
}

#[test]
fn ids_are_reused_lowest_first_across_every_level_and_after_reserve() {
    let cpu = best(2);
    for shape in [SHAPES[1], SHAPES[2]] {
        let mut pair = Pair::new(&cpu, create(shape, 0));
        let keys = pair.keys(600_000, 1 << 40);
        pair.insert(&keys).unwrap();
        for step in [40_001, 4099, 61] {
            pair.erase(&keys.iter().copied().step_by(step).collect::<Vec<_>>());
            let layout = pair.table.spec.layout(pair.table.capacity() + 1).unwrap();
            pair.table.store = grow::rehash(&cpu, &pair.table, layout).unwrap();
            for rows in [1, 2, 300_000 / step] {
                let keys = pair.keys(rows, 1 << 40);
                pair.insert(&keys).unwrap();
            }
        }
        pair.clear();
        pair.churn(&[100, 100], 100);
    }
}

#[test]
fn probes_stay_short_through_any_number_of_erases() {
    const CAPACITY: usize = 40_000;
    for (cpu, shape, load) in
        [(best(1), SHAPES[0], 0.81), (best(2), SHAPES[0], 0.95), (best(2), SHAPES[2], 0.95)]
    {
        let op = CreateTable { load, flags: CreateTable::FIXED, ..create(shape, CAPACITY as u64) };
        let (mut pair, mut fresh) = (Pair::new(&cpu, op), None);
        for round in 0..100 {
            let mut held: Vec<u64> = pair.model.keys().copied().collect();
            held.sort_unstable_by_key(|key| key.rotate_left(round));
            pair.erase(&held[..held.len() / 25]);
            while pair.model.len() < CAPACITY {
                let keys = pair.keys(CAPACITY - pair.model.len(), 1 << 40);
                pair.insert(&keys).unwrap();
            }
            let now = pair.probes();
            let fresh = *fresh.get_or_insert(now);
            assert!(fresh.total > CAPACITY as u64 && fresh.longest > 1 && fresh.per_miss > 1.0);
            assert!(2 * now.total < 3 * fresh.total, "round {round}: {now:?} against {fresh:?}");
            assert!(
                now.per_miss < 1.5 * fresh.per_miss,
                "round {round}: {now:?} against {fresh:?}"
            );
        }
        pair.check();
    }
}

#[test]
fn memory_follows_the_capacity() {
    let bytes = |shape, capacity| {
        let layout = Spec::new(&create(shape, capacity)).layout(capacity).unwrap();
        Store::offsets(&layout)[3] as f64
    };
    for capacity in (0..900).map(|step| (200_000.0 * 1.007f64.powi(step)) as u64) {
        for shape in SHAPES {
            assert!(bytes(shape, 10 * capacity) <= 11.0 * bytes(shape, capacity), "{shape:?}");
        }
        // The filter's threshold is lower in tests, so smaller maps would have one that they do not.
        for (width, capacity) in [(4, 5 * capacity), (8, 5 * capacity / 2)] {
            let entries = (capacity * 2 * u64::from(width)) as f64;
            assert!(bytes((TableKind::MAP, width, width), capacity) <= 1.3 * entries, "{capacity}");
        }
    }
}

#[test]
fn failed_growth_leaves_keys_values_and_ids_as_they_were() {
    for cpu in [best(1), best(3)] {
        for &shape in &SHAPES[..5] {
            // The short batch is taken back by its flags, and the long one from a copy.
            for (held, rows, growths) in [
                (0, 90_000, 0),
                (0, 200_000, 1),
                (1, 200_000, 1),
                (39_000, 12_000, 0),
                (9000, 200_000, 1),
            ] {
                let mut pair = Pair::new(&cpu, CreateTable { load: 0.95, ..create(shape, 40_000) });
                if shape.0 == TableKind::MAP {
                    pair.reduction = (OnDuplicate::SUM, DType::F64);
                }
                let mut old = Vec::new();
                while pair.model.len() < held {
                    old = pair.keys(held - pair.model.len(), 1 << 30);
                    pair.insert(&old).unwrap();
                    old = pair.model.keys().copied().collect();
                }
                old.sort_unstable();
                pair.erase(&old[..held / 50]);
                let mut keys = pair.keys(2 * rows, 1 << 30);
                keys.iter_mut().step_by(9).zip(old).for_each(|(key, old)| *key = old);
                keys[5] = 0;

                LARGEST.set(Store::offsets(&pair.table.spec.layout(40_000 << growths).unwrap())[3]);
                let result = pair.insert(&keys);
                LARGEST.set(u64::MAX);
                assert_eq!(result.unwrap_err().kind(), ErrorKind::OutOfMemory);
                assert_eq!(pair.table.capacity(), 40_000);
                pair.check();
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
fn a_table_that_does_not_grow_allocates_nothing_once_its_scratch_is_reserved() {
    const ROWS: u64 = 200_000;
    let words: Vec<u64> = (0..2 * ROWS).map(|word| word % 30_000).collect();
    let (mut faults, mut won) = (0u32, vec![0u8; ROWS as usize]);
    let (keys, faults) = (words.as_ptr() as u64, &raw mut faults as u64);
    for (shape, flags) in SHAPES[..5].iter().flat_map(|&s| [(s, CreateTable::FIXED), (s, 0)]) {
        let cpu = best(3);
        let mut table = Table::new(&cpu, &CreateTable { flags, ..create(shape, 40_000) }).unwrap();
        let mut scratch = TableScratch { rows: ROWS, reserve: 1, ..Default::default() };
        table.scratch(&cpu, &mut scratch).unwrap();
        assert!(scratch.bytes > 0);
        let mut op = Insert { keys, faults, ..Default::default() };
        if shape.0 == TableKind::MAP {
            (op.on_duplicate, op.value_type) = (OnDuplicate::MIN, DType::U64);
            (op.values, op.won) = (keys, won.as_mut_ptr() as u64);
        }

        // Large blocks bypass the allocator, so they are made to fail.
        let before = ALLOCATIONS.get();
        LARGEST.set(0);
        for rows in [10, ROWS, 20_000, ROWS] {
            // SAFETY: there are that many keys.
            unsafe {
                insert::insert(&cpu, &mut table, &Insert { rows, ..op }).unwrap();
                assert!(table.len > 0);
                find::find(&cpu, &table, &Find { rows, keys, ..Default::default() });
                let some = Erase { rows: rows / 5, keys, ..Default::default() };
                let some = Removal::new(&table, &some);
                erase(super::Pieces::whole(&cpu), &mut table, &some);
            }
        }
        table.clear(&cpu);
        LARGEST.set(u64::MAX);
        assert_eq!(ALLOCATIONS.get() - before, 0, "{shape:?}");
    }
}
