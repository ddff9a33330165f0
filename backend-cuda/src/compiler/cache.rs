//! Compiled kernels on disk. Whatever goes wrong here is a miss, and costs one compilation.
//!
//! A file is `[checksum of the rest: 8 bytes][key][0][image]`. It holds its whole key, so two keys
//! that share a name are never confused.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::PathBuf;

use super::absolute_path_in;

/// No file of ours comes near this, so a longer one is not read.
const MAX_FILE_BYTES: u64 = 64 << 20;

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
        let path = self.path(key);
        fs::metadata(&path).ok().filter(|file| file.is_file() && file.len() <= MAX_FILE_BYTES)?;
        let file = fs::read(path).ok()?;
        let (checksum, body) = file.split_first_chunk()?;
        let image = body.strip_prefix(key.as_bytes())?.strip_prefix(&[0])?;
        (*checksum == hash(body).to_le_bytes()).then(|| image.to_vec())
    }

    /// Stores an image. Other processes see the old file or the new, never a part.
    pub fn put(&self, key: &str, image: &[u8]) {
        let write = || -> io::Result<()> {
            let body = [key.as_bytes(), &[0], image].concat();
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&hash(&body).to_le_bytes())?;
            file.write_all(&body)?;
            file.persist(self.path(key))?;
            Ok(())
        };
        let _ = write();
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{:016x}.cuda", hash(key.as_bytes())))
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
    use super::{Cache, fs};

    fn cache() -> (tempfile::TempDir, Cache) {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("not/made/yet");
        (root, Cache { folder })
    }

    #[test]
    fn an_image_is_found_under_its_own_key_only() {
        let (_root, cache) = cache();
        cache.put("key", b"image");
        assert_eq!(cache.get("key").unwrap(), b"image");
        assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), 1);

        fs::copy(cache.path("key"), cache.path("ke")).unwrap();
        assert_eq!(cache.get("ke"), None);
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
        assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), 1);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_read_only_folder_still_gives_what_it_has() {
        use std::os::unix::fs::PermissionsExt;

        let (root, cache) = cache();
        cache.put("old", b"image");
        let allow = |path: &std::path::Path, mode| {
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        };
        cache.folder.ancestors().take(4).for_each(|folder| allow(folder, 0o555));
        allow(&cache.path("old"), 0o444);
        let as_another_user = || {
            // SAFETY: it has no requirements. Permissions do not bind root, so this thread gives
            // that up; for anyone else the call does nothing.
            unsafe { libc::setfsuid(65534) };
            cache.put("new", b"image");
            [cache.get("old"), cache.get("new")]
        };
        let found = std::thread::scope(|scope| scope.spawn(as_another_user).join().unwrap());
        cache.folder.ancestors().take(4).for_each(|folder| allow(folder, 0o700));
        assert_eq!(found, [Some(b"image".to_vec()), None]);
        root.close().unwrap();
    }

    #[test]
    fn a_folder_in_place_of_a_file_is_a_miss() {
        let (_root, cache) = cache();
        fs::create_dir_all(cache.path("key")).unwrap();
        cache.put("key", b"image");
        assert_eq!(cache.get("key"), None);
        assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_a_miss() {
        let (root, cache) = cache();
        fs::write(root.path().join("not"), "a file").unwrap();
        cache.put("key", b"image");
        assert_eq!(cache.get("key"), None);
    }
}
