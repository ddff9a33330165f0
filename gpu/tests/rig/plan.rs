//! A plan on a rig's device.

use hashaccel_core::op::{BuildPlan, CreatePlan, DestroyPlan, Op};
use hashaccel_core::{Address, Handle, Mask, MaskShape, Result};

use super::Rig;

pub struct DevicePlan<'a> {
    pub rig: &'a Rig,
    pub handle: Handle,
    /// The largest that it holds.
    pub shape: MaskShape,
    pub faults: Address,
}

impl<'a> DevicePlan<'a> {
    pub fn new(rig: &'a Rig, shape: MaskShape) -> Self {
        let mut create = CreatePlan { shape, ..Default::default() };
        rig.submit(0, Op::CreatePlan(&mut create)).unwrap();
        Self { rig, handle: create.plan, shape, faults: rig.array(&[0; 4]) }
    }

    pub fn build(&self, mask: Mask) -> Result<()> {
        self.build_in(self.shape, mask)
    }

    pub fn build_in(&self, shape: MaskShape, mask: Mask) -> Result<()> {
        let (plan, faults) = (self.handle, self.faults);
        let mut build = BuildPlan { plan, faults, shape, mask, ..Default::default() };
        self.rig.submit(0, Op::BuildPlan(&mut build))
    }
}

impl Drop for DevicePlan<'_> {
    fn drop(&mut self) {
        let mut destroy = DestroyPlan { plan: self.handle, ..Default::default() };
        self.rig.submit(0, Op::DestroyPlan(&mut destroy)).unwrap();
    }
}

/// The shape of one matrix, whose mask has no arrays.
pub fn single(queries: u64, keys: u64) -> MaskShape {
    MaskShape { batch: 1, heads: 1, queries, keys, ..MaskShape::default() }
}
