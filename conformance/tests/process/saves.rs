//! A save that is cut off leaves the old file whole.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::Instant;

use hashaccel::{ErrorKind, Map, Result};
use tempfile::TempDir;

use crate::child::{alone, fork, limit};
use crate::common::{cpu, fails};
use crate::soak_factor;

/// A folder that holds an old snapshot, and a table to save over it.
struct Scene {
    folder: TempDir,
    path: PathBuf,
    old: Vec<u8>,
    table: Map<u64, u64>,
    new: Vec<u8>,
}

impl Scene {
    fn new() -> Result<Self> {
        let (folder, mut table) = (tempfile::tempdir().unwrap(), Map::new(&cpu())?);
        let path = folder.path().join("map");
        let mut saved = |rows| -> Result<_> {
            let keys = Vec::from_iter(0..rows);
            table.insert(&keys, &keys)?;
            table.save(&path)?;
            Ok(fs::read(&path).unwrap())
        };
        let (old, new) = (saved(10)?, saved(50_000)?);
        fs::write(&path, &old).unwrap();
        Ok(Self { folder, path, old, table, new })
    }

    /// Offsets in the length, the header, the keys and the values, and of the last byte.
    fn cuts(&self) -> [u64; 6] {
        [0, 3, 100, 4096, self.new.len() * 3 / 4, self.new.len() - 1].map(|cut| cut as u64)
    }

    fn litter(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| *path != self.path).collect()
    }

    fn can_have_nameless_files(&self) -> bool {
        File::options().write(true).custom_flags(libc::O_TMPFILE).open(&self.folder).is_ok()
    }
}

#[test]
fn a_full_disk_is_an_error_that_leaves_the_old_file_and_nothing_else() {
    alone(|| {
        let scene = Scene::new()?;
        for room in scene.cuts() {
            let save = || {
                // SAFETY: ignoring a signal runs no code.
                unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
                limit(libc::RLIMIT_FSIZE, room);
                fails(scene.table.save(&scene.path), ErrorKind::Io, "map: File too large");
                fails(scene.table.save(scene.path.with_file_name("new")), ErrorKind::Io, "large");
                assert_eq!(scene.table.len()?, 50_000);
                Ok(())
            };
            fork(save).passes();
            assert!(fs::read(&scene.path).unwrap() == scene.old, "with room for {room} bytes");
            assert_eq!(scene.litter(), [] as [PathBuf; 0]);
        }
        Ok(())
    });
}

#[test]
fn dying_in_the_middle_of_the_writing_leaves_the_old_file_and_nothing_else() {
    alone(|| {
        let scene = Scene::new()?;
        limit(libc::RLIMIT_CORE, 0);
        for cut in scene.cuts() {
            // The system kills a process at the very byte where it passes this limit.
            let save = || {
                // SAFETY: the default action runs no code.
                unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_DFL) };
                limit(libc::RLIMIT_FSIZE, cut);
                scene.table.save(&scene.path)
            };
            assert_eq!(fork(save).wait().signal(), Some(libc::SIGXFSZ));
            assert!(fs::read(&scene.path).unwrap() == scene.old, "after {cut} bytes");
        }
        assert!(scene.litter().is_empty() || !scene.can_have_nameless_files());
        Ok(())
    });
}

#[test]
fn a_kill_at_any_moment_leaves_the_old_file_or_the_new() {
    alone(|| {
        let (scene, mut random) = (Scene::new()?, fastrand::Rng::with_seed(1));
        let start = Instant::now();
        scene.table.save(&scene.path)?;
        let one_save = start.elapsed();
        for _ in 0..20 * soak_factor() {
            fs::write(&scene.path, &scene.old).unwrap();
            let (mut started, mut start) = std::io::pipe().unwrap();
            let child = fork(|| {
                start.write_all(&[1]).unwrap();
                loop {
                    scene.table.save(&scene.path)?;
                }
            });
            started.read_exact(&mut [0]).unwrap();
            std::thread::sleep(one_save.mul_f64(2.0 * random.f64()));
            assert_eq!(child.kill().signal(), Some(libc::SIGKILL));
            let left = fs::read(&scene.path).unwrap();
            assert!(left == scene.old || left == scene.new, "{} bytes are left", left.len());
        }
        Ok(())
    });
}
