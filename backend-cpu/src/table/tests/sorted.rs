//! Batches that are sorted by part of the table.

use hashaccel_core::op::{CapScratch, Op};

use super::*;

fn sorting(isa: Isa, threads: usize) -> Cpu {
    let settings = format!("isa={isa}/threads={threads}/sort=always");
    Cpu::open(OpenOptions::new(0, &settings)).unwrap().0
}

fn best_sorting(threads: usize) -> Cpu {
    sorting(Isa::choose(None).unwrap(), threads)
}

/// Whether a batch has been sorted since the last call.
fn has_sorted(cpu: &Cpu) -> bool {
    cpu.spare.sorted.lock().take().is_some()
}

fn narrow_shapes() -> impl Iterator<Item = Shape> {
    SHAPES.into_iter().filter(|&(_, key_bytes, value_bytes)| key_bytes.max(value_bytes) <= 8)
}

/// A table with so many buckets that its chunks have rows for three threads.
fn roomy(shape: Shape) -> CreateTable {
    let slots = Spec::new(&create(shape, 0)).layout(0).unwrap().slots;
    CreateTable { load: 2.0 / f64::from(slots), ..create(shape, 110_000) }
}

#[test]
fn sorting_changes_no_answer() {
    for cpu in Isa::available().map(|isa| sorting(isa, 1)) {
        for shape in narrow_shapes() {
            for (capacity, load, distinct) in [(0, 0.0, 3000), (3000, 0.95, 3000), (5000, 0.05, 5)]
            {
                let mut pair = Pair::new(&cpu, CreateTable { load, ..create(shape, capacity) });
                pair.exercise(&[1, 7, 64, 129, 2000, 5001], distinct);
                pair.churn(&[2001], distinct);
                assert!(has_sorted(&cpu));
            }
            let mut pair =
                Pair::new(&cpu, CreateTable { flags: CreateTable::FIXED, ..create(shape, 1000) });
            pair.exercise(&[900, 3000], 1200);
        }
    }
}

#[test]
fn lanes_keep_the_order_of_a_key_s_rows() {
    let cpu = best_sorting(3);
    for shape in [SHAPES[0], SHAPES[1], SHAPES[3], SHAPES[6], SHAPES[7]] {
        // Few keys overflow their cells, and many do not.
        for distinct in [40, 60_000] {
            Pair::new(&cpu, roomy(shape)).exercise(&[50_001, 33_000], distinct);
            assert!(has_sorted(&cpu));
        }
    }
}

#[test]
fn sorted_rows_that_leave_their_parts_keep_their_order() {
    let cpu = best_sorting(3);
    for seed in [0, 0x8000_0000, u64::MAX] {
        let op = CreateTable { flags: CreateTable::CONSTANT_HASH, seed, ..roomy(SHAPES[0]) };
        let mut pair = Pair::new(&cpu, op);
        let (mut keys, colliding) = (vec![7; 50_000], pair.keys(3000, 1000));
        keys.iter_mut().step_by(16).zip(colliding).for_each(|(at, key)| *at = key);
        pair.insert(&keys).unwrap();
        assert!(has_sorted(&cpu));
        pair.find(&keys);
        pair.check();
    }
}

#[test]
fn only_long_scattered_batches_on_large_tables_are_sorted_unasked() {
    const ROWS: u64 = 300_000;
    let cpu = best(1);
    let sorts = |table: &mut Table, rows: u64, key: fn(u64) -> u64, inserts: bool| {
        let (keys, mut faults) = ((0..rows).map(key).collect::<Vec<_>>(), 0u32);
        let (keys, faults) = (keys.as_ptr() as u64, &raw mut faults as u64);
        // SAFETY: there are that many keys.
        unsafe {
            match inserts {
                true => insert::insert(
                    &cpu,
                    table,
                    &Insert { rows, keys, faults, ..Default::default() },
                )
                .unwrap(),
                false => find::find(&cpu, table, &Find { rows, keys, ..Default::default() }),
            }
        }
        has_sorted(&cpu)
    };
    let [mut small, mut large] =
        [ROWS, 15_000_000].map(|capacity| Table::new(&cpu, &create(SHAPES[8], capacity)).unwrap());
    for inserts in [true, false] {
        assert!(sorts(&mut large, ROWS, |row| row, inserts));
        assert!(!sorts(&mut small, ROWS, |row| row, inserts));
        assert!(!sorts(&mut large, ROWS / 10, |row| row, inserts));
        assert!(!sorts(&mut large, ROWS, |row| row / 2, inserts), "runs");
        assert!(!sorts(&mut large, ROWS, |row| row % 500, inserts), "few keys");
        assert!(!sorts(&mut large, ROWS, |row| if row % 3 == 0 { 1 } else { row }, inserts), "hot");
    }
    assert!(!sorts(&mut large, ROWS, |row| ROWS + row, false), "misses that the filter settles");
}

#[test]
fn a_batch_that_is_short_of_scratch_goes_unsorted() {
    let cpu = best_sorting(1);
    let mut pair = Pair::new(&cpu, create(SHAPES[0], 10_000));
    LARGEST.set(0);
    pair.exercise(&[1000], 5000);
    LARGEST.set(u64::MAX);
    assert!(!has_sorted(&cpu));

    let in_use = cpu.spare.sorted.lock();
    pair.exercise(&[1000], 5000);
    drop(in_use);

    let mut cap = CapScratch { cap: 4096, ..Default::default() };
    cpu.spare.meter.submit(Op::CapScratch(&mut cap), || Ok(())).unwrap();
    pair.exercise(&[1000], 5000);
    let mut scratch = TableScratch { rows: 1000, reserve: 1, ..Default::default() };
    pair.table.scratch(&cpu, &mut scratch).unwrap();
    assert!(!has_sorted(&cpu));
}

#[test]
fn a_fixed_table_sorts_in_its_reserved_scratch_or_not_at_all() {
    const ROWS: u64 = 60_000;
    let cpu = best_sorting(3);
    let op = CreateTable { flags: CreateTable::FIXED, ..roomy(SHAPES[0]) };
    let mut table = Table::new(&cpu, &op).unwrap();
    let mut scratch = TableScratch { rows: ROWS, reserve: 1, ..Default::default() };
    table.scratch(&cpu, &mut scratch).unwrap();
    let (words, mut faults): (Vec<u64>, _) = ((1..=ROWS).collect(), 0u32);
    let (keys, faults) = (words.as_ptr() as u64, &raw mut faults as u64);
    // With the second capacity, chunks are longer than what was reserved.
    for (capacity, sorts) in [(110_000, true), (200_000, false)] {
        table.clear(&cpu);
        table.store = Store::new(&table.spec, table.spec.layout(capacity).unwrap()).unwrap();
        let held = || {
            let memory = cpu.spare.sorted.lock();
            memory.as_ref().map(|memory| (memory.as_ptr(), memory.len())).unwrap()
        };
        let (before, (start, bytes)) = (ALLOCATIONS.get(), held());
        // SAFETY: there are that many keys, and no call is using the scratch.
        let was_used = unsafe {
            start.write_bytes(0, bytes);
            let op = Insert { rows: ROWS, keys, values: keys, faults, ..Default::default() };
            insert::insert(&cpu, &mut table, &op).unwrap();
            find::find(&cpu, &table, &Find { rows: ROWS, keys, ..Default::default() });
            assert_eq!((ALLOCATIONS.get(), held()), (before, (start, bytes)));
            std::slice::from_raw_parts(start, bytes).iter().any(|&byte| byte != 0)
        };
        assert_eq!((was_used, table.len), (sorts, ROWS));
    }
}
