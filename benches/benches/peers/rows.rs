//! Joins, groups and partitions as one would write them by hand, over hashbrown with its default
//! hasher. Like ours, they make their tables anew, and write into arrays that are there already.

use std::hint::black_box;
use std::time::Duration;

use hashaccel_benches::rows::{Answer, Case, Inputs, SHARDS, Work, check, shard_of};
use hashaccel_benches::{Job, time};
use hashaccel_conformance::Outcome;
use hashbrown::HashMap;

use super::huge_pages::with_huge_pages;

struct Peer {
    work: Work,
    on_huge_pages: bool,
    inputs: Inputs,
    got: Answer,
    want: Answer,
}

pub fn prepare(case: Case, on_huge_pages: bool) -> Box<dyn Job> {
    let inputs = case.inputs();
    let want = case.answer(&inputs);
    let got = want.each_ref().map(|array| vec![u64::MAX; array.len()]);
    Box::new(Peer { work: case.work, on_huge_pages, inputs, got, want })
}

/// The table has each key's first right row, and a chain leads to the others. Distinct keys need none.
#[inline(never)]
fn join(left: &[u64], right: &[u64], [lefts, rights]: &mut Answer) {
    const END: u32 = u32::MAX;
    let (mut first, mut next) = (HashMap::with_capacity(right.len()), Vec::new());
    for (row, &key) in right.iter().enumerate().rev() {
        if let Some(later) = first.insert(key, row as u32) {
            next.resize(right.len(), END);
            next[row] = later;
        }
    }
    lefts.clear();
    rights.clear();
    for (left, key) in (0..).zip(left) {
        let mut row = first.get(key).copied().unwrap_or(END);
        while row != END {
            lefts.push(left);
            rights.push(row.into());
            row = next.get(row as usize).copied().unwrap_or(END);
        }
    }
}

#[inline(never)]
fn group(keys: &[u64], answer: &mut Answer) {
    let mut numbers = HashMap::new();
    let number = |&key: &u64| {
        let next = numbers.len() as u32;
        *numbers.entry(key).or_insert(next)
    };
    let ids: Vec<u32> = keys.iter().map(number).collect();
    counting_sort(&ids, numbers.len(), answer);
}

#[inline(never)]
fn partition(keys: &[u64], answer: &mut Answer) {
    let ids: Vec<u32> = keys.iter().map(|&key| shard_of(key) as u32).collect();
    counting_sort(&ids, SHARDS as usize, answer);
}

fn counting_sort(ids: &[u32], groups: usize, [offsets, members]: &mut Answer) {
    offsets.clear();
    offsets.resize(groups + 1, 0);
    let (ends, mut end) = (&mut offsets[1..], 0);
    ids.iter().for_each(|&id| ends[id as usize] += 1);
    ends.iter_mut().for_each(|next| (*next, end) = (end, end + *next));
    for (row, &id) in (0..).zip(ids) {
        members[ends[id as usize] as usize] = row;
        ends[id as usize] += 1;
    }
}

impl Job for Peer {
    fn run(&mut self) -> Outcome<Duration> {
        let Inputs { keys, right } = black_box(&self.inputs);
        let mut work = || match self.work {
            Work::TpchJoin | Work::Join { .. } => join(keys, right, &mut self.got),
            Work::Group { .. } => group(keys, &mut self.got),
            Work::Partition => partition(keys, &mut self.got),
        };
        time(|| {
            if self.on_huge_pages {
                with_huge_pages(work)
            } else {
                work()
            }
            Ok(())
        })
    }

    fn check(&mut self) -> Outcome {
        check(&self.got, &self.want)
    }
}
