//! The kernels of tables.
//!
//! An insert takes a chunk of rows through [`ELECT`], [`COUNT`], [`RANK`] and [`PLACE`], a thread per
//! row. The first row of each new key is its *winner*. Winners are numbered in row order, so ids and
//! refusals do not depend on which thread runs first, and they are distinct, so placing them needs no
//! atomic that is as wide as a key.
//!
//! [`ELECT`] can instead choose a winner for each key that is already stored. That row then erases
//! the key in [`REMOVE`], or stands for it in [`GATHER`] and [`COMMIT`], which change its value.

mod arguments;

use std::mem::offset_of;

pub use arguments::*;
use bytemuck::{Pod, Zeroable};
use hashaccel_core::op::{OnDuplicate, RowMask, fault};
use hashaccel_core::table::{
    BUCKET_BYTES, FAR_MULTIPLIER, FAR_PROBES, Hasher, MARK_SHIFT, NEAR_PROBES, PAGE_BUCKETS,
    PAGE_PROBES, STEP_SHIFT, Spec,
};

use crate::THREADS;
use crate::declare::{Shared, constants};
use crate::kernel::kernels;

/// A chunk has fewer than `1 << CHUNK_BITS` rows, which leaves room for a tag beside a row's number.
pub const CHUNK_BITS: u32 = 23;

/// What the passes know of one workgroup's rows. A chunk's blocks follow its [`Summary`].
#[repr(C)]
pub struct Block {
    /// A bit for each row that is a winner.
    winners: [u32; THREADS as usize / 32],
    /// The winners of all earlier blocks.
    rank: u32,
    unused: [u32; 3],
    /// For each row with a new key, that key's seat in the election, and later its winner's row.
    fates: [u32; THREADS as usize],
}

/// What a chunk does to its table's length.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Summary {
    /// The length before it, which is also its first new id unless some are free below that.
    pub before: u64,
    /// The new keys that were not refused.
    pub taken: u64,
    /// Whether the first pass of [`PLACE`] left keys for the second.
    defers: u32,
    unused: [u32; 3],
}

/// What [`SURVEY`] adds up.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Findings {
    /// The buckets that it takes to find every key.
    pub hits: u64,
    /// Those that the trial misses took.
    pub misses: u64,
    /// The most for any one key.
    pub longest: u32,
    /// One more than the highest id.
    pub ids_end: u32,
}

/// The rows that each thread of [`GATHER`] takes.
pub const GATHER_TILES: u32 = 8;

/// The turns in which [`TIDY`] takes the buckets. A launch has the slots of one turn.
pub const TIDY_TURNS: u32 = 4;

/// Where the bitmap of live ids starts in a table's [`state`](Table::state).
pub const LIVE_OFFSET: u64 = 16;

/// The specialization constants of kernels that read every width from their arguments.
pub const ANY_SHAPE: [u32; 1] = [0];
const WIDE_SHAPE: u32 = 1;

/// The specialization constants of the other kernels. An inline table's is two digits: the words of
/// a key, and of a payload.
pub fn shape_of(spec: &Spec) -> [u32; 1] {
    [if spec.is_wide() { WIDE_SHAPE } else { spec.key_bytes / 4 * 10 + spec.payload_bytes / 4 }]
}

type Specialized = &'static [(&'static str, &'static [u32])];
const TUNED: Specialized = &[("SHAPE", &[WIDE_SHAPE, 10, 11, 12, 20, 21, 22])];
pub(crate) const GENERAL: Specialized = &[("SHAPE", &ANY_SHAPE)];

/// Defines kernels that work on buckets, whose files follow those that they all share.
macro_rules! bucket_kernels {
    ($($(#[$doc:meta])* $static:ident = $name:literal($arguments:ty), $shapes:expr, [$($file:literal),*];)*) => {
        kernels! {$(
            $(#[$doc])*
            $static = $name($arguments), $shapes,
                ["table/words", "table/layout", "table/buckets", $($file),*];
        )*}
    };
}

pub(crate) use bucket_kernels;

bucket_kernels! {
    /// Looks rows up.
    FIND = "table_find"(Find), TUNED, ["row_mask", "table/keys", "table/rows", "table/find"];
    /// Inserts 4-byte keys in one pass, when any row of a key may win.
    INSERT_ANY = "table_insert_any"(InsertAny), &[("SHAPE", &[10, 11, 12])],
        ["row_mask", "table/keys", "table/rows", "table/length", "table/insert_any"];
    /// Looks rows up, and finds a winner for each key that is missing, or for each that is stored.
    ELECT = "table_elect"(Elect), TUNED,
        ["row_mask", "table/keys", "table/rows", "table/blocks", "table/elect"];
    /// Stores the winners, and writes what is left of the outputs.
    PLACE = "table_place"(Place), TUNED,
        ["table/keys", "table/rows", "table/blocks", "table/length", "table/place"];
    /// Reduces the values of each key's rows.
    GATHER = "table_gather"(Gather), GENERAL,
        ["table/rows", "table/blocks", "table/sums", "table/reduction", "table/gather"];
    /// Looks rows up in an election that others held.
    MEET = "table_meet"(Meet), GENERAL,
        ["row_mask", "table/keys", "table/rows", "table/blocks", "table/meet"];
    /// Changes the values in the table.
    COMMIT = "table_commit"(Commit), GENERAL,
        ["table/rows", "table/blocks", "table/sums", "table/reduction", "table/commit"];
    /// Takes `won` from the rows that a later chunk beat.
    CONFIRM = "table_confirm"(Confirm), GENERAL, ["table/keys", "table/rows", "table/confirm"];
    /// Erases the winners' keys.
    REMOVE = "table_remove"(Remove), GENERAL,
        ["table/rows", "table/blocks", "table/length", "table/remove"];
    /// Notes which slots are in use: a thread per bucket.
    OCCUPANCY = "table_occupancy"(Occupancy), GENERAL, ["table/occupancy"];
    /// Erases the keys that were added since. This and the rest have a thread per slot, and whole
    /// buckets per workgroup.
    ROLL_BACK = "table_roll_back"(RollBack), GENERAL,
        ["table/slots", "table/length", "table/roll_back"];
    /// Moves keys to holes that are nearer their homes, and works out their marks afresh.
    TIDY = "table_tidy"(Tidy), GENERAL, ["table/slots", "table/tidy"];
    /// Copies a table's slots into an empty one.
    REHASH = "table_rehash"(Rehash), GENERAL, ["table/slots", "table/rehash"];
    /// Measures probes, and finds the highest id.
    SURVEY = "table_survey"(Survey), GENERAL, ["table/slots", "table/survey"];
    /// Copies entries out.
    EXPORT = "table_export"(Export), GENERAL, ["scan/workgroup", "table/slots", "table/export"];
}

kernels! {
    /// Tells each row its winner, and counts the winners.
    COUNT = "table_count"(Count), &[], ["table/blocks", "table/count"];
    /// Numbers the winners, and decides how many are taken: a thread per block.
    RANK = "table_rank"(Rank), &[], ["table/blocks", "table/rank"];
    /// Counts or lists the ids that no key has: a thread per 128.
    FREE_IDS = "table_free_ids"(FreeIds), &[], ["table/free_ids"];
    /// Copies memory: a thread per 16 bytes.
    COPY = "table_copy"(CopyBytes), &[], ["table/copy"];
}

pub(crate) fn declarations(text: &mut String) {
    Table::declare(text);
    Chunk::declare(text);
    RowMask::declare(text);
    *text += &constants! {
        BUCKET_BYTES: u32 = BUCKET_BYTES;
        NEAR_PROBES: u32 = NEAR_PROBES;
        PAGE_PROBES: u32 = PAGE_PROBES;
        FAR_PROBES: u32 = FAR_PROBES;
        PAGE_BUCKETS: u32 = PAGE_BUCKETS;
        STEP_SHIFT: u32 = STEP_SHIFT;
        MARK_SHIFT: u32 = MARK_SHIFT;
        FAR_MULTIPLIER: u32 = FAR_MULTIPLIER;
        FIRST_MULTIPLIER: u64 = Hasher::MULTIPLIER;
        SECOND_MULTIPLIER: u64 = Hasher::new(0).multiplier;
        TABLE_FULL: u32 = fault::TABLE_FULL;
        CHUNK_BITS: u32 = CHUNK_BITS;
        SUMMARY_BYTES: u32 = size_of::<Summary>();
        SUMMARY_BEFORE: u32 = offset_of!(Summary, before);
        SUMMARY_TAKEN: u32 = offset_of!(Summary, taken);
        SUMMARY_DEFERS: u32 = offset_of!(Summary, defers);
        BLOCK_BYTES: u32 = size_of::<Block>();
        BLOCK_WINNERS: u32 = offset_of!(Block, winners);
        BLOCK_RANK: u32 = offset_of!(Block, rank);
        BLOCK_FATES: u32 = offset_of!(Block, fates);
        FINDINGS_HITS: u32 = offset_of!(Findings, hits);
        FINDINGS_MISSES: u32 = offset_of!(Findings, misses);
        FINDINGS_LONGEST: u32 = offset_of!(Findings, longest);
        FINDINGS_IDS_END: u32 = offset_of!(Findings, ids_end);
        GATHER_TILES: u32 = GATHER_TILES;
        TIDY_TURNS: u32 = TIDY_TURNS;
        LIVE_OFFSET: u32 = LIVE_OFFSET;
        ANY_SHAPE: u32 = ANY_SHAPE[0];
        WIDE_SHAPE: u32 = WIDE_SHAPE;
        KEY_WORDS_SHIFT: u32 = Table::KEY_WORDS_SHIFT;
        VALUE_WORDS_SHIFT: u32 = Table::VALUE_WORDS_SHIFT;
        IS_INDEX: u32 = Table::IS_INDEX;
        IS_WIDE: u32 = Table::IS_WIDE;
        HAS_CONSTANT_HASH: u32 = Table::HAS_CONSTANT_HASH;
        HAS_HOLES: u32 = Table::HAS_HOLES;
        RULE_LAST: u32 = OnDuplicate::LAST.0;
        RULE_SUM: u32 = OnDuplicate::SUM.0;
        RULE_MIN: u32 = OnDuplicate::MIN.0;
        RULE_COUNT: u32 = OnDuplicate::COUNT.0;
    };
}
