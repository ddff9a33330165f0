//! The order in which jobs add to the gradients that they share.
//!
//! Jobs start in the order of their numbers, and each goes through its keys upwards. It adds to a key's
//! gradients only once every earlier job of its chain has gone past that key. So each sum has one order
//! whatever the threads do, and the jobs of a chain still run at once, one a little behind the other.
//!
//! A job waits only for jobs that are running, so the earliest never waits.

use parking_lot::{Condvar, Mutex};

pub struct Turns {
    jobs: usize,
    state: Mutex<State>,
    moved: Condvar,
}

struct State {
    next: usize,
    /// In the order of their numbers.
    running: Vec<Progress>,
}

struct Progress {
    job: usize,
    chain: usize,
    /// The job adds nothing more to the keys before this.
    key: usize,
}

/// A running job. Dropping it, even in a panic, lets the others go on.
pub struct Turn<'a> {
    turns: &'a Turns,
    pub job: usize,
    chain: usize,
}

impl Turns {
    pub fn new(jobs: usize) -> Self {
        Self {
            jobs,
            state: Mutex::new(State { next: 0, running: Vec::new() }),
            moved: Condvar::new(),
        }
    }

    /// Starts the next job. Jobs that share a gradient's element must have the same chain.
    pub fn take(&self, chain_of: impl FnOnce(usize) -> usize) -> Option<Turn<'_>> {
        let mut state = self.state.lock();
        let job = Some(state.next).filter(|&job| job < self.jobs)?;
        let chain = chain_of(job);
        state.next += 1;
        state.running.push(Progress { job, chain, key: 0 });
        Some(Turn { turns: self, job, chain })
    }
}

impl Turn<'_> {
    /// Promises to add nothing more to the keys before `key`.
    pub fn pass(&self, key: usize) {
        let mut state = self.turns.state.lock();
        state.running.iter_mut().filter(|it| it.job == self.job).for_each(|it| it.key = key);
        drop(state);
        self.turns.moved.notify_all();
    }

    /// Waits until this job may add to the keys before `end`.
    pub fn wait(&self, end: usize) {
        self.turns.moved.wait_while(&mut self.turns.state.lock(), |state| {
            let mut earlier = state.running.iter().take_while(|it| it.job < self.job);
            earlier.any(|it| it.chain == self.chain && it.key < end)
        });
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.state.lock().running.retain(|it| it.job != self.job);
        self.turns.moved.notify_all();
    }
}
