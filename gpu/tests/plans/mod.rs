//! The passes that build a plan, held to core's build.

#[path = "../../../core/tests/plan/drawn.rs"]
mod drawn;

use bytemuck::{Zeroable, cast_slice, pod_read_unaligned};
use hashaccel_core::op::{InspectPlan, Op};
use hashaccel_core::plan::{self, Layout, Plan};
use hashaccel_core::{Address, DType, Mask, MaskShape, Tensor};
use hashaccel_shaders::KERNELS;
use hashaccel_shaders::plan::SHORTEST_STRETCH;

use self::drawn::Drawn;
use crate::rig::{DevicePlan, Rig, SEEN, Seen, single};

pub fn the_device_makes_the_plan_that_core_does(rig: &Rig) {
    let long = u64::from(SHORTEST_STRETCH);
    let mut lists = 0;
    for seed in 0..160 {
        let (queries, keys) = match seed % 16 {
            0 => (1..4, long..3 * long),
            1 => (0..2, 0..2),
            2..8 => (1..70, 1000..5000),
            _ => (1..300, 1..700),
        };
        let drawn = Drawn::new(seed, queries, keys);
        let plan = DevicePlan::new(rig, drawn.shape);
        plan.build(drawn.mask_at(rig.array(&padded(drawn.bytes())))).unwrap();
        lists += plan.compare(seed, &drawn.mask());
    }
    assert!(lists > 100, "{lists}");
}

/// Each part keeps every key for some queries, and no two for the same query. So every loop runs to its
/// end, which a software driver might cut.
pub fn the_hardest_tiles_stay_within_a_drivers_loops(rig: &Rig) {
    let keys = u64::from(SHORTEST_STRETCH);
    let parity = |odd: u32| (0..64).map(|query| (query % 2) ^ odd).collect::<Vec<u32>>();
    let words = [parity(0), parity(1), vec![1, 0, 63]].concat();
    let mask = |base: Address| {
        let at = |word: u64, dtype, strides| Tensor {
            address: base + 4 * word,
            strides,
            dtype,
            reserved: 0,
        };
        let same = |word, dtype| at(word, dtype, [0; 4]);
        Mask {
            q_segments: at(0, DType::I32, [0, 1, 0, 0]),
            kv_segments: same(128, DType::I32),
            span_starts: same(129, DType::I32),
            span_ends: same(130, DType::I32),
            blocks: at(64, DType::BOOL, [0, 0, 4, 0]),
            top_k_bias: same(129, DType::F32),
            ..Mask::zeroed()
        }
    };
    let shape = MaskShape {
        segments: 1,
        span_heads: 1,
        block_batch: 1,
        block_heads: 1,
        block_queries: 1,
        block_keys: 1,
        top_k: 5,
        top_k_heads: 1,
        top_k_queries: 1,
        ..single(64, keys)
    };
    let plan = DevicePlan::new(rig, shape);
    plan.build(mask(rig.array(cast_slice(&words)))).unwrap();
    plan.compare(0, &mask(words.as_ptr() as Address));
}

pub fn an_update_neither_allocates_nor_waits(rig: &Rig) {
    let masks: Vec<_> = (0..60).map(|seed| Drawn::new(seed, 1..150, 1..900)).collect();
    let plan = DevicePlan::new(rig, with_every_part(150, 900));
    for (seed, drawn) in (0..).zip(&masks) {
        let mask = drawn.mask_at(rig.array(&padded(drawn.bytes())));
        rig.upload(plan.faults, &[0; 4]);
        with_every_part(150, 900).check_holds(&drawn.shape).unwrap();
        SEEN.take();
        plan.build_in(drawn.shape, mask).unwrap();
        let Seen { allocations, waits, .. } = SEEN.take();
        // A stream's first large arguments make it room for them.
        assert_eq!((allocations.saturating_sub((seed == 0).into()), waits), (0, 0), "seed {seed}");
        plan.compare(seed, &drawn.mask());
    }
}

pub fn the_launches_of_a_rule_grow_as_the_length_does(_: &Rig) {
    let rig = Rig::with("limits=integrated").unwrap();
    let launches = |tokens| {
        let shape = MaskShape { segments: 1, span_heads: 1, ..single(tokens, tokens) };
        let plan = DevicePlan::new(&rig, shape);
        SEEN.set(Seen { is_dry: true, ..Seen::default() });
        plan.build(Mask::zeroed()).unwrap();
        SEEN.take().launches.len()
    };
    let [few, short, long] = [1 << 14, 1 << 18, 1 << 20].map(launches);
    assert!(few < 10 && 100 < short && long <= 4 * short, "{few}, {short} and {long} launches");
}

pub fn a_kernel_that_fails_to_load_leaves_the_plan_alone(rig: &Rig) {
    let has_all = |drawn: &Drawn| {
        let MaskShape { segments, keep_heads, top_k_queries, .. } = drawn.shape;
        segments * keep_heads != 0 && top_k_queries > 1
    };
    let drawn = (0..).map(|seed| Drawn::new(seed, 2..9, 1..9)).find(has_all).unwrap();
    let (plan, mask) = (DevicePlan::new(rig, drawn.shape), drawn.mask_at(rig.array(drawn.bytes())));
    let before = plan.bytes();
    for kernel in KERNELS.iter().filter(|kernel| kernel.name.starts_with("plan_")) {
        SEEN.set(Seen { broken_kernel: Some(kernel.name), ..Seen::default() });
        plan.build(mask).unwrap_err();
        assert!(plan.bytes() == before, "{}", kernel.name);
    }
    SEEN.take();
    plan.build(mask).unwrap();
    assert!(plan.bytes() != before);
}

/// Holds every drawn mask of up to these lengths.
fn with_every_part(queries: u64, keys: u64) -> MaskShape {
    let (batch, heads) = (2, 4);
    MaskShape {
        batch,
        heads,
        queries,
        keys,
        segments: 1,
        span_heads: heads,
        keep_batch: batch,
        keep_heads: heads,
        keep_queries: queries,
        keep_keys: keys,
        block_batch: batch,
        block_heads: heads,
        block_queries: 1,
        block_keys: 1,
        top_k: keys + 1,
        top_k_heads: heads,
        top_k_queries: queries,
    }
}

/// A device's array may not be empty.
fn padded(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 8]].concat()
}

impl DevicePlan<'_> {
    fn bytes(&self) -> (Layout, Vec<u64>) {
        let mut inspect = InspectPlan { plan: self.handle, ..Default::default() };
        self.rig.submit(0, Op::InspectPlan(&mut inspect)).unwrap();
        let bytes = self.rig.download(inspect.address, inspect.layout.bytes).unwrap();
        (inspect.layout, bytes.chunks(8).map(pod_read_unaligned).collect())
    }

    /// Checks that core makes the same plan from the host's copy of the mask, and counts its lists.
    fn compare(&self, seed: u64, mask: &Mask) -> usize {
        let (layout, memory) = self.bytes();
        let mut expected = vec![0; memory.len()];
        // SAFETY: the caller holds the mask's arrays, and built the plan in its shape.
        let faults = unsafe { plan::build(&layout, mask, &mut expected) };
        let (got, want) = (Plan::new(&layout, &memory), Plan::new(&layout, &expected));
        let case = format!("seed {seed}, {:?}", layout.shape);
        assert_eq!(
            pod_read_unaligned::<u32>(&self.rig.download(self.faults, 4).unwrap()),
            faults,
            "{case}"
        );
        assert_eq!(got.pairs.bounds, want.pairs.bounds, "{case}");
        assert_eq!(
            (got.rows, got.columns, got.states),
            (want.rows, want.columns, want.states),
            "{case}"
        );
        for plane in 0..layout.planes() {
            let (entry, head) =
                (plane / layout.shape.heads as usize, plane % layout.shape.heads as usize);
            for tile in 0..layout.query_tiles as usize {
                assert_eq!(got.list(entry, head, tile), want.list(entry, head, tile), "{case}");
            }
            for query in 0..want.pairs.bounds[entry].queries as usize {
                let words = |plan: Plan<'_>| -> Vec<_> {
                    (0..layout.key_words as usize)
                        .map(|word| plan.pairs.word(entry, head, query, word))
                        .collect()
                };
                assert_eq!(words(got), words(want), "{case}: query {query} of matrix {plane}");
            }
        }
        want.rows.iter().filter(|row| row.listed != 0).count()
    }
}
