//! From a kernel's source to an image that the driver loads.

mod cache;
mod nvrtc;
mod search;

use std::fmt;
use std::path::PathBuf;

use hashaccel_core::{Result, error};

use self::cache::Cache;
use self::nvrtc::Nvrtc;
use crate::driver::Version;

/// An NVRTC that suits one card and driver.
pub struct Compiler {
    nvrtc: Nvrtc,
    target: Target,
    cache: Option<Cache>,
}

/// What a compilation gives.
pub struct Output {
    /// A cubin, or PTX that ends in a zero byte.
    pub image: Vec<u8>,
    /// The compiler's warnings.
    pub log: String,
}

/// The kind of image, and the compute capability that it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Target {
    /// Machine code for exactly this card.
    Cubin(u32),
    /// For an older card than this one, which the driver compiles further.
    Ptx(u32),
}

impl Compiler {
    /// Finds an NVRTC for a card of this compute capability, such as 90, under this driver.
    pub fn find(architecture: u32, driver: Version) -> Result<Self> {
        let (mut by_ptx, mut refusals) = (None, String::new());
        for file in search::candidates() {
            let compiler = Nvrtc::load(&file).and_then(|nvrtc| {
                let target =
                    Target::choose(nvrtc.version, &nvrtc.architectures, driver, architecture)?;
                Ok(Self { nvrtc, target, cache: Cache::of_user() })
            });
            match compiler {
                Ok(compiler @ Self { target: Target::Cubin(_), .. }) => return Ok(compiler),
                Ok(compiler) => by_ptx = by_ptx.or(Some(compiler)),
                Err(why) => {
                    let file = format!("{}: ", file.display());
                    refusals += &format!("; {file}{}", why.trim_start_matches(&file));
                }
            }
        }
        by_ptx.ok_or_else(|| {
            // CUDA 13 dropped the cards before Turing.
            let package = match driver.0 >= 13 && architecture >= 75 {
                true => "'nvidia-cuda-nvrtc==13.*'",
                false => "nvidia-cuda-nvrtc-cu12",
            };
            let advice = match search::chosen() {
                Some(_) => "correct or unset HASHACCEL_NVRTC".into(),
                None => format!(
                    "install the CUDA toolkit or `pip install {package}`, or set HASHACCEL_NVRTC \
                     to its file or folder"
                ),
            };
            error!(Unavailable, "no usable NVRTC, CUDA's kernel compiler: {advice}{refusals}")
        })
    }

    /// The image of `source`, from the disk cache if it is there.
    pub fn image(&self, name: &str, source: &str) -> Result<Vec<u8>> {
        let key = format!("NVRTC {} {}\n{source}", self.nvrtc.version, self.options().join(" "));
        if let Some(image) = self.cache.as_ref().and_then(|cache| cache.get(&key)) {
            return Ok(image);
        }
        let Output { image, .. } = self.compile(name, source)?;
        if let Some(cache) = &self.cache {
            cache.put(&key, &image);
        }
        Ok(image)
    }

    /// What keeps the disk cache from working, and what to do about it.
    pub fn cache_trouble(&self) -> Option<String> {
        match &self.cache {
            Some(cache) => cache.trouble(),
            None => Some("there is no kernel cache, so set HASHACCEL_CACHE_DIR to a folder".into()),
        }
    }

    /// Compiles `source`, which messages call `name`.
    pub fn compile(&self, name: &str, source: &str) -> Result<Output> {
        self.nvrtc.compile(name, source, &self.options(), self.target)
    }

    /// Whether it compiles for sm_90a, which adds the instructions that only Hopper has.
    pub fn is_for_hopper(&self) -> bool {
        self.target == Target::Cubin(90)
    }

    fn options(&self) -> [String; 2] {
        [format!("--gpu-architecture={}", self.target), "--std=c++17".into()]
    }
}

impl Target {
    /// A driver loads the cubins of any release in its own major version or before, but only the
    /// PTX of releases up to its own.
    fn choose(nvrtc: Version, known: &[u32], driver: Version, card: u32) -> Result<Self, String> {
        match known.iter().copied().filter(|&known| known <= card).max() {
            None => Err(format!("version {nvrtc} no longer compiles for sm_{card}")),
            Some(nearest) if nearest == card && nvrtc.0 <= driver.0 => Ok(Self::Cubin(card)),
            Some(nearest) if nvrtc <= driver => Ok(Self::Ptx(nearest)),
            Some(_) => Err(format!("version {nvrtc} is too new for a driver of CUDA {driver}")),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cubin(90) => write!(f, "sm_90a"),
            Self::Cubin(architecture) => write!(f, "sm_{architecture}"),
            Self::Ptx(architecture) => write!(f, "compute_{architecture}"),
        }
    }
}

/// The path in an environment variable, unless it depends on the working directory.
fn absolute_path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

#[cfg(test)]
mod tests {
    use super::{Target, Version};

    #[test]
    fn the_target_is_one_that_the_driver_loads() {
        let choose = |driver, card| Target::choose(Version(12, 6), &[75, 80, 90], driver, card);
        assert_eq!(choose(Version(13, 0), 90), Ok(Target::Cubin(90)));
        assert_eq!(choose(Version(12, 2), 80), Ok(Target::Cubin(80)));
        assert_eq!(choose(Version(12, 8), 120), Ok(Target::Ptx(90)));
        assert!(choose(Version(12, 2), 120).unwrap_err().contains("too new"));
        assert!(choose(Version(11, 8), 90).unwrap_err().contains("too new"));
        assert!(choose(Version(13, 0), 70).unwrap_err().contains("sm_70"));
    }
}
