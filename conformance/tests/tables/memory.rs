//! What allocates and waits, and what a failed allocation leaves behind.

use std::fmt::Debug;

use bytemuck::Pod;
use hashaccel::*;
use hashaccel_core::DeviceClass;

use crate::spy::{self, allocations_and_waits, with_allowance};

/// Distinct keys, of at least 4 bytes.
fn keys<const N: usize>(numbers: std::ops::Range<u32>) -> Vec<[u8; N]> {
    numbers.map(|number| std::array::from_fn(|byte| number.to_le_bytes()[byte % 4])).collect()
}

/// Calls of every kind on buffers, some of which overflow the table, and enough erases for upkeep.
fn fixed_tables_neither_allocate_nor_wait<const K: usize, V: Pod>(rules: &[OnDuplicate]) {
    const ROWS: usize = 40_000;
    let device = spy::device(DeviceClass::GPU);
    let options = TableOptions::new().capacity(30_000).fixed();
    let mut map = Map::<[u8; K], V>::with_options(&device, options).unwrap();
    let mut index = Index::<[u8; K]>::with_options(&device, options).unwrap();
    let keys = Buffer::from_slice(&device, &keys::<K>(0..ROWS as u32)).unwrap();
    let mut values = Buffer::<V>::zeros(&device, ROWS).unwrap();
    let mut ids = Buffer::<i32>::zeros(&device, ROWS).unwrap();
    let [mut flags, mut won] = [(); 2].map(|()| Buffer::<bool>::zeros(&device, ROWS).unwrap());
    let bits = Buffer::from_slice(&device, &[0xfeu8; ROWS / 8]).unwrap();
    let (mask, columns) = (RowMask::bitmap(&bits, 0), Columns::new(&keys));
    map.reserve_scratch(ROWS as u64).unwrap();
    index.reserve_scratch(Batches::new(ROWS as u64).columns()).unwrap();

    for &rule in rules {
        let cost = allocations_and_waits(|| {
            let insert = Insert::new().on_duplicate(rule).mask(mask).refused(&mut flags);
            match rule {
                OnDuplicate::Count => map.count_with(&keys, insert),
                OnDuplicate::Min => map.insert_with(&keys, &values, insert.won(&mut won)),
                _ => map.insert_with(&keys, &values, insert),
            }
            .unwrap();
            map.find_with(&keys, Find::new().values(&mut values).found(&mut flags)).unwrap();
            map.erase_with(&keys, Erase::new().values(&mut values).erased(&mut flags)).unwrap();
            map.erase_with(keys.slice(..10).unwrap(), Erase::new()).unwrap();
        });
        assert_eq!(cost, (0, 0), "a map of {K}-byte keys, {rule:?}");
    }
    let cost = allocations_and_waits(|| {
        for _ in 0..2 {
            index.insert_with(&columns, Insert::new().ids(&mut ids).is_new(&mut flags)).unwrap();
            index.erase_with(&columns, Erase::new().ids(&mut ids).mask(mask)).unwrap();
            index.find_with(&columns, Find::new().ids(&mut ids)).unwrap();
        }
        map.clear().unwrap();
        index.clear().unwrap();
    });
    assert_eq!(cost, (0, 0), "an index of {K}-byte keys");
    assert_eq!(device.wait().unwrap_err().kind(), ErrorKind::TableFull);

    let (allocations, waits) = allocations_and_waits(|| drop(ids.to_vec()));
    assert!(allocations > 0 && waits > 0, "the spy sees nothing");
}

#[test]
fn a_fixed_table_with_its_scratch_reserved_neither_allocates_nor_waits() {
    use OnDuplicate::*;
    fixed_tables_neither_allocate_nor_wait::<8, i64>(&[First, Any, Last, Sum, Min, Count]);
    fixed_tables_neither_allocate_nor_wait::<4, f32>(&[Sum, Min, Any]);
    fixed_tables_neither_allocate_nor_wait::<13, f64>(&[First, Sum, Min]);
    fixed_tables_neither_allocate_nor_wait::<7, [u8; 10]>(&[First, Last]);
}

#[test]
fn columns_with_nulls_need_no_more_than_the_scratch_reserved() {
    let device = spy::device(DeviceClass::GPU);
    let options = TableOptions::new().capacity(1000).fixed();
    let mut set = Set::<[u8; 8 + 2 + 1]>::with_options(&device, options).unwrap();
    let first = Buffer::from_slice(&device, &Vec::from_iter(0..1000u64)).unwrap();
    let second = Buffer::<u16>::zeros(&device, 1000).unwrap();
    let valid = Buffer::from_slice(&device, &[true, false].repeat(500)).unwrap();
    let columns = Columns::new(&first).validity(&valid).and(&second);
    set.reserve_scratch(Batches::new(1000).columns()).unwrap();
    assert_eq!(allocations_and_waits(|| set.insert_with(&columns, Insert::new()).unwrap()), (0, 0));
    assert_eq!(set.len(), Ok(501));
}

type Call<'a, T> = (&'a str, &'a dyn Fn(&mut T) -> Result<()>);

/// Runs out of memory at each allocation of each call in turn. The call either fails and changes
/// nothing, and works when it is repeated, or has found another way.
fn each_failure<T, S: PartialEq>(make: impl Fn() -> T, state: impl Fn(T) -> S, calls: &[Call<T>]) {
    for (name, call) in calls {
        let after = |mut table| call(&mut table).map(|()| state(table)).unwrap();
        let (want_before, want_after) = (state(make()), after(make()));
        for allowance in 0.. {
            let attempt = || {
                let mut table = make();
                (with_allowance(allowance, || call(&mut table)), table)
            };
            let ((result, ran_out), table) = attempt();
            let context = format!("{name}, after {allowance} allocations: {result:?}");
            if let Err(error) = result {
                assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{context}");
                assert!(state(table) == want_before, "{context}: the table changed");
                assert!(after(attempt().1) == want_after, "{context}: it does not resume");
            } else {
                assert!(state(table) == want_after, "{context}: it is wrong");
            }
            if !ran_out {
                assert!(allowance > 0, "{name} allocates nothing, so it shows nothing");
                break;
            }
        }
    }
}

fn an_index_loses_nothing<const K: usize>(class: DeviceClass) {
    let (device, folder) = (spy::device(class), tempfile::tempdir().unwrap());
    let (batch, path) = (keys::<K>(1000..7000), folder.path().join("index"));
    let make = || {
        let mut index = Index::<[u8; K]>::with_capacity(&device, 2000).unwrap();
        index.insert(&keys(0..2000)).unwrap();
        index.erase(&keys(500..700)).unwrap();
        index
    };
    make().save(&path).unwrap();
    // The ids of later keys show which are free.
    let state =
        |mut index: Index<[u8; K]>| (index.keys().unwrap(), index.insert(&keys(0..9000)).unwrap());
    let calls: [Call<Index<_>>; _] = [
        ("insert", &|index| index.insert(&batch).map(drop)),
        ("find", &|index| index.find(&batch).map(drop)),
        ("erase", &|index| index.erase(&batch).map(drop)),
        ("reserve", &|index| index.reserve(9000)),
        ("keys", &|index| index.keys().map(drop)),
        ("save", &|index| index.save(&path)),
        ("load", &|index| Index::load(&device, &path).map(|loaded| *index = loaded)),
    ];
    each_failure(make, state, &calls);
}

fn a_map_loses_nothing<const K: usize, V: Pod + From<u16> + PartialEq>(class: DeviceClass) {
    let device = spy::device(class);
    // Stored keys come first, so their values have changed by the time that the table must grow.
    let (batch, values) = (keys::<K>(0..6000).repeat(2), Vec::from_iter((0..12_000).map(V::from)));
    let make = || {
        let mut map = Map::<[u8; K], V>::with_capacity(&device, 2000).unwrap();
        map.insert(&batch[..1500], &values[700..2200]).unwrap();
        map
    };
    let state = |map: Map<_, _>| (map.len(), map.find(&batch).unwrap());
    for rule in [OnDuplicate::Any, OnDuplicate::Last, OnDuplicate::Sum, OnDuplicate::Min] {
        let rows = if rule == OnDuplicate::Any { 6000 } else { batch.len() };
        let insert = |map: &mut Map<_, _>| {
            map.insert_with(&batch[..rows], &values[..rows], Insert::new().on_duplicate(rule))
        };
        each_failure(make, state, &[(&format!("{rule:?}"), &insert)]);
    }
    each_failure(make, state, &[("items", &|map| map.items().map(drop))]);
}

#[test]
fn a_failed_allocation_loses_nothing() {
    for class in [DeviceClass::CPU, DeviceClass::GPU] {
        an_index_loses_nothing::<8>(class);
        an_index_loses_nothing::<13>(class);
        a_map_loses_nothing::<4, i32>(class);
        a_map_loses_nothing::<7, f64>(class);
        a_map_loses_nothing::<16, u64>(class);
    }
}

/// The same for a call that has no table: it fails for want of memory, or gives its whole answer.
fn fails_or_answers<T: PartialEq + Debug>(name: &str, call: impl Fn() -> Result<T>) {
    each_failure(
        || None,
        |answer| answer,
        &[(name, &|answer| call().map(|got| *answer = Some(got)))],
    );
}

#[test]
fn groups_joins_and_reservations_survive_a_failed_allocation() {
    let (keys, start) =
        (keys::<6>(0..3000).repeat(2), Vec::from_iter((0..6000).map(|row| row % 999)));
    for device in [DeviceClass::CPU, DeviceClass::GPU].map(spy::device) {
        fails_or_answers("group", || group(&device, &keys).map(|got| (got.offsets, got.rows)));
        fails_or_answers("partition", || partition(&device, &keys, 999).map(|got| got.rows));
        fails_or_answers("join", || join(&device, &keys, &keys, JoinKind::Left));
        let reserve = |fill: &mut Vec<u32>| {
            reserve_slots(&device, Buckets::new(4, fill), &start, &start).map(drop)
        };
        each_failure(|| vec![1; 2048], |fill| fill, &[("reserve_slots", &reserve)]);
    }
}
