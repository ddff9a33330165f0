//! The C header, and C and C++ programs built against `libhashaccel.so` and run on every device present.

mod common;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use common::{built, library, trial};
use hashaccel_conformance::{Outcome, Stop, require, required, targets};
use libtest_mimic::Arguments;

const PROGRAMS: [&str; 5] = [
    "examples/orders.c",
    "tests/interface.c",
    "tests/tables.c",
    "tests/attention.c",
    "tests/interface.cpp",
];

/// Programs that bring their own objects, each with the one device that it runs on.
const INTEROP: [(&str, &str); 3] =
    [("tests/cuda.c", "cuda"), ("tests/vulkan.c", "vulkan"), ("examples/vulkan.c", "vulkan")];

fn ffi() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../ffi")
}

/// What a command printed, if it succeeded or failed as expected.
fn run(command: &mut Command, succeeds: bool) -> Outcome<String> {
    let output = command.output().map_err(|cause| {
        let reason = format!("{:?} did not start: {cause}", command.get_program());
        if required().contains(&"cc".into()) { Stop::Failed(reason) } else { Stop::Skipped(reason) }
    })?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    require!(
        output.status.success() == succeeds,
        "{command:?} ended with {}:\n{text}",
        output.status
    );
    require!(!text.contains("Vulkan validation:"), "{text}");
    Ok(text)
}

/// Builds a program in `folder`, which loads the library from `libraries`.
fn compile(compiler: &str, source: &str, folder: &Path, libraries: &Path) -> Outcome<Command> {
    let program = folder.join("program");
    let (compiler, flags) = match source.ends_with(".cpp") {
        true => (if compiler == "gcc" { "g++" } else { "clang++" }, ["-std=c++17", "-O0"]),
        false => (compiler, ["-std=c99", "-O2"]),
    };
    let mut command = Command::new(compiler);
    command.args(flags).args(["-Wall", "-Wextra", "-Werror", "-pedantic"]).arg(ffi().join(source));
    command.arg("-I").arg(ffi().join("include")).arg("-L").arg(libraries).args([
        "-lhashaccel",
        "-lm",
        "-ldl",
        "-o",
    ]);
    run(command.arg(&program).args(source.ends_with("vulkan.c").then_some("-lvulkan")), true)?;
    // Cargo makes no file with the library's soname.
    let (name, library) = (folder.join("libhashaccel.so.1"), libraries.join(library("hashaccel")));
    std::os::unix::fs::symlink(library, name).unwrap();
    let mut command = Command::new(program);
    let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    // Of the inherited folders, only those of a CUDA driver.
    let others = std::env::split_paths(&inherited).filter(|path| path.join("libcuda.so").exists());
    let path = std::env::join_paths([folder.to_owned()].into_iter().chain(others)).unwrap();
    command.current_dir(folder).env("LD_LIBRARY_PATH", path).env_remove("HASHACCEL_PLUGIN_PATH");
    Ok(command)
}

fn the_header_is_current() -> Outcome {
    let config = cbindgen::Config::from_root_or_default(ffi());
    let builder = cbindgen::Builder::new().with_config(config).with_src(ffi().join("src/lib.rs"));
    let (mut generated, path) = (Vec::new(), ffi().join("include/hashaccel.h"));
    builder.generate().unwrap().write(&mut generated);
    if std::env::var_os("HASHACCEL_WRITE_HEADER").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    require!(
        std::fs::read(&path).is_ok_and(|committed| committed == generated),
        "hashaccel.h is stale; run this test with HASHACCEL_WRITE_HEADER=1"
    );
    Ok(())
}

fn a_device_vanishes_with_its_plugin_file() -> Outcome {
    let [installed, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (installed, elsewhere, plugin) =
        (installed.path(), elsewhere.path(), library("hashaccel_cpu"));
    for file in [&library("hashaccel"), &plugin] {
        std::fs::copy(built().join(file), installed.join(file)).unwrap();
    }
    let mut example = compile("gcc", "examples/orders.c", installed, installed)?;
    run(example.arg("cpu"), true)?;

    // Nor is it found in the working directory, even through an empty entry of the path.
    std::fs::rename(installed.join(&plugin), elsewhere.join(&plugin)).unwrap();
    let text = run(example.current_dir(elsewhere).env("HASHACCEL_PLUGIN_PATH", ":"), false)?;
    require!(text.contains(&format!("the plugin {plugin} is in none of the folders")), "{text}");

    // The path comes before the library's own folder.
    std::fs::write(installed.join(&plugin), "not a library").unwrap();
    require!(run(&mut example, false)?.contains("does not load"), "a damaged plugin was not named");
    run(example.env("HASHACCEL_PLUGIN_PATH", elsewhere), true).map(drop)
}

fn main() -> ExitCode {
    let mut trials = vec![
        trial("the_header_is_current".into(), the_header_is_current),
        trial(
            "a_device_vanishes_with_its_plugin_file".into(),
            a_device_vanishes_with_its_plugin_file,
        ),
    ];
    let targets = targets(&common::plugins());
    for compiler in ["gcc", "clang"] {
        let all = targets.iter().flat_map(|target| PROGRAMS.map(|source| (target, source)));
        let interop = INTEROP.into_iter().filter_map(|(source, backend)| {
            Some((targets.iter().find(|target| target.name.starts_with(backend))?, source))
        });
        for (target, source) in all.chain(interop) {
            let device = target.device.clone().map(|device| device.name().to_owned());
            trials.push(trial(format!("{compiler} {source} {}", target.name), move || {
                let folder = tempfile::tempdir().unwrap();
                let text =
                    run(compile(compiler, source, folder.path(), &built())?.arg(device?), true)?;
                require!(text.contains("all right"), "{text}");
                Ok(())
            }));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
