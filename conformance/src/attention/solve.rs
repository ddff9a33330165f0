//! Running a problem and holding it to the reference, and the small problems that cases start from.

use fastrand::Rng;
use hashaccel::{Device, Offset};
use hashaccel_core::DType;

use super::{Arrangement, Backward, Dense, Diagonal, Gradients, MaskParts, Problem, Sizes, Staged};
use crate::guarded::Place;
use crate::{Outcome, Stop};

/// Runs forward. The seed chooses the place, mask or plan, and which statistics are asked for.
pub fn solve(
    device: &Device,
    problem: &Problem,
    arrangement: Arrangement,
    seed: u64,
) -> Outcome<Dense> {
    let random = &mut Rng::with_seed(seed);
    let (place, planned) = (Place::random(random), random.bool());
    let mut run = || {
        let mut staged = Staged::new(problem, device, place, arrangement)?;
        staged.add_statistics(random.bool(), random.bool())?;
        staged.run(planned.then(|| staged.plan()).transpose()?.as_ref())?;
        check_forward(problem, &staged)
    };
    run().map_err(|stop| described(stop, problem, place, arrangement, seed))
}

/// Runs forward and then backward, likewise.
pub fn solve_backward(
    device: &Device,
    problem: &Problem,
    backward: &Backward,
    arrangement: Arrangement,
    seed: u64,
) -> Outcome<Gradients> {
    let random = &mut Rng::with_seed(seed);
    let (place, planned) = (Place::random(random), random.bool());
    let run = || {
        let mut staged = Staged::new(problem, device, place, arrangement)?;
        staged.add_backward(problem, backward)?;
        let plan = planned.then(|| staged.plan()).transpose()?;
        staged.run(plan.as_ref())?;
        staged.run_backward(plan.as_ref())?;
        let gradients = staged.gradients()?;
        problem.check_gradients(&backward.dout, &gradients).map(|()| gradients)
    };
    run().map_err(|stop| described(stop, problem, place, arrangement, seed))
}

/// Checks all that forward wrote, and gives the output.
pub fn check_forward(problem: &Problem, staged: &Staged) -> Outcome<Dense> {
    let (out, statistics) = (staged.output()?, staged.statistics()?);
    problem.check_rows(&out, statistics.each_ref().map(Option::as_ref), 1).map(|()| out)
}

fn described(stop: Stop, problem: &Problem, place: Place, layout: Arrangement, seed: u64) -> Stop {
    let (dtype, sizes, mask) = (problem.q.dtype, problem.sizes, &problem.mask);
    let parts = [
        ("causal", mask.causal),
        ("window", mask.left.or(mask.right).is_some()),
        ("q_lengths", mask.q_lengths.is_some()),
        ("kv_lengths", mask.kv_lengths.is_some()),
        ("packed queries", mask.packed_queries.is_some()),
        ("packed keys", mask.packed_keys.is_some()),
        ("segments", mask.segments.is_some()),
        ("spans", mask.spans.is_some()),
        ("keep", mask.keep.is_some()),
        ("keep_bits", mask.keep_bits.is_some()),
        ("key_starts", mask.key_starts.is_some()),
        ("blocks", mask.blocks.is_some()),
        ("top_k", mask.top_k.is_some()),
        ("ALiBi", problem.alibi_slopes.is_some()),
        ("softcap", problem.softcap.is_some()),
        ("sinks", problem.sinks.is_some()),
        ("pages", problem.pages.is_some()),
    ];
    let mut parts: Vec<_> = parts.iter().filter(|part| part.1).map(|part| part.0.into()).collect();
    parts.extend(problem.bias.iter().map(|bias| format!("bias {:?}", bias.shape)));
    let parts = parts.join(", ");
    stop.within(format!("seed {seed}, {dtype:?}, {sizes:?}, [{parts}], {place:?}, {layout:?}"))
}

pub fn shared(offset: Offset) -> Option<Diagonal> {
    Some(Diagonal::Shared(offset))
}

pub fn causal(offset: Offset) -> MaskParts {
    MaskParts { causal: true, offset: shared(offset), ..Default::default() }
}

/// `[1, 1, 1, values]`.
pub fn line(dtype: DType, values: &[f64]) -> Dense {
    Dense::of([1, 1, 1, values.len()], dtype, values)
}

/// Q and K are zero, so each row is the mean of the values that it keeps.
pub fn means(queries: usize, values: &[f64], dtype: DType, mask: MaskParts) -> Problem {
    let keys = values.len();
    Problem {
        q: Dense::zeros([1, 1, queries, 1], dtype),
        k: Dense::zeros([1, 1, keys, 1], dtype),
        v: Dense::of([1, 1, keys, 1], dtype, values),
        mask,
        ..Problem::normal(Sizes::single(queries, keys, 1), dtype, &mut Rng::with_seed(0))
    }
}
