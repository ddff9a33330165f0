//! Random problems, their answers in plain `f64`, and a run of each on every set of kernels.

use std::ops::Range;
use std::sync::LazyLock;

use fastrand::Rng;
use half::{bf16, f16};
use hashaccel_core::op::{Attend, AttendBackward};
use hashaccel_core::{Bias, DType, Mask, MaskShape, Result, Tensor, plan};

use crate::attention::call::Call;
use crate::attention::kernels::Kernels;
use crate::attention::{OwnedPlan, backward, forward};
use crate::isa::Isa;
use crate::scratch::Spare;
use crate::threads::Threads;

/// Shared, so that each call finds what others left in it.
static SPARE: LazyLock<Spare> = LazyLock::new(Spare::default);

/// A tensor whose axes lie in a random order and direction, with NaN between its elements.
#[derive(Clone)]
pub struct Array {
    pub words: Vec<u32>,
    pub shape: [usize; 4],
    /// Its address counts from the start of `words`.
    within: Tensor,
}

pub fn indices(shape: [usize; 4]) -> impl Iterator<Item = [usize; 4]> {
    let [_, b, c, d] = shape;
    (0..shape.iter().product()).map(move |n| [n / d / c / b, n / d / c % b, n / d % c, n % d])
}

impl Array {
    pub fn new(
        random: &mut Rng,
        dtype: DType,
        shape: [usize; 4],
        mut value: impl FnMut(&mut Rng) -> f32,
    ) -> Self {
        let (mut order, scattered) = ([3, 2, 1, 0], random.u8(..4) == 0);
        random.shuffle(&mut order[usize::from(!scattered)..]);
        let (mut within, mut span) = (Tensor { dtype, ..Tensor::ABSENT }, 1);
        for axis in order.into_iter().filter(|&axis| shape[axis] > 1) {
            within.strides[axis] = span as i64;
            if scattered && random.bool() {
                within.strides[axis] *= -1;
                within.address += ((shape[axis] - 1) * span * dtype.bytes()) as u64;
            }
            span = span * shape[axis] + random.usize(..2);
        }
        let mut array = Self { words: vec![!0; span], shape, within };
        indices(shape).for_each(|index| array.set(index, value(random)));
        array
    }

    pub fn tensor(&mut self) -> Tensor {
        Tensor { address: self.words.as_mut_ptr() as u64 + self.within.address, ..self.within }
    }

    pub fn set(&mut self, index: [usize; 4], value: f32) {
        let (at, words) = (self.within.at(index) as usize, &mut self.words[..]);
        match self.within.dtype {
            DType::F16 => bytemuck::cast_slice_mut(words)[at / 2] = f16::from_f32(value),
            DType::BF16 => bytemuck::cast_slice_mut(words)[at / 2] = bf16::from_f32(value),
            DType::BOOL => bytemuck::cast_slice_mut(words)[at] = value as u8,
            DType::I32 => words[at / 4] = value as i32 as u32,
            _ => words[at / 4] = value.to_bits(),
        }
    }

    pub fn get(&self, index: [usize; 4]) -> f64 {
        let (at, words) = (self.within.at(index) as usize, &self.words[..]);
        match self.within.dtype {
            DType::F16 => bytemuck::cast_slice::<_, f16>(words)[at / 2].into(),
            DType::BF16 => bytemuck::cast_slice::<_, bf16>(words)[at / 2].into(),
            DType::BOOL => bytemuck::cast_slice::<_, u8>(words)[at].into(),
            DType::I32 => (words[at / 4] as i32).into(),
            _ => f32::from_bits(words[at / 4]).into(),
        }
    }
}

fn normal(random: &mut Rng) -> f32 {
    (-2.0 * (1.0 - random.f32()).ln()).sqrt() * (std::f32::consts::TAU * random.f32()).cos()
}

pub struct Case {
    pub q: Array,
    pub k: Array,
    pub v: Array,
    out: Array,
    pub scale: f32,
    softcap: f32,
    /// For ALiBi, as `[1, heads, 1, 1]`.
    slopes: Option<Array>,
    pub bias: Option<Array>,
    pub keep: Option<Array>,
    pub lengths: Option<[Array; 2]>,
    /// The diagonals `j - i` that are kept.
    pub band: Option<Range<i64>>,
}

impl Case {
    pub fn plain(random: &mut Rng, dtype: DType, q: [usize; 4], v: [usize; 4]) -> Self {
        let out = if random.bool() { dtype } else { DType::F32 };
        Self {
            k: Array::new(random, dtype, [v[0], v[1], v[2], q[3]], normal),
            out: Array::new(random, out, [q[0], q[1], q[2], v[3]], |_| f32::NAN),
            scale: (q[3] as f32).powf(-0.5),
            q: Array::new(random, dtype, q, normal),
            v: Array::new(random, dtype, v, normal),
            softcap: 0.0,
            slopes: None,
            bias: None,
            keep: None,
            lengths: None,
            band: None,
        }
    }

    pub fn random(seed: u64, queries: &[usize], keys: &[usize], sizes: &[usize]) -> Self {
        let random = &mut Rng::with_seed(seed);
        let pick = |random: &mut Rng, from: &[usize]| from[random.usize(..from.len())];
        let [batch, kv_heads, group, queries, keys, size, value_size] =
            [&[1, 2], &[1, 2], &[1, 2, 5][..], queries, keys, sizes, sizes]
                .map(|from| pick(random, from));
        let (heads, dtype) =
            (kv_heads * group, [DType::F32, DType::F16, DType::BF16][seed as usize % 3]);
        let mut case = Self::plain(
            random,
            dtype,
            [batch, heads, queries, size],
            [batch, kv_heads, keys, value_size],
        );
        case.scale *= [1.0, 1.0, -1.0, 0.0, 20.0][random.usize(..5)];
        let dense = |random: &mut Rng| {
            [&[1, batch], &[1, kv_heads, heads][..], &[1, queries], &[keys]]
                .map(|from| pick(random, from))
        };
        if random.bool() {
            let (shape, dtype) = (dense(random), if random.bool() { dtype } else { DType::F32 });
            let value = |random: &mut Rng| {
                if random.u8(..8) == 0 { f32::NEG_INFINITY } else { normal(random) }
            };
            case.bias = Some(Array::new(random, dtype, shape, value));
        }
        if random.bool() {
            let (shape, share) = (dense(random), [0.01, 0.1, 0.9][random.usize(..3)]);
            case.keep = Some(Array::new(random, DType::BOOL, shape, |random| {
                f32::from(random.f32() < share)
            }));
        }
        if random.bool() {
            let lengths = |most| {
                Array::new(random, DType::I32, [batch, 1, 1, 1], |random| {
                    random.usize(..=most) as f32
                })
            };
            case.lengths = Some([queries, keys].map(lengths));
        }
        case.band = random.bool().then(|| -random.i64(0..99)..random.i64(1..=keys as i64 + 1));
        case.softcap = [0.0, 0.0, 0.0, 2.0, 1e6][random.usize(..5)];
        let slope = |random: &mut Rng| random.f32() * 20.0 / (queries + keys) as f32;
        case.slopes =
            random.bool().then(|| Array::new(random, DType::F32, [1, heads, 1, 1], slope));
        case
    }

    /// The bias of a pair, or minus infinity if it is masked.
    pub fn bias_of(&self, [entry, head, query, key]: [usize; 4]) -> f64 {
        let dense = |array: &Array| {
            array.get([entry, head / (self.q.shape[1] / array.shape[1]), query, key])
        };
        let within = |lengths: &Array, at: usize| (at as f64) < lengths.get([entry, 0, 0, 0]);
        let kept = self.keep.as_ref().is_none_or(|keep| dense(keep) != 0.0)
            && self.lengths.as_ref().is_none_or(|[q, kv]| within(q, query) && within(kv, key))
            && self.band.as_ref().is_none_or(|band| band.contains(&(key as i64 - query as i64)));
        if kept { self.bias.as_ref().map_or(0.0, dense) } else { f64::NEG_INFINITY }
    }

    fn reference(&self) -> Vec<f64> {
        let ([batch, heads, queries, size], [_, kv_heads, keys, value_size]) =
            (self.q.shape, self.v.shape);
        let mut out = Vec::new();
        for [entry, head, i, _] in indices([batch, heads, queries, 1]) {
            let kv_head = head / (heads / kv_heads);
            let product = |j| -> f64 {
                (0..size)
                    .map(|x| self.q.get([entry, head, i, x]) * self.k.get([entry, kv_head, j, x]))
                    .sum()
            };
            let kept = (0..keys)
                .map(|j| (j, self.bias_of([entry, head, i, j])))
                .filter(|pair| pair.1 > f64::NEG_INFINITY);
            let slope = self.slopes.as_ref().map_or(0.0, |slopes| slopes.get([0, head, 0, 0]));
            let score = |j| {
                let (product, cap) = (product(j) * f64::from(self.scale), f64::from(self.softcap));
                let capped = if cap == 0.0 { product } else { cap * (product / cap).tanh() };
                capped - slope * i.abs_diff(j) as f64
            };
            let mut scores: Vec<_> = kept.map(|(j, bias)| (j, score(j) + bias)).collect();
            let largest = scores.iter().fold(f64::MIN, |largest, pair| largest.max(pair.1));
            scores.iter_mut().for_each(|pair| pair.1 = (pair.1 - largest).exp());
            let total: f64 = scores.iter().map(|pair| pair.1).sum();
            out.extend((0..value_size).map(|x| {
                scores
                    .iter()
                    .map(|&(j, weight)| weight / total * self.v.get([entry, kv_head, j, x]))
                    .sum::<f64>()
            }));
        }
        out
    }

    pub fn plan(&mut self, threads: &Threads) -> OwnedPlan {
        let mut mask: Mask = bytemuck::Zeroable::zeroed();
        if let Some(band) = &self.band {
            mask.flags = Mask::LEFT | Mask::RIGHT;
            (mask.left, mask.right) = (-band.start as u64, band.end as u64 - 1);
        }
        if let Some([q, kv]) = &mut self.lengths {
            (mask.q_lengths, mask.kv_lengths) = (q.tensor(), kv.tensor());
        }
        mask.keep = self.keep.as_mut().map_or(Tensor::ABSENT, Array::tensor);
        let [keep_batch, heads, keep_queries, _] =
            self.keep.as_ref().map_or([0, 1, 0, 0], |keep| keep.shape.map(|size| size as u64));
        let batch = if self.lengths.is_some() { self.q.shape[0] as u64 } else { keep_batch.max(1) };
        let (queries, keys) = (self.q.shape[2] as u64, self.k.shape[2] as u64);
        let shape = MaskShape {
            batch,
            heads,
            queries,
            keys,
            keep_batch,
            keep_queries,
            keep_heads: keep_batch.min(1) * heads,
            keep_keys: keep_batch.min(1) * keys,
            ..Default::default()
        };
        mask.keep_heads = shape.keep_heads;
        let mut shared = OwnedPlan::new(shape).unwrap();
        let layout = shared.bytes().1;
        let mut alone = vec![0; layout.bytes as usize / 8];
        // SAFETY: the mask has this shape, and its arrays are alive.
        let faults = unsafe {
            [shared.build(&shape, &mask, threads).unwrap(), plan::build(&layout, &mask, &mut alone)]
        };
        assert!(faults == [0; 2] && shared.view() == plan::Plan::new(&layout, &alone));
        shared
    }

    /// The operation, without its outputs.
    pub fn inputs(&mut self) -> Attend {
        let [batch, heads, queries, head_size] = self.q.shape.map(|size| size as u64);
        let [_, kv_heads, keys, value_size] = self.v.shape.map(|size| size as u64);
        let bias = Bias {
            dense: self.bias.as_mut().map_or(Tensor::ABSENT, Array::tensor),
            heads: self.bias.as_ref().map_or(0, |bias| bias.shape[1] as u64),
            alibi_slopes: self.slopes.as_mut().map_or(Tensor::ABSENT, Array::tensor),
        };
        let (q, k, v, scale) = (self.q.tensor(), self.k.tensor(), self.v.tensor(), self.scale);
        Attend {
            batch,
            heads,
            kv_heads,
            queries,
            keys,
            head_size,
            value_size,
            scale,
            softcap: self.softcap,
            q,
            k,
            v,
            bias,
            ..Attend::default()
        }
    }

    /// The output from each set of kernels, after checking that the thread count changes no bit.
    pub fn outputs(&mut self) -> Vec<(String, Array)> {
        let threads = [1, 3].map(|count| Threads::new(count).unwrap());
        let (plan, op) = (self.plan(&threads[1]), self.inputs());
        let mut sets: Vec<(Isa, Option<&Kernels>)> =
            Isa::available().map(|isa| (isa, None)).collect();
        #[cfg(target_arch = "x86_64")]
        if op.q.dtype == DType::BF16 && Isa::available().any(|isa| isa == Isa::Avx512) {
            sets.push((Isa::Avx512, Some(&Kernels::EMULATED_BF16)));
        }
        let run = |(isa, emulated): (Isa, Option<&Kernels>)| {
            let [alone, shared] = threads.each_ref().map(|threads| {
                let mut out = self.out.clone();
                let op = Attend { out: out.tensor(), ..op };
                let mut call = Call::new(&op, plan.view(), isa);
                call.outline.kernels = emulated.unwrap_or(call.kernels);
                // SAFETY: the arrays have these shapes, and are alive.
                unsafe { forward::run(&call, threads, &SPARE) }.unwrap();
                out
            });
            assert!(alone.words == shared.words, "{isa}: the thread count changed the result");
            (emulated.map_or(isa.to_string(), |_| "emulated bf16".into()), alone)
        };
        sets.into_iter().map(run).collect()
    }

    /// Runs forward and then backward. Returns whether that failed, and dQ, dK, dV and any dBias.
    pub fn gradients(
        &mut self,
        isa: Isa,
        threads: &Threads,
        spare: &Spare,
    ) -> (Result<()>, Vec<Array>) {
        let (random, dtype) = (&mut Rng::with_seed(0), self.out.within.dtype);
        let inputs = [&self.q, &self.k, &self.v].into_iter().chain(&self.bias);
        let mut all: Vec<_> =
            inputs.map(|it| Array::new(random, dtype, it.shape, |_| f32::NAN)).collect();
        let shape @ [batch, heads, queries, _] = self.out.shape;
        let (mut out, mut dout) = (self.out.clone(), Array::new(random, dtype, shape, normal));
        let mut stats = Array::new(random, DType::F32, [batch, heads, queries, 2], |_| f32::NAN);
        let inputs = Attend { out: out.tensor(), stats: stats.tensor(), ..self.inputs() };
        let [dbias_batch, dbias_heads, dbias_queries, _] =
            all.get(3).map_or([0; 4], |bias| bias.shape.map(|size| size as u64));
        let [dq, dk, dv, dbias] =
            [0, 1, 2, 3].map(|at| all.get_mut(at).map_or(Tensor::ABSENT, Array::tensor));
        let op = AttendBackward { dout: dout.tensor(), dq, dk, dv, ..Default::default() };
        let op = AttendBackward { dbias, dbias_batch, dbias_heads, dbias_queries, ..op };
        let plan = self.plan(threads);
        // SAFETY: the arrays have these shapes, and are alive.
        unsafe {
            forward::run(&Call::new(&inputs, plan.view(), isa), threads, &SPARE).unwrap();
            (backward::run((&op, &inputs), plan.view(), isa, threads, spare), all)
        }
    }

    pub fn check(&mut self, what: impl std::fmt::Debug) {
        let want = self.reference();
        let tolerance = match self.q.within.dtype {
            DType::F16 => 1e-3,
            DType::BF16 => 8e-3,
            _ => 1e-5,
        };
        for (name, mut out) in self.outputs() {
            let (mut error, mut norm) = (0.0, 0.0);
            for (index, want) in indices(out.shape).zip(&want) {
                error += (out.get(index) - want).powi(2);
                norm += want * want;
                out.set(index, f32::NAN);
            }
            let (error, norm) = (error.sqrt(), norm.sqrt());
            assert!(error <= tolerance * norm, "{what:?}, {name}: off by {error:e} in {norm:e}");
            assert!(out.words == self.out.words, "{what:?}, {name}: wrote between the elements");
        }
    }
}
