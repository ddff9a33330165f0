//! Running a part of a test in another process.

use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitStatus};

use hashaccel::Result;

use crate::soak_factor;

/// A process that takes longer has hung, and dies of `SIGALRM`.
fn limit_time() {
    // SAFETY: this only sets a timer.
    unsafe { libc::alarm((180 * soak_factor()).try_into().unwrap_or(u32::MAX)) };
}

/// Runs the calling test again as the only one in its process, and there runs `body`.
pub fn alone<F: FnOnce() -> Result<()>>(body: F) {
    const MARK: &str = "HASHACCEL_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        limit_time();
        return body().unwrap();
    }
    let name = std::any::type_name::<F>().trim_end_matches("::{{closure}}");
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([name.split_once("::").unwrap().1, "--exact", "--nocapture", "--test-threads=1"]);
    let output = command.env(MARK, "1").output().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{}", output.status);
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{name} did not run");
}

#[must_use]
pub struct Child(libc::pid_t);

/// Runs `body` in a forked child, which then exits as a program does, through its exit handlers.
pub fn fork(body: impl FnOnce() -> Result<()>) -> Child {
    // SAFETY: the test is alone in its process, and the child never returns into the harness.
    let child = unsafe { libc::fork() };
    if child == 0 {
        limit_time();
        let passed = catch_unwind(AssertUnwindSafe(|| body().unwrap())).is_ok();
        std::process::exit(if passed { 0 } else { 101 });
    }
    assert!(child > 0, "could not fork");
    Child(child)
}

impl Child {
    pub fn wait(self) -> ExitStatus {
        let mut status = 0;
        // SAFETY: `status` is writable.
        assert_eq!(unsafe { libc::waitpid(self.0, &mut status, 0) }, self.0);
        ExitStatus::from_raw(status)
    }

    #[track_caller]
    pub fn passes(self) {
        let status = self.wait();
        assert!(status.success(), "the child ended with {status}");
    }

    pub fn kill(self) -> ExitStatus {
        // SAFETY: the child has not been waited for, so the number is still its own.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
        self.wait()
    }
}

/// Lowers a limit of this process, for good.
pub fn limit(resource: libc::__rlimit_resource_t, most: u64) {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: `limit` is readable.
    assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
}

/// The bytes of this process that are in memory.
pub fn resident() -> u64 {
    bytes_of("VmRSS:")
}

/// The bytes of its address space.
pub fn mapped() -> u64 {
    bytes_of("VmSize:")
}

fn bytes_of(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}
