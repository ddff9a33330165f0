//! PyTorch, in a child process that times one call whenever it is asked.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use hashaccel_benches::Job;
use hashaccel_benches::attention::Case;
use hashaccel_conformance::attention::{Dense, GRADIENTS, Problem, Sizes};
use hashaccel_conformance::{Outcome, Stop};
use tempfile::TempDir;

pub const THREADS: usize = 2;

struct PyTorch {
    problem: Problem,
    dout: Option<Dense>,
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

pub fn prepare(case: &Case) -> Outcome<Box<dyn Job>> {
    let problem = case.problem();
    let dout = case.backward(&problem).map(|backward| backward.dout);
    Ok(Box::new(start(problem, dout).map_err(failed)?))
}

fn start(problem: Problem, dout: Option<Dense>) -> io::Result<PyTorch> {
    let folder = tempfile::tempdir()?;
    let inputs = [
        ("q", Some(&problem.q)),
        ("k", Some(&problem.k)),
        ("v", Some(&problem.v)),
        ("keep", problem.mask.keep.as_ref()),
        ("dout", dout.as_ref()),
    ];
    for (name, dense) in inputs.into_iter().filter_map(|(name, dense)| Some((name, dense?))) {
        std::fs::write(folder.path().join(name), bytemuck::cast_slice(&dense.values))?;
    }
    let Sizes { heads, kv_heads, queries, keys, head_size, .. } = problem.sizes;
    let mut child = Command::new(python())
        .args(["-c", include_str!("pytorch.py")])
        // Left to itself, Linux at times runs both of its threads on one core.
        .env("OMP_PROC_BIND", "spread")
        .arg(folder.path())
        .arg(format!("{:?}", problem.q.dtype))
        .args(
            [heads, kv_heads, queries, keys, head_size, problem.mask.causal as usize, THREADS]
                .map(|n| n.to_string()),
        )
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let answers = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
    Ok(PyTorch { problem, dout, child, answers, folder })
}

impl PyTorch {
    fn ask(&mut self, request: &str) -> io::Result<f64> {
        writeln!(self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?, "{request}")?;
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        line.trim().parse().map_err(|_| io::Error::other("it gave no answer"))
    }

    /// A result that it has saved.
    fn load(&self, name: &str, shape: [usize; 4]) -> Outcome<Dense> {
        let bytes = std::fs::read(self.folder.path().join(name)).map_err(failed)?;
        Ok(Dense {
            shape,
            dtype: self.problem.out_type,
            values: bytemuck::pod_collect_to_vec(&bytes),
        })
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
        if let Some(dout) = &self.dout {
            let shapes = self.problem.gradient_shapes();
            let [dq, dk, dv] = [0, 1, 2].map(|at| self.load(GRADIENTS[at], shapes[at]).map(Some));
            self.problem.check_gradients(dout, &[dq?, dk?, dv?, None, None])?;
        }
        Case::check(&self.problem, &self.load("out", self.problem.sizes.out())?)
    }
}

impl Drop for PyTorch {
    fn drop(&mut self) {
        // Waiting closes its input first, which ends it.
        let _ = self.child.wait();
    }
}
