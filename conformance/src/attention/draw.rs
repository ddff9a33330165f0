//! Random problems.

use fastrand::Rng;
use hashaccel::Offset;
use hashaccel_core::DType;

use super::dense::rows;
use super::draw_mask::broadcast_shape;
pub use super::draw_mask::mask;
use super::solve::causal;
use super::{Backward, Dense, Packing, Pages, Problem, Sizes};

pub const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
pub const INTEGERS: [DType; 2] = [DType::I32, DType::I64];

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

pub fn one_in(count: u8, random: &mut Rng) -> bool {
    random.u8(..count) == 0
}

/// Queries and keys one under, at and one over each likely tile size, up to `most`.
pub fn around_tiles(most: usize) -> impl Iterator<Item = (usize, usize)> {
    let lengths =
        [8, 16, 32, 48, 64, 96, 128, 192, 256, 512].into_iter().filter(move |&n| n <= most);
    lengths.flat_map(|n| [(n - 1, n - 1), (n + 1, n + 1), (n - 1, n + 1), (n + 1, n - 1), (n, n)])
}

/// Head and value sizes of every kind.
pub fn head_sizes() -> impl Iterator<Item = (usize, usize)> {
    let same = [1, 2, 15, 17, 32, 63, 65, 80, 96, 128, 129, 192, 255, 256].map(|size| (size, size));
    same.into_iter().chain([(192, 128), (1, 256), (256, 1)])
}

/// Any sizes, types, mask and bias, neither packed nor paged.
pub fn problem(random: &mut Rng) -> Problem {
    problem_within(150, 300, random)
}

/// The same, with fewer queries and keys than these.
pub fn problem_within(queries: usize, keys: usize, random: &mut Rng) -> Problem {
    let mut length =
        |most| if one_in(5, random) { random.usize(1..5) } else { random.usize(1..most) };
    let (queries, keys) = (length(queries), length(keys));
    let (kv_heads, head_size) = (random.usize(1..3), pick(random, &[1, 3, 8, 16, 20, 33, 64]));
    let sizes = Sizes {
        batch: random.usize(1..3),
        heads: kv_heads * random.usize(1..4),
        kv_heads,
        queries,
        keys,
        head_size,
        value_size: if one_in(3, random) { pick(random, &[1, 7, 16, 40]) } else { head_size },
    };
    let dtype = pick(random, &FLOATS);
    let mut problem = Problem::normal(sizes, dtype, random);
    if one_in(6, random) {
        problem.k = Dense::normal([1, kv_heads, keys, head_size], dtype, 1.0, random);
        problem.v = Dense::normal([1, kv_heads, keys, sizes.value_size], dtype, 1.0, random);
    }
    // Parts that are drawn apart often leave no pair, which is a case worth having only now and then.
    for _ in 0..3 {
        problem.mask = mask(&sizes, random);
        if rows(sizes.out()).any(|row| problem.kept(row).len() > 1) {
            break;
        }
    }
    problem.bias = random.bool().then(|| bias(&sizes, dtype, random));
    if problem.bias.is_some() && random.bool() {
        problem.mask.top_k_bias = None;
    }
    problem.scale = one_in(3, random).then(|| pick(random, &[0.0, -0.2, 0.05, 0.5]));
    problem.out_type = pick(random, &[dtype, dtype, DType::F32]);
    decorate(&mut problem, random);
    problem
}

/// Perhaps adds ALiBi, a softcap and sinks. The mask has an offset.
pub fn decorate(problem: &mut Problem, random: &mut Rng) {
    let Sizes { batch, heads, queries, keys, .. } = problem.sizes;
    // No score is further than 50 from zero on this account.
    let steepest = (50.0 / (queries + keys) as f64).min(0.5);
    problem.alibi_slopes = one_in(3, random).then(|| {
        let shape = [1, 1, pick(random, &[1, batch]), heads];
        Dense::new(shape, DType::F32, |_| (random.f64() * 1.2 - 0.2) * steepest)
    });
    problem.softcap = one_in(3, random).then(|| pick(random, &[0.7, 3.0, 50.0]));
    problem.sinks = one_in(3, random).then(|| {
        Dense::new([1, 1, 1, heads], DType::F32, |_| match one_in(6, random) {
            true => f64::NEG_INFINITY,
            false => random.f64() * 8.0 - 3.0,
        })
    });
}

fn bias(sizes: &Sizes, dtype: DType, random: &mut Rng) -> Dense {
    let keys = if one_in(12, random) { 1 } else { sizes.keys };
    let shape = broadcast_shape(sizes, [sizes.queries, keys], random);
    let mut bias = Dense::normal(shape, pick(random, &[dtype, DType::F32]), 2.0, random);
    let masked = pick(random, &[0.0, 0.0, 0.0, 0.3, 0.3, 0.98]);
    bias.values
        .iter_mut()
        .filter(|_| random.f32() < masked)
        .for_each(|value| *value = f64::NEG_INFINITY);
    bias
}

/// A problem whose queries keep few keys among many, the same for neighbours, which a plan may list.
pub fn scattered(kind: u64, random: &mut Rng) -> Problem {
    let (queries, keys) = (pick(random, &[1, 5, 70, 100]), random.usize(1200..2000));
    let sizes = Sizes { batch: 2, heads: 4, kv_heads: 2, ..Sizes::single(queries, keys, 8) };
    let dtype = FLOATS[kind as usize % 3];
    let mut problem = Problem::normal(sizes, dtype, random);
    problem.mask = causal(Offset::BottomRight);
    let per_key = broadcast_shape(&sizes, [1, keys], random);
    problem.bias = Some(Dense::normal(per_key, dtype, 2.0, random));
    match kind % 4 {
        0 | 1 => problem.mask.top_k = Some(random.usize(100..300)),
        2 => {
            problem.mask.keep = Some(Dense::new(per_key, DType::BOOL, |_| one_in(9, random).into()))
        }
        _ => {
            let sparse = |[.., j]: [usize; 4]| (j % 11 == 3 && !one_in(9, random)).into();
            problem.mask.keep = Some(Dense::new([1, 1, queries, keys], DType::BOOL, sparse));
            problem.bias = Some(Dense::normal([1, 1, queries, keys], dtype, 2.0, random));
        }
    }
    decorate(&mut problem, random);
    problem
}

/// Packs the queries, the keys or both.
pub fn pack(problem: &mut Problem, random: &mut Rng) {
    let (queries, keys) = pick(random, &[(true, true), (true, true), (true, false), (false, true)]);
    let (Sizes { batch, .. }, mask) = (problem.sizes, &mut problem.mask);
    mask.packed_queries =
        queries.then(|| packing(batch, problem.sizes.queries, &mask.q_lengths, random));
    mask.packed_keys = keys.then(|| packing(batch, problem.sizes.keys, &mask.kv_lengths, random));
}

/// Sequences of any length, perhaps with positions before, between and after them.
fn packing(batch: usize, most: usize, lengths: &Option<Dense>, random: &mut Rng) -> Packing {
    let spare = |random: &mut Rng| pick(random, &[0, 0, 1, 70]);
    let mut starts = vec![spare(random) as f64];
    for entry in 0..batch {
        let any = random.usize(..=most);
        let span = match lengths {
            Some(lengths) => lengths.at([0, 0, 0, entry]) as usize + spare(random),
            None => pick(random, &[any, any, any, most, most, 0]),
        };
        starts.push(starts[entry] + span as f64);
    }
    let rows = starts[batch] as usize + spare(random);
    Packing { starts: Dense::of([1, 1, 1, batch + 1], pick(random, &INTEGERS), &starts), rows }
}

/// Packs the problem, or puts its keys in pages, or both.
pub fn serve(problem: &mut Problem, random: &mut Rng) {
    let is_paged = !one_in(3, random);
    if !is_paged || random.bool() {
        pack(problem, random);
    }
    if is_paged {
        problem.mask.packed_keys = None;
        page(problem, pick(random, &[1, 3, 16, 16, 50, 128, 256]), random);
    }
}

/// Shuffled pages of this size. Those in which no key is kept have numbers out of range.
pub fn page(problem: &mut Problem, size: usize, random: &mut Rng) {
    let Sizes { batch, keys, .. } = problem.sizes;
    let (entries, columns) = (problem.k.shape[0], keys.div_ceil(size) + random.usize(..2));
    let count = entries * columns + random.usize(..3);
    let mut numbers: Vec<f64> = (0..count).map(|page| page as f64).collect();
    random.shuffle(&mut numbers);

    let shape = [1, 1, if random.bool() { entries } else { batch }, columns];
    let junk = [-1.0, count as f64, i32::MAX as f64];
    let mut table = Dense::new(shape, pick(random, &INTEGERS), |_| pick(random, &junk));
    for row @ [entry, ..] in rows(problem.sizes.out()) {
        for column in problem.kept(row).into_iter().map(|key| key / size) {
            table.row_mut([0, 0, entry])[column] = numbers[entry % entries * columns + column];
        }
    }
    problem.pages = Some(Pages { table, count, size });
}

/// Any of the problem's gradients, in any types.
pub fn backward(problem: &Problem, random: &mut Rng) -> Backward {
    let (mut backward, types) = (Backward::normal(problem, random), [problem.q.dtype, DType::F32]);
    backward.dout.dtype = pick(random, &types);
    backward.deterministic = random.bool();
    for wanted in &mut backward.wanted[..4] {
        *wanted = wanted.map(|_| pick(random, &types));
    }
    if one_in(3, random) {
        backward.wanted = backward.wanted.map(|wanted| wanted.filter(|_| random.bool()));
    }
    backward
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_problems_have_a_softmax_to_get_wrong() {
        let has_one = |seed: &u64| {
            let problem = problem(&mut Rng::with_seed(*seed));
            rows(problem.sizes.out()).any(|row| problem.row(row).pairs.len() > 1)
        };
        let count = (0..100).filter(has_one).count();
        assert!((80..100).contains(&count), "{count} of 100");
    }
}
