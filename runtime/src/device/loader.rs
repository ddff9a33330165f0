//! Finding and loading plugin files.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use hashaccel_core::plugin::{ABI_VERSION, ENTRY_SYMBOL, Entry, PluginTable};
use hashaccel_core::{Result, elf, ensure, error};

use super::driver::Plugin;

/// Whether this could name a backend. Such a name is also safe inside a file's name.
pub fn is_backend_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    !name.is_empty() && name.chars().all(allowed)
}

/// The backends that have a plugin file in `folder`.
pub fn names_in(folder: &Path) -> impl Iterator<Item = String> {
    folder.read_dir().into_iter().flatten().filter_map(|entry| {
        let file = entry.ok()?.file_name().into_string().ok()?;
        let name = file.strip_prefix(DLL_PREFIX)?.strip_prefix("hashaccel_")?;
        name.strip_suffix(DLL_SUFFIX).filter(|name| is_backend_name(name)).map(str::to_owned)
    })
}

/// Loads a backend from the first of `folders` that has its file.
pub fn load(name: &str, folders: &[PathBuf]) -> Result<Plugin> {
    let file = format!("{DLL_PREFIX}hashaccel_{name}{DLL_SUFFIX}");
    let Some(path) = folders.iter().map(|folder| folder.join(&file)).find(|path| path.exists())
    else {
        let searched: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
        return Err(error!(
            Unavailable,
            "the plugin {file} is in none of the folders searched [{}]; install it in one of them",
            searched.join(", ")
        ));
    };
    let table = open(&path, name).map_err(|cause| {
        error!(
            Unavailable,
            "the plugin {} {cause}; install this release's in its place, and restart",
            path.display()
        )
    })?;
    Ok(Plugin { table, path: Some(path) })
}

fn open(path: &Path, name: &str) -> Result<&'static PluginTable> {
    let explain = |cause: libloading::Error| {
        std::error::Error::source(&cause).map_or_else(|| cause.to_string(), ToString::to_string)
    };
    // Opening a pipe could block.
    ensure!(path.is_file(), Unavailable, "is not a regular file");
    ensure!(!is_cut_short(path).unwrap_or(false), Unavailable, "is cut short");
    // SAFETY: a plugin is code that the user installed to be run.
    let library = unsafe { libloading::Library::new(path) }
        .map_err(|cause| error!(Unavailable, "does not load: {}", explain(cause)))?;
    // Never unloaded: drivers leave threads and exit handlers behind.
    let library = std::mem::ManuallyDrop::new(library);
    // SAFETY: every plugin gives this symbol this type.
    let entry = unsafe { library.get::<Entry>(ENTRY_SYMBOL) }
        .map_err(|_| error!(Unavailable, "does not export `{ENTRY_SYMBOL}`"))?;
    // SAFETY: the entry point has no requirements.
    let table = unsafe { entry() };
    ensure!(!table.is_null(), Unavailable, "returned no function table");

    // SAFETY: the table of every version starts with these two words.
    let [size, version] = unsafe { table.cast::<[u64; 2]>().read() };
    ensure!(
        version == ABI_VERSION && size >= size_of::<PluginTable>() as u64,
        Unavailable,
        "has ABI version {version} and a table of {size} bytes, where version {ABI_VERSION} and {} \
         bytes are needed",
        size_of::<PluginTable>()
    );
    const POINTERS: usize = (size_of::<PluginTable>() - 16) / size_of::<usize>();
    // SAFETY: the table has at least this size, and is all pointers after its two words.
    let pointers = unsafe { table.byte_add(16).cast::<[usize; POINTERS]>().read() };
    ensure!(!pointers.contains(&0), Unavailable, "has a null entry in its function table");
    // SAFETY: the table is whole and constant, and its library stays loaded.
    let (table, own_name) = unsafe { (&*table, CStr::from_ptr((*table).name).to_string_lossy()) };
    ensure!(own_name == name, Unavailable, "holds the backend `{own_name}`, not `{name}`");
    Ok(table)
}

fn is_cut_short(path: &Path) -> io::Result<bool> {
    let (file, mut start) = (File::open(path)?, Vec::new());
    (&file).take(elf::START_BYTES).read_to_end(&mut start)?;
    Ok(elf::is_cut_short(&start, file.metadata()?.len()))
}

/// The folder of the file that holds this code: `libhashaccel.so`, or the program.
pub fn own_folder() -> Option<PathBuf> {
    // The kernel's list has absolute paths. The dynamic loader's may depend on the working directory.
    let here = own_folder as *const () as usize;
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let mapped = String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        line.find('/').filter(|_| range.contains(&here)).map(|at| PathBuf::from(&line[at..]))
    });
    Some(mapped.or_else(|| std::env::current_exe().ok())?.parent()?.to_owned())
}
