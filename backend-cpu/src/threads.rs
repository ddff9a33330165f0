//! A device's own threads.
//!
//! An insert hands its threads thousands of short steps, and on a fixed table it may not allocate.
//! Rayon allocates for each job, and puts the caller to sleep at the end of each step. Here a job
//! lives on its caller's stack, the caller works too, and a thread looks out for a while before it
//! sleeps.
//!
//! The pool's locks are the standard library's, which keep nothing outside themselves. `parking_lot`
//! lists its sleepers in one table for the process, where a forked child would find threads that are gone.

use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Condvar, LockResult, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hashaccel_core::{Result, error};

use crate::processor::Processor;

/// More threads than this is a mistake, not a machine.
const MOST: usize = 4096;

/// How long a thread looks out before it sleeps: about what it costs to wake one.
const LOOKOUT: Duration = Duration::from_micros(100);

/// The calling thread, and a pool of the others.
pub struct Threads {
    count: usize,
    crew: AtomicPtr<Crew>,
}

impl Threads {
    /// The count that a setting asks for; or else one per processor, capped by `HASHACCEL_THREADS`.
    pub fn choose(setting: Option<&str>) -> Result<usize> {
        let parse = |name: &str, text: &str| {
            let count = text.parse().ok().filter(|count| (1..=MOST).contains(count));
            count.ok_or_else(|| {
                error!(InvalidArgument, "{name} is `{text}`; it must be 1 to {MOST}")
            })
        };
        let processors = thread::available_parallelism().map_or(1, usize::from);
        match (setting, std::env::var("HASHACCEL_THREADS")) {
            (Some(text), _) => parse("threads", text),
            (None, Ok(cap)) if !cap.is_empty() => {
                Ok(parse("HASHACCEL_THREADS", &cap)?.min(processors))
            }
            (None, _) => Ok(processors),
        }
    }

    pub fn new(count: usize) -> Result<Self> {
        watch_forks();
        let mut crew = Crew::new();
        let failed = |cause| error!(Unavailable, "could not start {count} threads: {cause}");
        crew.start(count).map_err(failed)?;
        Ok(Self { count, crew: AtomicPtr::new(Box::into_raw(crew)) })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// This process's crew. A forked child starts its own, and never touches the one that it inherited.
    fn crew(&self) -> &Crew {
        let known = self.crew.load(Acquire);
        // SAFETY: a crew that has been stored is not freed before `self` is.
        unsafe {
            if (*known).is_here() {
                return &*known;
            }
            let mut crew = Crew::new();
            // The callers do the work of any threads that do not start.
            let _ = crew.start(self.count);
            let new = Box::into_raw(crew);
            let Err(first) = self.crew.compare_exchange(known, new, AcqRel, Acquire) else {
                return &*new;
            };
            drop(Box::from_raw(new));
            &*first
        }
    }

    /// Runs `work(0)` to `work(parts - 1)`, each on the first thread that is free, this one included.
    /// Other calls share the pool, so no part may wait for another.
    pub fn run(&self, parts: usize, work: &(dyn Fn(usize) + Sync)) {
        if parts <= 1 || self.count == 1 {
            return (0..parts).for_each(work);
        }
        let pool = &*self.crew().pool;
        let job = Job { work, parts, next: AtomicUsize::new(0), panic: Mutex::new(None) };
        let helpers = AtomicUsize::new(0);
        let post = Post {
            job: (&raw const job).cast(),
            helpers: &raw const helpers,
            caller: Processor::current(),
        };
        pool.post(post, parts - 1);
        job.work();
        pool.withdraw(&mut pool.board(), post);

        let finished = || helpers.load(Acquire) == 0;
        if !look_out(finished) {
            let mut board = pool.board();
            board.callers_asleep += 1;
            held(pool.finished.wait_while(board, |_| !finished())).callers_asleep -= 1;
        }
        if let Some(panic) = held(job.panic.into_inner()) {
            resume_unwind(panic);
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        let crew = *self.crew.get_mut();
        // SAFETY: it came from a box, and this is its last use.
        unsafe {
            if (*crew).is_here() {
                drop(Box::from_raw(crew));
            }
        }
    }
}

/// Counts up in a forked child.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

fn watch_forks() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Relaxed);
        }
        // A `Once` could be inherited half run, and counting a fork twice does no harm.
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.load(Acquire) {
            // SAFETY: the handler takes no lock.
            let status = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
            WATCHING.fetch_or(status == 0, Release);
        }
    }
}

/// A pool's threads, in the process that started them.
struct Crew {
    generation: usize,
    pool: Arc<Pool>,
    others: Vec<JoinHandle<()>>,
}

impl Crew {
    fn new() -> Box<Self> {
        let pool = Arc::<Pool>::default();
        pool.board().posts.reserve(16);
        Box::new(Self { generation: GENERATION.load(Relaxed), pool, others: Vec::new() })
    }

    fn is_here(&self) -> bool {
        self.generation == GENERATION.load(Relaxed)
    }

    /// Starts all but one of `count` threads.
    fn start(&mut self, count: usize) -> io::Result<()> {
        for index in 1..count {
            let pool = self.pool.clone();
            let builder = thread::Builder::new().name(format!("hashaccel-{index}"));
            self.others.push(builder.spawn(move || pool.serve())?);
        }
        Ok(())
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.pool.board().closed = true;
        self.pool.posted.notify_all();
        // In a forked child a thread may never get going, if another was starting at the fork and
        // held one of the standard library's locks. So there they are left to end by themselves.
        if self.generation == 0 {
            self.others.drain(..).for_each(|other| _ = other.join());
        }
    }
}

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    parts: usize,
    next: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    /// Runs parts until none is left to start.
    fn work(&self) {
        let next = || Some(self.next.fetch_add(1, Relaxed)).filter(|&part| part < self.parts);
        let parts = AssertUnwindSafe(|| std::iter::from_fn(next).for_each(self.work));
        if let Err(panic) = catch_unwind(parts) {
            *held(self.panic.lock()) = Some(panic);
        }
    }
}

/// A job, and the count of the pool's threads that are on it. Both stay alive while the post is on
/// the board, and after that until the count is zero.
#[derive(Clone, Copy, PartialEq)]
struct Post {
    job: *const Job<'static>,
    helpers: *const AtomicUsize,
    caller: Processor,
}

// SAFETY: both point to what is `Sync`.
unsafe impl Send for Post {}

#[derive(Default)]
struct Board {
    posts: Vec<Post>,
    /// At least the threads that wait for `posted` and are yet to be woken. Waking costs a system call.
    helpers_asleep: usize,
    /// The threads that wait for `finished`.
    callers_asleep: usize,
    closed: bool,
}

#[derive(Default)]
struct Pool {
    board: Mutex<Board>,
    /// The length of `board.posts`, to be watched without the lock.
    open: AtomicUsize,
    posted: Condvar,
    finished: Condvar,
}

impl Pool {
    fn board(&self) -> MutexGuard<'_, Board> {
        held(self.board.lock())
    }

    fn post(&self, post: Post, helpers: usize) {
        let mut board = self.board();
        board.posts.push(post);
        self.open.store(board.posts.len(), Relaxed);
        let woken = helpers.min(board.helpers_asleep);
        board.helpers_asleep -= woken;
        drop(board);
        (0..woken).for_each(|_| self.posted.notify_one());
        if woken > 0 {
            // A thread that woke on this processor needs a turn on it, to leave.
            thread::yield_now();
        }
    }

    fn withdraw(&self, board: &mut Board, post: Post) {
        board.posts.retain(|&other| other != post);
        self.open.store(board.posts.len(), Relaxed);
    }

    fn serve(&self) {
        loop {
            let seen = look_out(|| self.open.load(Relaxed) > 0);
            let mut board = self.board();
            if !seen && board.posts.is_empty() && !board.closed {
                board.helpers_asleep += 1;
                board = held(self.posted.wait(board));
            }
            if board.closed {
                return;
            }
            let Some(&post) = board.posts.first() else { continue };
            // SAFETY: the post is on the board, and then this thread is counted until its last use.
            unsafe {
                (*post.helpers).fetch_add(1, Relaxed);
                drop(board);
                post.caller.leave();
                (*post.job).work();
                let mut board = self.board();
                self.withdraw(&mut board, post);
                if (*post.helpers).fetch_sub(1, Release) == 1 && board.callers_asleep > 0 {
                    self.finished.notify_all();
                }
            }
        }
    }
}

/// No job runs under a lock, so a panic leaves nothing half changed.
fn held<T>(lock: LockResult<T>) -> T {
    lock.unwrap_or_else(PoisonError::into_inner)
}

/// Waits for `ready` without sleeping, or gives up after [`LOOKOUT`].
fn look_out(ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !ready() {
        if start.elapsed() > LOOKOUT {
            return false;
        }
        thread::yield_now();
    }
    true
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn callers_at_once_each_have_every_part_run_once() {
        let threads = Threads::new(3).unwrap();
        let call = || {
            for parts in (0..20).cycle().take(100) {
                let runs: Vec<_> = (0..parts).map(|_| AtomicUsize::new(0)).collect();
                threads.run(parts, &|part| {
                    thread::yield_now();
                    runs[part].fetch_add(1, Relaxed);
                });
                assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(call)));
    }

    #[test]
    fn a_panic_on_another_thread_reaches_the_caller_with_its_text() {
        let (threads, both, caller) =
            (Threads::new(2).unwrap(), Barrier::new(2), thread::current().id());
        // The second round shows that the pool's thread has survived the first.
        for _ in 0..2 {
            let result = catch_unwind(AssertUnwindSafe(|| {
                threads.run(2, &|_| {
                    both.wait();
                    assert!(thread::current().id() == caller, "elsewhere");
                })
            }));
            assert_eq!(result.unwrap_err().downcast_ref(), Some(&"elsewhere"));
        }
    }
}
