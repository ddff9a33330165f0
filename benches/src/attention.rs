//! The attention cases: normally distributed data, with grouped heads.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use hashaccel::{Device, Plan};
use hashaccel_conformance::Outcome;
use hashaccel_conformance::attention::{
    Arrangement, Backward, DType, Dense, Problem, Sizes, Staged,
};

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
    /// A random quarter of the blocks of 128, and the diagonal's, with a bias per key.
    Blocks,
    /// Of the lower triangle, the keys with the largest biases, as many as a quarter of all keys. Each
    /// KV head has a bias per key.
    TopK,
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
    /// Making the plan, running it, and then backward to Q, K and V.
    Training,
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
    let grouped =
        |queries, keys| Sizes { heads: 8, kv_heads: 2, ..Sizes::single(queries, keys, 128) };
    let typed = |dtype| {
        let dense =
            Case { pattern: Pattern::Dense, work: Work::Both, dtype, sizes: grouped(2048, 2048) };
        [
            dense,
            Case { pattern: Pattern::Causal, ..dense },
            Case { pattern: Pattern::Documents, ..dense },
            Case { pattern: Pattern::Causal, work: Work::Training, ..dense },
            Case { sizes: grouped(1, 32_768), ..dense },
        ]
    };
    let sparse =
        |pattern| Case { pattern, work: Work::Both, dtype: DType::F32, sizes: grouped(8192, 8192) };
    let typed = [DType::F32, DType::BF16].into_iter().flat_map(typed);
    typed.chain([Pattern::Blocks, Pattern::TopK].map(sparse)).collect()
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
        Case { pattern: Pattern::TopK, ..dense },
        Case { pattern: Pattern::TopK, work: Work::Both, ..dense },
        Case { pattern: Pattern::Causal, work: Work::Training, ..dense },
        Case { pattern: Pattern::Documents, work: Work::Training, ..dense },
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
            Pattern::TopK if self.work == Work::Both => "choosing a causal top quarter",
            Pattern::TopK => "causal top quarter",
            Pattern::FewKeys => "a 64th of the keys",
        };
        let work = match self.work {
            Work::Planning => "planning ",
            Work::Training => "training ",
            _ if self.sizes.queries == 1 => "decoding ",
            _ => "",
        };
        let Sizes { batch, heads, queries, keys, head_size, .. } = self.sizes;
        write!(f, "{work}{pattern}, {:?}, {batch}x{heads}x{queries}x{head_size}", self.dtype)?;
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
        problem.mask.causal =
            matches!(self.pattern, Pattern::Causal | Pattern::CausalWithBias | Pattern::TopK);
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
                problem.mask.blocks = Some((coarse, [128; 2]));
            }
            Pattern::TopK => problem.mask.top_k = Some(keys.div_ceil(4)),
            Pattern::FewKeys => {
                let shape = [1, kv_heads, 1, keys];
                problem.mask.keep =
                    Some(Dense::new(shape, DType::BOOL, |_| f64::from(random.u8(..64) == 0)));
            }
        }
        if matches!(self.pattern, Pattern::Blocks | Pattern::TopK | Pattern::FewKeys) {
            problem.bias = Some(Dense::normal([1, kv_heads, 1, keys], self.dtype, 1.0, random));
        }
        problem
    }

    /// What backward takes, if it is timed. The output's gradient is zero but for the rows that
    /// [`Self::check`] looks at. That saves no kernel any work, and lets every gradient be checked.
    pub fn backward(&self, problem: &Problem) -> Option<Backward> {
        (self.work == Work::Training).then(|| {
            let mut backward = Backward::normal(problem, &mut Rng::with_seed(2));
            let rows = backward.dout.values.chunks_mut(problem.sizes.value_size).enumerate();
            rows.filter(|(row, _)| row % step(problem) != 0).for_each(|(_, row)| row.fill(0.0));
            backward
        })
    }

    /// For a case that shows time following the pairs kept: the same with all of them.
    pub fn unmasked(&self) -> Option<Self> {
        let dense = Self { pattern: Pattern::Dense, ..*self };
        matches!(self.pattern, Pattern::Blocks | Pattern::TopK).then_some(dense)
    }

    /// How many times as fast as its peer the CPU must be, with or without products of bf16. The peer
    /// is [`Self::unmasked`] if there is one, and otherwise PyTorch.
    pub fn target(&self, has_bf16: bool) -> Option<f64> {
        let (for_f32, for_bf16) = match (self.pattern, self.work) {
            _ if self.sizes.queries == 1 => return None,
            (_, Work::Training) => (1.2, 1.2),
            // At most 0.33 and 0.35 of the time.
            (Pattern::Blocks, _) => (3.04, 3.04),
            (Pattern::TopK, _) => (2.86, 2.86),
            (Pattern::Documents, _) => (8.0, 10.0),
            _ => (1.3, 2.5),
        };
        if self.dtype == DType::F32 { Some(for_f32) } else { has_bf16.then_some(for_bf16) }
    }

    /// Checks about 200 rows of an output, spread over all heads and positions.
    pub fn check(problem: &Problem, out: &Dense) -> Outcome {
        problem.check(out, step(problem))
    }

    /// Places the inputs: host arrays for the CPU, and buffers for a GPU.
    pub fn prepare(&self, device: &Device) -> Outcome<Box<dyn Job>> {
        let problem = self.problem();
        let mut staged = Staged::new(&problem, device, place(device), Arrangement::Packed)?;
        if self.pattern == Pattern::CausalWithBias {
            staged.give_each_head_its_own_bias()?;
        }
        let (work, backward) = (self.work, self.backward(&problem));
        backward.iter().try_for_each(|backward| staged.add_backward(&problem, backward))?;
        let plan = (work != Work::Both).then(|| staged.plan()).transpose()?;
        Ok(Box::new(Ours { work, problem, backward, device: device.clone(), staged, plan }))
    }
}

/// The rows from one that is checked to the next.
fn step(problem: &Problem) -> usize {
    let Sizes { batch, heads, queries, .. } = problem.sizes;
    (batch * heads * queries / 200) | 1
}

struct Ours {
    work: Work,
    problem: Problem,
    backward: Option<Backward>,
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
            if matches!(self.work, Work::Planning | Work::Training) {
                self.plan = Some(self.staged.plan()?);
            }
            if self.work != Work::Planning {
                self.staged.run(self.plan.as_ref())?;
            }
            if self.work == Work::Training {
                self.staged.run_backward(self.plan.as_ref())?;
            }
            Ok(self.device.wait()?)
        })
    }

    fn check(&mut self) -> Outcome {
        if self.work == Work::Planning {
            self.staged.run(self.plan.as_ref())?;
        }
        if let Some(backward) = &self.backward {
            self.problem.check_gradients(&backward.dout, &self.staged.gradients()?)?;
        }
        Case::check(&self.problem, &self.staged.output()?)
    }
}
