//! The portable GPU kernels of hashaccel, as source and as SPIR-V.
//!
//! A kernel in `kernels/` is both GLSL and CUDA C++: each language has a prelude that defines the same
//! few names. The structs and constants that kernels share with Rust are defined here, and their
//! declarations are generated.
//!
//! After a change, `cargo run -p hashaccel-shaders --features compile` regenerates `spirv/`. A new
//! kernel needs an empty file there first.

pub mod attention;
mod declare;
mod kernel;
pub mod matrices;
pub mod own;
pub mod parts;
pub mod plan;
pub mod rows;
pub mod slots;
pub mod sort;
pub mod table;

pub use kernel::{Arguments, ENTRY, Header, Kernel, PUSH_BYTES, THREADS, Variant};

/// Every kernel that all devices run. The others are in [`matrices`].
pub static KERNELS: &[&Kernel] = &[
    &rows::PACK,
    &rows::COMPLETE,
    &rows::UNPACK,
    &rows::SHARDS,
    &rows::GROUP_KEYS,
    &rows::GROUP_WRITE,
    &rows::GROUP_PIECE,
    &rows::JOIN_COUNT,
    &rows::JOIN_EMIT,
    &slots::START,
    &slots::BID,
    &slots::AWARD,
    &slots::SURVEY,
    &slots::SCOUT,
    &slots::WALK,
    &sort::SCAN,
    &sort::COUNT,
    &sort::MOVE,
    &table::FIND,
    &table::INSERT_ANY,
    &table::ELECT,
    &table::COUNT,
    &table::RANK,
    &table::PLACE,
    &table::REHASH,
    &table::FREE_IDS,
    &table::GATHER,
    &table::MEET,
    &table::COMMIT,
    &table::CONFIRM,
    &table::REMOVE,
    &table::OCCUPANCY,
    &table::ROLL_BACK,
    &table::TIDY,
    &table::COPY,
    &table::SURVEY,
    &table::EXPORT,
    &parts::COUNT,
    &parts::MOVE,
    &parts::BOUNDS,
    &parts::BUILD,
    &parts::FLAGS,
    &parts::RESTORE,
    &plan::BOUNDS,
    &plan::KEYS,
    &plan::RANGES,
    &plan::BITS,
    &plan::COUNT,
    &plan::ADVANCE,
    &plan::CHOOSE,
    &plan::STATES,
    &plan::COLUMNS,
    &plan::FINISH,
    &plan::LISTS,
    &attention::FORWARD,
    &attention::BACKWARD,
    &attention::DECODE,
    &attention::REGROUP,
    &attention::FINISH,
    &attention::PREPARE,
    &attention::TOTAL,
    &attention::MERGE,
];

/// Every variant of each of [`KERNELS`].
pub fn variants() -> impl Iterator<Item = Variant> {
    KERNELS.iter().flat_map(|kernel| kernel.variants())
}
