//! Which kernels a call of attention runs on.

use std::ffi::c_char;

use hashaccel_core::Text;

use crate::attention::{
    hashaccel_attention_gradients, hashaccel_attention_inputs, hashaccel_attention_options,
    with_attention,
};
use crate::boundary::{guard, hashaccel_status, plain_data, read, write};
use crate::device::{hashaccel_stream, stream_of};

/// The kernels that a call of attention runs on, and why. Each text ends in a zero byte.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_attention_path {
    /// The size of this struct.
    pub size: u64,
    /// On the CPU its instruction set, such as "avx2". On a GPU "portable", "decode", or on tensor
    /// cores "cooperative", "mma" or "hopper". It is "none" if the call has no query, and "unknown"
    /// if a plugin does not say. Later releases may add names, and choose otherwise.
    pub name: [c_char; 32],
    /// Why the call takes this path and no faster one, for people.
    pub reason: [c_char; 256],
}

plain_data!(hashaccel_attention_path = 296);

/// The path that forward takes, or backward if `gradients` is not NULL. Of those, only `dout` counts.
///
/// The inputs are checked and prepared as for that call, so host arrays are copied to a GPU and a mask
/// is planned. No attention is computed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_attention_get_path(
    stream: *const hashaccel_stream,
    inputs: *const hashaccel_attention_inputs,
    options: *const hashaccel_attention_options,
    gradients: *const hashaccel_attention_gradients,
    path: *mut hashaccel_attention_path,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let stream = stream_of(stream)?;
        let given = (!gradients.is_null()).then(|| read(gradients, "gradients")).transpose()?;
        let dout = given.as_ref().map(|given| given.dout.require("dout", stream)).transpose()?;
        with_attention(stream, inputs, options, |attention, _| {
            let found = attention.path(stream, dout)?;
            let name = bytemuck::cast(Text::<32>::new(found.name()));
            let reason = bytemuck::cast(Text::<256>::new(found.reason()));
            write(path, &hashaccel_attention_path { size: 0, name, reason }, "path")
        })
    })
}
