//! Prints the memory that causal attention takes on the CPU at length 32,768, beyond its arguments and
//! its plan: how far each call raises the peak of the resident pages. It needs Linux.
//! `HASHACCEL_SCALE` shrinks the length.

use std::fs;

use hashaccel::Device;
use hashaccel_benches::attention::{Case, Pattern, Work};
use hashaccel_conformance::attention::{Arrangement, DType, Sizes, Staged};
use hashaccel_conformance::{Outcome, Place, Stop};

const FORWARD_TARGET: f64 = 64.0;

/// The peak of the resident pages, in MiB.
fn peak() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<f64>().ok()? / 1024.0)
}

/// How far `work` raises that peak over what is resident now.
fn rise(work: impl FnOnce() -> hashaccel::Result<()>) -> Outcome<f64> {
    // Freed memory that is still resident could be used again unseen.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no requirements.
    let _ = unsafe { libc::malloc_trim(0) };
    let unknown = || Stop::Skipped("the system does not tell its peak memory".into());
    fs::write("/proc/self/clear_refs", "5").map_err(|_| unknown())?;
    let before = peak().ok_or_else(unknown)?;
    work()?;
    Ok(peak().ok_or_else(unknown)? - before)
}

fn main() -> Outcome {
    let length = (32_768.0 * hashaccel_benches::scale()?).ceil() as usize;
    let sizes = Sizes { heads: 8, kv_heads: 2, ..Sizes::single(length, length, 128) };
    let case = Case { pattern: Pattern::Causal, work: Work::Training, dtype: DType::BF16, sizes };
    let (device, problem) = (Device::open("cpu")?, case.problem());
    let backward = case.backward(&problem).expect("training has a backward");
    let mut staged = Staged::new(&problem, &device, Place::Host, Arrangement::Packed)?;
    staged.add_backward(&problem, &backward)?;
    let plan = staged.plan()?;

    println!("{device}; {case}");
    let forward = rise(|| staged.run(Some(&plan)))?;
    Case::check(&problem, &staged.output()?)?;
    let verdict = if forward < FORWARD_TARGET { "meets" } else { "MISSES" };
    println!("forward: {forward:.1} MiB ({verdict} {FORWARD_TARGET} MiB)");

    let more = rise(|| staged.run_backward(Some(&plan)))?;
    problem.check_gradients(&backward.dout, &staged.gradients()?)?;
    let copies = (problem.k.values.len() + problem.v.values.len()) * size_of::<f32>();
    println!("backward: {more:.1} MiB, of which dK and dV in f32 are {} MiB", copies >> 20);
    Ok(())
}
