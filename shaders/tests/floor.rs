//! Limits of the weakest Vulkan devices that lavapipe does not have, so that no other test would notice.

use std::collections::HashMap;

const WORKGROUP: u32 = 4;

/// Each instruction's code and operands.
fn instructions(spirv: &[u32]) -> impl Iterator<Item = (u32, &[u32])> {
    let mut rest = &spirv[5..];
    std::iter::from_fn(move || {
        let first = *rest.first()?;
        Some((first & 0xffff, &rest.split_off(..(first >> 16) as usize)?[1..]))
    })
}

/// The bytes of a module's variables in shared memory, each rounded up to 16.
fn shared_bytes(spirv: &[u32]) -> u32 {
    // By id: the bytes of a type or of what it points to, or the value of a constant.
    let (mut known, mut total) = (HashMap::new(), 0);
    for instruction in instructions(spirv) {
        let of = |id: &u32| known.get(id).copied();
        let found = match instruction {
            (20 /* OpTypeBool */, [id]) => Some((id, Some(4))),
            (21 | 22 /* OpTypeInt, OpTypeFloat */, [id, bits, ..]) => Some((id, Some(bits / 8))),
            (23 /* OpTypeVector */, [id, lane, count]) => Some((id, of(lane).map(|n| n * count))),
            (28 /* OpTypeArray */, [id, element, count]) => {
                Some((id, of(element).zip(of(count)).map(|(bytes, count)| bytes * count)))
            }
            (30 /* OpTypeStruct */, [id, fields @ ..]) => Some((id, fields.iter().map(of).sum())),
            (32 /* OpTypePointer */, [id, _, target]) => Some((id, of(target))),
            (43 /* OpConstant */, [_, id, value]) => Some((id, Some(*value))),
            (59 /* OpVariable */, [pointer, _, WORKGROUP, ..]) => {
                total += of(pointer).expect("a shared array has a fixed size").next_multiple_of(16);
                None
            }
            _ => None,
        };
        if let Some((id, Some(number))) = found {
            known.insert(*id, number);
        }
    }
    total
}

/// So none needs subgroups, f16, 64-bit atomics, or 8- or 16-bit storage.
#[test]
fn every_kernel_needs_only_the_floor_and_128_invocations() {
    for kernel in hashaccel_shaders::KERNELS {
        let (spirv, mut capabilities, mut shape) = (kernel.spirv(), Vec::new(), None);
        for instruction in instructions(&spirv) {
            match instruction {
                (17 /* OpCapability */, &[capability]) => capabilities.push(capability),
                (16 /* OpExecutionMode */, &[_, 17 /* LocalSize */, x, y, z]) => {
                    shape = Some([x, y, z])
                }
                _ => {}
            }
        }
        // Shader, Int64 and PhysicalStorageBufferAddresses.
        assert_eq!(capabilities, [1, 11, 5347], "{}", kernel.name);
        assert_eq!(shape, Some([128, 1, 1]), "{}", kernel.name);
    }
}

#[test]
fn every_kernel_fits_in_16_kib_of_shared_memory() {
    for kernel in hashaccel_shaders::KERNELS {
        let bytes = shared_bytes(&kernel.spirv());
        assert!(bytes <= 16 << 10, "{} takes {bytes} bytes", kernel.name);
    }
    // Its slices alone take this much.
    assert!(shared_bytes(&hashaccel_shaders::attention::FORWARD.spirv()) > 12 << 10);
}

#[test]
fn kernels_of_cooperative_matrices_fit_in_what_they_ask_for() {
    use hashaccel_shaders::matrices::{
        BF16_SHARED_BYTES, COOPERATIVE_BF16, COOPERATIVE_F16, SHARED_BYTES,
    };
    for (kernels, asked) in [(COOPERATIVE_F16, SHARED_BYTES), (COOPERATIVE_BF16, BF16_SHARED_BYTES)]
    {
        for kernel in kernels {
            let bytes = shared_bytes(&kernel.spirv());
            assert!((27 << 10..=asked).contains(&bytes), "{} takes {bytes}", kernel.name);
        }
    }
}
