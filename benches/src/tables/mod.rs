//! The table cases: maps and indexes at exact capacity.

mod churn;
mod keys;
mod ours;

use std::fmt;

use hashaccel::{Device, OnDuplicate};
use hashaccel_conformance::Outcome;

pub use self::keys::Keys;
use crate::{Job, count};

/// What is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Clearing a map and filling it with distinct keys, with no per-row output.
    Insert(OnDuplicate),
    /// Making a map with no capacity, and filling it likewise.
    Grow,
    /// Adding the last few distinct keys to a map.
    TopUp,
    /// Getting the values of keys that are all there, in another order than they came in.
    FindPresent,
    /// Getting the values of keys of which none is there.
    FindAbsent,
    /// Clearing an index and getting the `i64` id of each row.
    Ids,
    /// Clearing a map and summing an unsigned integer per row into it.
    Sum,
    /// Replacing a full map's keys, a hundredth at a time. A row is an erase, an insert, a hit and a miss.
    Churn {
        /// Whether every key has been replaced before. Otherwise none has been erased.
        aged: bool,
    },
}

/// One table case.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// What is timed.
    pub work: Work,
    /// The bytes of a key: 4, 8, 16 or 32. A value has as many, up to 8.
    pub width: usize,
    /// The table's capacity, which random keys fill.
    pub entries: usize,
    /// The rows of the timed batch.
    pub rows: usize,
    /// The table's load, unless it is the default.
    pub load: Option<f64>,
    /// What its keys are like.
    pub keys: Keys,
    /// Whether it shows how time grows with size.
    pub tenfold: bool,
}

fn case(work: Work, width: usize, entries: usize) -> Case {
    Case { work, width, entries, rows: entries, load: None, keys: Keys::Random, tenfold: false }
}

pub(crate) fn for_cpu() -> Vec<Case> {
    const M: usize = 1_000_000;
    let basic @ [insert, find, _] =
        [Work::Insert(OnDuplicate::First), Work::FindPresent, Work::FindAbsent];
    let grouped = |work, entries, rows| Case { rows, ..case(work, 8, entries) };
    let mut cases = Vec::new();
    for (width, entries) in [(8, 20 * M), (8, 10_000), (16, 10 * M), (32, 10 * M)] {
        cases.extend(basic.map(|work| case(work, width, entries)));
    }
    cases.push(grouped(Work::Ids, 2 * M, 20 * M));
    cases.extend([100, 2 * M].map(|groups| grouped(Work::Sum, groups, 20 * M)));
    cases.extend([insert, find].map(|work| Case { tenfold: true, ..case(work, 8, 50 * M) }));
    for keys in [Keys::Sequential, Keys::HighBits] {
        let widths = [(insert, 8), (find, 8), (insert, 16)];
        cases.extend(widths.map(|(work, width)| Case { keys, ..case(work, width, 4 * M) }));
    }
    for keys in [Keys::Hot(100), Keys::Hot(38)] {
        cases.extend([Work::Ids, Work::Sum].map(|work| Case { keys, ..grouped(work, M, 10 * M) }));
    }
    cases.push(Case { keys: Keys::Exported, ..case(Work::Grow, 8, 4 * M) });
    for (width, load) in [(8, None), (8, Some(0.95)), (16, None)] {
        cases.push(Case { load, ..case(Work::Churn { aged: true }, width, 4 * M) });
    }
    cases
}

pub(crate) fn for_gpu() -> Vec<Case> {
    const KEYS: usize = 100_000_000;
    let basic = [Work::Insert(OnDuplicate::Any), Work::FindPresent, Work::FindAbsent];
    let mut cases = vec![case(Work::Insert(OnDuplicate::First), 4, KEYS)];
    for (width, load) in [(4, None), (8, None), (16, None), (4, Some(0.5)), (4, Some(0.9))] {
        cases.extend(basic.map(|work| Case { load, ..case(work, width, KEYS) }));
    }
    cases.extend(
        [KEYS, KEYS / 10].map(|entries| Case { rows: KEYS, ..case(Work::Ids, 8, entries) }),
    );
    cases.extend(
        [100, 100_000, KEYS / 10].map(|groups| Case { rows: KEYS, ..case(Work::Sum, 4, groups) }),
    );
    cases.extend([1000, 1_000_000].map(|rows| Case { rows, ..case(Work::TopUp, 4, KEYS) }));
    cases.push(case(Work::Churn { aged: true }, 8, KEYS));
    cases
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (entries, rows) = (count(self.entries), count(self.rows));
        let table = format!("{entries} {}+{}", self.width, self.value_width());
        match self.work {
            Work::Insert(OnDuplicate::First) => write!(f, "insert first, {table}"),
            Work::Insert(_) => write!(f, "insert any, {table}"),
            Work::Grow => write!(f, "grow to {table}"),
            Work::TopUp => write!(f, "insert any, {rows} into {table}"),
            Work::FindPresent => write!(f, "find present, {table}"),
            Work::FindAbsent => write!(f, "find absent, {table}"),
            Work::Ids => write!(f, "ids, {rows} rows of {entries} keys"),
            Work::Sum => write!(f, "sum, {rows} rows into {table}"),
            Work::Churn { .. } => write!(f, "churn, {table}"),
        }?;
        match self.keys {
            Keys::Random => Ok(()),
            Keys::Sequential => write!(f, ", sequential"),
            Keys::HighBits => write!(f, ", high bits"),
            Keys::Hot(percent) => write!(f, ", one key in {percent}%"),
            Keys::Exported => write!(f, ", export order"),
        }?;
        self.load.map_or(Ok(()), |load| write!(f, ", load {load}"))
    }
}

impl Case {
    pub(crate) fn scaled(self, scale: impl Fn(usize) -> usize) -> Self {
        let least = if matches!(self.work, Work::Churn { .. }) { churn::HELD } else { 1 };
        Self { entries: scale(self.entries).max(least), rows: scale(self.rows).max(least), ..self }
    }

    /// For a case that is held to an easier one and not to a peer: that one, its name, and the share of
    /// its rows per second that this one must reach.
    pub fn baseline(&self) -> Option<(Self, &'static str, f64)> {
        if self.work == (Work::Churn { aged: true }) {
            let work = Work::Churn { aged: false };
            Some((Self { work, rows: self.entries / 50, ..*self }, "fresh", 1.0 / 1.5))
        } else if self.tenfold {
            Some((Self { tenfold: false, ..self.scaled(|size| size / 10) }, "a tenth", 10.0 / 13.0))
        } else {
            let random = Self { keys: Keys::Random, ..*self };
            (self.keys != Keys::Random).then_some((random, "random keys", 0.5))
        }
    }

    /// Makes the table and the arrays: host arrays for the CPU, and buffers for a GPU.
    pub fn prepare(&self, device: &Device) -> Outcome<Box<dyn Job>> {
        match self.work {
            Work::Churn { aged } => churn::prepare(self, aged, device),
            _ => ours::prepare(self, device),
        }
    }
}
