//! PyTorch, in a child process that times one call whenever it is asked.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use hashaccel_benches::Job;
use hashaccel_benches::attention::Case;
use hashaccel_conformance::attention::{Dense, Problem, Sizes};
use hashaccel_conformance::{Outcome, Stop};
use tempfile::TempDir;

pub const THREADS: usize = 2;

struct PyTorch {
    problem: Problem,
    child: Child,
    answers: BufReader<ChildStdout>,
    folder: TempDir,
}

fn python() -> String {
    std::env::var("HASHACCEL_PYTHON").unwrap_or_else(|_| "python3".into())
}

pub fn is_installed() -> Outcome {
    let finds =
        "import importlib.util as u; exit(not (u.find_spec('torch') and u.find_spec('numpy')))";
    match Command::new(python()).args(["-c", finds]).status() {
        Ok(status) if status.success() => Ok(()),
        _ => Err(Stop::Skipped(format!("{} lacks torch or numpy; set HASHACCEL_PYTHON", python()))),
    }
}

pub fn prepare(problem: Problem) -> Outcome<Box<dyn Job>> {
    Ok(Box::new(start(problem).map_err(failed)?))
}

fn start(problem: Problem) -> io::Result<PyTorch> {
    let folder = tempfile::tempdir()?;
    let inputs = [
        ("q", Some(&problem.q)),
        ("k", Some(&problem.k)),
        ("v", Some(&problem.v)),
        ("keep", problem.mask.keep.as_ref()),
    ];
    for (name, dense) in inputs.into_iter().filter_map(|(name, dense)| Some((name, dense?))) {
        std::fs::write(folder.path().join(name), bytemuck::cast_slice(&dense.values))?;
    }
    let Sizes { heads, kv_heads, queries, head_size, .. } = problem.sizes;
    let mut child = Command::new(python())
        .args(["-c", include_str!("pytorch.py")])
        .arg(folder.path())
        .arg(format!("{:?}", problem.q.dtype))
        .args(
            [heads, kv_heads, queries, head_size, problem.mask.causal as usize, THREADS]
                .map(|n| n.to_string()),
        )
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let answers = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
    Ok(PyTorch { problem, child, answers, folder })
}

impl PyTorch {
    fn ask(&mut self, request: &str) -> io::Result<f64> {
        writeln!(self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?, "{request}")?;
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        line.trim().parse().map_err(|_| io::Error::other("it gave no answer"))
    }
}

fn failed(cause: io::Error) -> Stop {
    Stop::Failed(format!("PyTorch: {cause}"))
}

impl Job for PyTorch {
    fn run(&mut self) -> Outcome<Duration> {
        self.ask("time").map(Duration::from_secs_f64).map_err(failed)
    }

    fn check(&mut self) -> Outcome {
        self.ask("save").map_err(failed)?;
        let bytes = std::fs::read(self.folder.path().join("out")).map_err(failed)?;
        let (shape, dtype) = (self.problem.sizes.out(), self.problem.out_type);
        Case::check(
            &self.problem,
            &Dense { shape, dtype, values: bytemuck::pod_collect_to_vec(&bytes) },
        )
    }
}

impl Drop for PyTorch {
    fn drop(&mut self) {
        // Waiting closes its input first, which ends it.
        let _ = self.child.wait();
    }
}
