//! The launches of attention.
//!
//! Each function's safety rules are those of `Backend::submit`, and its `plan` and `reach` are those of
//! the operation's plan.

mod backward;
mod job;
mod own;
mod path;

pub use backward::{attend_backward, backward_scratch};
use hashaccel_core::op::{self, Attend};
use hashaccel_core::plan::Layout;
use hashaccel_core::{Result, Tensor};
use hashaccel_shaders::attention::{Call, Forward, Merge, Scoring, TEAMS, Target};
use hashaccel_shaders::plan::TILE;
pub use own::{Matrices, OwnForward};
pub use path::{Wish, explain, other_paths};

use self::job::{Job, Outline, find_scratch, provide_scratch};
use self::path::{Path, choose};
use crate::reach::Reach;
use crate::stream::Passes;

pub unsafe fn attend(
    passes: &mut Passes<'_>,
    plan: Layout,
    reach: Reach,
    op: &Attend,
) -> Result<()> {
    let call = describe(plan, op, Tensor::ABSENT);
    let device = passes.device.clone();
    let path = choose(&device, &plan, op, Tensor::ABSENT, |_, _| {});
    if let Path::Own(own) = path {
        let scratch = passes.scratch(own.scratch_bytes(&plan, op))?;
        // SAFETY: the caller's promise, and that scratch.
        return unsafe { own.attend(passes.handle, scratch, &call, op) };
    }
    let mut job = Job::new(outline(&plan, op), op, plan, reach, device.sizes)?;
    let scratch = find_scratch(passes, 0, 0, std::slice::from_mut(&mut job))?;
    let variant = |sweep| path.variant(&Call { sweep, ..call });
    // SAFETY: the caller's promise, and that scratch.
    unsafe { job.run(passes, scratch, variant, |sweep| Forward { call: Call { sweep, ..call } }) }
}

/// Sizes the scratch of [`attend`], or reserves it and loads the kernels.
pub fn forward_scratch(
    passes: &mut Passes<'_>,
    plan: Layout,
    reach: Reach,
    op: &Attend,
    reserve: u64,
) -> Result<u64> {
    let (call, device) = (describe(plan, op, Tensor::ABSENT), passes.device.clone());
    let path = choose(&device, &plan, op, Tensor::ABSENT, |_, _| {});
    if let Path::Own(own) = path {
        if reserve != 0 {
            device.launcher.prepare(own.variant(op))?;
        }
        let bytes = own.scratch_bytes(&plan, op);
        return passes.provide(bytes, bytes, reserve);
    }
    let job = Job::new(outline(&plan, op), op, plan, reach, device.sizes)?;
    if reserve != 0 {
        job.prepare::<Forward>(passes, |sweep| path.variant(&Call { sweep, ..call }))?;
    }
    provide_scratch(passes, 0, 0, &[job], reserve)
}

fn outline(plan: &Layout, op: &Attend) -> Outline {
    Outline {
        tile_heads: heads_in_a_tile(plan, op),
        stats: op.stats,
        lse: op.lse,
        sinks: op.sinks,
        ..Outline::by_query(Target::Out, op.out, op, op.value_size)
    }
}

pub unsafe fn merge(passes: &mut Passes<'_>, op: &op::Merge) -> Result<()> {
    let op::Merge { a, a_stats, b, b_stats, out: result, stats, lse, .. } = *op;
    let [batch, heads, queries, value_size] =
        [op.batch, op.heads, op.queries, op.value_size].map(|size| size as u32);
    let merge =
        Merge { a, a_stats, b, b_stats, result, stats, lse, batch, heads, queries, value_size };
    let rows = op.batch * op.heads * op.queries;
    // SAFETY: the caller's promise.
    unsafe { passes.launch(&[], rows.div_ceil(TEAMS.into()), &merge) }
}

/// A call that lacks only its sweep.
fn describe(plan: Layout, op: &Attend, dout: Tensor) -> Call {
    Call {
        plan,
        sweep: bytemuck::Zeroable::zeroed(),
        scoring: Scoring {
            bias: op.bias.dense,
            slopes: op.bias.alibi_slopes,
            heads_per_bias: (op.heads / op.bias.heads.max(1)) as u32,
            scale: op.scale,
            softcap: op.softcap,
            inverse_softcap: if op.softcap == 0.0 { 0.0 } else { op.softcap.recip() },
        },
        q: op.q,
        k: op.k,
        v: op.v,
        dout,
        page_table: op.page_table,
        faults: op.faults,
        pages: op.pages,
        page_size: op.page_size as u32,
        heads_per_kv: (op.heads / op.kv_heads) as u32,
        head_size: op.head_size as u32,
        value_size: op.value_size as u32,
    }
}

/// The most heads whose queries all fit in one tile, and that share their keys and their mask.
fn heads_in_a_tile(plan: &Layout, op: &Attend) -> u64 {
    let sharing = op.heads / op.kv_heads.max(plan.shape.heads);
    (1..=u64::from(TILE) / op.queries).rfind(|&heads| sharing.is_multiple_of(heads)).unwrap_or(1)
}
