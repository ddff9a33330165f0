//! Joining results over disjoint sets of keys.

use hashaccel_core::op::Merge;
use hashaccel_core::{DType, Result, Tensor as Resolved, error};

use super::inputs::{FLOATS, MAX_HEAD_SIZE, check_head_size};
use super::scores::check_sizes;
use super::strided::Usage;
use super::{Attended, AttendedView, Float, Outputs, RawAttended, RawOutputs};
use crate::call::Call;
use crate::{Place, Stream};

/// Joins two results of the same queries over disjoint sets of keys into the result over both.
///
/// The parts may be of different types, and the result is like `a`. A row whose sum is zero adds
/// nothing, whatever else it holds. Give [sinks](crate::Attention::sinks) to only one of the parts.
///
/// ```
/// use hashaccel::{Attention, Device, Tensor, merge};
///
/// let device = Device::auto()?;
/// let (q, k) = (Tensor::new(&[0f32], [1, 1]), Tensor::new(&[0f32; 2], [2, 1]));
/// let near = Attention::new(q, k, Tensor::new(&[1f32, 2.0], [2, 1])).forward_with_stats(&device)?;
/// let far = Attention::new(q, k, Tensor::new(&[3f32, 6.0], [2, 1])).forward_with_stats(&device)?;
/// assert!((merge(&device, &near, &far)?.out[0] - 3.0).abs() < 1e-5);
/// # Ok::<(), hashaccel::Error>(())
/// ```
pub fn merge<'a, T: Float, P: Place, U: Float, Q: Place>(
    stream: &impl AsRef<Stream>,
    a: impl Into<AttendedView<'a, T, P>>,
    b: impl Into<AttendedView<'a, U, Q>>,
) -> Result<Attended<T, P>> {
    let (stream, a, b) = (stream.as_ref(), a.into().0, b.into().0);
    a.out.locate("a.out")?;
    // SAFETY: the outputs were just made.
    let fill = |outputs: RawOutputs<'_>| unsafe { raw_merge(stream, Some(a), b, outputs) };
    Attended::filled_by(stream, a.out.shape, Usage::Write, fill)
}

/// Like [`merge`], into the caller's arrays, whose output may be of any float type.
pub fn merge_into<'a, T: Float, P: Place, U: Float, Q: Place>(
    stream: &impl AsRef<Stream>,
    a: impl Into<AttendedView<'a, T, P>>,
    b: impl Into<AttendedView<'a, U, Q>>,
    outputs: impl Into<Outputs<'a>>,
) -> Result<()> {
    // SAFETY: the outputs came from `Sink`s.
    unsafe { raw_merge(stream.as_ref(), Some(a.into().0), b.into().0, outputs.into().0) }
}

/// Like [`merge`], where `totals` holds the first part, with its statistics, and gets the result.
///
/// Arrays of zeros are the totals of no keys, so any number of parts can be added to them in turn.
/// Keep the totals in `f32`, to round only once.
pub fn merge_in_place<'a, T: Float, P: Place>(
    stream: &impl AsRef<Stream>,
    totals: Outputs<'a>,
    b: impl Into<AttendedView<'a, T, P>>,
) -> Result<()> {
    // SAFETY: the totals came from `Sink`s.
    unsafe { raw_merge(stream.as_ref(), None, b.into().0, totals.0) }
}

/// Without `a`, the outputs hold it.
///
/// # Safety
/// The outputs may be written.
#[doc(hidden)]
pub unsafe fn raw_merge<'a>(
    stream: &'a Stream,
    a: Option<RawAttended<'a>>,
    b: RawAttended<'a>,
    outputs: RawOutputs<'a>,
) -> Result<()> {
    let (name, shape) = a.map_or(("out", outputs.out.shape), |a| ("a.out", a.out.shape));
    check_sizes(name, shape)?;
    check_head_size(name, shape)?;
    let mut call = Call::new(stream);
    let given = a.map(|a| a.add_to(&mut call, ["a.out", "a.stats"], shape, FLOATS)).transpose()?;
    let [b, b_stats] = b.add_to(&mut call, ["b.out", "b.stats"], shape, FLOATS)?;
    let usage = if a.is_some() { Usage::Write } else { Usage::Update };
    let [out, stats, lse] = outputs.add_to(&mut call, shape, FLOATS, usage)?;
    let [a, a_stats] = given.or(stats.is_present().then_some([out, stats])).ok_or_else(|| {
        error!(InvalidArgument, "stats is not given; a merge in place reads it as well as out")
    })?;
    if shape.contains(&0) {
        return Ok(());
    }
    let merge = Merge { a, a_stats, b, b_stats, out, stats, lse, ..merge_of(shape) };
    // SAFETY: the tensors were checked against the sizes.
    call.run(|| unsafe { stream.submit(merge) }.map(drop))
}

/// Sets the elements of a float tensor to zero, by merging two parts that have no keys.
///
/// # Safety
/// The tensor is on the stream's device, has this shape, and may be written.
pub(super) unsafe fn clear(stream: &Stream, tensor: Resolved, shape: [u64; 4]) -> Result<()> {
    if shape.contains(&0) {
        return Ok(());
    }
    let mut call = Call::new(stream);
    let word = call.allocate(4)?;
    // SAFETY: the word is this call's own.
    unsafe { stream.zero(word, 4)? };
    let none = Resolved { address: word, dtype: DType::F32, ..Resolved::ABSENT };
    (0..shape[3]).step_by(MAX_HEAD_SIZE as usize).try_for_each(|first| {
        let out = Resolved { address: tensor.at([0, 0, 0, first as usize]), ..tensor };
        let value_size = (shape[3] - first).min(MAX_HEAD_SIZE);
        let (a, a_stats, b, b_stats) = (none, none, none, none);
        let merge = Merge { a, a_stats, b, b_stats, out, value_size, ..merge_of(shape) };
        // SAFETY: the caller's promise, and the word is freed after the work queued on it.
        unsafe { stream.submit(merge) }.map(drop)
    })
}

fn merge_of([batch, heads, queries, value_size]: [u64; 4]) -> Merge {
    Merge { batch, heads, queries, value_size, ..Default::default() }
}
