//! What allocates and waits.

use bytemuck::Pod;
use hashaccel::*;
use hashaccel_core::DeviceClass;

use crate::spy::{self, allocations_and_waits};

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

/// If each row went round its cycle, this would take over 2³⁸ probes.
#[test]
fn rows_that_can_find_no_slot_stop_on_the_cpu_with_the_least_scratch() {
    const BUCKETS: u32 = 1 << 24;
    const ROWS: u32 = 100_000;
    let stream = Stream::new(&spy::device(DeviceClass::CPU)).unwrap();
    stream.set_scratch_cap(Some(u64::from(ROWS) / 4 + 64)).unwrap();
    let start = Vec::from_iter((0..ROWS).map(|row| 2 * row));
    // No bucket is free; or only an odd one, which even starts and steps never meet.
    for (first_step, second_bucket) in [(1, 1), (2, 0)] {
        let step = Vec::from_iter((0..ROWS).map(|row| first_step + 2 * row));
        let mut fill = vec![1; BUCKETS as usize];
        fill[1] = second_bucket;
        let slots = reserve_slots(&stream, Buckets::new(1, &mut fill), &start, &step).unwrap();
        assert!(slots.bucket == start && !slots.placed.contains(&true));
    }
}

#[test]
fn reserved_scratch_is_enlarged_under_a_cap_with_no_room_for_both() -> Result<()> {
    let keys = Vec::from_iter(0..1_200_000u32);
    for reserves in [true, false] {
        let stream = Stream::new(&spy::device(DeviceClass::CPU))?;
        stream.set_scratch_cap(Some(1_500_000))?;
        // It is too large to be copied, so a batch needs a byte per row.
        let mut set = Set::<u32>::with_capacity(&stream, 500_000)?;
        set.insert(&[0])?;
        set.reserve_scratch(1_000_000)?;
        if reserves {
            set.reserve_scratch(1_200_000)?;
        }
        set.insert_with(&keys, Insert::new())?;
        assert_eq!((set.len()?, stream.scratch_usage()?.peak), (1_200_000, 1_200_000));
        stream.set_scratch_cap(Some(1_199_999))?;
        assert_eq!(stream.scratch_usage()?.held, if reserves { 0 } else { 1_000_000 });
    }
    Ok(())
}

#[test]
fn a_padded_partition_with_a_mask_does_not_wait() -> Result<()> {
    let device = spy::device(DeviceClass::GPU);
    let keys = Buffer::from_slice(&device, &[5u32, 6, 7, 8])?;
    let mask = Buffer::from_slice(&device, &[true, false, true, false])?;
    let options = || Grouping::new().mask(&mask);
    for (options, waits, rows) in
        [(options(), 1, &[0, 2][..]), (options().padded(), 0, &[0, 2, -1, -1])]
    {
        let mut groups = None;
        let cost =
            allocations_and_waits(|| groups = Some(partition_with(&device, &keys, 1, options)));
        let groups = groups.unwrap()?;
        assert_eq!((cost.1, groups.offsets.to_vec()?), (waits, vec![0, 2]));
        assert_eq!(groups.rows.to_vec()?, rows);
    }
    Ok(())
}

#[test]
fn openings_of_one_device_share_what_is_reserved_and_leave_none_counted() -> Result<()> {
    let backends = crate::common::plugins();
    let (open, work) = (|| backends.open("cpu/threads=5"), Work::partition(1000, 2, 3));
    let held = |device: &Device| device.scratch_usage().map(|usage| usage.held);
    let (first, second) = (open()?, open()?);
    first.reserve_scratch(work)?;
    second.reserve_scratch(work)?;
    assert_eq!(held(&second), second.scratch_bytes(work));
    second.set_scratch_cap(Some(0))?;
    second.set_scratch_cap(None)?;
    assert_eq!(held(&first), Ok(0));

    first.reserve_scratch(work)?;
    let _keeps_it_open = Stream::new(&first)?;
    drop((first, second));
    assert_eq!(held(&open()?), Ok(0));
    Ok(())
}
