//! Attention.

use hashaccel_core::ensure;
use runtime::raw::{Masking, RawAttention, RawBias, RawOutputs};

use crate::array::hashaccel_tensor;
use crate::boundary::{
    check_flags, flagged, guard, hashaccel_status, optional, plain_data, read, required,
};
use crate::device::{hashaccel_stream, stream_of};
use crate::mask::{hashaccel_mask, hashaccel_plan, read_mask};

/// For hashaccel_attention_options.flags: `scale` is given.
pub const HASHACCEL_ATTENTION_SCALE: u32 = 1;

/// What is added to each score. Minus infinity masks its pair; any finite bias is only a number.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_bias {
    /// The size of this struct.
    pub size: u64,
    /// HASHACCEL_F32 or the queries' type, broadcast from
    /// [batch or 1, heads or KV heads or 1, queries or 1, keys].
    pub dense: hashaccel_tensor,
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
}

/// The options of attention.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_attention_options {
    /// The size of this struct.
    pub size: u64,
    /// HASHACCEL_ATTENTION_SCALE, or 0.
    pub flags: u32,
    /// The factor on each product of a query and a key. By default, 1 / sqrt(head size).
    pub scale: f32,
}

/// The outputs of attention.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_attention_outputs {
    /// The size of this struct.
    pub size: u64,
    /// [batch, heads, queries, value size], in the queries' type or HASHACCEL_F32.
    pub out: hashaccel_tensor,
}

plain_data!(
    hashaccel_bias = 128,
    hashaccel_attention_inputs = 392,
    hashaccel_attention_options = 16,
    hashaccel_attention_outputs = 128,
);

/// softmax(scale * q k' + bias) v, over the pairs that the mask keeps. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_attention_forward(
    stream: *const hashaccel_stream,
    inputs: *const hashaccel_attention_inputs,
    options: *const hashaccel_attention_options,
    outputs: *const hashaccel_attention_outputs,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let (stream, inputs) = (stream_of(stream)?, read(inputs, "inputs")?);
        let (options, outputs) = (optional(options, "options")?, read(outputs, "outputs")?);
        check_flags("options", options.flags, 0, HASHACCEL_ATTENTION_SCALE)?;
        ensure!(
            inputs.mask.is_null() || inputs.plan.is_null(),
            InvalidArgument,
            "both a mask and a plan are given; a plan stands in its mask's place"
        );
        let attention = RawAttention {
            q: inputs.q.require("q", stream)?,
            k: inputs.k.require("k", stream)?,
            v: inputs.v.require("v", stream)?,
            masking: match inputs.plan.is_null() {
                true => Masking::Mask(read_mask(inputs.mask, stream)?),
                false => Masking::Plan(&required(inputs.plan, "plan")?.0),
            },
            bias: RawBias {
                dense: optional(inputs.bias, "bias")?.dense.get("bias", stream)?,
                alibi_slopes: None,
            },
            softcap: None,
            sinks: None,
            pages: None,
            scale: flagged(options.flags & HASHACCEL_ATTENTION_SCALE, options.scale, "scale")?,
        };
        attention.forward(
            stream,
            RawOutputs { out: outputs.out.require("out", stream)?, stats: None, lse: None },
        )
    })
}
