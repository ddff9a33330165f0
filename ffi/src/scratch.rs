//! A stream's scratch.

use crate::boundary::{guard, hashaccel_status, plain_data, write};
use crate::device::{hashaccel_stream, stream_of};

/// The cap of a stream that has none, as a new one does.
pub const HASHACCEL_NO_SCRATCH_CAP: u64 = 0xffff_ffff_ffff_ffff;

/// The scratch of a stream, in bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_scratch_usage {
    /// The size of this struct.
    pub size: u64,
    /// The most that it may take, or HASHACCEL_NO_SCRATCH_CAP.
    pub cap: u64,
    /// What it holds now, reserved or left by earlier calls.
    pub held: u64,
    /// The most that it has held since its cap was last set.
    pub peak: u64,
}

plain_data!(hashaccel_scratch_usage = 32);

/// Limits the memory that calls on the stream work in, frees what is past that, and starts the peak
/// afresh. A call that is short of scratch takes a slower path, with the same results. If none fits,
/// it changes nothing, and its HASHACCEL_OUT_OF_MEMORY names the cap and the bytes needed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_stream_set_scratch_cap(
    stream: *const hashaccel_stream,
    bytes: u64,
) -> hashaccel_status {
    let cap = (bytes != HASHACCEL_NO_SCRATCH_CAP).then_some(bytes);
    // SAFETY: the conventions.
    guard(|| unsafe { stream_of(stream) }?.set_scratch_cap(cap))
}

/// Reports the stream's scratch. It does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_stream_get_scratch_usage(
    stream: *const hashaccel_stream,
    usage: *mut hashaccel_scratch_usage,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let runtime::ScratchUsage { cap, held, peak, .. } = stream_of(stream)?.scratch_usage()?;
        let cap = cap.unwrap_or(HASHACCEL_NO_SCRATCH_CAP);
        write(usage, &hashaccel_scratch_usage { size: 0, cap, held, peak }, "usage")
    })
}
