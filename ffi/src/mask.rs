//! Masks.

use hashaccel_core::{Result, ensure, error};
use runtime::raw::{RawMask, RawOffset, RawTensor};
use runtime::{Offset, Stream};

use crate::array::hashaccel_tensor;
use crate::boundary::{check_flags, flagged, optional, plain_data};

/// For hashaccel_mask.flags: keeps j <= i + offset.
pub const HASHACCEL_MASK_CAUSAL: u32 = 1;
/// For hashaccel_mask.flags: keeps j >= i + offset - window_left.
pub const HASHACCEL_MASK_WINDOW_LEFT: u32 = 2;
/// For hashaccel_mask.flags: keeps j <= i + offset + window_right.
pub const HASHACCEL_MASK_WINDOW_RIGHT: u32 = 4;
/// For hashaccel_mask.flags: `top_k` is given.
pub const HASHACCEL_MASK_TOP_K: u32 = 8;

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
    /// Any of HASHACCEL_MASK_CAUSAL, _WINDOW_LEFT, _WINDOW_RIGHT and _TOP_K.
    pub flags: u32,
    /// One of the HASHACCEL_OFFSET_ values. A causal mask, a window and ALiBi need one, unless there
    /// are as many queries as keys, and neither has lengths or is packed.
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
    /// [batch + 1], known elsewhere as cu_seqlens: Q and the tensors like it are
    /// [1, heads, all positions, features], and entry b has the positions from q_starts[b] to
    /// q_starts[b + 1], or the first q_lengths[b] of them. Outputs are left alone outside them.
    pub q_starts: hashaccel_tensor,
    /// The same for K and V. Either may be packed alone.
    pub kv_starts: hashaccel_tensor,
    /// With q_starts, the most queries of one entry. It stands for `queries` in the shape of every other
    /// part and of the bias, since i counts within a sequence.
    pub longest_queries: u64,
    /// The same with kv_starts.
    pub longest_keys: u64,
    /// [batch, queries]: keeps the pairs whose ids are equal and not negative.
    pub q_segments: hashaccel_tensor,
    /// [batch, keys], given together with q_segments.
    pub kv_segments: hashaccel_tensor,
    /// [batch, keys] or [batch, heads or KV heads, 1, keys]: keeps span_starts[j] <= i < span_ends[j].
    pub span_starts: hashaccel_tensor,
    /// Given together with span_starts, in its shape.
    pub span_ends: hashaccel_tensor,
    /// HASHACCEL_BOOL, broadcast from [batch or 1, heads or KV heads or 1, queries or 1, keys].
    pub keep: hashaccel_tensor,
    /// HASHACCEL_U8: like keep, with eight keys in each byte of the last axis, lowest bit first.
    pub keep_bits: hashaccel_tensor,
    /// [batch]: the key, 0 to keys, at which the columns of keep and keep_bits begin, which may then be
    /// any number. They keep every key before it, and none past their last column.
    pub key_starts: hashaccel_tensor,
    /// HASHACCEL_BOOL, broadcast like keep: keeps a pair if [i / block_queries, j / block_keys] is true.
    /// It has just enough rows and columns to cover the pairs.
    pub blocks: hashaccel_tensor,
    /// With blocks, the queries of one: any positive number.
    pub block_queries: u64,
    /// With blocks, the keys of one.
    pub block_keys: u64,
    /// For HASHACCEL_MASK_TOP_K: of the keys that the other parts keep for a query, keeps this many with
    /// the largest bias. Ties go to the higher key. NaN and minus infinity are never kept.
    pub top_k: u64,
    /// What top_k chooses by, in place of the call's dense bias, and broadcast like it. It is not added
    /// to the scores. A plan needs it.
    pub top_k_bias: hashaccel_tensor,
}

plain_data!(hashaccel_mask = 1760);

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
    let known = HASHACCEL_MASK_CAUSAL
        | HASHACCEL_MASK_WINDOW_LEFT
        | HASHACCEL_MASK_WINDOW_RIGHT
        | HASHACCEL_MASK_TOP_K;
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
    let both = |[first, second]: [&hashaccel_tensor; 2], names: [&'static str; 2]| {
        let (first, second) = (get(first, names[0])?, get(second, names[1])?);
        ensure!(
            first.is_some() == second.is_some(),
            InvalidArgument,
            "{} must be given together",
            names.join(" and ")
        );
        Ok(first.zip(second))
    };
    let q_starts = get(&mask.q_starts, "q_starts")?;
    let kv_starts = get(&mask.kv_starts, "kv_starts")?;
    let blocks = get(&mask.blocks, "blocks")?;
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
        q_starts: sized(q_starts, mask.longest_queries, "longest_queries", "q_starts")?,
        kv_starts: sized(kv_starts, mask.longest_keys, "longest_keys", "kv_starts")?,
        segments: both([&mask.q_segments, &mask.kv_segments], ["q_segments", "kv_segments"])?,
        spans: both([&mask.span_starts, &mask.span_ends], ["span_starts", "span_ends"])?,
        keep: get(&mask.keep, "keep")?,
        keep_bits: get(&mask.keep_bits, "keep_bits")?,
        key_starts: get(&mask.key_starts, "key_starts")?,
        blocks: sized(blocks, [mask.block_queries, mask.block_keys], "a block's size", "blocks")?,
        top_k: flagged(mask.flags & HASHACCEL_MASK_TOP_K, mask.top_k, "top_k")?,
        top_k_bias: get(&mask.top_k_bias, "top_k_bias")?,
    })
}

/// A tensor with the size that goes with it. Without the tensor it is a mistake to set the size.
pub fn sized<'a, T: Default + PartialEq>(
    tensor: Option<RawTensor<'a>>,
    size: T,
    size_name: &str,
    name: &str,
) -> Result<Option<(RawTensor<'a>, T)>> {
    ensure!(
        tensor.is_some() || size == T::default(),
        InvalidArgument,
        "{size_name} is set, but {name} is not given"
    );
    Ok(tensor.map(|tensor| (tensor, size)))
}
