//! The launches of attention.

use bytemuck::{Zeroable, cast_slice, pod_read_unaligned};
use hashaccel_core::op::{Attend, AttendBackward, Op};
use hashaccel_core::{Address, Bias, DType, Mask, MaskShape, Tensor};
use hashaccel_shaders::attention::FORWARD;

use crate::rig::{DevicePlan, Rig, SEEN, Seen, single};

const SPEEDS: [&str; 3] = ["limits=integrated", "limits=discrete", "limits=large"];

/// A tensor of a call that launches nothing.
const UNREAD: Tensor = Tensor { dtype: DType::F16, ..Tensor::ABSENT };

pub fn launches_follow_the_reach_of_a_mask(_: &Rig) {
    let rig = Rig::with("limits=discrete").unwrap();
    let window = Mask { flags: Mask::LEFT | Mask::RIGHT, left: 1023, ..Mask::zeroed() };
    let moved = Mask { offsets: integers(rig.array(&[0; 4])), ..window };
    for dry in [dry_forward, dry_backward] {
        let launches =
            |tokens, mask| dry(&rig, &dry_plan(&rig, tokens, tokens, mask)).launches.len();
        let all = launches(1 << 20, Mask::zeroed());
        for mask in [window, moved] {
            let (short, long) = (launches(1 << 18, mask), launches(1 << 20, mask));
            assert!(long <= 4 * short && 100 * long < all, "{short}, {long} and {all} launches");
        }
        let causal = launches(1 << 20, Mask { flags: Mask::RIGHT, ..Mask::zeroed() });
        assert!(4 * causal <= 3 * all, "{causal} launches of {all}");
    }
}

pub fn launches_grow_with_the_speed(_: &Rig) {
    const TOKENS: u64 = 1 << 16;
    const FLOP: u64 = 32 * TOKENS * TOKENS * 4 * 128;
    for (settings, most_gflop) in SPEEDS.into_iter().zip([17, 137, 1100]) {
        let rig = Rig::with(settings).unwrap();
        let seen = dry_forward(&rig, &dry_plan(&rig, TOKENS, TOKENS, Mask::zeroed()));
        let launches =
            seen.launches.iter().filter(|launch| launch.1 == FORWARD.name).count() as u64;
        let gflop = FLOP / launches / 1_000_000_000;
        assert!((most_gflop / 2..=most_gflop).contains(&gflop), "{settings}: {gflop} GFLOP");
        // A grid's passes share their arguments.
        assert!(2 * u64::from(seen.uploads) <= launches, "{settings}: {} uploads", seen.uploads);
    }
}

pub fn decoding_reads_each_key_once_in_many_workgroups(_: &Rig) {
    let rig = Rig::with("limits=large").unwrap();
    let groups = |keys| {
        let seen = dry_forward(&rig, &dry_plan(&rig, 1, keys, Mask::zeroed()));
        assert!(seen.launches.len() == 2 && seen.launches[0].1 == FORWARD.name);
        seen.launches[0].0
    };
    assert_eq!((groups(64), groups(1 << 17)), (8, 1024));
}

pub fn scratch_is_bounded_but_for_a_note_per_query(_: &Rig) {
    const TOKENS: u64 = 1 << 17;
    let rig = Rig::with("limits=large").unwrap();
    let plan = dry_plan(&rig, TOKENS, TOKENS, Mask::zeroed());
    let (forward, backward) =
        (dry_forward(&rig, &plan).allocated_bytes, dry_backward(&rig, &plan).allocated_bytes);
    assert!((1..=80 << 20).contains(&forward), "{forward} bytes");
    assert!((1..=(96 << 20) + 16 * 32 * TOKENS).contains(&backward), "{backward} bytes");
}

/// The queries keep two of every three key tiles. Their rows are so many that the keys are hardly
/// split, which leaves several runs, spread over several passes or one. Their sums take 1.5 MB.
pub fn every_speed_gives_the_same_bits(_: &Rig) {
    const KEYS: u64 = 64 * 200;
    let ids: Vec<u32> = (0..KEYS).map(|key| (key / 64 % 3 == 1).into()).collect();
    let values: Vec<f32> = (0..KEYS).map(|key| (key as f32).sin()).collect();
    let kept = values.iter().zip(&ids).filter(|(_, id)| **id == 0).map(|(&x, _)| f64::from(x));
    let weight = |x: f64| (f64::from(values[1]) * x).exp();
    let want = kept.clone().map(|x| weight(x) * x).sum::<f64>() / kept.map(weight).sum::<f64>();

    // Only the first two of these queries exist, but the host cannot know that.
    const QUERIES: u64 = 64 * 500;
    let short_of_scratch = ("", Some(1 << 18));
    let [integrated, discrete, large] = SPEEDS.map(|settings| (settings, None));
    let results = [short_of_scratch, integrated, discrete, large].map(|(settings, most_bytes)| {
        let rig = Rig::with(settings).unwrap();
        let ids = integers(rig.array(cast_slice(&ids)));
        let out = rig.array(&[0; 4 * QUERIES as usize]);
        let plan = with_segments(&rig, QUERIES, KEYS);
        let q_segments = Tensor { strides: [0; 4], ..ids };
        let q_lengths = integers(rig.array(cast_slice(&[2i32])));
        plan.build(Mask { q_segments, kv_segments: ids, q_lengths, ..Mask::zeroed() }).unwrap();
        let all = column(rig.array(cast_slice(&values)));
        let mut op = Attend { q: all, k: all, v: all, out: column(out), ..attend(&plan) };
        SEEN.set(Seen { most_bytes, ..Seen::default() });
        rig.submit(0, Op::Attend(&mut op)).unwrap();
        floats(&rig, out, 2)[1]
    });
    assert!((f64::from(results[0]) - want).abs() < 1e-6, "{results:?}, and not {want}");
    assert_eq!(results, [results[0]; 4]);
}

/// One key in 16 is kept, so no tile is empty. The output's gradient is NaN, which shows in V's at
/// every key of a tile that was computed.
pub fn backward_skips_the_keys_that_no_list_holds(rig: &Rig) {
    const KEYS: usize = 2048;
    let ids: Vec<u32> = (0..KEYS).map(|key| (key % 16 != 5).into()).collect();
    let plan = with_segments(rig, 100, KEYS as u64);
    let kv_segments = integers(rig.array(cast_slice(&ids)));
    let q_segments = integers(rig.array(&[0; 400]));
    plan.build(Mask { q_segments, kv_segments, ..Mask::zeroed() }).unwrap();

    let all = |x: f32| Tensor { strides: [0; 4], ..column(rig.array(cast_slice(&[x]))) };
    let (ones, dv) = (all(1.0), rig.array(&[0xff; 4 * KEYS]));
    let forward = Attend { q: ones, k: ones, v: ones, out: ones, stats: ones, ..attend(&plan) };
    let mut backward = AttendBackward { dout: all(f32::NAN), dv: column(dv), ..backward(&forward) };
    rig.submit(0, Op::AttendBackward(&mut backward)).unwrap();
    for (key, dv) in floats(rig, dv, KEYS as u64).into_iter().enumerate() {
        assert!(if ids[key] == 0 { dv.is_nan() } else { dv == 0.0 }, "key {key} has {dv}");
    }
}

fn column(address: Address) -> Tensor {
    Tensor { address, strides: [0, 0, 1, 0], dtype: DType::F32, reserved: 0 }
}

fn floats(rig: &Rig, address: Address, count: u64) -> Vec<f32> {
    rig.download(address, 4 * count).unwrap().chunks(4).map(pod_read_unaligned).collect()
}

/// One head of one feature, that lacks only its tensors.
fn integers(address: Address) -> Tensor {
    Tensor { address, strides: [0, 1, 0, 0], dtype: DType::I32, reserved: 0 }
}

fn with_segments(rig: &Rig, queries: u64, keys: u64) -> DevicePlan<'_> {
    DevicePlan::new(rig, MaskShape { segments: 1, ..single(queries, keys) })
}

fn attend(plan: &DevicePlan<'_>) -> Attend {
    Attend {
        plan: plan.handle,
        batch: 1,
        heads: 1,
        kv_heads: 1,
        queries: plan.shape.queries,
        keys: plan.shape.keys,
        head_size: 1,
        value_size: 1,
        scale: 1.0,
        ..Default::default()
    }
}

fn backward(forward: &Attend) -> AttendBackward {
    AttendBackward { forward: std::ptr::from_ref(forward) as u64, ..Default::default() }
}

fn dry_plan(rig: &Rig, queries: u64, keys: u64, mask: Mask) -> DevicePlan<'_> {
    let plan = DevicePlan::new(rig, single(queries, keys));
    SEEN.set(Seen { is_dry: true, ..Seen::default() });
    plan.build(mask).unwrap();
    plan
}

/// 32 heads over 8 KV heads of 128 features. No kernel runs, so it needs no arrays.
fn model(plan: &DevicePlan<'_>) -> Attend {
    let [q, k, v, out] = [UNREAD; 4];
    Attend { heads: 32, kv_heads: 8, head_size: 128, value_size: 128, q, k, v, out, ..attend(plan) }
}

/// What an operation asks for, which is never to wait.
fn dry(rig: &Rig, op: Op<'_>) -> Seen {
    SEEN.set(Seen { is_dry: true, ..Seen::default() });
    rig.submit(0, op).unwrap();
    let seen = SEEN.take();
    assert_eq!(seen.waits, 0);
    seen
}

fn dry_forward(rig: &Rig, plan: &DevicePlan<'_>) -> Seen {
    dry(rig, Op::Attend(&mut model(plan)))
}

/// With a bias for each key, which all heads share.
fn dry_backward(rig: &Rig, plan: &DevicePlan<'_>) -> Seen {
    let forward = Attend { bias: Bias { dense: UNREAD, ..Bias::NONE }, ..model(plan) };
    let [dout, dq, dk, dv, dbias] = [UNREAD; 5];
    let summed =
        AttendBackward { dbias_batch: 1, dbias_heads: 1, dbias_queries: 1, ..backward(&forward) };
    dry(rig, Op::AttendBackward(&mut AttendBackward { dout, dq, dk, dv, dbias, ..summed }))
}
