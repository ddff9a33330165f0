//! A problem's arrays in memory, ready to be run any number of times.

use hashaccel::raw::{
    Masking, RawAttended, RawAttention, RawBias, RawGradients, RawMask, RawOffset, RawOutputs,
    RawTensor,
};
use hashaccel::{Buffer, Device, Mask, Plan, PlanOptions, Source, Stream};
use hashaccel_core::DType;

use super::laid::{Laid, Layer, skip_if_too_large};
use super::stored::Positions;
use super::{Arrangement, Backward, Dense, Diagonal, GRADIENTS, Gradients, Problem, Sizes};
use crate::Outcome;
use crate::guarded::Place;

/// A [`Problem`] whose tensors are in place for a device.
pub struct Staged {
    layer: Layer,
    /// Where it runs: at first, the device's default stream.
    pub(super) stream: Stream,
    tensors: Vec<Laid>,
    bias_per_head: Option<(Buffer<u8>, DType, [u64; 4])>,
    sizes: Sizes,
    /// Of the queries, and of the keys.
    positions: [Positions; 2],
    numbers: RawMask<'static>,
    block_size: [u64; 2],
    scale: Option<f32>,
    softcap: Option<f32>,
    deterministic: bool,
}

impl Staged {
    /// Lays out the inputs and a poisoned output.
    pub fn new(
        problem: &Problem,
        device: &Device,
        place: Place,
        arrangement: Arrangement,
    ) -> Outcome<Self> {
        let (mask, positions) = (&problem.mask, Positions::of(problem));
        let (offsets, offset) = match &mask.offset {
            Some(Diagonal::PerEntry(offsets)) => (Some(offsets), None),
            Some(Diagonal::Shared(offset)) => (None, Some(RawOffset::Shared(*offset))),
            None => (None, None),
        };
        let q = positions[0].store(&problem.q);
        let [k, v] = [&problem.k, &problem.v].map(|dense| problem.store_keys(dense, &positions[1]));
        let given = [
            ("q", Some(&*q)),
            ("k", Some(&*k)),
            ("v", Some(&*v)),
            ("bias", problem.bias.as_ref()),
            ("alibi_slopes", problem.alibi_slopes.as_ref()),
            ("sinks", problem.sinks.as_ref()),
            ("page_table", problem.pages.as_ref().map(|pages| &pages.table)),
            ("offsets", offsets),
            ("q_lengths", mask.q_lengths.as_ref()),
            ("kv_lengths", mask.kv_lengths.as_ref()),
            ("q_starts", mask.packed_queries.as_ref().map(|packing| &packing.starts)),
            ("kv_starts", mask.packed_keys.as_ref().map(|packing| &packing.starts)),
            ("q_segments", mask.segments.as_ref().map(|ids| &ids.0)),
            ("kv_segments", mask.segments.as_ref().map(|ids| &ids.1)),
            ("span_starts", mask.spans.as_ref().map(|spans| &spans.0)),
            ("span_ends", mask.spans.as_ref().map(|spans| &spans.1)),
            ("keep", mask.keep.as_ref()),
            ("keep_bits", mask.keep_bits.as_ref()),
            ("key_starts", mask.key_starts.as_ref()),
            ("blocks", mask.blocks.as_ref().map(|blocks| &blocks.0)),
            ("top_k_bias", mask.top_k_bias.as_ref()),
        ];
        let mut layer = Layer::new(device, place, arrangement);
        let inputs = given.into_iter().filter_map(|(name, dense)| Some(layer.input(name, dense?)));
        let mut tensors = inputs.collect::<Outcome<Vec<_>>>()?;
        tensors.push(layer.output("out", problem.sizes.out(), problem.out_type, &positions[0])?);
        Ok(Self {
            layer,
            stream: device.as_ref().clone(),
            tensors,
            bias_per_head: None,
            sizes: problem.sizes,
            positions,
            numbers: RawMask {
                causal: mask.causal,
                left: mask.left,
                right: mask.right,
                offset,
                top_k: mask.top_k.map(|k| k as u64),
                ..Default::default()
            },
            block_size: mask
                .blocks
                .as_ref()
                .map_or([0; 2], |(_, size)| size.map(|size| size as u64)),
            scale: problem.scale,
            softcap: problem.softcap,
            deterministic: false,
        })
    }

    /// Has forward write the rows' statistics, their log-sum-exp, or both.
    pub fn add_statistics(&mut self, stats: bool, lse: bool) -> Outcome {
        let [batch, heads, queries, _] = self.sizes.out();
        for (name, width, _) in [("stats", 2, stats), ("lse", 1, lse)].into_iter().filter(|o| o.2) {
            let shape = [batch, heads, queries, width];
            let laid = self.layer.output(name, shape, DType::F32, &self.positions[0])?;
            self.put(laid);
        }
        Ok(())
    }

    /// Lays out what [`run_backward`](Self::run_backward) needs, the statistics included.
    pub fn add_backward(&mut self, problem: &Problem, backward: &Backward) -> Outcome {
        self.add_statistics(self.find("stats").is_none(), false)?;
        self.replace_per_query("dout", &backward.dout)?;
        self.deterministic = backward.deterministic;
        for (which, shape) in problem.gradient_shapes().into_iter().enumerate() {
            let Some(dtype) = backward.wanted[which] else { continue };
            let ([queries, keys], plain) = (&self.positions, &Positions::default());
            let positions = [queries, keys, keys, plain, plain][which];
            let laid = self.layer.output(GRADIENTS[which], shape, dtype, positions)?;
            self.put(laid);
        }
        Ok(())
    }

    /// Gives backward this `out`, `stats` or `dout`.
    pub(super) fn replace_per_query(&mut self, name: &'static str, dense: &Dense) -> Outcome {
        let laid = self.layer.input(name, &self.positions[0].store(dense))?;
        self.put(laid);
        Ok(())
    }

    /// Replaces a packed bias that all heads share by a copy for each head, in a buffer. The answer
    /// stays the same, and the host never holds the whole, which can be gigabytes. A device that
    /// cannot hold it skips the case.
    pub fn give_each_head_its_own_bias(&mut self) -> Outcome {
        let Some(shared) = self.find("bias") else { return Ok(()) };
        let (plane, RawTensor { dtype, mut shape, .. }) = (shared.bytes()?, shared.raw());
        let heads = self.sizes.heads;
        let mut copies =
            Buffer::zeros(&self.layer.device, heads * plane.len()).map_err(skip_if_too_large)?;
        (0..heads).try_for_each(|head| copies.write(head * plane.len(), &plane))?;
        shape[1] = heads as u64;
        self.tensors.retain(|laid| laid.name != "bias");
        self.bias_per_head = Some((copies, dtype, shape));
        Ok(())
    }

    /// Compiles the mask.
    pub fn plan(&self) -> hashaccel::Result<Plan> {
        let (mask, q, k) = self.planned();
        Plan::new(&self.layer.device, mask, q, k)
    }

    /// Compiles the mask into a plan with room for more.
    pub fn plan_with(&self, options: PlanOptions) -> hashaccel::Result<Plan> {
        let (mask, q, k) = self.planned();
        Plan::with_options(&self.layer.device, mask, q, k, options)
    }

    /// Compiles the mask in the place of a plan's own.
    pub fn update(&self, plan: &mut Plan) -> hashaccel::Result<()> {
        let (mask, q, k) = self.planned();
        plan.update(&self.layer.device, mask, q, k)
    }

    /// Runs forward from a plan, or else from the mask. With device arrays it does not wait.
    pub fn run(&self, plan: Option<&Plan>) -> hashaccel::Result<()> {
        let lse = self.find("lse").map(Laid::raw_per_row);
        let outputs = RawOutputs { out: self.required("out"), stats: self.raw("stats"), lse };
        // SAFETY: laid tensors may be written.
        unsafe { self.attention(plan).forward(&self.stream, outputs) }
    }

    /// Runs backward likewise, from what forward wrote.
    pub fn run_backward(&self, plan: Option<&Plan>) -> hashaccel::Result<()> {
        let (attention, gradients) = self.backward(plan);
        let attended = RawAttended { out: self.required("out"), stats: self.required("stats") };
        // SAFETY: laid tensors may be written.
        unsafe { attention.backward(&self.stream, attended, self.required("dout"), gradients) }
    }

    /// Sizes or reserves the scratch of forward, or of backward.
    pub(super) fn scratch(
        &self,
        plan: Option<&Plan>,
        is_backward: bool,
        reserve: bool,
    ) -> hashaccel::Result<u64> {
        if !is_backward {
            return self.attention(plan).scratch(&self.stream, None, reserve);
        }
        let (attention, gradients) = self.backward(plan);
        attention.scratch(&self.stream, Some((self.required("dout"), gradients)), reserve)
    }

    fn backward<'a>(&'a self, plan: Option<&'a Plan>) -> (RawAttention<'a>, RawGradients<'a>) {
        let mut attention = self.attention(plan);
        // Gradients are summed over neither the batch of K and V nor the keys of the bias.
        let repeat = |tensor: &mut RawTensor<'_>, axis: usize, size: usize| {
            if tensor.shape[axis] == 1 {
                (tensor.shape[axis], tensor.strides[axis]) = (size as u64, 0);
            }
        };
        if self.find("kv_starts").is_none() {
            repeat(&mut attention.k, 0, self.sizes.batch);
            repeat(&mut attention.v, 0, self.sizes.batch);
        }
        attention.bias.dense.iter_mut().for_each(|bias| repeat(bias, 3, self.sizes.keys));

        let [dq, dk, dv, dbias, dsinks] = GRADIENTS.map(|name| self.raw(name));
        (attention, RawGradients { dq, dk, dv, dbias, dsinks, deterministic: self.deterministic })
    }

    /// Waits for the output, and checks that nothing else was written.
    pub fn output(&self) -> Outcome<Dense> {
        self.tensors.iter().try_for_each(Laid::check_input)?;
        self.find("out").expect("there is always an output").read()
    }

    /// Waits for the statistics and the log-sum-exp, if they were asked for.
    pub fn statistics(&self) -> Outcome<[Option<Dense>; 2]> {
        Ok([self.read("stats")?, self.read("lse")?])
    }

    /// Waits for the gradients, and checks that nothing else was written.
    pub fn gradients(&self) -> Outcome<Gradients> {
        self.tensors.iter().try_for_each(Laid::check_input)?;
        let [dq, dk, dv, dbias, dsinks] = GRADIENTS.map(|name| self.read(name));
        Ok([dq?, dk?, dv?, dbias?, dsinks?])
    }

    /// The name and the shape of each tensor.
    pub(super) fn shapes(&self) -> impl Iterator<Item = (&'static str, [usize; 4])> {
        self.tensors.iter().map(|laid| (laid.name, laid.shape()))
    }

    fn put(&mut self, laid: Laid) {
        self.tensors.retain(|old| old.name != laid.name);
        self.tensors.push(laid);
    }

    fn find(&self, name: &str) -> Option<&Laid> {
        self.tensors.iter().find(|laid| laid.name == name)
    }

    fn read(&self, name: &str) -> Outcome<Option<Dense>> {
        self.find(name).map(Laid::read).transpose()
    }

    fn raw(&self, name: &str) -> Option<RawTensor<'_>> {
        self.find(name).map(Laid::raw)
    }

    fn required(&self, name: &str) -> RawTensor<'_> {
        self.raw(name).unwrap_or_else(|| panic!("{name} was not laid out"))
    }

    fn attention<'a>(&'a self, plan: Option<&'a Plan>) -> RawAttention<'a> {
        let per_head = self
            .bias_per_head
            .as_ref()
            .map(|(copies, dtype, shape)| RawTensor::packed(copies.into_raw(), *dtype, *shape));
        RawAttention {
            masking: plan.map_or_else(|| Masking::Mask(self.mask()), Masking::Plan),
            bias: RawBias {
                dense: per_head.or(self.raw("bias")),
                alibi_slopes: self.raw("alibi_slopes"),
            },
            scale: self.scale,
            softcap: self.softcap,
            sinks: self.raw("sinks"),
            pages: self.raw("page_table").map(|table| (table, self.sizes.keys as u64)),
            ..RawAttention::new(self.required("q"), self.required("k"), self.required("v"))
        }
    }

    /// The arguments of a plan.
    fn planned(&self) -> (Mask<'_>, [usize; 4], [usize; 4]) {
        let (RawAttention { q, mut k, bias, pages, .. }, mut mask) =
            (self.attention(None), self.mask());
        if let Some((_, keys)) = pages {
            [k.shape[0], k.shape[2]] = [1, keys];
        }
        mask.top_k_bias = mask.top_k.and(mask.top_k_bias.or(bias.dense));
        let [q, k] = [q, k].map(|tensor| tensor.shape.map(|size| size as usize));
        (Mask::from_raw(mask), q, k)
    }

    fn mask(&self) -> RawMask<'_> {
        RawMask {
            offset: self.raw("offsets").map(RawOffset::PerEntry).or(self.numbers.offset),
            q_lengths: self.raw("q_lengths"),
            kv_lengths: self.raw("kv_lengths"),
            q_starts: self.raw("q_starts").map(|starts| (starts, self.sizes.queries as u64)),
            kv_starts: self.raw("kv_starts").map(|starts| (starts, self.sizes.keys as u64)),
            segments: self.raw("q_segments").zip(self.raw("kv_segments")),
            spans: self.raw("span_starts").zip(self.raw("span_ends")),
            keep: self.raw("keep"),
            keep_bits: self.raw("keep_bits"),
            key_starts: self.raw("key_starts"),
            blocks: self.raw("blocks").map(|blocks| (blocks, self.block_size)),
            top_k_bias: self.raw("top_k_bias"),
            ..self.numbers
        }
    }
}
