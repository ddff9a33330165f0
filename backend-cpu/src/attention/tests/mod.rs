//! The kernels against plain `f64`, on every instruction set, and on emulated `bf16` products.

mod case;

use fastrand::Rng;
use hashaccel_core::op::{Attend, CapScratch, Op};
use hashaccel_core::{DType, ErrorKind, Tensor};

use self::case::{Array, Case, indices};
use super::call::Call;
use super::forward;
use crate::isa::Isa;
use crate::memory::LARGEST;
use crate::scratch::Spare;
use crate::threads::Threads;

#[test]
fn any_shape_layout_and_mask_matches_the_reference() {
    let (queries, keys) = ([1, 2, 7, 17, 47, 48, 49, 100], [0, 1, 7, 8, 9, 33, 127, 128, 129, 280]);
    for seed in 0..240 {
        Case::random(seed, &queries, &keys, &[1, 3, 8, 16, 17, 40]).check(seed);
    }
}

#[test]
fn large_heads_match_the_reference() {
    for seed in 0..30 {
        Case::random(seed, &[1, 3, 20], &[70], &[65, 128, 129, 255, 256]).check(seed);
    }
}

#[test]
fn split_keys_match_the_reference() {
    for seed in 0..30 {
        Case::random(seed, &[1, 2, 11], &[2100, 4200], &[5, 16]).check(seed);
    }
}

#[test]
fn scores_of_a_hundred_keep_the_tolerance() {
    let mut case = Case::plain(&mut Rng::with_seed(1), DType::F32, [1, 1, 64, 256], [1, 1, 500, 8]);
    case.scale *= 25.0;
    case.check("spread out");
}

#[test]
fn a_finite_bias_is_only_a_number() {
    let random = &mut Rng::with_seed(2);
    for biases in [&[f32::MIN][..], &[3e38], &[f32::MIN, 3e38, 0.0], &[f32::MIN, f32::NEG_INFINITY]]
    {
        for (queries, keys) in [(1, 2100), (20, 70)] {
            let mut case = Case::plain(random, DType::F32, [1, 1, queries, 4], [1, 1, keys, 4]);
            let value = |random: &mut Rng| biases[random.usize(..biases.len())];
            case.bias = Some(Array::new(random, DType::F32, [1, 1, queries, keys], value));
            case.check(biases);
        }
    }
}

#[test]
fn a_value_that_is_not_finite_spoils_just_the_rows_that_keep_it() {
    for seed in 0..90 {
        let mut case = Case::random(seed, &[1, 30], &[70], &[3, 16]);
        let clean = case.outputs();
        let (key, fault) = (seed as usize % 70, [f32::NAN, f32::INFINITY][seed as usize % 2]);
        for [entry, head, ..] in indices([case.v.shape[0], case.v.shape[1], 1, 1]) {
            case.v.set([entry, head, key, 2], fault);
            if seed % 4 < 2 {
                case.k.set([entry, head, key, 1], fault);
            }
        }
        for ((name, clean), (_, out)) in clean.iter().zip(case.outputs()) {
            for index @ [entry, head, query, _] in indices(out.shape) {
                let kept = case.bias_of([entry, head, query, key]) > f64::NEG_INFINITY;
                let right =
                    if kept { out.get(index).is_nan() } else { out.get(index) == clean.get(index) };
                assert!(right, "{seed}, {name}: {index:?} is {}", out.get(index));
            }
        }
    }
}

#[test]
fn a_plan_made_in_many_pieces_is_the_same() {
    let random = &mut Rng::with_seed(3);
    let mut case = Case::plain(random, DType::F32, [1, 2, 700, 1], [1, 1, 1000, 1]);
    let value = |random: &mut Rng| f32::from(random.u32(..3000) == 0);
    case.keep = Some(Array::new(random, DType::BOOL, [1, 2, 700, 1000], value));
    case.check("sparse");
}

#[test]
fn the_thread_count_changes_no_bit_of_a_gradient() {
    let (threads, spare) = ([1, 2, 7].map(|count| Threads::new(count).unwrap()), Spare::default());
    let isa = Isa::choose(None).unwrap();
    for seed in 0..40 {
        let mut case = Case::random(seed, &[150, 500], &[300, 900], &[8, 17]);
        let [alone, others @ ..] = threads.each_ref().map(|threads| {
            let (result, gradients) = case.gradients(isa, threads, &spare);
            assert_eq!(result, Ok(()));
            gradients
        });
        for (which, alone) in alone.iter().enumerate() {
            assert!(indices(alone.shape).all(|at| alone.get(at).is_finite()), "{seed}: {which}");
            assert!(others.iter().all(|all| all[which].words == alone.words), "{seed}: {which}");
        }
    }
}

#[test]
fn without_scratch_no_gradient_is_written() {
    let mut case = Case::plain(&mut Rng::with_seed(4), DType::F32, [1, 1, 3, 4], [1, 1, 5, 4]);
    // Forward's scratch is smaller than this, and backward's larger.
    LARGEST.set(600 << 10);
    let (result, all) = case.gradients(Isa::Portable, &Threads::new(1).unwrap(), &Spare::default());
    LARGEST.set(u64::MAX);
    assert_eq!(result.unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert!(all.iter().all(|it| indices(it.shape).all(|at| it.get(at).is_nan())));
}

/// Runs one query head over `k` as both keys and values, and returns the output.
fn attend(case: &mut Case, k: Tensor, isa: Isa) -> (hashaccel_core::Result<()>, Vec<f32>) {
    let ([.., queries, size], keys) = (case.q.shape.map(|n| n as u64), case.k.shape[2] as u64);
    let (threads, mut out) = (Threads::new(1).unwrap(), vec![f32::NAN; (queries * size) as usize]);
    let (address, strides) = (out.as_mut_ptr() as u64, [0, 0, size as i64, 1]);
    let op = Attend {
        batch: 1,
        heads: 1,
        kv_heads: 1,
        queries,
        keys,
        head_size: size,
        value_size: size,
        q: case.q.tensor(),
        k,
        v: k,
        out: Tensor { address, strides, dtype: DType::F32, reserved: 0 },
        ..Attend::default()
    };
    let plan = case.plan(&threads);
    // SAFETY: the arrays have these shapes, wherever the mask keeps a pair.
    (unsafe { forward::run(&Call::new(&op, plan.view(), isa), &threads, &Spare::default()) }, out)
}

#[test]
fn without_scratch_nothing_is_written() {
    let mut case = Case::plain(&mut Rng::with_seed(4), DType::F32, [1, 1, 3, 4], [1, 1, 5, 4]);
    let k = case.k.tensor();
    LARGEST.set(1 << 12);
    let (result, out) = attend(&mut case, k, Isa::Portable);
    LARGEST.set(u64::MAX);
    assert_eq!(result.unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert!(out.iter().all(|x| x.is_nan()));
}

#[test]
fn under_a_cap_forward_sweeps_fewer_panels_and_gives_the_same_bits() {
    let random = &mut Rng::with_seed(6);
    let mut case = Case::plain(random, DType::F32, [1, 1, 1200, 128], [1, 1, 9, 128]);
    let threads = Threads::new(2).unwrap();
    let (plan, inputs) = (case.plan(&threads), case.inputs());
    let [free, capped] = [u64::MAX, 500 << 10].map(|cap| {
        let (spare, mut out) = (Spare::default(), case.q.clone());
        let mut op = CapScratch { cap, ..Default::default() };
        spare.meter.submit(Op::CapScratch(&mut op), || Ok(())).unwrap();
        let op = Attend { out: out.tensor(), ..inputs };
        // SAFETY: the arrays have these shapes, and are alive.
        unsafe { forward::run(&Call::new(&op, plan.view(), Isa::Portable), &threads, &spare) }
            .unwrap();
        out.words
    });
    assert!(free == capped && free != case.q.words);
}

#[cfg(unix)]
#[test]
fn keys_past_the_end_or_in_skipped_blocks_are_not_read() {
    const PAGES: usize = 1 << 16;
    let random = &mut Rng::with_seed(5);
    // SAFETY: a fresh mapping, of which only the middle third can be read.
    let (all, readable) = unsafe {
        let all = libc::mmap(
            std::ptr::null_mut(),
            3 * PAGES,
            0,
            libc::MAP_PRIVATE | libc::MAP_ANON,
            -1,
            0,
        );
        assert_eq!(libc::mprotect(all.byte_add(PAGES), PAGES, libc::PROT_READ), 0);
        (all, all as u64 + PAGES as u64)
    };
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        for (queries, size) in [(1, 5), (1, 32), (1, 33), (20, 5), (20, 33)] {
            // Only keys 136 to 146 are kept, and they touch one end of what can be read.
            let mut case = Case::plain(random, dtype, [1, 1, queries, size], [1, 1, 147, size]);
            let mut keep = Array::new(random, DType::BOOL, [1, 1, 1, 147], |_| 0.0);
            (136..147).for_each(|key| keep.set([0, 0, 0, key], 1.0));
            case.keep = Some(keep);
            let row = (size * dtype.bytes()) as u64;
            for address in [readable - 136 * row, readable + PAGES as u64 - 147 * row] {
                let k = Tensor { address, strides: [0, 0, size as i64, 1], dtype, reserved: 0 };
                for isa in Isa::available() {
                    assert_eq!(attend(&mut case, k, isa), (Ok(()), vec![0.0; queries * size]));
                }
            }
        }
    }
    // SAFETY: the mapping is this test's own.
    unsafe { libc::munmap(all, 3 * PAGES) };
}
