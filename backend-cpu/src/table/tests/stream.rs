use super::*;
use crate::table::kernel::is_cached;

/// After a first piece: part of a group, one group, fewer than are hashed ahead, and two streams.
const SHORT: [usize; 4] = [1024 + 7, 1024 + 8, 1024 + 25, 1024 + 9001];

/// Stores about `entries` keys, and then finds, changes and erases them, with some that are absent.
fn exercise(pair: &mut Pair<'_>, entries: usize, batches: &[usize]) {
    assert!(!is_cached(&pair.table.store.view.layout));
    let distinct = entries as u64;
    while 10 * pair.model.len() < 9 * entries {
        let keys = pair.keys(entries, distinct);
        pair.insert(&keys).unwrap();
    }
    for &rows in batches {
        let keys = pair.keys(rows, distinct);
        pair.find(&keys);
        pair.insert(&keys).unwrap();
        pair.erase(&keys[..rows.min(4 * entries)]);
        pair.insert(&keys[rows / 2..]).unwrap();
        pair.find(&keys);
        pair.insert(&keys).unwrap();
    }
    pair.check();
}

fn pair(cpu: &Cpu, op: CreateTable) -> Pair<'_> {
    let mut pair = Pair::new(cpu, op);
    if op.kind == TableKind::MAP {
        pair.reduction.0 = OnDuplicate::LAST;
    }
    pair
}

#[test]
fn wide_rows_that_are_mostly_found_match_the_model() {
    let shapes = [SHAPES[2], SHAPES[4], SHAPES[10], SHAPES[11], SHAPES[12]];
    let shapes = shapes.into_iter().chain([(TableKind::MAP, 32, 8), (TableKind::INDEX, 16, 0)]);
    for shape in shapes {
        let op = CreateTable { load: 0.95, ..create(shape, 60_000) };
        for cpu in [best(1), cpu(Isa::Portable, 1)] {
            exercise(&mut pair(&cpu, op), 60_000, &SHORT);
        }
        // Only with threads do inserts and erases look up more than a piece at a time.
        exercise(&mut pair(&best(2), op), 60_000, &[40_000]);
    }
}

#[test]
fn streams_pass_shared_tags_and_a_constant_hash() {
    let cpu = best(1);
    let mut shared = pair(&cpu, create(SHAPES[4], 60_000));
    shared.shares_tags = true;
    exercise(&mut shared, 20_000, &SHORT);
    let flags = CreateTable::CONSTANT_HASH;
    exercise(&mut pair(&cpu, CreateTable { flags, ..create(SHAPES[4], 60_000) }), 300, &SHORT);
}
