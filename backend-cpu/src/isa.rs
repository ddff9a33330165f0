//! The instruction sets that the kernels are built for, and which of them this processor has.

use std::fmt;

use hashaccel_core::op::ChoosePath;
use hashaccel_core::{Result, Text, error};

/// An instruction set. Only [`Isa::available`] makes one, so holding it proves that it runs here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// [`Self::Avx512`] with products of bf16 pairs.
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16,
    /// AVX-512 F, BW, DQ and VL, and all of [`Self::Avx2`].
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// AVX2, FMA, F16C, BMI 1 and 2, and POPCNT.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// Plain Rust, for any processor.
    Portable,
}

impl Isa {
    /// The sets that this processor has, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let special = {
            macro_rules! has {
                ($($feature:tt),+) => { $(is_x86_feature_detected!($feature))&&+ };
            }
            let avx2 = has!("avx2", "fma", "f16c", "bmi1", "bmi2", "popcnt");
            let avx512 = avx2 && has!("avx512f", "avx512bw", "avx512dq", "avx512vl");
            let bf16 = avx512 && has!("avx512bf16");
            [
                bf16.then_some(Self::Avx512Bf16),
                avx512.then_some(Self::Avx512),
                avx2.then_some(Self::Avx2),
            ]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let special: [Option<Self>; 0] = [];
        special.into_iter().flatten().chain([Self::Portable])
    }

    /// The set with this name, or the fastest.
    pub fn choose(name: Option<&str>) -> Result<Self> {
        Self::available().find(|isa| name.is_none_or(|name| name == isa.to_string())).ok_or_else(
            || {
                let names: Vec<String> = Self::available().map(|isa| isa.to_string()).collect();
                let name = name.unwrap_or_default();
                error!(Unsupported, "isa is `{name}`; this processor has: {}", names.join(", "))
            },
        )
    }

    /// Names this set as the path of every call of attention.
    pub fn explain(self, op: &mut ChoosePath) {
        let reason = match Self::available().next() == Some(self) {
            true => "it is the best instruction set that the processor has",
            false => "the setting isa asks for it",
        };
        (op.name, op.reason) = (Text::new(&self.to_string()), Text::new(reason));
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The processor's name for itself, where the system tells it.
pub fn processor_name() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}
