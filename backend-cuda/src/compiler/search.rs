//! Where NVRTC may be. The loader's path alone misses most installations.

use std::path::{Path, PathBuf};

use super::absolute_path_in;

/// NVRTC's file names, newest first. The unversioned link is often absent.
const NAMES: [&str; 2] = ["libnvrtc.so.13", "libnvrtc.so.12"];

/// The files to try, in order. A bare name is for the system's loader to find.
pub fn candidates() -> Vec<PathBuf> {
    if let Some(chosen) = chosen() {
        let found = files_in(&chosen);
        return if found.is_empty() { vec![chosen] } else { found };
    }
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(absolute_path_in);
    let prefixes = (toolkits.chain(["/usr/local/cuda".into()]))
        .chain(["CONDA_PREFIX", "VIRTUAL_ENV"].into_iter().filter_map(absolute_path_in))
        .chain(python_prefix())
        .chain(absolute_path_in("HOME").map(|home| home.join(".local")));
    let mut files = Vec::from(NAMES.map(PathBuf::from));
    for file in prefixes.flat_map(|prefix| files_under(&prefix)) {
        if !files.contains(&file) {
            files.push(file);
        }
    }
    files
}

/// The file or folder that `HASHACCEL_NVRTC` names. Nothing else is then tried.
pub fn chosen() -> Option<PathBuf> {
    std::path::absolute(std::env::var_os("HASHACCEL_NVRTC")?).ok()
}

/// The installation of the Python on `PATH`.
fn python_prefix() -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let has_python = |bin: &PathBuf| bin.is_absolute() && bin.join("python3").is_file();
    Some(std::env::split_paths(&path).find(has_python)?.parent()?.to_owned())
}

/// The copies in a toolkit, or in a conda or Python environment.
fn files_under(prefix: &Path) -> Vec<PathBuf> {
    let is_python = |folder: &PathBuf| {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python3"))
    };
    let wheels = (children(&prefix.join("lib")).into_iter().filter(is_python))
        .flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site)))
        .flat_map(|site| children(&site.join("nvidia")))
        .map(|wheel| wheel.join("lib"));
    let folders = [prefix.join("lib64"), prefix.join("lib")].into_iter().chain(wheels);
    folders.flat_map(|folder| files_in(&folder)).collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    NAMES.iter().map(|name| folder.join(name)).filter(|file| file.is_file()).collect()
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn toolkits_environments_and_wheels_are_searched() {
        let prefix = tempfile::tempdir().unwrap();
        let files = [
            "lib64/libnvrtc.so.12",
            "lib/libnvrtc.so.13",
            "lib/libnvrtc.so.12",
            "lib/python3.12/site-packages/nvidia/cu13/lib/libnvrtc.so.13",
            "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
            "lib/libnvrtc.so.11.2",
        ]
        .map(|file| prefix.path().join(file));
        for file in &files {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        assert_eq!(super::files_under(prefix.path()), files[..5]);
    }
}
