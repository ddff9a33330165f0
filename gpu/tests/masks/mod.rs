//! The launches of plans.

use bytemuck::Zeroable;
use hashaccel_core::op::{BuildPlan, CreatePlan, DestroyPlan, InspectPlan, Op};
use hashaccel_core::{Address, DType, Handle, Mask, MaskShape, Result, Tensor};
use hashaccel_shaders::plan::{BOUNDS, COLUMNS, FINISH, KEYS, LISTS, RANGES, STATES};

use crate::rig::{Rig, SEEN, Seen};

pub fn comparing_segments_is_cut_into_launches(_: &Rig) {
    let rig = Rig::with("limits=integrated").unwrap();
    let plan = Plan::new(&rig, 1 << 17, 1 << 17, true);
    let ids = integers(rig.array(&vec![0; 4 << 17]));
    SEEN.set(Seen { is_dry: true, ..Seen::default() });
    plan.build(Mask { q_segments: ids, kv_segments: ids, ..Mask::zeroed() }).unwrap();
    let mut launches = SEEN.take().launches;
    launches.retain(|&(_, kernel)| kernel == STATES.name);
    assert_eq!(launches, [(512, STATES.name); 64]);
}

pub fn a_kernel_that_fails_to_load_leaves_the_plan_alone(rig: &Rig) {
    let (plan, ids) = (Plan::new(rig, 4, 4, true), integers(rig.array(&[1; 16])));
    let mask = Mask { q_segments: ids, kv_segments: ids, ..Mask::zeroed() };
    let before = plan.bytes();
    for kernel in [&BOUNDS, &KEYS, &RANGES, &STATES, &COLUMNS, &FINISH, &LISTS] {
        SEEN.set(Seen { broken_kernel: Some(kernel.name), ..Seen::default() });
        plan.build(mask).unwrap_err();
        assert!(plan.bytes() == before, "{}", kernel.name);
    }
    SEEN.take();
    plan.build(mask).unwrap();
    assert!(plan.bytes() != before);
}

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

    fn bytes(&self) -> Vec<u8> {
        let mut inspect = InspectPlan { plan: self.handle, ..Default::default() };
        self.rig.submit(0, Op::InspectPlan(&mut inspect)).unwrap();
        self.rig.download(inspect.address, inspect.layout.bytes).unwrap()
    }
}

impl Drop for Plan<'_> {
    fn drop(&mut self) {
        let mut destroy = DestroyPlan { plan: self.handle, ..Default::default() };
        self.rig.submit(0, Op::DestroyPlan(&mut destroy)).unwrap();
    }
}
