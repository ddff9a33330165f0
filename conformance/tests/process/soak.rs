//! Eight threads share a device and a table, get right answers, and use no more memory as time passes.

use std::collections::HashMap;
use std::thread;

use fastrand::Rng;
use hashaccel::raw::{RawErase, RawFind, RawInsert, RawKeys, RawTable, Schema};
use hashaccel::*;
use hashaccel_core::op::TableKind;

use crate::child::{alone, resident};
use crate::common::plugins;
use crate::{gpus, soak_factor};

const THREADS: u64 = 8;

/// Every thread adds to these keys' sums. Each of the others belongs to one thread.
const COMMON: [u64; 3] = [u64::MAX, u64::MAX - 1, u64::MAX - 2];

/// One thread's share of the table.
struct Worker {
    number: u64,
    random: Rng,
    model: HashMap<u64, u64>,
    /// What it has added to each of the common keys.
    added: u64,
}

impl Worker {
    /// Inserts, finds and erases a batch each, of keys from a range of `rows`.
    fn step(&mut self, device: &Device, table: &RawTable, rows: u64) -> Result<()> {
        fn raw(keys: &[u64]) -> RawKeys<'_> {
            RawKeys::array(Source::into_raw(keys), 8)
        }
        let own = self.random.bool().then(|| Stream::new(device)).transpose()?;
        let (stream, len) = (own.as_ref(), self.random.usize(1..=rows as usize));
        let mut draw =
            || Vec::from_iter((0..len).map(|_| self.random.u64(..rows) * THREADS + self.number));
        let (keys, sought, erased) = ([&draw()[..], &COMMON].concat(), draw(), draw());
        let amount = self.random.u64(1..1000);
        let (mut flags, mut values) = (vec![false; keys.len()], vec![amount; keys.len()]);

        // The keys come from the device here, and from the host below.
        let on_device = Buffer::from_slice(stream.unwrap_or(device.as_ref()), &keys)?;
        let (new, on_duplicate) = (Some(Sink::into_raw(&mut flags)), OnDuplicate::Sum);
        let options = RawInsert { new, on_duplicate, stream, ..Default::default() };
        let from_device = RawKeys::array(Source::into_raw(&on_device), 8);
        // SAFETY: the output is this function's own.
        unsafe { table.insert(from_device, Some(Source::into_raw(&values)), options)? };
        self.added += amount;
        for (&key, &is_new) in keys[..len].iter().zip(&flags) {
            assert_eq!(is_new, !self.model.contains_key(&key), "inserting {key}");
            *self.model.entry(key).or_default() += amount;
        }

        values.truncate(len);
        let options =
            RawFind { values: Some(Sink::into_raw(&mut values)), stream, ..Default::default() };
        // SAFETY: as above.
        unsafe { table.find(raw(&sought), options)? };
        for (key, value) in sought.iter().zip(&values) {
            assert_eq!(value, self.model.get(key).unwrap_or(&0), "finding {key}");
        }

        let options =
            RawErase { values: Some(Sink::into_raw(&mut values)), stream, ..Default::default() };
        // SAFETY: as above.
        unsafe { table.erase(raw(&erased), options)? };
        for (key, &value) in erased.iter().zip(&values) {
            assert_eq!(value, self.model.remove(key).unwrap_or(0), "erasing {key}");
        }
        Ok(())
    }
}

/// The bytes that the C library's allocator has given out, which shows a far smaller leak than
/// [`resident`] does.
fn allocated() -> u64 {
    // SAFETY: the call has no requirements.
    let heap = unsafe { libc::mallinfo2() };
    (heap.uordblks + heap.hblkhd) as u64
}

/// In each round, each thread takes `steps` steps of up to 100 rows, and one of up to `rows`. Most rounds
/// may add no more than `drift` allocated bytes.
fn soak(device: &Device, steps: u64, rows: u64, drift: u64) -> Result<()> {
    let schema = Schema { value_type: DType::U64, ..Schema::new(TableKind::MAP, 8, 8) };
    let table = &RawTable::new(device.as_ref(), schema, TableOptions::new())?;
    let mut workers = Vec::from_iter((0..THREADS).map(|number| {
        let model = HashMap::with_capacity(2 * rows as usize);
        Worker { number, random: Rng::with_seed(number), model, added: 0 }
    }));
    let rounds = 12 * soak_factor() as usize;
    let mut used = Vec::with_capacity(rounds);
    for round in 0..rounds {
        thread::scope(|scope| {
            for worker in &mut workers {
                let mut sizes = (0..steps).map(|_| 100).chain([rows]);
                scope.spawn(move || {
                    sizes.try_for_each(|rows| worker.step(device, table, rows)).unwrap()
                });
            }
        });
        let mut sums = [0u64; 3];
        let find = RawFind { values: Some(Sink::into_raw(&mut sums)), ..Default::default() };
        // SAFETY: the output is this function's own.
        unsafe { table.find(RawKeys::array(Source::into_raw(&COMMON), 8), find)? };
        assert_eq!(sums, [workers.iter().map(|worker| worker.added).sum::<u64>(); 3]);
        let len: usize = workers.iter().map(|worker| worker.model.len()).sum();
        assert_eq!(table.status(None)?.len, (len + COMMON.len()) as u64);
        if round == 1 {
            // It has grown under the threads so far. This is room for every key and a batch.
            table.reserve(None, (THREADS + 2) * rows)?;
        }
        device.wait()?;
        used.push((allocated(), resident()));
    }

    // A cache that fills or a kernel that compiles is one step up. A leak lifts most rounds.
    let mut rises =
        Vec::from_iter(used[2..].windows(2).map(|two| two[1].0.saturating_sub(two[0].0)));
    rises.sort_unstable();
    assert!(rises[rises.len() / 2] <= drift, "allocated bytes keep rising on {device}: {used:?}");
    assert!(
        used[rounds - 1].1 <= used[3].1 + (32 << 20),
        "resident bytes rose on {device}: {used:?}"
    );
    Ok(())
}

#[test]
fn eight_threads_share_a_table_on_the_cpu() {
    alone(|| soak(&plugins().open("cpu/threads=3")?, 50, 50_000, 2 << 10));
}

#[test]
fn eight_threads_share_a_table_on_each_gpu() {
    // At first, the command buffers grow in number with the most that have been in flight.
    let drift = (256 << 10) / soak_factor().min(8);
    alone(|| gpus(&plugins()).iter().try_for_each(|gpu| soak(gpu, 2, 2000, drift)));
}
