//! Bad input gets an error that names it, and changes nothing. The checks lie above the backends, so
//! one device shows them.

mod common;

use common::{cpu, fails, invalid};
use hashaccel::*;

#[test]
fn a_bad_device_name_says_what_to_try() {
    let plugins = common::plugins();
    for name in ["", "CPU", "cpu:", "cpu:-1", "cpu:x", "../cpu", "cpu/\0"] {
        invalid(plugins.open(name), "try auto, cpu");
    }
    fails(plugins.open("metal"), ErrorKind::Unavailable, "`metal`; try auto, cuda, vulkan, cpu");
    fails(plugins.open("cpu:1"), ErrorKind::Unavailable, "cpu:1");
    invalid(plugins.open("cpu/thread=1"), "it has: isa, threads");
    invalid(plugins.open("cpu/threads=0"), "threads is `0`");
    fails(plugins.open("cpu/isa=mmx"), ErrorKind::Unsupported, "portable");
}

#[test]
fn a_name_opens_the_same_device_while_that_is_open() {
    let plugins = common::plugins();
    let device = plugins.open("cpu").unwrap();
    assert_eq!(device, plugins.open("cpu:0").unwrap());
    assert_ne!(device, plugins.open("cpu/threads=1").unwrap());
}

#[test]
fn one_opening_of_a_device_does_not_take_the_fault_of_another() {
    let plugins = common::plugins();
    let (mine, theirs) = (plugins.open("cpu").unwrap(), plugins.open("cpu").unwrap());
    let keys = Buffer::from_slice(&theirs, &[1u32]).unwrap();
    Set::with_options(&mine, TableOptions::new().fixed()).unwrap().insert(&keys).unwrap();
    assert_eq!(keys.to_vec(), Ok(vec![1]));
    fails(mine.wait(), ErrorKind::TableFull, "reserve");
}

#[test]
fn a_damaged_plugin_is_refused_with_the_reason() {
    let (folder, file) = (tempfile::tempdir().unwrap(), common::library("hashaccel_cpu"));
    let read = |name| std::fs::read(common::built().join(common::library(name))).unwrap();
    let whole = read("hashaccel_cpu");
    for (bytes, reason) in [
        (&whole[..20_000], "is cut short"),
        (&whole[..whole.len() - 1], "is cut short"),
        (&whole[..9], "does not load"),
        (&read("hashaccel")[..], "does not export `hashaccel_plugin`"),
        (&read("hashaccel_vulkan")[..], "holds the backend `vulkan`"),
    ] {
        // A library that has been loaded is known by its path from then on.
        let folder = tempfile::tempdir_in(&folder).unwrap().keep();
        std::fs::write(folder.join(&file), bytes).unwrap();
        fails(Backends::from_plugins([folder]).open("cpu"), ErrorKind::Unavailable, reason);
    }
}

#[test]
fn what_belongs_to_another_device_is_refused() {
    let (device, other) = (cpu(), common::plugins().open("cpu/threads=1").unwrap());
    let mut set = Set::<u32>::new(&device).unwrap();
    invalid(set.insert(&Buffer::from_slice(&other, &[1]).unwrap()), "keys is on cpu:0/threads=1");
    invalid(set.insert_with(&[1], Insert::new().stream(other.as_ref())), "the table is on cpu:0,");
    let plan = Plan::new(&other, Mask::new(), [1; 4], [1; 4]).unwrap();
    let one = Tensor::new(&[1f32], [1]);
    invalid(Attention::new(one, one, one).plan(&plan).forward(&device), "the plan is on");
    assert_eq!(set.len(), Ok(0));
}

#[test]
fn a_range_outside_a_buffer_is_refused() {
    let mut buffer = Buffer::from_slice(&cpu(), &[1u16, 2, 3]).unwrap();
    invalid(buffer.slice(2..4), "2..4 is not within a buffer of 3");
    invalid(buffer.slice(..=usize::MAX), "not within");
    invalid(buffer.write(usize::MAX, &[1]), "not within");
    invalid(buffer.read(3, &mut [0]), "not within");
    assert_eq!(buffer.to_vec().unwrap(), [1, 2, 3]);
}

/// A tensor of any shape, over one element.
fn zeros<const N: usize>(shape: [usize; N]) -> Tensor<'static, f32> {
    Tensor::strided(&[0.0], shape, [0; N], 0)
}

#[test]
fn bad_tensors_are_named() {
    let device = cpu();
    let run = |q, k, v| Attention::new(q, k, v).forward(&device);
    let (q, kv) = (zeros([2, 4, 3, 8]), zeros([2, 2, 5, 8]));
    assert_eq!(run(q, kv, kv).unwrap(), [0.0; 192]);
    invalid(run(zeros([2, 3, 3, 8]), kv, kv), "3 heads, which is not a multiple of the 2");
    invalid(run(q, zeros([2, 0, 5, 8]), kv), "not a multiple of the 0");
    invalid(run(zeros([3, 4, 3, 8]), kv, kv), "k has a batch of 2");
    invalid(run(q, zeros([2, 2, 5, 7]), kv), "k has a head size of 7, but q has 8");
    invalid(run(q, kv, zeros([2, 2, 4, 8])), "v has shape [2, 2, 4, 8]");
    invalid(run(q, kv, zeros([2, 2, 5, 257])), "v has a head size of 257; it must be 1 to 256");
    invalid(run(zeros([2, 4, 3, 0]), kv, kv), "q has a head size of 0");
    fails(run(zeros([2, 4, 1 << 31, 8]), kv, kv), ErrorKind::Unsupported, "under 2^31");
    let huge = (1 << 31) - 2;
    fails(run(zeros([2, huge, huge, 8]), kv, kv), ErrorKind::OutOfMemory, "an output of shape");

    let data = [0f32; 10];
    invalid(
        run(Tensor::new(&data, [1, 8]), zeros([8]), zeros([8])),
        "has 40 bytes, or 10 elements",
    );
    for (strides, start) in
        [([3, 1], 0), ([-1, 1], 0), ([0, 1], 3), ([isize::MAX, isize::MIN], usize::MAX)]
    {
        invalid(
            run(Tensor::strided(&data, [2, 8], strides, start), zeros([8]), zeros([8])),
            "of an array of 10",
        );
    }
}

#[test]
fn a_bad_output_is_left_alone() {
    let (device, mut out) = (cpu(), [9f32; 6]);
    let attention = Attention::new(zeros([2, 3]), zeros([4, 3]), zeros([4, 3]));
    invalid(
        attention.forward_into(&device, TensorMut::new(&mut out, [3, 2])),
        "it must be [1, 1, 2, 3]",
    );
    for strides in [[0, 1], [2, 1], [1, 1]] {
        invalid(
            attention.forward_into(&device, TensorMut::strided(&mut out, [2, 3], strides, 0)),
            "may overlap",
        );
    }
    invalid(
        attention.scale(f32::NAN).forward_into(&device, TensorMut::new(&mut out, [2, 3])),
        "scale is NaN",
    );
    invalid(
        attention.forward_into(&device, TensorMut::new(&mut [f16::ZERO; 6], [2, 3])),
        "out is f16; it must be f32",
    );
    assert_eq!(out, [9.0; 6]);
}

#[test]
fn bad_masks_and_biases_are_named() {
    let device = cpu();
    let (q, kv) = (zeros([2, 4, 3, 8]), zeros([2, 2, 5, 8]));
    let attention = Attention::new(q, kv, kv);
    let masked = |mask| attention.mask(mask).forward(&device);
    invalid(masked(Mask::new().causal()), "3 queries and 5 keys needs an offset");
    invalid(masked(Mask::new().window(Some(1), None)), "needs an offset");
    let square = Attention::new(kv, kv, kv).mask(Mask::new().causal().kv_lengths(&[1, 2]));
    invalid(square.forward(&device), "with lengths, needs an offset");
    invalid(
        masked(Mask::new().q_lengths(&[1, 2, 3])),
        "q_lengths has shape [3]; it must be [2 or 1]",
    );
    invalid(masked(Mask::new().kv_lengths(&[5i64, 6])), "kv_lengths[1] is 6; it must be 0 to 5");
    invalid(masked(Mask::new().segments(&[0; 3], &[0; 4])), "kv_segments has shape [1, 4]");
    let keep = Tensor::new(&[true; 15], [3, 1, 5]);
    invalid(
        masked(Mask::new().keep(keep)),
        "keep has shape [1, 3, 1, 5], which does not broadcast",
    );

    let biased = |bias| attention.bias(bias).forward(&device);
    invalid(biased(Bias::new().dense(zeros([5, 3]))), "[2 or 1, 4 or 2 or 1, 3 or 1, 5 or 1]");
    invalid(biased(Bias::new().dense(Tensor::new(&[bf16::ZERO; 5], [5]))), "bias is bf16");

    let plan = Plan::new(&device, Mask::new(), q.shape(), [2, 2, 4, 8]).unwrap();
    invalid(attention.plan(&plan).forward(&device), "the plan is for");
}

#[test]
fn position_major_data_needs_no_copy() {
    // Two positions of two heads: head 0 has the values 1 and 3, and head 1 has 10 and 30.
    let (v, mut out) = (Tensor::by_position(&[1f32, 10.0, 3.0, 30.0], [1, 2, 2, 1]), [0f32; 4]);
    let attention =
        Attention::new(zeros([2, 2, 1]), zeros([2, 2, 1]), v).mask(Mask::new().causal());
    attention.forward_into(&cpu(), TensorMut::by_position(&mut out, [1, 2, 2, 1])).unwrap();
    assert_eq!(out, [1.0, 10.0, 2.0, 20.0]);
}
