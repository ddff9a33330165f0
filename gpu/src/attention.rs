//! The launches of attention.

use std::iter::Peekable;

use hashaccel_core::op::Attend;
use hashaccel_core::plan::Layout;
use hashaccel_core::{Result, Tensor};
use hashaccel_shaders::attention::{Forward, QUAD_FEATURES, VALUE_QUADS, state_bytes};

use crate::reach::Reach;
use crate::sizes::Sizes;
use crate::stream::{Grid, Passes};

/// The most features of V whose sums fit in registers. A wider V takes its scores twice.
const MOST_FEATURES: u32 = VALUE_QUADS[VALUE_QUADS.len() - 1] * QUAD_FEATURES;

/// What a tile's mask and softmax cost, counted as features.
const SOFTMAX_FEATURES: u64 = 32;

/// # Safety
/// As for `Backend::submit`, and `plan` and `reach` are those of the operation's plan.
pub unsafe fn attend(
    passes: &mut Passes<'_>,
    plan: Layout,
    reach: Reach,
    op: &Attend,
) -> Result<()> {
    let sizes = passes.device.sizes;
    let work = op.batch * op.heads * u64::from(plan.query_tiles);
    // As in the kernel, each head's last queries go first.
    let tiles_of = || (0..plan.query_tiles).rev().map(|query_tile| reach.tiles(query_tile));
    let saves = tiles_of().any(|tiles| tiles > sizes.run_tiles);
    let saving_groups = work.min(sizes.attention_groups.into());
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
            state: if saves { passes.scratch(saving_groups * u64::from(state_bytes))? } else { 0 },
            first_work: 0,
            heads: op.heads as u32,
            kv_heads: op.kv_heads as u32,
            bias_heads: op.bias.heads.max(1) as u32,
            head_size: op.head_size as u32,
            value_size,
            scale: op.scale,
            run_tiles: sizes.run_tiles,
            pass_tiles: 0,
            result_packed: is_packed(&op.out, op.value_size).into(),
            state_bytes,
        };
        let constants = [op.q.dtype.0, quads, packed.into()];
        let features = op.head_size + u64::from(quads * QUAD_FEATURES) + SOFTMAX_FEATURES;
        let mut rows = tiles_of().cycle().take(work as usize).peekable();
        while let Some((grid, pass_tiles)) = next_grid(&mut rows, &sizes, features) {
            forward.pass_tiles = pass_tiles;
            // SAFETY: the caller's promise, and scratch for each workgroup if any has several runs.
            unsafe { passes.launch_grid(&constants, grid, &forward)? };
            forward.first_work += grid.groups;
        }
    }
    Ok(())
}

/// Takes the rows that go through their keys together, each given as the most tiles that it has, and
/// returns their launches and the tiles of a pass. Rows fill a launch first, and then further runs.
fn next_grid(
    rows: &mut Peekable<impl Iterator<Item = u32>>,
    sizes: &Sizes,
    features: u64,
) -> Option<(Grid, u32)> {
    let launch_tiles = sizes.attention_work / features;
    let (mut groups, mut longest) = (1, rows.next()?.max(1));
    let fits = |groups: u64, longest: u32| {
        groups * u64::from(longest.min(sizes.run_tiles)) <= launch_tiles
            && (longest <= sizes.run_tiles || groups <= sizes.attention_groups.into())
    };
    while let Some(tiles) = rows.next_if(|&tiles| fits(groups + 1, longest.max(tiles))) {
        (groups, longest) = (groups + 1, longest.max(tiles));
    }
    let runs = (launch_tiles / (groups * u64::from(sizes.run_tiles))).clamp(1, sizes.runs.into());
    let pass_tiles = runs as u32 * sizes.run_tiles;
    Some((Grid { passes: longest.div_ceil(pass_tiles), ..Grid::of(groups) }, pass_tiles))
}

/// Whether every four features are adjacent, and aligned as a whole.
fn is_packed(tensor: &Tensor, features: u64) -> bool {
    let [outer @ .., inner] = tensor.strides;
    inner == 1
        && features.is_multiple_of(4)
        && outer.iter().all(|stride| stride % 4 == 0)
        && tensor.address.is_multiple_of(4 * tensor.dtype.bytes() as u64)
}
