//! Our side of a case that is one batch.

use std::time::Duration;

use hashaccel::raw::{RawExport, RawFind, RawInsert, RawKeys, RawTable, Schema};
use hashaccel::{Device, OnDuplicate, TableOptions};
use hashaccel_conformance::{Guarded, Outcome, same_rows};
use hashaccel_core::DType;
use hashaccel_core::op::TableKind;

use super::{Case, Keys, Work};
use crate::{Job, place, time};

/// Keys and their values, where the device works on them.
pub struct Pairs {
    keys: Guarded,
    values: Guarded,
    width: usize,
}

impl Pairs {
    pub fn new(case: &Case, device: &Device, keys: &[u64]) -> Outcome<Self> {
        let array = |words: &mut dyn Iterator<Item = u64>| {
            let mut bytes = Vec::new();
            words.for_each(|word| {
                bytes.extend_from_slice(&word.to_le_bytes()[..case.value_width()])
            });
            Guarded::input(device, place(device), &bytes, 0)
        };
        let words = |&key: &u64| (0..case.width.div_ceil(8)).map(move |at| case.word(key, at));
        let values = array(&mut case.values(keys).into_iter())?;
        Ok(Self { keys: array(&mut keys.iter().flat_map(words))?, values, width: case.width })
    }

    pub fn keys(&self) -> RawKeys<'_> {
        RawKeys::array(self.keys.raw(), self.width as u64)
    }
}

/// A case's table, and an array for the answers of a batch. Its calls only queue work.
pub struct Subject {
    pub case: Case,
    pub device: Device,
    pub table: RawTable,
    pub out: Guarded,
}

impl Subject {
    pub fn new(case: &Case, device: &Device, rows: usize) -> Outcome<Self> {
        let out = Guarded::output(device, place(device), rows * case.value_width(), 0)?;
        Ok(Self { case: *case, device: device.clone(), table: Self::table(case, device)?, out })
    }

    fn table(case: &Case, device: &Device) -> Outcome<RawTable> {
        let capacity = if case.work == Work::Grow { 0 } else { case.entries as u64 };
        let options = TableOptions::new().capacity(capacity);
        let options = case.load.map_or(options, |load| options.load(load));
        let (key_bytes, value_bytes) = (case.width as u64, case.value_width() as u64);
        let (schema, options) = match case.work {
            Work::Ids => (Schema::new(TableKind::INDEX, key_bytes, 0), options),
            _ => {
                let dtype = if value_bytes == 4 { DType::U32 } else { DType::U64 };
                (Schema::new(TableKind::MAP, key_bytes, value_bytes), options.value_type(dtype))
            }
        };
        Ok(RawTable::new(device.as_ref(), schema, options)?)
    }

    pub fn insert(&self, pairs: &Pairs, on_duplicate: OnDuplicate) -> Outcome {
        let is_index = self.case.work == Work::Ids;
        let ids = is_index.then(|| (self.out.raw(), DType::I64));
        let options = RawInsert { on_duplicate, ids, ..Default::default() };
        // SAFETY: guarded arrays may be written.
        unsafe { self.table.insert(pairs.keys(), (!is_index).then(|| pairs.values.raw()), options) }
            .map_err(Into::into)
    }

    pub fn refill(&self, pairs: &Pairs, on_duplicate: OnDuplicate) -> Outcome {
        self.table.clear(None)?;
        self.insert(pairs, on_duplicate)
    }

    pub fn find(&self, pairs: &Pairs) -> Outcome {
        let options = RawFind { values: Some(self.out.raw()), ..Default::default() };
        // SAFETY: guarded arrays may be written.
        unsafe { self.table.find(pairs.keys(), options) }.map_err(Into::into)
    }

    /// The length, if the table has not grown without need.
    pub fn len(&self) -> Outcome<usize> {
        let status = self.table.status(None)?;
        if self.case.work != Work::Grow {
            same_rows("the capacity", &[status.capacity], &[self.case.entries as u64])?;
        }
        Ok(status.len as usize)
    }

    pub fn answers(&self) -> Outcome<Vec<u64>> {
        self.device.wait()?;
        self.out.read_words("the output", self.case.value_width())
    }
}

struct Ours {
    subject: Subject,
    /// What goes in before each run.
    earlier: Option<Pairs>,
    timed: Pairs,
    batch: Vec<u64>,
}

pub fn prepare(case: &Case, device: &Device) -> Outcome<Box<dyn Job>> {
    let (subject, mut batch) = (Subject::new(case, device, case.rows)?, case.batch());
    let pairs = |keys: &[u64]| Pairs::new(case, device, keys);
    if matches!(case.work, Work::FindPresent | Work::FindAbsent) || case.keys == Keys::Exported {
        subject.refill(&pairs(&case.stored())?, OnDuplicate::Any)?;
    }
    if case.keys == Keys::Exported {
        let keys = Some(subject.out.raw());
        // SAFETY: guarded arrays may be written.
        unsafe { subject.table.export(None, |_| Ok(RawExport { keys, ..Default::default() }))? };
        batch = subject.answers()?;
        subject.table.clear(None)?;
    }
    let earlier =
        (case.work == Work::TopUp).then(|| pairs(&case.stored()[..case.entries - case.rows]));
    Ok(Box::new(Ours { earlier: earlier.transpose()?, timed: pairs(&batch)?, subject, batch }))
}

impl Job for Ours {
    fn run(&mut self) -> Outcome<Duration> {
        let Self { subject, timed, .. } = self;
        if let Some(earlier) = &self.earlier {
            subject.refill(earlier, OnDuplicate::Any)?;
        }
        subject.device.wait()?;
        time(|| {
            match subject.case.work {
                Work::Insert(on_duplicate) => subject.refill(timed, on_duplicate),
                Work::Grow => {
                    subject.table = Subject::table(&subject.case, &subject.device)?;
                    subject.insert(timed, OnDuplicate::First)
                }
                Work::Ids => subject.refill(timed, OnDuplicate::First),
                Work::Sum => subject.refill(timed, OnDuplicate::Sum),
                Work::TopUp => subject.insert(timed, OnDuplicate::Any),
                _ => subject.find(timed),
            }?;
            Ok(subject.device.wait()?)
        })
    }

    fn check(&mut self) -> Outcome {
        let subject = &self.subject;
        if !matches!(subject.case.work, Work::Ids | Work::FindPresent | Work::FindAbsent) {
            subject.find(&self.timed)?;
        }
        subject.case.check(&self.batch, subject.len()?, &subject.answers()?)
    }
}
