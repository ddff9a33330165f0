//! Masks, and the plans compiled from them.

use hashaccel_core::{Result, ensure, error};
use runtime::raw::{RawMask, RawOffset};
use runtime::{Mask, Offset, Plan, Stream};

use crate::array::hashaccel_tensor;
use crate::boundary::{
    check_flags, create, destroy, flagged, guard, hashaccel_status, optional, plain_data, read,
    required, write,
};
use crate::device::{hashaccel_stream, stream_of};

/// For hashaccel_mask.flags: keeps j <= i + offset.
pub const HASHACCEL_MASK_CAUSAL: u32 = 1;
/// For hashaccel_mask.flags: keeps j >= i + offset - window_left.
pub const HASHACCEL_MASK_WINDOW_LEFT: u32 = 2;
/// For hashaccel_mask.flags: keeps j <= i + offset + window_right.
pub const HASHACCEL_MASK_WINDOW_RIGHT: u32 = 4;

/// The offset is 0: the first query is at the first key.
pub const HASHACCEL_OFFSET_TOP_LEFT: u32 = 1;
/// The offset is each entry's KV length minus its query length: the last query is at the last key.
pub const HASHACCEL_OFFSET_BOTTOM_RIGHT: u32 = 2;
/// The offset is hashaccel_mask.offset.
pub const HASHACCEL_OFFSET_NUMBER: u32 = 3;
/// The offsets are hashaccel_mask.offsets.
pub const HASHACCEL_OFFSET_PER_ENTRY: u32 = 4;

/// The pairs of query i and key j to keep: those that all of the given parts keep.
///
/// Integer tensors are HASHACCEL_I64 or HASHACCEL_I32, and their batch may be 1. What is masked has
/// no effect on the output, even NaN, and a query with no key gives zeros.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_mask {
    /// The size of this struct.
    pub size: u64,
    /// Any of HASHACCEL_MASK_CAUSAL, _WINDOW_LEFT and _WINDOW_RIGHT.
    pub flags: u32,
    /// One of the HASHACCEL_OFFSET_ values. Each of the flags needs one, unless there are as many
    /// queries as keys, and no lengths.
    pub offset_kind: u32,
    /// For HASHACCEL_OFFSET_NUMBER.
    pub offset: i64,
    /// For HASHACCEL_MASK_WINDOW_LEFT.
    pub window_left: u64,
    /// For HASHACCEL_MASK_WINDOW_RIGHT.
    pub window_right: u64,
    /// [batch], for HASHACCEL_OFFSET_PER_ENTRY.
    pub offsets: hashaccel_tensor,
    /// [batch]: keeps i < q_lengths. In a buffer, one out of range counts as 0 and is a fault.
    pub q_lengths: hashaccel_tensor,
    /// [batch]: keeps j < kv_lengths, likewise.
    pub kv_lengths: hashaccel_tensor,
    /// [batch, queries]: keeps the pairs whose ids are equal and not negative.
    pub q_segments: hashaccel_tensor,
    /// [batch, keys], given together with q_segments.
    pub kv_segments: hashaccel_tensor,
    /// HASHACCEL_BOOL, broadcast from [batch or 1, heads or KV heads or 1, queries or 1, keys].
    pub keep: hashaccel_tensor,
}

/// A mask compiled for one device, to share between calls. It does not refer to the mask's arrays.
pub struct hashaccel_plan(pub(crate) Plan);

/// The sizes of the calls that a plan is for.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_plan_options {
    /// The size of this struct.
    pub size: u64,
    /// The batch entries.
    pub batch: u64,
    /// The query heads.
    pub heads: u64,
    /// The heads of K and V. By default, as many.
    pub kv_heads: u64,
    /// The queries of each entry.
    pub queries: u64,
    /// The keys of each entry.
    pub keys: u64,
}

/// A count of a plan's tiles. Batch entries and heads that share a mask are counted once.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_plan_info {
    /// The size of this struct.
    pub size: u64,
    /// The queries of one tile, which depend on the device and the release.
    pub tile_queries: u64,
    /// The keys of one tile, likewise.
    pub tile_keys: u64,
    /// The tiles that keep no pair, and are never loaded.
    pub empty_tiles: u64,
    /// The tiles in which each pair is tested.
    pub partial_tiles: u64,
    /// The tiles that need no test.
    pub full_tiles: u64,
    /// The bytes of device memory that the plan owns.
    pub bytes: u64,
}

plain_data!(hashaccel_mask = 760, hashaccel_plan_options = 48, hashaccel_plan_info = 56);

/// Reads a mask, which keeps everything if it is null.
///
/// # Safety
/// The conventions, for `'a`.
pub unsafe fn read_mask<'a>(
    mask: *const hashaccel_mask,
    stream: &'a Stream,
) -> Result<RawMask<'a>> {
    // SAFETY: the caller's promise.
    let mask = unsafe { optional(mask, "mask")? };
    // SAFETY: the caller's promise.
    let get = |tensor: &hashaccel_tensor, name| unsafe { tensor.get(name, stream) };
    let known = HASHACCEL_MASK_CAUSAL | HASHACCEL_MASK_WINDOW_LEFT | HASHACCEL_MASK_WINDOW_RIGHT;
    check_flags("mask", mask.flags, 0, known)?;

    let offset = match (mask.offset_kind, mask.offset, get(&mask.offsets, "offsets")?) {
        (0, 0, None) => None,
        (HASHACCEL_OFFSET_TOP_LEFT, 0, None) => Some(RawOffset::Shared(Offset::TopLeft)),
        (HASHACCEL_OFFSET_BOTTOM_RIGHT, 0, None) => Some(RawOffset::Shared(Offset::BottomRight)),
        (HASHACCEL_OFFSET_NUMBER, keys, None) => Some(RawOffset::Shared(Offset::Keys(keys))),
        (HASHACCEL_OFFSET_PER_ENTRY, 0, Some(offsets)) => Some(RawOffset::PerEntry(offsets)),
        (kind, ..) => {
            return Err(error!(
                InvalidArgument,
                "offset_kind is {kind}; it must be 0 to 4, with offset only for NUMBER (3), and \
                 offsets for PER_ENTRY (4) alone"
            ));
        }
    };
    let (q_ids, kv_ids) =
        (get(&mask.q_segments, "q_segments")?, get(&mask.kv_segments, "kv_segments")?);
    ensure!(
        q_ids.is_some() == kv_ids.is_some(),
        InvalidArgument,
        "q_segments and kv_segments must be given together"
    );
    Ok(RawMask {
        causal: mask.flags & HASHACCEL_MASK_CAUSAL != 0,
        left: flagged(mask.flags & HASHACCEL_MASK_WINDOW_LEFT, mask.window_left, "window_left")?,
        right: flagged(
            mask.flags & HASHACCEL_MASK_WINDOW_RIGHT,
            mask.window_right,
            "window_right",
        )?,
        offset,
        q_lengths: get(&mask.q_lengths, "q_lengths")?,
        kv_lengths: get(&mask.kv_lengths, "kv_lengths")?,
        segments: q_ids.zip(kv_ids),
        keep: get(&mask.keep, "keep")?,
        ..Default::default()
    })
}

/// Compiles a mask, or NULL for one that keeps everything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_plan_create(
    stream: *const hashaccel_stream,
    mask: *const hashaccel_mask,
    options: *const hashaccel_plan_options,
    plan: *mut *mut hashaccel_plan,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(plan, || {
            let (stream, sizes) = (stream_of(stream)?, read(options, "options")?);
            let shape =
                |heads: u64, length: u64| [sizes.batch, heads, length, 1].map(|size| size as usize);
            let kv_heads = if sizes.kv_heads == 0 { sizes.heads } else { sizes.kv_heads };
            let (q, k) = (shape(sizes.heads, sizes.queries), shape(kv_heads, sizes.keys));
            Plan::new(stream, Mask::from_raw(read_mask(mask, stream)?), q, k).map(hashaccel_plan)
        })
    }
}

/// Waits for a plan, and counts its tiles.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_plan_get_info(
    stream: *const hashaccel_stream,
    plan: *const hashaccel_plan,
    info: *mut hashaccel_plan_info,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let tiles = required(plan, "plan")?.0.tiles_on(stream_of(stream)?)?;
        let counted = hashaccel_plan_info {
            size: 0,
            tile_queries: tiles.queries,
            tile_keys: tiles.keys,
            empty_tiles: tiles.empty,
            partial_tiles: tiles.partial,
            full_tiles: tiles.full,
            bytes: tiles.bytes,
        };
        write(info, &counted, "info")
    })
}

/// Frees a plan once the work queued on it is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_plan_destroy(plan: *mut hashaccel_plan) {
    // SAFETY: the conventions.
    unsafe { destroy(plan) }
}
