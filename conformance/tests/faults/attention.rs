//! The operations of attention. Their sizes are fixed, and give several tiles each way.

use hashaccel::*;

use crate::operation::{Entries, Operation};

const QUERIES: usize = 70;
const KEYS: usize = 1100;
const Q: [usize; 4] = [1, 2, QUERIES, 8];
const KV: [usize; 4] = [1, 1, KEYS, 8];
const BIAS: [usize; 4] = [1, 1, 1, KEYS];

struct Inputs {
    q: Vec<f32>,
    kv: Vec<f32>,
    bias: Vec<f32>,
    dbias: Vec<f32>,
    keep: Vec<bool>,
    pages: Vec<i32>,
}

impl Inputs {
    fn new(_: &Stream, _: u32) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let [q, kv, bias, dbias] = [Q, KV, BIAS, BIAS]
            .map(|shape| Vec::from_iter((0..shape.iter().product()).map(|_: usize| random.f32())));
        let keep = (0..QUERIES * KEYS).map(|pair| pair % KEYS % 11 == pair / KEYS % 2).collect();
        Self { q, kv, bias, dbias, keep, pages: (0..KEYS as i32).rev().collect() }
    }

    fn attention(&self) -> Attention<'_, f32> {
        let kv = Tensor::new(&self.kv, KV);
        Attention::new(Tensor::new(&self.q, Q), kv, kv)
    }

    fn dense_mask(&self) -> Mask<'_> {
        Mask::new().keep(Tensor::new(&self.keep, [QUERIES, KEYS]))
    }
}

fn window() -> Mask<'static> {
    Mask::new().window(Some(99), Some(0)).offset(Offset::BottomRight)
}

fn with_result(on: &Stream, rows: u32) -> (Inputs, Attended<f32>) {
    let inputs = Inputs::new(on, rows);
    let attended = inputs.attention().mask(window()).forward_with_stats(on).unwrap();
    (inputs, attended)
}

fn with_plan(on: &Stream, rows: u32) -> (Inputs, Plan) {
    let mut inputs = Inputs::new(on, rows);
    let plan = Plan::new(on, inputs.dense_mask(), Q, KV).unwrap();
    inputs.keep.rotate_left(3);
    (inputs, plan)
}

/// The output that a plan gives.
fn output(on: &Stream, (inputs, plan): &(Inputs, Plan)) -> Entries {
    let out = inputs.attention().plan(plan).forward(on).unwrap();
    (0..).zip(out.iter().map(|number| number.to_bits().into())).collect()
}

pub fn operations() -> Vec<Operation> {
    let update = Operation::on("plan::update", with_plan, output, |on, (inputs, plan)| {
        plan.update(on, inputs.dense_mask(), Q, KV)
    });
    vec![
        Operation { has_entries: false, ..update },
        Operation::asking("plan::new", Inputs::new, |on, it| {
            let plan = Plan::new(on, it.dense_mask(), Q, KV)?;
            Ok((plan.tiles()?.partial, plan.tile_map(0, 0)?.as_bytes().to_vec()))
        }),
        Operation::asking("forward::top_k", Inputs::new, |on, it| {
            let bias = Bias::new().dense(Tensor::new(&it.bias, BIAS));
            it.attention().mask(Mask::new().top_k(40)).bias(bias).forward(on)
        }),
        Operation::asking("forward::paged", Inputs::new, |on, it| {
            let (q, kv) =
                (Tensor::new(&it.q[..16], [1, 2, 1, 8]), Tensor::new(&it.kv, [KEYS, 1, 1, 8]));
            Attention::new(q, kv, kv).paged(Tensor::new(&it.pages, [1, KEYS]), KEYS).forward(on)
        }),
        Operation::asking("backward", with_result, |on, (it, attended)| {
            it.attention().mask(window()).backward(on, &*attended, Tensor::new(&it.q, Q))
        }),
        Operation::asking("backward::bias", with_result, |on, (it, attended)| {
            let Inputs { q, kv, bias, dbias, .. } = it;
            let (q, kv) = (Tensor::new(&*q, Q), Tensor::new(&*kv, KV));
            let bias = Bias::new().dense(Tensor::new(&*bias, BIAS));
            let gradients = Gradients::new().dbias(TensorMut::new(&mut *dbias, BIAS));
            let attention = Attention::new(q, kv, kv).mask(window()).bias(bias);
            attention.backward_into(on, &*attended, q, gradients)?;
            Ok(dbias.iter().map(|number| u64::from(number.to_bits())).sum::<u64>())
        }),
        Operation::asking("reserve_attention", with_result, |on, (it, _)| {
            let Inputs { q, kv, dbias, .. } = it;
            let (q, kv) = (Tensor::new(&*q, Q), Tensor::new(&*kv, KV));
            let attention = Attention::new(q, kv, kv)
                .mask(window())
                .bias(Bias::new().dense(Tensor::new(&it.bias, BIAS)));
            attention.reserve_scratch(on)?;
            attention.reserve_backward_scratch(
                on,
                q,
                &Gradients::new().dbias(TensorMut::new(&mut *dbias, BIAS)),
            )?;
            attention.forward(on)
        }),
        Operation::asking("merge", with_result, |on, (_, part)| {
            merge(on, &*part, &*part).map(|merged| (merged.out, merged.stats))
        }),
    ]
}
