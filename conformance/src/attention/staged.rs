//! A problem's arrays in memory, ready to be run any number of times.

use fastrand::Rng;
use hashaccel::raw::{Masking, RawAttention, RawMask, RawOffset, RawTensor};
use hashaccel::{Buffer, Device, ErrorKind, Mask, Plan, Source};
use hashaccel_core::DType;

use super::dense::{Layout, decode, indices};
use super::{Arrangement, Dense, Diagonal, Problem};
use crate::guarded::{FILLER, Guarded, POISON, Place};
use crate::{Outcome, Stop, require};

/// One tensor between its guards.
struct Laid {
    array: Guarded,
    layout: Layout,
    shape: [usize; 4],
    dtype: DType,
}

impl Laid {
    fn raw(&self) -> RawTensor<'_> {
        let Layout { strides, start, .. } = self.layout;
        let packed =
            RawTensor::packed(self.array.raw(), self.dtype, self.shape.map(|size| size as u64));
        RawTensor { strides, start: start as u64, exact: false, ..packed }
    }
}

/// A [`Problem`] whose tensors are in place for a device.
pub struct Staged {
    device: Device,
    /// Q, K, V, the bias, then the mask's arrays in the order of [`Staged::mask`].
    inputs: [Option<Laid>; 10],
    bias_per_head: Option<(Buffer<u8>, DType, [u64; 4])>,
    out: Laid,
    numbers: RawMask<'static>,
    scale: Option<f32>,
}

impl Staged {
    /// Lays out the inputs and a poisoned output.
    pub fn new(
        problem: &Problem,
        device: &Device,
        place: Place,
        arrangement: Arrangement,
    ) -> Outcome<Self> {
        let mut random = match arrangement {
            Arrangement::Packed => None,
            Arrangement::Scattered(seed) => Some(Rng::with_seed(seed)),
        };
        let mut choose = |shape, dtype: DType| match &mut random {
            None => (Layout::packed(shape), 0),
            Some(random) => (Layout::random(shape, random), dtype.bytes() * random.usize(..4)),
        };
        let mask = &problem.mask;
        let (offsets, offset) = match &mask.offset {
            Some(Diagonal::PerEntry(offsets)) => (Some(offsets), None),
            Some(Diagonal::Shared(offset)) => (None, Some(RawOffset::Shared(*offset))),
            None => (None, None),
        };
        let (q_ids, kv_ids) = mask.segments.as_ref().map(|(q, kv)| (q, kv)).unzip();
        let given = [
            Some(&problem.q),
            Some(&problem.k),
            Some(&problem.v),
            problem.bias.as_ref(),
            offsets,
            mask.q_lengths.as_ref(),
            mask.kv_lengths.as_ref(),
            q_ids,
            kv_ids,
            mask.keep.as_ref(),
        ];
        let mut inputs = [const { None }; 10];
        for (input, dense) in inputs.iter_mut().zip(given) {
            let Some(dense @ &Dense { shape, dtype, .. }) = dense else { continue };
            let (layout, shift) = choose(shape, dtype);
            let array = Guarded::input(device, place, &dense.bytes(&layout, FILLER), shift)?;
            *input = Some(Laid { array, layout, shape, dtype });
        }
        let (shape, dtype) = (problem.sizes.out(), problem.out_type);
        let (layout, shift) = choose(shape, dtype);
        let array = Guarded::output(device, place, layout.elements * dtype.bytes(), shift)?;
        Ok(Self {
            device: device.clone(),
            inputs,
            bias_per_head: None,
            out: Laid { array, layout, shape, dtype },
            numbers: RawMask {
                causal: mask.causal,
                left: mask.left,
                right: mask.right,
                offset,
                ..Default::default()
            },
            scale: problem.scale,
        })
    }

    /// Replaces a packed bias that all heads share by a copy for each head, in a buffer. The answer
    /// stays the same, and the host never holds the whole, which can be gigabytes. A device that
    /// cannot hold it skips the case.
    pub fn give_each_head_its_own_bias(&mut self) -> Outcome {
        let Some(shared) = self.inputs[3].take() else { return Ok(()) };
        let (plane, [_, heads, ..]) = (shared.array.read("the bias")?, self.out.shape);
        let too_large = |error: hashaccel::Error| match error.kind() {
            ErrorKind::OutOfMemory | ErrorKind::Unsupported => Stop::Skipped(error.to_string()),
            _ => error.into(),
        };
        let mut copies = Buffer::zeros(&self.device, heads * plane.len()).map_err(too_large)?;
        (0..heads).try_for_each(|head| copies.write(head * plane.len(), &plane))?;
        let shape = [1, heads, shared.shape[2], shared.shape[3]].map(|size| size as u64);
        self.bias_per_head = Some((copies, shared.dtype, shape));
        Ok(())
    }

    /// Compiles the mask.
    pub fn plan(&self) -> hashaccel::Result<Plan> {
        let [q, k, _] = self.qkv().map(|tensor| tensor.shape.map(|size| size as usize));
        Plan::new(&self.device, Mask::from_raw(self.mask()), q, k)
    }

    /// Runs attention from a plan, or else from the mask. With device arrays it does not wait.
    pub fn run(&self, plan: Option<&Plan>) -> hashaccel::Result<()> {
        let [q, k, v] = self.qkv();
        let masking = plan.map_or_else(|| Masking::Mask(self.mask()), Masking::Plan);
        let per_head = self
            .bias_per_head
            .as_ref()
            .map(|(copies, dtype, shape)| RawTensor::packed(copies.into_raw(), *dtype, *shape));
        let attention =
            RawAttention { q, k, v, masking, bias: per_head.or(self.input(3)), scale: self.scale };
        // SAFETY: guarded arrays may be written.
        unsafe { attention.forward(self.device.as_ref(), self.out.raw()) }
    }

    /// Waits for the output, and checks that nothing else was written.
    pub fn output(&self) -> Outcome<Dense> {
        self.inputs
            .iter()
            .flatten()
            .try_for_each(|input| input.array.check_unchanged("an input"))?;
        let Laid { array, layout, shape, dtype } = &self.out;
        let mut bytes = array.read("the output")?;
        let mut take = |index| {
            let element = &mut bytes[layout.at(index) * dtype.bytes()..][..dtype.bytes()];
            let value = decode(*dtype, element);
            element.fill(POISON);
            value
        };
        let values = indices(*shape).map(&mut take).collect();
        require!(bytes.iter().all(|&byte| byte == POISON), "a gap in the output was written");
        Ok(Dense { shape: *shape, dtype: *dtype, values })
    }

    fn input(&self, index: usize) -> Option<RawTensor<'_>> {
        self.inputs[index].as_ref().map(Laid::raw)
    }

    fn qkv(&self) -> [RawTensor<'_>; 3] {
        [0, 1, 2].map(|index| self.input(index).expect("Q, K and V are always given"))
    }

    fn mask(&self) -> RawMask<'_> {
        RawMask {
            offset: self.input(4).map(RawOffset::PerEntry).or(self.numbers.offset),
            q_lengths: self.input(5),
            kv_lengths: self.input(6),
            segments: self.input(7).zip(self.input(8)),
            keep: self.input(9),
            ..self.numbers
        }
    }
}
