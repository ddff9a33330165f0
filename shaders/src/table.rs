//! The kernels of tables.
//!
//! An insert takes a chunk of rows through [`ELECT`], [`COUNT`], [`RANK`] and [`PLACE`], a thread per
//! row. The first row of each new key is its *winner*. Winners are numbered in row order, so ids and
//! refusals do not depend on which thread runs first, and they are distinct, so placing them needs no
//! atomic that is as wide as a key.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use hashaccel_core::Address;
use hashaccel_core::op::{RowMask, fault};
use hashaccel_core::table::{
    BUCKET_BYTES, FAR_MULTIPLIER, FAR_PROBES, Hasher, MARK_SHIFT, NEAR_PROBES, PAGE_BUCKETS,
    PAGE_PROBES, STEP_SHIFT,
};

use crate::THREADS;
use crate::declare::{Shared, constants, mirror, shared};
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
    /// The length before it, which is also its first new id.
    pub before: u64,
    /// The new keys that were not refused.
    pub taken: u64,
}

mirror! {
    Hasher as Hasher { seed: u64, multiplier: u64, constant: u64 }
    RowMask as RowMask { address: u64, is_bitmap: u32, first_bit: u32 }
}

shared! {
    /// A table. The rest of its layout follows from the specialization constants.
    struct Table {
        /// Its first bucket.
        address: Address,
        /// Its hash.
        hasher: Hasher,
        /// As in its layout.
        regions: u32,
        /// As in its layout.
        region_bits: u32,
    }

    /// The rows of one launch.
    struct Chunk {
        /// A key per row.
        keys: Address,
        /// How many there are.
        rows: u32,
        /// The bytes of each id or value that is written out: 4, 8, or 0 for none.
        result_bytes: u32,
    }

    /// The arguments of [`FIND`].
    struct Find {
        /// The table.
        table: Table,
        /// The rows.
        chunk: Chunk,
        /// Those that take part.
        mask: RowMask,
        /// Output: values or ids.
        results: Address,
        /// The result of a miss.
        missing: u64,
        /// The result of a masked row.
        masked: u64,
        /// Output, or zero.
        found: Address,
    }

    /// The arguments of [`INSERT_ANY`].
    struct InsertAny {
        /// The table, which has room for every row.
        table: Table,
        /// The rows.
        chunk: Chunk,
        /// Those that take part.
        mask: RowMask,
        /// A map's values.
        values: Address,
        /// Output, or zero.
        added: Address,
        /// Output, or zero.
        refused: Address,
        /// The table's length, a `u64`.
        len: Address,
    }

    /// The arguments of [`ELECT`].
    struct Elect {
        /// The table.
        table: Table,
        /// The rows.
        chunk: Chunk,
        /// Those that take part.
        mask: RowMask,
        /// Output: the ids of the rows whose key is not new.
        results: Address,
        /// The chunk's [`Summary`] and [`Block`]s.
        summary: Address,
        /// Zeroed `u32` seats.
        election: Address,
        /// How many, more than the rows.
        seats: u64,
    }

    /// The arguments of [`COUNT`].
    struct Count {
        /// The chunk's [`Summary`] and [`Block`]s.
        summary: Address,
        /// The seats.
        election: Address,
        /// A zeroed `u32` for each workgroup of [`RANK`], to gather its blocks' winners.
        totals: Address,
        /// The chunk's rows.
        rows: u64,
    }

    /// The arguments of [`RANK`].
    struct Rank {
        /// The chunk's [`Summary`] and [`Block`]s.
        summary: Address,
        /// What [`COUNT`] gathered.
        totals: Address,
        /// The number of blocks.
        blocks: u64,
        /// The table's length, a `u64`.
        len: Address,
        /// The length past which keys are refused.
        limit: u64,
        /// The word for faults.
        faults: Address,
    }

    /// The arguments of [`PLACE`].
    struct Place {
        /// The table, which has room for the keys that were taken.
        table: Table,
        /// The rows.
        chunk: Chunk,
        /// The chunk's [`Summary`] and [`Block`]s.
        summary: Address,
        /// A map's values, or zero.
        values: Address,
        /// Output: the ids of the rows whose key is new.
        results: Address,
        /// Output, or zero.
        added: Address,
        /// Output, or zero.
        refused: Address,
        /// The word by which keys claim slots. There is a launch for each word of a key.
        claim_word: u64,
    }

    /// The arguments of [`REHASH`].
    struct Rehash {
        /// The new table.
        table: Table,
        /// The old one.
        old: Table,
        /// The new table's length, to be set.
        len: Address,
        /// The old one's.
        old_len: Address,
        /// As in [`Place`].
        claim_word: u64,
    }

    /// The arguments of [`CHECKPOINT`].
    struct Checkpoint {
        /// The table.
        table: Table,
        /// Eight bytes for every four buckets.
        saved: Address,
        /// 0 to save, or 1 to remove the keys that were added since.
        restore: u64,
    }
}

/// The words of a key and of a payload.
const WIDTHS: &[(&str, &[u32])] = &[("KEY_WORDS", &[1, 2]), ("PAYLOAD_WORDS", &[0, 1, 2])];

kernels! {
    /// Looks rows up.
    FIND = "table_find"(Find), WIDTHS, ["table/buckets", "table/rows", "table/find"];
    /// Inserts 4-byte keys in one pass, when any row of a key may win.
    INSERT_ANY = "table_insert_any"(InsertAny), &[("KEY_WORDS", &[1]), WIDTHS[1]],
        ["table/buckets", "table/rows", "table/insert_any"];
    /// Looks rows up, and finds the first row of each key that is missing.
    ELECT = "table_elect"(Elect), WIDTHS,
        ["table/buckets", "table/rows", "table/blocks", "table/elect"];
    /// Tells each row its winner, and counts the winners.
    COUNT = "table_count"(Count), &[], ["table/blocks", "table/count"];
    /// Numbers the winners and updates the length: a thread per block.
    RANK = "table_rank"(Rank), &[], ["table/blocks", "table/rank"];
    /// Stores the winners, and writes what is left of the outputs.
    PLACE = "table_place"(Place), WIDTHS,
        ["table/buckets", "table/rows", "table/blocks", "table/place"];
    /// Copies a table's entries into an empty one: a thread per slot, and whole buckets per workgroup.
    REHASH = "table_rehash"(Rehash), WIDTHS, ["table/buckets", "table/rehash"];
    /// Saves or restores how full each bucket is, and its marks: a thread per four buckets.
    CHECKPOINT = "table_checkpoint"(Checkpoint), WIDTHS, ["table/buckets", "table/checkpoint"];
}

fn declarations(text: &mut String) {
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
        BLOCK_BYTES: u32 = size_of::<Block>();
        BLOCK_WINNERS: u32 = offset_of!(Block, winners);
        BLOCK_RANK: u32 = offset_of!(Block, rank);
        BLOCK_FATES: u32 = offset_of!(Block, fates);
    };
}
