//! A mask compiled for one device.

use hashaccel_core::op::{BuildPlan, CreatePlan, DestroyPlan};
use hashaccel_core::{
    Address, ErrorKind, Handle, Mask as Resolved, MaskShape, Result, ensure, error,
};

use super::Mask;
use super::scores::{Packed, SIZE_LIMIT, Scores, check_sizes};
use super::sequences::Diagonal;
use crate::Stream;
use crate::call::{Call, check_device};

/// A [`Mask`] compiled for one device: for each tile of queries, the tiles of keys that hold work.
///
/// A call that is given a mask makes a plan itself. Make one yourself to share it between layers and with
/// backward, or to [`update`](Self::update) it at each step. It holds all that it needs, so the mask's
/// arrays may change or go.
///
/// ```
/// use hashaccel::{Attention, Device, Mask, Plan, PlanOptions, Tensor};
///
/// let (device, cache) = (Device::auto()?, [1f32, 3.0, 8.0]);
/// let q = Tensor::new(&[0f32], [1, 1]);
/// let room = PlanOptions::new().max_keys(3);
/// let mut plan = Plan::with_options(&device, Mask::new(), q.shape(), [1, 1, 0, 1], room)?;
/// for (keys, mean) in [(2, 2.0), (3, 4.0)] {
///     let kv = Tensor::new(&cache[..keys], [keys, 1]);
///     plan.update(&device, Mask::new(), q.shape(), kv.shape())?;
///     let out = Attention::new(q, kv, kv).plan(&plan).forward(&device)?;
///     assert!((out[0] - mean).abs() < 1e-5);
/// }
/// # Ok::<(), hashaccel::Error>(())
/// ```
#[derive(Debug)]
pub struct Plan {
    pub(super) memory: PlanMemory,
    /// `None` if the device failed while building it.
    built: Option<Built>,
}

/// What a plan was last built for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Built {
    pub shape: MaskShape,
    pub scores: Scores,
    pub diagonal: Diagonal,
}

/// The room that a [`Plan`] keeps for later [updates](Plan::update). Each size is by default that of its
/// first mask.
///
/// A plan made with options has room for lengths, offsets and packing in every batch entry. For other
/// parts it has room only if the first mask has them, with as many heads. An axis of such a part grows
/// with the batch or the queries if it is as long as they are at first, but a bias of `top_k` with one
/// row stays one per key. So does a `keep`, unless it has [`key_starts`](Mask::key_starts), after which
/// there is room for a column per query. There is none for a larger `top_k`, or for more blocks than
/// those of the first size come to.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct PlanOptions {
    batch: Option<u64>,
    queries: Option<u64>,
    keys: Option<u64>,
}

impl PlanOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most batch entries.
    pub fn max_batch(self, batch: usize) -> Self {
        Self { batch: Some(batch as u64), ..self }
    }

    /// The most queries of one entry.
    pub fn max_queries(self, queries: usize) -> Self {
        Self { queries: Some(queries as u64), ..self }
    }

    /// The most keys of one entry.
    pub fn max_keys(self, keys: usize) -> Self {
        Self { keys: Some(keys as u64), ..self }
    }

    /// The largest mask like the first one.
    fn capacity(&self, first: MaskShape, mask: &Resolved, scores: &Scores) -> Result<MaskShape> {
        let batch = self.batch.unwrap_or(scores.batch);
        let (queries, keys) =
            (self.queries.unwrap_or(first.queries), self.keys.unwrap_or(first.keys));
        check_sizes("the plan's largest call", [batch, scores.heads, queries, keys])?;
        let grown = |heads, size, now, most| if heads != 0 && size == now { most } else { size };
        // Were it otherwise, a plan that starts at a step of decoding would take queries by keys.
        let rows =
            |heads, rows| if rows == 1 { 1 } else { grown(heads, rows, first.queries, queries) };
        Ok(MaskShape {
            batch: batch.max(1),
            queries,
            keys,
            keep_batch: grown(first.keep_heads, first.keep_batch, scores.batch, batch),
            keep_queries: match mask.key_starts.is_present() {
                true => grown(first.keep_heads, first.keep_queries, first.queries, queries),
                false => rows(first.keep_heads, first.keep_queries),
            },
            keep_keys: match mask.key_starts.is_present() {
                true => first.keep_keys.max(queries.next_multiple_of(8)).min(SIZE_LIMIT - 1),
                false => grown(first.keep_heads, first.keep_keys, first.keys, keys),
            },
            block_batch: grown(first.block_heads, first.block_batch, scores.batch, batch),
            top_k_queries: rows(first.top_k_heads, first.top_k_queries),
            ..first
        })
    }
}

impl Plan {
    /// Compiles a mask for calls whose Q and K have these [shapes](crate::Tensor::shape). For
    /// [paged](crate::Attention::paged) keys, `k` is `[batch, KV heads, keys, head size]`.
    pub fn new(
        stream: &impl AsRef<Stream>,
        mask: Mask<'_>,
        q: [usize; 4],
        k: [usize; 4],
    ) -> Result<Self> {
        Compiling::new(stream.as_ref(), mask, q, k)?.into_new_plan(None)
    }

    /// The same, with room to be [updated](Self::update) for larger calls.
    pub fn with_options(
        stream: &impl AsRef<Stream>,
        mask: Mask<'_>,
        q: [usize; 4],
        k: [usize; 4],
        options: PlanOptions,
    ) -> Result<Self> {
        Compiling::new(stream.as_ref(), mask, q, k)?.into_new_plan(Some(options))
    }

    /// Compiles another mask, perhaps for other shapes, in this plan's memory. If the mask's arrays are
    /// buffers, it neither allocates on the device nor waits. Work that is already queued keeps the old mask.
    ///
    /// # Errors
    /// A mask that is larger in any way than the plan has [room](PlanOptions) for is refused, and the plan
    /// stays as it was.
    pub fn update(
        &mut self,
        stream: &impl AsRef<Stream>,
        mask: Mask<'_>,
        q: [usize; 4],
        k: [usize; 4],
    ) -> Result<()> {
        check_device("the plan", self.memory.stream.driver(), stream.as_ref())?;
        Compiling::new(stream.as_ref(), mask, q, k)?.build(self)
    }

    pub(super) fn built(&self) -> Result<&Built> {
        self.built.as_ref().ok_or_else(|| {
            error!(InvalidArgument, "the plan's last update failed on the device; update it again")
        })
    }

    /// How the queries and the keys are packed.
    pub(super) fn packing(&self) -> Result<[Option<Packed>; 2]> {
        let Scores { batch, queries, keys, q_rows, kv_rows, .. } = self.built()?.scores;
        let packed = |rows: Option<u64>, longest| rows.map(|_| Packed { batch, longest });
        Ok([packed(q_rows, queries), packed(kv_rows, keys)])
    }

    pub(super) fn check_serves(&self, stream: &Stream, call: &Scores) -> Result<()> {
        check_device("the plan", self.memory.stream.driver(), stream)?;
        let Built { shape: MaskShape { batch, heads, queries, keys, .. }, scores, .. } =
            *self.built()?;
        let is_small =
            call.queries > queries || call.keys > keys || (call.batch > batch && batch != 1);
        ensure!(
            (call.is_empty()
                || [1, call.batch].contains(&batch)
                    && [1, call.kv_heads, call.heads].contains(&heads))
                && (queries, keys) == (call.queries, call.keys),
            InvalidArgument,
            "the plan is for [batch, heads, queries, keys] = {:?}, which {} the call's {:?}; update it \
             or make another",
            [batch, heads, queries, keys],
            if is_small { "is too small for" } else { "does not broadcast to" },
            [call.batch, call.heads, call.queries, call.keys]
        );
        for (name, planned, given) in
            [("q", scores.q_rows, call.q_rows), ("k", scores.kv_rows, call.kv_rows)]
        {
            let (planned, given) = (planned.unwrap_or(0), given.unwrap_or(0));
            ensure!(
                planned <= given,
                InvalidArgument,
                "{name} has {given} packed positions; it must have the {planned} that the plan is for"
            );
        }
        Ok(())
    }
}

/// A mask that has been checked, on its way into a plan.
struct Compiling<'a> {
    call: Call<'a>,
    mask: Resolved,
    built: Built,
}

impl<'a> Compiling<'a> {
    fn new(stream: &'a Stream, mask: Mask<'a>, q: [usize; 4], k: [usize; 4]) -> Result<Self> {
        let [q, k] = [q, k].map(|shape| shape.map(|size| size as u64));
        let scores = Scores::new(q, k, mask.0.packing()?)?;
        let (mut call, diagonal) = (Call::new(stream), mask.0.diagonal());
        let (shape, mask) = mask.0.add_to(&mut call, &scores, None)?;
        Ok(Self { call, mask, built: Built { shape, scores, diagonal } })
    }

    fn into_new_plan(self, options: Option<PlanOptions>) -> Result<Plan> {
        let Built { shape, scores, .. } = self.built;
        let capacity =
            options.map_or(Ok(shape), |room| room.capacity(shape, &self.mask, &scores))?;
        let mut plan = Plan { memory: PlanMemory::new(self.call.stream(), capacity)?, built: None };
        self.build(&mut plan).map(|()| plan)
    }

    fn build(self, plan: &mut Plan) -> Result<()> {
        let Self { call, mut mask, mut built } = self;
        if built.scores.has_no_matrix() {
            let MaskShape { queries, keys, .. } = built.shape;
            built.shape = MaskShape { batch: 0, heads: 1, queries, keys, ..Default::default() };
            mask = bytemuck::Zeroable::zeroed();
        }
        plan.memory.capacity.check_holds(&built.shape)?;
        let stream = call.stream();
        call.run_with_faults(|faults| {
            let before = plan.built.take();
            // SAFETY: the mask was checked against the shape, and that against the plan's room.
            let result = unsafe { plan.memory.build(stream, built.shape, mask, faults) };
            plan.built = match &result {
                Ok(()) => Some(built),
                Err(error) => before.filter(|_| {
                    matches!(error.kind(), ErrorKind::InvalidArgument | ErrorKind::OutOfMemory)
                }),
            };
            result
        })
    }
}

/// A backend's plan.
#[derive(Debug)]
pub(super) struct PlanMemory {
    pub stream: Stream,
    pub handle: Handle,
    capacity: MaskShape,
}

impl PlanMemory {
    pub fn new(stream: &Stream, capacity: MaskShape) -> Result<Self> {
        // SAFETY: the operation has no addresses, and the sizes were checked.
        let created =
            unsafe { stream.submit(CreatePlan { shape: capacity, ..Default::default() })? };
        Ok(Self { stream: stream.clone(), handle: created.plan, capacity })
    }

    /// # Safety
    /// The mask is valid for the plan's device and for `shape`, which the plan has room for.
    pub unsafe fn build(
        &mut self,
        stream: &Stream,
        shape: MaskShape,
        mask: Resolved,
        faults: Address,
    ) -> Result<()> {
        let build = BuildPlan { plan: self.handle, faults, shape, mask, ..Default::default() };
        // SAFETY: the caller's promise.
        unsafe { stream.submit(build) }.map(drop)
    }
}

impl Drop for PlanMemory {
    fn drop(&mut self) {
        // SAFETY: this is the plan's one owner.
        let _ =
            unsafe { self.stream.submit(DestroyPlan { plan: self.handle, ..Default::default() }) };
    }
}
