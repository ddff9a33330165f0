//! Keeping a thread that has been woken off the processor of the thread that woke it.
//!
//! Linux may queue the two on one processor although another is idle, above all in a virtual machine,
//! and then take a tenth of a second to part them. A shorter call would run at one thread's speed.

/// The processor on which a thread was running, where the system says.
#[derive(Clone, Copy, PartialEq)]
pub struct Processor(Option<usize>);

#[cfg(target_os = "linux")]
impl Processor {
    pub fn current() -> Self {
        // SAFETY: the call has no requirements.
        Self(usize::try_from(unsafe { libc::sched_getcpu() }).ok())
    }

    /// If this thread is on that processor, moves it to another that it may use. It is not pinned there.
    pub fn leave(self) {
        let shared =
            self.0.filter(|&cpu| cpu < libc::CPU_SETSIZE as usize && self == Self::current());
        let Some(cpu) = shared else { return };
        // SAFETY: a set is plain bits, of the size that is passed, and `cpu` is one of them.
        unsafe {
            let (mut allowed, size) = (std::mem::zeroed(), size_of::<libc::cpu_set_t>());
            if libc::sched_getaffinity(0, size, &mut allowed) == 0 {
                let mut others = allowed;
                libc::CPU_CLR(cpu, &mut others);
                // With no other, this fails and changes nothing.
                if libc::sched_setaffinity(0, size, &others) == 0 {
                    libc::sched_setaffinity(0, size, &allowed);
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl Processor {
    pub fn current() -> Self {
        Self(None)
    }

    pub fn leave(self) {}
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn a_thread_that_leaves_keeps_all_its_processors() {
    let allowed = || {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap().to_owned()
    };
    let before = allowed();
    (0..10).for_each(|_| Processor::current().leave());
    assert_eq!(allowed(), before);
}
