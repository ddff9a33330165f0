//! The program, as its users run it.

use std::process::Command;

/// Whether it succeeded, and all that it printed.
fn run(arguments: &[&str], environment: &[(&str, &str)]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hashaccel"));
    command.env_remove("HASHACCEL_REQUIRE").env_remove("HASHACCEL_DEVICE");
    let output = command.args(arguments).envs(environment.iter().copied()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn expect(succeeds: bool, (succeeded, text): (bool, String), parts: &[&str]) {
    assert!(succeeded == succeeds && parts.iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn devices_lists_what_opened_and_why_the_rest_did_not() {
    let hidden =
        [("VK_DRIVER_FILES", "/none"), ("VK_ICD_FILENAMES", "/none"), ("CUDA_VISIBLE_DEVICES", "")];
    let parts = [
        "cpu:0 ",
        "[built in]",
        "vulkan    unavailable: ",
        "cuda      unavailable: ",
        "auto is cpu:0",
    ];
    expect(true, run(&["devices"], &hidden), &parts);
    expect(true, run(&["devices"], &[("HASHACCEL_THREADS", "1")]), &["1 thread,"]);
    expect(true, run(&["devices"], &[("HASHACCEL_DEVICE", "tpu")]), &["HASHACCEL_DEVICE is `tpu`"]);
}

#[test]
fn an_empty_plugin_folder_gives_no_device_and_no_pass() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().to_str().unwrap();
    expect(
        true,
        run(&["--plugins", folder, "devices"], &[]),
        &["hashaccel_cpu", "no device is available"],
    );
    expect(
        false,
        run(&["check", "--plugins", folder], &[]),
        &["cpu: skipped: ", "0 passed, 0 failed, 3 skipped"],
    );
    expect(false, run(&["check", "cpu", "--plugins", folder], &[]), &["error: the plugin"]);
    expect(false, run(&["--plugins", "/none", "devices"], &[]), &["is not a folder"]);
}

#[test]
fn a_required_backend_that_is_absent_fails_the_check() {
    let check = |required| {
        let environment = [
            ("VK_DRIVER_FILES", "/none"),
            ("VK_ICD_FILENAMES", "/none"),
            ("HASHACCEL_REQUIRE", required),
        ];
        run(&["check", "--quick", "--only", "memory"], &environment)
    };
    expect(true, check("cpu"), &["vulkan: skipped: ", "3 of 3 cases passed", " 0 failed"]);
    expect(
        false,
        check("cpu,vulkan"),
        &["vulkan: FAILED: HASHACCEL_REQUIRE names it", " 1 failed"],
    );
    expect(false, check("vulcan"), &["vulcan: FAILED"]);
}

#[test]
fn a_fallback_or_a_broken_backend_is_not_a_pass() {
    let fallback = [("HASHACCEL_DEVICE", "cpu"), ("HASHACCEL_REQUIRE", "cuda")];
    expect(
        false,
        run(&["check", "auto", "--quick", "--only", "memory"], &fallback),
        &["cuda: FAILED"],
    );
    let broken = run(&["check", "--quick", "--only", "memory"], &[("HASHACCEL_THREADS", "many")]);
    expect(false, broken, &["cpu: FAILED: HASHACCEL_THREADS is `many`"]);
}

#[test]
fn bench_runs_and_checks_every_case() {
    let (succeeded, text) = run(&["bench", "cpu", "--scale", "0.01", "--rounds", "1"], &[]);
    let figures = text.matches(" M rows/s").count() + text.matches(" ms").count();
    assert_eq!(figures, hashaccel_benches::Case::all(hashaccel::DeviceKind::Cpu).len(), "{text}");
    assert!(succeeded, "{text}");
    expect(false, run(&["bench", "cpu", "--only", "nothing"], &[]), &["no case has `nothing`"]);
    expect(false, run(&["bench", "--scale", "0"], &[]), &["over 0"]);
}
