//! hashbrown and indexmap, with their capacity reserved and hashbrown's default hasher.

use std::hash::{Hash, Hasher};
use std::hint::black_box;
use std::time::Duration;

use hashaccel_benches::tables::{Case, Work};
use hashaccel_benches::{Job, time};
use hashaccel_conformance::Outcome;
use hashbrown::{DefaultHashBuilder, HashMap};
use indexmap::IndexSet;

/// A key of `N` words. It is hashed 16 bytes at a time, which is faster than an array's own hash.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key<const N: usize>([u64; N]);

impl<const N: usize> Hash for Key<N> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let (pairs, rest) = self.0.as_chunks();
        pairs
            .iter()
            .for_each(|&[low, high]| state.write_u128(u128::from(high) << 64 | u128::from(low)));
        rest.iter().for_each(|&word| state.write_u64(word));
    }
}

struct Peer<K> {
    case: Case,
    map: HashMap<K, u64>,
    index: IndexSet<K, DefaultHashBuilder>,
    keys: Vec<K>,
    values: Vec<u64>,
    out: Vec<u64>,
}

pub fn prepare(case: Case) -> Box<dyn Job> {
    match case.width {
        32 => with_words::<4>(case),
        16 => with_words::<2>(case),
        _ => with_words::<1>(case),
    }
}

fn with_words<const N: usize>(case: Case) -> Box<dyn Job> {
    let wide = |key: u64| Key::<N>(std::array::from_fn(|index| case.word(key, index)));
    let (mut map, mut index) = (HashMap::new(), IndexSet::default());
    match case.work {
        Work::Ids => index.reserve(case.entries),
        _ => map.extend(case.stored().into_iter().map(|key| (wide(key), case.value(key)))),
    }
    let batch = case.batch();
    let (values, keys) = (case.values(&batch), batch.into_iter().map(wide).collect());
    Box::new(Peer { case, map, index, out: vec![u64::MAX; case.rows], keys, values })
}

#[inline(never)]
fn insert<K: Copy + Eq + Hash>(map: &mut HashMap<K, u64>, keys: &[K], values: &[u64]) {
    map.clear();
    keys.iter().zip(values).for_each(|(&key, &value)| _ = map.try_insert(key, value));
}

#[inline(never)]
fn sum<K: Copy + Eq + Hash>(map: &mut HashMap<K, u64>, keys: &[K], values: &[u64]) {
    map.clear();
    keys.iter().zip(values).for_each(|(&key, &value)| *map.entry(key).or_insert(0) += value);
}

#[inline(never)]
fn find<K: Eq + Hash>(map: &HashMap<K, u64>, keys: &[K], out: &mut [u64]) {
    out.iter_mut().zip(keys).for_each(|(out, key)| *out = map.get(key).copied().unwrap_or(0));
}

#[inline(never)]
fn ids<K: Copy + Eq + Hash>(
    index: &mut IndexSet<K, DefaultHashBuilder>,
    keys: &[K],
    out: &mut [u64],
) {
    index.clear();
    out.iter_mut().zip(keys).for_each(|(out, &key)| *out = index.insert_full(key).0 as u64);
}

impl<K: Copy + Eq + Hash> Job for Peer<K> {
    fn run(&mut self) -> Outcome<Duration> {
        let keys = black_box(&self.keys);
        time(|| {
            match self.case.work {
                Work::FindPresent | Work::FindAbsent => find(&self.map, keys, &mut self.out),
                Work::Ids => ids(&mut self.index, keys, &mut self.out),
                Work::Sum => sum(&mut self.map, keys, &self.values),
                _ => insert(&mut self.map, keys, &self.values),
            }
            Ok(())
        })
    }

    fn check(&mut self) -> Outcome {
        if matches!(self.case.work, Work::Insert(_) | Work::Sum) {
            find(&self.map, &self.keys, &mut self.out);
        }
        self.case.check(&self.case.batch(), self.map.len() + self.index.len(), &self.out)
    }
}
