//! A map held at its capacity while its keys are replaced.
//!
//! The keys form a ring of batches, of which the map holds half. A step erases the oldest batch,
//! inserts the next, and looks up one that is absent and one of any age that is there.

use std::time::Duration;

use hashaccel::{Device, OnDuplicate};
use hashaccel_conformance::{Outcome, same_rows};

use super::Case;
use super::ours::{Pairs, Subject};
use crate::{Job, time};

/// The batches that the map holds.
pub const HELD: usize = 100;

struct Churn {
    subject: Subject,
    ring: Vec<Pairs>,
    /// For a map that is filled before each run, its first keys.
    first: Option<Pairs>,
    /// The steps since it was filled.
    steps: usize,
}

fn batch(case: &Case, number: usize) -> Vec<u64> {
    let rows = case.entries / HELD;
    (0..rows).map(|row| case.key(number % (2 * HELD) * rows + row)).collect()
}

/// The batch that a step finds.
fn found_in(step: usize) -> usize {
    step + 1 + (37 * step + HELD / 2) % (HELD - 1)
}

pub fn prepare(case: &Case, aged: bool, device: &Device) -> Outcome<Box<dyn Job>> {
    let ring = (0..2 * HELD).map(|number| Pairs::new(case, device, &batch(case, number)));
    // In order, the first keys to be erased would all be in their first buckets.
    let mut first: Vec<u64> = (0..HELD).flat_map(|number| batch(case, number)).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut first);
    let (subject, first) =
        (Subject::new(case, device, case.entries / HELD)?, Pairs::new(case, device, &first)?);
    subject.insert(&first, OnDuplicate::Any)?;
    // An aged map gets its age from the run that warms up.
    let (ring, first) = (ring.collect::<Outcome<_>>()?, (!aged).then_some(first));
    Ok(Box::new(Churn { subject, ring, first, steps: 0 }))
}

impl Job for Churn {
    fn run(&mut self) -> Outcome<Duration> {
        let subject = &self.subject;
        if let Some(first) = &self.first {
            subject.refill(first, OnDuplicate::Any)?;
            self.steps = 0;
        }
        subject.device.wait()?;
        let at = |number: usize| &self.ring[number % (2 * HELD)];
        let steps =
            self.steps..self.steps + (subject.case.rows * HELD).div_ceil(subject.case.entries);
        self.steps = steps.end;
        time(|| {
            for step in steps {
                // SAFETY: there are no outputs.
                unsafe { subject.table.erase(at(step).keys(), Default::default())? };
                subject.insert(at(step + HELD), OnDuplicate::First)?;
                subject.find(at(step + HELD + HELD / 2))?;
                subject.find(at(found_in(step)))?;
            }
            Ok(subject.device.wait()?)
        })
    }

    fn check(&mut self) -> Outcome {
        let (subject, last) = (&self.subject, self.steps.saturating_sub(1));
        let values = subject.case.values(&batch(&subject.case, found_in(last)));
        same_rows("the answer", &subject.answers()?, &values)?;
        subject.find(&self.ring[last % (2 * HELD)])?;
        same_rows("an erased key's value", &subject.answers()?, &vec![0; values.len()])?;
        same_rows("the length", &[subject.len()?], &[HELD * values.len()])
    }
}
