//! The launches of attention.

use hashaccel_core::op::Attend;
use hashaccel_core::plan::Layout;
use hashaccel_core::{Result, Tensor};
use hashaccel_shaders::attention::{Forward, QUAD_FEATURES, VALUE_QUADS, state_bytes};

use crate::device::Sizes;
use crate::stream::Passes;

/// The most features of V whose sums fit in registers. A wider V takes its scores twice.
const MOST_FEATURES: u32 = VALUE_QUADS[VALUE_QUADS.len() - 1] * QUAD_FEATURES;

/// # Safety
/// As for `Backend::submit`, and `plan` is the operation's.
pub unsafe fn attend(passes: &mut Passes<'_>, plan: Layout, op: &Attend) -> Result<()> {
    let Sizes { attention_groups, attention_tiles, .. } = passes.device.sizes;
    let work = op.batch * op.heads * u64::from(plan.query_tiles);
    let groups = work.min(attention_groups.into());
    let pass_count = plan.key_tiles.div_ceil(attention_tiles).max(1);
    let packed = is_packed(&op.q, op.head_size)
        && is_packed(&op.k, op.head_size)
        && is_packed(&op.v, op.value_size);

    for first_feature in (0..op.value_size as u32).step_by(MOST_FEATURES as usize) {
        let value_size = (op.value_size as u32 - first_feature).min(MOST_FEATURES);
        let quads = value_size.div_ceil(QUAD_FEATURES).next_power_of_two();
        let state_bytes = state_bytes(quads);
        let sliced = |tensor: Tensor| Tensor {
            address: tensor.at([0, 0, 0, first_feature as usize]),
            ..tensor
        };
        let mut forward = Forward {
            plan,
            q: op.q,
            k: op.k,
            v: sliced(op.v),
            result: sliced(op.out),
            bias: op.bias.dense,
            state: if pass_count > 1 {
                passes.scratch(groups * u64::from(state_bytes))?
            } else {
                0
            },
            first_work: 0,
            heads: op.heads as u32,
            kv_heads: op.kv_heads as u32,
            bias_heads: op.bias.heads.max(1) as u32,
            head_size: op.head_size as u32,
            value_size,
            scale: op.scale,
            pass: 0,
            pass_tiles: attention_tiles,
            result_packed: is_packed(&op.out, op.value_size).into(),
            state_bytes,
        };
        let constants = [op.q.dtype.0, quads, packed.into()];
        for first_work in (0..work).step_by(groups as usize) {
            for pass in 0..pass_count {
                (forward.first_work, forward.pass) = (first_work, pass);
                // SAFETY: the caller's promise, and scratch for that many workgroups.
                unsafe { passes.launch(&constants, groups.min(work - first_work), &forward)? };
            }
        }
    }
    Ok(())
}

/// Whether every four features are adjacent, and aligned as a whole.
fn is_packed(tensor: &Tensor, features: u64) -> bool {
    let [outer @ .., inner] = tensor.strides;
    inner == 1
        && features.is_multiple_of(4)
        && outer.iter().all(|stride| stride % 4 == 0)
        && tensor.address.is_multiple_of(4 * tensor.dtype.bytes() as u64)
}
