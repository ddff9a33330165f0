//! Backward: one pass over the same tiles as forward, which makes every gradient.
//!
//! A job is a few panels, whose dQ is its own. dK, dV and dBias are [sums](sum) that jobs add to in
//! [turns]. The jobs follow from the shapes alone, so the result always repeats bit for bit, whatever the
//! thread count.

mod sum;
mod sweep;
mod turns;

use hashaccel_core::op::{Attend, AttendBackward};
use hashaccel_core::plan::Plan;
use hashaccel_core::{DType, Result, Tensor};

use self::sum::Sum;
use self::sweep::Sweep;
use self::turns::Turns;
use super::call::{Call, Outline};
use super::kernels::{Features, Kernels, Strip};
use super::output::statistics;
use super::panel::Panel;
use super::scratch::Needs;
use crate::isa::Isa;
use crate::scratch::{Lease, Spare};
use crate::threads::Threads;

/// The bytes of panels in a job. The more there are, the less often it adds to dK and dV.
const PANEL_BYTES: usize = 750 << 10;
/// Each panel also has rows that are not counted in those bytes.
const MOST_PANELS: usize = 12;
/// A small call has smaller jobs, to have about this many.
const ENOUGH_JOBS: usize = 32;
/// Backward's five products, against forward's two.
const WORK: f64 = 2.5;

/// A call, and the gradients that its jobs share.
struct Backward<'a> {
    call: &'a Call<'a>,
    op: &'a AttendBackward,
    /// dK, then dV.
    of_keys: [Option<Sum<'a>>; 2],
    of_bias: Option<Sum<'a>>,
}

/// Writes the gradients, or else fails before writing any of them.
///
/// # Safety
/// The operations keep their rules, and their tensors lie in host memory.
pub unsafe fn run(
    (op, forward): (&AttendBackward, &Attend),
    plan: Plan<'_>,
    isa: Isa,
    threads: &Threads,
    spare: &Spare,
) -> Result<()> {
    let kernels = Kernels::choose(isa, DType::F32, 0);
    let call = &Call {
        outline: Outline { kernels, ..Outline::new(forward, plan.pairs.layout, isa) },
        plan,
    };
    let (packed, mut lease) = (forward.flags & Attend::PACKED_KEYS != 0, spare.lease());
    let [dk, dv, dbias] = summed(op, forward, [forward.batch, forward.keys]);
    let mut sum = |(given, shape), packed| Sum::new(call, given, shape, packed, &mut lease);
    let of_keys = [sum(dk, packed)?, sum(dv, packed)?];
    let backward = Backward { call, op, of_keys, of_bias: sum(dbias, false)? };
    let sums = backward.of_keys.iter().chain([&backward.of_bias]).flatten();

    let jobs = Jobs::new(call, op, call.mean_tiles(), threads);
    let turns = Turns::new(jobs.count());
    let mut team = lease.team(threads, jobs.workers, sweep::bytes(call, jobs.panels))?;
    // SAFETY: the caller's promise. Each panel is in one job, and no job runs outside `team.run`.
    unsafe {
        sums.clone().for_each(|sum| sum.start(threads));
        team.run(|mut scratch| {
            while let Some(turn) = turns.take(|job| jobs.chain(job)) {
                Sweep::run(&backward, jobs.panels(call, turn.job), &turn, scratch.borrow());
            }
        });
        sums.for_each(|sum| sum.finish(threads));
        if op.dsinks.is_present() {
            threads.run(forward.heads as usize, &|head| backward.write_sink(head));
        }
    }
    Ok(())
}

/// The scratch of any call with this outline. Packed keys lie within `kv_rows`.
pub fn needs(
    call: &Outline<'_>,
    op: &AttendBackward,
    kv_rows: u64,
    threads: &Threads,
) -> Result<Needs> {
    let (forward, mut copies) = (call.op, 0);
    let packed = forward.flags & Attend::PACKED_KEYS != 0;
    let rows = if packed { [1, kv_rows] } else { [forward.batch, forward.keys] };
    for (given, shape) in summed(op, forward, rows) {
        copies += Sum::bytes(given, shape)?;
    }
    let jobs = Jobs::new(call, op, call.key_tiles() as f64, threads);
    let each = Lease::padded(sweep::bytes(call, jobs.panels) as u64);
    Ok(Needs { wanted: copies + jobs.workers as u64 * each, least: copies + each })
}

/// dK, dV and dBias, each with its shape. The first two have these entries and keys.
fn summed<'a>(
    op: &'a AttendBackward,
    forward: &Attend,
    [batch, keys]: [u64; 2],
) -> [(&'a Tensor, [u64; 4]); 3] {
    [
        (&op.dk, [batch, forward.kv_heads, keys, forward.head_size]),
        (&op.dv, [batch, forward.kv_heads, keys, forward.value_size]),
        (&op.dbias, [op.dbias_batch, op.dbias_heads, op.dbias_queries, forward.keys]),
    ]
}

impl Backward<'_> {
    /// Writes the gradient of one head's sink.
    ///
    /// # Safety
    /// As for [`run`].
    unsafe fn write_sink(&self, head: usize) {
        let (call, forward) = (self.call, self.call.op);
        let (size, mut gradient) = (forward.value_size as usize, 0.0);
        let mut rows: [[Features; 1]; 2] = [[[0.0; _]]; 2];
        // SAFETY: the caller's promise.
        unsafe {
            for entry in 0..forward.batch as usize {
                for query in 0..call.bounds(entry).queries as usize {
                    let index = call.place([entry, head, query, 0]);
                    let [largest, total] = statistics(&forward.stats, index).map(|at| *at);
                    if total == 0.0 {
                        continue;
                    }
                    for (tensor, row) in [&forward.out, &self.op.dout].into_iter().zip(&mut rows) {
                        (call.kernels.read)(Strip::new(tensor, size), &[tensor.at(index)], row);
                    }
                    let terms = rows[0][0][..size].iter().zip(&rows[1][0]);
                    let mean: f64 = terms.map(|(&out, &dout)| out as f64 * dout as f64).sum();
                    gradient -= ((call.sink(head) - largest).exp() / total) as f64 * mean;
                }
            }
            *(self.op.dsinks.at([head, 0, 0, 0]) as *mut f32) = gradient as f32;
        }
    }
}

/// The jobs, in order. Those of a set start from its last panels, which under a causal mask are the
/// longest. A few sets take turns, so that jobs that run at once seldom have to wait for each other.
struct Jobs<'a> {
    call: &'a Outline<'a>,
    workers: usize,
    /// The panels of a job.
    panels: usize,
    /// The jobs of a set.
    each: usize,
    /// The sets that take turns.
    together: usize,
    /// Whether entries share their dBias, and whether KV heads do.
    shared: [bool; 2],
}

impl<'a> Jobs<'a> {
    fn new(call: &'a Outline<'a>, op: &AttendBackward, mean_tiles: f64, threads: &Threads) -> Self {
        let most = (PANEL_BYTES / sweep::cached_per_panel(call)).min(MOST_PANELS);
        let panels = most.min(call.sets() * call.panels / ENOUGH_JOBS).clamp(1, call.panels);
        let each = call.panels.div_ceil(panels);
        let workers = call.workers(WORK, mean_tiles).min(threads.count()).min(call.sets() * each);
        let shared = [(op.dbias_batch, call.op.batch), (op.dbias_heads, call.op.kv_heads)]
            .map(|(own, all)| op.dbias.is_present() && own < all);
        // Where sets share a sum, their order must not depend on the threads.
        let together = if shared == [false; 2] { workers } else { 1 };
        Self { call, workers, panels, each, together, shared }
    }

    fn count(&self) -> usize {
        self.call.sets() * self.each
    }

    /// A job's entry and KV head, and its place among their jobs.
    fn find(&self, job: usize) -> ((usize, usize), usize) {
        let first = job / (self.together * self.each) * self.together;
        let (within, sets) = (job - first * self.each, self.together.min(self.call.sets() - first));
        (self.call.set(first + within % sets), within / sets)
    }

    fn chain(&self, job: usize) -> usize {
        let ((entry, kv_head), _) = self.find(job);
        let own = |index, shared| if shared { 0 } else { index };
        own(entry, self.shared[0]) * self.call.op.kv_heads as usize + own(kv_head, self.shared[1])
    }

    fn panels<'b>(
        &self,
        call: &'b Call<'b>,
        job: usize,
    ) -> impl Iterator<Item = Panel> + Clone + use<'b> {
        let ((entry, kv_head), place) = self.find(job);
        let first = (self.each - 1 - place) * self.panels;
        let panels = first..call.panels.min(first + self.panels);
        panels.map(move |index| Panel::new(call, entry, kv_head, index))
    }
}
