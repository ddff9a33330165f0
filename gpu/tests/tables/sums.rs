//! Float sums, which the kernels work out with integers.

use bytemuck::cast_slice;
use fastrand::Rng;
use hashaccel_core::DType;
use hashaccel_core::op::{Insert, OnDuplicate, Op};

use super::Job;
use crate::rig::Rig;

/// The sums of `(key, bits)` rows, for the keys from 0 on.
fn sums(rig: &Rig, value_type: DType, rows: &[(u32, u64)]) -> Vec<u64> {
    let width = value_type.bytes();
    let table = rig.table(Job::map(4, width as u32, OnDuplicate::SUM).create(rows.len() as u64));
    let keys = Vec::from_iter(rows.iter().map(|row| row.0));
    let values =
        Vec::from_iter(rows.iter().flat_map(|row| row.1.to_le_bytes().into_iter().take(width)));
    let (keys, values) = (rig.array(cast_slice(&keys)), rig.array(&values));
    let on_duplicate = OnDuplicate::SUM;
    let mut insert =
        Insert { table, keys, values, on_duplicate, value_type, ..rig.insert(rows.len()) };
    rig.submit(0, Op::Insert(&mut insert)).unwrap();
    let table = rig.bytes(table);
    (0..).map_while(|key| table.find(key)).collect()
}

/// Exponents cluster at both ends and in the middle, and fractions have long runs of ones and zeros.
fn awkward_float(random: &mut Rng, value_type: DType) -> u64 {
    let (fraction_bits, top) = if value_type == DType::F32 { (23, 0xff) } else { (52, 0x7ff) };
    let spread = random.choice([1, 3, fraction_bits + 4, 100]).unwrap();
    let offset = random.u64(..spread);
    let exponent = random.choice([offset, top / 2 + offset, top - offset]).unwrap();
    let (low, high) = (1 << random.u64(..=fraction_bits), 1 << fraction_bits);
    let fraction =
        random.choice([0, low, low - 1, high - low, low + 1, random.clone().u64(..)]).unwrap();
    (random.u64(..2) * (top + 1) + exponent) * high + fraction % high
}

/// Most pairs share a chunk. For the others, the first is in the table when the second comes.
pub fn two_floats_add_as_the_processor_adds_them(rig: &Rig) {
    let mut random = Rng::with_seed(1);
    for value_type in [DType::F32, DType::F64] {
        let pairs: Vec<[u64; 2]> =
            (0..20_000).map(|_| [(); 2].map(|()| awkward_float(&mut random, value_type))).collect();
        let rows = (0..).step_by(500).zip(pairs.chunks(500)).flat_map(|(first, pairs)| {
            (0..2).flat_map(move |side| (first..).zip(pairs.iter().map(move |pair| pair[side])))
        });
        let found = sums(rig, value_type, &Vec::from_iter(rows));
        assert_eq!(found.len(), pairs.len());
        for ([a, b], found) in pairs.into_iter().zip(found) {
            let (expected, found) = if value_type == DType::F32 {
                let [a, b, found] = [a, b, found].map(|bits| f32::from_bits(bits as u32));
                (f64::from(a + b), f64::from(found))
            } else {
                (f64::from_bits(a) + f64::from_bits(b), f64::from_bits(found))
            };
            let same = found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan();
            assert!(same, "{a:#x} + {b:#x} is {expected:e}, not {found:e}");
        }
    }
}

/// So neither can the order in which a GPU runs them.
pub fn the_order_of_a_chunks_rows_changes_no_bit(rig: &Rig) {
    let mut random = Rng::with_seed(2);
    // Multiples of 2⁻²⁰ whose sums an `i128` holds exactly, for one frequent key and many rare ones.
    let mut rows: Vec<(u32, f64)> = (0..4000)
        .map(|row| {
            let value = (random.i64(..) >> random.u32(..60)) as f64 / f64::from(1 << 20);
            (row % 2 * (row / 2 % 700), value)
        })
        .collect();
    let mut exact = [0i128; 700];
    rows.iter()
        .for_each(|&(key, value)| exact[key as usize] += (value * f64::from(1 << 20)) as i128);
    let expected = exact.map(|sum| (sum as f64 / f64::from(1 << 20)).to_bits());
    for _ in 0..2 {
        random.shuffle(&mut rows);
        let rows = Vec::from_iter(rows.iter().map(|&(key, value)| (key, value.to_bits())));
        assert!(sums(rig, DType::F64, &rows) == expected);
    }
}
