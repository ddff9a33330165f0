//! Plugin files that are missing or damaged, and backends that fail for good.

use std::fs;
use std::path::Path;

use hashaccel::{Backends, ErrorKind, Set};

use crate::common::{built, fails, library};
use crate::trap::{Point, Trap};
use crate::wrapped;

pub const TESTS: &[(&str, fn())] = named![
    a_missing_plugin_names_the_folders_searched,
    a_plugin_that_is_cut_short_is_refused,
    what_is_not_the_backends_plugin_is_refused,
    a_failed_device_opens_again_and_spares_the_others,
];

fn a_missing_plugin_names_the_folders_searched() {
    let folder = tempfile::tempdir().unwrap();
    let advice = format!("[{}]; install it in one of them", folder.path().display());
    fails(Backends::from_plugins([folder.path()]).open("cuda"), ErrorKind::Unavailable, &advice);
}

/// Puts something in the place of CUDA's plugin. It must be refused for this reason, with the CPU unharmed.
#[track_caller]
fn is_refused(put: impl FnOnce(&Path), reason: &str) {
    let folder = tempfile::tempdir().unwrap();
    put(&folder.path().join(library("hashaccel_cuda")));
    let backends = Backends::from_plugins([folder.path(), &built()]);
    for text in [reason, "install this release's in its place"] {
        fails(backends.open("cuda"), ErrorKind::Unavailable, text);
    }
    let cpu = backends.open("cpu").unwrap();
    assert_eq!(Set::<u32>::new(&cpu).unwrap().insert(&[1, 1]), Ok(vec![true, false]));
}

fn file(name: &str) -> Vec<u8> {
    fs::read(built().join(library(name))).unwrap()
}

fn a_plugin_that_is_cut_short_is_refused() {
    let mut whole = file("hashaccel_cuda");
    let cuts = [6, 63, 64, 300, 4096, 20_000, whole.len() / 8];
    for cut in cuts.into_iter().chain([whole.len() / 2, whole.len() - 1]) {
        is_refused(|path| fs::write(path, &whole[..cut]).unwrap(), "is cut short");
    }
    // Some tools strip a library of its section headers.
    whole[0x28..0x30].fill(0);
    whole[0x3a..0x40].fill(0);
    for cut in cuts {
        is_refused(|path| fs::write(path, &whole[..cut]).unwrap(), "is cut short");
    }
}

fn what_is_not_the_backends_plugin_is_refused() {
    let link = |name| {
        move |path: &Path| std::os::unix::fs::symlink(built().join(library(name)), path).unwrap()
    };
    is_refused(link("hashaccel_cpu"), "holds the backend `cpu`, not `cuda`");
    is_refused(link("hashaccel"), "does not export `hashaccel_plugin`");
    is_refused(|path| fs::write(path, "").unwrap(), "does not load");
    is_refused(|path| fs::write(path, "text ".repeat(99)).unwrap(), "does not load");
    is_refused(|path| fs::create_dir(path).unwrap(), "is not a regular file");
    let pipe = |path: &Path| {
        assert!(std::process::Command::new("mkfifo").arg(path).status().unwrap().success())
    };
    is_refused(pipe, "is not a regular file");
}

fn a_failed_device_opens_again_and_spares_the_others() {
    let set_on = |name| Set::<u32>::new(&wrapped::open(name).unwrap()).unwrap();
    for points in [&[Point::Loss], &[Point::Panic]] {
        let (mut failed, mut other) = (set_on("staged"), set_on("cpu"));
        assert!(Trap::always(points).around(|| failed.insert(&[1])).0.is_err());
        assert_eq!(other.insert(&[1]), Ok(vec![true]));
        assert_eq!(set_on("staged").insert(&[1]), Ok(vec![true]));
        fails(failed.insert(&[1]), ErrorKind::DeviceFailed, "open it again");
    }
}
