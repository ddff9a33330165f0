//! Limits of the weakest Vulkan devices that lavapipe does not have, so that no other test would notice.

use std::collections::HashMap;

const WORKGROUP: u32 = 4;

/// The bytes of a module's variables in shared memory, each rounded up to 16.
fn shared_bytes(spirv: &[u32]) -> u32 {
    // By id: the bytes of a type or of what it points to, or the value of a constant.
    let (mut known, mut total, mut rest) = (HashMap::new(), 0, &spirv[5..]);
    while let Some(first) = rest.first() {
        let (instruction, later) = rest.split_at((first >> 16) as usize);
        let of = |id: &u32| known.get(id).copied();
        let found = match (first & 0xffff, &instruction[1..]) {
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
        rest = later;
    }
    total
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
    use hashaccel_shaders::matrices::{COOPERATIVE_BF16, COOPERATIVE_F16, SHARED_BYTES};
    for kernel in [COOPERATIVE_F16, COOPERATIVE_BF16].concat() {
        let bytes = shared_bytes(&kernel.spirv());
        assert!((27 << 10..=SHARED_BYTES).contains(&bytes), "{} takes {bytes}", kernel.name);
    }
}
