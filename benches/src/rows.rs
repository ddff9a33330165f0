//! The cases of joins, groups and partitions: whole calls on 8-byte keys, with `i64` outputs.

use std::fmt;
use std::time::Duration;

use hashaccel::raw::{self, RawGrouping, RawKeys};
use hashaccel::{Device, JoinKind, JoinOptions, JoinTable, Probe};
use hashaccel_conformance::{Guarded, Outcome, same_rows};
use hashaccel_core::DType;
use hashbrown::HashMap;
use tpchgen::distribution::Distributions;
use tpchgen::generators::{LineItemGenerator, OrderGenerator};
use tpchgen::text::TextPool;
use twox_hash::XxHash64;

use crate::{Job, count, place, time};

/// The shards of a partition.
pub const SHARDS: u64 = 64;

/// The line items of TPC-H at scale 1.
const LINE_ITEMS: usize = 6_001_215;

/// What is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Joining TPC-H's line items, on the left, with its orders.
    TpchJoin,
    /// Joining with a right side that has a tenth as many rows as there are pairs.
    Join {
        /// The right rows of each key.
        matches: usize,
    },
    /// Grouping rows that draw from a tenth as many keys.
    Group {
        /// The rows in a hundred that have one and the same key instead.
        hot: u32,
    },
    /// Splitting distinct keys among [`SHARDS`].
    Partition,
}

/// One such case.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// What is timed.
    pub work: Work,
    /// Its rows, or a join's pairs.
    pub rows: usize,
}

pub(crate) fn all(rows: usize) -> Vec<Case> {
    let joins = [1, 10_000].map(|matches| Work::Join { matches });
    let others = joins.into_iter().chain([0, 38].map(|hot| Work::Group { hot }));
    let others = others.chain([Work::Partition]).map(|work| Case { work, rows });
    [Case { work: Work::TpchJoin, rows: LINE_ITEMS }].into_iter().chain(others).collect()
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = count(self.rows);
        match self.work {
            Work::TpchJoin => write!(f, "join, TPC-H scale {:.3}", self.tpch_scale()),
            Work::Join { matches } => write!(f, "join, {rows} pairs, {} per key", count(matches)),
            Work::Group { hot: 0 } => write!(f, "group, {rows}"),
            Work::Group { hot } => write!(f, "group, {rows}, one key in {hot}%"),
            Work::Partition => write!(f, "partition, {rows} into {SHARDS}"),
        }
    }
}

/// A case's keys.
pub struct Inputs {
    /// Those to group or partition, or a join's left side.
    pub keys: Vec<u64>,
    /// A join's right side.
    pub right: Vec<u64>,
}

/// A join's left and right rows; or else the offsets and the rows.
pub type Answer = [Vec<u64>; 2];

impl Case {
    pub(crate) fn scaled(self, scale: impl Fn(usize) -> usize) -> Self {
        let work = match self.work {
            Work::Join { matches } => Work::Join { matches: scale(matches) },
            other => other,
        };
        Self { work, rows: scale(self.rows) }
    }

    /// If its keys are skewed, the same case with uniform ones.
    pub fn unskewed(self) -> Option<Self> {
        match self.work {
            Work::Join { matches: 2.. } => Some(Self { work: Work::Join { matches: 1 }, ..self }),
            Work::Group { hot: 1.. } => Some(Self { work: Work::Group { hot: 0 }, ..self }),
            _ => None,
        }
    }

    fn tpch_scale(&self) -> f64 {
        self.rows.max(100) as f64 / LINE_ITEMS as f64
    }

    /// Its keys. All but TPC-H's, which are sorted, come in random order.
    pub fn inputs(&self) -> Inputs {
        let (mut random, tenth) = (fastrand::Rng::with_seed(1), self.rows.div_ceil(10));
        let distinct: Vec<u64> = (0..self.rows).map(|_| random.u64(..)).collect();
        match self.work {
            Work::TpchJoin => tpch(self.tpch_scale()),
            Work::Join { matches } => {
                let distinct = &distinct[..tenth.div_ceil(matches)];
                let mut right = distinct.repeat(matches);
                random.shuffle(&mut right);
                let draw = |_| distinct[random.usize(..distinct.len())];
                Inputs { keys: (0..self.rows.div_ceil(matches)).map(draw).collect(), right }
            }
            Work::Group { hot } => {
                let draw =
                    |_| distinct[if random.u32(..100) < hot { 0 } else { random.usize(..tenth) }];
                Inputs { keys: (0..self.rows).map(draw).collect(), right: Vec::new() }
            }
            Work::Partition => Inputs { keys: distinct, right: Vec::new() },
        }
    }

    /// The right answer, by the plainest way.
    pub fn answer(&self, Inputs { keys, right }: &Inputs) -> Answer {
        let rows_by_key = |keys: &[u64]| {
            let mut rows = HashMap::<u64, Vec<u64>>::new();
            (0..).zip(keys).for_each(|(row, &key)| rows.entry(key).or_default().push(row));
            rows
        };
        let groups = match self.work {
            Work::TpchJoin | Work::Join { .. } => {
                let right = rows_by_key(right);
                let pairs = (0..).zip(keys).flat_map(|(left, key)| {
                    right.get(key).into_iter().flatten().map(move |&right| (left, right))
                });
                return <(Vec<u64>, Vec<u64>)>::into(pairs.unzip());
            }
            Work::Group { .. } => {
                let mut groups: Vec<_> = rows_by_key(keys).into_values().collect();
                groups.sort_unstable_by_key(|rows| rows[0]);
                groups
            }
            Work::Partition => {
                let mut shards = vec![Vec::new(); SHARDS as usize];
                (0..).zip(keys).for_each(|(row, &key)| shards[shard_of(key)].push(row));
                shards
            }
        };
        let mut offsets = vec![0];
        groups.iter().for_each(|rows| offsets.push(offsets[offsets.len() - 1] + rows.len() as u64));
        [offsets, groups.concat()]
    }

    /// Makes the arrays: host arrays for the CPU, and buffers for a GPU.
    pub fn prepare(&self, device: &Device) -> Outcome<Box<dyn Job>> {
        let (inputs, place) = (self.inputs(), place(device));
        let answer = self.answer(&inputs);
        let input = |keys: &[u64]| Guarded::input(device, place, bytemuck::cast_slice(keys), 0);
        let output = |side: usize| Guarded::output(device, place, 8 * answer[side].len(), 0);
        Ok(Box::new(Ours {
            work: self.work,
            device: device.clone(),
            keys: input(&inputs.keys)?,
            right: input(&inputs.right)?,
            outputs: [output(0)?, output(1)?],
            answer,
        }))
    }
}

/// A key's shard, as `partition` documents it.
#[inline]
pub fn shard_of(key: u64) -> usize {
    (((XxHash64::oneshot(0, &key.to_le_bytes()) >> 32) * SHARDS) >> 32) as usize
}

/// Fails unless two answers are the same.
pub fn check(got: &Answer, want: &Answer) -> Outcome {
    same_rows("the left rows or offsets", &got[0], &want[0])?;
    same_rows("the right rows or members", &got[1], &want[1])
}

/// The order keys of the line items and of the orders.
fn tpch(scale: f64) -> Inputs {
    // No key depends on the comments, whose usual pool takes seconds to make.
    let distributions = Distributions::static_default();
    let text = TextPool::new(1 << 12, distributions);
    let items =
        LineItemGenerator::new_with_distributions_and_text_pool(scale, 1, 1, distributions, &text);
    let orders =
        OrderGenerator::new_with_distributions_and_text_pool(scale, 1, 1, distributions, &text);
    Inputs {
        keys: items.iter().map(|item| item.l_orderkey as u64).collect(),
        right: orders.iter().map(|order| order.o_orderkey as u64).collect(),
    }
}

struct Ours {
    work: Work,
    device: Device,
    keys: Guarded,
    right: Guarded,
    outputs: [Guarded; 2],
    answer: Answer,
}

impl Ours {
    fn join(&self) -> Outcome {
        let (left, right) =
            (RawKeys::array(self.keys.raw(), 8), RawKeys::array(self.right.raw(), 8));
        let table = JoinTable::from_raw(self.device.as_ref(), right, JoinOptions::new())?;
        let matches = table.probe_raw(left, JoinKind::Inner, Probe::new())?;
        same_rows("the number of pairs", &[matches.len()], &[self.answer[0].len() as u64])?;
        let [left, right] = self.outputs.each_ref().map(|output| Some(output.raw()));
        // SAFETY: guarded arrays may be written.
        unsafe { matches.write(None, 0, DType::I64, left, right) }.map_err(Into::into)
    }

    fn group(&self, shards: Option<u64>) -> Outcome {
        let [offsets, members] = self.outputs.each_ref().map(|output| Some(output.raw()));
        let (keys, row_type) = (RawKeys::array(self.keys.raw(), 8), DType::I64);
        let options = RawGrouping {
            mask: None,
            row_type,
            ids: None,
            members,
            offsets: None,
            shards,
            count_rows: false,
        };
        // SAFETY: guarded arrays may be written.
        unsafe { raw::group(self.device.as_ref(), keys, options, |_| Ok(offsets))? };
        Ok(())
    }
}

impl Job for Ours {
    fn run(&mut self) -> Outcome<Duration> {
        time(|| {
            match self.work {
                Work::TpchJoin | Work::Join { .. } => self.join()?,
                Work::Group { .. } => self.group(None)?,
                Work::Partition => self.group(Some(SHARDS))?,
            }
            Ok(self.device.wait()?)
        })
    }

    fn check(&mut self) -> Outcome {
        let [first, second] = self.outputs.each_ref().map(|array| array.read_words("an output", 8));
        check(&[first?, second?], &self.answer)
    }
}
