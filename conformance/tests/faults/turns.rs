//! Fails an operation at each of its steps in turn, and checks what is left.
//!
//! The answers wanted are those of the same call with no failure, which the suite holds to its models.

use std::fmt::Debug;

use hashaccel::{Error, ErrorKind, Result, Stream};

use crate::operation::{Answer, Entries, Operation, Subject};
use crate::trap::{Point, Trap};
use crate::wrapped::PANIC;

/// Where operations run.
#[derive(Clone, Copy)]
pub struct Bench {
    pub name: &'static str,
    /// Gives a stream with no scratch.
    pub open: fn() -> Result<Stream>,
    /// The memory that is held, in any unit, once all work is done.
    pub held: fn() -> u64,
    pub rows: u32,
    /// Whether an operation shows anything here that it does not show elsewhere.
    pub takes: fn(&Operation) -> bool,
}

/// A kind of failure, by what is promised after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Nothing changes.
    Shortage,
    RefusedMapping,
    /// Part of a batch may be applied, and the device goes on.
    RefusedSubmission,
    FailedWait,
    /// Every later call fails.
    Loss,
    Unknown,
    Panic,
}

impl Failure {
    fn points(self) -> &'static [Point] {
        use Point::{Block, Handle, Host, Kernel, Memory, Staging};
        match self {
            Self::Shortage => &[Host, Memory, Staging, Block, Kernel, Handle],
            Self::RefusedMapping => &[Point::Mapping],
            Self::RefusedSubmission => &[Point::Submission],
            Self::FailedWait => &[Point::Wait],
            Self::Loss => &[Point::Loss],
            Self::Unknown => &[Point::Unknown],
            Self::Panic => &[Point::Panic],
        }
    }

    /// How long it lasts from a step on: for a moment, or to the end of the call. A submission is tried
    /// twice. Submissions and waits are many and much alike, so they take the two in turn.
    fn spells(self, step: u64) -> &'static [u64] {
        match self {
            Self::Shortage | Self::RefusedMapping => &[1, u64::MAX],
            Self::RefusedSubmission | Self::FailedWait => {
                if step.is_multiple_of(2) {
                    &[2]
                } else {
                    &[u64::MAX]
                }
            }
            Self::Loss | Self::Unknown | Self::Panic => &[1],
        }
    }

    fn is_for_good(self) -> bool {
        matches!(self, Self::Loss | Self::Unknown | Self::Panic)
    }
}

struct Turns<'a> {
    bench: Bench,
    operation: &'a Operation,
    failure: Failure,
    before: Entries,
    answer: Box<dyn Answer>,
    after: Entries,
}

/// Tries every step, or a seeded `sample` of them.
pub fn fail_in_turn(bench: Bench, operation: &Operation, failure: Failure, sample: usize) {
    let start = || (operation.start)(&(bench.open)().unwrap(), bench.rows);
    let before = start().entries();
    let mut subject = start();
    let (answer, steps) = Trap::never(failure.points()).around(|| subject.call());
    let turns = Turns {
        bench,
        operation,
        failure,
        before,
        answer: answer.unwrap(),
        after: subject.entries(),
    };
    drop(subject);

    let trap = |skip, &times| Trap { points: failure.points(), skip, times };
    let mut traps: Vec<_> = (0..steps)
        .flat_map(|skip| failure.spells(skip).iter().map(move |times| trap(skip, times)))
        .collect();
    fastrand::Rng::with_seed(crc32fast::hash(operation.name.as_bytes()).into()).shuffle(&mut traps);
    let is_whole = sample >= traps.len();
    let failures =
        traps.into_iter().take(sample).filter(|&trap| turns.without_a_leak(trap)).count();
    // Some calls have no such step, but an insert here grows its table. A sample may meet only
    // slower paths.
    if operation.is_one_of(&["insert", "any", "last", "sum", "min", "queued", "count"]) {
        assert!(
            steps > 0 && (failures > 0 || !is_whole),
            "no call failed, so the trap does not work"
        );
    }
}

/// Opens a device with every one of these points failing, from each step on. Nothing may be left.
pub fn fail_opening<T: Debug, H: Debug + PartialEq>(
    open: fn() -> Result<T>,
    held: fn() -> H,
    points: &'static [Point],
) {
    let before = held();
    let steps = Trap::never(points).around(|| open().unwrap()).1;
    assert!(steps >= 4);
    for skip in 0..steps {
        let error = Trap { skip, ..Trap::always(points) }.around(open).0.unwrap_err();
        let is_refusal = error.message().contains("free some memory");
        assert!(is_refusal || error.kind() == ErrorKind::OutOfMemory, "{error:?}");
        assert_eq!(held(), before, "{error}");
    }
}

impl Turns<'_> {
    /// What is allocated once for the process, as for a lock's first waiter, is not allocated again.
    fn without_a_leak(&self, trap: Trap) -> bool {
        let attempt = |_| {
            let held = (self.bench.held)();
            let failed = self.attempt(trap);
            ((self.bench.held)() <= held).then_some(failed)
        };
        (0..3).find_map(attempt).unwrap_or_else(|| panic!("{trap:?}: memory is leaked"))
    }

    fn attempt(&self, trap: Trap) -> bool {
        let mut subject = (self.operation.start)(&(self.bench.open)().unwrap(), self.bench.rows);
        let (result, _) = trap.around(|| subject.call());
        let error = match result {
            Err(error) => error,
            // The device failed only while the call gave back its scratch, which the next call reports.
            Ok(answer) if self.failure.is_for_good() => {
                assert!(self.answer.equals(&*answer), "{trap:?} was passed: the answer is wrong");
                let later = subject.call().err().map(|later| later.kind());
                assert_eq!(later, Some(ErrorKind::DeviceFailed), "{trap:?} was passed");
                return false;
            }
            Ok(answer) => {
                self.check_done(&*answer, &*subject, &format!("{trap:?} was passed"));
                return false;
            }
        };
        let (context, subject) = (&format!("{trap:?}: {error:?}"), &mut *subject);
        match self.failure {
            Failure::Shortage | Failure::RefusedMapping => {
                assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{context}");
                // Reading may mend what the host knows of a table, so some turns go without.
                assert!(
                    trap.times == 1 || subject.entries() == self.before,
                    "{context}: it changed"
                );
                self.check_done(&*subject.call().expect(context), subject, context);
            }
            Failure::RefusedSubmission | Failure::FailedWait => {
                assert_eq!(error.kind(), ErrorKind::DeviceFailed, "{context}");
                assert!(error.message().contains("free some memory"), "{context}");
                self.check_interrupted(&error, subject, context);
            }
            Failure::Loss | Failure::Unknown | Failure::Panic => {
                let text = if self.failure == Failure::Panic { PANIC } else { "lost" };
                assert!(error.message().contains(text), "{context}");
                let later = subject.call().err().expect(context);
                assert_eq!(later.kind(), ErrorKind::DeviceFailed, "{context}");
                assert!(later.message().contains("open it again"), "{context}, and then {later}");
            }
        }
        true
    }

    fn check_done(&self, answer: &dyn Answer, subject: &dyn Subject, context: &str) {
        assert!(self.answer.equals(answer), "{context}: the answer is wrong");
        assert!(subject.entries() == self.after, "{context}: the entries are wrong");
    }

    /// The entries are as the error says, and the call can be made again.
    fn check_interrupted(&self, error: &Error, subject: &mut dyn Subject, context: &str) {
        if !self.operation.has_entries {
            return self.check_done(&*subject.call().expect(context), subject, context);
        }
        let (now, Self { before, after, .. }) = (subject.entries(), self);
        if error.message().contains("the whole batch was applied") {
            assert!(now == *after, "{context}: it was not");
        } else if error.message().contains("part of the batch") {
            for (key, old) in before {
                let (is_kept, new) = (after.contains_key(key), now.get(key));
                assert!(!is_kept || new.is_some(), "{context}: key {key} is lost");
                // Only an insert changes a value, and only of a key in its batch.
                let may_change = is_kept && after[key] != *old;
                assert!(may_change || new.is_none_or(|new| new == old), "{context}: {key} changed");
            }
            let is_known = |key| before.contains_key(key) || after.contains_key(key);
            assert!(now.keys().all(is_known), "{context}: a key was made up");
        } else {
            // The caller's own arrays are outputs, of which nothing is promised.
            let is_table = !self.operation.name.ends_with("reserve_slots");
            assert!(!is_table || now == *before, "{context}: it changed, and does not say so");
        }
        subject.call().expect(context);
        // Rows that are sent twice count twice in these, and either copy may win under `any`.
        let twice = ["::sum", "::count", "::any", "reserve_slots"];
        let (now, name) = (subject.entries(), &self.operation.name);
        let has_values = twice.iter().any(|end| name.ends_with(end)) || now == *after;
        assert!(now.keys().eq(after.keys()) && has_values, "{context}: it does not resume");
    }
}
