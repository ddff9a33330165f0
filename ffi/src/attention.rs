//! Attention: forward, backward and merge.

use hashaccel_core::{Result, ensure};
use runtime::Stream;
use runtime::raw::{
    Masking, RawAttended, RawAttention, RawBias, RawGradients, RawOutputs, RawTensor, raw_merge,
};

use crate::array::hashaccel_tensor;
use crate::boundary::{
    check_flags, flagged, guard, hashaccel_status, optional, plain_data, read, required,
};
use crate::device::{hashaccel_stream, stream_of};
use crate::mask::{hashaccel_mask, read_mask, sized};
use crate::plan::hashaccel_plan;

/// For hashaccel_attention_options.flags: `scale` is given.
pub const HASHACCEL_ATTENTION_SCALE: u32 = 1;
/// For hashaccel_attention_options.flags: backward repeats bit for bit on one device, as forward always
/// does. It may take longer.
pub const HASHACCEL_ATTENTION_DETERMINISTIC: u32 = 2;

/// What is added to each score, after the softcap. Minus infinity masks its pair; any finite bias is
/// only a number.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_bias {
    /// The size of this struct.
    pub size: u64,
    /// HASHACCEL_F32 or the queries' type, broadcast from
    /// [batch or 1, heads or KV heads or 1, queries or 1, keys].
    pub dense: hashaccel_tensor,
    /// HASHACCEL_F32, [heads] or [batch, heads]: adds -slope * |i + offset - j|, with the mask's offset.
    pub alibi_slopes: hashaccel_tensor,
}

/// The inputs of attention. Q, K and V are all f32, all f16 or all bf16, and sums are in f32.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_attention_inputs {
    /// The size of this struct.
    pub size: u64,
    /// [batch, heads, queries, head size], with a head size of 1 to 256.
    pub q: hashaccel_tensor,
    /// [batch or 1, KV heads, keys, head size]. Head h uses KV head h / (heads / KV heads).
    pub k: hashaccel_tensor,
    /// [batch or 1, KV heads, keys, value size], with a value size of 1 to 256.
    pub v: hashaccel_tensor,
    /// The pairs to keep, or NULL.
    pub mask: *const hashaccel_mask,
    /// A compiled mask in its place, or NULL.
    pub plan: *const hashaccel_plan,
    /// What is added to the scores, or NULL.
    pub bias: *const hashaccel_bias,
    /// HASHACCEL_F32, [heads]: a logit, neither scaled nor capped, that joins each row's softmax and has
    /// no value.
    pub sinks: hashaccel_tensor,
    /// HASHACCEL_I32 or HASHACCEL_I64, [batch, columns]: K and V are then
    /// [pages, KV heads, page size, features], and key j is position j % page size of the page in column
    /// j / page size. A page out of range counts as masked, and is a fault if the mask keeps a key in it.
    pub page_table: hashaccel_tensor,
    /// With page_table, the most keys of one entry. By default, all that its columns hold.
    pub paged_keys: u64,
}

/// The options of attention.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_attention_options {
    /// The size of this struct.
    pub size: u64,
    /// Any of HASHACCEL_ATTENTION_SCALE and _DETERMINISTIC.
    pub flags: u32,
    /// The factor on each product of a query and a key. By default, 1 / sqrt(head size).
    pub scale: f32,
    /// Turns each scaled product x into softcap * tanh(x / softcap). Zero for none.
    pub softcap: f32,
    /// Zero.
    pub reserved: u32,
}

/// The outputs of attention. Backward and merge take them too, and pass over `lse`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_attention_outputs {
    /// The size of this struct.
    pub size: u64,
    /// [batch, heads, queries, value size], in the queries' type or HASHACCEL_F32.
    pub out: hashaccel_tensor,
    /// HASHACCEL_F32, [batch, heads, queries, 2], optional as an output: each row's largest score, and
    /// its sum of exp(score - largest). With no key and no sink they are minus infinity and zero.
    pub stats: hashaccel_tensor,
    /// HASHACCEL_F32, [batch, heads, queries], optional: each row's log-sum-exp, in base e.
    pub lse: hashaccel_tensor,
}

/// The gradient that backward takes, and those that it gives.
///
/// Each that it gives is optional, has the shape of its input, and is overwritten. All are in the
/// queries' type or HASHACCEL_F32.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_attention_gradients {
    /// The size of this struct.
    pub size: u64,
    /// The input: the gradient of `out`.
    pub dout: hashaccel_tensor,
    /// The gradient of Q.
    pub dq: hashaccel_tensor,
    /// The gradient of K, which must then have the batch of Q, if only by a stride of 0.
    pub dk: hashaccel_tensor,
    /// The gradient of V, likewise.
    pub dv: hashaccel_tensor,
    /// The gradient of the dense bias, summed over the axes on which its shape broadcasts.
    pub dbias: hashaccel_tensor,
    /// The gradient of the sinks, in HASHACCEL_F32.
    pub dsinks: hashaccel_tensor,
}

plain_data!(
    hashaccel_bias = 248,
    hashaccel_attention_inputs = 640,
    hashaccel_attention_options = 24,
    hashaccel_attention_outputs = 368,
    hashaccel_attention_gradients = 728,
);

impl hashaccel_attention_gradients {
    /// `dout`, and the others. `flags` are those of the options.
    ///
    /// # Safety
    /// The conventions, for as long as the stream is borrowed.
    pub(crate) unsafe fn get<'a>(
        &self,
        flags: u32,
        stream: &'a Stream,
    ) -> Result<(RawTensor<'a>, RawGradients<'a>)> {
        // SAFETY: the caller's promise.
        unsafe {
            let gradients = RawGradients {
                dq: self.dq.get("dq", stream)?,
                dk: self.dk.get("dk", stream)?,
                dv: self.dv.get("dv", stream)?,
                dbias: self.dbias.get("dbias", stream)?,
                dsinks: self.dsinks.get("dsinks", stream)?,
                deterministic: flags & HASHACCEL_ATTENTION_DETERMINISTIC != 0,
            };
            Ok((self.dout.require("dout", stream)?, gradients))
        }
    }
}

/// Reads what forward and backward share, and holds its plan still while `run` has it and the flags.
///
/// # Safety
/// The conventions.
pub(crate) unsafe fn with_attention(
    stream: &Stream,
    inputs: *const hashaccel_attention_inputs,
    options: *const hashaccel_attention_options,
    run: impl FnOnce(RawAttention<'_>, u32) -> Result<()>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let (inputs, options) = (read(inputs, "inputs")?, optional(options, "options")?);
        let known = HASHACCEL_ATTENTION_SCALE | HASHACCEL_ATTENTION_DETERMINISTIC;
        check_flags("options", options.flags, options.reserved, known)?;
        ensure!(
            inputs.mask.is_null() || inputs.plan.is_null(),
            InvalidArgument,
            "both a mask and a plan are given; a plan stands in its mask's place"
        );
        let plan = (!inputs.plan.is_null()).then(|| required(inputs.plan, "plan")).transpose()?;
        let plan = plan.map(|plan| plan.0.read());
        let (bias, k) = (optional(inputs.bias, "bias")?, inputs.k.require("k", stream)?);
        let table = inputs.page_table.get("page_table", stream)?;
        let pages = sized(table, inputs.paged_keys, "paged_keys", "page_table")?;
        let attention = RawAttention {
            q: inputs.q.require("q", stream)?,
            k,
            v: inputs.v.require("v", stream)?,
            masking: match &plan {
                Some(plan) => Masking::Plan(plan),
                None => Masking::Mask(read_mask(inputs.mask, stream)?),
            },
            bias: RawBias {
                dense: bias.dense.get("bias", stream)?,
                alibi_slopes: bias.alibi_slopes.get("alibi_slopes", stream)?,
            },
            scale: flagged(options.flags & HASHACCEL_ATTENTION_SCALE, options.scale, "scale")?,
            softcap: (options.softcap != 0.0).then_some(options.softcap),
            sinks: inputs.sinks.get("sinks", stream)?,
            pages: pages.map(|(table, keys)| match keys {
                0 => (table, table.shape[3].saturating_mul(k.shape[2])),
                keys => (table, keys),
            }),
        };
        run(attention, options.flags)
    }
}

/// # Safety
/// The conventions, for as long as the stream is borrowed.
unsafe fn read_outputs(
    outputs: *const hashaccel_attention_outputs,
    stream: &Stream,
) -> Result<RawOutputs<'_>> {
    // SAFETY: the caller's promise.
    unsafe {
        let outputs = read(outputs, "outputs")?;
        Ok(RawOutputs {
            out: outputs.out.require("out", stream)?,
            stats: outputs.stats.get("stats", stream)?,
            lse: outputs.lse.get("lse", stream)?,
        })
    }
}

/// # Safety
/// The conventions, for `'a`.
unsafe fn read_attended<'a>(
    attended: *const hashaccel_attention_outputs,
    name: &str,
    stream: &'a Stream,
) -> Result<RawAttended<'a>> {
    // SAFETY: the caller's promise.
    unsafe {
        let attended = read(attended, name)?;
        Ok(RawAttended {
            out: attended.out.require(&format!("{name}.out"), stream)?,
            stats: attended.stats.require(&format!("{name}.stats"), stream)?,
        })
    }
}

/// softmax(softcap(scale * q k') + bias) v, over the pairs that the mask keeps. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_attention_forward(
    stream: *const hashaccel_stream,
    inputs: *const hashaccel_attention_inputs,
    options: *const hashaccel_attention_options,
    outputs: *const hashaccel_attention_outputs,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let stream = stream_of(stream)?;
        with_attention(stream, inputs, options, |attention, _| {
            attention.forward(stream, read_outputs(outputs, stream)?)
        })
    })
}

/// The gradients of a call of forward, given its inputs, its options, and its `out` and `stats`. It
/// takes no page table.
///
/// If `attended` is a merge of that result with others, they are the share of this call's keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_attention_backward(
    stream: *const hashaccel_stream,
    inputs: *const hashaccel_attention_inputs,
    options: *const hashaccel_attention_options,
    attended: *const hashaccel_attention_outputs,
    gradients: *const hashaccel_attention_gradients,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let (stream, given) = (stream_of(stream)?, read(gradients, "gradients")?);
        let attended = read_attended(attended, "attended", stream)?;
        with_attention(stream, inputs, options, |attention, flags| {
            let (dout, gradients) = given.get(flags, stream)?;
            attention.backward(stream, attended, dout, gradients)
        })
    })
}

/// Joins two results of the same queries over disjoint sets of keys. Each `out` is of any float type.
///
/// To merge in place, give `outputs` the very `out` and `stats` of `a`. Arrays of zeros are the result of
/// no keys, so any number of parts can be added to them in turn. Give sinks to only one of the parts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_attention_merge(
    stream: *const hashaccel_stream,
    a: *const hashaccel_attention_outputs,
    b: *const hashaccel_attention_outputs,
    outputs: *const hashaccel_attention_outputs,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let stream = stream_of(stream)?;
        let tensors = |it: hashaccel_attention_outputs| [it.out, it.stats];
        let (first, result) = (tensors(read(a, "a")?), tensors(read(outputs, "outputs")?));
        let is_apart = bytemuck::bytes_of(&first) != bytemuck::bytes_of(&result);
        let a = is_apart.then(|| read_attended(a, "a", stream)).transpose()?;
        raw_merge(stream, a, read_attended(b, "b", stream)?, read_outputs(outputs, stream)?)
    })
}
