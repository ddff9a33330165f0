//! Plans, for the tests of attention.

use hashaccel_core::op::{BuildPlan, CreatePlan, DestroyPlan, Op};
use hashaccel_core::{Address, DType, Handle, Mask, MaskShape, Result, Tensor};

use crate::rig::Rig;

pub fn integers(address: Address) -> Tensor {
    Tensor { address, strides: [0, 1, 0, 0], dtype: DType::I32, reserved: 0 }
}

pub struct Plan<'a> {
    rig: &'a Rig,
    pub handle: Handle,
    pub shape: MaskShape,
}

impl<'a> Plan<'a> {
    pub fn new(rig: &'a Rig, queries: u64, keys: u64, segments: bool) -> Self {
        let segments = segments.into();
        let shape =
            MaskShape { batch: 1, heads: 1, queries, keys, segments, ..MaskShape::default() };
        let mut create = CreatePlan { shape, ..Default::default() };
        rig.submit(0, Op::CreatePlan(&mut create)).unwrap();
        Self { rig, handle: create.plan, shape }
    }

    pub fn build(&self, mask: Mask) -> Result<()> {
        let faults = self.rig.array(&[0; 4]);
        let mut build =
            BuildPlan { plan: self.handle, faults, shape: self.shape, mask, ..Default::default() };
        self.rig.submit(0, Op::BuildPlan(&mut build))
    }
}

impl Drop for Plan<'_> {
    fn drop(&mut self) {
        let mut destroy = DestroyPlan { plan: self.handle, ..Default::default() };
        self.rig.submit(0, Op::DestroyPlan(&mut destroy)).unwrap();
    }
}
