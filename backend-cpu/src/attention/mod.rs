//! The attention operations.
//!
//! A [`call`] cuts the output into [panels](panel). [`forward`] and [`backward`] share them among
//! threads, which each [`walk`] a few through the keys that the plan names. They load a [`tile`] of keys
//! at a time, and call the [`kernels`] on it.

mod backward;
mod bias;
mod call;
mod forward;
mod kernels;
mod merge;
mod output;
mod panel;
mod plan;
mod prefetch;
mod scratch;
mod share;
#[cfg(test)]
mod tests;
mod tile;
mod vector;
mod walk;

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
                crate::raise(op.faults, (*plan(op.plan)).build(&op.shape, &op.mask, &cpu.threads)?);
            }
            Op::CountTiles(op) => (*plan(op.plan)).count_tiles(op),
            Op::MapTiles(op) => (*plan(op.plan)).map_tiles(op),
            Op::InspectPlan(op) => (op.address, op.layout) = (*plan(op.plan)).bytes(),
            Op::Attend(op) => {
                let call = call::Call::new(op, (*plan(op.plan)).view(), cpu.isa);
                forward::run(&call, &cpu.threads, &cpu.attention_scratch)?;
            }
            Op::AttendBackward(op) => {
                let forward = op.forward()?;
                let plan = (*plan(forward.plan)).view();
                backward::run((op, &forward), plan, cpu.isa, &cpu.threads, &cpu.attention_scratch)?;
            }
            Op::Merge(op) => merge::run(op, cpu.isa, &cpu.threads),
            other => return Err(other.unsupported()),
        }
    }
    Ok(())
}
