//! `group` and `partition`.

use fastrand::Rng;
use hashaccel::raw::{self, RawGrouping, RawKeys};
use hashaccel::{Device, Stream};
use hashbrown::HashMap;
use twox_hash::XxHash64;

use super::arrays::{Arrays, raw, same_numbers};
use super::shape::{Shape, distinct, drawn, each, hot, maybe_mask};
use crate::{Outcome, list_cases, same_rows};

list_cases!("tables::groups":
    quick [
        groups_come_in_order_of_first_appearance,
        shards_keep_the_order_of_their_rows,
        a_key_goes_to_the_same_shard_for_good,
    ]
    long [large_and_hot_batches_equal_the_model]
);

/// Keys of a tuned width, wide, odd, and with nulls.
pub fn key_shapes() -> [Shape; 6] {
    let nullable = |columns| Shape::index(0).with_nulls(columns);
    [
        Shape::index(8),
        Shape::index(4),
        Shape::index(12),
        Shape::index(3),
        nullable(&[4]),
        nullable(&[8, 1, 2]),
    ]
}

fn shard(hash: u64, shards: u64) -> i64 {
    (((hash >> 32) * shards) >> 32) as i64
}

/// Groups the keys, or partitions them among `shards`, and checks every output.
pub fn check(
    on: &impl AsRef<Stream>,
    random: &mut Rng,
    shape: Shape,
    numbers: &[u64],
    mask: Option<&[bool]>,
    shards: Option<u64>,
) -> Outcome {
    let (packed, rows) = (shape.keys(numbers), numbers.len());
    let (mut seen, mut want_ids) = (HashMap::new(), Vec::new());
    for (row, key) in packed.chunks(shape.key_bytes).enumerate() {
        let next = seen.len() as i64;
        want_ids.push(match shards {
            _ if mask.is_some_and(|mask| !mask[row]) => -1,
            Some(shards) => shard(XxHash64::oneshot(0, &key[..shape.field_bytes()]), shards),
            None => *seen.entry(key).or_insert(next),
        });
    }
    let groups = shards.map_or(seen.len(), |shards| shards as usize);
    let mut want_members =
        Vec::from_iter((0..rows as i64).filter(|&row| want_ids[row as usize] >= 0));
    want_members.sort_by_key(|&row| want_ids[row as usize]);
    let start = |group| want_members.partition_point(|&row| want_ids[row as usize] < group) as i64;
    let (want_offsets, kept) = (Vec::from_iter((0..=groups as i64).map(start)), want_members.len());
    want_members.resize(rows, -1);

    let varied = rows < 10_000 && random.bool();
    let mut call = Arrays::new(on, random, varied);
    let columns = if varied || !shape.nullable.is_empty() {
        shape.columns(random)
    } else {
        vec![shape.key_bytes]
    };
    let (keys, mask, width) =
        (call.keys(&packed, shape.key_bytes, &columns)?, call.mask(mask)?, call.id_bytes);
    let (ids, members) = (call.output(rows, width)?, call.output(rows, width)?);
    let offsets = call.output(groups + 1, width)?;
    let options = RawGrouping {
        mask: mask.raw(),
        row_type: call.id_type(),
        ids: raw(&ids),
        members: raw(&members),
        offsets: None,
        shards,
        count_rows: true,
    };
    let columns = keys.raw();
    // SAFETY: guarded arrays may be written.
    let counts = unsafe {
        raw::group(on.as_ref(), RawKeys::Columns(&columns), options, |_| Ok(raw(&offsets)))?
    };
    keys.check_unchanged()?;
    same_rows("the groups and rows", &[counts], &[(groups as u64, kept as u64)])?;
    same_numbers("ids", &ids, width, &want_ids)?;
    same_numbers("offsets", &offsets, width, &want_offsets)?;
    same_numbers("rows", &members, width, &want_members)
}

/// Small batches of every shape, with each count of shards or with none.
fn check_small(device: &Device, shards: [Option<u64>; 5]) -> Outcome {
    let random = &mut Rng::with_seed(1);
    each(&key_shapes(), |shape| {
        let sizes = [(0, 1), (1, 1), (65, 1), (1025, 300), (3000, 1 << 40)];
        for ((rows, among), shards) in sizes.into_iter().zip(shards) {
            let (keys, mask) = (drawn(random, rows, among), maybe_mask(random, rows));
            check(device, random, shape, &keys, mask.as_deref(), shards)
                .map_err(|stop| stop.within(format!("{rows} rows, shards {shards:?}")))?;
        }
        check(device, random, shape, &distinct(0..70), Some(&[false; 70]), shards[0])
    })
}

fn groups_come_in_order_of_first_appearance(device: &Device) -> Outcome {
    check_small(device, [None; 5])
}

fn shards_keep_the_order_of_their_rows(device: &Device) -> Outcome {
    check_small(device, [3, 5000, 1, 7, 257].map(Some))
}

fn a_key_goes_to_the_same_shard_for_good(device: &Device) -> Outcome {
    /// The XXH64 of the bytes 0, 1, 2, … up to each length, from the xxHash library 0.8.1.
    const HASHES: [(usize, u64); 19] = [
        (1, 0xe934_a84a_db05_2768),
        (2, 0x4865_a00b_a85b_7cd6),
        (3, 0xe5c7_bb45_33bc_65dd),
        (4, 0xffce_d860_4453_cc1e),
        (5, 0xdd02_7438_6e26_030c),
        (7, 0x14cc_643f_630c_72d2),
        (8, 0x884a_1736_14b8_1b8d),
        (9, 0x67d8_5784_a7c7_8c5b),
        (12, 0x424a_f23f_1f08_dca5),
        (15, 0xa948_f5f0_f6ab_ac2d),
        (16, 0x44b6_ef2f_b841_69f7),
        (31, 0xc346_d2b5_9b4d_8ee1),
        (32, 0xcbf5_9c51_16ff_32b4),
        (33, 0x0c53_5d1a_cafb_8ead),
        (63, 0xe26a_a9e2_a95f_8e4f),
        (64, 0xf7c6_7301_db67_13f0),
        (100, 0x6ac1_e580_3216_6597),
        (255, 0x0f7d_9750_7caa_d693),
        (256, 0x1fac_be84_06cd_904b),
    ];
    const SHARDS: u64 = 10_007;
    let (bytes, random) = (Vec::from_iter(0..=255), &mut Rng::with_seed(2));
    for (width, hash) in HASHES {
        let mut call = Arrays::new(device, random, false);
        let (keys, ids) = (call.data(&bytes[..width], width)?, call.output(1, call.id_bytes)?);
        let options = RawGrouping {
            mask: None,
            row_type: call.id_type(),
            ids: raw(&ids),
            members: None,
            offsets: None,
            shards: Some(SHARDS),
            count_rows: false,
        };
        let keys = RawKeys::array(keys.raw(), width as u64);
        // SAFETY: guarded arrays may be written.
        unsafe { raw::group(device.as_ref(), keys, options, |_| Ok(None))? };
        same_numbers(
            &format!("the shard of {width} bytes"),
            &ids,
            call.id_bytes,
            &[shard(hash, SHARDS)],
        )?;
    }
    Ok(())
}

fn large_and_hot_batches_equal_the_model(device: &Device) -> Outcome {
    let (random, [narrow, _, wide, ..]) = (&mut Rng::with_seed(3), key_shapes());
    let batches = [
        (narrow, hot(random, 200_001, 150_000), None),
        (narrow, vec![5; 70_000], None),
        (wide, drawn(random, 100_003, 100), None),
        (narrow, hot(random, 200_001, 1 << 40), Some(16)),
        (wide, distinct(0..70_001), Some(70_000)),
    ];
    for (number, (shape, keys, shards)) in batches.into_iter().enumerate() {
        let mask = maybe_mask(random, keys.len());
        check(device, random, shape, &keys, mask.as_deref(), shards)
            .map_err(|stop| stop.within(format!("batch {number}")))?;
    }
    Ok(())
}
