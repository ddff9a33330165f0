use super::*;
use crate::table::kernel::is_cached;

/// Stores about `entries` keys, and then finds, changes and erases them, with some that are absent.
fn exercise(pair: &mut Pair<'_>, entries: usize) {
    assert!(!is_cached(&pair.table.store.view.layout));
    let distinct = entries as u64;
    while 10 * pair.model.len() < 9 * entries {
        let keys = pair.keys(entries, distinct);
        pair.insert(&keys).unwrap();
    }
    // After a first piece: part of a group, one group, fewer than are hashed ahead, and two streams.
    for rows in [7, 8, 25, 9001].map(|rows| 1024 + rows) {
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
        for cpu in [best(1), cpu(Isa::Portable, 1)] {
            exercise(&mut pair(&cpu, CreateTable { load: 0.95, ..create(shape, 60_000) }), 60_000);
        }
    }
}

#[test]
fn streams_pass_shared_tags_and_a_constant_hash() {
    let cpu = best(1);
    let mut shared = pair(&cpu, create(SHAPES[4], 60_000));
    shared.shares_tags = true;
    exercise(&mut shared, 20_000);
    let flags = CreateTable::CONSTANT_HASH;
    exercise(&mut pair(&cpu, CreateTable { flags, ..create(SHAPES[4], 60_000) }), 300);
}
