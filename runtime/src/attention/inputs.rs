//! The inputs that forward and backward share, and every check on them.

use hashaccel_core::op::Attend;
use hashaccel_core::{Address, DType, Handle, MaskShape, Result, Tensor as Resolved, ensure};

use super::plan::PlanMemory;
use super::scores::{Scores, check_sizes};
use super::strided::Usage;
use super::{Plan, RawBias, RawMask, RawTensor};
use crate::Stream;
use crate::call::Call;

pub const MAX_HEAD_SIZE: u64 = 256;
pub const FLOATS: &[DType] = &[DType::F32, DType::F16, DType::BF16];
pub const INTEGERS: &[DType] = &[DType::I64, DType::I32];

/// A mask, compiled or not.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::large_enum_variant, reason = "there is one per call, on the stack")]
#[doc(hidden)]
pub enum Masking<'a> {
    Mask(RawMask<'a>),
    Plan(&'a Plan),
}

/// The fields of [`Attention`](super::Attention).
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct RawAttention<'a> {
    pub q: RawTensor<'a>,
    pub k: RawTensor<'a>,
    pub v: RawTensor<'a>,
    pub masking: Masking<'a>,
    pub bias: RawBias<'a>,
    pub scale: Option<f32>,
    pub softcap: Option<f32>,
    pub sinks: Option<RawTensor<'a>>,
    /// The page table, and the keys of each entry.
    pub pages: Option<(RawTensor<'a>, u64)>,
}

impl<'a> RawAttention<'a> {
    pub fn new(q: RawTensor<'a>, k: RawTensor<'a>, v: RawTensor<'a>) -> Self {
        let (masking, bias) = (Masking::Mask(RawMask::default()), RawBias::default());
        Self { q, k, v, masking, bias, scale: None, softcap: None, sinks: None, pages: None }
    }

    pub(super) fn out_shape(&self) -> [u64; 4] {
        let [batch, heads, queries, _] = self.q.shape;
        [batch, heads, queries, self.v.shape[3]]
    }

    /// The types of a bias, an output or a gradient.
    pub(super) fn own_or_f32(&self) -> &'static [DType] {
        match self.q.dtype {
            DType::F16 => &[DType::F16, DType::F32],
            DType::BF16 => &[DType::BF16, DType::F32],
            _ => &[DType::F32],
        }
    }

    /// Checks Q, K and V against each other and against a plan, and gives the call's sizes.
    pub(super) fn check(&self, stream: &Stream) -> Result<Scores> {
        let Self { q, k, v, .. } = self;
        q.check_type("q", FLOATS)?;
        ensure!(
            k.dtype == q.dtype && v.dtype == q.dtype,
            InvalidArgument,
            "q, k and v are {:?}, {:?} and {:?}; they must be of one type",
            q.dtype,
            k.dtype,
            v.dtype
        );
        let packing = match &self.masking {
            Masking::Mask(mask) => mask.packing()?,
            Masking::Plan(plan) => plan.packing()?,
        };
        let mut unpaged = k.shape;
        if let Some((_, keys)) = self.pages {
            ensure!(
                packing[1].is_none(),
                InvalidArgument,
                "both page_table and kv_starts are given; paged keys take kv_lengths instead"
            );
            check_sizes("k", k.shape)?;
            [unpaged[0], unpaged[2]] = [1, keys];
        }
        let scores = Scores::new(q.shape, unpaged, packing)?;
        for (name, tensor) in [("q", q), ("k", k), ("v", v)] {
            check_head_size(name, tensor.shape)?;
            tensor.locate(name)?;
        }
        ensure!(
            k.shape[3] == q.shape[3],
            InvalidArgument,
            "k has a head size of {}, but q has {}",
            k.shape[3],
            q.shape[3]
        );
        ensure!(
            v.shape[..3] == k.shape[..3],
            InvalidArgument,
            "v has shape {:?}, but k has {:?}; only the last size may differ",
            v.shape,
            k.shape
        );
        if let Masking::Plan(plan) = self.masking {
            plan.check_serves(stream, &scores)?;
        }
        Ok(scores)
    }

    /// Checks the other inputs, adds them all to a call, and gives the operation, with no plan or output.
    pub(super) fn add_to(&self, call: &mut Call<'a>, scores: &Scores) -> Result<Attend> {
        let Scores { batch, heads, kv_heads, queries, keys, q_rows, kv_rows } = *scores;
        let (head_size, value_size) = (self.q.shape[3], self.v.shape[3]);
        let scale = self.scale.unwrap_or((1.0 / (head_size as f64).sqrt()) as f32);
        ensure!(scale.is_finite(), InvalidArgument, "scale is {scale}; it must be finite");
        if let Some(cap) = self.softcap {
            ensure!(
                cap.is_normal() && cap > 0.0,
                InvalidArgument,
                "softcap is {cap:?}; it must be finite, and at least {:e}",
                f32::MIN_POSITIVE
            );
        }
        let mut attend = Attend {
            batch,
            heads,
            kv_heads,
            queries,
            keys,
            head_size,
            value_size,
            scale,
            softcap: self.softcap.unwrap_or(0.0),
            flags: q_rows.map_or(0, |_| Attend::PACKED_QUERIES)
                | kv_rows.map_or(0, |_| Attend::PACKED_KEYS),
            bias: self.add_bias(call, scores)?,
            ..Default::default()
        };
        if let Some(sinks) = self.sinks {
            attend.sinks =
                sinks.add_exactly(call, "sinks", &[heads], &[DType::F32], Usage::Read)?;
        }
        if let Some((table, _)) = self.pages {
            [attend.pages, _, attend.page_size, _] = self.k.shape;
            attend.page_table = add_page_table(call, table, scores, attend.page_size)?;
        }
        attend.q = self.q.add_to(call, "q", Usage::Read)?;
        attend.k = self.k.add_to(call, "k", Usage::Read)?;
        attend.v = self.v.add_to(call, "v", Usage::Read)?;
        Ok(attend)
    }

    fn add_bias(&self, call: &mut Call<'a>, scores: &Scores) -> Result<hashaccel_core::Bias> {
        let mut bias = hashaccel_core::Bias::NONE;
        if let Some(dense) = self.bias.dense {
            dense.check_type("bias", self.own_or_f32())?;
            bias.heads = scores.broadcast("bias", &dense)?[1];
            bias.dense = dense.add_to(call, "bias", Usage::Read)?;
        }
        if let Some(slopes) = self.bias.alibi_slopes {
            match &self.masking {
                Masking::Mask(mask) => mask.diagonal(),
                Masking::Plan(plan) => plan.built()?.diagonal,
            }
            .require("ALiBi", scores)?;
            slopes.check_type("alibi_slopes", &[DType::F32])?;
            slopes.check_per_entry("alibi_slopes", scores.batch, scores.heads)?;
            bias.alibi_slopes = slopes.add_last_axes(call, "alibi_slopes", 2, Usage::Read)?;
        }
        Ok(bias)
    }

    /// Adds the mask's arrays to a call that already has the inputs of `attend`.
    pub(super) fn add_masking(
        &self,
        call: &mut Call<'a>,
        scores: &Scores,
        attend: &Attend,
    ) -> Result<Planning> {
        Ok(match &self.masking {
            Masking::Plan(plan) => Planning::Done(plan.memory.handle),
            Masking::Mask(mask) => {
                let bias = self.bias.dense.map(|dense| (attend.bias.dense, dense.distinct_shape()));
                let (shape, mask) = mask.add_to(call, scores, bias)?;
                // With no queries, the plan is still built, for the faults in the lengths.
                if scores.has_no_matrix() {
                    Planning::Done(0)
                } else {
                    Planning::Needed(shape, mask)
                }
            }
        })
    }
}

/// A call's plan, or what it will be made from.
#[expect(clippy::large_enum_variant, reason = "there is one per call, on the stack")]
pub enum Planning {
    /// Zero if the call has no matrix.
    Done(Handle),
    Needed(MaskShape, hashaccel_core::Mask),
}

impl Planning {
    /// Runs a call whose `submit` takes the plan and, if it `may_fault`, the word for faults.
    pub fn run(
        self,
        call: Call<'_>,
        may_fault: bool,
        submit: impl FnOnce(Handle, Address) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Done(plan) if may_fault => call.run_with_faults(|faults| submit(plan, faults)),
            Self::Done(plan) => call.run(|| submit(plan, 0)),
            Self::Needed(shape, mask) => {
                let (stream, mut plan) = (call.stream(), PlanMemory::new(call.stream(), shape)?);
                call.run_with_faults(|faults| {
                    // SAFETY: the mask was checked, and the plan was made for its shape.
                    unsafe { plan.build(stream, shape, mask, faults)? };
                    submit(plan.handle, faults)
                })
            }
        }
    }
}

fn add_page_table<'a>(
    call: &mut Call<'a>,
    table: RawTensor<'a>,
    scores: &Scores,
    page_size: u64,
) -> Result<Resolved> {
    let (Scores { batch, keys, .. }, columns) = (*scores, table.shape[3]);
    ensure!(page_size > 0, InvalidArgument, "k has pages of 0 keys; a page must have at least 1");
    table.check_type("page_table", INTEGERS)?;
    table.check_per_entry("page_table", batch, columns)?;
    ensure!(
        columns >= keys.div_ceil(page_size),
        InvalidArgument,
        "page_table has {columns} columns; {keys} keys in pages of {page_size} need at least {}",
        keys.div_ceil(page_size)
    );
    table.add_last_axes(call, "page_table", 2, Usage::Read)
}

pub fn check_head_size(name: &str, [.., size]: [u64; 4]) -> Result<()> {
    ensure!(
        (1..=MAX_HEAD_SIZE).contains(&size),
        InvalidArgument,
        "{name} has a head size of {size}; it must be 1 to {MAX_HEAD_SIZE}"
    );
    Ok(())
}
