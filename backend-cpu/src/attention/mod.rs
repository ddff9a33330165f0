//! The attention operations.
//!
//! [`call`] cuts the output into panels and shares them among threads. [`sweep`] takes a few panels
//! through the key tiles that the plan names, with a running softmax, by calling the [`kernels`].

mod call;
mod kernels;
mod panel;
mod parts;
mod plan;
mod prefetch;
mod scratch;
mod sweep;
#[cfg(test)]
mod tests;
mod vector;

use hashaccel_core::Result;
use hashaccel_core::op::Op;

use self::plan::OwnedPlan;
pub use self::scratch::Spare;
use crate::Cpu;

/// Runs an attention operation.
///
/// # Safety
/// As for [`Backend::submit`](hashaccel_core::Backend::submit).
pub unsafe fn submit(cpu: &Cpu, op: Op<'_>) -> Result<()> {
    let plan = |handle| handle as *mut OwnedPlan;
    // SAFETY: a handle is a live box, which nothing else uses while an operation changes it.
    unsafe {
        match op {
            Op::CreatePlan(op) => op.plan = Box::into_raw(Box::new(OwnedPlan::new(op.shape)?)) as _,
            Op::DestroyPlan(op) => drop(Box::from_raw(plan(op.plan))),
            Op::BuildPlan(op) => {
                crate::raise(op.faults, (*plan(op.plan)).build(&op.mask, &cpu.threads));
            }
            Op::CountTiles(op) => {
                let plan = (*plan(op.plan)).view();
                plan.pairs.layout.count_tiles(plan.rows, op);
            }
            Op::InspectPlan(op) => (op.address, op.layout) = (*plan(op.plan)).bytes(),
            Op::Attend(op) => {
                let call = call::Call::new(op, (*plan(op.plan)).view(), cpu.isa);
                call.run(&cpu.threads, &cpu.attention_scratch)?;
            }
            other => return Err(other.unsupported()),
        }
    }
    Ok(())
}
