//! hashbrown and indexmap, with their capacity reserved and hashbrown's default hasher.

use std::hint::black_box;
use std::time::Duration;

use hashaccel_benches::tables::{Case, Work};
use hashaccel_benches::{Job, time};
use hashaccel_conformance::Outcome;
use hashbrown::{DefaultHashBuilder, HashMap};
use indexmap::IndexSet;

struct Peer {
    case: Case,
    map: HashMap<u64, u64>,
    index: IndexSet<u64, DefaultHashBuilder>,
    keys: Vec<u64>,
    values: Vec<u64>,
    out: Vec<u64>,
}

pub fn prepare(case: Case) -> Box<dyn Job> {
    let (mut map, mut index) = (HashMap::new(), IndexSet::default());
    match case.work {
        Work::Ids => index.reserve(case.entries),
        _ => map.extend(case.stored().into_iter().map(|key| (key, case.value(key)))),
    }
    let keys = case.batch();
    let values = keys.iter().map(|&key| case.value(key)).collect();
    Box::new(Peer { case, map, index, out: vec![u64::MAX; keys.len()], keys, values })
}

#[inline(never)]
fn insert(map: &mut HashMap<u64, u64>, keys: &[u64], values: &[u64]) {
    map.clear();
    keys.iter().zip(values).for_each(|(&key, &value)| _ = map.try_insert(key, value));
}

#[inline(never)]
fn find(map: &HashMap<u64, u64>, keys: &[u64], out: &mut [u64]) {
    out.iter_mut().zip(keys).for_each(|(out, key)| *out = map.get(key).copied().unwrap_or(0));
}

#[inline(never)]
fn ids(index: &mut IndexSet<u64, DefaultHashBuilder>, keys: &[u64], out: &mut [u64]) {
    index.clear();
    out.iter_mut().zip(keys).for_each(|(out, &key)| *out = index.insert_full(key).0 as u64);
}

impl Job for Peer {
    fn run(&mut self) -> Outcome<Duration> {
        let keys = black_box(&self.keys);
        time(|| {
            match self.case.work {
                Work::Insert(_) | Work::TopUp => insert(&mut self.map, keys, &self.values),
                Work::FindPresent | Work::FindAbsent => find(&self.map, keys, &mut self.out),
                Work::Ids => ids(&mut self.index, keys, &mut self.out),
            }
            Ok(())
        })
    }

    fn check(&mut self) -> Outcome {
        if matches!(self.case.work, Work::Insert(_)) {
            find(&self.map, &self.keys, &mut self.out);
        }
        self.case.check(&self.keys, &self.out)
    }
}
