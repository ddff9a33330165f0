//! The suite fills in the untyped structs, so these show that each typed method reaches its field.

use hashaccel::*;

use super::{cpu, zeros};

const COUNTING: [f32; 6] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];

#[track_caller]
fn near(got: &[f32], want: &[f32]) {
    let is_near = got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-5);
    assert!(is_near && got.len() == want.len(), "{got:?} is not {want:?}");
}

#[test]
fn position_major_data_needs_no_copy() {
    // Two positions of two heads: head 0 has the values 1 and 3, and head 1 has 10 and 30.
    let (v, mut out) = (Tensor::by_position(&[1f32, 10.0, 3.0, 30.0], [1, 2, 2, 1]), [0f32; 4]);
    let attention =
        Attention::new(zeros([2, 2, 1]), zeros([2, 2, 1]), v).mask(Mask::new().causal());
    attention.forward_into(&cpu(), TensorMut::by_position(&mut out, [1, 2, 2, 1])).unwrap();
    assert_eq!(out, [1.0, 10.0, 2.0, 20.0]);
}

#[test]
fn each_part_of_a_mask_arrives() {
    let attention = Attention::new(zeros([2, 1]), zeros([6, 1]), Tensor::new(&COUNTING, [6, 1]));
    let means = |mask| attention.mask(mask).forward(&cpu()).unwrap();
    near(&means(Mask::new().spans(&[0, 0, 1, 1, 1, 5], &[1i64, 2, 2, 2, 0, 9])), &[0.5, 2.0]);
    near(
        &means(Mask::new().keep_bits(Tensor::new(&[1, 5], [2, 1])).key_starts(&[2])),
        &[1.0, 1.75],
    );
    near(&means(Mask::new().blocks(Tensor::new(&[false, true, true], [3]), [2, 2])), &[3.5; 2]);
    let ranks = Tensor::new(&[9f32, 1.0, 9.0, 2.0, 3.0, 4.0], [6]);
    near(&means(Mask::new().top_k_by(3, ranks)), &[7.0 / 3.0; 2]);
    let by_bias = attention.mask(Mask::new().top_k(2)).bias(Bias::new().dense(ranks));
    near(&by_bias.forward(&cpu()).unwrap(), &[1.0; 2]);
}

#[test]
fn a_result_in_buffers_is_zero_outside_its_sequences() {
    let device = cpu();
    // A block that was just freed is likely to be the next output.
    drop(Buffer::from_slice(&device, &[9f32; 4]));
    let q = Buffer::<f32>::zeros(&device, 4).unwrap();
    let mask = Mask::new().packed_queries(&[1, 2, 3], 1).packed_keys(&[0, 2, 5], 3);
    let attention =
        Attention::new(Tensor::new(&q, [4, 1]), zeros([6, 1]), Tensor::new(&COUNTING, [6, 1]))
            .mask(mask);
    let attended = attention.forward_with_stats(&device).unwrap();
    near(&attended.out.to_vec().unwrap(), &[0.0, 0.5, 3.0, 0.0]);
    near(&attended.stats.to_vec().unwrap(), &[0.0, 0.0, 0.0, 2.0, 0.0, 3.0, 0.0, 0.0]);
    let [.., dv] = attention.backward(&device, &attended, Tensor::new(&[6f32; 4], [4, 1])).unwrap();
    near(&dv.to_vec().unwrap(), &[3.0, 3.0, 2.0, 2.0, 2.0, 0.0]);
}

#[test]
fn parts_add_up_in_place_and_give_their_gradients() {
    let (device, two) = (cpu(), std::f32::consts::LN_2);
    let (mut out, mut stats, mut lse, sinks) = ([0f32], [0f32; 2], [0f32], [two]);
    let (q, k) = (Tensor::new(&[1f32], [1]), Tensor::new(&[2f32], [1]));
    let bias = Bias::new().dense(Tensor::new(&[-2f32], [1]));
    let part = |v| Attention::new(q, k, Tensor::<f32>::new(v, [1])).bias(bias);
    let parts = [part(&[4.0]), part(&[12.0]).sinks(&sinks)];
    for part in parts {
        let totals =
            Outputs::new((&mut out).into()).stats((&mut stats).into()).lse((&mut lse).into());
        merge_in_place(&device, totals, &part.forward_with_stats(&device).unwrap()).unwrap();
    }
    near(&[out[0], lse[0]], &[4.0, 2.0 * two]);

    let mut got = [[0f32]; 5];
    let [dq, dk, dv, dbias, dsinks] = got.each_mut().map(TensorMut::from);
    let gradients =
        Gradients::new().dq(dq).dk(dk).dv(dv).dbias(dbias).dsinks(dsinks).deterministic();
    let merged = AttendedView::new(Tensor::new(&out, [1]), Tensor::new(&stats, [2]));
    parts[1].backward_into(&device, merged, q, gradients).unwrap();
    near(got.as_flattened(), &[4.0, 2.0, 0.25, 2.0, -2.0]);
}

#[test]
fn a_plan_maps_its_tiles() {
    let (device, shape) = (cpu(), [2, 1, 1000, 8]);
    let mask = Mask::new().causal().offsets(&[0, -1000]);
    let plan = Plan::new(&device, mask, shape, shape).unwrap();
    let (tiles, map) = (plan.tiles().unwrap(), plan.tile_map(0, 0).unwrap());
    let (rows, columns) = (map.rows(), map.columns());
    assert_eq!(
        [rows, columns],
        [tiles.queries, tiles.keys].map(|size| 1000usize.div_ceil(size as usize))
    );
    let corners = [(0, 0), (0, columns - 1), (rows - 1, 0), (rows, 0)].map(|(i, j)| map.tile(i, j));
    assert_eq!(corners, [Tile::Partial, Tile::Empty, Tile::Full, Tile::Empty]);
    assert_eq!(plan.tile_map(1, 0).unwrap().tile(rows - 1, 0), Tile::Empty);
}
