//! The C header, and C and C++ programs built against `libhashaccel.so` and run on every device present.

mod common;
mod header;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use common::{built, library, trial};
use hashaccel_conformance::{Outcome, Stop, require, required, targets};
use header::Header;
use libtest_mimic::Arguments;

const PROGRAMS: [&str; 6] = [
    "examples/orders.c",
    "tests/boundary.c",
    "tests/interface.c",
    "tests/tables.c",
    "tests/attention.c",
    "tests/interface.cpp",
];

/// Programs that bring their own objects, each with the one device that it runs on.
const INTEROP: [(&str, &str); 5] = [
    ("tests/cuda.c", "cuda"),
    ("tests/cuda.cpp", "cuda"),
    ("tests/vulkan.c", "vulkan"),
    ("tests/vulkan.cpp", "vulkan"),
    ("examples/vulkan.c", "vulkan"),
];

/// AddressSanitizer sees the library's allocations and copies, but only valgrind sees its every load and
/// store. That is slow, so it takes the one program that makes every call, on the CPU.
fn tools_for(source: &str, device: &str) -> [&'static str; 2] {
    let is_watched = source == "tests/boundary.c" && device.starts_with("cpu");
    [if is_watched { "valgrind" } else { "gcc" }, "asan"]
}

fn ffi() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../ffi")
}

fn header() -> Header {
    Header::parse(&std::fs::read_to_string(ffi().join("include/hashaccel.h")).unwrap())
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

/// Builds a program in `folder`, which loads the library from `libraries`. The tool is `gcc`, `asan` for
/// clang with its sanitizers, or `valgrind` for gcc's program under that.
fn compile(tool: &str, source: &str, folder: &Path, libraries: &Path) -> Outcome<Command> {
    let program = folder.join("program");
    let (compilers, flags) = match source.ends_with(".cpp") {
        true => (["g++", "clang++"], ["-std=c++17", "-O0"]),
        false => (["gcc", "clang"], ["-std=c99", if tool == "gcc" { "-O1" } else { "-O0" }]),
    };
    let mut command = Command::new(compilers[usize::from(tool == "asan")]);
    if tool == "asan" {
        command.args(["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-rdynamic"]);
        command.arg("-include").arg(ffi().join("tests/stay_loaded.h"));
    }
    std::fs::write(folder.join("declared.h"), header().described()).unwrap();
    command.arg("-I").arg(folder).arg("-isystem").arg(ffi().join("examples"));
    command.args(flags).args(["-Wall", "-Wextra", "-Werror", "-pedantic"]).arg(ffi().join(source));
    command.arg("-I").arg(ffi().join("include")).arg("-L").arg(libraries).args([
        "-lhashaccel",
        "-lm",
        "-ldl",
        "-o",
    ]);
    run(command.arg(&program).args(source.contains("vulkan").then_some("-lvulkan")), true)?;
    // Cargo makes no file with the library's soname.
    let (name, library) = (folder.join("libhashaccel.so.1"), libraries.join(library("hashaccel")));
    std::os::unix::fs::symlink(library, name).unwrap();
    let mut command = Command::new(if tool == "valgrind" { tool.as_ref() } else { &*program });
    if tool == "valgrind" {
        let leaks = ["--leak-check=full", "--show-leak-kinds=definite"];
        command.args(["-q", "--error-exitcode=1", "--errors-for-leak-kinds=definite"]);
        command.args(leaks).arg(program);
    } else if tool == "asan" {
        // The validation layer leaks, and sees the same calls from gcc's program.
        command.env_remove("HASHACCEL_VULKAN_VALIDATE");
        // Its guess at the bounds of a loaded library's thread-locals can crash the leak check.
        command.env("ASAN_OPTIONS", "intercept_tls_get_addr=0");
    }
    let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    // Of the inherited folders, only those of a CUDA driver.
    let others = std::env::split_paths(&inherited).filter(|path| path.join("libcuda.so").exists());
    let path = std::env::join_paths([folder.to_owned()].into_iter().chain(others)).unwrap();
    command.current_dir(folder).env("LD_LIBRARY_PATH", path).env_remove("HASHACCEL_PLUGIN_PATH");
    Ok(command)
}

/// Copies the library and only its CPU plugin to a folder.
fn install_for_cpu(folder: &Path) {
    for file in ["hashaccel", "hashaccel_cpu"].map(library) {
        std::fs::copy(built().join(&file), folder.join(&file)).unwrap();
    }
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

fn every_function_has_a_boundary_case() -> Outcome {
    let read = |file| std::fs::read_to_string(ffi().join("tests").join(file)).unwrap();
    let cases = ["boundary.c", "cuda.c", "vulkan.c"].map(read).concat();
    let has_case = |name: &String| {
        ["CASE", "ANSWERS", "DESTROYS"]
            .iter()
            .any(|form| cases.contains(&format!("{form}({name},")))
    };
    let names = header().functions.into_iter().map(|(function, _)| function.name);
    let (covered, missing): (Vec<_>, Vec<_>) = names.partition(has_case);
    require!(!covered.is_empty(), "no function was found in the header");
    require!(missing.is_empty(), "add a valid call of each of {missing:?} to ffi/tests/boundary.c");
    Ok(())
}

fn a_device_vanishes_with_its_plugin_file() -> Outcome {
    let [installed, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (installed, elsewhere, plugin) =
        (installed.path(), elsewhere.path(), library("hashaccel_cpu"));
    install_for_cpu(installed);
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
        trial("every_function_has_a_boundary_case".into(), every_function_has_a_boundary_case),
        trial(
            "a_device_vanishes_with_its_plugin_file".into(),
            a_device_vanishes_with_its_plugin_file,
        ),
    ];
    let targets = targets(&common::plugins());
    let all = targets.iter().flat_map(|target| PROGRAMS.map(|source| (target, source)));
    let interop = INTEROP.into_iter().filter_map(|(source, backend)| {
        Some((targets.iter().find(|target| target.name.starts_with(backend))?, source))
    });
    for (target, source) in all.chain(interop) {
        for tool in tools_for(source, &target.name) {
            let device = target.device.clone().map(|device| device.name().to_owned());
            trials.push(trial(format!("{tool} {source} {}", target.name), move || {
                let folder = tempfile::tempdir().unwrap();
                let (folder, mut libraries) = (folder.path(), built());
                if tool == "valgrind" {
                    // Merely loading lavapipe under it takes half a minute.
                    install_for_cpu(folder);
                    libraries = folder.into();
                }
                let text = run(compile(tool, source, folder, &libraries)?.arg(device?), true)?;
                require!(text.contains("all right"), "{text}");
                Ok(())
            }));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
