//! A progress bar on the terminal, under lines of results that can be piped.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub struct Progress(ProgressBar);

impl Progress {
    /// A bar for this many steps. It is drawn only if standard error is a terminal.
    pub fn new(steps: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}");
        let bar = ProgressBar::new(steps as u64).with_finish(ProgressFinish::AndClear);
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.enable_steady_tick(Duration::from_millis(500));
        Self(bar)
    }

    /// Runs one step under this name.
    pub fn step<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        self.0.set_message(name.to_owned());
        let result = work();
        self.0.inc(1);
        result
    }

    /// Prints a line to standard output, above the bar.
    pub fn print(&self, line: &str) -> io::Result<()> {
        self.0.suspend(|| writeln!(io::stdout(), "{line}"))
    }
}
