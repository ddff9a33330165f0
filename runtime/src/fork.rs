//! What a forked child inherits: no lock that is held, and no table that is half changed.
//!
//! A child has only the thread that forked. So a thread holds a [`Pass`] while it has or waits for
//! one of this crate's locks, or is in a backend, and a fork first waits for the other threads to give
//! theirs up. Every lock of the runtime and the C library must be one of this module's.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::lock_api::{self, GuardNoSend, RawMutex, RawRwLock};

/// A mutex that no other thread holds in a forked child.
pub type Mutex<T> = lock_api::Mutex<Passing<parking_lot::RawMutex>, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, Passing<parking_lot::RawMutex>, T>;
/// Likewise, for readers and writers.
pub type RwLock<T> = lock_api::RwLock<Passing<parking_lot::RawRwLock>, T>;

/// The threads that hold a pass.
static INSIDE: AtomicUsize = AtomicUsize::new(0);
/// The forks under way, during which no thread gets its first pass.
static FORKING: AtomicUsize = AtomicUsize::new(0);
static GENERATION: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The passes that this thread holds.
    static PASSES: Cell<usize> = const { Cell::new(0) };
}

/// A number that is larger in a forked child than in its parent, and otherwise stays as it is.
pub fn generation() -> u64 {
    watch();
    GENERATION.load(Relaxed)
}

/// Holds off other threads' forks. A thread may have several.
pub struct Pass(PhantomData<*const ()>);

impl Pass {
    pub fn new() -> Self {
        if PASSES.replace(PASSES.get() + 1) == 0 {
            watch();
            INSIDE.fetch_add(1, SeqCst);
            while FORKING.load(SeqCst) > 0 {
                INSIDE.fetch_sub(1, SeqCst);
                wait_for_zero(&FORKING);
                INSIDE.fetch_add(1, SeqCst);
            }
        }
        Self(PhantomData)
    }

    /// Keeps the pass past this scope if `lock` is taken, until [`Pass::unlock`].
    fn lock(lock: impl FnOnce() -> bool) -> bool {
        let pass = Self::new();
        lock().then(|| std::mem::forget(pass)).is_some()
    }

    fn unlock(unlock: impl FnOnce()) {
        let _kept = Self(PhantomData);
        unlock();
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if PASSES.replace(PASSES.get() - 1) == 1 {
            INSIDE.fetch_sub(1, SeqCst);
        }
    }
}

/// This polls, since a queue of sleepers would itself have to survive the fork.
fn wait_for_zero(count: &AtomicUsize) {
    while count.load(SeqCst) > 0 {
        std::thread::sleep(Duration::from_micros(50));
    }
}

/// Installs the handlers. That is left until first use so that ours runs before the allocator's, whose
/// locks the calls under way still need.
#[cfg(unix)]
fn watch() {
    use std::sync::atomic::AtomicBool;

    extern "C" fn before() {
        // A driver may fork within a call, to run a program. Others may be waiting for that call.
        if PASSES.replace(PASSES.get() + 1) == 0 {
            FORKING.fetch_add(1, SeqCst);
            wait_for_zero(&INSIDE);
        }
    }
    extern "C" fn in_parent() {
        if PASSES.replace(PASSES.get() - 1) == 1 {
            FORKING.fetch_sub(1, SeqCst);
        }
    }
    extern "C" fn in_child() {
        PASSES.set(PASSES.get() - 1);
        INSIDE.store(PASSES.get().min(1), SeqCst);
        FORKING.store(0, SeqCst);
        GENERATION.fetch_add(1, Relaxed);
    }

    // A `Once` could be inherited half run. If threads race here, the handlers nest.
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.load(SeqCst) {
        // SAFETY: the handlers take no lock, and the C library drops them if this one is unloaded.
        let status = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        WATCHING.fetch_or(status == 0, SeqCst);
    }
}

#[cfg(not(unix))]
fn watch() {}

/// A value made on first use, which no child inherits half made.
pub struct Lazy<T>(LazyLock<T>);

impl<T> Lazy<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self(LazyLock::new(make))
    }
}

impl<T> Deref for Lazy<T> {
    type Target = T;

    fn deref(&self) -> &T {
        let _pass = Pass::new();
        &self.0
    }
}

/// A lock whose holders and waiters each have a [`Pass`].
pub struct Passing<L>(L);

/// Implements the methods for one way to hold a lock.
macro_rules! with_pass {
    ($lock:ident, $try_lock:ident, $unlock:ident) => {
        fn $lock(&self) {
            Pass::lock(|| {
                self.0.$lock();
                true
            });
        }

        fn $try_lock(&self) -> bool {
            Pass::lock(|| self.0.$try_lock())
        }

        unsafe fn $unlock(&self) {
            // SAFETY: the caller holds the lock.
            Pass::unlock(|| unsafe { self.0.$unlock() });
        }
    };
}

// SAFETY: the inner lock does all the excluding.
unsafe impl<L: RawMutex> RawMutex for Passing<L> {
    const INIT: Self = Self(L::INIT);
    type GuardMarker = GuardNoSend;
    with_pass!(lock, try_lock, unlock);
}

// SAFETY: as for the mutex.
unsafe impl<L: RawRwLock> RawRwLock for Passing<L> {
    const INIT: Self = Self(L::INIT);
    type GuardMarker = GuardNoSend;
    with_pass!(lock_shared, try_lock_shared, unlock_shared);
    with_pass!(lock_exclusive, try_lock_exclusive, unlock_exclusive);
}
