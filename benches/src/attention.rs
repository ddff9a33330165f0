//! The attention cases: normally distributed data, with grouped heads.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use hashaccel::{Device, Plan};
use hashaccel_conformance::Outcome;
use hashaccel_conformance::attention::{Arrangement, DType, Dense, Problem, Sizes, Staged};

use crate::{Job, place, time};

/// Which pairs are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// All.
    Dense,
    /// The lower triangle.
    Causal,
    /// The lower triangle, with a dense bias for every pair of every head.
    CausalWithBias,
    /// The lower triangles of eight documents, 9% in all, given as a dense mask.
    Documents,
    /// A random quarter of the blocks of 128, and the diagonal's, given as one dense mask, with a bias
    /// per key.
    Blocks,
    /// A random 64th of each KV head's keys, given as a dense mask, with a bias per key.
    FewKeys,
}

/// What is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Making the plan, and running it.
    Both,
    /// Running a plan that is already made.
    Forward,
    /// Only making the plan.
    Planning,
}

/// One attention case.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// Which pairs are kept.
    pub pattern: Pattern,
    /// What is timed.
    pub work: Work,
    /// The type of Q, K, V and the output.
    pub dtype: DType,
    /// Their sizes.
    pub sizes: Sizes,
}

pub(crate) fn for_cpu() -> Vec<Case> {
    let sizes = Sizes { heads: 8, kv_heads: 2, ..Sizes::single(2048, 2048, 128) };
    let patterns = [Pattern::Dense, Pattern::Causal, Pattern::Documents];
    let typed = |dtype| patterns.map(|pattern| Case { pattern, work: Work::Both, dtype, sizes });
    [DType::F32, DType::BF16].into_iter().flat_map(typed).collect()
}

pub(crate) fn for_gpu() -> Vec<Case> {
    let grouped = |queries, keys, size| Sizes {
        heads: 32,
        kv_heads: 8,
        ..Sizes::single(queries, keys, size)
    };
    let (sizes, decode) = (grouped(8192, 8192, 128), grouped(1, 131_072, 128));
    let dense = Case { pattern: Pattern::Dense, work: Work::Forward, dtype: DType::BF16, sizes };
    vec![
        dense,
        Case { pattern: Pattern::Causal, ..dense },
        Case { pattern: Pattern::CausalWithBias, ..dense },
        Case { pattern: Pattern::Documents, ..dense },
        Case { pattern: Pattern::Documents, work: Work::Planning, ..dense },
        Case { pattern: Pattern::Blocks, ..dense },
        Case { sizes: decode, ..dense },
        Case { pattern: Pattern::FewKeys, sizes: decode, ..dense },
        Case { sizes: grouped(8192, 8192, 64), ..dense },
        Case { sizes: grouped(8192, 8192, 256), ..dense },
        Case { dtype: DType::F16, ..dense },
        Case { sizes: Sizes { batch: 16, ..grouped(1024, 1024, 128) }, ..dense },
    ]
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pattern = match self.pattern {
            Pattern::Dense => "dense",
            Pattern::Causal => "causal",
            Pattern::CausalWithBias => "causal with a bias",
            Pattern::Documents => "documents",
            Pattern::Blocks => "random blocks",
            Pattern::FewKeys => "a 64th of the keys",
        };
        let only = if self.work == Work::Planning { "planning " } else { "" };
        let Sizes { batch, heads, queries, keys, head_size, .. } = self.sizes;
        write!(f, "{only}{pattern}, {:?}, {batch}x{heads}x{queries}x{head_size}", self.dtype)?;
        if keys == queries { Ok(()) } else { write!(f, ", {keys} keys") }
    }
}

impl Case {
    pub(crate) fn scaled(self, scale: impl Fn(usize) -> usize) -> Self {
        let Sizes { queries, keys, .. } = self.sizes;
        Self { sizes: Sizes { queries: scale(queries), keys: scale(keys), ..self.sizes }, ..self }
    }

    /// The inputs, the same at every call.
    pub fn problem(&self) -> Problem {
        let Sizes { kv_heads, queries, keys, .. } = self.sizes;
        let random = &mut Rng::with_seed(1);
        let mut problem = Problem::normal(self.sizes, self.dtype, random);
        problem.mask.causal = matches!(self.pattern, Pattern::Causal | Pattern::CausalWithBias);
        match self.pattern {
            Pattern::Dense | Pattern::Causal => {}
            Pattern::CausalWithBias => {
                problem.bias = Some(Dense::normal([1, 1, queries, keys], self.dtype, 1.0, random));
            }
            Pattern::Documents => {
                let ends = [700, 1000, 2900, 3300, 4800, 5000, 7100].map(|end| end * keys / 8192);
                let document = |at: usize| ends.partition_point(|&end| end <= at);
                let keep = |[.., i, j]: [usize; 4]| f64::from(j <= i && document(i) == document(j));
                problem.mask.keep = Some(Dense::new([1, 1, queries, keys], DType::BOOL, keep));
            }
            Pattern::Blocks => {
                let blocks = [1, 1, queries.div_ceil(128), keys.div_ceil(128)];
                let coarse = Dense::new(blocks, DType::BOOL, |[.., i, j]| {
                    f64::from(i == j || random.u8(..4) == 0)
                });
                let keep = |[.., i, j]: [usize; 4]| coarse.at([0, 0, i / 128, j / 128]);
                problem.mask.keep = Some(Dense::new([1, 1, queries, keys], DType::BOOL, keep));
                problem.bias = Some(Dense::normal([1, kv_heads, 1, keys], self.dtype, 1.0, random));
            }
            Pattern::FewKeys => {
                let shape = [1, kv_heads, 1, keys];
                problem.mask.keep =
                    Some(Dense::new(shape, DType::BOOL, |_| f64::from(random.u8(..64) == 0)));
                problem.bias = Some(Dense::normal(shape, self.dtype, 1.0, random));
            }
        }
        problem
    }

    /// Checks about 200 rows of an output, spread over all heads and positions.
    pub fn check(problem: &Problem, out: &Dense) -> Outcome {
        let Sizes { batch, heads, queries, .. } = problem.sizes;
        problem.check(out, (batch * heads * queries / 200) | 1)
    }

    /// Places the inputs: host arrays for the CPU, and buffers for a GPU.
    pub fn prepare(&self, device: &Device) -> Outcome<Box<dyn Job>> {
        let problem = self.problem();
        let mut staged = Staged::new(&problem, device, place(device), Arrangement::Packed)?;
        if self.pattern == Pattern::CausalWithBias {
            staged.give_each_head_its_own_bias()?;
        }
        let plan = (self.work != Work::Both).then(|| staged.plan()).transpose()?;
        Ok(Box::new(Ours { work: self.work, problem, device: device.clone(), staged, plan }))
    }
}

struct Ours {
    work: Work,
    problem: Problem,
    device: Device,
    staged: Staged,
    plan: Option<Plan>,
}

impl Job for Ours {
    fn warm_up(&mut self) -> Outcome {
        self.run().map(drop)
    }

    fn run(&mut self) -> Outcome<Duration> {
        time(|| {
            match self.work {
                Work::Planning => self.plan = Some(self.staged.plan()?),
                _ => self.staged.run(self.plan.as_ref())?,
            }
            Ok(self.device.wait()?)
        })
    }

    fn check(&mut self) -> Outcome {
        if self.work == Work::Planning {
            self.staged.run(self.plan.as_ref())?;
        }
        Case::check(&self.problem, &self.staged.output()?)
    }
}
