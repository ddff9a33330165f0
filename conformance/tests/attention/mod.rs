//! Attention's arguments, and the typed interface around them.

mod typed;

use hashaccel::*;

use super::{cpu, fails, invalid};

/// A tensor of any shape, over one element.
fn zeros<const N: usize>(shape: [usize; N]) -> Tensor<'static, f32> {
    Tensor::strided(&[0.0], shape, [0; N], 0)
}

#[test]
fn bad_tensors_are_named() {
    let device = cpu();
    let run = |q, k, v| Attention::new(q, k, v).forward(&device);
    let (q, kv) = (zeros([2, 4, 3, 8]), zeros([2, 2, 5, 8]));
    assert_eq!(run(q, kv, kv).unwrap(), [0.0; 192]);
    invalid(run(zeros([2, 3, 3, 8]), kv, kv), "3 heads, which is not a multiple of the 2");
    invalid(run(q, zeros([2, 0, 5, 8]), kv), "not a multiple of the 0");
    invalid(run(zeros([3, 4, 3, 8]), kv, kv), "k has a batch of 2");
    invalid(run(q, zeros([2, 2, 5, 7]), kv), "k has a head size of 7, but q has 8");
    invalid(run(q, kv, zeros([2, 2, 4, 8])), "v has shape [2, 2, 4, 8]");
    invalid(run(q, kv, zeros([2, 2, 5, 257])), "v has a head size of 257; it must be 1 to 256");
    invalid(run(zeros([2, 4, 3, 0]), kv, kv), "q has a head size of 0");
    fails(run(zeros([2, 4, 1 << 31, 8]), kv, kv), ErrorKind::Unsupported, "under 2^31");
    let huge = (1 << 31) - 2;
    fails(run(zeros([2, huge, huge, 8]), kv, kv), ErrorKind::OutOfMemory, "an output of shape");

    let data = [0f32; 10];
    invalid(
        run(Tensor::new(&data, [1, 8]), zeros([8]), zeros([8])),
        "has 40 bytes, or 10 elements",
    );
    for (strides, start) in
        [([3, 1], 0), ([-1, 1], 0), ([0, 1], 3), ([isize::MAX, isize::MIN], usize::MAX)]
    {
        invalid(
            run(Tensor::strided(&data, [2, 8], strides, start), zeros([8]), zeros([8])),
            "of an array of 10",
        );
    }
}

#[test]
fn a_bad_output_is_left_alone() {
    let (device, mut out) = (cpu(), [9f32; 6]);
    let attention = Attention::new(zeros([2, 3]), zeros([4, 3]), zeros([4, 3]));
    invalid(
        attention.forward_into(&device, TensorMut::new(&mut out, [3, 2])),
        "it must be [1, 1, 2, 3]",
    );
    for strides in [[0, 1], [2, 1], [1, 1]] {
        invalid(
            attention.forward_into(&device, TensorMut::strided(&mut out, [2, 3], strides, 0)),
            "may overlap",
        );
    }
    invalid(
        attention.scale(f32::NAN).forward_into(&device, TensorMut::new(&mut out, [2, 3])),
        "scale is NaN",
    );
    invalid(
        attention.forward_into(&device, TensorMut::new(&mut [f16::ZERO; 6], [2, 3])),
        "out is f16; it must be f32",
    );
    assert_eq!(out, [9.0; 6]);
}

#[test]
fn bad_masks_and_biases_are_named() {
    let device = cpu();
    let (q, kv) = (zeros([2, 4, 3, 8]), zeros([2, 2, 5, 8]));
    let attention = Attention::new(q, kv, kv);
    let masked = |mask| attention.mask(mask).forward(&device);
    invalid(masked(Mask::new().causal()), "3 queries and 5 keys needs an offset");
    invalid(masked(Mask::new().window(Some(1), None)), "needs an offset");
    let square = Attention::new(kv, kv, kv).mask(Mask::new().causal().kv_lengths(&[1, 2]));
    invalid(square.forward(&device), "with lengths, needs an offset");
    invalid(
        masked(Mask::new().q_lengths(&[1, 2, 3])),
        "q_lengths has shape [3]; it must be [2 or 1]",
    );
    invalid(masked(Mask::new().kv_lengths(&[5i64, 6])), "kv_lengths[1] is 6; it must be 0 to 5");
    invalid(masked(Mask::new().segments(&[0; 3], &[0; 4])), "kv_segments has shape [1, 4]");
    let keep = Tensor::new(&[true; 15], [3, 1, 5]);
    invalid(
        masked(Mask::new().keep(keep)),
        "keep has shape [1, 3, 1, 5], which does not broadcast",
    );
    invalid(masked(Mask::new().spans(&[0; 5], &[0; 4])), "span_ends has shape [1, 1, 1, 4]");
    invalid(
        masked(Mask::new().spans(&[0; 4], &[0; 4])),
        "span_starts has shape [1, 4]; it must be [2 or 1, 5]",
    );
    let per_pair = Tensor::new(&[0; 30], [2, 1, 3, 5]);
    invalid(masked(Mask::new().spans(per_pair, per_pair)), "span_starts has shape [2, 1, 3, 5]");
    invalid(
        masked(Mask::new().keep_bits(Tensor::new(&[0; 5], [5]))),
        "keep_bits has 5 bytes in a row; it must have 1",
    );
    invalid(masked(Mask::new().key_starts(&[0])), "neither keep nor keep_bits");
    let blocks = Tensor::new(&[true; 4], [2, 2]);
    invalid(
        masked(Mask::new().blocks(blocks, [2, 2])),
        "blocks has shape [1, 1, 2, 2], which does not broadcast from [2 or 1, 4 or 2 or 1, 2 or 1, 3 or 1]",
    );
    invalid(masked(Mask::new().blocks(blocks, [2, 0])), "both must be at least 1");
    invalid(masked(Mask::new().top_k(2)), "top_k has nothing to choose by");
    invalid(masked(Mask::new().top_k_by(2, zeros([4]))), "top_k_bias has shape [1, 1, 1, 4]");

    let biased = |bias| attention.bias(bias).forward(&device);
    invalid(biased(Bias::new().dense(zeros([5, 3]))), "[2 or 1, 4 or 2 or 1, 3 or 1, 5 or 1]");
    invalid(biased(Bias::new().dense(Tensor::new(&[bf16::ZERO; 5], [5]))), "bias is bf16");
    invalid(
        biased(Bias::new().alibi(&[1.0; 4])),
        "ALiBi over 3 queries and 5 keys needs an offset",
    );
    let sloped =
        attention.mask(Mask::new().offset(Offset::TopLeft)).bias(Bias::new().alibi(&[1.0; 2]));
    invalid(sloped.forward(&device), "alibi_slopes has shape [1, 2]; it must be [2 or 1, 4]");
    invalid(attention.sinks(&[0.0; 2]).forward(&device), "sinks has shape [2]; it must be [4]");
    for cap in [0.0, -1.0, 1e-40, f32::INFINITY, f32::NAN] {
        invalid(attention.softcap(cap).forward(&device), &format!("softcap is {cap:?}"));
    }
}

#[test]
fn a_plan_serves_only_the_calls_that_it_was_made_for() {
    let device = cpu();
    let (q, kv) = (zeros([2, 4, 3, 8]), zeros([2, 2, 5, 8]));
    let attention = Attention::new(q, kv, kv);
    let planned = |mask, q, k| attention.plan(&Plan::new(&device, mask, q, k)?).forward(&device);
    invalid(
        planned(Mask::new(), q.shape(), [2, 2, 4, 8]),
        "[1, 1, 3, 4], which is too small for the call's [2, 4, 3, 5]",
    );
    invalid(planned(Mask::new(), q.shape(), [2, 2, 6, 8]), "does not broadcast to the call's");
    invalid(planned(Mask::new().q_lengths(&[1, 2, 3]), [3, 4, 3, 8], [3, 2, 5, 8]), "[3, 1, 3, 5]");
    let per_head = Mask::new().keep(Tensor::new(&[true; 3], [3, 1, 1]));
    invalid(planned(per_head, [2, 3, 3, 8], [2, 1, 5, 8]), "[1, 3, 3, 5]");
    invalid(planned(Mask::new().top_k(1), q.shape(), kv.shape()), "as a plan needs");

    let mut plan = Plan::new(&device, Mask::new(), q.shape(), kv.shape()).unwrap();
    invalid(
        attention.plan(&plan).bias(Bias::new().alibi(&[1.0; 4])).forward(&device),
        "needs an offset",
    );
    let mut update = |mask, k| plan.update(&device, mask, q.shape(), k);
    invalid(update(Mask::new(), [2, 2, 6, 8]), "the mask has 6 keys, and the plan was made for 5");
    invalid(update(Mask::new().segments(&[0; 3], &[0; 5]), kv.shape()), "the mask has segments");
    invalid(update(Mask::new().kv_lengths(&[9]), kv.shape()), "kv_lengths[0] is 9");
    assert_eq!(attention.plan(&plan).forward(&device).unwrap(), [0.0; 192]);
    invalid(plan.tile_map(0, 4), "head 4 is not in a plan for 2 entries of 4 heads");

    let with_room = |room| Plan::with_options(&device, Mask::new(), q.shape(), kv.shape(), room);
    invalid(with_room(PlanOptions::new().max_queries(2)), "the mask has 3 queries");
    fails(with_room(PlanOptions::new().max_keys(1 << 31)), ErrorKind::Unsupported, "under 2^31");
    let most = (1 << 31) - 1;
    let vast = PlanOptions::new().max_batch(most).max_queries(most).max_keys(most);
    fails(with_room(vast), ErrorKind::OutOfMemory, "bytes");
}

#[test]
fn a_plan_that_starts_at_one_query_keeps_its_parts_per_key() {
    const MOST: usize = 1 << 15;
    let (device, bias, keep) = (cpu(), [0f32; 16], [true; 16]);
    let room = PlanOptions::new().max_queries(MOST).max_keys(MOST);
    let per_key =
        Mask::new().top_k_by(4, Tensor::new(&bias, [1, 16])).keep(Tensor::new(&keep, [1, 16]));
    let plan =
        |queries| Plan::with_options(&device, per_key, [1, 1, queries, 8], [1, 1, 16, 8], room);
    let [mut from_one, from_two] = [1, 2].map(|queries| plan(queries).unwrap());
    assert_eq!(from_one.tiles().unwrap().bytes, from_two.tiles().unwrap().bytes);
    from_one.update(&device, per_key, [1, 1, MOST, 8], [1, 1, 16, 8]).unwrap();
    let per_pair = Mask::new().keep(Tensor::new(&keep, [2, 8]));
    invalid(from_one.update(&device, per_pair, [1, 1, 2, 8], [1, 1, 8, 8]), "2 rows of keep");
}

#[test]
fn bad_packing_and_pages_are_named() {
    let device = cpu();
    let (packed, batched) = (zeros([1, 2, 6, 8]), zeros([2, 2, 4, 8]));
    let run = |q, kv, mask| Attention::new(q, kv, kv).mask(mask).forward(&device);
    let queries = Mask::new().packed_queries(&[0, 2, 6], 4);
    invalid(run(batched, batched, queries), "q has shape [2, 2, 4, 8]; packed, it must be [1,");
    invalid(
        run(packed, packed, queries.packed_keys(&[0, 6], 6)),
        "k has a batch of 1; it must be that of q, 2",
    );
    invalid(
        run(packed, batched, Mask::new().packed_queries(&[0i32; 0], 4)),
        "it must be [batch + 1]",
    );
    invalid(
        run(packed, batched, Mask::new().packed_queries(&[0, 2, 7], 5)),
        "q_starts[2] is 7; it must be 0 to 6",
    );
    invalid(
        run(packed, batched, Mask::new().packed_queries(&[0, 2, 6], 3)),
        "q_starts[2] is 6, after 2",
    );
    invalid(
        run(packed, batched, queries.q_lengths(&[3, 3])),
        "q_lengths[0] is 3; it must be 0 to 2",
    );
    invalid(run(packed, batched, queries.causal()), "with lengths, needs an offset");
    let plan = Plan::new(&device, queries, packed.shape(), batched.shape()).unwrap();
    let short = Attention::new(zeros([1, 2, 5, 8]), batched, batched).plan(&plan);
    invalid(short.forward(&device), "q has 5 packed positions; it must have the 6");

    // The device sees the fault even though the call, as it is given, has no queries.
    let starts = Buffer::from_slice(&device, &[0, 2, 6]).unwrap();
    invalid(run(packed, batched, Mask::new().packed_queries(&starts, 0)), "q_starts");

    let pages = zeros([3, 2, 4, 8]);
    let attention = Attention::new(batched, pages, pages);
    invalid(attention.paged(&[0, 1], 9).forward(&device), "9 keys in pages of 4 need at least 3");
    invalid(
        attention.paged(Tensor::new(&[0; 3], [3, 1]), 4).forward(&device),
        "page_table has shape [3, 1]",
    );
    invalid(
        attention.paged(&[0, 3], 8).forward(&device),
        "k has 3 pages, and page_table[0, 1] is 3",
    );
    let both = attention.paged(&[0], 4).mask(Mask::new().packed_keys(&[0, 1, 2], 4));
    invalid(both.forward(&device), "both page_table and kv_starts");
    let empty = zeros([3, 2, 0, 8]);
    invalid(
        Attention::new(batched, empty, empty).paged(&[0], 0).forward(&device),
        "pages of 0 keys",
    );
}

#[test]
fn bad_gradients_are_named_and_none_is_written() {
    let (device, mut dq, mut other) = (cpu(), [9f32; 6], [9f32; 4]);
    let (q, kv) = (zeros([2, 1, 3, 1]), zeros([2, 1, 2, 1]));
    let attention = Attention::new(q, kv, kv);
    let attended = attention.forward_with_stats(&device).unwrap();
    invalid(attention.backward(&device, &attended, zeros([3, 1])), "dout has shape [1, 1, 3, 1]");
    let wrong = AttendedView::new(q, zeros([2, 1, 3, 1]));
    invalid(
        attention.backward(&device, wrong, q),
        "stats has shape [2, 1, 3, 1]; it must be [2, 1, 3, 2]",
    );
    let unsupported = |attention: Attention<'_, f32>, text| {
        fails(attention.backward(&device, &attended, q), ErrorKind::Unsupported, text);
    };
    unsupported(attention.paged(&[0], 2), "backward takes no page_table");
    unsupported(Attention::new(q, zeros([2, 1]), zeros([2, 1])), "not summed over the batch");

    let mut run = |attention: Attention<'_, f32>, shape: Option<[usize; 4]>| {
        let gradients = Gradients::new().dq(TensorMut::new(&mut dq, q.shape()));
        let gradients = match shape {
            Some(shape) => gradients.dbias(TensorMut::new(&mut other, shape)),
            None => gradients.dsinks(&mut other),
        };
        attention.backward_into(&device, &attended, q, gradients)
    };
    let biased = |bias| attention.bias(Bias::new().dense(bias));
    invalid(run(attention, None), "the call has no sinks");
    invalid(run(attention.sinks(&[0.0]), None), "dsinks has shape [4]; it must be [1]");
    invalid(run(attention, Some([2, 1, 1, 2])), "the call has no dense bias");
    invalid(
        run(biased(zeros([2])), Some([2, 1, 1, 2])),
        "dbias has shape [2, 1, 1, 2]; it must be [1, 1, 1, 2]",
    );
    fails(
        run(biased(zeros([1])), Some([2, 1, 1, 2])),
        ErrorKind::Unsupported,
        "not summed over the keys",
    );
    assert_eq!((dq, other), ([9.0; 6], [9.0; 4]));
}

#[test]
fn bad_parts_of_a_merge_are_named() {
    let (device, mut out) = (cpu(), [9f32; 6]);
    let part = AttendedView::new(zeros([2, 3]), zeros([2, 2]));
    invalid(
        merge(&device, part, AttendedView::new(zeros([2, 4]), zeros([2, 2]))),
        "b.out has shape [1, 1, 2, 4]",
    );
    invalid(
        merge(&device, AttendedView::new(zeros([2, 3]), zeros([2])), part),
        "a.stats has shape",
    );
    let wide = AttendedView::new(zeros([257]), zeros([2]));
    invalid(merge(&device, wide, wide), "a.out has a head size of 257");
    invalid(
        merge_in_place(&device, TensorMut::new(&mut out, [2, 3]).into(), part),
        "stats is not given",
    );
    let mut lse = [0.0; 3];
    let outputs = Outputs::new(TensorMut::new(&mut out, [2, 3])).lse((&mut lse).into());
    invalid(
        merge_into(&device, part, part, outputs),
        "lse has shape [1, 1, 3]; it must be [1, 1, 2]",
    );
    assert_eq!(out, [9.0; 6]);
}
