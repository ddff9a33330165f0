//! Replacing a file whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::{Builder, TempPath};

const PREFIX: &str = ".hashaccel-";

/// Writes a new file beside the old, and renames it once it is on the disk.
pub fn replace(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    // A link keeps pointing at the snapshot.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let old = fs::metadata(&path).ok();
    let folder = path.parent().filter(|_| old.as_ref().is_none_or(fs::Metadata::is_file));
    let folder = folder.ok_or_else(|| io::Error::other("it is not a regular file"))?;

    let fill = |mut file: &File| {
        old.iter().try_for_each(|old| file.set_permissions(old.permissions()))?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
        file.sync_all()
    };
    let new = named_once_filled(folder, fill)?.map_or_else(|| named_at_once(folder, fill), Ok)?;
    new.persist(&path)?;
    // The file is replaced by now, and not every system can sync a folder.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

fn named_at_once(folder: &Path, fill: impl Fn(&File) -> io::Result<()>) -> io::Result<TempPath> {
    // This file gets the permissions of any new one, where tempfile's own would be private.
    let file = Builder::new().prefix(PREFIX).make_in(folder, |path| File::create_new(path))?;
    fill(file.as_file())?;
    Ok(file.into_temp_path())
}

/// A file with no name goes when its process does, so not even a kill leaves a part of one.
/// `None` if the system cannot do this.
#[cfg(target_os = "linux")]
fn named_once_filled(
    folder: &Path,
    fill: impl Fn(&File) -> io::Result<()>,
) -> io::Result<Option<TempPath>> {
    use std::ffi::CString;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::OpenOptionsExt;

    use libc::{AT_FDCWD, AT_SYMLINK_FOLLOW, O_TMPFILE};

    let Ok(file) = File::options().write(true).custom_flags(O_TMPFILE).open(folder) else {
        return Ok(None);
    };
    fill(&file)?;
    let source = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let link = |path: &Path| {
        let name = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: both are C strings.
        let status = unsafe {
            libc::linkat(AT_FDCWD, source.as_ptr(), AT_FDCWD, name.as_ptr(), AT_SYMLINK_FOLLOW)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    Ok(Builder::new().prefix(PREFIX).make_in(folder, link).ok().map(|file| file.into_temp_path()))
}

#[cfg(not(target_os = "linux"))]
fn named_once_filled(
    _: &Path,
    _: impl Fn(&File) -> io::Result<()>,
) -> io::Result<Option<TempPath>> {
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where files can have no name, no save comes this way.
    #[test]
    fn a_file_that_is_named_at_once_goes_if_filling_it_fails() {
        let folder = tempfile::tempdir().unwrap();
        let fill = |mut file: &File| file.write_all(b"whole");
        let full = |file: &File| fill(file).and(Err(io::ErrorKind::StorageFull.into()));
        assert!(named_at_once(folder.path(), full).is_err());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
        assert_eq!(fs::read(named_at_once(folder.path(), fill).unwrap()).unwrap(), b"whole");
    }
}
