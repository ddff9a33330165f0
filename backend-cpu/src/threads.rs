//! A device's own threads.

use hashaccel_core::{Result, error};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// More threads than this is a mistake, not a machine.
const MOST: usize = 4096;

/// The calling thread, and a pool of the others. Rayon's global pool belongs to the program.
pub struct Threads {
    others: Option<ThreadPool>,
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
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        match (setting, std::env::var("HASHACCEL_THREADS")) {
            (Some(text), _) => parse("threads", text),
            (None, Ok(cap)) if !cap.is_empty() => {
                Ok(parse("HASHACCEL_THREADS", &cap)?.min(processors))
            }
            (None, _) => Ok(processors),
        }
    }

    pub fn new(count: usize) -> Result<Self> {
        let builder = ThreadPoolBuilder::new().thread_name(|index| format!("hashaccel-{index}"));
        let others = (count > 1).then(|| builder.num_threads(count - 1).build()).transpose();
        let failed = |cause| error!(Unavailable, "could not start {count} threads: {cause}");
        Ok(Self { others: others.map_err(failed)? })
    }

    pub fn count(&self) -> usize {
        1 + self.others.as_ref().map_or(0, ThreadPool::current_num_threads)
    }

    /// Runs `work(0)` here and `work(1)` to `work(parts - 1)` on the pool, and waits for them all.
    /// Other calls share the pool, so no part may wait for another.
    pub fn run(&self, parts: usize, work: &(dyn Fn(usize) + Sync)) {
        match &self.others {
            Some(pool) if parts > 1 => pool.in_place_scope(|scope| {
                (1..parts).for_each(|part| scope.spawn(move |_| work(part)));
                work(0);
            }),
            _ => (0..parts).for_each(work),
        }
    }
}
