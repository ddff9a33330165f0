//! The launches of plans and attention.

use bytemuck::{Zeroable, cast_slice};
use hashaccel_core::op::{Attend, BuildPlan, CreatePlan, DestroyPlan, InspectPlan, Op};
use hashaccel_core::{Address, DType, Handle, Mask, MaskShape, Result, Tensor};
use hashaccel_shaders::attention::FORWARD;
use hashaccel_shaders::plan::{BOUNDS, COLUMNS, FINISH, KEYS, LISTS, RANGES, STATES};

use crate::rig::{Rig, SEEN, Seen};

const SPEEDS: [&str; 3] = ["limits=integrated", "limits=discrete", "limits=large"];

pub fn launches_follow_the_reach_of_a_mask(_: &Rig) {
    let rig = Rig::with("limits=discrete").unwrap();
    let launches = |tokens, mask| dry_attention(&rig, tokens, mask).launches.len();
    let window = Mask { flags: Mask::LEFT | Mask::RIGHT, left: 1023, ..Mask::zeroed() };
    let moved = Mask { offsets: integers(rig.array(&[0; 4])), ..window };
    for mask in [window, moved] {
        let (short, long) = (launches(1 << 18, mask), launches(1 << 20, mask));
        assert!(long <= 4 * short && long < 200, "{short} and then {long} launches");
    }
    let causal = launches(1 << 20, Mask { flags: Mask::RIGHT, ..Mask::zeroed() });
    let all = launches(1 << 20, Mask::zeroed());
    assert!(4 * causal <= 3 * all, "{causal} launches of {all}");
}

pub fn launches_grow_with_the_speed(_: &Rig) {
    const TOKENS: u64 = 1 << 16;
    const FLOP: u64 = 32 * TOKENS * TOKENS * 4 * 128;
    for (settings, most_gflop) in SPEEDS.into_iter().zip([17, 137, 1100]) {
        let seen = dry_attention(&Rig::with(settings).unwrap(), TOKENS, Mask::zeroed());
        let launches = seen.launches.len() as u64;
        let gflop = FLOP / launches / 1_000_000_000;
        assert!((most_gflop / 2..=most_gflop).contains(&gflop), "{settings}: {gflop} GFLOP");
        assert!(4 * u64::from(seen.uploads) <= launches, "{settings}: {} uploads", seen.uploads);
        assert_eq!(seen.waits, 0);
    }
}

/// The queries keep two of every three key tiles: 5 runs, spread over 5, 2 or 1 passes.
pub fn every_speed_gives_the_same_bits(_: &Rig) {
    const KEYS: u64 = 64 * 200;
    let ids: Vec<u32> = (0..KEYS).map(|key| (key / 64 % 3 == 1).into()).collect();
    let values: Vec<f32> = (0..KEYS).map(|key| (key as f32).sin()).collect();
    let kept = values.iter().zip(&ids).filter(|(_, id)| **id == 0).map(|(&x, _)| f64::from(x));
    let weight = |x: f64| (f64::from(values[1]) * x).exp();
    let want = kept.clone().map(|x| weight(x) * x).sum::<f64>() / kept.map(weight).sum::<f64>();

    let results = ["", SPEEDS[0], SPEEDS[1], SPEEDS[2]].map(|settings| {
        let rig = Rig::with(settings).unwrap();
        let (ids, out) = (integers(rig.array(cast_slice(&ids))), rig.array(&[0; 8]));
        let plan = Plan::new(&rig, 2, KEYS, true);
        plan.build(Mask { q_segments: ids, kv_segments: ids, ..Mask::zeroed() }).unwrap();
        let column =
            |address| Tensor { address, strides: [0, 0, 1, 0], dtype: DType::F32, reserved: 0 };
        let all = column(rig.array(cast_slice(&values)));
        let mut attend = Attend { q: all, k: all, v: all, out: column(out), ..plan.attend(1, 1) };
        rig.submit(0, Op::Attend(&mut attend)).unwrap();
        bytemuck::pod_read_unaligned::<f32>(&rig.download(out, 8).unwrap()[4..])
    });
    assert!((f64::from(results[0]) - want).abs() < 1e-6, "{results:?}, and not {want}");
    assert_eq!(results, [results[0]; 4]);
}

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

/// What attention asks for with 32 heads of 128 features. No kernel runs, so it needs no arrays.
fn dry_attention(rig: &Rig, tokens: u64, mask: Mask) -> Seen {
    let plan = Plan::new(rig, tokens, tokens, false);
    SEEN.set(Seen { is_dry: true, ..Seen::default() });
    plan.build(mask).unwrap();
    SEEN.set(Seen { is_dry: true, ..Seen::default() });
    let none = Tensor { dtype: DType::F16, ..Tensor::ABSENT };
    let mut attend = Attend { q: none, k: none, v: none, out: none, ..plan.attend(32, 128) };
    rig.submit(0, Op::Attend(&mut attend)).unwrap();
    let seen = SEEN.take();
    assert!(seen.launches.iter().all(|&(_, kernel)| kernel == FORWARD.name));
    seen
}

fn integers(address: Address) -> Tensor {
    Tensor { address, strides: [0, 1, 0, 0], dtype: DType::I32, reserved: 0 }
}

struct Plan<'a> {
    rig: &'a Rig,
    handle: Handle,
    shape: MaskShape,
}

impl<'a> Plan<'a> {
    fn new(rig: &'a Rig, queries: u64, keys: u64, segments: bool) -> Self {
        let segments = segments.into();
        let shape =
            MaskShape { batch: 1, heads: 1, queries, keys, segments, ..MaskShape::default() };
        let mut create = CreatePlan { shape, ..Default::default() };
        rig.submit(0, Op::CreatePlan(&mut create)).unwrap();
        Self { rig, handle: create.plan, shape }
    }

    fn build(&self, mask: Mask) -> Result<()> {
        let faults = self.rig.array(&[0; 4]);
        let mut build =
            BuildPlan { plan: self.handle, faults, shape: self.shape, mask, ..Default::default() };
        self.rig.submit(0, Op::BuildPlan(&mut build))
    }

    /// An operation that lacks only its tensors.
    fn attend(&self, heads: u64, features: u64) -> Attend {
        let MaskShape { queries, keys, .. } = self.shape;
        Attend {
            plan: self.handle,
            batch: 1,
            heads,
            kv_heads: heads,
            queries,
            keys,
            head_size: features,
            value_size: features,
            scale: 1.0,
            ..Default::default()
        }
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
