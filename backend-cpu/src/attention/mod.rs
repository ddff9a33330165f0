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
use hashaccel_core::op::{Attend, Op};
use hashaccel_core::plan::Bounds;

use self::plan::OwnedPlan;
use crate::Cpu;
use crate::threads::Threads;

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
                let plan = (*plan(op.plan)).view();
                let alone = alone_if_overlapping(op, plan.pairs.bounds)?;
                let threads = alone.as_ref().unwrap_or(&cpu.threads);
                forward::run(&call::Call::new(op, plan, cpu.isa), threads, &cpu.spare)?;
            }
            Op::AttendBackward(op) => {
                let forward = op.forward()?;
                let plan = (*plan(forward.plan)).view();
                let alone = alone_if_overlapping(&forward, plan.pairs.bounds)?;
                let threads = alone.as_ref().unwrap_or(&cpu.threads);
                backward::run((op, &forward), plan, cpu.isa, threads, &cpu.spare)?;
            }
            Op::AttentionScratch(op) => {
                let (forward, backward, build) = op.named()?;
                let layout = match build {
                    Some(build) => OwnedPlan::layout_of(build.shape)?,
                    None => (*plan(forward.plan)).layout,
                };
                let call = call::Outline::new(&forward, &layout, cpu.isa);
                let scratch::Needs { wanted, least } = match backward {
                    Some(backward) => backward::needs(&call, &backward, op.kv_rows, &cpu.threads)?,
                    None => forward::needs(&call, &cpu.threads),
                };
                op.bytes = cpu.spare.provide(wanted, least, op.reserve)?;
            }
            Op::Merge(op) => merge::run(op, cpu.isa, &cpu.threads),
            other => return Err(other.unsupported()),
        }
    }
    Ok(())
}

/// One thread, if bad starts make packed sequences share positions that threads would race to write.
fn alone_if_overlapping(op: &Attend, entries: &[Bounds]) -> Result<Option<Threads>> {
    let overlap = |flag, place: fn(&Bounds) -> (u32, u32)| {
        let (mut places, mut end) = (entries.iter().map(place).filter(|place| place.1 != 0), 0);
        op.flags & flag != 0
            && places.any(|(start, length)| start < std::mem::replace(&mut end, start + length))
    };
    let overlaps = overlap(Attend::PACKED_QUERIES, |entry| (entry.q_start, entry.queries))
        || overlap(Attend::PACKED_KEYS, |entry| (entry.kv_start, entry.keys));
    overlaps.then(|| Threads::new(1)).transpose()
}

#[test]
fn only_sequences_that_share_positions_lose_their_threads() {
    let entries = |places: [(u32, u32); 3]| {
        places.map(|(q_start, queries)| Bounds { q_start, queries, ..bytemuck::Zeroable::zeroed() })
    };
    let is_alone = |flags, places| {
        let op = Attend { flags, ..Default::default() };
        alone_if_overlapping(&op, &entries(places)).unwrap().is_some()
    };
    assert!(is_alone(Attend::PACKED_QUERIES, [(0, 9), (0, 0), (8, 9)]));
    assert!(!is_alone(Attend::PACKED_QUERIES, [(0, 9), (0, 0), (9, 9)]));
    assert!(!is_alone(Attend::PACKED_KEYS, [(0, 9), (0, 9), (0, 9)]));
}
