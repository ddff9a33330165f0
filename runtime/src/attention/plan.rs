//! A mask compiled for one device.

use hashaccel_core::op::{BuildPlan, CountTiles, CreatePlan, DestroyPlan, InspectPlan};
use hashaccel_core::plan::Layout;
use hashaccel_core::{Address, Handle, MaskShape, Result, ensure};

use super::{Mask, Scores};
use crate::Stream;
use crate::array::zeroed_vec;
use crate::call::{Call, check_device};

/// A [`Mask`] compiled for one device: for each tile of queries, the tiles of keys that hold work.
///
/// A call that is given a mask makes a plan itself. Make one yourself to share it between layers.
/// It holds all that it needs, so the mask's arrays may change or go.
#[derive(Debug)]
pub struct Plan {
    stream: Stream,
    pub(super) handle: Handle,
    shape: MaskShape,
}

/// A count of a [`Plan`]'s tiles. Batch entries and heads that share a mask are counted once.
///
/// Tile sizes depend on the device and the release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tiles {
    /// The queries of one tile.
    pub queries: u64,
    /// The keys of one tile.
    pub keys: u64,
    /// The tiles that keep no pair, and are never loaded.
    pub empty: u64,
    /// The tiles in which each pair is tested.
    pub partial: u64,
    /// The tiles that need no test.
    pub full: u64,
    /// The bytes of device memory that the plan owns.
    pub bytes: u64,
}

impl Plan {
    /// Compiles a mask for calls whose Q and K have these [shapes](crate::Tensor::shape).
    pub fn new(
        stream: &impl AsRef<Stream>,
        mask: Mask<'_>,
        q: [usize; 4],
        k: [usize; 4],
    ) -> Result<Self> {
        let scores = Scores::new(q.map(|size| size as u64), k.map(|size| size as u64))?;
        let mut call = Call::new(stream.as_ref());
        let (shape, mask) = mask.0.add_to(&mut call, &scores)?;
        let plan = Self::unbuilt(call.stream(), shape)?;
        // SAFETY: the mask was checked, and has the plan's shape.
        call.run_with_faults(|faults| unsafe { plan.build(mask, faults) })?;
        Ok(plan)
    }

    /// Waits for the plan, and counts its tiles.
    pub fn tiles(&self) -> Result<Tiles> {
        self.tiles_on(&self.stream)
    }

    #[doc(hidden)]
    pub fn tiles_on(&self, stream: &Stream) -> Result<Tiles> {
        check_device("the plan", self.stream.driver(), stream)?;
        // SAFETY: the plan is alive and built.
        let count =
            unsafe { stream.submit(CountTiles { plan: self.handle, ..Default::default() })? };
        let CountTiles { tile_queries, tile_keys, empty, partial, full, bytes, .. } = count;
        Ok(Tiles { queries: tile_queries, keys: tile_keys, empty, partial, full, bytes })
    }

    /// A copy of the plan's bytes, if its backend has the layout of `hashaccel-core`.
    #[doc(hidden)]
    pub fn inspect(&self) -> Result<(Layout, Vec<u64>)> {
        let inspect = InspectPlan { plan: self.handle, ..Default::default() };
        // SAFETY: the plan is alive and built.
        let InspectPlan { address, layout, .. } = unsafe { self.stream.submit(inspect)? };
        let mut memory = zeroed_vec::<u64>(layout.bytes as usize / 8)?;
        // SAFETY: both ends span the layout's bytes.
        unsafe { self.stream.download(memory.as_mut_ptr().cast(), address, layout.bytes)? };
        Ok((layout, memory))
    }

    pub(super) fn unbuilt(stream: &Stream, shape: MaskShape) -> Result<Self> {
        // SAFETY: the operation has no addresses, and `Scores` checked the sizes.
        let handle = unsafe { stream.submit(CreatePlan { shape, ..Default::default() })? }.plan;
        Ok(Self { stream: stream.clone(), handle, shape })
    }

    /// # Safety
    /// The mask is valid for the plan's device and shape, and nothing else has the plan yet.
    pub(super) unsafe fn build(&self, mask: hashaccel_core::Mask, faults: Address) -> Result<()> {
        let build =
            BuildPlan { plan: self.handle, faults, shape: self.shape, mask, ..Default::default() };
        // SAFETY: the caller's promise.
        unsafe { self.stream.submit(build) }.map(drop)
    }

    pub(super) fn check_serves(&self, stream: &Stream, scores: &Scores) -> Result<()> {
        check_device("the plan", self.stream.driver(), stream)?;
        let MaskShape { batch, heads, queries, keys, .. } = self.shape;
        ensure!(
            [1, scores.batch].contains(&batch)
                && [1, scores.kv_heads, scores.heads].contains(&heads)
                && (queries, keys) == (scores.queries, scores.keys),
            InvalidArgument,
            "the plan is for [batch, heads, queries, keys] = {:?}, which does not broadcast to the \
             call's {:?}",
            [batch, heads, queries, keys],
            [scores.batch, scores.heads, scores.queries, scores.keys]
        );
        Ok(())
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: this is the plan's one owner.
        let _ =
            unsafe { self.stream.submit(DestroyPlan { plan: self.handle, ..Default::default() }) };
    }
}
