//! The launcher on the CUDA devices that are present, and the kernels under NVRTC, which needs none.

#[path = "../../gpu/tests/launcher/mod.rs"]
mod launcher;

use std::collections::BTreeMap;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::ptr::null_mut;

use cudarc::driver::sys;
use hashaccel_core::{Result, Settings};
use hashaccel_cuda::internal::{Compiler, Cuda, HOPPER, Version};
use hashaccel_gpu::Launcher;
use hashaccel_shaders::Variant;
use launcher::trial;
use libtest_mimic::Arguments;

/// Makes this program do the named thing, in place of its tests.
const CHILD: &str = "HASHACCEL_TEST_CHILD";
const ANY_DRIVER: Version = Version(99, 0);

fn main() -> ExitCode {
    match std::env::var(CHILD).as_deref() {
        Ok("describe") => print!("{:?}", Cuda::describe(0).err()),
        Ok("find") => print!("{:?}", Compiler::find(90, ANY_DRIVER).err()),
        Ok("label") => print!("{:?}", Cuda::open(0, Settings("")).unwrap().1.label),
        Ok("image") => print!("{:?}", [80, 90].map(image)),
        _ => return libtest_mimic::run(&Arguments::from_args(), trials()).exit_code(),
    }
    ExitCode::SUCCESS
}

fn trials() -> Vec<libtest_mimic::Trial> {
    let others = (1..).take_while(|&ordinal| matches!(Cuda::describe(ordinal), Ok(Some(_))));
    let mut trials = Vec::new();
    for ordinal in [0].into_iter().chain(others) {
        trials.extend(launcher::trials::<Cuda>("cuda", ordinal));
        let name = format!("cuda:{ordinal}::a_kernel_loads");
        trials.push(trial(&name, "cuda", move || open(ordinal), a_kernel_loads));
    }
    for architecture in [80, 90] {
        let mma = hashaccel_shaders::matrices::MMA.iter().filter(|_| architecture == 80);
        for kernel in hashaccel_shaders::KERNELS.iter().chain(mma) {
            let name = format!("nvrtc::sm_{architecture}::{}", kernel.name);
            let find = move || Compiler::find(architecture, ANY_DRIVER);
            trials.push(trial(&name, "nvrtc", find, |compiler| {
                kernel.variants().for_each(|variant| compiles_cleanly(&compiler, variant));
            }));
        }
    }
    for variant in HOPPER.variants() {
        let (name, find) = (format!("nvrtc::sm_90a::{variant}"), || Compiler::find(90, ANY_DRIVER));
        trials.push(trial(&name, "nvrtc", find, move |nvrtc| compiles_cleanly(&nvrtc, variant)));
    }
    let unknown_card = || Compiler::find(9999, ANY_DRIVER);
    trials.extend([
        trial("nvrtc::an_unknown_card_gets_ptx", "nvrtc", unknown_card, an_unknown_card_gets_ptx),
        trial("nvrtc::faults_are_reported", "nvrtc", unknown_card, faults_are_reported),
        trial("nvrtc::images_are_cached", "nvrtc", unknown_card, |_| images_are_cached()),
        trial("the_current_context_is_left_alone", "cuda", || open(0), the_context_is_left_alone),
        trial("the_label_tells_of_a_bad_cache", "cuda", || open(0), the_label_tells_of_a_bad_cache),
        trial("a_wrong_library_is_named", "", || Ok(()), |()| a_wrong_library_is_named()),
    ]);
    trials
}

fn open(ordinal: u32) -> Result<Cuda> {
    Cuda::open(ordinal, Settings("")).map(|(cuda, _)| cuda)
}

/// The output of a child that has this environment variable.
fn child(task: &str, variable: &str, value: &Path) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.env(CHILD, task).env(variable, value).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The log also tells if the assembler has made Hopper's products wait for one another.
fn compiles_cleanly(compiler: &Compiler, variant: Variant) {
    let output = compiler.compile(&variant.to_string(), &variant.cuda());
    let log = output.unwrap_or_else(|error| panic!("{error}")).log;
    assert!(log.is_empty(), "{variant} has warnings:\n{log}");
}

fn a_kernel_loads(cuda: Cuda) {
    let variant = hashaccel_shaders::variants().next().unwrap();
    assert_eq!(cuda.kernels.get(variant).unwrap().0, cuda.kernels.get(variant).unwrap().0);
}

fn an_unknown_card_gets_ptx(compiler: Compiler) {
    let variant = hashaccel_shaders::variants().next().unwrap();
    let image = compiler.compile("kernel", &variant.cuda()).unwrap().image;
    let text = std::ffi::CStr::from_bytes_with_nul(&image).unwrap().to_str().unwrap();
    assert!(text.contains(".entry entry("), "{text}");
}

fn faults_are_reported(compiler: Compiler) {
    let warned = compiler.compile("warned", "__global__ void entry() { int unused; }").unwrap();
    assert!(warned.log.contains("warning") && warned.log.contains("unused"), "{}", warned.log);
    let error = compiler.compile("broken", "__global__ void entry() { absent(); }").err().unwrap();
    assert!(error.message().contains("broken") && error.message().contains("absent"), "{error}");
}

fn image(architecture: u32) -> Vec<u8> {
    let compiler = Compiler::find(architecture, ANY_DRIVER).unwrap();
    let variant =
        hashaccel_shaders::variants().find(|it| it.kernel().name == "table_copy").unwrap();
    compiler.image("copy", &variant.cuda()).unwrap()
}

/// A compilation replaces its file, so a file that keeps its inode was a hit.
fn images_are_cached() {
    let folder = tempfile::tempdir().unwrap();
    let run = || {
        let images = child("image", "HASHACCEL_CACHE_DIR", folder.path());
        let files = folder.path().read_dir().unwrap().map(Result::unwrap);
        (images, files.map(|file| (file.path(), file.ino())).collect::<BTreeMap<_, _>>())
    };
    let (images, files) = run();
    assert_eq!(files.len(), 2, "one for each architecture");
    assert!(run() == (images.clone(), files.clone()));
    files.keys().for_each(|file| std::fs::write(file, "damaged").unwrap());
    assert!(run().0 == images);
    assert!(files.keys().all(|file| std::fs::read(file).unwrap() != b"damaged"));
}

fn the_label_tells_of_a_bad_cache(_: Cuda) {
    let folder = tempfile::tempdir().unwrap();
    let run = |task, cache: &Path| child(task, "HASHACCEL_CACHE_DIR", cache);
    run("image", folder.path());
    assert!(!run("label", folder.path()).contains("cache"));

    let file = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::write(&file, "damaged").unwrap();
    assert!(run("label", &file).contains("the kernel cache cannot be written"));
    run("image", folder.path());
    let label = run("label", folder.path());
    let advice = format!("or delete {})", folder.path().display());
    assert!(label.contains("was damaged") && label.contains(&advice), "{label}");
}

fn the_context_is_left_alone(cuda: Cuda) {
    // SAFETY: a device is open, so the driver has started. The allocation is freed once.
    unsafe {
        let current_after_work = || {
            cuda.free(cuda.allocate(16).unwrap());
            cuda.wait(0).unwrap();
            drop(open(0).unwrap());
            let mut current = null_mut();
            sys::cuCtxGetCurrent(&mut current).result().unwrap();
            current
        };
        assert_eq!(current_after_work(), null_mut());

        let (mut count, mut device, mut theirs) = (0, 0, null_mut());
        sys::cuDeviceGetCount(&mut count).result().unwrap();
        sys::cuDeviceGet(&mut device, count - 1).result().unwrap();
        sys::cuDevicePrimaryCtxRetain(&mut theirs, device).result().unwrap();
        sys::cuCtxPushCurrent_v2(theirs).result().unwrap();
        assert_eq!(current_after_work(), theirs);
        sys::cuCtxPopCurrent_v2(&mut theirs).result().unwrap();
        sys::cuDevicePrimaryCtxRelease_v2(device).result().unwrap();
    }
}

/// The C library stands in for a driver and an NVRTC that load, but lack their functions.
fn a_wrong_library_is_named() {
    let child = |task, variable, value: &Path| {
        let error = child(task, variable, value);
        assert!(error.contains("Unavailable"), "{error}");
        error
    };
    let folder = tempfile::tempdir().unwrap();
    let absent = folder.path().join("absent.so");
    let error = child("find", "HASHACCEL_NVRTC", &absent);
    assert!(error.contains("HASHACCEL_NVRTC") && error.contains("absent.so"), "{error}");

    if let Ok(maps) = std::fs::read_to_string("/proc/self/maps") {
        let libc = maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap();
        for name in ["libcuda.so", "libnvrtc.so.12"] {
            std::os::unix::fs::symlink(libc, folder.path().join(name)).unwrap();
        }
        let error = child("describe", "LD_LIBRARY_PATH", folder.path());
        assert!(error.contains("lacks cuInit; install NVIDIA's driver"), "{error}");
        let error = child("find", "HASHACCEL_NVRTC", folder.path());
        assert!(error.contains("libnvrtc.so.12: it lacks nvrtcVersion"), "{error}");
    }
}
