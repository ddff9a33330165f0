//! One copy of NVRTC. cudarc cannot be told which file to load, so its functions are bound here.

use std::ffi::{CString, c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use hashaccel_core::{Result, elf, ensure, error};
use libloading::Library;

use super::{Output, Target};
use crate::driver::Version;

type Program = *mut c_void;
type Status = c_int;
type Text = *const c_char;
type Create =
    unsafe extern "C" fn(*mut Program, Text, Text, c_int, *const Text, *const Text) -> Status;

const OUT_OF_MEMORY: Status = 1;

/// A loaded NVRTC. It is never unloaded.
pub struct Nvrtc {
    /// Its release.
    pub version: Version,
    /// The compute capabilities that it compiles for, such as 90.
    pub architectures: Vec<u32>,
    create: Create,
    compile: unsafe extern "C" fn(Program, c_int, *const Text) -> Status,
    destroy: unsafe extern "C" fn(*mut Program) -> Status,
    log: Product,
    cubin: Product,
    ptx: Product,
}

/// The pair of functions that gives one result of a compilation.
struct Product {
    size: unsafe extern "C" fn(Program, *mut usize) -> Status,
    read: unsafe extern "C" fn(Program, *mut u8) -> Status,
}

impl Nvrtc {
    /// Loads `file` and its library of builtins, or says why not.
    pub fn load(file: &Path) -> Result<Self, String> {
        let library = &*open(file)?;
        // SAFETY: each type is that of the function in `nvrtc.h`, and each pointer is writable.
        unsafe {
            let product = |name: &str| -> Result<Product, String> {
                let size = symbol(library, &format!("{name}Size"))?;
                Ok(Product { size, read: symbol(library, name)? })
            };
            type Query = unsafe extern "C" fn(*mut c_int) -> Status;
            let query_version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status =
                symbol(library, "nvrtcVersion")?;
            let query_count: Query = symbol(library, "nvrtcGetNumSupportedArchs")?;
            let query_architectures: Query = symbol(library, "nvrtcGetSupportedArchs")?;

            let (mut major, mut minor, mut count) = (0, 0, 0);
            let status = query_version(&mut major, &mut minor) | query_count(&mut count);
            let mut architectures = vec![0u32; count as usize];
            if status != 0 || query_architectures(architectures.as_mut_ptr().cast()) != 0 {
                return Err("it does not tell its version and architectures".into());
            }
            let version = Version(major as u32, minor as u32);
            load_builtins(query_version as *const c_void, version)?;
            Ok(Self {
                version,
                architectures,
                create: symbol(library, "nvrtcCreateProgram")?,
                compile: symbol(library, "nvrtcCompileProgram")?,
                destroy: symbol(library, "nvrtcDestroyProgram")?,
                log: product("nvrtcGetProgramLog")?,
                cubin: product("nvrtcGetCUBIN")?,
                ptx: product("nvrtcGetPTX")?,
            })
        }
    }

    /// Compiles `source`, which messages call `name`. `options` name `target` among others.
    pub fn compile(
        &self,
        name: &str,
        source: &str,
        options: &[String],
        target: Target,
    ) -> Result<Output> {
        let c_text = |text: &str| {
            CString::new(text).map_err(|_| error!(Internal, "{name} holds a zero byte"))
        };
        let (c_name, source) = (c_text(name)?, c_text(source)?);
        let options = options.iter().map(|option| c_text(option)).collect::<Result<Vec<_>>>()?;
        let options: Vec<Text> = options.iter().map(|option| option.as_ptr()).collect();
        let product = match target {
            Target::Cubin(_) => &self.cubin,
            Target::Ptx(_) => &self.ptx,
        };

        let mut program = null_mut();
        // SAFETY: the texts outlive the program, which is used only between its making and its end.
        let (status, log, image) = unsafe {
            let made =
                (self.create)(&mut program, source.as_ptr(), c_name.as_ptr(), 0, null(), null());
            ensure!(made == 0, OutOfMemory, "NVRTC could not start on {name} (status {made})");
            let status = (self.compile)(program, options.len() as c_int, options.as_ptr());
            let results = (status, self.log.of(program), product.of(program));
            (self.destroy)(&mut program);
            results
        };
        let log = String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned();
        ensure!(status != OUT_OF_MEMORY, OutOfMemory, "NVRTC ran out of memory on {name}");
        ensure!(
            status == 0 && !image.is_empty(),
            Internal,
            "NVRTC {} did not compile {name} for {target} (status {status}):\n{log}",
            self.version
        );
        Ok(Output { image, log })
    }
}

impl Product {
    /// The bytes, or none if the compilation did not make them.
    ///
    /// # Safety
    /// `program` is alive.
    unsafe fn of(&self, program: Program) -> Vec<u8> {
        let mut size = 0;
        // SAFETY: the caller's promise, and `bytes` has the size that NVRTC asked for.
        unsafe {
            if (self.size)(program, &mut size) != 0 || size == 0 {
                return Vec::new();
            }
            let mut bytes = vec![0; size];
            if (self.read)(program, bytes.as_mut_ptr()) == 0 { bytes } else { Vec::new() }
        }
    }
}

/// NVRTC asks the system's loader for its builtins by name, and fails at its first compilation if
/// they are off the loader's path. A library of that name that is already loaded answers instead.
fn load_builtins(nvrtc_function: *const c_void, version: Version) -> Result<(), String> {
    let name = format!("libnvrtc-builtins.so.{version}");
    let beside = file_of(nvrtc_function).map(|nvrtc| nvrtc.with_file_name(&name));
    let file = beside.filter(|file| file.is_absolute() && file.is_file());
    open(&file.unwrap_or(name.into())).map(|_| ())
}

/// The library that holds a function.
#[cfg(unix)]
fn file_of(function: *const c_void) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;

    let mut info = std::mem::MaybeUninit::uninit();
    // SAFETY: on success `dladdr` has filled in `info`, with the name of a library that stays loaded.
    let name = unsafe {
        (libc::dladdr(function, info.as_mut_ptr()) != 0).then_some(())?;
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

#[cfg(not(unix))]
fn file_of(_: *const c_void) -> Option<PathBuf> {
    None
}

/// The library is never unloaded.
fn open(file: &Path) -> Result<ManuallyDrop<Library>, String> {
    // A bare name is the system loader's to find.
    if file.is_absolute() && file.is_file() && is_cut_short(file).unwrap_or(false) {
        return Err(format!("{} is cut short; install it again", file.display()));
    }
    // SAFETY: the file is NVIDIA's, or the one that the user named.
    match unsafe { Library::new(file) } {
        Ok(library) => Ok(ManuallyDrop::new(library)),
        Err(error) => Err(std::error::Error::source(&error).unwrap_or(&error).to_string()),
    }
}

fn is_cut_short(library: &Path) -> io::Result<bool> {
    let (file, mut start) = (File::open(library)?, Vec::new());
    (&file).take(elf::START_BYTES).read_to_end(&mut start)?;
    Ok(elf::is_cut_short(&start, file.metadata()?.len()))
}

/// # Safety
/// `F` is the function's type, and the library is never unloaded.
unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller's promise, by which the function may be copied.
    unsafe { library.get(name) }.map(|function| *function).map_err(|_| format!("it lacks {name}"))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn a_library_that_is_cut_short_is_not_loaded() {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let libc = maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap();
        let cut = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&cut, &std::fs::read(libc).unwrap()[..20_000]).unwrap();
        assert!(super::Nvrtc::load(cut.path()).err().unwrap().ends_with("install it again"));
    }
}
