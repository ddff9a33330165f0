//! Compiled kernels on disk. Whatever goes wrong here is a miss, which costs one compilation, and is
//! told by [`Cache::trouble`].
//!
//! A file is `[checksum of the rest: 8 bytes][key][0][image]`. It holds its whole key, so two keys
//! that share a name are never confused.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::absolute_path_in;

/// No file of ours comes near this, so a longer one is not read.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The file that says what last went wrong with another, for later processes to tell.
const NOTE: &str = "trouble.txt";

/// A folder of compiled kernels.
pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// `HASHACCEL_CACHE_DIR`, or else `hashaccel` in the user's XDG cache, if there is one.
    pub fn of_user() -> Option<Self> {
        let chosen = std::env::var_os("HASHACCEL_CACHE_DIR").filter(|folder| !folder.is_empty());
        let folder = match chosen {
            Some(folder) => std::path::absolute(folder).ok()?,
            None => absolute_path_in("XDG_CACHE_HOME")
                .or_else(|| Some(absolute_path_in("HOME")?.join(".cache")))?
                .join("hashaccel"),
        };
        Some(Self { folder })
    }

    /// The image stored under `key`, which is text with no zero byte.
    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        let file = read(&self.path(key)).unwrap_or_else(|cause| {
            self.note(&format!("could not be read ({})", cause.kind()));
            None
        })?;
        let whole =
            file.split_first_chunk().filter(|(sum, body)| **sum == hash(body).to_le_bytes());
        let Some((_, body)) = whole else {
            self.note("was damaged");
            return None;
        };
        Some(body.strip_prefix(key.as_bytes())?.strip_prefix(&[0])?.to_vec())
    }

    /// Stores an image.
    pub fn put(&self, key: &str, image: &[u8]) {
        let body = [key.as_bytes(), &[0], image].concat();
        let file = [&hash(&body).to_le_bytes(), &body[..]].concat();
        if let Err(cause) = self.replace(&self.path(key), &file) {
            self.note(&format!("could not be written ({})", cause.kind()));
        }
    }

    /// What makes kernels compile more than once, and what to do. The folder comes last, since a
    /// device's label is cut short.
    pub fn trouble(&self) -> Option<String> {
        let folder = self.folder.display();
        if let Err(cause) = self.draft(b"test") {
            return Some(format!(
                "the kernel cache cannot be written ({}), so set HASHACCEL_CACHE_DIR to another \
                 folder than {folder}",
                cause.kind()
            ));
        }
        let what = match read(&self.folder.join(NOTE)) {
            Ok(note) => String::from_utf8_lossy(&note?).into_owned(),
            Err(_) => "is another user's".into(),
        };
        Some(format!(
            "a file in the kernel cache {what}, so set HASHACCEL_CACHE_DIR to a folder of your own, \
             or delete {folder}"
        ))
    }

    /// If even this fails, `trouble` finds that the folder cannot be written.
    fn note(&self, what: &str) {
        let _ = self.replace(&self.folder.join(NOTE), what.as_bytes());
    }

    /// Other processes see the old file or the new, never a part.
    fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.draft(bytes)?.persist(path)?;
        Ok(())
    }

    fn draft(&self, bytes: &[u8]) -> io::Result<NamedTempFile> {
        fs::create_dir_all(&self.folder)?;
        let mut file = NamedTempFile::new_in(&self.folder)?;
        file.write_all(bytes).map(|()| file)
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{:016x}.cuda", hash(key.as_bytes())))
    }
}

/// `None` if there is no such file.
fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let is_ours = |file: fs::Metadata| file.is_file() && file.len() <= MAX_FILE_BYTES;
    let bytes = fs::metadata(path).and_then(|file| match is_ours(file) {
        true => fs::read(path),
        false => Err(io::ErrorKind::InvalidData.into()),
    });
    match bytes {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some),
    }
}

/// A later Rust may hash differently, which only starts the cache afresh.
fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::{Cache, NOTE, fs};

    fn cache() -> (tempfile::TempDir, Cache) {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("not/made/yet");
        (root, Cache { folder })
    }

    #[track_caller]
    fn tells(trouble: Option<String>, what: &str) {
        let trouble = trouble.unwrap();
        assert!(trouble.contains(what) && trouble.contains("set HASHACCEL_CACHE_DIR"), "{trouble}");
    }

    /// Permissions do not bind root, so a thread gives that up. For anyone else, nothing changes.
    #[cfg(target_os = "linux")]
    fn without_root<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        let work = || {
            // SAFETY: it has no requirements.
            unsafe { libc::setfsuid(65534) };
            work()
        };
        std::thread::scope(|scope| scope.spawn(work).join().unwrap())
    }

    #[cfg(target_os = "linux")]
    fn allow(path: &std::path::Path, mode: u32) {
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
    }

    #[test]
    fn an_image_is_found_under_its_own_key_only() {
        let (_root, cache) = cache();
        cache.put("key", b"image");
        assert_eq!(cache.get("key").unwrap(), b"image");
        assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), 1);

        fs::copy(cache.path("key"), cache.path("ke")).unwrap();
        assert_eq!((cache.get("ke"), cache.get("absent"), cache.trouble()), (None, None, None));
    }

    #[test]
    fn every_cut_and_changed_byte_is_a_miss() {
        let (_root, cache) = cache();
        cache.put("key", b"image");
        let whole = fs::read(cache.path("key")).unwrap();
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            for damaged in [&whole[..at], &changed] {
                fs::write(cache.path("key"), damaged).unwrap();
                assert_eq!(cache.get("key"), None, "byte {at}");
                tells(cache.trouble(), "was damaged");
                fs::remove_file(cache.folder.join(NOTE)).unwrap();
            }
        }
        cache.put("key", b"image");
        assert_eq!(cache.get("key").unwrap(), b"image");
    }

    #[test]
    fn writers_of_one_key_never_show_a_reader_part_of_a_file() {
        let ((_root, cache), image) = (cache(), vec![7; 100_000]);
        cache.put("key", &image);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..20 {
                        cache.put("key", &image);
                        assert!(cache.get("key").as_ref() == Some(&image));
                    }
                });
            }
        });
        assert_eq!((fs::read_dir(&cache.folder).unwrap().count(), cache.trouble()), (1, None));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_read_only_folder_still_gives_what_it_has() {
        let (root, cache) = cache();
        cache.put("old", b"image");
        cache.folder.ancestors().take(4).for_each(|folder| allow(folder, 0o555));
        allow(&cache.path("old"), 0o444);
        let (found, trouble) = without_root(|| {
            cache.put("new", b"image");
            ([cache.get("old"), cache.get("new")], cache.trouble())
        });
        cache.folder.ancestors().take(4).for_each(|folder| allow(folder, 0o700));
        assert_eq!(found, [Some(b"image".to_vec()), None]);
        tells(trouble, "cannot be written (permission denied)");
        root.close().unwrap();
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_folder_with_the_files_of_another_user_is_a_miss() {
        let (_root, cache) = cache();
        cache.put("key", b"image");
        cache.folder.ancestors().take(4).for_each(|folder| allow(folder, 0o777));
        allow(&cache.path("key"), 0);
        let (found, trouble) = without_root(|| (cache.get("key"), cache.trouble()));
        assert_eq!(found, None);
        tells(trouble, "could not be read (permission denied)");
    }

    #[test]
    fn a_folder_in_place_of_a_file_is_a_miss() {
        let (_root, cache) = cache();
        fs::create_dir_all(cache.path("key")).unwrap();
        cache.put("key", b"image");
        tells(cache.trouble(), "could not be written");
        assert_eq!(cache.get("key"), None);
        assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), 2, "the folder and the note");
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_a_miss() {
        let (root, cache) = cache();
        fs::write(root.path().join("not"), "a file").unwrap();
        cache.put("key", b"image");
        assert_eq!(cache.get("key"), None);
        tells(cache.trouble(), "cannot be written");
    }
}
