//! Bad input to a table gets an error that names it, and changes nothing. The checks lie above the
//! backends, so one device shows them.

use hashaccel::*;

use crate::common::{self, cpu, fails, invalid};

#[test]
fn bad_widths_and_options_are_named() {
    let (device, options) = (cpu(), TableOptions::new());
    for load in [0.0, -1.0, 0.96, f64::NAN] {
        invalid(Set::<u32>::with_options(&device, options.load(load)), "load is");
    }
    invalid(Set::<()>::new(&device), "a key has 0 bytes; it must have 1 to 256");
    invalid(Index::<[u8; 257]>::new(&device), "a key has 257 bytes; it must have 1 to 256");
    invalid(Map::<u32, ()>::new(&device), "a value has 0 bytes");
    invalid(Map::<u32, [u32; 65]>::new(&device), "a value has 260 bytes");
    invalid(
        Set::<[u8; 6]>::with_options(&device, options.key_type(DType::F32)),
        "6 bytes, which is not a whole number",
    );
    invalid(
        Map::<u8, u32>::with_options(&device, options.value_type(DType::F64)),
        "a value has 4 bytes",
    );
    invalid(
        Set::<u8>::with_options(&device, options.value_type(DType::F64)),
        "only a map has values",
    );
    invalid(Set::<u8>::with_options(&device, options.key_type(DType(99))), "99");
}

#[test]
fn an_impossible_capacity_is_named_and_loses_nothing() -> Result<()> {
    let (device, unsupported) = (cpu(), ErrorKind::Unsupported);
    let sparse = TableOptions::new().load(1e-300).capacity(1);
    fails(Set::<u32>::with_options(&device, sparse), unsupported, "at a load of 1e-300");
    fails(Index::<u64>::with_capacity(&device, 1 << 32), unsupported, "4294967295");
    fails(Set::<[u8; 9]>::with_capacity(&device, 1 << 32), unsupported, "4278190080");
    let mut map = Map::<[u8; 13], u8>::new(&device)?;
    map.insert(&[[1; 13]], &[7])?;
    for capacity in [1 << 32, 1 << 62, u64::MAX] {
        fails(
            map.reserve(capacity),
            unsupported,
            &format!("a capacity of {capacity} is past the limit"),
        );
    }
    for rows in [1 << 58, u64::MAX] {
        fails(map.reserve_scratch(rows), ErrorKind::OutOfMemory, &format!("{rows} rows"));
    }
    assert_eq!(map.items()?, (vec![[1; 13]], vec![7]));
    Ok(())
}

#[test]
fn mismatched_rows_change_nothing() -> Result<()> {
    let mut map = Map::<u32, u32>::new(&cpu())?;
    map.insert(&[1], &[10])?;
    let (keys, mut flags, mut values) = ([1, 2, 3], [true; 3], [7; 4]);
    invalid(map.insert(&keys, &[1, 2]), "values has 2 rows, but keys has 3");
    invalid(map.insert(&[], &[1, 2]), "values has 2 rows, but keys has 0");
    let short = Insert::new().is_new(&mut flags).mask(&[true]);
    invalid(map.insert_with(&keys, &keys, short), "mask has 1 rows");
    let bitmap = Insert::new().mask(RowMask::bitmap(&[0xffu8], 6));
    invalid(map.insert_with(&keys, &keys, bitmap), "mask needs bytes 0..2");
    map.insert_with(&[], &[], Insert::new().mask(RowMask::bitmap(&[0u8; 0], 3)))?;
    let far = Insert::new().mask(RowMask::bitmap(&[0xffu8], u64::MAX));
    invalid(map.insert_with(&keys, &keys, far), "mask needs bytes");
    let least = Insert::new().on_duplicate(OnDuplicate::Min).won(&mut flags[..2]);
    invalid(map.insert_with(&keys, &keys, least), "won has 2 rows");
    invalid(map.count_with(&keys, Insert::new().refused(&mut flags[..0])), "refused has 0 rows");
    invalid(map.insert_with(&keys, &keys, Insert::new().ids(&mut [0; 3])), "only an index has ids");
    invalid(map.find_with(&keys, Find::new().found(&mut flags[..2])), "found has 2 rows");
    invalid(map.erase_with(&keys, Erase::new().erased(&mut flags[..2])), "erased has 2 rows");
    invalid(map.erase_with(&keys, Erase::new().values(&mut values)), "values has 4 rows");
    invalid(map.erase_with(&keys, Erase::new().mask(&[true; 4])), "mask has 4 rows");
    assert_eq!((map.items()?, flags, values), ((vec![1], vec![10]), [true; 3], [7; 4]));
    Ok(())
}

#[test]
fn what_only_another_kind_of_table_has_is_refused() -> Result<()> {
    let (device, mut flag, mut id) = (cpu(), [false], [7i32]);
    let rule = |rule| Insert::new().on_duplicate(rule);
    let (mut set, mut index) = (Set::<u32>::new(&device)?, Index::<u32>::new(&device)?);
    set.insert(&[1])?;
    invalid(set.insert_with(&[2], rule(OnDuplicate::Last)), "Last, but only a map has values");
    invalid(index.insert_with(&[2], rule(OnDuplicate::Count)), "Count, but only a map has values");
    invalid(set.insert_with(&[2], Insert::new().ids(&mut id)), "only an index has ids");
    invalid(set.erase_with(&[1], Erase::new().ids(&mut id)), "only an index has ids");
    invalid(set.contains_with(&[1], Find::new().missing_id(0)), "only an index has ids");
    invalid(index.find_with(&[1], Find::new().ids(&mut id).missing_id(1 << 40)), "missing_id");

    let (mut floats, mut pairs) =
        (Map::<u32, f32>::new(&device)?, Map::<u32, [i32; 2]>::new(&device)?);
    invalid(floats.count(&[1]), "Count, but a value is 4 bytes of f32");
    invalid(
        floats.insert_with(&[1], &[1.0], rule(OnDuplicate::Sum).won(&mut flag)),
        "only Min and Max",
    );
    invalid(pairs.insert_with(&[1], &[[1, 2]], rule(OnDuplicate::Sum)), "it must be one number");
    invalid(
        Map::<u32, u16>::new(&device)?.insert_with(&[1], &[1], rule(OnDuplicate::Max)),
        "2 bytes of u16",
    );
    let mut counts = Map::<u32, u32>::new(&device)?;
    invalid(counts.insert_with(&[1], &[1], rule(OnDuplicate::Count)), "Count, which takes none");
    invalid(counts.count_with(&[1], rule(OnDuplicate::Max)), "Max, but this call counts");
    assert_eq!((set.keys()?, id), (vec![1], [7]));
    assert_eq!([index.len()?, floats.len()?, pairs.len()?, counts.len()?], [0; 4]);
    Ok(())
}

#[test]
fn a_value_that_wraps_a_number_is_summed_once_its_type_is_given() -> Result<()> {
    use std::num::Wrapping;
    let (values, sum) =
        ([Wrapping(2u32), Wrapping(3)], || Insert::new().on_duplicate(OnDuplicate::Sum));
    invalid(Map::new(&cpu())?.insert_with(&[1u8, 1], &values, sum()), "it must be one number");
    let mut map = Map::<u8, _>::with_options(&cpu(), TableOptions::new().value_type(DType::U32))?;
    map.insert_with(&[1, 1], &values, sum())?;
    assert_eq!(map.find(&[1])?.0, [Wrapping(5)]);
    Ok(())
}

#[test]
fn columns_that_do_not_make_the_key_are_named() -> Result<()> {
    let (device, two, valid) = (cpu(), [1u32, 2], [true; 2]);
    let mut set = Set::<u64>::new(&device)?;
    invalid(set.insert(&Columns::new(&two)), "pack to 4 bytes, but the table's keys have 8");
    invalid(
        set.insert(&Columns::new(&two).and(&[1u32])),
        "key column 1 has 1 rows, but key column 0 has 2",
    );
    invalid(
        set.insert(&Columns::new(&two).and(&two).validity(&valid)),
        "may be null pack to 9 bytes",
    );
    invalid(set.insert(&Columns::new(&[1u64, 2]).and(&[(); 2])), "key column 1 has no bytes");
    assert_eq!(set.len()?, 0);

    invalid(group(&device, &Columns::new(&two).validity(&[true])).map(drop), "validity has 1 rows");
    let many = (0..32).fold(Columns::new(&two), |columns, _| columns.and(&two));
    invalid(group(&device, &many).map(drop), "33 columns; it must have 1 to 32");
    let widest = [[0u8; 256]; 2];
    invalid(group(&device, &Columns::new(&widest).and(&two)).map(drop), "a key has 260 bytes");
    invalid(
        group(&device, &Columns::new(&widest).validity(&valid)).map(drop),
        "with its bits for nulls, has 257",
    );
    Ok(())
}

#[test]
fn bad_groups_and_joins_are_named() -> Result<()> {
    let (device, keys, mut ids) = (cpu(), [1u32, 1, 2], [7i64; 2]);
    for shards in [0, 1 << 31, u64::MAX] {
        invalid(
            partition(&device, &keys, shards).map(drop),
            &format!("shards is {shards}; it must be 1 to"),
        );
    }
    invalid(group_with(&device, &keys, Grouping::new().ids(&mut ids)).map(drop), "ids has 2 rows");
    invalid(
        partition_with(&device, &keys, 2, Grouping::new().mask(&[true])).map(drop),
        "mask has 1 rows",
    );
    invalid(
        join(&device, &[1u64], &keys, JoinKind::Inner),
        "a left key has 8 bytes, but a right key has 4",
    );
    invalid(
        JoinTable::with_options(&device, &keys, JoinOptions::new().mask(&[true])),
        "mask has 1 rows",
    );

    let table = JoinTable::with_options(&device, &keys, JoinOptions::new().nulls_equal())?;
    invalid(
        table.probe(&Columns::new(&[1u16]).and(&[0u16]), JoinKind::Semi),
        "[2, 2] bytes, but the right have [4]",
    );
    invalid(table.probe_with(&keys, JoinKind::Anti, Probe::new().mask(&[true])), "mask has 1 rows");
    let matches = table.probe(&keys, JoinKind::Inner)?;
    for (first, end) in [(0, 6), (4, 3), (6, 6), (0, u64::MAX)] {
        invalid(matches.piece::<i64>(first..end), "were asked for, but the join has 5");
    }
    invalid(matches.write_piece(4, &mut ids, &mut [0; 2]), "the pairs 4..6");
    let (other, [mut left, mut right]) = (Stream::new(&device).unwrap(), [[0i64; 2]; 2]);
    matches.write_piece_on(&other, 3, &mut left, &mut right).unwrap();
    assert_eq!((left.to_vec(), right.to_vec()), matches.piece(3..5).unwrap());
    invalid(matches.write_piece(u64::MAX, &mut ids, &mut [0; 2]), "the join has 5");
    invalid(matches.write_piece(0, &mut ids, &mut [0; 3]), "right has 3 rows, but left has 2");
    assert_eq!((ids, matches.piece::<i64>(5..5)?), ([7; 2], (vec![], vec![])));
    Ok(())
}

#[test]
fn bad_buckets_are_named_and_left_alone() {
    let (device, mut fill, rows) = (cpu(), [1; 4], [0, 1]);
    let reserve = |buckets: Buckets<'_>, options: Reservation<'_>| {
        reserve_slots_with(&device, buckets, &rows, &rows, options)
    };
    for size in [0, 33] {
        invalid(reserve(Buckets::new(size, &mut fill), Reservation::new()), "it must be 1 to 32");
    }
    for buckets in [0, 3] {
        invalid(
            reserve(Buckets::new(4, &mut fill[..buckets]), Reservation::new()),
            "a power of two",
        );
    }
    for probes in [0, 5, 1 << 32 | 1] {
        let options = Reservation::new().max_probes(probes);
        invalid(reserve(Buckets::new(4, &mut fill), options), "from 1 to the 4 buckets");
    }
    let mut three = [0; 3];
    invalid(
        reserve(Buckets::new(4, &mut fill).occupancy(&mut three), Reservation::new()),
        "occupancy has 3 rows, but fill has 4",
    );
    invalid(
        reserve(Buckets::new(4, &mut fill), Reservation::new().slot(&mut three)),
        "slot has 3 rows, but start has 2",
    );
    invalid(
        reserve(Buckets::new(4, &mut fill), Reservation::new().active(&[true])),
        "active has 1 rows",
    );
    invalid(
        reserve_slots(&device, Buckets::new(4, &mut fill), &rows, &[1]).map(drop),
        "step has 1 rows",
    );
    assert_eq!((fill, three), ([1; 4], [0; 3]));
}

#[test]
fn arrays_and_streams_of_another_device_are_refused_by_every_call() -> Result<()> {
    let (device, other) = (cpu(), common::plugins().open("cpu/threads=1")?);
    let (mut set, mut theirs) = (Set::<u32>::new(&device)?, Buffer::from_slice(&other, &[1u32])?);
    set.insert(&[1])?;
    invalid(set.erase(&theirs), "keys is on cpu:0/threads=1");
    invalid(set.erase(&Columns::new(&theirs)), "keys is on cpu:0/threads=1");
    invalid(set.erase_with(&[1], Erase::new().stream(other.as_ref())), "the table is on cpu:0,");
    invalid(set.reserve_scratch(Batches::new(1).stream(other.as_ref())), "the table is on cpu:0,");
    invalid(group(&device, &theirs).map(drop), "keys is on");
    let table = JoinTable::new(&device, &[1u32])?;
    invalid(table.probe(&theirs, JoinKind::Inner), "keys is on");
    invalid(
        table.probe_with(&[1u32], JoinKind::Inner, Probe::new().stream(other.as_ref())),
        "the table is on",
    );
    invalid(
        reserve_slots(&device, Buckets::new(4, &mut theirs), &[0], &[1]).map(drop),
        "fill is on",
    );
    assert_eq!((set.keys()?, theirs.to_vec()?), (vec![1], vec![1]));
    Ok(())
}
