//! A kernel, its variants, and their whole text.

use std::ffi::CStr;
use std::fmt;
use std::hash::{Hash, Hasher};

use bytemuck::Pod;
use hashaccel_core::Address;

use crate::declare::{Shared, constants, shared};

/// The invocations of every workgroup, all along x: the most that Vulkan guarantees.
pub const THREADS: u32 = 128;

/// The push constants that Vulkan guarantees.
///
/// A kernel's one parameter is a [`Header`] and then its [`Arguments`]. Where those would take more
/// than this, the SPIR-V takes the header and then the arguments' address. CUDA takes all by value.
pub const PUSH_BYTES: usize = 128;

/// The name of every kernel's function in CUDA. In SPIR-V it is `main`.
pub const ENTRY: &CStr = c"entry";

const MOST_CONSTANTS: usize = 4;

shared! {
    /// What every launch starts with.
    struct Header {
        /// The number of the launch's first workgroup, so that a large grid can be split.
        first_group: u32,
        /// 2: the length of the loop that tests for cut loops, hidden from the compiler.
        rounds: u32,
        /// A `u32` to set if the driver cut a loop short, or zero to skip that test.
        alarm: Address,
        /// Counts the times that these workgroups have already run with these arguments.
        pass: u64,
    }
}

/// The arguments of a kernel.
pub trait Arguments: Pod {
    /// That kernel.
    fn kernel() -> &'static Kernel;
}

/// One source file's entry point, for any values of its specialization constants.
#[derive(Debug)]
pub struct Kernel {
    /// Its name, which is also that of its file in `spirv/`.
    pub name: &'static str,
    /// The invocations of a workgroup, all along x.
    pub threads: u32,
    pub(crate) spirv: &'static [u8],
    /// Each specialization constant, with the values that it may take.
    pub(crate) specialized: &'static [(&'static str, &'static [u32])],
    /// Appends the structs and constants that it shares with Rust.
    pub(crate) declarations: fn(&mut String),
    pub(crate) arguments: fn(&mut String),
    pub(crate) sources: &'static [&'static str],
}

impl Kernel {
    /// Its committed SPIR-V, for Vulkan 1.2.
    pub fn spirv(&self) -> Vec<u32> {
        self.spirv.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
    }

    /// The whole text that its SPIR-V is compiled from.
    pub fn glsl(&'static self) -> String {
        let defaults = self.variants().next().expect("every constant has a value");
        format!("#version 460\n{}", defaults.text(include_str!("../kernels/prelude/vulkan.glsl")))
    }

    /// The variant with these specialization constants.
    ///
    /// # Panics
    /// Unless that is one of [`Self::variants`].
    pub fn variant(&'static self, constants: &[u32]) -> Variant {
        let listed = constants.len() == self.specialized.len()
            && self.specialized.iter().zip(constants).all(|((_, all), value)| all.contains(value));
        assert!(listed, "the kernel {} has no variant {constants:?}", self.name);
        let mut variant = Variant { kernel: self, constants: [0; MOST_CONSTANTS] };
        variant.constants[..constants.len()].copy_from_slice(constants);
        variant
    }

    /// All of its variants.
    pub fn variants(&'static self) -> impl Iterator<Item = Variant> {
        let count = self.specialized.iter().map(|(_, values)| values.len()).product();
        (0..count).map(move |mut number: usize| {
            let digit = |(_, values): &(_, &[u32])| {
                let value = values[number % values.len()];
                number /= values.len();
                value
            };
            self.variant(&self.specialized.iter().map(digit).collect::<Vec<_>>())
        })
    }
}

/// A kernel with values for its specialization constants: what a driver compiles and launches.
///
/// It prints as a name that no other has, such as `table_find_2_1`.
#[derive(Clone, Copy)]
pub struct Variant {
    kernel: &'static Kernel,
    constants: [u32; MOST_CONSTANTS],
}

impl Variant {
    /// Its kernel.
    pub fn kernel(&self) -> &'static Kernel {
        self.kernel
    }

    /// The value of each specialization constant, from id 0 on.
    pub fn constants(&self) -> &[u32] {
        &self.constants[..self.kernel.specialized.len()]
    }

    /// The value of the specialization constant with this name, if it has one.
    pub fn constant(&self, name: &str) -> Option<u32> {
        let id = self.kernel.specialized.iter().position(|&(known, _)| known == name)?;
        Some(self.constants[id])
    }

    /// Its whole text in CUDA C++17, which includes no header. The kernel is [`ENTRY`].
    pub fn cuda(&self) -> String {
        self.text(include_str!("../kernels/prelude/cuda.cuh"))
    }

    fn text(&self, prelude: &str) -> String {
        let kernel = self.kernel;
        let mut text = format!("#define THREADS {}u\n{prelude}", kernel.threads);
        for (id, ((name, _), value)) in kernel.specialized.iter().zip(self.constants()).enumerate()
        {
            text += &format!("SPECIALIZED({id}, {name}, {value}u)\n");
        }
        text += &constants! { NONE: u64 = 0u64; };
        (kernel.declarations)(&mut text);
        (kernel.arguments)(&mut text);
        text + &kernel.sources.concat()
    }
}

impl PartialEq for Variant {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.kernel, other.kernel) && self.constants == other.constants
    }
}

impl Eq for Variant {}

impl Hash for Variant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (std::ptr::from_ref(self.kernel), self.constants).hash(state);
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kernel.name)?;
        self.constants().iter().try_for_each(|value| write!(f, "_{value}"))
    }
}

impl fmt::Debug for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Declares a kernel's parameter, and `args` as the name of its arguments.
pub(crate) fn declare_arguments<T: Shared>(text: &mut String) {
    Header::declare(text);
    T::declare(text);
    let fits = size_of::<Header>() + size_of::<T>() <= PUSH_BYTES;
    let way = if fits { "INLINE" } else { "POINTED" };
    *text += &format!("{way}_ARGUMENTS({})\n#define args {way}_ARGS\n", T::NAME);
}

/// Defines kernels, from their arguments, their specialization constants and their files in
/// `kernels/`. The calling module has a function `declarations`.
macro_rules! kernels {
    ($($(#[$doc:meta])* $static:ident = $name:literal($arguments:ty), $specialized:expr, [$($file:literal),*];)*) => {$(
        $(#[$doc])*
        pub static $static: $crate::Kernel = $crate::Kernel {
            name: $name,
            threads: $crate::THREADS,
            spirv: include_bytes!(concat!("../spirv/", $name, ".spv")),
            specialized: $specialized,
            declarations,
            arguments: $crate::kernel::declare_arguments::<$arguments>,
            sources: &[$(include_str!(concat!("../kernels/", $file, ".glsl"))),*],
        };

        impl $crate::Arguments for $arguments {
            fn kernel() -> &'static $crate::Kernel {
                &$static
            }
        }
    )*};
}

pub(crate) use kernels;
