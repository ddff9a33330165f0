//! The launcher on the best Vulkan device, and the validation layer's hold on it.

#[path = "../../gpu/tests/launcher/mod.rs"]
mod launcher;

use std::process::{Command, ExitCode};
use std::sync::Arc;

use hashaccel_core::{ErrorKind, Result, Settings};
use hashaccel_gpu::Launcher;
use hashaccel_vulkan::internal::{Driver, Vulkan};
use launcher::trial;
use libtest_mimic::Arguments;

/// Makes this program do the named thing, in place of its tests.
const CHILD: &str = "HASHACCEL_TEST_CHILD";

fn main() -> ExitCode {
    match std::env::var(CHILD).as_deref() {
        Ok("open") => print!("{:?}", open().err()),
        Ok("race") => print!("{:?}", race_two_writes()),
        _ => {
            let mut trials = launcher::trials::<Vulkan>("vulkan", 0);
            trials.extend([
                trial("every_variant_makes_a_pipeline", "vulkan", open, every_variant_compiles),
                trial("a_full_device_names_its_memory", "vulkan", open, a_full_device_says_so),
                trial("a_wait_lets_others_submit", "vulkan", open, a_wait_lets_others_submit),
                trial("a_lost_device_fails_every_call", "vulkan", open, a_lost_device_fails),
                trial("a_missing_part_is_named", "vulkan", open, |_| a_missing_part_is_named()),
                trial("validation_fails_a_race", validation_requirement(), validated, |_| {
                    validation_fails_a_race();
                }),
            ]);
            return libtest_mimic::run(&Arguments::from_args(), trials).exit_code();
        }
    }
    ExitCode::SUCCESS
}

fn open() -> Result<Vulkan> {
    Vulkan::open(0, Settings("")).map(|(vulkan, _)| vulkan)
}

fn validated() -> Result<Vulkan> {
    Vulkan::new(Arc::new(Driver::load(true)?), 0)
}

/// Requiring Vulkan requires the layer only where validation is asked for.
fn validation_requirement() -> &'static str {
    if std::env::var_os("HASHACCEL_VULKAN_VALIDATE").is_some() { "vulkan" } else { "validation" }
}

/// The output of a child, and its error output.
fn child(task: &str, environment: &[(&str, &str)]) -> (String, String) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.env(CHILD, task).envs(environment.iter().copied()).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{err}");
    (out, err)
}

fn every_variant_compiles(vulkan: Vulkan) {
    for variant in hashaccel_shaders::variants() {
        vulkan.kernels.get(variant).unwrap();
    }
    // SAFETY: the default stream.
    unsafe { vulkan.wait(0) }.unwrap();
}

fn a_full_device_says_so(vulkan: Vulkan) {
    let device = &vulkan.context.device;
    let error = vulkan.allocate(device.largest_allocation + 16).unwrap_err();
    assert!(error.message().contains(&device.largest_allocation.to_string()), "{error}");

    // Memory that is never touched costs nothing only on a software device.
    if device.description().class == hashaccel_core::DeviceClass::SOFTWARE_GPU {
        let mut held = Vec::new();
        let error = loop {
            match vulkan.allocate(256 << 20) {
                Ok(address) => held.push(address),
                Err(error) => break error,
            }
        };
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.message().contains(&device.memory.to_string()), "{error}");
        // SAFETY: the allocations are not used again.
        held.into_iter().for_each(|address| unsafe { vulkan.free(address) });
        vulkan.allocate(256 << 20).unwrap();
    }
}

/// The wait is for a submission that only the other thread can make.
fn a_wait_lets_others_submit(vulkan: Vulkan) {
    let last = vulkan.queue.submitted() + 100;
    std::thread::scope(|scope| {
        let waiter =
            scope.spawn(|| vulkan.queue.wait(last).and_then(|()| vulkan.queue.completed()));
        for _ in 0..100 {
            vulkan.queue.wait(vulkan.queue.submit(&|_| ()).unwrap()).unwrap();
        }
        assert_eq!(waiter.join().unwrap(), Ok(last));
    });
}

fn a_lost_device_fails(vulkan: Vulkan) {
    let address = vulkan.allocate(16).unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| vulkan.queue.wait(vulkan.queue.submitted() + 1));
        let lost = vulkan.queue.watch::<()>(Err(ash::vk::Result::ERROR_DEVICE_LOST), "go on");
        assert_eq!(lost.as_ref().unwrap_err().kind(), ErrorKind::DeviceFailed);
        assert_eq!(waiter.join().unwrap(), lost);
        // SAFETY: the default stream, and bytes of the allocation.
        unsafe {
            assert_eq!(vulkan.upload(0, address, &[1]), lost);
            assert_eq!(vulkan.zero(0, address, 4), lost);
            assert_eq!(vulkan.download(0, &mut 0, address, 1), lost);
            assert_eq!(vulkan.wait(0), lost);
            vulkan.free(address);
        }
    });
}

fn a_missing_part_is_named() {
    let empty = tempfile::tempdir().unwrap();
    let empty = empty.path().to_str().unwrap();
    let (out, _) = child("open", &[("VK_DRIVER_FILES", empty), ("VK_ICD_FILENAMES", empty)]);
    assert!(out.contains("Unavailable") && out.contains("mesa-vulkan-drivers"), "{out}");
    let (out, _) = child("open", &[("HASHACCEL_VULKAN_VALIDATE", "1"), ("VK_LAYER_PATH", empty)]);
    assert!(out.contains("Unavailable") && out.contains("vulkan-validationlayers"), "{out}");
}

/// The race is run in a child, so that its message stays out of this program's own output.
fn validation_fails_a_race() {
    let (out, err) = child("race", &[("HASHACCEL_VULKAN_VALIDATE", "1")]);
    assert!(out.starts_with("[Err(") && out.ends_with("Ok(())]"), "{out}");
    assert!(out.contains("WRITE-AFTER-WRITE"), "{out}");
    assert!(err.lines().any(|line| line.starts_with("Vulkan validation: ")), "{err}");
}

/// Writes one word twice with no barrier between, and gives the results of two waits.
fn race_two_writes() -> [Result<()>; 2] {
    let vulkan = open().unwrap();
    let word = vulkan.memory.locate(vulkan.allocate(16).unwrap(), 4).unwrap();
    // SAFETY: the word is allocated, and nothing reads it.
    unsafe {
        let fill =
            |commands| vulkan.context.cmd_fill_buffer(commands, word.buffer, word.offset, 4, 0);
        vulkan.queue.submit(&|commands| (0..2).for_each(|_| fill(commands))).unwrap();
        [vulkan.wait(0), vulkan.wait(0)]
    }
}
