//! A plan covers exactly the pairs that its mask keeps.

use bytemuck::Zeroable;
use fastrand::Rng;
use hashaccel_core::plan::{self, Layout, Plan, Tile};
use hashaccel_core::{DType, Mask, MaskShape, Tensor};

fn tensor<T>(data: &[T], dtype: DType, strides: [usize; 4]) -> Tensor {
    let strides = strides.map(|stride| stride as i64);
    Tensor { address: data.as_ptr() as u64, strides, dtype, reserved: 0 }
}

fn ids(random: &mut Rng, count: usize) -> Vec<i64> {
    let (run, sorted) = (random.usize(1..150), random.bool());
    let runs: Vec<i64> = (0..=count / run).map(|_| random.i64(-1..3)).collect();
    (0..count).map(|at| if sorted { (at / run) as i64 } else { runs[at / run] }).collect()
}

#[test]
fn tiles_and_words_equal_the_rule() {
    let mut seen = [0; 3];
    for seed in 0..600 {
        let random = &mut Rng::with_seed(seed);
        let (queries, keys) = (random.usize(0..100), random.usize(0..700));
        let mut mask = Mask { flags: random.u64(..8), ..Mask::zeroed() };
        (mask.left, mask.right, mask.offset) =
            (random.u64(..90), random.u64(..3), random.i64(-50..200));
        let lengths = [random.usize(..=queries) as i64, random.usize(..=keys) as i64];
        let (q_ids, kv_ids) = (ids(random, queries), ids(random, keys));
        let edge = random.usize(..=keys);
        let keep: Vec<u8> = (0..queries * keys)
            .map(
                |at| if at % keys < edge { random.u8(1..) } else { (random.u32(..999) == 0) as u8 },
            )
            .collect();

        let [has_lengths, has_ids, has_keep] = [0; 3].map(|_| random.bool());
        if has_lengths {
            mask.q_lengths = tensor(&lengths, DType::I64, [0; 4]);
            mask.kv_lengths = tensor(&lengths[1..], DType::I64, [0; 4]);
        }
        if has_ids {
            mask.q_segments = tensor(&q_ids, DType::I64, [0, 1, 0, 0]);
            mask.kv_segments = tensor(&kv_ids, DType::I64, [0, 1, 0, 0]);
        }
        if has_keep {
            mask.keep = tensor(&keep, DType::BOOL, [0, 0, keys, 1]);
        }
        let [q_len, kv_len] = if has_lengths { lengths } else { [queries as i64, keys as i64] };
        let offset =
            if mask.flags & Mask::BOTTOM_RIGHT != 0 { kv_len - q_len } else { mask.offset };
        let kept = |i: usize, j: usize| {
            let diagonal = i as i64 + offset;
            (mask.flags & Mask::LEFT == 0 || j as i64 >= diagonal - mask.left as i64)
                && (mask.flags & Mask::RIGHT == 0 || j as i64 <= diagonal + mask.right as i64)
                && (!has_ids || q_ids[i] == kv_ids[j] && q_ids[i] >= 0)
                && (!has_keep || keep[i * keys + j] != 0)
        };

        let shape = MaskShape {
            batch: 1,
            heads: 1,
            queries: queries as u64,
            keys: keys as u64,
            keep_batch: has_keep as u64,
            keep_queries: has_keep as u64 * queries as u64,
            segments: has_ids as u64,
            ..MaskShape::default()
        };
        let layout = Layout::new(shape, random.u32(1..40), 32 * random.u32(1..3)).unwrap();
        let mut memory = vec![u64::MAX; layout.bytes as usize / 8];
        // SAFETY: the mask's tensors are the vectors above, in this shape.
        assert_eq!(unsafe { plan::build(&layout, &mask, &mut memory) }, 0);
        let plan = Plan::new(&layout, &memory);

        for query_tile in 0..layout.query_tiles as usize {
            let mut expected = Vec::new();
            for key_tile in 0..layout.key_tiles as usize {
                let (rows, columns) =
                    (plan.pairs.queries_of(0, query_tile), plan.pairs.keys_of(0, key_tile));
                assert!(rows.end as i64 <= q_len && columns.end as i64 <= kv_len);
                let mut count = 0;
                for (i, j) in rows.clone().flat_map(|i| columns.clone().map(move |j| (i, j))) {
                    let bit = plan.pairs.word(0, 0, i, j / 32) >> (j % 32) & 1;
                    assert_eq!(bit == 1, kept(i, j), "seed {seed}, pair ({i}, {j})");
                    count += bit as usize;
                }
                let all = rows.len() * columns.len();
                let state = [Tile::Empty, Tile::Partial, Tile::Full]
                    [(count > 0) as usize * (1 + (count == all) as usize)];
                seen[state as usize] += 1;
                expected.extend((state != Tile::Empty).then_some((key_tile, state)));
            }
            assert_eq!(plan.tiles(0, 0, query_tile).collect::<Vec<_>>(), expected, "seed {seed}");
        }
    }
    assert!(seen.iter().all(|&tiles| tiles > 1000), "{seen:?}");
}
