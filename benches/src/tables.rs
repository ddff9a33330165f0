//! The table cases: random keys, in one batch, at exact capacity.

use std::fmt;
use std::time::Duration;

use hashaccel::raw::{RawFind, RawInsert, RawKeys, RawTable, Schema};
use hashaccel::{Device, OnDuplicate, TableOptions};
use hashaccel_conformance::{Guarded, Outcome, same_rows};
use hashaccel_core::DType;
use hashaccel_core::op::TableKind;

use crate::{Job, count, place, time};

/// What is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Clearing a map and filling it with distinct keys, with no per-row output.
    Insert(OnDuplicate),
    /// Adding the last few distinct keys to a map.
    TopUp,
    /// Getting the values of keys that are all there, in another order than they came in.
    FindPresent,
    /// Getting the values of keys of which none is there.
    FindAbsent,
    /// Clearing an index and getting the `i64` id of each row.
    Ids,
}

/// One table case.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// What is timed.
    pub work: Work,
    /// The bytes of a key, and of a value.
    pub width: usize,
    /// The table's capacity, which its keys fill.
    pub entries: usize,
    /// The rows of the timed batch.
    pub rows: usize,
    /// The table's load, unless it is the default.
    pub load: Option<f64>,
}

fn case(work: Work, width: usize, entries: usize) -> Case {
    Case { work, width, entries, rows: entries, load: None }
}

pub(crate) fn for_cpu() -> Vec<Case> {
    let basic = [Work::Insert(OnDuplicate::First), Work::FindPresent, Work::FindAbsent];
    let ids = Case { rows: 20_000_000, ..case(Work::Ids, 8, 2_000_000) };
    let sized = |entries| basic.map(|work| case(work, 8, entries));
    sized(20_000_000).into_iter().chain([ids]).chain(sized(10_000)).collect()
}

pub(crate) fn for_gpu() -> Vec<Case> {
    const KEYS: usize = 100_000_000;
    let basic = [Work::Insert(OnDuplicate::Any), Work::FindPresent, Work::FindAbsent];
    let mut cases = vec![case(Work::Insert(OnDuplicate::First), 4, KEYS)];
    for (width, load) in [(4, None), (8, None), (4, Some(0.5)), (4, Some(0.9))] {
        cases.extend(basic.map(|work| Case { load, ..case(work, width, KEYS) }));
    }
    cases.extend(
        [KEYS, KEYS / 10].map(|entries| Case { rows: KEYS, ..case(Work::Ids, 8, entries) }),
    );
    cases.extend([1000, 1_000_000].map(|rows| Case { rows, ..case(Work::TopUp, 4, KEYS) }));
    cases
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (width, entries, rows) = (self.width, count(self.entries), count(self.rows));
        match self.work {
            Work::Insert(OnDuplicate::First) => {
                write!(f, "insert first, {entries} {width}+{width}")
            }
            Work::Insert(_) => write!(f, "insert any, {entries} {width}+{width}"),
            Work::TopUp => write!(f, "insert any, {rows} into {entries} {width}+{width}"),
            Work::FindPresent => write!(f, "find present, {entries} {width}+{width}"),
            Work::FindAbsent => write!(f, "find absent, {entries} {width}+{width}"),
            Work::Ids => write!(f, "ids, {rows} rows of {entries} keys"),
        }?;
        self.load.map_or(Ok(()), |load| write!(f, ", load {load}"))
    }
}

impl Case {
    pub(crate) fn scaled(self, scale: impl Fn(usize) -> usize) -> Self {
        Self { entries: scale(self.entries), rows: scale(self.rows), ..self }
    }

    /// The key with this number. Each step can be undone, so keys are distinct.
    fn key(&self, number: usize) -> u64 {
        let (bits, kept) = (8 * self.width as u32, u64::MAX >> (64 - 8 * self.width));
        let round = |x: u64, odd: u64| (x ^ x >> (bits / 2)).wrapping_mul(odd) & kept;
        [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb, 1].into_iter().fold(number as u64 + 1, round)
    }

    /// The value of a key.
    pub fn value(&self, key: u64) -> u64 {
        key >> 1 | 1
    }

    /// The keys that a map holds in the end, in the order in which they go in.
    pub fn stored(&self) -> Vec<u64> {
        (0..self.entries).map(|number| self.key(number)).collect()
    }

    /// The keys of the timed batch.
    pub fn batch(&self) -> Vec<u64> {
        let Self { entries, rows, .. } = *self;
        let number = |row: usize| match self.work {
            Work::Insert(_) | Work::TopUp => entries - rows + row,
            Work::FindAbsent => entries + row,
            Work::FindPresent | Work::Ids => row % entries,
        };
        let mut keys: Vec<u64> = (0..rows).map(|row| self.key(number(row))).collect();
        if matches!(self.work, Work::FindPresent | Work::Ids) {
            fastrand::Rng::with_seed(1).shuffle(&mut keys);
        }
        keys
    }

    /// Checks the value or id that each row of the batch has afterwards.
    pub fn check(&self, batch: &[u64], got: &[u64]) -> Outcome {
        let mut ids = hashbrown::HashMap::new();
        let answer = |&key: &u64| match self.work {
            Work::FindAbsent => 0,
            Work::Ids => {
                let next = ids.len() as u64;
                *ids.entry(key).or_insert(next)
            }
            _ => self.value(key),
        };
        same_rows("the answer", got, &batch.iter().map(answer).collect::<Vec<u64>>())
    }

    /// Makes the table and the arrays: host arrays for the CPU, and buffers for a GPU.
    pub fn prepare(&self, device: &Device) -> Outcome<Box<dyn Job>> {
        let place = place(device);
        let array = |words: &mut dyn Iterator<Item = u64>| {
            let mut bytes = Vec::new();
            words.for_each(|word| bytes.extend_from_slice(&word.to_le_bytes()[..self.width]));
            Guarded::input(device, place, &bytes, 0)
        };
        let pairs = |keys: &[u64]| -> Outcome<[Guarded; 2]> {
            Ok([
                array(&mut keys.iter().copied())?,
                array(&mut keys.iter().map(|&key| self.value(key)))?,
            ])
        };
        let options = TableOptions::new().capacity(self.entries as u64);
        let options = self.load.map_or(options, |load| options.load(load));
        let (kind, value_bytes) = if self.work == Work::Ids {
            (TableKind::INDEX, 0)
        } else {
            (TableKind::MAP, self.width)
        };
        let table = RawTable::new(
            device.as_ref(),
            Schema::new(kind, self.width as u64, value_bytes as u64),
            options,
        )?;

        let batch = self.batch();
        let mut job = Ours {
            case: *self,
            device: device.clone(),
            table,
            earlier: None,
            timed: pairs(&batch)?,
            out: Guarded::output(device, place, self.rows * self.width, 0)?,
            batch,
        };
        match self.work {
            Work::FindPresent | Work::FindAbsent => {
                job.refill(&pairs(&self.stored())?, OnDuplicate::Any)?
            }
            Work::TopUp => job.earlier = Some(pairs(&self.stored()[..self.entries - self.rows])?),
            _ => {}
        }
        Ok(Box::new(job))
    }
}

struct Ours {
    case: Case,
    device: Device,
    table: RawTable,
    /// The keys and values that go in before each run.
    earlier: Option<[Guarded; 2]>,
    /// The keys and values of the batch.
    timed: [Guarded; 2],
    out: Guarded,
    batch: Vec<u64>,
}

impl Ours {
    fn insert(&self, [keys, values]: &[Guarded; 2], on_duplicate: OnDuplicate) -> Outcome {
        let is_index = self.case.work == Work::Ids;
        let ids = is_index.then(|| (self.out.raw(), DType::I64));
        let options = RawInsert { on_duplicate, ids, ..Default::default() };
        // SAFETY: guarded arrays may be written.
        unsafe {
            self.table.insert(
                RawKeys::array(keys.raw(), self.case.width as u64),
                (!is_index).then(|| values.raw()),
                options,
            )?
        };
        Ok(self.device.wait()?)
    }

    fn refill(&self, pairs: &[Guarded; 2], on_duplicate: OnDuplicate) -> Outcome {
        self.table.clear(None)?;
        self.insert(pairs, on_duplicate)
    }

    fn find(&self) -> Outcome {
        let options = RawFind { values: Some(self.out.raw()), ..Default::default() };
        // SAFETY: guarded arrays may be written.
        unsafe {
            self.table.find(RawKeys::array(self.timed[0].raw(), self.case.width as u64), options)?
        };
        Ok(self.device.wait()?)
    }
}

impl Job for Ours {
    fn run(&mut self) -> Outcome<Duration> {
        if let Some(earlier) = &self.earlier {
            self.refill(earlier, OnDuplicate::Any)?;
        }
        time(|| match self.case.work {
            Work::Insert(on_duplicate) => self.refill(&self.timed, on_duplicate),
            Work::Ids => self.refill(&self.timed, OnDuplicate::First),
            Work::TopUp => self.insert(&self.timed, OnDuplicate::Any),
            Work::FindPresent | Work::FindAbsent => self.find(),
        })
    }

    fn check(&mut self) -> Outcome {
        if matches!(self.case.work, Work::Insert(_) | Work::TopUp) {
            self.find()?;
        }
        let status = self.table.status(None)?;
        same_rows(
            "length and capacity",
            &[status.len, status.capacity],
            &[self.case.entries as u64; 2],
        )?;
        self.case.check(&self.batch, &self.out.read_words("the output", self.case.width)?)
    }
}
